//! A scheduler to compare with: one pod at a time, by priority and then age, each onto the best node
//! for it alone. It obeys the same rules, and knows no gangs, queues, holds or preemption.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cache::Cache;
use model::{NodeId, Placement, Policy};

use crate::index::Index;
use crate::index::pending::{Pending, PendingSet};
use crate::index::queues::ROOT;
use crate::placement::score;
use crate::round::{Agenda, Round};
use crate::rules::volumes::Claims;
use crate::state::class::Candidate;
use crate::state::snapshot::Snapshot;

pub fn one_at_a_time(cache: &Cache, policy: &Policy) -> Vec<Placement> {
    let (index, agenda) = (Index::new(cache, policy, 0), Agenda::default());
    let snapshot = Snapshot::new(cache, policy, &index, 0);
    let mut round = Round::new(&snapshot, &agenda);
    for (id, set) in cache.backlog().sets().filter(|(_, set)| set.key.shape.obstacle.is_none()) {
        if set.pods().take(1).all(|pod| Claims::of(cache.storage(), &pod.mounts).is_ok()) {
            round.add(
                None,
                Pending { sets: vec![PendingSet { id, set, queue: ROOT }], ..Pending::default() },
            );
        }
    }
    let turn = |round: &Round<'_>, set: usize| {
        round.sets[set]
            .head
            .map(|pod| Reverse((Reverse(pod.priority), pod.created, pod.name.clone(), set)))
    };
    let mut turns =
        BinaryHeap::from_iter((0..round.sets.len()).filter_map(|set| turn(&round, set)));
    while let Some(Reverse((.., set))) = turns.pop() {
        let (transaction, candidate @ Candidate { class, .. }) =
            (&round.transaction, round.sets[set].candidate);
        let is_per_host = |one: &crate::rules::inter_pod::Preference| {
            transaction.counters()[one.counter].topology.is_per_host()
        };
        let score = |&node: &NodeId| {
            score::score(
                transaction,
                class,
                node,
                transaction.penalty(class, node, is_per_host),
                &[],
            )
        };
        let best = transaction
            .nodes_with_room(candidate)
            .filter(|&node| transaction.admits(candidate, node))
            .min_by_key(score);
        let checkpoint = transaction.checkpoint();
        if best.is_some_and(|node| round.transaction.assume(candidate, node)) {
            round.confirm(checkpoint, false);
            turns.extend(turn(&round, set));
        }
    }
    round.plan.placements
}
