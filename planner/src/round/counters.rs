//! Every rule between pods comes down to counting some pods in each domain of some topology.
//!
//! A rule registers the counters that it reads. A class then *feeds* each counter that counts its
//! pods, so the rules hold among the pods of one round just as against those already running.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::rc::Rc;

use model::{
    Cause, Class, Cluster, Host, Labels, Mark, Node, NodeRules, Pod, PodSelector, PodSet,
    SelectorIndex, Shape, Text,
};

use crate::IndexMap;
use crate::IndexSet;
use crate::rules::pod_affinity::Near;
use crate::rules::spread::Skew;
use crate::rules::{self, disks, host_ports, pod_affinity, spread};

pub type CounterId = usize;

/// What ties a class to other pods.
#[derive(Default)]
pub struct Couplings {
    /// Counters that must be zero in the pod's domain.
    pub apart: Vec<(CounterId, Cause)>,
    pub near: Option<Near>,
    pub skews: Vec<Skew>,
    pub leanings: Vec<Leaning>,
    pub feeds: Vec<CounterId>,
}

impl Couplings {
    pub fn is_empty(&self) -> bool {
        self.apart.is_empty()
            && self.near.is_none()
            && self.skews.is_empty()
            && self.leanings.is_empty()
            && self.feeds.is_empty()
    }
}

/// A preference: so many points of penalty for each pod counted in the domain.
#[derive(Clone, Copy)]
pub struct Leaning {
    pub counter: CounterId,
    /// Negative for pods that attract.
    pub points: i64,
    /// The penalty of a node outside every domain.
    pub outside: i64,
}

/// A division of the nodes into domains.
pub struct Topology {
    domains: Vec<Option<u32>>,
    pub size: usize,
    /// No domain has more than one node.
    pub per_host: bool,
}

impl Topology {
    pub fn domain(&self, node: usize) -> Option<usize> {
        self.domains[node].map(|domain| domain as usize)
    }
}

/// How to divide the nodes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Division<'a> {
    Hosts,
    Label(Text),
    /// By a label, among the nodes of a scope.
    Scoped(Text, Scope<'a>),
}

/// The nodes that have some labels and pass some node rules.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope<'a> {
    pub keys: Vec<&'a Text>,
    pub affinity: Option<&'a NodeRules>,
    pub taints: Option<&'a NodeRules>,
}

impl Scope<'_> {
    fn contains(&self, node: &Node) -> bool {
        self.keys.iter().all(|key| node.labels.get(key).is_some())
            && self.affinity.is_none_or(|rules| rules::node_affinity::check(rules, node).is_none())
            && self.taints.is_none_or(|rules| rules::taints::check(rules, node).is_none())
    }
}

/// Whom to count.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Members(PodSet),
    Bearers(Mark),
}

#[derive(Clone)]
pub struct Counter {
    pub topology: Rc<Topology>,
    pub counts: Vec<u32>,
    pub total: u64,
    /// The least count, and how many domains have it.
    floor: (u32, usize),
}

impl Counter {
    /// The count in a node's domain. `None` if it is in none.
    pub fn at(&self, node: usize) -> Option<u32> {
        self.topology.domain(node).map(|domain| self.counts[domain])
    }

    pub fn least(&self) -> u32 {
        self.floor.0
    }

    pub fn is_twin(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.topology, &other.topology) && self.counts == other.counts
    }

    pub fn add(&mut self, node: usize) {
        let Some(domain) = self.topology.domain(node) else { return };
        self.floor.1 -= usize::from(self.counts[domain] == self.floor.0);
        self.counts[domain] += 1;
        self.total += 1;
        if self.floor.1 == 0 {
            self.find_floor();
        }
    }

    pub fn remove(&mut self, node: usize) {
        let Some(domain) = self.topology.domain(node) else { return };
        self.counts[domain] -= 1;
        self.total -= 1;
        match self.counts[domain].cmp(&self.floor.0) {
            Ordering::Less => self.floor = (self.counts[domain], 1),
            Ordering::Equal => self.floor.1 += 1,
            Ordering::Greater => {}
        }
    }

    fn find_floor(&mut self) {
        let least = self.counts.iter().copied().min().unwrap_or(0);
        self.floor = (least, self.counts.iter().filter(|&&count| count == least).count());
    }
}

/// The counters of a round, as they stand before it.
#[derive(Default)]
pub struct Counters {
    pub initial: Vec<Counter>,
    /// Whom they count.
    of_sets: Vec<(PodSet, CounterId)>,
    index: SelectorIndex,
    of_marks: IndexMap<Mark, Vec<CounterId>>,
    wide_keys: BTreeSet<Text>,
}

impl Counters {
    /// Returns the couplings of each class too.
    pub fn new<'a>(
        cluster: &'a Cluster,
        nodes: &[(&Node, &Host)],
        classes: &[&'a Class],
    ) -> (Self, Vec<Couplings>) {
        let waiting = classes.iter().flat_map(|class| class.shape.marks());
        let mut local: BTreeSet<Mark> = cluster.marks().keys().cloned().chain(waiting).collect();
        let named: Vec<Mark> = local.extract_if(.., |mark| mark.term().is_some()).collect();
        let mut index = SelectorIndex::default();
        named.iter().enumerate().for_each(|(id, mark)| {
            index.insert(mark.term().and_then(|term| term.pods.labels.as_ref()), id)
        });
        let mut registry = Registry { cluster, wanted: IndexSet::default() };
        let mut couplings: Vec<Couplings> = classes.iter().map(|_| Couplings::default()).collect();
        for (class, couplings) in classes.iter().zip(&mut couplings) {
            host_ports::couple(class, &local, &mut registry, couplings);
            disks::couple(class, &local, &mut registry, couplings);
            pod_affinity::couple(
                class,
                &index.candidates(&class.labels).map(|id| &named[id]).collect(),
                &mut registry,
                couplings,
            );
            spread::couple(class, &mut registry, couplings);
        }

        let mut counters = Self::default();
        for (id, (subject, _)) in registry.wanted.iter().enumerate() {
            match subject {
                Subject::Members(set) => {
                    counters.index.insert(set.labels(), counters.of_sets.len());
                    counters.of_sets.push((set.clone(), id));
                }
                Subject::Bearers(mark) => {
                    counters.of_marks.entry(mark.clone()).or_default().push(id)
                }
            }
        }
        for (class, couplings) in classes.iter().zip(&mut couplings) {
            couplings.feeds =
                counters.fed(&class.labels, &class.shape, |set| registry.contains(set, class));
        }
        let mut topologies = IndexMap::default();
        for (subject, division) in &registry.wanted {
            let topology: &Rc<Topology> =
                topologies.entry(division).or_insert_with(|| Rc::new(divide(division, nodes)));
            if let (Division::Label(key) | Division::Scoped(key, _), false) =
                (division, topology.per_host)
            {
                counters.wide_keys.insert(key.clone());
            }
            counters.initial.push(count(cluster, nodes, subject, topology.clone()));
        }
        (counters, couplings)
    }

    /// The counters that count a placed pod, each as often as it does.
    pub fn fed_by(&self, cluster: &Cluster, pod: &Pod) -> Vec<CounterId> {
        self.fed(&pod.labels, &pod.shape, |set| cluster.is_member(pod, set))
    }

    fn fed(
        &self,
        labels: &Labels,
        shape: &Shape,
        is_in: impl Fn(&PodSet) -> bool,
    ) -> Vec<CounterId> {
        let sets =
            self.index.candidates(labels).map(|at| &self.of_sets[at]).filter(|(set, _)| is_in(set));
        let marks = shape.marks().filter_map(|mark| self.of_marks.get(&mark)).flatten();
        sets.map(|(_, id)| id).chain(marks).copied().collect()
    }

    /// The label keys whose domains span several nodes.
    pub fn wide_keys(&self) -> impl Iterator<Item = &Text> {
        self.wide_keys.iter()
    }
}

/// Where the rules ask for their counters.
pub struct Registry<'a> {
    cluster: &'a Cluster,
    wanted: IndexSet<(Subject, Division<'a>)>,
}

impl<'a> Registry<'a> {
    pub fn counter(&mut self, subject: Subject, division: Division<'a>) -> CounterId {
        self.wanted.insert_full((subject, division)).0
    }

    pub fn selects(&self, pods: &PodSelector, class: &Class) -> bool {
        self.cluster.selects(pods, &class.namespace, &class.labels)
    }

    pub fn contains(&self, set: &PodSet, class: &Class) -> bool {
        set.selectors.iter().all(|pods| self.selects(pods, class))
    }
}

fn divide(division: &Division<'_>, nodes: &[(&Node, &Host)]) -> Topology {
    let mut values = IndexSet::default();
    let domains = nodes.iter().map(|(node, _)| {
        let value = match division {
            Division::Hosts => &node.name,
            Division::Label(key) => node.labels.get(key)?,
            Division::Scoped(key, scope) => {
                node.labels.get(key).filter(|_| scope.contains(node))?
            }
        };
        Some(values.insert_full(value).0 as u32)
    });
    let domains: Vec<_> = domains.collect();
    Topology {
        per_host: domains.iter().flatten().count() == values.len(),
        size: values.len(),
        domains,
    }
}

fn count(
    cluster: &Cluster,
    nodes: &[(&Node, &Host)],
    subject: &Subject,
    topology: Rc<Topology>,
) -> Counter {
    let per_node = match subject {
        Subject::Members(set) => cluster.members(set),
        Subject::Bearers(mark) => cluster.marks().get(mark),
    };
    let mut counter = Counter { counts: vec![0; topology.size], topology, total: 0, floor: (0, 0) };
    for (name, &pods) in per_node.into_iter().flat_map(|counts| counts.iter()) {
        if let Ok(node) = nodes.binary_search_by_key(&name, |(node, _)| &node.name)
            && let Some(domain) = counter.topology.domain(node)
        {
            counter.counts[domain] += pods;
            counter.total += u64::from(pods);
        }
    }
    counter.find_floor();
    counter
}
