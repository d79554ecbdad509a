//! The overview: use, backlog, and a map of the nodes.

use maud::{Markup, html};
use model::Amount;

use super::nodes::part;
use super::parts::{clock, encoded};
use super::plot::Plot;
use super::{Page, waiting};
use crate::observe::view::{Sample, View};
use crate::text::counted;

const MOST_NODES_ON_MAP: usize = 10_000;
const MAP_WIDTH: usize = 1200;

pub fn show(page @ Page { view, .. }: &Page<'_>) -> Markup {
    let Some(present) = view.samples.back() else { return html! {} };
    let line = |name: &str, value: &dyn Fn(&Sample) -> f64| {
        let samples =
            view.samples.iter().map(|sample| (sample.time, sample)).chain([(view.now(), present)]);
        (name.to_owned(), samples.map(|(time, sample)| (time as f64, value(sample))).collect())
    };
    let uses = view
        .resources()
        .into_iter()
        .map(|name| line(name, &|sample| part(&sample.used, &view.capacity, name)));
    let x_label = &|time| clock(view, time as i64, "%T");
    let time = if view.origin.is_some() { "Time in the simulation" } else { "Time, UTC" };
    let backlog = vec![line("", &|sample| sample.waiting as f64)];
    html! {
        div.tiles {
            @for name in view.resources() {
                div {
                    b { (format!("{:.0}%", part(&present.used, &view.capacity, name) * 100.0)) }
                    "of " (Amount(name, view.capacity.get(name))) " " (name)
                }
            }
            a href="/waiting" { b { (present.waiting) } @if present.waiting == 1 { "pod waits" } @else { "pods wait" } }
            a href="/timeline" { b { (view.holds.len()) } @if view.holds.len() == 1 { "job has" } @else { "jobs have" } " room held" }
        }
        div.plots {
            (Plot { title: "Use", axes: [time, "Part in use"], lines: uses.collect(), x_label, is_percent: true }.draw())
            (Plot { title: "Waiting pods", axes: [time, "Pods"], lines: backlog, x_label, is_percent: false }.draw())
        }
        h2 { (counted(view.nodes.len(), "node")) }
        (map(view))
        h2 { "Why pods wait" }
        (waiting::causes(page))
    }
}

/// A square for each node, the darker the more it has used of any resource. The list has the same
/// links for the keyboard.
fn map(view: &View) -> Markup {
    let mut nodes = view.sorted_nodes();
    nodes.truncate(MOST_NODES_ON_MAP);
    let side = [30, 20, 12]
        .into_iter()
        .find(|side| nodes.len() * side * side <= MAP_WIDTH * 200)
        .unwrap_or(8);
    let (columns, resources) = (MAP_WIDTH / side, view.resources());
    html! {
        svg.map viewBox={ "0 0 " (MAP_WIDTH) " " (nodes.len().div_ceil(columns) * side) } role="img" aria-label="A map of the nodes" {
            @for (index, node) in nodes.iter().enumerate() {
                @let full = resources.iter().map(|name| part(&node.used, &node.allocatable, name)).fold(0.0, f64::max);
                a href={ "/nodes/" (encoded(&node.name)) } tabindex="-1" {
                    rect.{ "full-" ((full.min(1.0) * 4.0).ceil()) }.(node.state) x=(index % columns * side + 1) y=(index / columns * side + 1) width=(side - 2 - side / 15) height=(side - 2 - side / 15) {
                        title { (node.name) (format!(": {:.0}%, ", full * 100.0)) (node.state) }
                    }
                }
            }
        }
        p.legend {
            @for (class, name) in [("full-0", "empty"), ("full-2", "half full"), ("full-4", "full"), ("held", "held"), ("avoided", "avoided"), ("closed", "closed")] {
                span { svg.map viewBox="0 0 14 14" aria-hidden="true" { rect.(class) x="1" y="1" width="12" height="12" {} } (name) }
            }
        }
    }
}
