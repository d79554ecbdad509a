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
mod clearing;
mod counters;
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
mod recheck;
mod repair;
mod round;
mod rules;
mod search;
mod settle;

pub use baseline::one_at_a_time;
pub use drawing::{Drawing, draw};
pub use explain::{Diagnosis, diagnose, restrictions};
use line::Backlog;
use model::{Cluster, Plan, Policy};
use queues::Queues;
pub use queues::{queue_paths, standings};
pub use recheck::{clashes, still_fits};
use round::Round;
use settle::Restraints;
pub use settle::settled_plan;

// Each round hashes every node several times. These keep insertion order, so the hash shows in no plan.
type IndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
type IndexSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

pub const PHASES: [&str; 3] = ["prepare", "flow", "line"];

/// Plans the waiting pods at a time in seconds since the Unix epoch. The plan is maximal: no pod
/// that it leaves waiting fits anywhere, unless its gang, its queue or a hold says no.
pub fn plan(cluster: &Cluster, policy: &Policy, now: i64) -> Plan {
    round(cluster, policy, now, &Restraints::default(), &mut |_| {})
}

fn round(
    cluster: &Cluster,
    policy: &Policy,
    now: i64,
    restraints: &Restraints,
    ended: &mut dyn FnMut(&str),
) -> Plan {
    let mut plan = Plan::default();
    if cluster.backlog().is_empty() && cluster.gangs().pod_groups().next().is_none() {
        return plan;
    }
    let queues = Queues::new(cluster, policy);
    let backlog = Backlog::new(cluster, policy, &queues, restraints, &mut plan.waiting);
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
