//! Counts the nodes by what keeps a pod off them.

use std::collections::BTreeMap;

use model::{Cause, NodeId, Reason, Text};

use super::sorted_room::{Alike, SortedRoom};
use crate::rules::node;
use crate::state::class::{Candidate, Class};
use crate::state::transaction::Transaction;

/// The nodes that a topology constraint leaves to a pod.
pub struct Confinement {
    pub key: Text,
    /// The nodes of the allowed domains, sorted.
    pub nodes: Vec<NodeId>,
}

impl Confinement {
    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.binary_search(&node).is_ok()
    }
}

/// Counts the nodes by what keeps a pod off them. `taken` has the nodes of the members of its gang that fit, sorted.
pub fn count(
    transaction: &Transaction<'_>,
    room: &SortedRoom,
    candidate: Candidate<'_>,
    confinement: Option<&Confinement>,
    taken: &[NodeId],
) -> Reason {
    let (snapshot, class) = (transaction.snapshot, candidate.class);
    // One node can stand for others only where they lack room, and a cap counts on all of them or on none.
    let has_local_cap =
        snapshot.queues.caps(candidate.queue).any(|(_, quota, _)| quota.nodes.is_some());
    let apart = match confinement {
        Some(confinement) => confinement.nodes.clone(),
        None if has_local_cap => snapshot.nodes.ids().collect(),
        None => transaction.nodes_covering(&class.needs).collect(),
    };
    let mut causes = BTreeMap::<Cause, usize>::new();
    for Alike { sample, nodes, short } in room.divide(transaction, class, apart.into_iter()) {
        let is_taken =
            || taken.binary_search(&sample).is_ok() && is_large_enough(transaction, class, sample);
        let cause = cause(transaction, candidate, confinement, sample);
        match cause.or_else(|| is_taken().then_some(Cause::TakenByGang)) {
            Some(cause) => *causes.entry(cause).or_default() += nodes,
            None => {
                let lacking =
                    class.shape.requests.iter().zip(short).filter(|&(_, nodes)| nodes > 0);
                for ((name, _), nodes) in lacking {
                    *causes.entry(Cause::Insufficient(name.clone())).or_default() += nodes;
                }
            }
        }
    }
    Reason::NoNode { nodes: snapshot.nodes.node_count, causes }
}

/// What keeps a pod off a node. `None` if the node only lacks resources.
fn cause(
    transaction: &Transaction<'_>,
    candidate: Candidate<'_>,
    confinement: Option<&Confinement>,
    node: NodeId,
) -> Option<Cause> {
    let (snapshot, class) = (transaction.snapshot, candidate.class);
    if !class.filter.admits(node) {
        return node::objection(
            &class.shape.node_rules,
            snapshot.node(node)?,
            snapshot.state(node),
        );
    }
    let outside = confinement.filter(|confinement| !confinement.contains(node));
    let unused = transaction.unused(node);
    let is_withheld = || {
        class.shape.requests.iter().zip(&class.needs).all(|((name, _), &(column, amount))| {
            amount <= unused(column).saturating_add(transaction.withheld(node, name))
        })
    };
    (transaction.exclusion(class, node))
        .or_else(|| Some(Cause::OutsideDomain(outside?.key.clone())))
        .or_else(|| transaction.objection(candidate, node))
        // If the pod fits the node now and breaks no rule, only room reserved in a later stage keeps it off.
        .or_else(|| match class.needs.iter().all(|&(column, amount)| amount <= unused(column)) {
            true => transaction.rule_objection(class, node).or(Some(Cause::Held)),
            false => {
                // What comes free of a held resource goes to the job that holds it.
                let is_held = |&(column, amount): &(usize, u64)| {
                    amount > unused(column) && transaction.holds(node, column)
                };
                let is_draining =
                    class.needs.iter().any(is_held) && is_large_enough(transaction, class, node);
                (is_draining || (transaction.is_withholding(node) && is_withheld()))
                    .then_some(Cause::Held)
            }
        })
}

fn is_large_enough(transaction: &Transaction<'_>, class: &Class<'_>, node: NodeId) -> bool {
    let state = transaction.snapshot.state(node);
    class.shape.requests.iter().all(|(name, amount)| amount <= state.allocatable(name))
}
