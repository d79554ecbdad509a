//! Places a whole backlog at once. No I/O, no clock, no hash order: the same input, the same plan.
//!
//! A flow carries one commodity and a node has several resources, so the flow steers and an exact
//! ledger decides:
//!
//! 1. `round` turns the cluster into arrays, with a row for each class of like pods.
//! 2. `pools` merges the nodes that no class can tell apart.
//! 3. `flow` shares the classes out among the pools, and prices the resources that it overuses.
//! 4. `pack` puts each pool's share onto its nodes.
//! 5. `ledger`, the only way into a plan, checks each placement against all the `rules`.
//! 6. `search` repeats this on what is left, one priority after another, until nothing more fits.
//!
//! `gather` comes before the flow where pods must be near each other, and `repair` after it.

mod counters;
mod flow;
mod gather;
mod ledger;
mod pack;
mod pools;
mod recheck;
mod repair;
mod round;
mod rules;
mod search;

use model::{Cluster, Placement, Plan, Policy, Reason};
pub use recheck::{clashes, still_fits};
use round::Round;
use rules::volumes::Claims;

// Each round hashes every node several times. These keep insertion order, so the hash shows in no plan.
type IndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
type IndexSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

/// Plans the waiting pods. The plan is maximal: no pod that it leaves waiting fits anywhere.
pub fn plan(cluster: &Cluster, policy: &Policy) -> Plan {
    let mut plan = Plan::default();
    let mut free = Vec::new();
    for (class, queue) in cluster.backlog() {
        let claims = || Claims::of(cluster.storage(), &class.shape.mounts);
        match class.shape.obstacle.clone().map_or_else(claims, Err) {
            Ok(claims) => free.push((class, queue, claims)),
            Err(obstacle) => _ = plan.waiting.insert(class.clone(), Reason::Obstacle(obstacle)),
        }
    }
    if free.is_empty() {
        return plan;
    }

    let round = Round::new(cluster, free, policy);
    let ledger = search::best(&round, &mut plan.work);
    let mut queues: Vec<_> = round.classes.iter().map(|class| class.queue.pods()).collect();
    for (class, node, volumes) in ledger.placements() {
        let (node, volumes) = (round.nodes[node].0.name.clone(), volumes.to_vec());
        let pod = queues[class].next().cloned();
        plan.placements.extend(pod.map(|pod| Placement { pod, node, volumes }));
    }
    for (index, class) in round.classes.iter().enumerate() {
        if ledger.left(index) > 0 {
            plan.waiting.insert(class.key.clone(), ledger.reason(index));
        }
    }
    plan
}
