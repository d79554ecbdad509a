//! The list of nodes, and one node.

use maud::{Markup, html};
use model::{Amount, Pod, Resources, Text, WorkloadKey};

use super::parts::{badge, bar, facts, job_link, link_to_job, queue_link, table, text, words};
use super::{Content, Page, history};
use crate::observe::view::nodes::NodeRow;

pub fn part(used: &Resources, all: &Resources, name: &str) -> f64 {
    used.get(name) as f64 / all.get(name).max(1) as f64
}

fn usage(node: &NodeRow, name: &Text) -> Markup {
    html! {
        @if node.allocatable.get(name) > 0 {
            span {
                (bar(part(&node.used, &node.allocatable, name), None)) " "
                (Amount(name, node.used.get(name))) span.faint { " of " (Amount(name, node.allocatable.get(name))) }
            }
        }
    }
}

pub fn holders(node: &NodeRow) -> Markup {
    html! { @if !node.held_for.is_empty() { span.links { @for job in &node.held_for { (job_link(job)) " " } } } }
}

pub fn list(Page { view, window, .. }: &Page<'_>) -> Markup {
    let (resources, search) = (view.resources(), window.search());
    let names = resources.iter().map(|name| name.as_str());
    let headings =
        Vec::from_iter(["Node", "State"].into_iter().chain(names).chain(["Pods", "Held for"]));
    let row = |node: &NodeRow| {
        let first = [super::parts::node_link(&node.name), badge(node.state)];
        let uses = resources.iter().map(|name| usage(node, name));
        first
            .into_iter()
            .chain(uses)
            .chain([text(node.used.get(Resources::PODS)), holders(node)])
            .collect()
    };
    let nodes =
        view.sorted_nodes().into_iter().filter(|node| search.finds_path("node", &node.name));
    table(window, &headings, nodes, row, "There are no nodes.")
}

pub fn one(page @ Page { site, view, window }: &Page<'_>, name: &str) -> Content {
    let (title, record) = (format!("Node {name}"), site.history.get(name));
    let episodes = history::of_node(page, &record.clone().unwrap_or_default());
    let Some(node) = view.node(name) else {
        let body =
            record.map(|_| html! { p.empty { "The cluster no longer has this node." } (episodes) });
        return Content { title, body: body.ok_or("The cluster has no node of this name.".into()) };
    };
    let placed =
        view.placed.iter().filter(|placed| placed.node == name).flat_map(|placed| &placed.pods);
    let mut pods = Vec::from_iter(placed);
    pods.sort_by_key(|(pod, _)| (pod.scheduler.is_none(), &pod.namespace, &pod.name));
    let row = |(pod, queue): &(std::sync::Arc<Pod>, Option<Text>)| {
        let name = match pod.scheduler {
            Some(_) => link_to_job(&WorkloadKey::of(pod), &pod.name),
            None => html! { span.name { span.faint { (pod.namespace) "/" } (pod.name) } },
        };
        let queue = html! { (queue_link(queue.as_ref())) @if pod.scheduler.is_none() { span.faint { "another scheduler's" } } };
        vec![
            name,
            super::jobs::pod_state(pod, true),
            queue,
            text(pod.priority),
            words(&pod.shape.requests),
        ]
    };
    let state = [
        ("State", badge(node.state)),
        ("It is", words(node.restrictions.join("; "))),
        ("Held for", holders(node)),
        ("Held room", words(&node.held)),
    ];
    let uses = node.allocatable.iter().map(|(name, _)| (name.as_str(), usage(node, name)));
    let body = html! {
        (facts(state.into_iter().chain(uses)))
        h2 { "Pods" }
        (table(window, &["Pod", "State", "Queue", "Priority", "Requests"], pods.into_iter(), row, "No pod is on it."))
        (episodes)
    };
    Content { title, body: Ok(body) }
}
