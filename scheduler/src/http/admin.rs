//! `/metrics` and the probes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::health::History;
use crate::metrics::Metrics;

#[derive(Default)]
pub struct Probes {
    ready: AtomicBool,
}

impl Probes {
    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    fn readiness(&self) -> (StatusCode, &'static str) {
        if self.ready.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not scheduling: still listing, or stopping\n")
        }
    }
}

pub async fn serve(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    probes: Arc<Probes>,
    history: Arc<History>,
) -> std::io::Result<()> {
    let metrics =
        async move || ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render(&history));
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get("ok\n"))
        .route("/livez", get("ok\n"))
        .route("/readyz", get(async move || probes.readiness()));
    axum::serve(listener, routes).await
}
