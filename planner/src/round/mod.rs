//! The facts of one round, as arrays. Nodes, resources and classes are indices from here on.

pub mod budget;
mod build;
mod class;
pub mod contention;
pub mod counters;
mod profiles;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use budget::Budget;
pub use class::Demand;
use counters::Counters;
use model::{Class, Cluster, Cohort, Host, Node, Policy, Quota, Text};

use crate::{IndexMap, IndexSet};

/// Stands for every resource that no node offers.
const UNOFFERED: usize = 0;
/// The worth of an average pod.
pub const POD_WORTH: u64 = 1 << 12;
/// In place of a penalty, where a hard rule bars the node.
const BARRED: u16 = u16::MAX;

pub struct Round<'a> {
    pub policy: &'a Policy,
    pub cluster: &'a Cluster,
    pub budget: Budget,
    pub nodes: Vec<(&'a Node, &'a Host)>,
    pub resources: Vec<Resource>,
    /// A row of resources for each node.
    pub free: Vec<u64>,
    /// The highest priority first.
    pub classes: Vec<Demand<'a>>,
    pub counters: Counters,
    /// By node. Nodes of one group differ only in their room and in rules per host.
    pub groups: Vec<usize>,
    /// By node. Nodes of one profile agree in all that the classes' node rules look at.
    pub profiles: Vec<usize>,
    /// By node, how much its kind is [sought after](contention).
    pub contention: Vec<u8>,
    /// By node, whether weir has a bar on it.
    pub has_caution: Vec<bool>,
    /// By set of node rules, then by profile.
    penalties: Vec<Vec<u16>>,
    /// By label keys.
    domains: RefCell<BTreeMap<Vec<Text>, Rc<Domains>>>,
    confinements: RefCell<BTreeMap<Confinement, bool>>,
}

/// A set of node rules, and a label.
type Confinement = (usize, Option<(Text, Text)>);

/// The nodes that agree in some labels. A node that lacks one is in no domain.
pub struct Domains {
    /// By node.
    pub of: Vec<Option<usize>>,
    pub nodes: Vec<Rc<[usize]>>,
}

/// Waiting pods that the round is to place.
pub struct Want<'a> {
    pub class: &'a Class,
    pub cohort: &'a Cohort,
    /// How many of them the flow is to steer.
    pub sketched: u64,
}

#[derive(Default)]
pub struct Resource {
    pub name: Text,
    pub weight: f64,
    /// The most that any node has allocatable.
    pub largest: f64,
    pub is_device: bool,
}

impl<'a> Round<'a> {
    pub fn column(&self, resource: &str) -> Option<usize> {
        self.resources.iter().position(|other| other.name == resource)
    }

    pub fn index_of(&self, node: &str) -> Option<usize> {
        self.nodes.binary_search_by(|(other, _)| other.name.as_str().cmp(node)).ok()
    }

    /// A pod's part of the largest node, summed over the resources, in millionths.
    pub fn size(&self, class: usize) -> u64 {
        let needs = self.classes[class].needs.iter();
        (needs.map(|&(at, need)| need as f64 / self.resources[at].largest.max(1.0)).sum::<f64>()
            * 1e6) as u64
    }

    pub fn domains(&self, keys: Vec<Text>) -> Rc<Domains> {
        let divide = |keys: &Vec<Text>| {
            let mut domains = IndexMap::<Vec<&Text>, Vec<usize>>::default();
            let of = self.nodes.iter().enumerate().map(|(index, (node, _))| {
                let entry = domains
                    .entry(keys.iter().map(|key| node.labels.get(key)).collect::<Option<_>>()?);
                let domain = entry.index();
                entry.or_default().push(index);
                Some(domain)
            });
            Rc::new(Domains {
                of: of.collect(),
                nodes: domains.into_values().map(Into::into).collect(),
            })
        };
        self.domains.borrow_mut().entry(keys).or_insert_with_key(divide).clone()
    }

    /// Whether a quota counts on every node that a class may use, and there is one.
    pub fn is_confined(&self, class: usize, quota: &Quota) -> bool {
        let key = (self.classes[class].node_rules, quota.nodes.clone());
        *self.confinements.borrow_mut().entry(key).or_insert_with(|| {
            let mut open = (0..self.nodes.len())
                .filter(|&node| self.penalty(class, node).is_some())
                .peekable();
            open.peek().is_some() && open.all(|node| quota.counts_on(Some(self.nodes[node].0)))
        })
    }

    /// How little the node rules of a class like a node, in points. `None` if they bar it.
    pub fn penalty(&self, class: usize, node: usize) -> Option<i64> {
        let penalty = self.penalties[self.classes[class].node_rules][self.profiles[node]];
        (penalty != BARRED).then_some(penalty.into())
    }

    pub fn has_preferences(&self) -> bool {
        let differ = |penalties: &Vec<u16>| {
            let mut open = penalties.iter().filter(|&&penalty| penalty != BARRED);
            open.next().is_some_and(|first| open.any(|other| other != first))
        };
        self.penalties.iter().any(differ) || self.classes.iter().any(Demand::has_tastes)
    }

    /// The classes of each priority, the highest first.
    pub fn ranks(&self) -> Vec<Range<usize>> {
        let mut start = 0;
        let ranks = self.classes.chunk_by(|a, b| a.key.priority == b.key.priority);
        let range = |rank: &[_]| {
            start += rank.len();
            start - rank.len()..start
        };
        ranks.map(range).collect()
    }

    /// By resource, what some pods want over what there is.
    pub fn pressures(&self, pods: impl Iterator<Item = (usize, u64)>, room: &[f64]) -> Vec<f64> {
        let mut pressures = vec![0.0; self.resources.len()];
        for (class, count) in pods {
            for &(resource, amount) in &self.classes[class].needs {
                pressures[resource] += count as f64 * amount as f64 / room[resource].max(1.0);
            }
        }
        pressures
    }
}

/// Gives equal keys equal numbers, in the order in which they first appear.
pub fn number<K: std::hash::Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut seen = IndexSet::default();
    keys.map(|key| seen.insert_full(key).0).collect()
}
