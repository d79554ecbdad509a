//! The metrics. Their names and labels are public: docs/reference.md lists them.

use std::sync::Mutex;

use model::Text;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    Result, TextEncoder, exponential_buckets,
};

use crate::health::{Ending, History};

/// Only so many nodes get a series, however many have trouble.
const WORST_NODES: usize = 10;

pub struct Metrics {
    registry: Registry,
    rendering: Mutex<()>,
    pub pending_pods: IntGaugeVec,
    pub attempts: IntCounterVec,
    pub round_seconds: Histogram,
    pub binds: IntCounterVec,
    pub bind_seconds: Histogram,
    pub dropped_events: IntCounter,
    pub rejections: IntCounterVec,
    pub evictions: IntCounterVec,
    pub episodes: IntCounterVec,
    pub avoided_nodes: IntGauge,
    pub unreadable_shards: IntGauge,
    worst_nodes: IntGaugeVec,
}

impl Metrics {
    pub fn new(scheduler_names: &[Text]) -> Result<Self> {
        let registry = Registry::new();
        let counters =
            |name, help, labels| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let seconds = |name, help| {
            let options =
                HistogramOpts::new(name, help).buckets(exponential_buckets(0.001, 2.0, 15)?);
            add(&registry, Histogram::with_opts(options))
        };
        let pending = Opts::new("scheduler_pending_pods", "Pods that are not bound, by why not.");
        let dropped = IntCounter::new("weir_events_dropped_total", "Events that were not written.");
        let worst = Opts::new(
            "weir_node_recent_episodes",
            "Episodes in the last 7 days, of the worst nodes.",
        );
        let metrics = Self {
            pending_pods: add(&registry, IntGaugeVec::new(pending, &["queue"]))?,
            attempts: counters(
                "scheduler_schedule_attempts_total",
                "Attempts to schedule a pod, by result.",
                &["profile", "result"],
            )?,
            round_seconds: seconds("weir_round_duration_seconds", "Time to plan the backlog.")?,
            binds: counters("weir_binds_total", "Bind requests, by outcome.", &["outcome"])?,
            bind_seconds: seconds("weir_bind_duration_seconds", "Time for a bind request.")?,
            dropped_events: add(&registry, dropped)?,
            rejections: counters(
                "weir_rejections_total",
                "Pods that kubelets rejected, by whose fault.",
                &["fault"],
            )?,
            evictions: counters(
                "weir_kubelet_evictions_total",
                "Pods evicted under node pressure, by what ran out.",
                &["resource"],
            )?,
            episodes: counters(
                "weir_node_episodes_total",
                "Episodes of node trouble that ended, by how.",
                &["type"],
            )?,
            avoided_nodes: add(
                &registry,
                IntGauge::new("weir_avoided_nodes", "Nodes avoided for their own fault."),
            )?,
            unreadable_shards: add(
                &registry,
                IntGauge::new(
                    "weir_unreadable_history_shards",
                    "ConfigMaps of node history that are damaged or too new.",
                ),
            )?,
            worst_nodes: add(&registry, IntGaugeVec::new(worst, &["node"]))?,
            registry,
            rendering: Mutex::new(()),
        };
        // A series that starts at zero has a rate from its first event on.
        for name in scheduler_names {
            for result in ["scheduled", "unschedulable", "error"] {
                metrics.attempts.with_label_values(&[name, result]);
            }
        }
        let series: [(_, &[&str]); 4] = [
            (&metrics.binds, &["bound", "deferred", "conflict", "refused", "unclear"]),
            (&metrics.rejections, &["predicted", "race", "node", "pod"]),
            (&metrics.evictions, &["memory", "ephemeral-storage", "inodes", "pids", "unknown"]),
            (&metrics.episodes, &Ending::NAMES),
        ];
        for (counters, values) in series {
            values.iter().for_each(|value| _ = counters.with_label_values(&[value]));
        }
        for queue in ["active", "backoff", "unschedulable", "gated"] {
            metrics.pending_pods.with_label_values(&[queue]);
        }
        Ok(metrics)
    }

    pub fn count_attempt(&self, pod: &model::Pod, result: &str) {
        self.attempts
            .with_label_values(&[pod.scheduler.as_deref().unwrap_or_default(), result])
            .inc();
    }

    pub fn render(&self, history: &History) -> String {
        // Two scrapes at once must not see each other's half-made ranking.
        let _alone = self.rendering.lock();
        self.worst_nodes.reset();
        for rank in history.ranking(jiff::Timestamp::now()).iter().take(WORST_NODES) {
            self.worst_nodes.with_label_values(&[&rank.node]).set(rank.recent_episodes as i64);
        }
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
