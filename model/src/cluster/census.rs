//! Counts for the rules between pods, kept as pods come and go.
//!
//! Counts are per node and not per domain, so they survive a change of a node's labels.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Class, Labels, Mark, Multiset, Pod, PodSelector, PodSet, Requirement, Selector, SelectorIndex,
    Shape, Text,
};

/// Sets that no waiting pod names are still followed, up to this many, since the next pod of a job
/// tends to name the same one.
const MOST_IDLE_SETS: usize = 256;

/// How many pods each node has, for the nodes that have any.
pub type PerNode = Multiset<Text>;

#[derive(Debug, Default)]
pub struct Census {
    sets: Vec<(PodSet, PerNode)>,
    ids: BTreeMap<PodSet, usize>,
    index: SelectorIndex,
    /// For the label keys whose values some set lists: how many placed pods have each value.
    values: BTreeMap<Text, Multiset<Text>>,
    /// How many sets were in use when idle ones were last dropped.
    sets_in_use: usize,
    marks: BTreeMap<Mark, PerNode>,
    namespaces: Namespaces,
}

#[derive(Debug, Default)]
struct Namespaces {
    labels: BTreeMap<Text, Labels>,
    none: Labels,
}

impl Namespaces {
    fn labels(&self, name: &str) -> &Labels {
        self.labels.get(name).unwrap_or(&self.none)
    }

    fn selects(&self, pods: &PodSelector, namespace: &Text, labels: &Labels) -> bool {
        pods.matches(labels, namespace, self.labels(namespace))
    }

    fn is_member(&self, pod: &Pod, set: &PodSet) -> bool {
        (set.with_terminating || !pod.terminating)
            && set.selectors.iter().all(|pods| self.selects(pods, &pod.namespace, &pod.labels))
    }

    fn count<'a>(&self, set: &PodSet, pods: impl Iterator<Item = (&'a Pod, &'a Text)>) -> PerNode {
        pods.filter(|(pod, _)| self.is_member(pod, set)).map(|(_, node)| node).collect()
    }
}

impl Census {
    pub fn members(&self, set: &PodSet) -> Option<&PerNode> {
        Some(&self.sets[*self.ids.get(set)?].1)
    }

    pub fn marks(&self) -> &BTreeMap<Mark, PerNode> {
        &self.marks
    }

    pub fn selects(&self, pods: &PodSelector, namespace: &Text, labels: &Labels) -> bool {
        self.namespaces.selects(pods, namespace, labels)
    }

    pub fn is_member(&self, pod: &Pod, set: &PodSet) -> bool {
        self.namespaces.is_member(pod, set)
    }

    pub fn takes_note_of(&self, pod: &Pod) -> bool {
        pod.shape.marks().next().is_some()
            || self
                .index
                .candidates(&pod.labels)
                .any(|id| self.namespaces.is_member(pod, &self.sets[id].0))
    }

    pub fn add(&mut self, pod: &Pod, node: &Text) {
        self.update(pod, node, true);
    }

    pub fn remove(&mut self, pod: &Pod, node: &Text) {
        self.update(pod, node, false);
    }

    /// Starts to count the sets that a shape names.
    pub fn follow<'a>(
        &mut self,
        shape: &Shape,
        waiting: impl Iterator<Item = &'a Class>,
        placed: impl Iterator<Item = (&'a Pod, &'a Text)> + Clone,
    ) {
        if self.sets.len() > 2 * self.sets_in_use + MOST_IDLE_SETS {
            let mut named: BTreeSet<_> = waiting.flat_map(|class| class.shape.pod_sets()).collect();
            // Binds that are not sent yet must still hear of intruders.
            let reserved = placed.clone().filter(|(pod, _)| pod.node.is_none());
            named.extend(reserved.flat_map(|(pod, _)| pod.shape.pod_sets()));
            let old = std::mem::take(&mut self.sets);
            (self.ids, self.index, self.values) = Default::default();
            old.into_iter()
                .filter(|(set, _)| named.contains(set))
                .for_each(|(set, counts)| self.enter(set, counts));
            self.sets_in_use = self.sets.len();
        }
        for set in shape.pod_sets() {
            if self.ids.contains_key(&set) {
                continue;
            }
            // A new job's set has no members yet, which must not take a look at every pod to find out.
            let is_empty = set.labels().into_iter().flat_map(Selector::listings).any(
                |Requirement { key, values, .. }| {
                    let present = self.values.entry(key.clone()).or_insert_with(|| {
                        placed.clone().filter_map(|(pod, _)| pod.labels.get(key)).collect()
                    });
                    !values.iter().any(|value| present.contains_key(value))
                },
            );
            let counts =
                if is_empty { PerNode::EMPTY } else { self.namespaces.count(&set, placed.clone()) };
            self.enter(set, counts);
        }
    }

    fn enter(&mut self, set: PodSet, counts: PerNode) {
        self.index.insert(set.labels(), self.sets.len());
        self.ids.insert(set.clone(), self.sets.len());
        self.sets.push((set, counts));
    }

    /// Returns whether the change matters to any rule.
    pub fn put_namespace<'a>(
        &mut self,
        name: Text,
        labels: Option<Labels>,
        placed: impl Iterator<Item = (&'a Pod, &'a Text)> + Clone,
    ) -> bool {
        let old = self.namespaces.labels(&name).clone();
        match labels {
            Some(labels) => self.namespaces.labels.insert(name.clone(), labels),
            None => self.namespaces.labels.remove(&name),
        };
        let new = self.namespaces.labels(&name);
        let redrawn = |pods: &PodSelector| {
            let selector = pods.namespace_labels.as_ref();
            selector.is_some_and(|selector| selector.matches(&old) != selector.matches(new))
        };
        let mut matters = self.marks.keys().filter_map(Mark::term).any(|term| redrawn(&term.pods));
        for (set, counts) in &mut self.sets {
            if set.selectors.iter().any(|pods| redrawn(pods)) {
                *counts = self.namespaces.count(set, placed.clone());
                matters = true;
            }
        }
        matters
    }

    fn update(&mut self, pod: &Pod, node: &Text, is_coming: bool) {
        for id in self.index.candidates(&pod.labels) {
            let (set, counts) = &mut self.sets[id];
            if self.namespaces.is_member(pod, set) {
                counts.tally(node, is_coming);
            }
        }
        for (key, values) in &mut self.values {
            if let Some(value) = pod.labels.get(key) {
                values.tally(value, is_coming);
            }
        }
        for mark in pod.shape.marks() {
            let counts = self.marks.entry(mark.clone()).or_default();
            counts.tally(node, is_coming);
            if counts.is_empty() {
                self.marks.remove(&mark);
            }
        }
    }
}
