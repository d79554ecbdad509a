//! The page. It is made on the server, whose templates keep all text as text. Its script only
//! fetches the same address again and again.

mod nodes;
pub mod plot;
mod work;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::Html;
use axum::routing::get;
use maud::{DOCTYPE, Markup, html};

use super::site::{Site, Window};
use crate::core::health::History;
use crate::observe::view::View;
use crate::text::duration;

pub const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

type Section = fn(&View, &History, &Window) -> Markup;

/// Address, title, and what can be searched there.
const SECTIONS: [(&str, &str, &str, Section); 6] = [
    ("/", "Overview", "", nodes::overview),
    ("/waiting", "Waiting", "Search pods", work::waiting),
    ("/gangs", "Gangs", "Search gangs", work::gangs),
    ("/queues", "Queues", "Search queues", work::queues),
    ("/nodes", "Nodes", "Search nodes", nodes::list),
    ("/history", "Node history", "Search nodes", nodes::history),
];

pub fn routes() -> Router<Site> {
    let one_node = async |State(site): State<Site>, Path(name): Path<String>| {
        let view = site.view();
        frame(
            "/nodes",
            &name,
            "",
            &view,
            &Window::default(),
            nodes::one(&view, &site.history, &name),
        )
    };
    let routes = Router::new()
        .route("/page.css", get(([(CONTENT_TYPE, "text/css; charset=utf-8")], STYLE)))
        .route("/page.js", get(([(CONTENT_TYPE, "text/javascript; charset=utf-8")], SCRIPT)))
        .route("/nodes/{name}", get(one_node));
    SECTIONS.into_iter().fold(routes, |routes, (path, title, search, section)| {
        let handler = async move |State(site): State<Site>, Query(window): Query<Window>| {
            let view = site.view();
            frame(path, title, search, &view, &window, section(&view, &site.history, &window))
        };
        routes.route(path, get(handler))
    })
}

fn frame(
    path: &str,
    title: &str,
    search: &str,
    view: &View,
    window: &Window,
    content: Markup,
) -> Html<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · weir" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/page.css";
                script type="module" src="/page.js" {}
            }
            body {
                header {
                    strong { "weir" }
                    nav aria-label="Sections" {
                        @for (own, name, ..) in SECTIONS {
                            a href=(own) aria-current=[(own == path).then_some("page")] { (name) }
                        }
                    }
                    span #offline role="status" hidden { "Not updating: weir does not answer" }
                    @if !search.is_empty() {
                        form role="search" action=(path) {
                            @if !window.cause.is_empty() { input type="hidden" name="cause" value=(window.cause); }
                            input #search type="search" name="q" value=(window.q) aria-label=(search) placeholder={ (search) "  /" };
                        }
                    }
                }
                main {
                    h1 { (title) }
                    @if let Some(caveat) = &view.caveat { p.caveat { (caveat) } }
                    (content)
                }
            }
        }
    };
    Html(page.into_string())
}

/// A table of the rows in a window, or `empty` if there are none at all.
fn table<T>(
    window: &Window,
    headings: &[&str],
    items: impl Iterator<Item = T>,
    row: impl Fn(T) -> Markup,
    empty: &str,
) -> Markup {
    let (items, total) = window.cut(items);
    let (shown, limit) = (items.len(), window.limit());
    let link = |offset: usize| {
        format!(
            "?q={}&cause={}&limit={limit}&offset={offset}",
            encoded(&window.q),
            encoded(&window.cause)
        )
    };
    html! {
        @if total == 0 {
            p.empty { @if window.q.is_empty() { (empty) } @else { "Nothing matches." } }
        } @else {
            div.scroll { table {
                thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
                tbody { @for item in items { tr { (row(item)) } } }
            } }
            @if shown < total && window.is_fixed {
                p.faint { "and " (total - shown) " more" }
            } @else if shown < total {
                nav.pages aria-label="Pages" {
                    span { (shown.min(1) + window.offset.min(total)) " to " (window.offset.min(total) + shown) " of " (total) }
                    @if window.offset > 0 { a rel="prev" href=(link(window.offset.min(total).saturating_sub(limit))) { "Previous" } }
                    @if window.offset.saturating_add(shown) < total { a rel="next" href=(link(window.offset + shown)) { "Next" } }
                }
            }
        }
    }
}

fn encoded(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

fn badge(state: &str) -> Markup {
    html! { span.badge.(state) { (state) } }
}

/// From 0 to 1, with a mark at what it should be.
fn bar(part: f64, mark: Option<f64>) -> Markup {
    let at = |part: f64| format!("{:.1}", part.clamp(0.0, 1.0) * 100.0);
    html! {
        svg.bar viewBox="0 0 100 12" preserveAspectRatio="none" aria-hidden="true" {
            rect.track y="2" width="100" height="8" {}
            rect.fill y="2" width=(at(part)) height="8" {}
            @if let Some(mark) = mark { line x1=(at(mark)) x2=(at(mark)) y1="0" y2="12" {} }
        }
    }
}

fn clock(seconds: i64, format: &str) -> String {
    jiff::Timestamp::from_second(seconds)
        .map(|time| time.strftime(format).to_string())
        .unwrap_or_default()
}
