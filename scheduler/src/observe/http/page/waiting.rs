//! What waits: pods by their cause, gangs, and holds.

use maud::{Markup, html};
use model::{Forecast, WorkloadKey};

use super::Page;
use super::parts::{
    MOST_ROWS_BESIDE, badge, encoded, job_link, link_to_job, moment, node_links, table, text, words,
};
use crate::observe::forecasts;
use crate::observe::view::View;
use crate::observe::view::gangs::{ForecastGangRow, HoldRow};
use crate::observe::view::nodes::in_order;
use crate::observe::view::waiting::{CauseRow, PodRow};
use crate::text::duration;

const MOST_NODES_NAMED: usize = 4;

pub fn causes(Page { view, window, .. }: &Page<'_>) -> Markup {
    let row = |row: CauseRow| {
        let address = format!("/waiting?cause={}&q={}", encoded(&row.cause), encoded(&window.q));
        let cause = html! { a.name href=(address) aria-current=[(row.cause == window.cause).then_some("true")] { (row.cause) } };
        vec![cause, text(row.pods), words(row.message)]
    };
    let causes = view.causes(&window.search()).into_iter();
    table(
        &window.beside(MOST_ROWS_BESIDE),
        &["Cause", "Pods", "Most of them say"],
        causes,
        row,
        "Nothing waits.",
    )
}

fn estimate(view: &View, forecast: Option<Forecast>) -> Markup {
    words(forecast.map_or("unknown".into(), |forecast| forecasts::in_words(forecast, view.now())))
}

pub fn pods(page @ Page { view, window, .. }: &Page<'_>) -> Markup {
    let row = |(whole, reason)| {
        let PodRow { pod, created, reason, message, forecast, .. } = view.pod_row((whole, reason));
        let waited = text(duration(view.now().saturating_sub(created)));
        vec![
            link_to_job(&WorkloadKey::of(whole), &pod),
            waited,
            text(reason),
            estimate(view, forecast),
            words(message),
        ]
    };
    let (search, headings) =
        (window.search(), ["Pod", "Waited", "Reason", "Estimated start", "Explanation"]);
    html! {
        (causes(page))
        @if view.pods("", &search).next().is_some() {
            h2 { "Pods" @if !window.cause.is_empty() { " with " (window.cause) " " a href="/waiting" { "(show all)" } } }
            (table(window, &headings, view.pods(&window.cause, &search), row, "No pod waits for that now."))
        }
    }
}

pub fn gangs(page @ Page { view, window, .. }: &Page<'_>) -> Markup {
    let row = |ForecastGangRow { gang, forecast }| {
        vec![
            link_to_job(&WorkloadKey::of(&gang.oldest), &gang.name),
            badge(gang.state),
            text(format!(
                "{} of {}",
                gang.placed,
                gang.minimum.map_or("?".into(), |pods| pods.to_string())
            )),
            html! { @if gang.placed > 0 { (node_links(&in_order(gang.nodes.iter()), MOST_NODES_NAMED)) } },
            text(gang.waiting),
            html! { @if gang.state != "started" { (estimate(view, forecast)) } },
            html! { @if let Some(reason) = &gang.reason { (words(reason)) } },
        ]
    };
    let headings =
        ["Gang", "State", "Placed", "Nodes", "Waiting", "Estimated start", "Explanation"];
    html! {
        (table(window, &headings, view.gang_rows(&window.search()), row, "There are no gangs."))
        h2 { "Holds" }
        (holds(page))
    }
}

pub fn holds(Page { view, window, .. }: &Page<'_>) -> Markup {
    let row = |hold: &HoldRow| {
        let why = if hold.for_pods_to_come { "Pods to come" } else { "It was passed over" };
        let start = hold.expected_start.map_or(text("unknown"), |start| moment(view, start));
        vec![job_link(&hold.job), text(why), start, node_links(&hold.nodes, MOST_NODES_NAMED)]
    };
    let (search, headings) = (window.search(), ["Job", "Why", "Expected start", "Nodes"]);
    table(
        &window.beside(MOST_ROWS_BESIDE),
        &headings,
        view.hold_rows(&search),
        row,
        "No room is held.",
    )
}
