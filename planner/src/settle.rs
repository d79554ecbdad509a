//! Keeps a plan from starting pods, or evicting for them, if the next plan would evict them.
//!
//! Only guarantees can cause that. A pod that goes first within one may be fair game once its queue
//! has borrowed. So with guarantees a plan is tried on the cluster, and made again with such pods
//! last in line, or left out.

use std::collections::BTreeSet;

use model::{Change, Cluster, Effect, Plan, Pod, Policy, Standing, Text, Uid};

use crate::Terms;
use crate::round;

const MOST_REVISIONS: usize = 16;

pub fn settle(
    cluster: &mut Cluster,
    policy: &Policy,
    now: i64,
    may_stop: bool,
    ended: &mut dyn FnMut(&str),
) -> Plan {
    let (mut terms, plain) =
        (Terms { may_stop, ..Terms::default() }, Terms { may_stop, ..Terms::default() });
    let (mut plan, mut steps) = (round(cluster, policy, now, &terms, ended), 0);
    for _ in (0..MOST_REVISIONS).filter(|_| policy.has_guarantees() && policy.preemption.enabled) {
        if newcomers(&plan).next().is_none() || plan.waiting.is_empty() {
            break;
        }
        if steps > policy.round_budget.0 {
            plan.work.is_cut = true;
            break;
        }
        let next =
            once_in_effect(cluster, &plan, |cluster| round(cluster, policy, now, &plain, ended));
        steps += plan.work.steps + next.work.steps;
        let doomed: BTreeSet<_> = victims(&next).map(|pod| &pod.uid).collect();
        let fleeting: Vec<_> =
            newcomers(&plan).map(|(pod, _)| pod).filter(|pod| doomed.contains(&pod.uid)).collect();
        let has_changed = extend(&mut terms.deferred, fleeting.iter().copied())
            || terms.withhold(&plan, &fleeting);
        if !has_changed {
            break;
        }
        plan = round(cluster, policy, now, &terms, ended);
    }
    cluster.memory.searched = plan.searched;
    plan
}

impl Terms<'_> {
    /// Returns whether that is news. Members that were placed all the same take their gang along.
    fn withhold(&mut self, plan: &Plan, pods: &[&Pod]) -> bool {
        let gangs: BTreeSet<_> = pods.iter().filter_map(|pod| pod.gang_key()).collect();
        let members = newcomers(plan)
            .map(|(pod, _)| pod)
            .filter(|pod| pod.gang_key().is_some_and(|key| gangs.contains(key)));
        extend(&mut self.withheld, pods.iter().copied()) || extend(&mut self.withheld, members)
    }
}

/// Returns whether the set grew.
fn extend<'a>(set: &mut BTreeSet<Uid>, pods: impl Iterator<Item = &'a Pod>) -> bool {
    let known = set.len();
    set.extend(pods.map(|pod| pod.uid.clone()));
    set.len() > known
}

/// The pods that a plan starts, at once or after evictions, each with its node.
fn starters(plan: &Plan) -> impl Iterator<Item = (&Pod, &Text)> {
    let nominees =
        plan.preemptions.iter().flat_map(|one| &one.nominees).map(|(pod, node)| (&**pod, node));
    nominees.chain(plan.placements.iter().map(|one| (&*one.pod, &one.node)))
}

/// Without those that pods have been evicted for already, which get their room whatever follows.
fn newcomers(plan: &Plan) -> impl Iterator<Item = (&Pod, &Text)> {
    starters(plan).filter(|(pod, _)| pod.nominated.is_none())
}

fn victims(plan: &Plan) -> impl Iterator<Item = &Pod> {
    plan.preemptions.iter().flat_map(|one| &one.victims).map(|(pod, _)| &**pod)
}

fn once_in_effect<T>(cluster: &mut Cluster, plan: &Plan, look: impl FnOnce(&Cluster) -> T) -> T {
    let leaving = cluster.leaving().map(|(pod, _)| &**pod).filter(|_| !plan.preemptions.is_empty());
    let gone: Vec<_> = victims(plan).chain(leaving).map(|pod| pod.uid.clone()).collect();
    starters(plan)
        .for_each(|(pod, node)| cluster.set_standing(&pod.uid, Standing::Reserved(node.clone())));
    plan.placements
        .iter()
        .filter(|one| !one.volumes.is_empty())
        .for_each(|one| cluster.reserve(one));
    // Controllers replace their victims, and what waits has a say in who may be evicted.
    let replaced = victims(plan).filter(|pod| pod.owner.is_some());
    let replacements: Vec<_> = replaced
        .map(|pod| Pod { uid: Uid(format!("{} again", pod.uid.0).into()), ..pod.replacement() })
        .collect();
    replacements
        .iter()
        .for_each(|pod| cluster.apply(Change::Pod(pod.clone()), &mut Effect::default()));
    let seen = cluster.without(&gone, look);
    replacements
        .into_iter()
        .for_each(|pod| cluster.apply(Change::PodGone(pod.uid), &mut Effect::default()));
    starters(plan).for_each(|(pod, _)| cluster.set_standing(&pod.uid, Standing::Waiting));
    seen
}
