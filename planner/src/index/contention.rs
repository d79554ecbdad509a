//! Which kinds of node are sought after.
//!
//! A pod that could run anywhere should leave room for later ones that cannot. What those will ask
//! for is unknown, so the placed pods stand in for them: nodes that agree in the labels that such
//! pods select on are one kind, and a kind is as contended as those pods have filled it.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use cache::Cache;
use index_vec::IndexVec;
use model::{Multiset, Node, NodeId, Pod, Text, Usage};

use crate::collections::{number, sorted};
use crate::timeline::Sign;

pub const LEVELS: u8 = 8;

#[derive(Default)]
pub struct Contention {
    /// How many placed pods select on each label key.
    selected: Multiset<Text>,
    /// By node, what the placed pods that select nodes request.
    per_node: BTreeMap<NodeId, Usage>,
    /// The node label keys by which the nodes were sorted into kinds.
    keys: Vec<Text>,
    kinds: IndexVec<NodeId, usize>,
    /// By kind of node: what the pods that select nodes request there, and what is allocatable.
    sums: Vec<(Usage, Usage)>,
    levels: OnceCell<Vec<u8>>,
}

impl Contention {
    /// How contended a node's kind is, from 0 to below [`LEVELS`]. The level is the kind's rank and not its usage, so
    /// that contention shows from the first pods on.
    pub fn level(&self, node: NodeId) -> u8 {
        self.kinds.get(node).map_or(0, |&kind| self.levels.get_or_init(|| self.rank_kinds())[kind])
    }

    pub fn reads(&self, key: &Text) -> bool {
        self.keys.contains(key)
    }

    pub fn count(&mut self, pod: &Pod, node: NodeId, sign: Sign) {
        if pod.selected_keys().next().is_none() {
            return;
        }
        let keys = pod.selected_keys().filter(|key| *key != Node::HOSTNAME);
        keys.for_each(|key| self.selected.tally(key, sign == Sign::Plus));
        let count = if sign == Sign::Plus { Usage::add } else { Usage::subtract };
        count(self.per_node.entry(node).or_default(), &pod.shape.requests);
        self.kinds
            .get(node)
            .into_iter()
            .for_each(|&kind| count(&mut self.sums[kind].0, &pod.shape.requests));
        self.levels.take();
    }

    pub fn has_new_keys(&self) -> bool {
        self.selected.keys().ne(&self.keys)
    }

    pub fn sort_into_kinds(&mut self, cache: &Cache) {
        self.keys = self.selected.keys().cloned().collect();
        let states = cache.node_states().iter().filter(|_| !self.keys.is_empty());
        self.kinds = number(states.map(|state| {
            state
                .node
                .as_ref()
                .map(|node| Vec::from_iter(self.keys.iter().map(|key| node.labels.get(key))))
        }));
        self.sums = vec![Default::default(); self.kinds.iter().max().map_or(0, |last| last + 1)];
        for (id, &kind) in self.kinds.iter_enumerated() {
            self.per_node.get(&id).into_iter().for_each(|usage| self.sums[kind].0.absorb(usage));
            cache.node_states()[id]
                .node
                .iter()
                .for_each(|node| self.sums[kind].1.add(&node.allocatable));
        }
        self.levels.take();
    }

    fn rank_kinds(&self) -> Vec<u8> {
        let part = |(used, all): &(Usage, Usage)| {
            used.iter().map(|(name, amount)| (amount << 20) / all.get(name).max(1)).max()
        };
        let order = sorted(self.sums.iter().filter(|(_, all)| !all.is_empty()).map(part));
        let level = |sums| {
            let rank = order.partition_point(|other| *other < part(sums));
            (rank * usize::from(LEVELS) / order.len().max(1)) as u8
        };
        self.sums.iter().map(level).collect()
    }
}
