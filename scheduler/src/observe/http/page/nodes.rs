//! The sections about nodes: the overview with its map, the list, and their history.

use jiff::Timestamp;
use maud::{Markup, html};
use model::{Amount, Resources, Text};

use super::plot::Plot;
use super::{badge, bar, clock, duration, encoded, table, work};
use crate::core::health::{Episode, History, Rank};
use crate::observe::http::site::Window;
use crate::observe::view::{NodeRow, View};

const MOST_NODES_ON_MAP: usize = 10_000;
const MAP_WIDTH: usize = 1200;
const TIME: &str = "%F %T";

fn part(used: &Resources, all: &Resources, name: &str) -> f64 {
    used.get(name) as f64 / all.get(name).max(1) as f64
}

pub fn overview(view: &View, _: &History, _: &Window) -> Markup {
    let Some(present) = view.samples.back() else { return html! {} };
    let line = |name: &str, value: &dyn Fn(&crate::observe::view::Sample) -> f64| {
        let samples =
            view.samples.iter().map(|sample| (sample.time, sample)).chain([(view.now(), present)]);
        (name.to_owned(), samples.map(|(time, sample)| (time as f64, value(sample))).collect())
    };
    let uses = view
        .resources()
        .into_iter()
        .map(|name| line(name, &|sample| part(&sample.used, &view.capacity, name)));
    let x_label = &|time| clock(time as i64, "%T UTC");
    let backlog = vec![line("", &|sample| sample.waiting as f64)];
    html! {
        div.tiles {
            @for name in view.resources() {
                div {
                    b { (format!("{:.0}%", part(&present.used, &view.capacity, name) * 100.0)) }
                    "of " (Amount(name, view.capacity.get(name))) " " (name)
                }
            }
            a href="/waiting" { b { (present.waiting) } "pods wait" }
            a href="/gangs" { b { (view.holds.len()) } "jobs with room held" }
        }
        div.plots {
            (Plot { title: "Use", lines: uses.collect(), x_label, is_percent: true }.draw())
            (Plot { title: "Waiting pods", lines: backlog, x_label, is_percent: false }.draw())
        }
        h2 { (view.nodes.len()) " nodes" }
        (map(view))
        h2 { "Why pods wait" }
        (work::causes(view, ""))
    }
}

/// A square for each node, the darker the more it has used of any resource. The list has the same
/// links for the keyboard.
fn map(view: &View) -> Markup {
    let nodes = &view.nodes[..view.nodes.len().min(MOST_NODES_ON_MAP)];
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

fn usage(node: &NodeRow, name: &Text) -> Markup {
    html! {
        @if node.allocatable.get(name) > 0 {
            (bar(part(&node.used, &node.allocatable, name), None)) " "
            (Amount(name, node.used.get(name))) span.faint { " of " (Amount(name, node.allocatable.get(name))) }
        }
    }
}

fn link(node: &str) -> Markup {
    html! { a href={ "/nodes/" (encoded(node)) } { (node) } }
}

pub fn list(view: &View, _: &History, window: &Window) -> Markup {
    let resources = view.resources();
    let headings: Vec<&str> = ["Node", "State"]
        .into_iter()
        .chain(resources.iter().map(|name| name.as_str()))
        .chain(["Pods"])
        .collect();
    let row = |node: &NodeRow| {
        html! {
            td { (link(&node.name)) }
            td { (badge(node.state)) }
            @for name in &resources { td { (usage(node, name)) } }
            td.number { (node.used.get(Resources::PODS)) }
        }
    };
    table(
        window,
        &headings,
        view.nodes.iter().filter(|node| node.name.contains(&window.q)),
        row,
        "There are no nodes.",
    )
}

pub fn history(_: &View, history: &History, window: &Window) -> Markup {
    let now = Timestamp::now();
    let row = |rank: Rank| {
        html! {
            td { (link(&rank.node)) " " @if !rank.record.node_backoff(now).exclusions.is_empty() { (badge("avoided")) } }
            td.number { (rank.recent_episodes) }
            td.number { (rank.recent_pods_lost) }
            td { (timeline(&rank.record.episodes, now)) }
            td.words { @if let Some(latest) = rank.record.episodes.last() { (latest.cause) ", " (latest.detected.strftime(TIME)) " UTC" } }
        }
    };
    let ranks = history.ranking(now).into_iter().filter(|rank| rank.node.contains(&window.q));
    html! {
        p.faint { "The nodes with the most episodes of trouble in the last 7 days come first." }
        (table(window, &["Node", "Episodes", "Pods lost", "Last 7 days", "Latest"], ranks, row, "No node has had trouble."))
    }
}

fn timeline(episodes: &[Episode], now: Timestamp) -> Markup {
    const WEEK: f64 = 7.0 * 86_400.0;
    let at = |time: Timestamp| {
        (200.0 - now.duration_since(time).as_secs_f64() / WEEK * 200.0).clamp(0.0, 198.0)
    };
    html! {
        svg.bar.timeline viewBox="0 0 200 12" preserveAspectRatio="none" aria-hidden="true" {
            rect.track y="2" width="200" height="8" {}
            @for episode in episodes.iter().filter(|episode| at(episode.remediated.unwrap_or(now)) > 0.0) {
                rect.episode x=(at(episode.detected)) width=((at(episode.remediated.unwrap_or(now)) - at(episode.detected)).max(2.0)) height="12" {}
            }
        }
    }
}

pub fn one(view: &View, history: &History, name: &str) -> Markup {
    let (node, record, now) = (
        view.nodes.iter().find(|node| node.name == name),
        history.get(name).unwrap_or_default(),
        Timestamp::now(),
    );
    let time =
        |time: Option<Timestamp>| html! { @if let Some(time) = time { (time.strftime(TIME)) } };
    let row = |episode: &Episode| {
        html! {
            td { (episode.cause) }
            td { (time(Some(episode.detected))) }
            td { (time(episode.started)) }
            td { (time(episode.remediated)) }
            td.number { (duration(episode.remediated.unwrap_or(now).duration_since(episode.detected).as_secs())) }
            td { (episode.ending.map_or("open", |ending| ending.name())) }
            td.number { (episode.pods_lost) }
            td.words {
                (episode.evidence)
                @for offender in &episode.offenders { div.faint { (offender.namespace) "/" (offender.pod) ", container " (offender.container) } }
            }
        }
    };
    html! {
        @if let Some(node) = node {
            p {
                (badge(node.state))
                @for hold in view.holds.iter().filter(|hold| hold.nodes.contains(&node.name)) {
                    " Room is held for " a href={ "/gangs?q=" (encoded(&hold.name)) } { (hold.kind) " " (hold.namespace) "/" (hold.name) }
                }
            }
            div.scroll { table { tbody { @for (resource, _) in node.allocatable.iter() { tr { th scope="row" { (resource) } td { (usage(node, resource)) } } } } } }
        } @else {
            p.empty { "The cluster has no node of this name." }
        }
        h2 { "Episodes, in UTC" }
        @if !record.episodes.is_empty() { p { span.faint { "7 days ago " } (timeline(&record.episodes, now)) span.faint { " now" } } }
        (table(&Window::default(), &["Cause", "Detected", "Acted on", "Remediated", "Lasted", "Type", "Pods lost", "Evidence"], record.episodes.iter().rev(), row, "It has had no trouble."))
    }
}
