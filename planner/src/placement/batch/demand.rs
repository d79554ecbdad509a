//! A batch: the pods that are to be placed together, and the nodes that have room for any of them.
//!
//! Classes are known by their place in the batch, the highest priority first.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use model::{DeviceClass, NodeId, Pod};

use super::groups::group_nodes;
use crate::collections::sorted;
use crate::index::queues::ROOT;
use crate::rules::inter_pod::Preference;
use crate::rules::inter_pod::counter::{Counter, CounterId};
use crate::state::class::{Candidate, Class};
use crate::state::snapshot::Snapshot;
use crate::state::transaction::{Checkpoint, Operation, Transaction};
use crate::timeline::End;

/// The worth of an average pod.
pub const POD_WORTH: u64 = 1 << 12;

pub struct Demand<'a> {
    pub class: &'a Class<'a>,
    /// The pods to place, the oldest first.
    pub pods: Vec<&'a Arc<Pod>>,
}

pub struct Batch<'t, 'a> {
    pub transaction: &'t mut Transaction<'a>,
    pub snapshot: &'a Snapshot<'a>,
    pub demands: Vec<Demand<'a>>,
    /// The nodes that may have room for a pod of the batch, sorted.
    pub nodes: Vec<NodeId>,
    /// The group of each of `nodes`. Nodes of one group differ only in their room and in rules per host.
    pub groups: Vec<usize>,
    /// Whether some class prefers one of the batch's nodes to another.
    pub has_preferences: bool,
    /// Whether [`Batch::penalty`] heeds preferences.
    pub heeds_preferences: bool,
    /// By class, what placing one pod gains: half for being a pod, half for its size.
    pub worths: Vec<u64>,
    left: Vec<u64>,
}

impl<'t, 'a> Batch<'t, 'a> {
    pub fn new(transaction: &'t mut Transaction<'a>, mut demands: Vec<Demand<'a>>) -> Self {
        let snapshot = transaction.snapshot;
        demands.sort_by_key(|demand| std::cmp::Reverse(demand.class.priority));
        let least = (0..snapshot.nodes.resources.len()).map(|column| {
            (column, demands.iter().map(|demand| demand.class.need(column)).min().unwrap_or(0))
        });
        let least = Vec::from_iter(least.filter(|&(_, amount)| amount > 0));
        let nodes =
            sorted(transaction.nodes_covering(&least).filter(|&node| snapshot.nodes.exists(node)));
        let classes = Vec::from_iter(demands.iter().map(|demand| demand.class));
        let groups = group_nodes(transaction, &classes, &nodes);
        let mut batch = Self {
            nodes,
            left: demands.iter().map(|demand| demand.pods.len() as u64).collect(),
            worths: vec![POD_WORTH; demands.len()],
            groups: groups.of_nodes,
            has_preferences: groups.differ_in_penalty
                || classes.iter().any(|class| class.has_preferences()),
            heeds_preferences: true,
            transaction,
            snapshot,
            demands,
        };
        batch.appraise();
        batch
    }

    pub fn class(&self, class: usize) -> &'a Class<'a> {
        self.demands[class].class
    }

    pub fn needs_devices(&self, class: usize) -> bool {
        let (class, resources) = (self.class(class), &self.snapshot.nodes.resources);
        !class.devices.is_empty()
            || (0..self.width()).any(|at| resources[at].is_device && class.need(at) > 0)
    }

    pub fn width(&self) -> usize {
        self.snapshot.nodes.resources.len()
    }

    /// How many pods of a class are not placed.
    pub fn left(&self, class: usize) -> u64 {
        self.left[class]
    }

    pub fn placed(&self, class: usize) -> u64 {
        self.demands[class].pods.len() as u64 - self.left[class]
    }

    pub fn free(&self, node: NodeId) -> &[u64] {
        self.transaction.row(node)
    }

    pub fn counter(&self, id: CounterId) -> &Counter {
        &self.transaction.counters()[id]
    }

    /// The candidate for a pod of a class. It has no queue and no gang, since admission has seen to caps and gangs.
    pub fn candidate(&self, set: usize) -> Candidate<'a> {
        Candidate {
            class: self.class(set),
            queue: ROOT,
            is_in_gang: false,
            ends: End::Unknown,
            topology: None,
            set,
        }
    }

    /// Whether a node takes a pod of a class, but for a skew that other placements could even out.
    pub fn is_open(&self, class: usize, node: NodeId) -> bool {
        self.transaction.is_open(self.candidate(class), node)
    }

    /// At most how many pods of a class a node could take, spread aside.
    pub fn room(&self, class: usize, node: NodeId) -> u64 {
        self.transaction
            .room(self.candidate(class), node)
            .min(self.demands[class].pods.len() as u64)
    }

    /// How little a class likes a node, in points, by its node rules and the preferences that `counts` picks.
    pub fn penalty(&self, class: usize, node: NodeId, counts: impl Fn(&Preference) -> bool) -> i64 {
        match self.heeds_preferences {
            true => self.transaction.penalty(self.class(class), node, counts),
            false => self.transaction.shunning(self.class(class), node),
        }
    }

    /// Places one more pod of a class, if everything allows it.
    pub fn place(&mut self, class: usize, node: NodeId) -> bool {
        let is_placed =
            self.left[class] > 0 && self.transaction.assume(self.candidate(class), node);
        self.left[class] -= u64::from(is_placed);
        is_placed
    }

    /// Takes out a pod of a plain class.
    pub fn release(&mut self, class: usize, node: NodeId) {
        self.transaction.release(self.candidate(class), node);
        self.left[class] += 1;
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.transaction.checkpoint()
    }

    pub fn rollback(&mut self, checkpoint: Checkpoint) {
        for (operation, _) in self.transaction.since(checkpoint) {
            match operation {
                Operation::Assume(candidate, _) => {
                    self.left[candidate.set] = self.left[candidate.set].wrapping_add(1)
                }
                Operation::Release(candidate, _) => {
                    self.left[candidate.set] = self.left[candidate.set].wrapping_sub(1)
                }
                _ => {}
            }
        }
        self.transaction.rollback(checkpoint);
    }

    /// The class and the node of each pod that was placed since a checkpoint and still is, in order.
    pub fn placements(&self, checkpoint: Checkpoint) -> Vec<(usize, NodeId)> {
        let mut released = BTreeMap::<_, usize>::new();
        for (operation, _) in self.transaction.since(checkpoint) {
            if let Operation::Release(candidate, node) = operation {
                *released.entry((candidate.set, *node)).or_default() += 1;
            }
        }
        let mut is_released = |placement: &_| {
            released.get_mut(placement).filter(|pods| **pods > 0).map(|pods| *pods -= 1).is_some()
        };
        self.transaction
            .assumed(checkpoint)
            .map(|(candidate, node)| (candidate.set, node))
            .filter(|one| !is_released(one))
            .collect()
    }

    /// The classes of each priority, the highest first.
    pub fn ranks(&self) -> Vec<Range<usize>> {
        let mut start = 0;
        let ranks =
            self.demands.chunk_by(|a, b| a.class.priority == b.class.priority).map(|rank| {
                start += rank.len();
                start - rank.len()..start
            });
        ranks.collect()
    }

    /// By resource, what some pods request divided by the room that there is.
    pub fn pressures(&self, pods: impl Iterator<Item = (usize, u64)>, room: &[f64]) -> Vec<f64> {
        let mut pressures = vec![0.0; self.width()];
        for (class, count) in pods {
            for &(column, amount) in &self.class(class).needs {
                pressures[column] += count as f64 * amount as f64 / room[column].max(1.0);
            }
        }
        pressures
    }

    /// Works out the `worths`. Sizes are compared among the classes whose scarcest resource is the same.
    fn appraise(&mut self) {
        let column = |at: usize| self.nodes.iter().map(|&node| self.free(node)[at] as f64).sum();
        let room: Vec<f64> = (0..self.width()).map(column).collect();
        let pressures = self.pressures(self.left.iter().copied().enumerate(), &room);
        let mut totals = vec![(0.0, 0.0); self.width()];
        for Demand { class, pods } in &self.demands {
            let unit = class.scarcest(&pressures);
            totals[unit].0 += pods.len() as f64;
            totals[unit].1 += pods.len() as f64 * class.need(unit) as f64;
        }
        for (Demand { class, .. }, worth) in self.demands.iter().zip(&mut self.worths) {
            let unit = class.scarcest(&pressures);
            let size = class.need(unit) as f64 * totals[unit].0 / totals[unit].1.max(1.0);
            // A share is worth its size, as far as such shares can fill a device: a flow does not see the gaps.
            let (need, whole) = (class.need(unit).max(1), DeviceClass::WHOLE);
            let filled =
                if need < whole { (whole - whole % need) as f64 / whole as f64 } else { 1.0 };
            let part =
                if self.snapshot.is_shareable(unit) { size * filled } else { (1.0 + size) / 2.0 };
            *worth = (POD_WORTH as f64 * part).round().max(1.0) as u64;
        }
    }
}
