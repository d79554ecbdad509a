//! Line plots as SVG, for the page and the simulation's report.

use maud::{Markup, html};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 216.0;
/// The margins in pixels. The left and the bottom one hold the labels of the axes.
const LEFT: f64 = 62.0;
const BOTTOM: f64 = 38.0;
const MARGIN: f64 = 10.0;
/// How many line colours the style sheet has.
pub const COLOURS: usize = 6;

pub struct Plot<'a> {
    pub title: &'a str,
    /// The names of x and y.
    pub axes: [&'a str; 2],
    /// Each a name, and points in the order of x. A value holds until the next.
    pub lines: Vec<(String, Vec<(f64, f64)>)>,
    pub x_label: &'a dyn Fn(f64) -> String,
    /// Whether the values are fractions from 0 to 1, to be shown as percentages.
    pub is_percent: bool,
}

impl Plot<'_> {
    pub fn draw(&self) -> Markup {
        let points = || self.lines.iter().flat_map(|(_, points)| points);
        let first = points().map(|point| point.0).reduce(f64::min).unwrap_or(0.0);
        let span = (points().map(|point| point.0).fold(first, f64::max) - first).max(1.0);
        let top = if self.is_percent {
            1.0
        } else {
            round_up(points().map(|point| point.1).fold(4.0, f64::max))
        };
        let x = |value: f64| LEFT + (value - first) / span * (WIDTH - LEFT - MARGIN);
        let y = |value: f64| MARGIN + (1.0 - (value / top).min(1.0)) * (HEIGHT - BOTTOM - MARGIN);
        let path = |points: &[(f64, f64)]| -> String {
            let step = |(index, &(at, value)): (usize, &(f64, f64))| match index {
                0 => format!("M{:.1} {:.1}", x(at), y(value)),
                _ => format!("H{:.1}V{:.1}", x(at), y(value)),
            };
            points.iter().enumerate().map(step).collect()
        };
        let y_label = |value: f64| {
            if self.is_percent { format!("{:.0}%", value * 100.0) } else { format!("{value:.0}") }
        };
        html! {
            figure.plot {
                figcaption {
                    h2 { (self.title) }
                    @for (index, (name, _)) in self.lines.iter().enumerate().filter(|(_, (name, _))| !name.is_empty()) {
                        span.key.{ "line-" (index % COLOURS) } { (name) }
                    }
                }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(self.title) {
                    @for value in (0..=4).map(|step| top * f64::from(step) / 4.0) {
                        line.grid x1=(LEFT) x2=(WIDTH - MARGIN) y1=(y(value)) y2=(y(value)) {}
                        text x=(LEFT - 6.0) y=(y(value) + 4.0) text-anchor="end" { (y_label(value)) }
                    }
                    @for (part, anchor) in [(0.0, "start"), (0.5, "middle"), (1.0, "end")] {
                        text x=(x(first + part * span)) y=(HEIGHT - 21.0) text-anchor=(anchor) { ((self.x_label)(first + part * span)) }
                    }
                    text.axis x=((LEFT + WIDTH) / 2.0) y=(HEIGHT - 4.0) text-anchor="middle" { (self.axes[0]) }
                    text.axis transform="rotate(-90)" x=((BOTTOM - HEIGHT) / 2.0) y="11" text-anchor="middle" { (self.axes[1]) }
                    @for (index, (_, points)) in self.lines.iter().enumerate().rev() {
                        path.{ "line-" (index % COLOURS) } d=(path(points)) {}
                    }
                }
            }
        }
    }
}

/// Rounds the top of an axis up to a number whose quarters are round.
fn round_up(value: f64) -> f64 {
    let unit = 10_f64.powf((value / 4.0).log10().floor());
    [1.0, 2.0, 3.0, 5.0, 10.0]
        .into_iter()
        .map(|step| 4.0 * step * unit)
        .find(|&top| top >= value)
        .unwrap_or(value)
}
