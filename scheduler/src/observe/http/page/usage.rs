//! Usage over time.

use maud::{Markup, html};
use model::Ledger;

use super::Page;
use super::parts::{choices, queue_link, table, text};
use super::plot::{self, Plot};
use crate::observe::http::window::Window;
use crate::observe::usage::{self, By, Report, Row};
use crate::text::duration;

pub fn show(Page { site, window, .. }: &Page<'_>) -> Markup {
    let by = window.by.unwrap_or(By::Queue);
    let window = &Window {
        by: Some(by),
        since: window.since.clone().or(Some("7d".into())),
        ..Window::clone(window)
    };
    let (totals, daily) = match (site.usage(window, &[by]), site.usage(window, &[by, By::Day])) {
        (Ok(totals), Ok(daily)) => (totals, daily),
        (Err(cause), _) | (_, Err(cause)) => return html! { p.empty { "since: " (cause) } },
    };
    let periods = [("7 days", "7d"), ("30 days", "30d"), ("90 days", "90d")];
    let periods =
        periods.map(|(name, since)| (name, Window { since: Some(since.into()), ..window.clone() }));
    let keys =
        [("by queue", By::Queue), ("by namespace", By::Namespace), ("by label value", By::Value)];
    let keys = keys.map(|(name, by)| (name, Window { by: Some(by), ..window.clone() }));

    let resources = totals.resources();
    let hours = Vec::from_iter(resources.iter().map(|name| usage::heading(name)));
    let counts = ["Pods started", "Mean wait", "Longest wait", "Pods preempted"];
    let headings = [["Queue", "Namespace", "Value", "Day"][by as usize]]
        .into_iter()
        .chain(hours.iter().map(String::as_str));
    let wait = |seconds: Option<u64>| html! { @if let Some(seconds) = seconds { (duration(seconds as i64)) } };
    let row = |row: &Row| {
        let name = if by == By::Queue {
            queue_link(Some(&row.names[by.name()]))
        } else {
            text(name(row, by))
        };
        let hours = resources.iter().map(|name| text(format!("{:.2}", row.hours(name))));
        let counts = [
            text(row.pods_started),
            wait(row.mean_wait),
            wait(row.longest_wait),
            text(row.pods_preempted),
        ];
        [name].into_iter().chain(hours).chain(counts).collect()
    };
    html! {
        (choices("Period", window, periods.into_iter()))
        (choices("Rows", window, keys.into_iter()))
        p.faint {
            "What the bound pods" @if !window.queue.is_empty() { " of queue " (window.queue) }
            " have requested since " (totals.since) ", in days of UTC."
        }
        @if !totals.items.is_empty() {
            div.plots { @for resource in resources.iter().take(2) { (by_day(&totals, &daily, by, resource)) } }
        }
        (table(window, &Vec::from_iter(headings.chain(counts)), totals.items.iter(), row, "No usage is recorded for this time."))
    }
}

fn name(row: &Row, by: By) -> &str {
    Some(row.names[by.name()].as_str()).filter(|name| !name.is_empty()).unwrap_or("(not split)")
}

/// Plots a resource's daily hours, with a line for each of the largest rows.
fn by_day(totals: &Report, daily: &Report, by: By, resource: &str) -> Markup {
    let last = Ledger::day_of(totals.until);
    let days = usage::day_of(totals.since).max(last - 7 * Ledger::WEEKS)..=last;
    let line = |whole: &Row| {
        let own = Vec::from_iter(daily.items.iter().filter(|row| name(row, by) == name(whole, by)));
        let hours = |day| {
            let date = usage::date_of(day).to_string();
            own.iter()
                .find(|row| row.names[By::Day.name()] == date)
                .map_or(0.0, |row| row.hours(resource))
        };
        let points = days
            .clone()
            .map(|day| (day as f64, hours(day)))
            .chain([((last + 1) as f64, hours(last))]);
        (name(whole, by).to_owned(), points.collect())
    };
    Plot {
        title: &format!("{} a day", usage::heading(resource)),
        axes: ["Day, UTC", "Hours"],
        lines: totals.items.iter().take(plot::COLOURS).map(line).collect(),
        x_label: &|day| usage::date_of((day as i64).min(last)).to_string(),
        is_percent: false,
    }
    .draw()
}
