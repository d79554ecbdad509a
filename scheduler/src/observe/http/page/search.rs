//! One search over jobs, holds, nodes and queues.

use maud::{Markup, html};

use super::parts::encoded;
use super::{Page, Section, jobs, nodes, queues, waiting};

const MOST_OF_A_KIND: usize = 10;

pub fn show(page @ Page { view, window, .. }: &Page<'_>) -> Markup {
    let (search, window) = (window.search(), &window.beside(MOST_OF_A_KIND));
    if search.is_empty() {
        return html! { p.empty { "Type a part of the name of a job, a pod, a namespace, a node or a queue." } };
    }
    let kinds: [(_, _, Section, _); 4] = [
        ("Jobs", "/jobs", jobs::rows, window.jobs(view).next().is_some()),
        ("Holds", "/gangs", waiting::holds, view.hold_rows(&search).next().is_some()),
        (
            "Nodes",
            "/nodes",
            nodes::list,
            view.nodes.iter().any(|node| search.finds_path("node", &node.name)),
        ),
        (
            "Queues",
            "/queues",
            queues::rows,
            view.queues.iter().any(|queue| search.finds_path("queue", &queue.path)),
        ),
    ];
    let found = Vec::from_iter(kinds.into_iter().filter(|&(.., has_any)| has_any));
    html! {
        @if found.is_empty() { p.empty { "Nothing matches." } }
        @for (title, path, section, _) in found {
            h2 { a href={ (path) "?q=" (encoded(&window.q)) } { (title) } }
            (section(&Page { window, ..*page }))
        }
    }
}
