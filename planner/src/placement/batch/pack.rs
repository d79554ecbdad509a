//! Packing: from a pool's share to its nodes.
//!
//! Large pods go first. Each takes the node that it likes best; among those, the one whose leftover
//! resources stay closest to the ratio that the rest of the share needs; among those, the tightest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use model::Strategy;

use super::flow::Share;
use super::pools::Pool;
use crate::placement::batch::demand::Batch;
use crate::placement::score::{LEVELS, Score, score};
use model::NodeId;

/// Up to this product of classes and nodes, every pod chooses among all the nodes of its lot.
const LARGE_ROUND: usize = 1_000_000;
const ENOUGH_CHOICE: usize = 256;

/// Some nodes that may take some pods of a class.
pub struct Lot<'a> {
    pub nodes: &'a [NodeId],
    pub pods: u64,
    /// By resource, what the pods still to come here need together. Empty if that is not known.
    pub mix: &'a [f64],
}

/// Places the shares of the classes that `is_due` picks, and returns how many pods that was.
/// The other shares are only left room for.
pub fn pack(
    batch: &mut Batch<'_, '_>,
    pools: &[Pool],
    shares: &[Share],
    is_due: impl Fn(usize) -> bool,
) -> usize {
    let mut mixes = vec![vec![0.0; batch.width()]; pools.len()];
    let count = |batch: &Batch<'_, '_>, mixes: &mut [Vec<f64>], share: &Share, sign: f64| {
        for &(resource, amount) in &batch.class(share.class).needs {
            let sum = &mut mixes[share.pool][resource];
            *sum = (*sum + sign * share.pods as f64 * amount as f64).max(0.0);
        }
    };
    shares.iter().for_each(|share| count(batch, &mut mixes, share, 1.0));

    let by_class = shares.chunk_by(|a, b| a.class == b.class);
    let mut by_class: Vec<&[Share]> = by_class.filter(|split| is_due(split[0].class)).collect();
    // The size of a pod is the part of a node that it takes, in the pools that it goes to.
    let size = |split: &[Share]| {
        let size_in = |share: &Share| {
            let (pool, needs) = (&pools[share.pool], &batch.class(share.class).needs);
            let part: f64 = needs.iter().map(|&(at, amount)| amount as f64 / pool.total[at]).sum();
            part * pool.nodes.len() as f64 * share.pods as f64
        };
        let pods: u64 = split.iter().map(|share| share.pods).sum();
        (split.iter().map(size_in).sum::<f64>() / pods as f64 * LEVELS * LEVELS) as u64
    };
    by_class.sort_by_cached_key(|split| Reverse(size(split)));

    let mut placed = 0;
    for split in by_class {
        split.iter().for_each(|share| count(batch, &mut mixes, share, -1.0));
        let lot = |share: &Share| Lot {
            nodes: &pools[share.pool].nodes,
            pods: share.pods,
            mix: &mixes[share.pool],
        };
        placed += fill(batch, split[0].class, split.iter().map(lot).collect());
    }
    placed
}

/// Places pods of one class on lots, the first lot first, and returns how many.
///
/// A spread lets a class into one domain only as it enters the others, so the lots are swept again
/// and again. All nodes of a lot must be in the same domains, apart from those per host.
pub fn fill(batch: &mut Batch<'_, '_>, class: usize, lots: Vec<Lot<'_>>) -> usize {
    let mut fillings: Vec<_> = lots.into_iter().map(Filling::new).collect();
    let (mut placed, mut placed_when_unparked) = (0, 0);
    while batch.left(class) > 0 {
        let swept: usize = fillings.iter_mut().map(|filling| filling.sweep(batch, class)).sum();
        placed += swept;
        if swept == 0 {
            if placed == placed_when_unparked {
                break;
            }
            placed_when_unparked = placed;
            fillings.iter_mut().for_each(Filling::unpark);
        }
    }
    placed
}

struct Filling<'a> {
    lot: Lot<'a>,
    /// The nodes taken from the lot so far that are open to the class, the best first.
    nodes: BinaryHeap<Reverse<Score>>,
    /// Nodes that a spread per host bars for now.
    parked: Vec<Reverse<Score>>,
}

impl<'a> Filling<'a> {
    fn new(lot: Lot<'a>) -> Self {
        Self { lot, nodes: BinaryHeap::new(), parked: Vec::new() }
    }

    fn unpark(&mut self) {
        self.nodes.extend(self.parked.drain(..));
    }

    fn sweep(&mut self, batch: &mut Batch<'_, '_>, class: usize) -> usize {
        let mix = self.lot.mix;
        let entry = |batch: &Batch<'_, '_>, node| {
            // The pool's domains have been chosen, so only preferences among its hosts are left to weigh.
            let penalty = || {
                batch.penalty(class, node, |one| batch.counter(one.counter).topology.is_per_host())
            };
            batch.is_open(class, node).then(|| {
                Reverse(score(batch.transaction, batch.class(class), node, penalty(), mix))
            })
        };
        let choice = choice(batch, class, self.lot.pods);
        let mut placed = 0;
        while self.lot.pods > 0 && batch.left(class) > 0 {
            let nodes = &mut self.nodes;
            if nodes.is_empty() {
                let mut rest = self.lot.nodes.iter();
                nodes.extend(rest.by_ref().filter_map(|&node| entry(batch, node)).take(choice));
                self.lot.nodes = rest.as_slice();
            }
            let Some(&best) = nodes.peek() else { break };
            let node = best.0.node;
            let skew = batch.transaction.broken_skews(batch.candidate(class), node).next();
            match skew {
                Some(skew) if !batch.counter(skew.counter).topology.is_per_host() => break,
                Some(_) => self.parked.extend(nodes.pop()),
                None => {
                    nodes.pop();
                    if batch.place(class, node) {
                        placed += 1;
                        self.lot.pods -= 1;
                        nodes.extend(entry(batch, node));
                    }
                }
            }
        }
        placed
    }
}

/// Among how many nodes some pods choose at a time. Rules between pods make a class of each job, and
/// thousands of those cannot each score every node.
fn choice(batch: &Batch<'_, '_>, class: usize, pods: u64) -> usize {
    let demand = batch.class(class);
    let is_large = batch.demands.len() * batch.nodes.len() > LARGE_ROUND;
    if is_large
        && demand.strategy == Strategy::Pack
        && !demand.is_plain()
        && !demand.has_preferences()
    {
        return (pods.saturating_mul(2) as usize).max(ENOUGH_CHOICE);
    }
    usize::MAX
}
