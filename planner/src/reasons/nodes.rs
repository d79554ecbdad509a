//! Counts the nodes by what keeps a pod off them.

use std::collections::BTreeMap;

use model::{Cause, NodeId, Reason};

use crate::rules::node;
use crate::state::class::Candidate;
use crate::state::transaction::Transaction;

/// What one node costs of the budget.
pub const STEPS_PER_NODE: usize = 4;

/// `outside` may rule some nodes out before their room is looked at.
pub fn count(
    transaction: &Transaction<'_>,
    candidate: Candidate<'_>,
    outside: impl Fn(NodeId) -> Option<Cause>,
) -> Reason {
    let (snapshot, class) = (transaction.snapshot, candidate.class);
    snapshot.budget.spend(STEPS_PER_NODE * snapshot.nodes.node_count);
    let (mut causes, mut short) = (BTreeMap::<Cause, usize>::new(), vec![0; class.needs.len()]);
    // By profile, or by node where no profile stands for it: one of its nodes, and how many there are.
    let mut barred = BTreeMap::<_, (NodeId, usize)>::new();
    for node in snapshot.nodes.ids() {
        if !class.filter.admits(node) {
            barred.entry(class.filter.profile(node).ok_or(node)).or_insert((node, 0)).1 += 1;
            continue;
        }
        let unused = transaction.unused(node);
        let needs = || class.shape.requests.iter().zip(&class.needs);
        let fits = class.needs.iter().all(|&(column, amount)| amount <= unused(column));
        let is_withheld = || {
            needs().all(|((name, _), &(column, amount))| {
                amount <= unused(column).saturating_add(transaction.withheld(node, name))
            })
        };
        let cause = transaction
            .exclusion(class, node)
            .or_else(|| outside(node))
            .or_else(|| transaction.objection(candidate, node));
        // A node that would take the pod now can only be kept from it by a later stage.
        let cause = cause.or_else(|| match fits {
            true => transaction.rule_objection(class, node).or(Some(Cause::Held)),
            false => (transaction.is_withholding(node) && is_withheld()).then_some(Cause::Held),
        });
        match cause {
            Some(cause) => *causes.entry(cause).or_default() += 1,
            None => short.iter_mut().zip(&class.needs).for_each(|(nodes, &(column, amount))| {
                *nodes += usize::from(amount > unused(column))
            }),
        }
    }
    for (id, count) in barred.into_values() {
        if let Some(cause) = snapshot
            .node(id)
            .and_then(|node| node::objection(&class.shape.node_rules, node, snapshot.state(id)))
        {
            *causes.entry(cause).or_default() += count;
        }
    }
    let lacking = class.shape.requests.iter().zip(short).filter(|&(_, nodes)| nodes > 0);
    causes.extend(lacking.map(|((name, _), nodes)| (Cause::Insufficient(name.clone()), nodes)));
    Reason::NoNode { nodes: snapshot.nodes.node_count, causes }
}
