//! The waiting pods, in sets whose pods no rule can tell apart.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::{
    Advice, GangKey, Labels, Membership, Obstacle, Pod, PodSetId, QueueName, Reason, Shape, Text,
    Uid,
};
use slotmap::SlotMap;

use crate::devices::DeviceNeed;
use crate::storage::VolumeNeed;

/// Label keys that no pod selects on any more are remembered, up to this many, so that a job that
/// comes and goes does not regroup the backlog each time.
const MOST_IDLE_KEYS: usize = 64;

/// All that the pods of a set have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodSetKey {
    pub priority: Reverse<i32>,
    pub namespace: Text,
    pub queue: QueueName,
    pub gang: Option<Arc<Membership>>,
    pub leads: bool,
    pub never_preempts: bool,
    pub nominated: Option<Text>,
    /// Only the labels that some pod selects on or a queue is split on, so an index or a hash in a label makes no new
    /// set.
    pub labels: Labels,
    pub shape: Arc<Shape>,
    /// What each pod needs of volumes, in the order of its mounts.
    pub volumes: Vec<VolumeNeed>,
    /// What each pod needs of devices, in the order of its resource claims.
    pub devices: Vec<DeviceNeed>,
    pub advice: Option<Arc<Advice>>,
}

#[derive(Clone, Debug)]
pub struct PodSet {
    pub key: Arc<PodSetKey>,
    /// Why its pods waited when that was last worked out.
    pub reason: Option<Reason>,
    /// Whether no pod has joined the set since `reason` was worked out.
    pub is_explained: bool,
    pods: BTreeSet<BySeniority>,
    /// The pods that state a runtime, the shortest first.
    by_runtime: BTreeSet<(i64, BySeniority)>,
}

impl PodSet {
    pub fn new(key: Arc<PodSetKey>) -> Self {
        let (pods, by_runtime) = Default::default();
        Self { key, reason: None, is_explained: false, pods, by_runtime }
    }

    pub fn count(&self) -> usize {
        self.pods.len()
    }

    /// The set's pods, the oldest first.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.pods.iter().map(|entry| &entry.0)
    }

    /// The least runtime that one of its pods states.
    pub fn shortest_runtime(&self) -> Option<i64> {
        self.by_runtime.first().map(|&(runtime, _)| runtime)
    }

    /// The pods that state a runtime, the shortest first.
    pub fn shortest_first(&self) -> impl DoubleEndedIterator<Item = &Arc<Pod>> {
        self.by_runtime.iter().map(|(_, entry)| &entry.0)
    }

    pub fn insert(&mut self, pod: &Arc<Pod>) {
        self.by_runtime.extend(pod.runtime.map(|runtime| (runtime, BySeniority(pod.clone()))));
        self.pods.insert(BySeniority(pod.clone()));
    }

    fn remove(&mut self, pod: &Arc<Pod>) {
        if let Some(runtime) = pod.runtime {
            self.by_runtime.remove(&(runtime, BySeniority(pod.clone())));
        }
        self.pods.remove(&BySeniority(pod.clone()));
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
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

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub(crate) sets: SlotMap<PodSetId, PodSet>,
    ids: BTreeMap<Arc<PodSetKey>, PodSetId>,
    by_gang: BTreeMap<GangKey, BTreeSet<PodSetId>>,
    nominated: BTreeSet<PodSetId>,
    /// The pod label keys that tell sets apart, each with the number of selectors on it.
    keys: BTreeMap<Text, usize>,
    /// The pod label keys that queues are split on. Like `keys`, they tell sets apart.
    pub(crate) split_labels: BTreeSet<Text>,
    /// Node health's advice for jobs, by the UID of the pods' controller.
    pub(crate) advice: BTreeMap<Uid, Arc<Advice>>,
    /// The reasons of the pods that wait for another reason than their set does.
    pub(crate) pod_reasons: BTreeMap<Uid, Reason>,
    pods: usize,
    gated: usize,
}

impl Backlog {
    pub fn get(&self, id: PodSetId) -> Option<&PodSet> {
        self.sets.get(id)
    }

    /// All pod sets, the highest priority first.
    pub fn sets(&self) -> impl ExactSizeIterator<Item = (PodSetId, &PodSet)> {
        self.ids.values().map(|&id| (id, &self.sets[id]))
    }

    pub fn is_empty(&self) -> bool {
        self.pods == 0
    }

    pub fn pod_count(&self) -> usize {
        self.pods
    }

    /// How many waiting pods have scheduling gates.
    pub fn gated_count(&self) -> usize {
        self.gated
    }

    pub fn of_gang(&self, gang: &GangKey) -> impl Iterator<Item = (PodSetId, &PodSet)> + use<'_> {
        self.by_gang.get(gang).into_iter().flatten().map(|&id| (id, &self.sets[id]))
    }

    /// The sets whose pods have a nominated node.
    pub fn nominated(&self) -> impl Iterator<Item = &PodSet> {
        self.nominated.iter().map(|&id| &self.sets[id])
    }

    pub fn pod_reasons(&self) -> &BTreeMap<Uid, Reason> {
        &self.pod_reasons
    }

    pub(crate) fn key_of(
        &self,
        pod: &Pod,
        volumes: Vec<VolumeNeed>,
        devices: Vec<DeviceNeed>,
    ) -> PodSetKey {
        let labels = (pod.labels.iter())
            .filter(|(key, _)| self.keys.contains_key(*key) || self.split_labels.contains(*key));
        PodSetKey {
            priority: Reverse(pod.priority),
            namespace: pod.namespace.clone(),
            queue: pod.queue.clone(),
            gang: pod.gang.clone(),
            leads: pod.leads,
            never_preempts: pod.never_preempts,
            nominated: pod.nominated.clone(),
            labels: labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
            shape: pod.shape.clone(),
            volumes,
            devices,
            advice: pod.controller().and_then(|uid| self.advice.get(uid)).cloned(),
        }
    }

    /// Adds a pod to the set with `key`, which is created if need be, and returns that set.
    pub(crate) fn add(&mut self, pod: &Arc<Pod>, key: PodSetKey) -> PodSetId {
        self.pods += 1;
        self.gated += usize::from(is_gated(pod));
        let id = self.ids.get(&key).copied().unwrap_or_else(|| {
            let key = Arc::new(key);
            let id = self.sets.insert(PodSet::new(key.clone()));
            if let Some(member) = &key.gang {
                self.by_gang.entry(member.gang.clone()).or_default().insert(id);
            }
            self.nominated.extend(key.nominated.as_ref().map(|_| id));
            self.ids.insert(key, id);
            id
        });
        self.sets[id].insert(pod);
        self.sets[id].is_explained = false;
        id
    }

    /// Puts a new version of a pod with the same key in the place of the old.
    pub(crate) fn replace(&mut self, id: PodSetId, old: &Arc<Pod>, new: &Arc<Pod>) {
        self.sets[id].remove(old);
        self.sets[id].insert(new);
    }

    /// Removes a pod from its set. If it was the last pod, the set is removed too and returned.
    pub(crate) fn remove(&mut self, id: PodSetId, pod: &Arc<Pod>) -> Option<PodSet> {
        self.pods -= 1;
        self.gated -= usize::from(is_gated(pod));
        self.sets[id].remove(pod);
        if self.sets[id].count() > 0 {
            return None;
        }
        let set = self.sets.remove(id)?;
        self.ids.remove(&set.key);
        self.nominated.remove(&id);
        if let Some(member) = &set.key.gang
            && let Some(ids) = self.by_gang.get_mut(&member.gang)
        {
            ids.remove(&id);
            if ids.is_empty() {
                self.by_gang.remove(&member.gang);
            }
        }
        Some(set)
    }

    /// Tells sets apart by the label keys that `shape` selects on, until [`Self::forget`] is called for it. Returns
    /// whether a key is new, so that the waiting pods must be regrouped.
    pub(crate) fn distinguish(&mut self, shape: &Shape) -> bool {
        let known = self.keys.len();
        for key in selected_keys(shape) {
            *self.keys.entry(key.clone()).or_default() += 1;
        }
        let has_new_keys = self.keys.len() > known;
        if has_new_keys && self.keys.values().filter(|&&users| users == 0).count() > MOST_IDLE_KEYS
        {
            self.keys.retain(|_, users| *users > 0);
        }
        has_new_keys
    }

    pub(crate) fn forget(&mut self, shape: &Shape) {
        for key in selected_keys(shape) {
            self.keys.entry(key.clone()).and_modify(|users| *users -= 1);
        }
    }
}

fn is_gated(pod: &Pod) -> bool {
    matches!(pod.shape.obstacle, Some(Obstacle::Gated(_)))
}

fn selected_keys(shape: &Shape) -> impl Iterator<Item = &Text> {
    shape.terms().flat_map(|term| &term.pods.labels).flat_map(|selector| selector.keys())
}
