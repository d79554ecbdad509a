//! The tree of queues, and one queue.

use maud::{Markup, html};
use model::{Amount, Resources};

use super::parts::{badge, bar, encoded, facts, queue_address, queue_link, table, text, words};
use super::{Content, Page, jobs};
use crate::observe::http::window::Window;
use crate::observe::view::View;
use crate::observe::view::queues::{QueueRow, is_within};

pub fn list(page @ Page { view, .. }: &Page<'_>) -> Markup {
    html! {
        @for warning in view.warnings() { p.caveat { (warning) } }
        p.faint { "A queue's share is the largest part that it has of any resource. The mark is what its weight entitles it to." }
        (rows(page))
    }
}

/// The table of the queues that match the page's search.
pub fn rows(Page { view, window, .. }: &Page<'_>) -> Markup {
    let row = |queue: &QueueRow| {
        let name = html! { span { (queue_link(Some(&queue.path))) @if queue.paused { " " (badge("paused")) } } };
        let waiting = text(queue.waiting.get(Resources::PODS));
        vec![
            name,
            text(queue.weight),
            share(queue),
            words(amounts(view, &queue.used)),
            waiting,
            quotas(queue),
        ]
    };
    let search = window.search();
    let queues =
        view.queue_tree().into_iter().filter(|queue| search.finds_path("queue", &queue.path));
    let headings = ["Queue", "Weight", "Share", "Uses", "Waiting pods", "Quotas"];
    table(window, &headings, queues, row, "No queue has work.")
}

pub fn one(page @ Page { view, window, .. }: &Page<'_>, path: &str) -> Content {
    let title = format!("Queue {path}");
    let Some(queue) = view.queues.iter().find(|queue| queue.path == path) else {
        return Content {
            title,
            body: Err("The config has no such queue, and no work is in one.".into()),
        };
    };
    let children = view
        .queue_tree()
        .into_iter()
        .filter(|other| is_within(&other.path, path) && other.place().0 == queue.place().0 + 1);
    let all = [
        ("State", badge(if queue.paused { "paused" } else { "open" })),
        ("Share", share(queue)),
        ("Weight", text(queue.weight)),
        ("Strategy", text(queue.strategy.name())),
        ("Uses", text(amounts(view, &queue.used))),
        ("Waits for", text(amounts(view, &queue.waiting))),
        ("Quotas", quotas(queue)),
        ("Part of", queue_link(path.rsplit_once('/').map(|(above, _)| above.into()).as_ref())),
        (
            "Queues in it",
            html! { @for child in children { a href=(queue_address(&child.path)) { (child.place().1) } " " } },
        ),
        ("Usage", html! { a href={ "/usage?queue=" (encoded(path)) } { "by day" } }),
    ];
    let window = &Window { queue: path.into(), ..Window::clone(window) };
    Content {
        title,
        body: Ok(html! { (facts(all)) h2 { "Jobs" } (jobs::rows(&Page { window, ..*page })) }),
    }
}

fn share(queue: &QueueRow) -> Markup {
    let words =
        format!("{:.0}%, entitled to {:.0}%", queue.share * 100.0, queue.fair_share * 100.0);
    html! { span { (bar(queue.share, Some(queue.fair_share))) " " (words) } }
}

fn quotas(queue: &QueueRow) -> Markup {
    html! { @if !queue.quotas.is_empty() { div.words { @for quota in &queue.quotas { div { (quota) } } } } }
}

fn amounts(view: &View, resources: &Resources) -> String {
    let shown = view.resources().into_iter().filter(|name| resources.get(name) > 0);
    Vec::from_iter(shown.map(|name| format!("{} {name}", Amount(name, resources.get(name)))))
        .join(", ")
}
