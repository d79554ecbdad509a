//! What a live scheduler publishes of its core's state: the gauges and the page's view.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus::IntGauge;
use tokio::sync::watch;
use tracing::warn;

use super::forecasts::Forecasts;
use super::metrics::Metrics;
use super::view::View;
use crate::core::{Core, Time};
use crate::text::printable;

/// The least time between refreshes of the view and of the gauges that take a pass over the nodes or the backlog.
const INTERVAL: Duration = Duration::from_secs(1);
/// In seconds, between the points of the page's plots.
const SAMPLE_GAP: i64 = 30;

const CUT_OFF: &str = "weir has lost the API server or cannot renew its lease. It schedules nothing, and this page is out of date.";

pub struct Publisher {
    metrics: Arc<Metrics>,
    views: watch::Sender<Arc<View>>,
    /// The series that are set on every step: active, backing off, unschedulable and gated pods.
    pending: [IntGauge; 4],
    forecasts: Arc<Forecasts>,
    is_stale: bool,
    refreshed: Option<Instant>,
}

impl Publisher {
    pub fn new(
        metrics: Arc<Metrics>,
        views: watch::Sender<Arc<View>>,
        forecasts: Forecasts,
    ) -> Self {
        let pending = ["active", "backoff", "unschedulable", "gated"]
            .map(|queue| metrics.pending_pods.with_label_values(&[queue]));
        Self {
            metrics,
            views,
            pending,
            forecasts: Arc::new(forecasts),
            is_stale: true,
            refreshed: None,
        }
    }

    /// Notes that the core's state may have changed.
    pub fn touch(&mut self) {
        self.is_stale = true;
    }

    /// When a [refresh](Publisher::refresh) is due. `None` if what is published still holds.
    pub fn next_refresh(&self, now: Instant) -> Option<Instant> {
        self.is_stale.then(|| self.refreshed.map_or(now, |time| time + INTERVAL))
    }

    /// Sets the gauges that cost nothing to find.
    pub fn count(&mut self, core: &Core) {
        self.is_stale |= self.is_cut_off() != self.views.borrow().caveat.is_some();
        let backlog = core.cache().backlog();
        let (waiting, gated) = (backlog.pod_count(), backlog.gated_count());
        let counts = [core.binder().queued(), core.binder().backing_off(), waiting - gated, gated];
        self.pending.iter().zip(counts).for_each(|(gauge, pods)| gauge.set(pods as i64));
        self.metrics.avoided_nodes.set(core.avoided_nodes() as i64);
    }

    fn is_cut_off(&self) -> bool {
        self.metrics.leader.get() == 0
    }

    /// Sets the gauges that take a pass over the cluster, and publishes a view.
    pub fn refresh(&mut self, core: &Core, now: Time) {
        let (metrics, cache) = (&self.metrics, core.cache());
        self.refreshed = Some(now.instant);
        self.is_stale = !metrics.set_queues(core.queue_statuses());
        let mut waiting = BTreeMap::new();
        for (_, set) in cache.backlog().sets() {
            if let Some(reason) = &set.reason {
                *waiting.entry(reason.code()).or_default() += set.count();
            }
        }
        metrics.set_waiting(&waiting);
        let (memory, gang_counts) = (&cache.memory, core.gang_counts());
        let tracked = [
            ("pods", cache.pod_count()),
            ("gangs", cache.gangs().size() + gang_counts.iter().sum::<usize>()),
            ("binds", core.binder().size()),
            (
                "memory",
                memory.holds.len()
                    + memory.incomplete_gangs.len()
                    + memory.preemptors.len()
                    + memory.backfilled.len()
                    + memory.moves.len()
                    + memory.moved.len()
                    + memory.finished.len()
                    + memory.node_requests.len(),
            ),
        ];
        let gangs = ["waiting", "incomplete", "started"].into_iter().zip(gang_counts);
        let holds = [("passed-over", false), ("min-resources", true)].map(|(label, kind)| {
            (label, cache.holds().iter().filter(|hold| hold.is_for_pods_to_come == kind).count())
        });
        let series = (tracked.into_iter().map(|one| (&metrics.tracked, one)))
            .chain(gangs.map(|one| (&metrics.gangs, one)))
            .chain(holds.map(|one| (&metrics.holds, one)));
        for (gauges, (label, count)) in series {
            gauges.with_label_values(&[label]).set(count as i64);
        }
        let last = self.views.borrow().clone();
        let mut view = View::of_core(core, now.second).after(&last, SAMPLE_GAP);
        if view.policy != last.policy {
            view.warnings().iter().for_each(|warning| warn!("{}", printable(warning)));
        }
        view.forecasts = self.forecasts.clone();
        view.caveat = self.is_cut_off().then(|| CUT_OFF.into());
        self.views.send_replace(Arc::new(view));
    }
}
