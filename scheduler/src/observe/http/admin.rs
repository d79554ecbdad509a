//! `/metrics` and the probes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::core::health::History;
use crate::observe::metrics::Metrics;

/// How long the loop may be silent before liveness fails: several heartbeats, and far longer than a round.
const STUCK_AFTER: Duration = Duration::from_secs(120);

pub struct Probes {
    ready: AtomicBool,
    started: Instant,
    /// The time of the loop's last heartbeat, in milliseconds since `started`.
    last_beat: AtomicU64,
}

impl Default for Probes {
    fn default() -> Self {
        Self { ready: false.into(), started: Instant::now(), last_beat: 0.into() }
    }
}

impl Probes {
    /// Notes that the loop is not stuck.
    pub fn beat(&self) {
        self.last_beat.store(self.started.elapsed().as_millis() as u64, Ordering::Relaxed);
    }

    /// For how long the loop has not shown that it runs.
    pub fn silence(&self, now: Instant) -> Duration {
        let last_beat =
            self.started + Duration::from_millis(self.last_beat.load(Ordering::Relaxed));
        now.saturating_duration_since(last_beat)
    }

    fn liveness(&self, now: Instant) -> (StatusCode, &'static str) {
        if self.silence(now) < STUCK_AFTER {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "the loop is stuck\n")
        }
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    fn readiness(&self) -> (StatusCode, &'static str) {
        if self.ready.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "still listing, or stopping\n")
        }
    }
}

pub async fn serve(
    listener: TcpListener,
    metrics: Arc<Metrics>,
    probes: Arc<Probes>,
    history: Arc<History>,
) -> std::convert::Infallible {
    let liveness = get(async |State(probes): State<Arc<Probes>>| probes.liveness(Instant::now()));
    let metrics =
        async move || ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], metrics.render(&history));
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", liveness.clone())
        .route("/livez", liveness)
        .route("/readyz", get(async |State(probes): State<Arc<Probes>>| probes.readiness()))
        .with_state(probes);
    super::connections::serve(listener, routes).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn liveness_fails_once_the_loop_has_stopped_beating() {
        let probes = Probes::default();
        probes.beat();
        let status = |later| probes.liveness(Instant::now() + later).0;
        assert_eq!(status(STUCK_AFTER / 2), StatusCode::OK);
        assert_eq!(status(STUCK_AFTER), StatusCode::SERVICE_UNAVAILABLE);
    }
}
