//! Divisions of the nodes into domains.

use cache::Cache;
use index_vec::IndexVec;
use model::{Node, NodeId, NodeRules, Text};

use crate::collections::IndexSet;
use crate::rules::node::{affinity, taints};

index_vec::define_index_type! {
    pub struct DomainId = u32;
}

/// How to divide the nodes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Division {
    Hosts,
    /// Nodes that agree in these labels form a domain. A node that lacks one of them is in no domain.
    Labels(Vec<Text>),
    /// Nodes of the scope that agree in one label form a domain.
    Scoped(Text, Box<Scope>),
}

/// The nodes that have some labels and pass some node rules.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Scope {
    pub keys: Vec<Text>,
    pub affinity: Option<NodeRules>,
    pub taints: Option<NodeRules>,
}

impl Division {
    pub fn by(key: &Text) -> Self {
        Self::Labels(vec![key.clone()])
    }

    pub fn reads(&self, key: &Text) -> bool {
        match self {
            Self::Hosts => false,
            Self::Labels(keys) => keys.contains(key),
            Self::Scoped(_, scope) => {
                let mut selected = scope.affinity.iter().flat_map(affinity::label_keys);
                scope.keys.contains(key) || selected.any(|other| other == key)
            }
        }
    }

    fn values<'a>(&self, node: &'a Node) -> Option<Vec<&'a Text>> {
        match self {
            Self::Hosts => Some(vec![&node.name]),
            Self::Labels(keys) => keys.iter().map(|key| node.labels.get(key)).collect(),
            Self::Scoped(key, scope) => {
                Some(vec![node.labels.get(key).filter(|_| scope.contains(node))?])
            }
        }
    }
}

impl Scope {
    fn contains(&self, node: &Node) -> bool {
        self.keys.iter().all(|key| node.labels.get(key).is_some())
            && self.affinity.as_ref().is_none_or(|rules| affinity::check(rules, node).is_none())
            && self.taints.as_ref().is_none_or(|rules| taints::check(rules, node).is_none())
    }
}

pub struct Topology {
    domains: IndexVec<NodeId, Option<DomainId>>,
    /// The nodes that are in a domain, by domain and then by id.
    nodes: Vec<NodeId>,
    /// Where each domain ends in `nodes`.
    ends: IndexVec<DomainId, usize>,
}

impl Topology {
    pub fn new(cache: &Cache, division: &Division) -> Self {
        let mut values = IndexSet::default();
        let domains = cache.node_states().iter().map(|state| {
            Some(DomainId::new(values.insert_full(division.values(state.node.as_ref()?)?).0))
        });
        let domains: IndexVec<NodeId, _> = domains.collect();
        let mut nodes: Vec<_> = domains.indices().filter(|&node| domains[node].is_some()).collect();
        nodes.sort_by_key(|&node| domains[node]);
        let sizes = nodes.chunk_by(|&a, &b| domains[a] == domains[b]).map(<[_]>::len);
        let ends = sizes.scan(0, |end, size| {
            *end += size;
            Some(*end)
        });
        Self { ends: ends.collect(), domains, nodes }
    }

    pub fn domain(&self, node: NodeId) -> Option<DomainId> {
        *self.domains.get(node)?
    }

    pub fn domains(&self) -> impl ExactSizeIterator<Item = DomainId> + use<> {
        (0..self.ends.len()).map(DomainId::new)
    }

    pub fn size(&self) -> usize {
        self.ends.len()
    }

    /// Whether no domain has more than one node.
    pub fn is_per_host(&self) -> bool {
        self.nodes.len() == self.ends.len()
    }

    pub fn nodes(&self, domain: DomainId) -> &[NodeId] {
        let start = domain.index().checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.nodes[start..self.ends[domain]]
    }

    /// Groups some nodes by domain, in order, and leaves out those that are in none.
    pub fn split(&self, nodes: &[NodeId]) -> Vec<Vec<NodeId>> {
        let mut nodes: Vec<_> =
            nodes.iter().filter_map(|&node| Some((self.domain(node)?, node))).collect();
        nodes.sort_unstable();
        let domains = nodes.chunk_by(|a, b| a.0 == b.0);
        domains.map(|nodes| nodes.iter().map(|&(_, node)| node).collect()).collect()
    }
}
