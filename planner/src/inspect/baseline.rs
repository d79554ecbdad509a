//! A scheduler to compare with: one pod at a time, by priority and then age, each onto the best node
//! for it alone. It obeys the same rules, and knows no gangs, queues, holds or preemption.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use model::{Cluster, Placement, Policy};

use crate::ledger::Ledger;
use crate::round::{Round, Want};
use crate::rules::volumes::Claims;
use crate::score;

pub fn one_at_a_time(cluster: &Cluster, policy: &Policy) -> Vec<Placement> {
    let free = cluster.backlog().iter().filter(|(class, _)| {
        class.shape.obstacle.is_none() && Claims::of(cluster.storage(), &class.shape.mounts).is_ok()
    });
    let wants: Vec<_> = free.map(|(class, cohort)| Want { class, cohort, sketched: 0 }).collect();
    if wants.is_empty() {
        return Vec::new();
    }
    let (round, classes) = Round::new(cluster, policy, &wants, std::iter::empty());
    let (mut ledger, mut pods) = (Ledger::new(&round), Vec::new());
    let mut lanes: Vec<_> = wants.iter().map(|want| want.cohort.pods().peekable()).collect();
    let turn = |pod: &&'_ std::sync::Arc<model::Pod>, lane: usize| {
        Reverse((Reverse(pod.priority), pod.created, pod.name.clone(), lane))
    };
    let mut turns: BinaryHeap<_> = lanes
        .iter_mut()
        .enumerate()
        .filter_map(|(lane, pods)| Some(turn(pods.peek()?, lane)))
        .collect();
    while let Some(Reverse((.., lane))) = turns.pop() {
        let class = classes[lane];
        let open = (0..round.nodes.len())
            .filter(|&node| ledger.is_open(class, node) && ledger.skew(class, node).is_none());
        let best = open.min_by_key(|&node| score::score(&ledger, class, node, &[]));
        if best.and_then(|node| ledger.place(class, node)).is_some() {
            pods.extend(lanes[lane].next());
            turns.extend(lanes[lane].peek().map(|pod| turn(pod, lane)));
        }
    }
    let placements = ledger.placements().zip(pods);
    placements
        .map(|((_, node, volumes), pod)| Placement {
            pod: pod.clone(),
            node: round.nodes[node].0.name.clone(),
            volumes: volumes.to_vec(),
        })
        .collect()
}
