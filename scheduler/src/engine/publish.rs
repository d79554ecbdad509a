//! What the loop publishes of its state: the gauges and the page's view.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Engine, now};
use crate::view::View;

/// Gauges that take a pass over the nodes or the backlog are refreshed no more often.
const INTERVAL: Duration = Duration::from_secs(1);
/// In seconds, between the points of the page's plots.
const SAMPLE_GAP: i64 = 30;

#[derive(Default)]
pub struct Gauges {
    is_stale: bool,
    has_yielded: bool,
    refreshed: Option<Instant>,
}

impl Gauges {
    pub fn touch(&mut self) {
        self.is_stale = true;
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
        self.age_usage();
        self.standings = planner::standings(&self.cluster, &self.policy);
        let (metrics, memory) = (&self.metrics, &self.cluster.memory);
        self.gauges.is_stale = !metrics.set_queues(&self.standings);
        let (plan, mut waiting) = (&self.last_plan, BTreeMap::new());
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
            &self.standings,
            now(),
            &self.views.borrow(),
            SAMPLE_GAP,
        );
        view.waiting.extend(self.binder.reasons().map(|(pod, reason)| (reason, vec![pod.clone()])));
        self.views.send_replace(Arc::new(view));
        self.save_memory(false);
        self.gauges.is_stale.then(|| Instant::now() + INTERVAL)
    }
}
