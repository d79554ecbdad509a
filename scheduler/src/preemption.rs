//! What a plan's preemptions change in the cluster's state: nominations, the rate limit, and which
//! jobs must rest. It does no I/O, so the loop and the simulation share it.

use std::collections::BTreeSet;

use model::{Cluster, Plan, Policy, Preemption, Preemptor, Uid};

/// For a job that lost the room made for it, in seconds. It doubles each time.
const FIRST_REST: i64 = 15;
const LONGEST_REST: i64 = 600;

/// Begins the preemptions, and returns the pods that have a new nominated node. Their victims are the
/// caller's to remove.
pub fn begin(cluster: &mut Cluster, policy: &Policy, plan: &Plan, now: i64) -> Vec<Uid> {
    let mut nominated = Vec::new();
    for Preemption { job, nominees, victims, .. } in &plan.preemptions {
        for (pod, node) in
            nominees.iter().filter(|(pod, node)| pod.nominated.as_ref() != Some(node))
        {
            cluster.nominate(&pod.uid, Some(node.clone()));
            nominated.push(pod.uid.clone());
        }
        if !victims.is_empty() {
            let memory = &mut cluster.memory;
            memory.count_preemption(policy.preemption.per_minute, now);
            let attempts = memory.preemptors.get(&job.id()).map_or(0, |old| old.attempts);
            let attempts = attempts.saturating_add(1);
            memory.preemptors.insert(job.id(), Preemptor { attempts, rests_until: None });
        }
    }
    nominated
}

/// Ends the preemptions that the plan does not continue, and returns the pods that lose their
/// nominated node. The plan's placements must hold their room already.
pub fn end_others(cluster: &mut Cluster, plan: &Plan, now: i64) -> Vec<Uid> {
    let nominees = plan.preemptions.iter().flat_map(|one| &one.nominees);
    let kept: BTreeSet<_> = nominees.map(|(pod, _)| &pod.uid).collect();
    let nominated = cluster.backlog().iter().filter(|(class, _)| class.nominated.is_some());
    let uids = nominated.flat_map(|(_, cohort)| cohort.pods()).map(|pod| pod.uid.clone());
    let lost: Vec<_> = uids.filter(|uid| !kept.contains(uid)).collect();
    for uid in &lost {
        cluster.nominate(uid, None);
    }
    rest_losers(cluster, plan, now);
    lost
}

/// A job that has neither started nor kept its room has lost it, and must not evict again at once.
fn rest_losers(cluster: &mut Cluster, plan: &Plan, now: i64) {
    let preemptors = &mut cluster.memory.preemptors;
    if preemptors.is_empty() {
        return;
    }
    for pod in plan.placements.iter().map(|placement| &placement.pod) {
        preemptors.remove(&pod.uid.0);
        if let Some(gang) = pod.gang_key() {
            preemptors.remove(&gang.id());
        }
    }
    let keeping: BTreeSet<_> = plan.preemptions.iter().map(|one| one.job.id()).collect();
    preemptors.retain(|job, Preemptor { attempts, rests_until }| {
        let rest = (FIRST_REST << attempts.saturating_sub(1).min(8)).min(LONGEST_REST);
        keeping.contains(job)
            || now < rests_until.get_or_insert(now + rest).saturating_add(LONGEST_REST)
    });
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use model::{Job, Placement, Pod};

    use super::*;

    #[test]
    fn a_job_rests_ever_longer_if_it_loses_its_room_and_is_forgotten_once_it_starts() {
        let (mut cluster, pod, node) = (Cluster::default(), Arc::new(Pod::default()), "n".into());
        let (job, victims) = (Job::Pod(pod.clone()), vec![(pod.clone(), "n".into())]);
        let preemptions = vec![Preemption { job, guarantor: None, nominees: vec![], victims }];
        let evicting = Plan { preemptions, ..Plan::default() };
        for rest in [15, 30] {
            begin(&mut cluster, &Policy::default(), &evicting, 0);
            end_others(&mut cluster, &evicting, 0);
            assert_eq!(cluster.memory.preemptors[&pod.uid.0].rests_until, None);
            end_others(&mut cluster, &Plan::default(), 0);
            assert_eq!(cluster.memory.preemptors[&pod.uid.0].rests_until, Some(rest));
        }
        let placements = vec![Placement { pod, node, volumes: vec![] }];
        end_others(&mut cluster, &Plan { placements, ..Plan::default() }, 0);
        assert!(cluster.memory.preemptors.is_empty());
    }
}
