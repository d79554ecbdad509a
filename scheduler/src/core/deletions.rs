//! Every reason for which the core deletes a pod: a preemption or a move, a gang's release, a runtime limit.

use std::sync::Arc;

use model::{Notice, Pod, Preemption};
use tracing::{info, warn};

use super::{Command, Core, Failure, Measurement, Subject, Time};

#[derive(Debug)]
pub struct Deletion {
    pub pod: Arc<Pod>,
    /// Why the pod is deleted.
    pub notice: Notice,
}

impl Core {
    /// Commands the deletion of a preemption's victims, which the committed plan has marked already.
    pub(super) fn evict(&mut self, preemption: &Preemption) {
        let ((kind, namespace, name), victims) = (preemption.job.title(), preemption.victims.len());
        let cause = match preemption {
            Preemption { moves, .. } if !moves.is_empty() => "move",
            Preemption { guaranteeing_queue: Some(_), .. } => "guarantee",
            Preemption { borrowers, .. } if borrowers.len() >= victims => "hold",
            _ => "priority",
        };
        info!(kind, %namespace, %name, victims, cause, "preempting");
        self.measure([Measurement::Preemption { cause, victims }]);
        let deletions =
            preemption.notices().map(|(pod, notice)| Deletion { pod: pod.clone(), notice });
        self.commands.extend(deletions.map(Command::Delete));
    }

    /// Takes in the result of a deletion. A pod whose deletion failed no longer counts as being evicted.
    pub(super) fn on_deleted(
        &mut self,
        Deletion { pod, notice }: Deletion,
        result: Result<(), Failure>,
        now: Time,
    ) {
        self.measure([Measurement::Deletion {
            outcome: if result.is_ok() { "deleted" } else { "failed" },
        }]);
        let is_for_another_job = matches!(
            notice,
            Notice::Preempted { .. } | Notice::HoldDue { .. } | Notice::Moved { .. }
        );
        if result.is_ok() && is_for_another_job {
            self.totals(&pod, now).into_iter().for_each(|totals| totals.preempted += 1);
        }
        let Err(failure) = result else { return self.tell(Subject::pod(&pod), notice, now) };
        warn!(namespace = %pod.namespace, pod = %pod.name, %failure, "cannot delete");
        self.cache.set_being_evicted(&pod.uid, false);
    }

    /// Reports or releases the gangs that have been under their minimum for too long. A round must have run first, to
    /// place what members it could.
    pub(super) fn check_gangs(&mut self, now: Time) {
        if self.gangs.next_check().is_none_or(|time| time > now.second) {
            return;
        }
        let verdicts = self.gangs.check_timeouts(&mut self.cache, &self.policy, now.second);
        for key in &verdicts.reported {
            warn!(namespace = %key.group.namespace, gang = %key.group.name, "a gang cannot be mended");
            self.pod_groups().into_iter().for_each(|pod_groups| pod_groups.touch(key));
        }
        for (pod, notice) in verdicts.notices {
            self.tell(Subject::pod(&pod), notice, now);
        }
        if let Some((pod, Notice::GangReleased { gang, .. })) = verdicts.releases.first() {
            warn!(namespace = %pod.namespace, %gang, pods = verdicts.releases.len(), "releasing a gang");
            self.measure([Measurement::GangReleased]);
        }
        verdicts.releases.into_iter().for_each(|(pod, notice)| self.delete(pod, notice));
        self.catch_up(now);
    }

    /// Tells of the pods that have run for too long, and deletes those at their limit. The planner must be up to
    /// date. Returns whether that has changed the cache.
    pub(super) fn check_runtimes(&mut self, now: Time) -> bool {
        let limit_of = |cache: &_, pod: &_| self.planning.runtime_limit(cache, pod);
        for (pod, notice) in self.runtimes.check(&mut self.cache, limit_of, now.second) {
            match notice {
                Notice::RuntimeLimitReached { .. } => self.delete(pod, notice),
                _ => self.tell(Subject::pod(&pod), notice, now),
            }
        }
        self.cache.has_deltas()
    }

    fn delete(&mut self, pod: Arc<Pod>, notice: Notice) {
        self.cache.set_being_evicted(&pod.uid, true);
        self.commands.push(Command::Delete(Deletion { pod, notice }));
    }
}
