//! The trouble that nodes have had.

use jiff::Timestamp;
use maud::{Markup, html};

use super::Page;
use super::parts::{MOST_ROWS_BESIDE, badge, moment, node_link, table, text};
use crate::core::health::{Episode, Rank, Record};
use crate::observe::http::window::Window;
use crate::text::{counted, duration};

pub fn ranking(Page { site, view, window }: &Page<'_>) -> Markup {
    let (now, search) = (Timestamp::now(), window.search());
    let row = |Rank { node, record, recent_episodes, recent_pods_lost }| {
        let is_avoided = !record.node_backoff(now).exclusions.is_empty();
        let open = record.episodes.iter().rfind(|episode| episode.is_open());
        let latest = html! { @if let Some(latest) = open.or(record.episodes.last()) { div.words {
            (latest.cause) ", " (moment(view, latest.detected.as_second())) ": " (outcome(latest))
        } } };
        let name = html! { span { (node_link(&node)) " " @if is_avoided { (badge("avoided")) } } };
        vec![
            name,
            text(recent_episodes),
            text(recent_pods_lost),
            week(&record.episodes, now),
            latest,
        ]
    };
    let ranks =
        site.history.ranking(now).into_iter().filter(|rank| search.finds_path("node", &rank.node));
    html! {
        p.faint { "An episode is a stretch of trouble with one cause. The nodes with the most in the last 7 days come first." }
        (table(window, &["Node", "Episodes", "Pods lost", "Last 7 days", "Latest"], ranks, row, "No node has had trouble."))
    }
}

pub fn of_node(Page { view, .. }: &Page<'_>, record: &Record) -> Markup {
    let now = Timestamp::now();
    let time = |time: Option<Timestamp>| html! { @if let Some(time) = time { (moment(view, time.as_second())) } };
    let row = |episode: &Episode| {
        let lasted = episode.remediated.unwrap_or(now).duration_since(episode.detected).as_secs();
        let evidence = html! { div.words {
            (episode.evidence)
            @for offender in &episode.offenders { div.faint { (offender.namespace) "/" (offender.pod) ", container " (offender.container) } }
        } };
        let (detected, started) = (time(Some(episode.detected)), time(episode.started));
        vec![
            text(&episode.cause),
            detected,
            started,
            text(duration(lasted)),
            outcome(episode),
            text(episode.pods_lost),
            evidence,
        ]
    };
    let headings = ["Cause", "Detected", "Avoided", "Lasted", "Outcome", "Pods lost", "Evidence"];
    html! {
        h2 { "Episodes of trouble" }
        @if !record.episodes.is_empty() { p { span.faint { "7 days ago " } (week(&record.episodes, now)) span.faint { " now" } } }
        (table(&Window::fixed(MOST_ROWS_BESIDE), &headings, record.episodes.iter().rev(), row, "It has had no trouble."))
        @if !record.earlier.is_empty() { p.faint { "Of " (counted(record.earlier.len(), "earlier episode")) ", only the count is kept." } }
    }
}

fn outcome(episode: &Episode) -> Markup {
    html! { span.badge[episode.is_open()].avoided[episode.is_open()] { (episode.outcome()) } }
}

fn week(episodes: &[Episode], now: Timestamp) -> Markup {
    const WEEK: f64 = 7.0 * 86_400.0;
    let at = |time: Timestamp| {
        (200.0 - now.duration_since(time).as_secs_f64() / WEEK * 200.0).clamp(0.0, 198.0)
    };
    html! {
        svg.bar.week viewBox="0 0 200 12" preserveAspectRatio="none" aria-hidden="true" {
            rect.track y="2" width="200" height="8" {}
            @for episode in episodes.iter().filter(|episode| at(episode.remediated.unwrap_or(now)) > 0.0) {
                rect.episode x=(at(episode.detected)) width=((at(episode.remediated.unwrap_or(now)) - at(episode.detected)).max(2.0)) height="12" {}
            }
        }
    }
}
