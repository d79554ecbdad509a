//! What the loop publishes of its state: the gauges, the page's view, and the memory for its store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use model::{Cluster, Plan, Policy, QueueStanding, Text};

use super::{Engine, now};
use crate::view::View;

/// Gauges that take a pass over the nodes or the backlog are refreshed no more often.
const INTERVAL: Duration = Duration::from_secs(1);
/// Recent usage changes all the time, and is saved only after so many seconds.
const USAGE_INTERVAL: u64 = 30;
/// In seconds, between the points of the page's plots.
const SAMPLE_GAP: i64 = 30;

#[derive(Default)]
pub struct Gauges {
    is_stale: bool,
    has_yielded: bool,
    refreshed: Option<Instant>,
    standings: Vec<QueueStanding>,
    /// By queue, its share now.
    pub shares: BTreeMap<Text, f64>,
    /// What the last plan left waiting.
    pub plan: Plan,
}

impl Gauges {
    pub fn touch(&mut self) {
        self.is_stale = true;
    }

    pub fn planned(&mut self, plan: Plan) {
        self.touch();
        self.plan = plan;
    }

    pub fn weigh(&mut self, cluster: &Cluster, policy: &Policy) {
        self.standings = planner::standings(cluster, policy);
        self.shares =
            self.standings.iter().map(|queue| (queue.path.clone(), queue.share)).collect();
    }
}

impl Engine {
    /// Returns when to call again. A fresh plan's binds go first, unless rounds follow without a break.
    pub(super) fn publish(&mut self, has_planned: bool) -> Option<Instant> {
        let (waiting, gated) = self.cluster.waiting_and_gated();
        let queues = [
            ("active", self.binder.queued()),
            ("backoff", self.binder.resting()),
            ("unschedulable", waiting - gated),
            ("gated", gated),
        ];
        for (queue, pods) in queues {
            self.metrics.pending_pods.with_label_values(&[queue]).set(pods as i64);
        }
        let due =
            self.gauges.refreshed.map(|time| time + INTERVAL).filter(|&due| due > Instant::now());
        let yields = has_planned && !self.gauges.has_yielded;
        self.gauges.has_yielded = yields;
        if !self.gauges.is_stale || due.is_some() || yields {
            return due.filter(|_| self.gauges.is_stale);
        }

        self.gauges.refreshed = Some(Instant::now());
        self.age_usage(now());
        self.gauges.weigh(&self.cluster, &self.policy);
        let (metrics, memory) = (&self.metrics, &self.cluster.memory);
        self.gauges.is_stale = !metrics.set_queues(&self.gauges.standings);
        let (plan, mut waiting) = (&self.gauges.plan, BTreeMap::new());
        for (class, reason) in &plan.waiting {
            *waiting.entry(reason.code()).or_default() +=
                self.cluster.backlog().get(class).map_or(0, |cohort| cohort.count());
        }
        metrics.set_waiting(&waiting);
        let tracked = [
            ("pods", self.cluster.pod_count()),
            ("gangs", self.cluster.gangs().size() + self.keeper.counts().iter().sum::<usize>()),
            ("binds", self.binder.size()),
            ("memory", memory.holds.len() + memory.stalls.len() + memory.preemptors.len()),
        ];
        let gangs = ["waiting", "incomplete", "started"].into_iter().zip(self.keeper.counts());
        let holds = [("passed-over", false), ("min-resources", true)].map(|(label, kind)| {
            (label, plan.holds.iter().filter(|hold| hold.is_for_pods_to_come == kind).count())
        });
        let series = (tracked.into_iter().map(|one| (&metrics.tracked, one)))
            .chain(gangs.map(|one| (&metrics.gangs, one)))
            .chain(holds.map(|one| (&metrics.holds, one)));
        for (gauges, (label, count)) in series {
            gauges.with_label_values(&[label]).set(count as i64);
        }
        let mut view = View::new(
            &self.cluster,
            plan,
            &self.gauges.standings,
            now(),
            &self.views.borrow(),
            SAMPLE_GAP,
        );
        view.waiting.extend(self.binder.reasons().map(|(pod, reason)| (reason, vec![pod.clone()])));
        self.views.send_replace(Arc::new(view));
        self.save_memory(false);
        self.gauges.is_stale.then(|| Instant::now() + INTERVAL)
    }

    pub(super) fn save_memory(&mut self, is_last: bool) {
        self.age_usage(now());
        let Some(memories) = self.memories.as_ref().filter(|_| self.has_remembered) else { return };
        let new = &self.cluster.memory;
        memories.send_if_modified(|old| {
            let is_due = (&old.holds, &old.stalls, &old.preemptors)
                != (&new.holds, &new.stalls, &new.preemptors)
                || (old.usage != new.usage
                    && (is_last || new.usage.time.abs_diff(old.usage.time) >= USAGE_INTERVAL));
            if is_due {
                *old = new.clone();
            }
            is_due
        });
    }
}
