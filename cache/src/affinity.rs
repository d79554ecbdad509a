//! Counts for the rules between pods, kept as pods come and go.
//!
//! Counts are per node and not per domain, so they survive a change of a node's labels.

use std::collections::{BTreeMap, BTreeSet};

use model::{
    Labels, Multiset, NodeId, Pod, PodConstraint, PodQuery, PodSelector, Requirement, Selector,
    SelectorIndex, Shape, Term, Text,
};
use slotmap::SlotMap;

/// Queries that no waiting pod makes are still counted, up to this many, since the next pod of a
/// job tends to make the same one.
const MOST_IDLE_QUERIES: usize = 256;

slotmap::new_key_type! {
    pub struct SubjectId;
}

/// The pods that some rule counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Matching(PodQuery),
    Imposing(PodConstraint),
}

#[derive(Clone, Debug)]
struct Entry {
    subject: Subject,
    per_node: Multiset<NodeId>,
    /// How many sets of waiting pods make this query, or would impose this constraint.
    waiting: usize,
}

#[derive(Clone, Debug, Default)]
pub struct AffinityCounts {
    entries: SlotMap<SubjectId, Entry>,
    ids: BTreeMap<Subject, SubjectId>,
    queries: SelectorIndex<SubjectId>,
    /// The subjects that are constraints with a term on other pods, indexed by the term's selector.
    terms: SelectorIndex<SubjectId>,
    idle_queries: BTreeSet<SubjectId>,
    /// How many idle queries survived the last cleanup, because unsent binds still needed them.
    idle_queries_kept: usize,
    /// For the label keys whose values some query lists: how many placed pods have each value.
    values: BTreeMap<Text, Multiset<Text>>,
    namespaces: BTreeMap<Text, Labels>,
    no_labels: Labels,
}

impl AffinityCounts {
    /// The id of a subject that is being counted. Each query of a waiting pod has one, and so has each constraint of a
    /// waiting or placed pod.
    pub fn id(&self, subject: &Subject) -> Option<SubjectId> {
        self.ids.get(subject).copied()
    }

    /// How many of a subject's pods each node has, for the nodes that have any.
    pub fn per_node(&self, id: SubjectId) -> impl Iterator<Item = (NodeId, u32)> {
        let counts = self.entries.get(id).into_iter().flat_map(|entry| entry.per_node.iter());
        counts.map(|(&node, &pods)| (node, pods))
    }

    pub fn is_on(&self, id: SubjectId, node: NodeId) -> bool {
        self.entries.get(id).is_some_and(|entry| entry.per_node.contains_key(&node))
    }

    /// The known constraints in sorted order, starting at `first`.
    pub fn constraints_from(
        &self,
        first: PodConstraint,
    ) -> impl Iterator<Item = (&PodConstraint, SubjectId)> {
        self.ids.range(Subject::Imposing(first)..).filter_map(|(subject, &id)| match subject {
            Subject::Imposing(constraint) => Some((constraint, id)),
            Subject::Matching(_) => None,
        })
    }

    /// The required anti-affinity terms of the pods that hold room.
    pub fn imposed_anti_affinity(&self) -> impl Iterator<Item = &Term> {
        self.entries.values().filter_map(|entry| match &entry.subject {
            Subject::Imposing(PodConstraint::AntiAffinity(term)) if !entry.per_node.is_empty() => {
                Some(term)
            }
            Subject::Imposing(_) | Subject::Matching(_) => None,
        })
    }

    /// The constraints whose term selects the pods of a namespace that have these labels, in order.
    pub fn constraints_on(
        &self,
        namespace: &Text,
        labels: &Labels,
    ) -> Vec<(&PodConstraint, SubjectId)> {
        let naming = self.terms.candidates(labels).filter_map(|id| {
            let Subject::Imposing(constraint) = &self.entries[id].subject else { return None };
            self.selects(&constraint.term()?.pods, namespace, labels).then_some((constraint, id))
        });
        let mut naming: Vec<_> = naming.collect();
        naming.sort_unstable();
        naming
    }

    /// The subjects that would count a pod like this one, without queries that no waiting pod makes.
    pub fn subjects_if_placed(&self, pod: &Pod) -> Vec<SubjectId> {
        let mut subjects = self.subjects_of(pod);
        subjects.retain(|id| !self.idle_queries.contains(id));
        subjects
    }

    /// The subjects that count a placed pod, each as often as it does, in order.
    pub fn subjects_of(&self, pod: &Pod) -> Vec<SubjectId> {
        let matching = self.queries.candidates(&pod.labels).filter(|&id| {
            matches!(&self.entries[id].subject, Subject::Matching(query) if self.matches(pod, query))
        });
        let imposing = pod.shape.constraints().filter_map(|one| self.id(&Subject::Imposing(one)));
        let mut subjects: Vec<_> = matching.chain(imposing).collect();
        subjects.sort_unstable();
        subjects
    }

    /// Whether a selector picks the pods of a namespace that have these labels.
    pub fn selects(&self, pods: &PodSelector, namespace: &Text, labels: &Labels) -> bool {
        pods.matches(labels, namespace, self.namespaces.get(namespace).unwrap_or(&self.no_labels))
    }

    pub fn matches(&self, pod: &Pod, query: &PodQuery) -> bool {
        (query.with_terminating || !pod.terminating)
            && query.selectors.iter().all(|pods| self.selects(pods, &pod.namespace, &pod.labels))
    }

    /// Returns the subjects that count the pod.
    pub(crate) fn add(&mut self, pod: &Pod, node: NodeId) -> Vec<SubjectId> {
        pod.shape.constraints().for_each(|one| _ = self.enter(Subject::Imposing(one)));
        self.count(pod, node, true)
    }

    /// Returns the subjects that counted the pod.
    pub(crate) fn remove(&mut self, pod: &Pod, node: NodeId) -> Vec<SubjectId> {
        self.count(pod, node, false)
    }

    /// Drops the constraints among `subjects` that no waiting or placed pod imposes any more.
    pub(crate) fn tidy(&mut self, subjects: &[SubjectId]) {
        for &id in subjects {
            if let Some(Entry { subject: Subject::Imposing(_), per_node, waiting: 0 }) =
                self.entries.get(id)
                && per_node.is_empty()
            {
                self.drop_entry(id);
            }
        }
    }

    /// Starts counting the subjects that a new set of waiting pods with this shape needs.
    pub(crate) fn follow<'a>(
        &mut self,
        shape: &Shape,
        placed: impl Iterator<Item = (&'a Pod, NodeId)> + Clone,
    ) {
        for query in shape.queries() {
            let subject = Subject::Matching(query.clone());
            let id = self.id(&subject).unwrap_or_else(|| {
                let id = self.enter(subject);
                if !self.is_surely_empty(&query, placed.clone()) {
                    self.recount(id, &query, placed.clone());
                }
                id
            });
            self.entries[id].waiting += 1;
            self.idle_queries.remove(&id);
        }
        for constraint in shape.constraints() {
            let id = self.enter(Subject::Imposing(constraint));
            self.entries[id].waiting += 1;
        }
        if self.idle_queries.len() > 2 * self.idle_queries_kept + MOST_IDLE_QUERIES {
            self.drop_idle_queries(placed);
        }
    }

    pub(crate) fn unfollow(&mut self, shape: &Shape) {
        let imposing = shape.constraints().map(Subject::Imposing);
        for subject in shape.queries().map(Subject::Matching).chain(imposing) {
            let Some(id) = self.id(&subject) else { continue };
            self.entries[id].waiting -= 1;
            match subject {
                Subject::Imposing(_) => self.tidy(&[id]),
                Subject::Matching(_) if self.entries[id].waiting > 0 => {}
                Subject::Matching(_) => _ = self.idle_queries.insert(id),
            }
        }
    }

    /// Stores a namespace's labels, and recounts the queries that select on them. Returns whether any rule between pods
    /// now selects differently.
    pub(crate) fn put_namespace<'a>(
        &mut self,
        name: &Text,
        labels: Option<Labels>,
        placed: impl Iterator<Item = (&'a Pod, NodeId)> + Clone,
    ) -> bool {
        let new = labels.clone().unwrap_or_default();
        let old = match labels {
            Some(labels) => self.namespaces.insert(name.clone(), labels),
            None => self.namespaces.remove(name),
        };
        let old = old.unwrap_or_default();
        let is_redrawn = |pods: &PodSelector| {
            let selector = pods.namespace_labels.as_ref();
            selector.is_some_and(|selector| selector.matches(&old) != selector.matches(&new))
        };
        let redrawn = self.ids.iter().filter(|(subject, _)| match subject {
            Subject::Matching(query) => query.selectors.iter().any(|pods| is_redrawn(pods)),
            Subject::Imposing(one) => one.term().is_some_and(|term| is_redrawn(&term.pods)),
        });
        let redrawn: Vec<_> = redrawn.map(|(subject, &id)| (subject.clone(), id)).collect();
        for (subject, id) in &redrawn {
            if let Subject::Matching(query) = subject {
                self.recount(*id, query, placed.clone());
            }
        }
        !redrawn.is_empty()
    }

    fn count(&mut self, pod: &Pod, node: NodeId, is_coming: bool) -> Vec<SubjectId> {
        for (key, values) in &mut self.values {
            if let Some(value) = pod.labels.get(key) {
                values.tally(value, is_coming);
            }
        }
        let subjects = self.subjects_of(pod);
        subjects.iter().for_each(|&id| self.entries[id].per_node.tally(&node, is_coming));
        subjects
    }

    fn recount<'a>(
        &mut self,
        id: SubjectId,
        query: &PodQuery,
        placed: impl Iterator<Item = (&'a Pod, NodeId)>,
    ) {
        let nodes: Vec<_> =
            placed.filter(|(pod, _)| self.matches(pod, query)).map(|(_, node)| node).collect();
        self.entries[id].per_node = nodes.iter().collect();
    }

    /// A quick test that `query` matches no placed pod. That is usual for a new job, and must not take a scan of all
    /// pods to find out.
    fn is_surely_empty<'a>(
        &mut self,
        query: &PodQuery,
        placed: impl Iterator<Item = (&'a Pod, NodeId)> + Clone,
    ) -> bool {
        let mut listings = query.labels().into_iter().flat_map(Selector::listings);
        listings.any(|Requirement { key, values, .. }| {
            let present = self.values.entry(key.clone()).or_insert_with(|| {
                placed.clone().filter_map(|(pod, _)| pod.labels.get(key)).collect()
            });
            !values.iter().any(|value| present.contains_key(value))
        })
    }

    fn drop_idle_queries<'a>(&mut self, placed: impl Iterator<Item = (&'a Pod, NodeId)>) {
        // A bind that is not sent yet is checked against the counts of its own queries.
        let assumed = placed.filter(|(pod, _)| pod.node.is_none());
        let queries = assumed.flat_map(|(pod, _)| pod.shape.queries());
        let kept: BTreeSet<_> =
            queries.filter_map(|one| self.id(&Subject::Matching(one))).collect();
        let dropped: Vec<_> = self.idle_queries.extract_if(.., |id| !kept.contains(id)).collect();
        dropped.into_iter().for_each(|id| self.drop_entry(id));
        self.idle_queries_kept = self.idle_queries.len();
        self.values.clear();
    }

    fn enter(&mut self, subject: Subject) -> SubjectId {
        if let Some(id) = self.id(&subject) {
            return id;
        }
        let entry = Entry { subject: subject.clone(), per_node: Multiset::EMPTY, waiting: 0 };
        let id = self.entries.insert(entry);
        if let Some((index, selector)) = self.index_for(&subject) {
            index.insert(selector, id);
        }
        self.ids.insert(subject, id);
        id
    }

    fn drop_entry(&mut self, id: SubjectId) {
        let Some(Entry { subject, .. }) = self.entries.remove(id) else { return };
        if let Some((index, selector)) = self.index_for(&subject) {
            index.remove(selector, id);
        }
        self.ids.remove(&subject);
    }

    /// The selector index that a subject belongs in, with its selector. `None` for a constraint that selects no pods.
    fn index_for<'a>(
        &mut self,
        subject: &'a Subject,
    ) -> Option<(&mut SelectorIndex<SubjectId>, Option<&'a Selector>)> {
        Some(match subject {
            Subject::Matching(query) => (&mut self.queries, query.labels()),
            Subject::Imposing(one) => (&mut self.terms, one.term()?.pods.labels.as_ref()),
        })
    }
}
