//! The verdict of one set of node rules on each node. It is worked out once for each profile.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use cache::Cache;
use model::{NodeId, NodeRules, Quota, Text};

use crate::collections::sorted;
use crate::index::nodes::NodeIndex;
use crate::rules::node;

const UNKNOWN: u16 = u16::MAX;
const BARRED: u16 = u16::MAX - 1;

pub struct NodeFilter<'a> {
    cache: &'a Cache,
    nodes: &'a NodeIndex,
    rules: &'a NodeRules,
    /// The cached penalty for each profile. Empty if the profiles do not tell apart the labels that the rules read.
    by_profile: Vec<Cell<u16>>,
    /// The nodes that the rules name, and so may treat unlike the rest of their profile. In order.
    pub named: Vec<NodeId>,
    /// The rules bar every node that is not in `named`.
    pub admits_only_named: bool,
    /// By the node label of a quota, whether every node that the rules allow has it.
    confinements: RefCell<BTreeMap<Option<(Text, Text)>, bool>>,
}

impl<'a> NodeFilter<'a> {
    pub fn new(cache: &'a Cache, nodes: &'a NodeIndex, rules: &'a NodeRules) -> Self {
        let profiles = if nodes.has_profiles_for(rules) { nodes.profile_count } else { 0 };
        let (by_profile, named) =
            (vec![Cell::new(UNKNOWN); profiles], sorted(nodes.named_by(cache, rules)));
        Self {
            cache,
            nodes,
            rules,
            by_profile,
            named,
            admits_only_named: node::affinity::lists_its_nodes(rules),
            confinements: RefCell::default(),
        }
    }

    /// Whether the rules treat the nodes of a profile alike, but for those that they name.
    pub fn has_profiles(&self) -> bool {
        !self.by_profile.is_empty()
    }

    /// The profile that stands for a node under these rules. `None` if it must be judged on its own.
    fn profile(&self, node: NodeId) -> Option<usize> {
        let profile = self.nodes.facts.get(node)?.profile? as usize;
        (profile < self.by_profile.len() && self.named.binary_search(&node).is_err())
            .then_some(profile)
    }

    /// How little the rules like a node, in points. `None` if they bar it.
    pub fn penalty(&self, node: NodeId) -> Option<i64> {
        let penalty = match self.profile(node).map(|profile| &self.by_profile[profile]) {
            Some(known) if known.get() != UNKNOWN => known.get(),
            Some(unknown) => {
                unknown.set(self.judge(node));
                unknown.get()
            }
            None => self.judge(node),
        };
        (penalty != BARRED).then_some(penalty.into())
    }

    /// The [penalty](Self::penalty) of the nodes in `node`'s profile that the rules do not name.
    pub fn penalty_of_profile(&self, node: NodeId) -> Option<i64> {
        if self.named.binary_search(&node).is_err() {
            return self.penalty(node);
        }
        let profile = self.nodes.facts[node].profile;
        let is_unnamed_peer = |&other: &NodeId| {
            self.nodes.facts[other].profile == profile && self.named.binary_search(&other).is_err()
        };
        self.penalty(self.nodes.ids().find(is_unnamed_peer)?)
    }

    pub fn admits(&self, node: NodeId) -> bool {
        self.penalty(node).is_some()
    }

    /// Whether the rules allow at least one node, and a quota counts on every node that they allow.
    pub fn is_confined_to(&self, quota: &Quota) -> bool {
        *self.confinements.borrow_mut().entry(quota.nodes.clone()).or_insert_with(|| {
            let mut open = self.nodes.ids().filter(|&node| self.admits(node)).peekable();
            open.peek().is_some()
                && open.all(|node| quota.counts_on(self.cache.node_states()[node].node.as_ref()))
        })
    }

    fn judge(&self, id: NodeId) -> u16 {
        let state = &self.cache.node_states()[id];
        let open =
            state.node.as_ref().filter(|node| node::objection(self.rules, node, state).is_none());
        open.map_or(BARRED, |node| {
            node::penalty(self.rules, node).min(i64::from(BARRED - 1)) as u16
        })
    }
}
