//! Counts the nodes that lack a resource without a look at each, since a deep backlog has as many
//! requests as jobs.

use std::cell::OnceCell;

use model::NodeId;

use crate::collections::sorted;
use crate::state::class::Class;
use crate::state::transaction::{Checkpoint, Transaction};

/// The free room of the nodes at a checkpoint. It stays valid while the transaction is not rolled back beyond that.
pub struct SortedRoom {
    checkpoint: Checkpoint,
    width: usize,
    rows: Vec<u64>,
    profiles: Vec<Profile>,
    /// The nodes that have reserved room or a back-off, which no other node can stand for.
    special: Vec<NodeId>,
}

#[derive(Clone)]
struct Profile {
    nodes: Vec<NodeId>,
    /// By column, the free amounts of the profile's nodes, in rising order.
    free: Vec<OnceCell<Vec<u64>>>,
}

/// Some nodes that differ only in their free room.
pub struct Alike {
    pub sample: NodeId,
    pub nodes: usize,
    /// For each need of the class, how many of the nodes lack it.
    pub short: Vec<usize>,
}

impl SortedRoom {
    pub fn new(transaction: &Transaction<'_>) -> Self {
        let nodes = transaction.snapshot.nodes;
        let width = nodes.resources.len();
        let empty = Profile { nodes: Vec::new(), free: vec![OnceCell::new(); width] };
        let (mut profiles, mut rows) = (vec![empty; nodes.profile_count], Vec::new());
        let mut special = Vec::from_iter(transaction.changing_nodes());
        transaction.snapshot.budget.spend(4 * nodes.node_count);
        for (node, facts) in nodes.facts.iter_enumerated() {
            rows.extend_from_slice(transaction.row(node));
            facts.profile.into_iter().for_each(|at| profiles[at as usize].nodes.push(node));
            special.extend(facts.has_exclusions.then_some(node));
        }
        Self { checkpoint: transaction.checkpoint(), width, rows, profiles, special }
    }

    /// Divides all nodes into groups that a class cannot tell apart but by free room. Each node of `apart` is a group
    /// of its own.
    pub fn divide(
        &self,
        transaction: &Transaction<'_>,
        class: &Class<'_>,
        apart: impl Iterator<Item = NodeId>,
    ) -> Vec<Alike> {
        let nodes = transaction.snapshot.nodes;
        let assumed = transaction.assumed(self.checkpoint).map(|(_, node)| node);
        let unprofiled = (!class.filter.has_profiles()).then(|| nodes.ids()).into_iter().flatten();
        let listed = self.special.iter().chain(&class.filter.named).copied();
        let apart = apart.chain(assumed).chain(unprofiled).chain(listed);
        let apart = sorted(apart.filter(|&node| nodes.exists(node)));
        transaction.snapshot.budget.spend(4 * (apart.len() + self.profiles.len()));

        let whole = |profile: &Profile| {
            let sample = *profile.nodes.iter().find(|node| apart.binary_search(node).is_err())?;
            let short = class.needs.iter().map(|&(column, amount)| {
                self.sorted(profile, column).partition_point(|&free| free < amount)
            });
            Some(Alike { sample, nodes: profile.nodes.len(), short: short.collect() })
        };
        let mut rest = Vec::from_iter(self.profiles.iter().map(whole));
        for &node in &apart {
            let profile = nodes.facts[node].profile.and_then(|at| rest[at as usize].as_mut());
            let Some(alike) = profile else { continue };
            alike.nodes -= 1;
            for (short, &(column, amount)) in alike.short.iter_mut().zip(&class.needs) {
                *short -= usize::from(self.free(node, column) < amount);
            }
        }
        let alone = |sample| {
            let unused = transaction.unused(sample);
            let short =
                class.needs.iter().map(|&(column, amount)| (unused(column) < amount).into());
            Alike { sample, nodes: 1, short: short.collect() }
        };
        rest.into_iter().flatten().chain(apart.into_iter().map(alone)).collect()
    }

    fn free(&self, node: NodeId, column: usize) -> u64 {
        self.rows[node.index() * self.width + column]
    }

    fn sorted<'p>(&self, profile: &'p Profile, column: usize) -> &'p [u64] {
        profile.free[column].get_or_init(|| {
            let mut free =
                Vec::from_iter(profile.nodes.iter().map(|&node| self.free(node, column)));
            free.sort_unstable();
            free
        })
    }
}
