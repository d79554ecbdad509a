//! The read-only JSON under `/api/v1/`. It names pods of every namespace, so it has a listener of
//! its own. Programs read it: fields may be added, and never changed.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Path, Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::health::{Episode, History, Rank};

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 500;

#[derive(Deserialize)]
struct Page {
    offset: Option<usize>,
    limit: Option<usize>,
}

pub async fn serve(listener: TcpListener, history: Arc<History>) -> std::io::Result<()> {
    let mut routes = Router::new()
        .route("/api/v1/history", get(ranking))
        .route("/api/v1/history/{node}", get(one_node))
        .with_state(history);
    if listener.local_addr()?.ip().is_loopback() {
        routes = routes.layer(middleware::from_fn(local_only));
    }
    axum::serve(listener, routes).await
}

/// A web page can point its own name at loopback, but cannot hide that name.
async fn local_only(request: Request, next: Next) -> Response {
    let host =
        request.headers().get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    if host.is_some_and(|host| is_local(host.host())) {
        return next.run(request).await;
    }
    error(StatusCode::FORBIDDEN, "use localhost or a loopback address")
}

async fn ranking(State(history): State<Arc<History>>, Query(page): Query<Page>) -> Json<Value> {
    let now = Timestamp::now();
    let ranks = history.ranking(now);
    let limit = page.limit.unwrap_or(DEFAULT_PAGE).min(LARGEST_PAGE);
    let nodes = ranks.iter().skip(page.offset.unwrap_or(0)).take(limit);
    Json(
        json!({"total": ranks.len(), "nodes": Value::from_iter(nodes.map(|rank| describe(rank, now)))}),
    )
}

async fn one_node(State(history): State<Arc<History>>, Path(node): Path<String>) -> Response {
    let now = Timestamp::now();
    match history.get(&node) {
        Some(record) => Json(describe(&Rank::new(node.into(), record, now), now)).into_response(),
        None => error(StatusCode::NOT_FOUND, "this node has no history"),
    }
}

fn describe(rank: &Rank, now: Timestamp) -> Value {
    let episode = |episode: &Episode| {
        json!({
            "cause": episode.cause,
            "evidence": episode.evidence,
            "podsLost": episode.pods_lost,
            "detected": episode.detected,
            "started": episode.started,
            "remediated": episode.remediated,
            "type": episode.ending,
            "starvedResource": episode.starved_resource,
            "offenders": episode.offenders,
        })
    };
    json!({
        "node": rank.node,
        "avoided": !rank.record.caution(now).bars.is_empty(),
        "recentEpisodes": rank.recent_episodes,
        "recentPodsLost": rank.recent_pods_lost,
        "episodes": Value::from_iter(rank.record.episodes.iter().map(episode)),
    })
}

fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": message}))).into_response()
}
