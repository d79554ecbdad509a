//! The read-only JSON under `/api/v1/`. Programs read it: fields may be added, and never changed.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::site::Site;
use super::window::Window;
use crate::core::health::{Episode, Rank};
use crate::observe::search::Search;
use crate::observe::usage::{By, Report};
use crate::observe::view::View;
use crate::observe::view::nodes::NodeRow;

pub fn routes() -> Router<Site> {
    let listing = |list: fn(&View, &Window, &Search) -> Value| {
        get(async move |State(site): State<Site>, Query(window): Query<Window>| {
            Json(list(&site.view(), &window, &window.search()))
        })
    };
    let nodes = listing(|view, window, search| {
        let found = view.nodes.iter().filter(|node| search.finds_path("node", &node.name));
        let (nodes, total) = window.cut(found);
        items((nodes.into_iter().map(NodeRow::full).collect(), total))
    });
    let causes = listing(|view, window, search| items(window.cut(view.causes(search).into_iter())));
    let queues = listing(|view, window, search| {
        items(
            window.cut(view.queues.iter().filter(|queue| search.finds_path("queue", &queue.path))),
        )
    });
    Router::new()
        .route("/api/v1/overview", get(overview))
        .route("/api/v1/jobs", listing(jobs))
        .route("/api/v1/jobs/{namespace}/{kind}/{name}", get(one_job))
        .route("/api/v1/nodes", nodes)
        .route("/api/v1/causes", causes)
        .route("/api/v1/waiting", listing(waiting))
        .route(
            "/api/v1/gangs",
            listing(|view, window, search| items(window.cut(view.gang_rows(search)))),
        )
        .route(
            "/api/v1/holds",
            listing(|view, window, search| items(window.cut(view.hold_rows(search)))),
        )
        .route("/api/v1/queues", queues)
        .route("/api/v1/usage", get(usage))
        .route("/api/v1/history", get(ranking))
        .route("/api/v1/history/{node}", get(one_node))
}

fn items((items, total): (Vec<impl Serialize>, usize)) -> Value {
    json!({"total": total, "items": items})
}

async fn overview(State(site): State<Site>, Query(_): Query<Window>) -> Json<Value> {
    let view = site.view();
    let caveat = site.caveat(&view, std::time::Instant::now());
    Json(
        json!({"time": view.now(), "caveat": caveat, "nodes": view.nodes.len(), "capacity": view.capacity, "samples": view.samples}),
    )
}

fn jobs(view: &View, window: &Window, _: &Search) -> Value {
    let (jobs, total) = window.cut(window.jobs(view));
    items((jobs.into_iter().map(|job| view.job_row(job)).collect(), total))
}

async fn one_job(
    State(site): State<Site>,
    Path((namespace, kind, name)): Path<(String, String, String)>,
) -> Response {
    let view = site.view();
    let Some(job) = view.job(&namespace, &kind, &name) else {
        return error(StatusCode::NOT_FOUND, "no such job waits or runs");
    };
    let mut row = json!(view.job_row(job));
    row["events"] = json!(site.journal.of(&job.key));
    Json(row).into_response()
}

fn waiting(view: &View, window: &Window, search: &Search) -> Value {
    let (pods, total) = window.cut(view.pods(&window.cause, search));
    items((pods.into_iter().map(|pod| view.pod_row(pod)).collect(), total))
}

async fn usage(State(site): State<Site>, Query(window): Query<Window>) -> Response {
    match site.usage(&window, &[window.by.unwrap_or(By::Queue)]) {
        Ok(Report { since, until, items }) => {
            let (items, total) = window.cut(items.into_iter());
            Json(json!({"since": since, "until": until, "total": total, "items": items}))
                .into_response()
        }
        Err(cause) => error(StatusCode::BAD_REQUEST, cause),
    }
}

async fn ranking(State(site): State<Site>, Query(window): Query<Window>) -> Json<Value> {
    let (now, search) = (Timestamp::now(), window.search());
    let (ranks, total) = window.cut(
        site.history.ranking(now).into_iter().filter(|rank| search.finds_path("node", &rank.node)),
    );
    Json(
        json!({"total": total, "nodes": Value::from_iter(ranks.iter().map(|rank| describe(rank, now)))}),
    )
}

async fn one_node(State(site): State<Site>, Path(node): Path<String>) -> Response {
    let now = Timestamp::now();
    match site.history.get(&node) {
        Some(record) => Json(describe(&Rank::new(node.into(), record, now), now)).into_response(),
        None => error(StatusCode::NOT_FOUND, "this node has no history"),
    }
}

fn describe(rank: &Rank, now: Timestamp) -> Value {
    json!({
        "node": rank.node,
        "avoided": !rank.record.node_backoff(now).exclusions.is_empty(),
        "recentEpisodes": rank.recent_episodes,
        "recentPodsLost": rank.recent_pods_lost,
        "episodes": Value::from_iter(rank.record.episodes.iter().map(Episode::to_json)),
    })
}

pub fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": message}))).into_response()
}
