//! The waiting pods, grouped into classes whose members no rule can tell apart.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Advice, Labels, Membership, Obstacle, Pod, QueueName, Shape, Text, Uid};

/// Label keys that no pod selects on any more are remembered, up to this many, so that a job that
/// comes and goes does not regroup the backlog each time.
const MOST_IDLE_KEYS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub priority: Reverse<i32>,
    pub namespace: Text,
    pub queue: QueueName,
    pub gang: Option<Arc<Membership>>,
    pub leads: bool,
    pub never_preempts: bool,
    pub nominated: Option<Text>,
    /// Only those that some pod selects on: an index or a hash in a label makes no new class.
    pub labels: Labels,
    pub shape: Arc<Shape>,
    pub advice: Option<Arc<Advice>>,
}

/// The pods of one class.
#[derive(Debug, Default)]
pub struct Cohort(BTreeSet<BySeniority>);

impl Cohort {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The oldest first.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.0.iter().map(|entry| &entry.0)
    }
}

#[derive(Debug, PartialEq, Eq)]
struct BySeniority(Arc<Pod>);

impl Ord for BySeniority {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.seniority().cmp(&other.0.seniority())
    }
}

impl PartialOrd for BySeniority {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Debug, Default)]
pub struct Backlog {
    classes: BTreeMap<Class, Cohort>,
    /// The pod label keys that tell classes apart, each with the number of selectors on it.
    keys: BTreeMap<Text, usize>,
    /// By job.
    advice: BTreeMap<Uid, Arc<Advice>>,
    pub pods: usize,
    pub gated: usize,
    pub nominated: usize,
}

impl Backlog {
    pub fn classes(&self) -> &BTreeMap<Class, Cohort> {
        &self.classes
    }

    pub fn class_of(&self, pod: &Pod) -> Class {
        let labels = pod.labels.iter().filter(|(key, _)| self.keys.contains_key(*key));
        Class {
            priority: Reverse(pod.priority),
            namespace: pod.namespace.clone(),
            queue: pod.queue.clone(),
            gang: pod.gang.clone(),
            leads: pod.leads,
            never_preempts: pod.never_preempts,
            nominated: pod.nominated.clone(),
            labels: labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
            shape: pod.shape.clone(),
            advice: pod.job().and_then(|job| self.advice.get(job)).cloned(),
        }
    }

    /// Returns whether the pod is the first of its class.
    pub fn add(&mut self, pod: &Arc<Pod>) -> bool {
        self.pods += 1;
        self.gated += usize::from(is_gated(pod));
        self.nominated += usize::from(pod.nominated.is_some());
        let cohort = self.classes.entry(self.class_of(pod)).or_default();
        cohort.0.insert(BySeniority(pod.clone()));
        cohort.count() == 1
    }

    pub fn remove(&mut self, pod: &Arc<Pod>) {
        self.pods -= 1;
        self.gated -= usize::from(is_gated(pod));
        self.nominated -= usize::from(pod.nominated.is_some());
        let class = self.class_of(pod);
        if let Some(cohort) = self.classes.get_mut(&class) {
            cohort.0.remove(&BySeniority(pod.clone()));
            if cohort.0.is_empty() {
                self.classes.remove(&class);
            }
        }
    }

    /// Tells classes apart by the labels that a shape selects on, until it is forgotten.
    pub fn distinguish(&mut self, shape: &Shape) {
        let known = self.keys.len();
        for key in selected_keys(shape) {
            *self.keys.entry(key.clone()).or_default() += 1;
        }
        if self.keys.len() == known {
            return;
        }
        if self.keys.values().filter(|&&users| users == 0).count() > MOST_IDLE_KEYS {
            self.keys.retain(|_, users| *users > 0);
        }
        self.regroup();
    }

    pub fn set_advice(&mut self, advice: BTreeMap<Uid, Arc<Advice>>) {
        self.advice = advice;
        self.regroup();
    }

    fn regroup(&mut self) {
        (self.pods, self.gated, self.nominated) = (0, 0, 0);
        for cohort in std::mem::take(&mut self.classes).into_values() {
            for pod in cohort.pods() {
                self.add(pod);
            }
        }
    }

    pub fn forget(&mut self, shape: &Shape) {
        for key in selected_keys(shape) {
            self.keys.entry(key.clone()).and_modify(|users| *users -= 1);
        }
    }
}

fn is_gated(pod: &Pod) -> bool {
    matches!(pod.shape.obstacle, Some(Obstacle::Gated(_)))
}

fn selected_keys(shape: &Shape) -> impl Iterator<Item = &Text> {
    let required = shape.affinity.iter().chain(&shape.anti_affinity);
    let preferred = shape.preferred.iter().map(|(_, term)| term);
    let terms = required.chain(preferred).chain(shape.spreads.iter().map(|spread| &spread.term));
    terms.flat_map(|term| &term.pods.labels).flat_map(|selector| selector.keys())
}
