//! The metrics. Their names and labels are public: docs/reference.md lists them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use model::{QueueStatus, Reason, Text};
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, Result, TextEncoder, exponential_buckets,
};

use super::usage_metrics::UsageMetrics;
use crate::core::Measurement;
use crate::core::health::{Ending, History};

/// Only so many nodes get a series, however many have trouble.
const WORST_NODES: usize = 10;

pub struct Metrics {
    registry: Registry,
    /// Held while series are replaced or read, so that no scrape sees half of them.
    rendering: Mutex<()>,
    pub leader: IntGauge,
    pub api_reachable: IntGauge,
    pub config_valid: IntGauge,
    pub tracked: IntGaugeVec,
    pub pending_pods: IntGaugeVec,
    waiting_pods: IntGaugeVec,
    attempts: IntCounterVec,
    wait_seconds: Histogram,
    round_seconds: Histogram,
    phase_seconds: HistogramVec,
    cut_rounds: IntCounter,
    flow_arcs: IntGauge,
    flow_solves: IntCounter,
    pub binds: IntCounterVec,
    flow_binds: IntCounter,
    pub bind_seconds: Histogram,
    dropped_events: IntCounter,
    rejections: IntCounterVec,
    evictions: IntCounterVec,
    episodes: IntCounterVec,
    pub avoided_nodes: IntGauge,
    pub unreadable_shards: IntGauge,
    worst_nodes: IntGaugeVec,
    pub gangs: IntGaugeVec,
    released_gangs: IntCounter,
    device_overlaps: IntCounter,
    pub holds: IntGaugeVec,
    preemptions: IntCounterVec,
    preemption_victims: Histogram,
    deletions: IntCounterVec,
    queues: QueueGauges,
    pub usage: UsageMetrics,
}

struct QueueGauges {
    share: GaugeVec,
    fair_share: GaugeVec,
    used: GaugeVec,
    waiting: GaugeVec,
    guarantee: GaugeVec,
    cap: GaugeVec,
}

impl Metrics {
    pub fn new(scheduler_names: &[Text]) -> Result<Self> {
        let registry = Registry::new();
        let counter = |name, help| add(&registry, IntCounter::new(name, help));
        let gauge = |name, help| add(&registry, IntGauge::new(name, help));
        let amounts = |name, help, labels: &[&str]| {
            add(&registry, GaugeVec::new(Opts::new(name, help), labels))
        };
        // A series that starts at zero has a rate from its first event on.
        let counters = |name, help, label, values: &[&str]| {
            let counters = add(&registry, IntCounterVec::new(Opts::new(name, help), &[label]))?;
            values.iter().for_each(|value| _ = counters.with_label_values(&[value]));
            Ok::<_, prometheus::Error>(counters)
        };
        let gauges = |name, help, label, values: &[&str]| {
            let gauges = add(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]))?;
            values.iter().for_each(|value| _ = gauges.with_label_values(&[value]));
            Ok::<_, prometheus::Error>(gauges)
        };
        let doubling = |name, help, first, count| {
            Ok::<_, prometheus::Error>(
                HistogramOpts::new(name, help).buckets(exponential_buckets(first, 2.0, count)?),
            )
        };
        let histogram = |name, help, first, count| {
            add(&registry, Histogram::with_opts(doubling(name, help, first, count)?))
        };
        let attempts = Opts::new(
            "scheduler_schedule_attempts_total",
            "Attempts to schedule a pod, by result.",
        );
        let phases = doubling(
            "weir_round_phase_duration_seconds",
            "Time for each phase of a round.",
            0.000_25,
            17,
        )?;

        let metrics = Self {
            leader: gauge("weir_leader", "1 if this replica schedules.")?,
            api_reachable: gauge(
                "weir_api_server_reachable",
                "0 once the API server has not answered for a while.",
            )?,
            config_valid: gauge("weir_config_valid", "0 while the config file is refused.")?,
            tracked: gauges(
                "weir_tracked_objects",
                "What weir keeps in memory.",
                "kind",
                &["pods", "gangs", "binds", "memory"],
            )?,
            pending_pods: gauges(
                "scheduler_pending_pods",
                "Pods that are not bound, by why not.",
                "queue",
                &["active", "backoff", "unschedulable", "gated"],
            )?,
            waiting_pods: gauges(
                "weir_waiting_pods",
                "Waiting pods, by their reason.",
                "reason",
                &Reason::CODES,
            )?,
            attempts: add(&registry, IntCounterVec::new(attempts, &["profile", "result"]))?,
            wait_seconds: histogram(
                "weir_pod_wait_duration_seconds",
                "Time from a pod's creation to its bind.",
                1.0,
                18,
            )?,
            round_seconds: histogram(
                "weir_round_duration_seconds",
                "Time to plan the backlog.",
                0.001,
                15,
            )?,
            phase_seconds: add(&registry, HistogramVec::new(phases, &["phase"]))?,
            cut_rounds: counter(
                "weir_rounds_over_budget_total",
                "Rounds that ran out of their budget of work.",
            )?,
            flow_arcs: gauge("weir_flow_arcs", "Arcs of the largest network of the last round.")?,
            flow_solves: counter("weir_flow_solves_total", "Networks solved.")?,
            binds: counters(
                "weir_binds_total",
                "Bind requests, by outcome.",
                "outcome",
                &["bound", "deferred", "conflict", "refused", "unclear"],
            )?,
            flow_binds: counter(
                "weir_flow_binds_total",
                "Pods bound to the node that a flow sent them to.",
            )?,
            bind_seconds: histogram(
                "weir_bind_duration_seconds",
                "Time for a bind request.",
                0.001,
                15,
            )?,
            dropped_events: counter("weir_events_dropped_total", "Events that were not written.")?,
            rejections: counters(
                "weir_rejections_total",
                "Pods that kubelets rejected, by whose fault.",
                "fault",
                &["predicted", "race", "node", "pod"],
            )?,
            evictions: counters(
                "weir_kubelet_evictions_total",
                "Pods evicted under node pressure, by what ran out.",
                "resource",
                &["memory", "ephemeral-storage", "inodes", "pids", "unknown"],
            )?,
            episodes: counters(
                "weir_node_episodes_total",
                "Episodes of node trouble that ended, by how.",
                "type",
                &Ending::NAMES,
            )?,
            avoided_nodes: gauge("weir_avoided_nodes", "Nodes avoided for their own fault.")?,
            unreadable_shards: gauge(
                "weir_unreadable_history_shards",
                "ConfigMaps of node history that are damaged or too new.",
            )?,
            worst_nodes: gauges(
                "weir_node_recent_episodes",
                "Episodes in the last 7 days, of the worst nodes.",
                "node",
                &[],
            )?,
            gangs: gauges(
                "weir_gangs",
                "Gangs, by state.",
                "state",
                &["waiting", "incomplete", "started"],
            )?,
            released_gangs: counter(
                "weir_gangs_released_total",
                "Gangs whose pods were deleted because they stayed incomplete.",
            )?,
            device_overlaps: counter(
                "weir_device_overlaps_total",
                "Stored allocations that took more of a device or of its counters than was left.",
            )?,
            holds: gauges(
                "weir_holds",
                "Jobs for which room is held.",
                "kind",
                &["passed-over", "min-resources"],
            )?,
            preemptions: counters(
                "weir_preemptions_total",
                "Jobs for which pods were evicted.",
                "cause",
                &["priority", "guarantee", "hold", "move"],
            )?,
            preemption_victims: histogram(
                "scheduler_preemption_victims",
                "Pods evicted for one job.",
                1.0,
                7,
            )?,
            deletions: counters(
                "weir_pod_deletions_total",
                "Pods preempted or released, by outcome.",
                "outcome",
                &["deleted", "failed"],
            )?,
            queues: QueueGauges {
                share: amounts(
                    "weir_queue_share_ratio",
                    "The largest part that a queue has of any resource.",
                    &["queue"],
                )?,
                fair_share: amounts(
                    "weir_queue_fair_share_ratio",
                    "The part that its weight entitles a queue to.",
                    &["queue"],
                )?,
                used: amounts(
                    "weir_queue_used",
                    "What a queue's placed pods request.",
                    &["queue", "resource"],
                )?,
                waiting: amounts(
                    "weir_queue_waiting",
                    "What a queue's waiting pods request.",
                    &["queue", "resource"],
                )?,
                guarantee: amounts(
                    "weir_queue_guarantee",
                    "What a queue is guaranteed.",
                    &["queue", "resource", "model"],
                )?,
                cap: amounts(
                    "weir_queue_cap",
                    "The most that a queue may use.",
                    &["queue", "resource", "model"],
                )?,
            },
            usage: UsageMetrics::new(&registry)?,
            registry,
            rendering: Mutex::new(()),
        };
        for name in scheduler_names {
            for result in ["scheduled", "unschedulable", "error"] {
                metrics.attempts.with_label_values(&[name, result]);
            }
        }
        for phase in crate::core::round_phases() {
            metrics.phase_seconds.with_label_values(&[phase]);
        }
        metrics.config_valid.set(1);
        Ok(metrics)
    }

    pub fn record(&self, measurement: Measurement) {
        let count =
            |counters: &IntCounterVec, label: &str| counters.with_label_values(&[label]).inc();
        match measurement {
            Measurement::Attempt { profile, result } => {
                self.attempts.with_label_values(&[&profile, result]).inc()
            }
            Measurement::Waited { seconds } => self.wait_seconds.observe(seconds),
            Measurement::FlowBind => self.flow_binds.inc(),
            Measurement::RoundPhase { phase, took } => {
                self.phase_seconds.with_label_values(&[phase]).observe(took.as_secs_f64())
            }
            Measurement::Round { took, work, .. } => {
                self.round_seconds.observe(took.as_secs_f64());
                self.cut_rounds.inc_by(work.is_cut.into());
                self.flow_arcs.set(work.arcs as i64);
                self.flow_solves.inc_by(work.solves);
            }
            Measurement::Preemption { cause, victims } => {
                count(&self.preemptions, cause);
                self.preemption_victims.observe(victims as f64);
            }
            Measurement::Deletion { outcome } => count(&self.deletions, outcome),
            Measurement::DeviceOverlap => self.device_overlaps.inc(),
            Measurement::GangReleased => self.released_gangs.inc(),
            Measurement::EventsDropped(events) => self.dropped_events.inc_by(events),
            Measurement::Rejection { fault } => count(&self.rejections, fault),
            Measurement::KubeletEviction { resource } => count(&self.evictions, &resource),
            Measurement::EpisodeEnded { ending } => count(&self.episodes, ending),
        }
    }

    pub fn set_waiting(&self, by_reason: &BTreeMap<&str, usize>) {
        for reason in Reason::CODES {
            self.waiting_pods
                .with_label_values(&[reason])
                .set(by_reason.get(reason).map_or(0, |&pods| pods as i64));
        }
    }

    /// Replaces the series of all queues, so that none outlives its queue. Skipped during a scrape,
    /// which must not hold up the loop: returns whether it was done.
    pub fn set_queues(&self, queue_statuses: &[QueueStatus]) -> bool {
        let Ok(_alone) = self.rendering.try_lock() else { return false };
        let QueueGauges { share, fair_share, used, waiting, guarantee, cap } = &self.queues;
        [share, fair_share, used, waiting, guarantee, cap].into_iter().for_each(GaugeVec::reset);
        let in_base_units =
            |resource: &str, amount: u64| amount as f64 / model::Resources::unit(resource) as f64;
        for queue in queue_statuses {
            share.with_label_values(&[&queue.path]).set(queue.share);
            fair_share.with_label_values(&[&queue.path]).set(queue.fair_share);
            for (gauges, amounts) in [(used, &queue.used), (waiting, &queue.waiting)] {
                for (resource, amount) in amounts.iter() {
                    gauges
                        .with_label_values(&[&queue.path, resource])
                        .set(in_base_units(resource, amount));
                }
            }
            for (quota, _) in &queue.quotas {
                let model = quota
                    .nodes
                    .as_ref()
                    .map(|(key, value)| format!("{key}={value}"))
                    .unwrap_or_default();
                let limits = [
                    (guarantee, Some(quota.guarantee).filter(|&amount| amount > 0)),
                    (cap, quota.cap),
                ];
                for (gauges, amount) in
                    limits.into_iter().filter_map(|(gauges, amount)| Some((gauges, amount?)))
                {
                    gauges
                        .with_label_values(&[&*queue.path, &quota.resource, &model])
                        .set(in_base_units(&quota.resource, amount));
                }
            }
        }
        true
    }

    pub fn render(&self, history: &History) -> String {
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
