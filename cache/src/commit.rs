//! The one way in which a plan takes effect.

use std::collections::BTreeSet;

use model::{Placement, Plan, Policy, Preemption, Preemptor, Text, Uid};

use crate::delta::Delta;
use crate::{Cache, PodState};

/// How many seconds a preemptor backs off after losing the room made for it. This doubles with each attempt.
const FIRST_BACKOFF: i64 = 15;
const LONGEST_BACKOFF: i64 = 600;

impl Cache {
    /// Assumes the plan's pods, nominates its preemptors, marks their victims, and stores its holds and
    /// reasons. Sending the binds and the deletions is up to the caller.
    pub fn commit(&mut self, plan: &Plan, policy: &Policy, now: i64) {
        plan.placements.iter().for_each(|placement| self.assume(placement));
        self.memory.backfilled.extend(plan.backfilled.clone());
        self.memory.moves.retain(|_, kept| kept.until > now);
        self.store_reasons(plan);
        for Preemption { job, nominees, victims, moves, .. } in &plan.preemptions {
            for (pod, node) in nominees {
                if pod.nominated.as_ref() != Some(node) {
                    self.nominate(&pod.uid, Some(node.clone()));
                }
            }
            if !victims.is_empty() {
                for (pod, _) in victims {
                    self.set_being_evicted(&pod.uid, true);
                    moves
                        .get(&pod.uid)
                        .into_iter()
                        .for_each(|to| self.begin_move(pod, to.clone(), now));
                }
                self.memory.count_preemption(policy.preemption.per_minute, now);
                let earlier = self.memory.preemptors.get(&job.id()).map_or(0, |old| old.attempts);
                let preemptor =
                    Preemptor { attempts: earlier.saturating_add(1), backs_off_until: None };
                self.memory.preemptors.insert(job.id(), preemptor);
            }
        }
        self.end_other_nominations(plan);
        self.back_off_losers(plan, now);
        self.memory.holds.clone_from(&plan.hold_records);
        self.holds.clone_from(&plan.holds);
    }

    /// Holds the room, the volumes and the devices of one placement.
    pub fn assume(&mut self, Placement { pod, node, volumes, devices, .. }: &Placement) {
        self.storage.forget(&pod.uid);
        if self.is_unplaced(&pod.uid) {
            self.assume_devices(devices);
        }
        if self.set_state(&pod.uid, PodState::Assumed(node.clone())) {
            self.storage.assume(&pod.uid, node, volumes);
        }
    }

    fn nominate(&mut self, uid: &Uid, node: Option<Text>) {
        self.edit_pod(uid, |pod| pod.nominated = node);
        self.deltas.push(Delta::PodStatus(uid.clone()));
    }

    fn store_reasons(&mut self, plan: &Plan) {
        if plan.reasons.is_empty() {
            return;
        }
        for (&id, reason) in &plan.reasons {
            let Some(set) = self.backlog.sets.get_mut(id) else { continue };
            if !set.is_explained || set.reason.as_ref() != Some(reason) {
                (set.reason, set.is_explained) = (Some(reason.clone()), true);
                self.deltas.push(Delta::PodSetExplained(id));
            }
        }
        let is_explained =
            |uid| self.pod_set_of(uid).is_some_and(|id| plan.reasons.contains_key(&id));
        let concerned = self.backlog.pod_reasons.keys().chain(plan.pod_reasons.keys());
        let concerned: BTreeSet<_> = concerned.filter(|uid| is_explained(uid)).cloned().collect();
        for uid in concerned {
            let reason = plan.pod_reasons.get(&uid).cloned();
            if crate::put(&mut self.backlog.pod_reasons, uid.clone(), reason) {
                self.deltas.push(Delta::PodStatus(uid));
            }
        }
    }

    fn end_other_nominations(&mut self, plan: &Plan) {
        let kept: BTreeSet<_> = plan.nominees().map(|(pod, _)| &pod.uid).collect();
        let nominated = self.backlog.nominated().flat_map(|set| set.pods()).map(|pod| &pod.uid);
        let lost: Vec<_> = nominated.filter(|uid| !kept.contains(uid)).cloned().collect();
        lost.iter().for_each(|uid| self.nominate(uid, None));
    }

    /// Starts the back-off of each preemptor that has neither started nor kept its nomination. It has lost the room
    /// made for it, and must not evict again at once.
    fn back_off_losers(&mut self, plan: &Plan, now: i64) {
        let preemptors = &mut self.memory.preemptors;
        if preemptors.is_empty() {
            return;
        }
        for pod in plan.placements.iter().map(|placement| &placement.pod) {
            preemptors.remove(&pod.uid.0);
            if let Some(gang) = pod.gang_key() {
                preemptors.remove(&gang.id());
            }
        }
        let under_way: BTreeSet<_> = plan.preemptions.iter().map(|one| one.job.id()).collect();
        preemptors.retain(|job, Preemptor { attempts, backs_off_until }| {
            let backoff = (FIRST_BACKOFF << attempts.saturating_sub(1).min(8)).min(LONGEST_BACKOFF);
            under_way.contains(job)
                || now
                    < backs_off_until.get_or_insert(now + backoff).saturating_add(LONGEST_BACKOFF)
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use model::{JobRef, Pod};

    use super::*;

    #[test]
    fn a_job_backs_off_ever_longer_if_it_loses_its_room_and_is_forgotten_once_it_starts() {
        let (mut cache, policy, pod) = (Cache::default(), Policy::default(), Arc::<Pod>::default());
        let (job, victims) = (JobRef::Pod(pod.clone()), vec![(pod.clone(), "n".into())]);
        let (guaranteeing_queue, nominees, borrowers, moves, failing_jobs) = Default::default();
        let preemption = Preemption {
            job,
            guaranteeing_queue,
            nominees,
            victims,
            borrowers,
            moves,
            failing_jobs,
        };
        let evicting = Plan { preemptions: vec![preemption], ..Plan::default() };
        for backoff in [15, 30] {
            cache.commit(&evicting, &policy, 0);
            assert_eq!(cache.memory.preemptors[&pod.uid.0].backs_off_until, None);
            cache.commit(&Plan::default(), &policy, 0);
            assert_eq!(cache.memory.preemptors[&pod.uid.0].backs_off_until, Some(backoff));
        }
        let placement = Placement {
            pod,
            node: "n".into(),
            volumes: vec![],
            devices: vec![],
            follows_flow: false,
        };
        cache.commit(&Plan { placements: vec![placement], ..Plan::default() }, &policy, 0);
        assert!(cache.memory.preemptors.is_empty());
    }
}
