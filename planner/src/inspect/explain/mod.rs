//! Looks closer at one waiting pod than a round can afford to for all.

mod miss;
mod trial;

use std::sync::Arc;

use cache::{Cache, NodeState};
use model::{
    Cause, GangTrouble, Miss, Node, NodeRules, Obstacle, Plan, Pod, Policy, Reason, Remedy, Text,
};
use trial::Trial;

use crate::planner::Planner;
use crate::rules;

/// The most nodes that a remedy suggests adding.
const MOST_NEW_NODES: u32 = 1024;

pub struct Diagnosis {
    pub nearest_miss: Option<Miss>,
    /// Changes that together let the pod run. They have been tried on the planner. Empty if none was found.
    pub remedies: Vec<Remedy>,
}

/// Finds the nearest miss and the remedies for a pod that `plan` leaves waiting for `reason`.
pub fn diagnose(
    cache: &Cache,
    policy: &Policy,
    now: i64,
    plan: &Plan,
    pod: &Arc<Pod>,
    reason: &Reason,
) -> Diagnosis {
    // The room that counts is what the plan's placements leave.
    let mut planned = cache.clone();
    plan.placements.iter().for_each(|placement| planned.assume(placement));
    let misses = miss::nearest(&planned, policy, now, pod);
    drop(planned);

    let trial = Trial { cache, policy, now, pod };
    let (mut needed, mut reason) = (Vec::new(), reason.core().clone());
    // One obstacle can hide the next, so each is remedied in turn and the plan made again.
    while let Some(remedy) = prerequisite(&trial, &needed, &reason)
        .filter(|remedy| !needed.contains(remedy) && needed.len() < 8)
    {
        needed.push(remedy);
        match trial.run(&needed) {
            Some(next) => reason = next,
            None => {
                return Diagnosis { nearest_miss: None, remedies: without_outdated_caps(needed) };
            }
        }
    }
    let lacks_nodes = matches!(
        reason,
        Reason::NoNode { .. }
            | Reason::Gang(_, GangTrouble::NoRoom(_) | GangTrouble::NoRoomToCome(_))
    );
    let remedies = lacks_nodes.then(|| search(&trial, &needed, &reason, &misses)).flatten();
    let nearest_miss =
        misses.into_iter().next().filter(|miss| lacks_nodes && miss.cause().is_some());
    Diagnosis { nearest_miss, remedies: remedies.unwrap_or_default() }
}

/// What keeps a plain pod off a node.
pub fn restrictions(node: &Node, state: &NodeState) -> Vec<Cause> {
    rules::node::objections(
        &NodeRules { is_best_effort: true, ..NodeRules::default() },
        node,
        state,
    )
}

/// What must change whatever the nodes are like.
fn prerequisite(trial: &Trial<'_>, known: &[Remedy], reason: &Reason) -> Option<Remedy> {
    match reason {
        Reason::Obstacle(Obstacle::Gated(_)) => Some(Remedy::RemoveGates),
        Reason::Obstacle(Obstacle::UnknownQueue(_) | Obstacle::ClosedQueue(_)) => {
            Some(Remedy::RemoveQueueName)
        }
        Reason::Obstacle(Obstacle::PausedQueue(name)) => Some(Remedy::ResumeQueue(name.clone())),
        Reason::Gang(_, GangTrouble::TooFew { pods, minimum, role: None }) => {
            Some(Remedy::CreatePods(minimum.saturating_sub(*pods)))
        }
        Reason::OverCap { queue, quota, asked, .. } => {
            let statuses =
                Planner::new(trial.cache, trial.policy, trial.now).queue_statuses(trial.cache);
            let own = statuses.iter().filter(|one| one.is_named(queue));
            let used = own
                .flat_map(|one| &one.quotas)
                .find(|(other, _)| {
                    (&other.resource, &other.nodes) == (&quota.resource, &quota.nodes)
                })?
                .1;
            // Jobs ahead of the pod may use up a raise, so each further try raises the cap by more.
            let tries =
                known.iter().filter(|remedy| matches!(remedy, Remedy::RaiseCap { .. })).count()
                    as u32;
            let (cap, needed) = (quota.cap?, used.saturating_add(*asked));
            let steps = ((1 << tries) - 1_u64).max((needed <= cap).into());
            let to = needed.max(cap.saturating_add(asked.saturating_mul(steps)));
            Some(Remedy::RaiseCap { queue: queue.clone(), quota: quota.clone(), to })
        }
        _ => None,
    }
}

/// Tries changes from the slightest on: one that the pod's owner can make at little cost, then more
/// nodes, then what alters the job or harms others.
fn search(
    trial: &Trial<'_>,
    needed: &[Remedy],
    reason: &Reason,
    misses: &[Miss],
) -> Option<Vec<Remedy>> {
    let (mut slight, mut drastic): (Vec<_>, Vec<_>) = (Vec::new(), Vec::new());
    for miss in misses {
        let is_slight = miss.rules.len() + miss.shortages.len() == 1
            && miss.shortages.iter().all(|(_, asked, free)| *free >= asked.div_ceil(2));
        if is_slight { &mut slight } else { &mut drastic }.extend(remedies_for(miss));
    }
    if let Reason::Gang(_, GangTrouble::NoRoom(shortfall)) = reason {
        slight.extend(shortfall.within.as_ref().map(|_| vec![Remedy::RemoveTopology]));
        drastic.splice(
            0..0,
            (shortfall.fit > shortfall.present).then(|| vec![Remedy::LowerMinimum(shortfall.fit)]),
        );
    }
    let placed = trial.cache.nodes().flat_map(|(_, state)| state.pods());
    let waiting = trial.cache.backlog().sets().map(|(_, set)| set.key.priority.0);
    let mut priorities: Vec<i32> = placed
        .filter(|pod| pod.scheduler.is_some())
        .map(|pod| pod.priority)
        .chain(waiting)
        .collect();
    priorities.retain(|&priority| (trial.pod.priority..1_000_000_000).contains(&priority));
    priorities.sort_unstable();
    priorities.dedup();
    drastic.extend(
        priorities
            .first()
            .into_iter()
            .chain(priorities.last())
            .map(|priority| vec![Remedy::RaisePriority(priority + 1)]),
    );

    let mut works = |remedies: Vec<Remedy>| {
        Some([needed, &remedies].concat()).filter(|all| trial.run(all).is_none())
    };
    (slight.into_iter().find_map(&mut works))
        .or_else(|| templates(misses).find_map(|like| fewest_nodes(like, &mut works)))
        .or_else(|| drastic.into_iter().find_map(&mut works))
        .map(without_outdated_caps)
}

fn remedies_for(miss: &Miss) -> Option<Vec<Remedy>> {
    let rules = miss.rules.iter().map(|cause| match cause {
        Cause::Taint(key) => Some(Remedy::Tolerate(key.clone())),
        Cause::NodeAffinity => Some(Remedy::RemoveNodeRules),
        Cause::Unschedulable => Some(Remedy::Uncordon(miss.node.clone())),
        Cause::HostPort
        | Cause::PodAffinity
        | Cause::PodAntiAffinity
        | Cause::Skew(_)
        | Cause::MissingTopologyLabel(_) => Some(Remedy::RemovePodRules),
        _ => None,
    });
    let requests = miss.shortages.iter().map(|(resource, _, free)| {
        let amount = if resource == "memory" && free >> 20 > 0 { free >> 20 << 20 } else { *free };
        (resource != model::Resources::PODS)
            .then(|| Remedy::Request { resource: resource.clone(), amount })
    });
    rules.chain(requests).collect::<Option<Vec<_>>>().filter(|remedies| !remedies.is_empty())
}

/// Nodes of which an empty copy might take the pod.
fn templates(misses: &[Miss]) -> impl Iterator<Item = &Text> {
    let is_its_own =
        |cause: &Cause| matches!(cause, Cause::Taint(_) | Cause::NodeAffinity | Cause::Os);
    misses
        .iter()
        .filter(move |miss| !miss.rules.iter().any(is_its_own))
        .map(|miss| &miss.node)
        .take(3)
}

fn fewest_nodes(
    like: &Text,
    works: &mut impl FnMut(Vec<Remedy>) -> Option<Vec<Remedy>>,
) -> Option<Vec<Remedy>> {
    let mut with = |count| works(vec![Remedy::AddNodes { like: like.clone(), count }]);
    let (mut high, mut best) =
        [1, 8, MOST_NEW_NODES].into_iter().find_map(|count| Some((count, with(count)?)))?;
    let mut low = 1;
    while low < high {
        let middle = low.midpoint(high);
        match with(middle) {
            Some(fewer) => (high, best) = (middle, fewer),
            None => low = middle + 1,
        }
    }
    Some(best)
}

/// Keeps only the last of several consecutive raises of one cap, since it supersedes the others.
fn without_outdated_caps(mut remedies: Vec<Remedy>) -> Vec<Remedy> {
    remedies.reverse();
    remedies.dedup_by(|a, b| match (a, b) {
        (
            Remedy::RaiseCap { queue, quota, .. },
            Remedy::RaiseCap { queue: other, quota: its, .. },
        ) => (queue, &quota.resource, &quota.nodes) == (other, &its.resource, &its.nodes),
        _ => false,
    });
    remedies.reverse();
    remedies
}
