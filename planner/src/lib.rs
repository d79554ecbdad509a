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
//! for a job that does not fit, `clearing` finds pods to evict or to wait for. `settle`
//! has the round made again if it would bring on further evictions.
//!
//! Beside the round: `explain` looks closer at one waiting pod, `drawing` shows a flow network, and
//! `baseline` is a simple scheduler to compare with.

mod baseline;
mod board;
mod budget;
mod clearing;
mod contention;
mod counters;
mod disruptions;
mod drawing;
mod explain;
mod finder;
mod flow;
mod gang;
mod gather;
mod ledger;
mod line;
mod pack;
mod pools;
mod queues;
mod recall;
mod recheck;
mod repair;
mod round;
mod rules;
mod search;
mod settle;

use std::collections::BTreeSet;

pub use baseline::one_at_a_time;
pub use drawing::{Drawing, draw};
pub use explain::{Diagnosis, diagnose, restrictions};
use line::Backlog;
use model::{Cluster, Plan, Policy, Uid};
use queues::Queues;
pub use queues::{queue_paths, standings};
use recall::Fate;
pub use recall::Recall;
pub use recheck::{clashes, still_fits};
use round::Round;

// Each round hashes every node several times. These keep insertion order, so the hash shows in no plan.
type IndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
type IndexSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

pub const PHASES: [&str; 3] = ["prepare", "flow", "line"];

/// Plans the waiting pods at a time in seconds since the Unix epoch. The plan is maximal: no pod
/// that it leaves waiting fits anywhere, unless its gang, its queue or a hold says no.
pub fn plan(cluster: &Cluster, policy: &Policy, now: i64) -> Plan {
    round(cluster, policy, now, &Terms::default(), &mut |_| {})
}

/// The same, but it starts no pod that the next plan would evict. The cluster is left as it was.
pub fn settled_plan(cluster: &mut Cluster, policy: &Policy, now: i64) -> Plan {
    settle::settle(cluster, policy, now, false, &mut |_| {})
}

/// The same, for a scheduler that plans again and again. So the plan may be unfinished, and may build
/// on the last. `ended` is told of each phase that a round has been through, for the caller's clock.
pub fn next_plan(
    cluster: &mut Cluster,
    policy: &Policy,
    now: i64,
    recall: Option<Recall<'_>>,
    ended: &mut dyn FnMut(&str),
) -> Plan {
    // Evictions free room, and under guarantees a mere start can allow some.
    let is_current = |Recall { plan, .. }: &Recall<'_>| {
        plan.preemptions.is_empty()
            && plan.wake.is_none_or(|time| time > now)
            && !policy.has_guarantees()
    };
    if let Some(recall) = recall.filter(is_current) {
        let terms = Terms { fates: recall.fates(cluster), may_stop: true, ..Terms::default() };
        let plan = round(cluster, policy, now, &terms, ended);
        if plan.preemptions.is_empty() {
            return Plan { wake: plan.wake.into_iter().chain(recall.plan.wake).min(), ..plan };
        }
    }
    let plan = settle::settle(cluster, policy, now, true, ended);
    cluster.memory.searched = plan.searched;
    plan
}

/// What a round is told beside the cluster and the policy.
#[derive(Default)]
struct Terms<'a> {
    /// Pods that go last, and pods that do not go. Each also concerns those behind it in its class.
    deferred: BTreeSet<Uid>,
    withheld: BTreeSet<Uid>,
    /// By class of the backlog. Empty if all are open.
    fates: Vec<Fate<'a>>,
    may_stop: bool,
}

fn round(
    cluster: &Cluster,
    policy: &Policy,
    now: i64,
    terms: &Terms<'_>,
    ended: &mut dyn FnMut(&str),
) -> Plan {
    let mut plan = Plan::default();
    if cluster.backlog().is_empty() && cluster.gangs().pod_groups().next().is_none() {
        return plan;
    }
    let queues = Queues::new(cluster, policy);
    let backlog = Backlog::new(cluster, policy, &queues, terms, &mut plan.waiting);
    plan.admitted.extend(backlog.admitted.iter().map(|key| key.group.clone()));
    if backlog.is_empty() {
        return plan;
    }
    let (round, demands) = Round::new(cluster, policy, &backlog.wants(), backlog.resources());
    ended(PHASES[0]);
    let sketch = search::best(&round, &mut plan.work);
    plan.work.is_cut = !round.budget.allows_sketching();
    ended(PHASES[1]);
    let mut plan = line::serve(&round, &queues, &backlog, &demands, &sketch, now, plan);
    ended(PHASES[2]);
    plan.work.steps = round.budget.spent();
    plan.work.is_cut |= plan.is_unfinished;
    plan
}
