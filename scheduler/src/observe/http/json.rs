//! The read-only JSON under `/api/v1/`. Programs read it: fields may be added, and never changed.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::site::{Site, Window};
use crate::core::health::{Episode, Rank};
use crate::observe::view::{View, is_found};

pub fn routes() -> Router<Site> {
    let listing = |list: fn(&View, &Window) -> Value| {
        get(async move |State(site): State<Site>, Query(window)| Json(list(&site.view(), &window)))
    };
    Router::new()
        .route("/api/v1/overview", listing(overview))
        .route(
            "/api/v1/nodes",
            listing(|view, window| {
                items(window.cut(view.nodes.iter().filter(|node| node.name.contains(&window.q))))
            }),
        )
        .route(
            "/api/v1/causes",
            listing(|view, window| items(window.cut(view.causes().into_iter()))),
        )
        .route("/api/v1/waiting", listing(waiting))
        .route(
            "/api/v1/gangs",
            listing(|view, window| items(window.cut(view.gang_rows(&window.q)))),
        )
        .route(
            "/api/v1/holds",
            listing(|view, window| {
                items(
                    window.cut(
                        view.holds
                            .iter()
                            .filter(|hold| is_found(&window.q, &hold.namespace, &hold.name)),
                    ),
                )
            }),
        )
        .route(
            "/api/v1/queues",
            listing(|view, window| {
                items(window.cut(view.queues.iter().filter(|queue| queue.path.contains(&window.q))))
            }),
        )
        .route("/api/v1/history", get(ranking))
        .route("/api/v1/history/{node}", get(one_node))
}

fn items((items, total): (Vec<impl Serialize>, usize)) -> Value {
    json!({"total": total, "items": items})
}

fn overview(view: &View, _: &Window) -> Value {
    json!({"time": view.now(), "caveat": view.caveat, "nodes": view.nodes.len(), "capacity": view.capacity, "samples": view.samples})
}

fn waiting(view: &View, window: &Window) -> Value {
    let (pods, total) = window.cut(view.pods(&window.cause, &window.q));
    items((pods.into_iter().map(|pod| view.pod_row(pod)).collect(), total))
}

async fn ranking(State(site): State<Site>, Query(window): Query<Window>) -> Json<Value> {
    let now = Timestamp::now();
    let (ranks, total) = window
        .cut(site.history.ranking(now).into_iter().filter(|rank| rank.node.contains(&window.q)));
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
