//! One round: makes a plan and hands its parts to those who carry them out.

use std::time::Instant;

use jiff::Timestamp;
use model::Notice;
use planner::Recall;
use tracing::{debug, warn};

use super::{Engine, now};
use crate::reporter::Subject;

/// No bind is started while a round runs. So while binds are queued, the next round waits this many
/// times as long as the last one took.
const PAUSE_PER_ROUND: u32 = 4;

impl Engine {
    pub(super) fn plan(&mut self) {
        self.must_plan = false;
        let (started, now) = (Instant::now(), now());
        let has_work = !self.cluster.backlog().is_empty();
        self.age_usage(now);
        let mut phase_started = started;
        let mut observe = |phase: &str| {
            let took = std::mem::replace(&mut phase_started, Instant::now()).elapsed();
            self.metrics.phase_seconds.with_label_values(&[phase]).observe(took.as_secs_f64());
        };
        let arrivals = self.arrivals.replace(Vec::new());
        let recall =
            arrivals.as_deref().map(|arrivals| Recall { plan: &self.gauges.plan, arrivals });
        let mut plan =
            planner::next_plan(&mut self.cluster, &self.policy, now, recall, &mut observe);
        let (took, placed) = (started.elapsed(), plan.placements.len());

        for placement in std::mem::take(&mut plan.placements) {
            self.health.placed(&self.cluster, &placement, Timestamp::now());
            self.binder.push(&mut self.cluster, placement);
        }
        self.reporter.planned(&self.cluster, &plan);
        let outcome =
            self.evictor.carry_out(&mut self.cluster, &mut self.binder, &self.policy, &plan, now);
        outcome.nominees.iter().for_each(|uid| self.reporter.touch(uid));
        self.must_plan = outcome.replan || plan.is_unfinished;
        self.arrivals.take_if(|_| outcome.replan);
        self.plan_expires =
            plan.wake.into_iter().chain(outcome.is_postponed.then_some(now + 1)).min();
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
        self.gauges.planned(plan);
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

    pub(super) fn age_usage(&mut self, now: i64) {
        if let Some(half_life) = self.policy.usage_half_life {
            self.cluster.memory.usage.advance(&self.gauges.shares, half_life, now);
        }
    }
}
