//! What the planner knows of the nodes, as arrays. A pod's start or end updates one row. A change to a node itself is
//! rare, and rebuilds the whole node index.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cache::{Cache, NodeState};
use index_vec::IndexVec;
use model::{Node, NodeId, NodeRules, Operator, Policy, Resources, Text};
use rustc_hash::FxHashMap;

use super::room::{Need, RoomTree};
use crate::collections::IndexSet;
use crate::rules::inter_pod::topology::{Division, Topology};
use crate::rules::node::{self, affinity, retiring};

/// The column that stands for every resource that no node offers.
pub const UNOFFERED: usize = 0;
/// How many resources that no waiting pod requests get a column. They only affect scores, so the rest are left out.
const MOST_UNASKED_RESOURCES: usize = 16;
const MOST_TOPOLOGIES: usize = 64;

#[derive(Default)]
pub struct Resource {
    pub name: Text,
    pub weight: f64,
    /// The most that any node has allocatable.
    pub largest: f64,
    pub is_device: bool,
}

/// What waiting jobs have asked about the nodes.
#[derive(Clone, Default)]
pub struct Interests {
    pub label_keys: BTreeSet<Text>,
    pub resources: BTreeSet<Text>,
}

#[derive(Clone, Copy, Default)]
pub struct NodeFacts {
    /// Nodes of one profile agree in all that node rules look at, their names aside. `None` for an
    /// id that has no node.
    pub profile: Option<u32>,
    pub has_exclusions: bool,
    pub is_going: bool,
    /// Some reservation of the config selects the node.
    pub is_reserved: bool,
    pub is_removal_candidate: bool,
    is_unreadable: bool,
}

pub struct NodeIndex {
    /// The resource of each column.
    pub resources: Vec<Resource>,
    pub room: RoomTree,
    pub facts: IndexVec<NodeId, NodeFacts>,
    pub profile_count: usize,
    pub node_count: usize,
    pub has_removal_candidates: bool,
    /// The label keys that tell profiles apart.
    label_keys: BTreeSet<Text>,
    /// The resources that nodes offer and that have no column.
    left_out: BTreeSet<Text>,
    by_hostname: OnceCell<FxHashMap<Text, Vec<NodeId>>>,
    topologies: RefCell<BTreeMap<Division, Arc<Topology>>>,
}

impl NodeIndex {
    pub fn new(cache: &Cache, policy: &Policy, interests: &Interests) -> Self {
        let (resources, left_out) = columns(cache, policy, &interests.resources);
        let states = cache.node_states();
        let rows = states.iter().flat_map(|state| row(&resources, state)).collect();
        let mut profiles = IndexSet::default();
        let facts = states.iter().map(|state| {
            let Some(node) = &state.node else { return NodeFacts::default() };
            let labels: Vec<_> =
                interests.label_keys.iter().map(|key| node.labels.get(key)).collect();
            let has_hostname = node.labels.get(Node::HOSTNAME).is_some();
            let conditions = (
                node.unschedulable,
                node.readiness,
                &node.pressures,
                &node.features,
                state.is_unreadable(),
            );
            let profile = profiles.insert_full((labels, has_hostname, &node.taints, conditions)).0;
            NodeFacts {
                profile: Some(profile as u32),
                has_exclusions: !state.backoff.exclusions.is_empty(),
                is_going: retiring::is_going(node),
                is_reserved: policy.reservations.iter().any(|one| one.nodes.matches(&node.labels)),
                is_removal_candidate: retiring::is_candidate(node),
                is_unreadable: state.is_unreadable(),
            }
        });
        let facts: IndexVec<NodeId, NodeFacts> = facts.collect();
        Self {
            room: RoomTree::new(resources.len(), rows),
            resources,
            profile_count: profiles.len(),
            node_count: facts.iter().filter(|facts| facts.profile.is_some()).count(),
            has_removal_candidates: facts.iter().any(|facts| facts.is_removal_candidate),
            facts,
            label_keys: interests.label_keys.clone(),
            left_out,
            by_hostname: OnceCell::new(),
            topologies: RefCell::default(),
        }
    }

    /// Updates the free room of a node. Returns false if the node index must be rebuilt instead.
    pub fn refresh(&mut self, id: NodeId, state: &NodeState) -> bool {
        self.room.set(id, &Vec::from_iter(row(&self.resources, state)));
        state.node.is_none()
            || self.facts.get(id).is_some_and(|facts| facts.is_unreadable == state.is_unreadable())
    }

    /// Drops the topologies that read these changed node label keys. Returns false if the node index must be rebuilt.
    pub fn relabel(&mut self, keys: &[Text]) -> bool {
        self.topologies.get_mut().retain(|division, _| !keys.iter().any(|key| division.reads(key)));
        !keys.iter().any(|key| key == Node::HOSTNAME || self.label_keys.contains(key))
    }

    pub fn serves(&self, interests: &Interests) -> bool {
        interests.label_keys.is_subset(&self.label_keys)
            && interests.resources.is_disjoint(&self.left_out)
    }

    /// Whether some rules treat all nodes of a profile alike, but for those that they name.
    pub fn has_profiles_for(&self, rules: &NodeRules) -> bool {
        profile_keys(rules).all(|key| self.label_keys.contains(key))
    }

    /// The nodes that some rules name, by name or by hostname.
    pub fn named_by(&self, cache: &Cache, rules: &NodeRules) -> Vec<NodeId> {
        let by_hostname = || {
            let mut ids = FxHashMap::<Text, Vec<NodeId>>::default();
            for (id, state) in cache.node_states().iter_enumerated() {
                if let Some(name) =
                    state.node.as_ref().and_then(|node| node.labels.get(Node::HOSTNAME))
                {
                    ids.entry(name.clone()).or_default().push(id);
                }
            }
            ids
        };
        let on_hostname = affinity::on_labels(rules).filter(|one| one.key == Node::HOSTNAME);
        let hostnames = on_hostname.flat_map(|one| &one.values);
        let labelled =
            hostnames.filter_map(|name| self.by_hostname.get_or_init(by_hostname).get(name));
        let names = affinity::on_fields(rules).flat_map(|one| &one.values);
        let named = labelled.flatten().copied().chain(names.filter_map(|name| cache.node_id(name)));
        named.filter(|&id| self.exists(id)).collect()
    }

    pub fn exists(&self, node: NodeId) -> bool {
        self.facts.get(node).is_some_and(|facts| facts.profile.is_some())
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.facts.indices().filter(|&id| self.exists(id))
    }

    pub fn column(&self, resource: &str) -> Option<usize> {
        self.resources.iter().position(|other| other.name == resource)
    }

    /// Turns requests into columns and amounts, in the order of the requests.
    pub fn needs(&self, requests: &Resources) -> Vec<Need> {
        requests
            .iter()
            .map(|(name, amount)| (self.column(name).unwrap_or(UNOFFERED), amount))
            .collect()
    }

    pub fn topology(&self, cache: &Cache, division: Division) -> Arc<Topology> {
        let mut topologies = self.topologies.borrow_mut();
        if topologies.len() >= MOST_TOPOLOGIES && !topologies.contains_key(&division) {
            topologies.pop_last();
        }
        topologies
            .entry(division)
            .or_insert_with_key(|division| Arc::new(Topology::new(cache, division)))
            .clone()
    }
}

/// The label keys that profiles must tell apart for some rules. A hostname would give each node a
/// profile of its own, so the nodes that a rule lists by it are exceptions instead.
pub fn profile_keys(rules: &NodeRules) -> impl Iterator<Item = &str> {
    let compares_hostname = affinity::on_labels(rules).any(|one| {
        one.key == Node::HOSTNAME && matches!(one.operator, Operator::Gt | Operator::Lt)
    });
    node::label_keys(rules).filter(move |&key| key != Node::HOSTNAME || compares_hostname)
}

fn row<'a>(resources: &'a [Resource], state: &'a NodeState) -> impl Iterator<Item = u64> + 'a {
    resources.iter().map(|resource| state.free(&resource.name))
}

/// The resources that get a column, and the names of the offered resources that get none.
fn columns(
    cache: &Cache,
    policy: &Policy,
    asked: &BTreeSet<Text>,
) -> (Vec<Resource>, BTreeSet<Text>) {
    let mut offered = BTreeMap::<&Text, u64>::new();
    for (name, amount) in cache.nodes().flat_map(|(node, _)| node.allocatable.iter()) {
        let largest = offered.entry(name).or_default();
        *largest = amount.max(*largest);
    }
    let unasked = offered.keys().filter(|&&name| !asked.contains(name));
    let left_out: BTreeSet<Text> =
        unasked.skip(MOST_UNASKED_RESOURCES).map(|&name| name.clone()).collect();
    let kept = offered.into_iter().filter(|(name, _)| !left_out.contains(*name));
    let resources = kept.map(|(name, largest)| Resource {
        name: name.clone(),
        weight: policy.weights.get(name).map_or(1.0, |&weight| weight.into()),
        largest: largest as f64,
        is_device: Resources::is_extended(name),
    });
    (std::iter::once(Resource::default()).chain(resources).collect(), left_out)
}
