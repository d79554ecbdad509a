//! Placement hints: the places that the flow found, handed out to whoever's turn it is.

use std::collections::BTreeMap;

use model::NodeId;
use rustc_hash::FxHashMap;

use crate::state::class::{Candidate, Class};
use crate::state::transaction::Transaction;

#[derive(Default)]
pub struct Hints<'a> {
    /// By class: the nodes in the order of the assignment, and how many are used up.
    by_class: FxHashMap<usize, (Vec<NodeId>, usize)>,
    /// By pod set, how many of its pods will have been placed once all its admitted pods are.
    pub admitted: FxHashMap<usize, usize>,
    /// By gang with a topology constraint, the nodes that its members were given before the flow ran.
    pub pinned: BTreeMap<usize, Vec<(Candidate<'a>, NodeId)>>,
}

#[derive(PartialEq)]
pub enum Hinted {
    Placed,
    /// The next hinted node does not take this pod now. The hint is kept, as it may suit another pod or a later try.
    Blocked,
    NoneLeft,
}

impl<'a> Hints<'a> {
    pub fn is_empty(&self) -> bool {
        self.by_class.is_empty()
    }

    pub fn add(&mut self, class: &Class<'_>, node: NodeId) {
        self.by_class.entry(class.id).or_default().0.push(node);
    }

    pub fn follow(
        &mut self,
        transaction: &mut Transaction<'a>,
        candidate: Candidate<'a>,
    ) -> Hinted {
        let Some((nodes, next)) =
            self.by_class.get_mut(&candidate.class.id).filter(|_| candidate.topology.is_none())
        else {
            return Hinted::NoneLeft;
        };
        while let Some(&node) = nodes.get(*next) {
            let is_unsafe =
                candidate.is_in_gang && transaction.snapshot.nodes.facts[node].is_removal_candidate;
            let is_placed = !is_unsafe && transaction.assume(candidate, node);
            if !is_placed
                && transaction.most_room(Candidate { is_in_gang: false, ..candidate }, node) > 0
            {
                return Hinted::Blocked;
            }
            *next += 1;
            if is_placed {
                return Hinted::Placed;
            }
        }
        Hinted::NoneLeft
    }

    /// Runs `attempt`, and restores the hints that it used if it fails. It may only follow the hints of `classes`.
    pub fn attempt<'c>(
        &mut self,
        classes: impl Iterator<Item = &'c Class<'c>>,
        attempt: impl FnOnce(&mut Self) -> bool,
    ) -> bool {
        let before = Vec::from_iter(
            classes.filter_map(|class| Some((class.id, self.by_class.get(&class.id)?.1))),
        );
        let has_succeeded = attempt(self);
        for (class, next) in before.into_iter().filter(|_| !has_succeeded) {
            self.by_class.entry(class).and_modify(|hints| hints.1 = next);
        }
        has_succeeded
    }
}
