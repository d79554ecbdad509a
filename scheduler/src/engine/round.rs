//! One round: makes a plan and hands its parts to those who carry them out.

use std::time::Instant;

use jiff::Timestamp;
use model::{Notice, Plan};
use planner::Recall;
use tracing::{debug, warn};

use super::{Engine, now};
use crate::preemption;
use crate::reporter::Subject;

/// No bind is started while a round runs. So while binds are queued, the next round waits this many
/// times as long as the last one took.
const PAUSE_PER_ROUND: u32 = 4;

impl Engine {
    pub(super) fn plan(&mut self) {
        let (started, now) = (Instant::now(), now());
        let has_work = !self.cluster.backlog().is_empty();
        self.age_usage();
        let (mut phase_started, metrics) = (started, self.metrics.clone());
        let mut observe = |phase: &str| {
            let took = std::mem::replace(&mut phase_started, Instant::now()).elapsed();
            metrics.phase_seconds.with_label_values(&[phase]).observe(took.as_secs_f64());
        };
        let arrivals = self.arrivals.replace(Vec::new());
        let recall = arrivals.as_deref().map(|arrivals| Recall { plan: &self.last_plan, arrivals });
        let mut plan =
            planner::next_plan(&mut self.cluster, &self.policy, now, recall, &mut observe);
        let (took, placed) = (started.elapsed(), plan.placements.len());

        for placement in &plan.placements {
            self.health.placed(&self.cluster, placement, Timestamp::now());
            self.binder.push(&mut self.cluster, placement.clone());
        }
        self.reporter.planned(&self.cluster, &plan);
        (self.must_plan, self.plan_expires) = (plan.is_unfinished, plan.wake);
        self.preempt(&plan, now);
        plan.placements = Vec::new();
        self.cluster.memory.holds = std::mem::take(&mut plan.hold_records);
        self.phases.planned(std::mem::take(&mut plan.admitted));
        self.next_round = Instant::now() + took * PAUSE_PER_ROUND;
        if has_work {
            observe("dispatch");
            self.metrics.round_seconds.observe(took.as_secs_f64());
            self.metrics.cut_rounds.inc_by(plan.work.is_cut.into());
            self.metrics.flow_arcs.set(plan.work.arcs as i64);
            self.metrics.flow_solves.inc_by(plan.work.solves);
            debug!(placed, waiting_classes = self.cluster.backlog().len(), ?took, work = ?plan.work, "planned");
        }
        self.last_plan = plan;
        self.gauges.touch();
    }

    fn preempt(&mut self, plan: &Plan, now: i64) {
        let victims = || plan.preemptions.iter().flat_map(|preemption| &preemption.victims);
        let mut changed = Vec::new();
        if victims().all(|(pod, _)| pod.node.is_some()) {
            changed = preemption::begin(&mut self.cluster, &self.policy, plan, now);
            for preemption in plan.preemptions.iter().filter(|one| !one.victims.is_empty()) {
                self.evictor.preempt(&mut self.cluster, preemption);
                self.outdate_plan();
            }
        } else {
            // A victim whose bind has not been sent just loses its place. The others can be deleted
            // once they are bound.
            for (pod, _) in victims().filter(|(pod, _)| pod.node.is_none()) {
                self.binder.unseat(&mut self.cluster, &pod.uid);
            }
            self.plan_expires = Some(plan.wake.map_or(now + 1, |wake| wake.min(now + 1)));
        }
        changed.extend(preemption::end_others(&mut self.cluster, plan, now));
        for uid in &changed {
            self.reporter.touch(uid);
            self.outdate_plan();
        }
    }

    pub(super) fn judge_gangs(&mut self) {
        let verdicts = self.keeper.judge(&mut self.cluster, &self.policy, now());
        self.next_judgement = verdicts.wake;
        for key in &verdicts.reported {
            warn!(namespace = %key.group.namespace, gang = %key.group.name, "a gang cannot be mended");
            self.phases.touch(key);
            self.gauges.touch();
        }
        for (pod, notice) in verdicts.notices {
            self.reporter.tell(Subject::pod(&pod), notice);
        }
        if let Some((pod, Notice::GangReleased { gang, .. })) = verdicts.releases.first() {
            warn!(namespace = %pod.namespace, %gang, pods = verdicts.releases.len(), "releasing a gang");
            self.metrics.released_gangs.inc();
            self.outdate_plan();
        }
        for (pod, notice) in verdicts.releases {
            self.effect.gangs.extend(pod.gang_key().cloned());
            self.evictor.delete(&mut self.cluster, pod, notice);
        }
    }
}
