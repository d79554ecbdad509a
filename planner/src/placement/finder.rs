//! Places pods greedily, one at a time, where the flow has no hint for them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use model::NodeId;

use super::score::{self, Score};
use crate::state::class::Candidate;
use crate::state::transaction::Transaction;

const MOST_KEPT: usize = 1024;

/// A node, with a tier that outranks its score.
pub type Tiered = (u32, NodeId);

/// Remembers the best few nodes for one kind of pod, and looks at all again when those are full.
pub struct Finder {
    best: BinaryHeap<Reverse<(u32, Score)>>,
    keeps: usize,
}

impl Finder {
    pub fn new(pods: u64) -> Self {
        Self { best: BinaryHeap::new(), keeps: pods.clamp(8, MOST_KEPT as u64) as usize }
    }

    /// Assumes a pod on the best node. `nodes` is called only if none of the remembered nodes takes the pod.
    pub fn place<'a, N: IntoIterator<Item = Tiered>>(
        &mut self,
        transaction: &mut Transaction<'a>,
        candidate: Candidate<'a>,
        nodes: impl FnOnce(&Transaction<'a>) -> N,
    ) -> bool {
        if self.place_on_known(transaction, candidate) {
            return true;
        }
        let mut open: Vec<_> = nodes(transaction)
            .into_iter()
            .filter_map(|node| rate(transaction, candidate, node))
            .collect();
        if open.len() > self.keeps {
            open.select_nth_unstable_by_key(self.keeps, |rating| rating.0);
            open.truncate(self.keeps);
            open.shrink_to_fit();
        }
        self.best = open.into();
        // The pod sets of many queues share a finder, so it may place far more pods than it was created for.
        self.keeps = (self.keeps * 2).min(MOST_KEPT);
        self.place_on_known(transaction, candidate)
    }

    fn place_on_known<'a>(
        &mut self,
        transaction: &mut Transaction<'a>,
        candidate: Candidate<'a>,
    ) -> bool {
        while let Some(old @ Reverse((tier, Score { node, .. }))) = self.best.pop() {
            match rate(transaction, candidate, (tier, node)) {
                Some(new) if new.0 > old.0 => self.best.push(new),
                Some(_) if transaction.assume(candidate, node) => {
                    self.best.extend(rate(transaction, candidate, (tier, node)));
                    return true;
                }
                _ => {}
            }
        }
        false
    }
}

fn rate(
    transaction: &Transaction<'_>,
    candidate: Candidate<'_>,
    (tier, node): Tiered,
) -> Option<Reverse<(u32, Score)>> {
    transaction
        .admits(candidate, node)
        .then(|| Reverse((tier, score::lone_score(transaction, candidate, node))))
}
