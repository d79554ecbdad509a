//! The metrics. Their names and labels are public: docs/reference.md lists them.

use model::Text;
use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, Result,
    TextEncoder, exponential_buckets,
};

pub struct Metrics {
    registry: Registry,
    pub pending_pods: IntGaugeVec,
    pub attempts: IntCounterVec,
    pub round_seconds: Histogram,
    pub binds: IntCounterVec,
    pub bind_seconds: Histogram,
    pub dropped_events: IntCounter,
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
            registry,
        };
        // A series that starts at zero has a rate from its first event on.
        for name in scheduler_names {
            for result in ["scheduled", "unschedulable", "error"] {
                metrics.attempts.with_label_values(&[name, result]);
            }
        }
        for outcome in ["bound", "deferred", "conflict", "refused", "unclear"] {
            metrics.binds.with_label_values(&[outcome]);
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

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: Result<C>) -> Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
