//! The list of jobs, and one job.

use maud::{Markup, html};
use model::{Pod, WorkloadKey};

use super::parts::{
    MOST_ROWS_BESIDE, badge, choices, facts, job_link, moment, node_link, node_links, queue_link,
    table, text, words,
};
use super::{Content, Page};
use crate::observe::forecasts::{in_brief, in_words};
use crate::observe::http::window::Window;
use crate::observe::journal::EventRow;
use crate::observe::search::is_kind;
use crate::observe::view::jobs::{Job, Member};
use crate::observe::view::size;
use crate::text::{counted, duration};

const MOST_NODES_IN_A_ROW: usize = 2;
const MOST_NODES_OF_A_JOB: usize = 200;

pub fn list(page @ Page { window, .. }: &Page<'_>) -> Markup {
    let with = |state: &str| Window { state: state.into(), ..Window::clone(window) };
    let states =
        [("all", with(""))].into_iter().chain(Job::STATES.map(|state| (state, with(state))));
    html! { (choices("States", window, states)) (rows(page)) }
}

/// The table of the jobs that pass the page's filters.
pub fn rows(Page { view, window, .. }: &Page<'_>) -> Markup {
    let resources = view.resources();
    let row = |job| {
        let job = view.job_row(job);
        vec![
            html! { span { (job_link(&job.key)) " " span.faint { (job.key.kind) } } },
            badge(job.state),
            queue_link(job.queue.as_ref()),
            text(format!("{} of {}", job.placed, job.pods)),
            text(size(&resources, &job.requests)),
            html! { @if let Some(place) = job.place { (place) } },
            html! { @if let Some(waited) = job.waited { (duration(waited)) } },
            html! { @if job.awaits_start() { (in_brief(job.start(), view.now())) } },
            html! { @if let Some(reason) = &job.reason { span title=[&job.message] { (reason) } } },
            html! { @if !job.nodes.is_empty() { (node_links(&job.nodes, MOST_NODES_IN_A_ROW)) } },
        ]
    };
    let headings =
        ["Job", "State", "Queue", "Pods", "Size", "Place", "Waited", "Start", "Reason", "Nodes"];
    table(window, &headings, window.jobs(view), row, "There are no such jobs.")
}

pub fn one(
    page @ Page { site, view, window }: &Page<'_>,
    namespace: &str,
    kind: &str,
    name: &str,
) -> Content {
    let title = |key: &WorkloadKey| format!("{} {}/{}", key.kind, key.namespace, key.name);
    let Some(job) = view.job(namespace, kind, name) else {
        let is_meant = |key: &WorkloadKey| {
            key.namespace == namespace && key.name == name && is_kind(&[&key.kind], kind)
        };
        let Some(key) = site.journal.find(is_meant) else {
            let words = "No pod of this job runs, or waits for weir. It has ended, or has not been submitted yet.";
            return Content { title: format!("{namespace}/{name}"), body: Err(words.into()) };
        };
        let state = html! { (badge("ended")) " None of its pods runs or waits any more. It comes back here if its controller makes new ones." };
        let body = html! { (facts([("State", state)])) (events(page, &key)) };
        return Content { title: title(&key), body: Ok(body) };
    };
    let row = view.job_row(job);
    let nodes =
        |nodes: &[_]| html! { @if !nodes.is_empty() { (node_links(nodes, MOST_NODES_OF_A_JOB)) } };
    let time = |time: Option<i64>| html! { @if let Some(time) = time { (moment(view, time)) } };
    let start = row.start().map_or("unknown".into(), |forecast| in_words(forecast, view.now()));
    let all = [
        (
            "State",
            html! { (badge(row.state)) " " (row.placed) " of " (counted(row.pods, "pod")) " placed" },
        ),
        (
            "Why it waits",
            html! { @if let Some((reason, message)) = row.reason.as_ref().zip(row.message.as_ref()) { (reason) ": " (message) } },
        ),
        (
            "Place in line",
            html! { @if let Some((place, jobs)) = job.place { (place) " of " (counted(jobs, "waiting job")) " in its queue" } },
        ),
        ("Estimated start", html! { @if row.awaits_start() { (start) } }),
        ("Room is held on", nodes(&row.held_nodes)),
        ("Nodes", nodes(&row.nodes)),
        ("Likely end", time(row.likely_end)),
        ("Queue", queue_link(row.queue.as_ref())),
        ("Priority", html! { @if let Some(priority) = row.priority { (priority) } }),
        ("Requests", text(&row.requests)),
        ("Created", time(row.created)),
        ("Waited", html! { @if let Some(waited) = row.waited { (duration(waited)) } }),
    ];
    let mut members = Vec::from_iter(&job.members);
    members.sort_by(|a, b| alphanumeric_sort::compare_str(&a.pod.name, &b.pod.name));
    let member = |member @ Member { pod, .. }: &Member| {
        let node = html! { @if let Some(node) = member.node() { (node_link(node)) } };
        vec![
            text(&pod.name),
            pod_state(pod, member.node().is_some()),
            node,
            words(&pod.shape.requests),
        ]
    };
    let body = html! {
        (facts(all))
        (events(page, &job.key))
        h2 { "Pods" }
        (table(window, &["Pod", "State", "Node", "Requests"], members.into_iter(), member, "It has no pods."))
    };
    Content { title: title(&job.key), body: Ok(body) }
}

pub fn pod_state(pod: &Pod, is_placed: bool) -> Markup {
    let states =
        [(pod.is_leaving(), "ending"), (pod.node.is_some(), "running"), (is_placed, "starting")];
    badge(states.into_iter().find(|&(is_so, _)| is_so).map_or("waiting", |(_, state)| state))
}

fn events(Page { site, view, .. }: &Page<'_>, job: &WorkloadKey) -> Markup {
    let row = |EventRow { reason, object, message, count, first, last }| {
        vec![
            text(reason),
            moment(view, first),
            moment(view, last),
            text(count),
            text(object),
            words(message),
        ]
    };
    let (headings, events) =
        (["Event", "First", "Last", "Times", "Last about", "Message"], site.journal.of(job));
    html! {
        h2 { "Events" }
        (table(&Window::fixed(MOST_ROWS_BESIDE), &headings, events.into_iter(), row, "This weir remembers no event about it."))
    }
}
