//! The sections about work: what waits, gangs and holds, and queues.

use maud::{Markup, html};
use model::{Amount, Forecast, Resources};

use super::{badge, bar, clock, duration, encoded, table};
use crate::core::health::History;
use crate::observe::forecasts;
use crate::observe::http::site::Window;
use crate::observe::view::{CauseRow, ForecastGangRow, HoldRow, PodRow, QueueRow, View, is_found};

/// Of a table that is not the one that the page's address pages through.
const MOST_ROWS_BESIDE: usize = 50;
const MOST_NODES_NAMED: usize = 4;

pub fn causes(view: &View, chosen: &str) -> Markup {
    let row = |row: CauseRow| {
        html! {
            td.number { (row.pods) }
            td { a href={ "/waiting?cause=" (encoded(&row.cause)) } aria-current=[(row.cause == chosen).then_some("true")] { (row.cause) } }
            td.words { (row.message) }
        }
    };
    table(
        &Window::fixed(MOST_ROWS_BESIDE),
        &["Pods", "Cause", "Most of them say"],
        view.causes().into_iter(),
        row,
        "Nothing waits.",
    )
}

fn estimate(view: &View, forecast: Option<Forecast>) -> String {
    forecast.map(|forecast| forecasts::in_words(forecast, view.now())).unwrap_or_default()
}

pub fn waiting(view: &View, _: &History, window: &Window) -> Markup {
    let row = |pod| {
        let PodRow { namespace, pod, created, reason, message, forecast } = view.pod_row(pod);
        html! {
            td { span.faint { (namespace) "/" } (pod) }
            td.number { (duration(view.now().saturating_sub(created))) }
            td { (reason) }
            td.words { (estimate(view, forecast)) }
            td.words { (message) }
        }
    };
    html! {
        (causes(view, &window.cause))
        @if !view.waiting.is_empty() {
            h2 { "Pods" @if !window.cause.is_empty() { " with " (window.cause) " " a href="/waiting" { "(show all)" } } }
            (table(window, &["Pod", "Age", "Reason", "Estimated start", "Explanation"], view.pods(&window.cause, &window.q), row, "No pod waits for that now."))
        }
    }
}

pub fn gangs(view: &View, _: &History, window: &Window) -> Markup {
    let hold = |hold: &HoldRow| {
        html! {
            td { (hold.kind) " " span.faint { (hold.namespace) "/" } (hold.name) }
            td { @if hold.for_pods_to_come { "Pods to come" } @else { "It was passed over" } }
            td { @match hold.expected_start {
                Some(start) => { (clock(start, "%F %T UTC")) ", in " (duration(start.saturating_sub(view.now()))) }
                None => span.faint { "unknown" },
            } }
            td.words {
                @for node in hold.nodes.iter().take(MOST_NODES_NAMED) { a href={ "/nodes/" (encoded(node)) } { (node) } " " }
                @if hold.nodes.len() > MOST_NODES_NAMED { "and " (hold.nodes.len() - MOST_NODES_NAMED) " more" }
            }
        }
    };
    let gang = |ForecastGangRow { gang, forecast }| {
        html! {
            td { span.faint { (gang.namespace) "/" } (gang.name) }
            td { (badge(gang.state)) }
            td.number { (gang.placed) " of " (gang.minimum.map_or("?".into(), |pods| pods.to_string())) }
            td.number { (gang.waiting) }
            td.words { (estimate(view, forecast)) }
            td.words { @if let Some(reason) = &gang.reason { (reason) } }
        }
    };
    let holds = view.holds.iter().filter(|hold| is_found(&window.q, &hold.namespace, &hold.name));
    let gangs = view.gang_rows(&window.q);
    html! {
        (table(window, &["Gang", "State", "Placed", "Waiting", "Estimated start", "Explanation"], gangs, gang, "There are no gangs."))
        h2 { "Holds" }
        (table(&Window::fixed(MOST_ROWS_BESIDE), &["Job", "Why", "Expected start", "Nodes"], holds, hold, "No room is held."))
    }
}

pub fn queues(view: &View, _: &History, window: &Window) -> Markup {
    let amounts = |resources: &Resources| {
        let shown = view.resources().into_iter().filter(|name| resources.get(name) > 0);
        shown
            .map(|name| format!("{} {name}", Amount(name, resources.get(name))))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let row = |queue: &QueueRow| {
        html! {
            td { (queue.path) }
            td.number { (queue.weight) }
            td { (bar(queue.share, Some(queue.fair_share))) " " (format!("{:.0}%, entitled to {:.0}%", queue.share * 100.0, queue.fair_share * 100.0)) }
            td.words { (amounts(&queue.used)) }
            td.number { (queue.waiting.get(Resources::PODS)) }
            td.words { @for quota in &queue.quotas { div { (quota) } } }
        }
    };
    let queues = view.queues.iter().filter(|queue| queue.path.contains(&window.q));
    html! {
        p.faint { "A queue's share is the largest part that it has of any resource. The mark is what its weight entitles it to." }
        (table(window, &["Queue", "Weight", "Share", "Uses", "Waiting pods", "Quotas"], queues, row, "No queue has work."))
    }
}
