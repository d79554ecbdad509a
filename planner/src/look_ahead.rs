//! Keeps a plan from starting pods, or evicting for them, if the next plan would evict them.
//!
//! Only guarantees can cause that. A pod that goes first within a guarantee may become preemptible once its queue has
//! borrowed. So with guarantees, a second round supposes that the plan has taken effect. The plan is then made again,
//! with the pods that the second round would evict last in the order or left out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cache::{Cache, PodSet};
use model::{Plan, Pod, PodSetId, Policy, Text, Uid};

use crate::actions::outcome::Outcome;
use crate::actions::service;
use crate::index::Index;
use crate::index::pending::JobKey;
use crate::round::Agenda;
use crate::state::snapshot::{Snapshot, Supposition};

const MOST_REVISIONS: usize = 16;

/// What every round of one plan reads.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub cache: &'a Cache,
    pub policy: &'a Policy,
    pub index: &'a Index,
    pub now: i64,
}

impl Inputs<'_> {
    pub fn round(
        self,
        agenda: &Agenda,
        supposition: Supposition,
        ended: &mut dyn FnMut(&str),
    ) -> Outcome {
        let mut snapshot = Snapshot::new(self.cache, self.policy, self.index, self.now);
        snapshot.supposition = supposition;
        service::run(&snapshot, agenda, ended)
    }
}

/// Revises the outcome of a round with this agenda until the next round would evict none of its pods.
pub fn revise(
    inputs: Inputs<'_>,
    mut agenda: Agenda,
    mut outcome: Outcome,
    ended: &mut dyn FnMut(&str),
) -> Outcome {
    let (next, mut steps) =
        (Agenda { tries_all: true, may_stop: agenda.may_stop, ..Agenda::default() }, 0);
    for _ in 0..MOST_REVISIONS {
        let plan = &mut outcome.plan;
        plan.work.is_cut |= outcome.is_contested && steps > inputs.policy.round_budget.0;
        if !outcome.is_contested || steps > inputs.policy.round_budget.0 {
            break;
        }
        let next = inputs.round(&next, suppose(inputs.cache, plan), ended).plan;
        steps += plan.work.steps + next.work.steps;
        let evicted = BTreeSet::from_iter(next.victims().map(|(pod, _)| &pod.uid));
        let fleeting = Vec::from_iter(newcomers(plan).filter(|pod| evicted.contains(&pod.uid)));
        // If members are still started only to be evicted, all of their gang's new members are left out.
        let gangs = BTreeSet::from_iter(fleeting.iter().filter_map(|pod| pod.gang_key()));
        let members = Vec::from_iter(
            newcomers(plan).filter(|pod| pod.gang_key().is_some_and(|key| gangs.contains(key))),
        );
        if !(extend(&mut agenda.deferred, fleeting.iter().copied())
            || extend(&mut agenda.withheld, fleeting.iter().copied())
            || extend(&mut agenda.withheld, members.into_iter()))
        {
            break;
        }
        outcome = inputs.round(&agenda, Supposition::default(), ended);
    }
    outcome
}

/// Returns whether the set grew.
fn extend<'a>(set: &mut BTreeSet<Uid>, pods: impl Iterator<Item = &'a Arc<Pod>>) -> bool {
    let known = set.len();
    set.extend(pods.map(|pod| pod.uid.clone()));
    set.len() > known
}

/// The pods that a plan starts, at once or after evictions, each with its node.
fn starters(plan: &Plan) -> impl Iterator<Item = (&Arc<Pod>, &Text)> {
    plan.nominees()
        .map(|(pod, node)| (pod, node))
        .chain(plan.placements.iter().map(|one| (&one.pod, &one.node)))
}

/// The pods that a plan starts, except earlier nominees: pods have been evicted for those already, so they get their
/// room whatever follows.
fn newcomers(plan: &Plan) -> impl Iterator<Item = &Arc<Pod>> {
    starters(plan).map(|(pod, _)| pod).filter(|pod| pod.nominated.is_none())
}

fn suppose(cache: &Cache, plan: &Plan) -> Supposition {
    let mut supposition = Supposition::default();
    let victims =
        plan.victims().filter_map(|(pod, node)| Some((pod.clone(), cache.node_id(node)?)));
    let leaving = cache
        .leaving()
        .filter(|_| !plan.preemptions.is_empty())
        .map(|(pod, node)| (pod.clone(), node));
    supposition.gone = victims.chain(leaving).collect();
    // Controllers replace their victims, and what waits has a say in who may be evicted.
    let replacements =
        Vec::from_iter(plan.victims().filter(|(pod, _)| pod.owner.is_some()).map(|(pod, _)| {
            let (new, key) = cache.replacement(pod);
            (Arc::new(Pod { uid: Uid(format!("{} again", pod.uid.0).into()), ..new }), key)
        }));
    supposition.gangs = cache.gangs().suppose(
        starters(plan),
        supposition.gone.iter().map(|(pod, _)| pod),
        replacements.iter().map(|(pod, _)| pod),
    );

    let (started, sets) =
        (BTreeSet::from_iter(starters(plan).map(|(pod, _)| &pod.uid)), &mut supposition.sets);
    let still_waiting = |key: &JobKey| {
        let sets = key.pod_sets(cache).into_iter().map(|(id, set)| {
            let mut rest = PodSet::new(set.key.clone());
            set.pods().filter(|pod| !started.contains(&pod.uid)).for_each(|pod| rest.insert(pod));
            (id, rest)
        });
        Vec::from_iter(sets.filter(|(_, set)| set.count() > 0))
    };
    for (pod, node) in starters(plan) {
        cache
            .node_id(node)
            .into_iter()
            .for_each(|node| supposition.started.entry(node).or_default().push(pod.clone()));
        let key = pod
            .gang_key()
            .cloned()
            .map(JobKey::Gang)
            .or_else(|| cache.pod_set_of(&pod.uid).map(JobKey::Singles));
        key.into_iter().for_each(|key| _ = sets.entry(key).or_insert_with_key(still_waiting));
    }
    let mut new_sets = BTreeMap::new();
    for (pod, key) in replacements {
        new_sets
            .entry(Arc::new(key))
            .or_insert_with_key(|key| PodSet::new(key.clone()))
            .insert(&pod);
    }
    for (key, set) in new_sets {
        match &key.gang {
            Some(member) => sets
                .entry(JobKey::Gang(member.gang.clone()))
                .or_insert_with_key(still_waiting)
                .push((PodSetId::default(), set)),
            None => supposition.singles.push(set),
        }
    }
    supposition
}
