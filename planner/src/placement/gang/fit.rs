//! Fits some members onto some nodes: greedily, and where that fails by search.

use std::collections::BTreeMap;

use model::NodeId;

use crate::collections::sorted;
use crate::job::{Job, Part, hardest_first};
use crate::placement::finder::{Finder, Tiered};
use crate::state::class::Candidate;
use crate::state::transaction::Transaction;

/// How often the part that found no room is moved to the front.
const MOST_ORDERS: usize = 4;
const MOST_SEARCHED_MEMBERS: u64 = 64;
/// How many nodes the backtracking search may look at.
const SEARCH_BUDGET: usize = 50_000;

/// The nodes that have the resources for some member, in order. `None` if they surely hold too few.
pub fn open_nodes<'a>(transaction: &Transaction<'a>, job: &Job<'a>) -> Option<Vec<NodeId>> {
    let (mut nodes, mut members) = (Vec::new(), 0);
    for (candidate, pods) in by_class(&job.parts) {
        let first = nodes.len();
        nodes.extend(transaction.nodes_with_room(candidate));
        let mut room = 0;
        for &node in &nodes[first..] {
            room += transaction.most_room(candidate, node);
            if room >= pods {
                break;
            }
        }
        members += room.min(pods);
    }
    (members >= job.missing.pods.into()).then(|| sorted(nodes))
}

/// One candidate for each class among some parts, with the number of its pods.
pub fn by_class<'a>(parts: &[Part<'a>]) -> impl Iterator<Item = (Candidate<'a>, u64)> + use<'a> {
    let mut classes = BTreeMap::new();
    parts
        .iter()
        .for_each(|part| classes.entry(part.class()).or_insert((part.candidate, 0)).1 += part.pods);
    classes.into_values()
}

/// At most how many pods of a part some nodes could take.
pub fn room(transaction: &Transaction<'_>, part: &Part<'_>, nodes: &[NodeId]) -> u64 {
    nodes.iter().map(|&node| transaction.most_room(part.candidate, node)).sum()
}

/// Assumes all pods of `parts` on some of `nodes`. If they do not all fit, it leaves the transaction as it was.
pub fn place_all<'a>(
    transaction: &mut Transaction<'a>,
    parts: &[Part<'a>],
    nodes: &[Tiered],
) -> bool {
    let mut order = parts.to_vec();
    hardest_first(&mut order);
    let members = order.clone();
    for _ in 0..MOST_ORDERS {
        let mut rest = order.clone();
        let is_placed = transaction.attempt(|transaction| {
            sweep(transaction, &mut rest, nodes);
            rest.iter().all(|part| part.pods == 0)
        });
        match rest.iter().position(|part| part.pods > 0) {
            _ if is_placed => return true,
            Some(stuck @ 1..) => order[..=stuck].rotate_right(1),
            _ => break,
        }
    }
    // Like pods without rules between them fit greedily if they fit at all.
    let are_plain = parts.iter().all(|part| part.class().is_plain());
    if (are_plain && parts.len() == 1)
        || parts.iter().map(|part| part.pods).sum::<u64>() > MOST_SEARCHED_MEMBERS
    {
        return false;
    }
    let members =
        members.iter().flat_map(|part| std::iter::repeat_n(part.candidate, part.pods as usize));
    let is_useful =
        |&node: &NodeId| parts.iter().any(|part| transaction.most_room(part.candidate, node) > 0);
    let nodes = sorted(nodes.iter().map(|&(_, node)| node).filter(is_useful));
    let is_capped =
        parts.iter().any(|part| transaction.snapshot.queues.is_capped(part.candidate.queue));
    let symmetric = (are_plain && !is_capped).then_some(parts);
    Search { nodes, symmetric, budget: SEARCH_BUDGET }.place(
        transaction,
        &Vec::from_iter(members),
        0,
    )
}

/// Assumes as many pods of each part as fit, and subtracts them from the part.
pub fn sweep<'a>(transaction: &mut Transaction<'a>, parts: &mut [Part<'a>], nodes: &[Tiered]) {
    let mut is_first = true;
    loop {
        let checkpoint = transaction.checkpoint();
        // Only a pod that follows others can gain from their placements.
        for part in parts.iter_mut().filter(|part| is_first || part.key.shape.follows_others()) {
            let mut finder = Finder::new(part.pods);
            while part.pods > 0
                && finder.place(transaction, part.candidate, |_| nodes.iter().copied())
            {
                part.pods -= 1;
            }
        }
        if transaction.checkpoint() == checkpoint {
            return;
        }
        is_first = false;
    }
}

/// Backtracking over all ways, within a budget.
struct Search<'s, 'a> {
    nodes: Vec<NodeId>,
    /// The parts, if two nodes that have the same room for each of them are interchangeable.
    symmetric: Option<&'s [Part<'a>]>,
    budget: usize,
}

impl<'a> Search<'_, 'a> {
    fn place(
        &mut self,
        transaction: &mut Transaction<'a>,
        members: &[Candidate<'a>],
        first: usize,
    ) -> bool {
        let Some((&member, rest)) = members.split_first() else { return true };
        // Like members are placed in the order of the nodes, unless their own order matters.
        let is_repeated = rest.first() == Some(&member) && !member.class.shape.follows_others();
        let mut tried = Vec::new();
        for index in first..self.nodes.len() {
            let node = self.nodes[index];
            let Some(budget) = self.budget.checked_sub(1) else { return false };
            self.budget = budget;
            if !transaction.admits(member, node) {
                continue;
            }
            if let Some(parts) = self.symmetric {
                let free =
                    (0..transaction.snapshot.nodes.resources.len()).map(transaction.free(node));
                let kind =
                    Vec::from_iter(free.chain(
                        parts.iter().map(|part| transaction.most_room(part.candidate, node)),
                    ));
                if tried.contains(&kind) {
                    continue;
                }
                tried.push(kind);
            }
            let next = if is_repeated { index } else { 0 };
            if transaction.attempt(|transaction| {
                transaction.assume(member, node) && self.place(transaction, rest, next)
            }) {
                return true;
            }
        }
        false
    }
}
