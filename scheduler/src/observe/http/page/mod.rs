//! The web page. It is rendered on the server, whose templates escape all text. Its script only fetches the same
//! address again and again.

mod history;
mod jobs;
mod nodes;
mod overview;
mod parts;
pub mod plot;
mod queues;
mod search;
mod timeline;
mod usage;
mod waiting;

use std::time::Instant;

use axum::Router;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use maud::{DOCTYPE, Markup, html};

use super::site::Site;
use super::window::Window;
use crate::observe::view::View;

pub const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// What a part of the page is made from.
struct Page<'a> {
    site: &'a Site,
    view: &'a View,
    window: &'a Window,
}

/// What an address shows.
struct Content {
    title: String,
    /// `Err` has the sentence to show for something that does not exist.
    body: Result<Markup, String>,
}

type Section = fn(&Page<'_>) -> Markup;
type Parameters = Result<Query<Window>, QueryRejection>;

/// The sections of the page, each with its path, its title and the function that renders it.
const SECTIONS: [(&str, &str, Section); 9] = [
    ("/", "Overview", overview::show),
    ("/jobs", "Jobs", jobs::list),
    ("/waiting", "Waiting", waiting::pods),
    ("/gangs", "Gangs", waiting::gangs),
    ("/queues", "Queues", queues::list),
    ("/nodes", "Nodes", nodes::list),
    ("/timeline", "Timeline", timeline::show),
    ("/usage", "Usage", usage::show),
    ("/history", "Node history", history::ranking),
];
const SEARCH: (&str, &str, Section) = ("/search", "Search", search::show);

pub fn routes() -> Router<Site> {
    let job = async |State(site),
                     Path((namespace, kind, name)): Path<(String, String, String)>,
                     parameters| {
        respond(&site, "/jobs", parameters, |page| jobs::one(page, &namespace, &kind, &name))
    };
    let node = async |State(site), Path(name): Path<String>, parameters| {
        respond(&site, "/nodes", parameters, |page| nodes::one(page, &name))
    };
    let queue = async |State(site), Path(path): Path<String>, parameters| {
        respond(&site, "/queues", parameters, |page| queues::one(page, &path))
    };
    let routes = Router::new()
        .route("/page.css", get(([(CONTENT_TYPE, "text/css; charset=utf-8")], STYLE)))
        .route("/page.js", get(([(CONTENT_TYPE, "text/javascript; charset=utf-8")], SCRIPT)))
        .route("/jobs/{namespace}/{kind}/{name}", get(job))
        .route("/nodes/{name}", get(node))
        .route("/queues/{*path}", get(queue))
        .fallback(unknown);
    SECTIONS.into_iter().chain([SEARCH]).fold(routes, |routes, (path, title, section)| {
        let handler = async move |State(site), parameters| {
            respond(&site, path, parameters, |page| Content {
                title: title.into(),
                body: Ok(section(page)),
            })
        };
        routes.route(path, get(handler))
    })
}

async fn unknown(State(site): State<Site>, address: Uri, parameters: Parameters) -> Response {
    if address.path().starts_with("/api/") {
        return super::json::error(StatusCode::NOT_FOUND, "there is no such route");
    }
    let body =
        Err("There is nothing at this address. The search finds any job, node or queue.".into());
    respond(&site, "", parameters, |_| Content { title: "Not found".into(), body })
}

fn respond(
    site: &Site,
    section: &str,
    parameters: Parameters,
    content: impl FnOnce(&Page<'_>) -> Content,
) -> Response {
    let (view, problem) = (site.view(), parameters.as_ref().err().map(QueryRejection::body_text));
    let window = parameters.map(|Query(window)| window).unwrap_or_default();
    let page = Page { site, view: &view, window: &window };
    let Content { title, body } = content(&page);
    let (status, body) = match (problem, body) {
        (Some(problem), _) => (StatusCode::BAD_REQUEST, html! { p.empty { (problem) } }),
        // A standby shows no lists, since its empty ones would suggest an empty cluster.
        _ if view.is_blank && !section.is_empty() => (StatusCode::OK, html! {}),
        (None, Err(words)) => (StatusCode::NOT_FOUND, html! { p.empty { (words) } }),
        (None, Ok(body)) => (StatusCode::OK, body),
    };
    (status, Html(frame(&page, section, &title, body).into_string())).into_response()
}

fn frame(
    Page { site, view, window }: &Page<'_>,
    section: &str,
    title: &str,
    body: Markup,
) -> Markup {
    html! {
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
                    nav #sections aria-label="Sections" {
                        @for (path, name, _) in SECTIONS {
                            a href=(path) aria-current=[(path == section).then_some("page")] { (name) }
                        }
                    }
                    form role="search" action=(SEARCH.0) {
                        input #search type="search" name="q" value=(window.q) aria-label="Search jobs, nodes and queues" placeholder="Search  /";
                    }
                }
                p #offline.caveat role="status" hidden { "Not updating: weir does not answer, so this page is out of date." }
                main {
                    h1 { (title) }
                    @if let Some(caveat) = site.caveat(view, Instant::now()) { p #caveat.caveat { (caveat) } }
                    (body)
                }
            }
        }
    }
}
