//! Places a whole backlog at once. No I/O, no clock, no hash order: the same input, the same plan.
//!
//! A round first *sketches* where the backlog packs best:
//!
//! 1. `round` turns the cluster into arrays, with a row for each class of like pods.
//! 2. `pools` merges the nodes that no class can tell apart.
//! 3. `flow` shares the classes out among the pools, and prices the resources that it overuses.
//! 4. `pack` puts each pool's share onto its nodes.
//! 5. `ledger`, the only way into a plan, checks each placement against all the `rules`.
//! 6. `search` repeats this on what is left, one priority after another, until nothing more fits.
//!
//! `gather` comes before the flow where pods must be near each other, and `repair` after it.
//!
//! Then the `line` decides who gets that room. It serves jobs in the order of their `queues`, on a
//! `board` that also knows caps and room that is kept. A `gang` is seated whole or not at all, and
//! for a job that does not fit, `clearing` finds pods to evict or to wait for.

mod board;
mod clearing;
mod counters;
mod finder;
mod flow;
mod gang;
mod gather;
mod ledger;
mod line;
mod pack;
mod pools;
mod queues;
mod recheck;
mod repair;
mod round;
mod rules;
mod search;

use std::collections::BTreeSet;

use line::Backlog;
use model::{Cluster, Plan, Policy, Standing, Uid};
use queues::Queues;
pub use queues::standings;
pub use recheck::{clashes, still_fits};
use round::Round;

// Each round hashes every node several times. These keep insertion order, so the hash shows in no plan.
type IndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
type IndexSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

pub const PHASES: [&str; 3] = ["prepare", "flow", "line"];
/// How often a plan is made again to keep it from starting pods that the next would evict.
const MOST_REVISIONS: usize = 8;

/// Plans the waiting pods at a time in seconds since the Unix epoch. The plan is maximal: no pod
/// that it leaves waiting fits anywhere, unless its gang, its queue or a hold says no.
pub fn plan(cluster: &Cluster, policy: &Policy, now: i64) -> Plan {
    round(cluster, policy, now, &BTreeSet::new(), &mut |_| {})
}

/// The same, but it starts no pod that the next plan would evict.
///
/// Only guarantees can cause that: a pod that goes first within one may be fair game once its queue
/// has borrowed, or for a higher priority of its own queue. So with guarantees, the plan is tried on
/// the cluster, which is then left as it was, and such pods go to the end of the line.
///
/// `ended` is told of each phase that a round has been through, for the caller's clock.
pub fn settled_plan(
    cluster: &mut Cluster,
    policy: &Policy,
    now: i64,
    ended: &mut dyn FnMut(&str),
) -> Plan {
    let mut deferred = BTreeSet::new();
    let mut plan = round(cluster, policy, now, &deferred, ended);
    let has_guarantees =
        policy.queues.iter().flat_map(|queue| &queue.quotas).any(|quota| quota.guarantee > 0);
    for _ in (0..MOST_REVISIONS).filter(|_| has_guarantees && policy.preemption.enabled) {
        if plan.placements.is_empty() || plan.waiting.is_empty() {
            break;
        }
        plan.placements.iter().for_each(|placement| cluster.reserve(placement));
        let next = round(cluster, policy, now, &BTreeSet::new(), ended);
        let placed: BTreeSet<_> =
            plan.placements.iter().map(|placement| &placement.pod.uid).collect();
        placed.iter().for_each(|uid| cluster.set_standing(uid, Standing::Waiting));
        let victims = next.preemptions.iter().flat_map(|preemption| &preemption.victims);
        let known = deferred.len();
        deferred.extend(victims.map(|(pod, _)| pod.uid.clone()).filter(|uid| placed.contains(uid)));
        if deferred.len() == known {
            break;
        }
        plan = round(cluster, policy, now, &deferred, ended);
    }
    plan
}

fn round(
    cluster: &Cluster,
    policy: &Policy,
    now: i64,
    deferred: &BTreeSet<Uid>,
    ended: &mut dyn FnMut(&str),
) -> Plan {
    let mut plan = Plan::default();
    if cluster.backlog().is_empty() && cluster.gangs().pod_groups().next().is_none() {
        return plan;
    }
    let queues = Queues::new(cluster, policy);
    let backlog = Backlog::new(cluster, policy, &queues, deferred, &mut plan.waiting);
    plan.admitted.extend(backlog.admitted.iter().map(|key| key.group.clone()));
    if backlog.is_empty() {
        return plan;
    }
    let (round, demands) = Round::new(cluster, policy, &backlog.wants(), backlog.resources());
    ended(PHASES[0]);
    let sketch = search::best(&round, &mut plan.work);
    ended(PHASES[1]);
    let plan = line::serve(&round, &queues, &backlog, &demands, &sketch, now, plan);
    ended(PHASES[2]);
    plan
}
