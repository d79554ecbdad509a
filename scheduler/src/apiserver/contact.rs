//! Whether this replica still reaches the API server, and so whether it can lead. Watches that have lost
//! the server just fall silent, which looks like a quiet cluster.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::api::Api;
use super::mandate::Mandate;
use crate::core::Failure;
use crate::observe::metrics::Metrics;

const INTERVAL: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(10);
/// A request that the API server answers from etcd, whatever it has cached.
const PROBE: &str = "/api/v1/namespaces?limit=1";

/// Keeps the `api_reachable` and `leader` gauges up to date. `leads` says whether the replica has begun to schedule.
pub async fn watch(
    api: Api,
    mandate: Option<Mandate>,
    leads: watch::Receiver<bool>,
    metrics: Arc<Metrics>,
) -> Infallible {
    let mut answered = Instant::now();
    loop {
        let is_reachable = answered.elapsed() < PATIENCE;
        let may_write =
            mandate.as_ref().is_none_or(|mandate| mandate.time_left(Instant::now()).is_some());
        metrics.api_reachable.set(is_reachable.into());
        metrics.leader.set((*leads.borrow() && is_reachable && may_write).into());

        tokio::time::sleep(INTERVAL).await;
        if let Ok(Ok(_) | Err(Failure::Refused { .. })) =
            tokio::time::timeout(PATIENCE / 2, api.get(PROBE)).await
        {
            answered = Instant::now();
        }
    }
}
