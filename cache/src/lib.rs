//! The cluster as weir knows it: the one mutable state.
//!
//! [`Cache::apply`] takes in what a watch saw, and [`Cache::commit`] what the planner decided. Each
//! records [`Delta`]s, which say what has changed for those who keep something derived from the cache.
//!
//! A pod of weir's moves through these states. It holds room in the last two.
//!
//! ```text
//!              time passes           commit             the watch shows its node
//! BackingOff -------------> Waiting --------> Assumed --------------------------> Bound
//!     ^                        ^   withdrawn     |
//!     |                        +-----------------+
//!     +------------------------------------------+
//!                     its bind is refused
//! ```
//!
//! Pods are keyed by UID and count on their node whether or not it has been seen, so the state does
//! not depend on the order in which different watches deliver their changes.

mod admissions;
mod affinity;
mod attempts;
mod backlog;
mod claimants;
mod commit;
mod delta;
mod devices;
mod gangs;
mod membership;
mod moves;
mod nodes;
mod pods;
mod runtimes;
mod storage;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use affinity::{AffinityCounts, Subject, SubjectId};
pub use attempts::Returning;
pub use backlog::{Backlog, PodSet, PodSetKey};
pub use delta::Delta;
pub use devices::{Claims as DeviceClaims, DeviceNeed, Devices, Inventory, PoolDevice, Stock};
pub use gangs::{Gang, Gangs, MissingMembers, Supposed};
use index_vec::IndexSlice;
use model::{
    Advice, Change, DisruptionBudget, Failure, GangKey, Group, GroupKey, GroupKind, Hold,
    IncompleteGang, Labels, Memory, Node, NodeBackoff, NodeId, NodeRequest, Pod, PodSetId, Policy,
    Readiness, Reason, Resources, StorageChange, Text, Uid, Usage,
};
pub use nodes::NodeState;
use nodes::Nodes;
use pods::{Entry, Place};
pub use storage::{Storage, VolumeNeed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodState {
    Waiting,
    /// The pod's bind was refused, and it is left out of plans for a while.
    BackingOff,
    Assumed(Text),
    Bound(Text),
}

impl PodState {
    /// The node on which the pod holds room.
    pub fn node(&self) -> Option<&Text> {
        match self {
            Self::Waiting | Self::BackingOff => None,
            Self::Assumed(node) | Self::Bound(node) => Some(node),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Cache {
    pods: HashMap<Uid, Entry>,
    nodes: Nodes,
    /// The names of the nodes that have a Lease.
    leases: BTreeSet<Text>,
    backlog: Backlog,
    affinity: AffinityCounts,
    storage: Storage,
    devices: Devices,
    gangs: Gangs,
    capacity: Usage,
    used: Usage,
    leaving: BTreeSet<Uid>,
    priority_classes: BTreeMap<Text, i32>,
    budgets: BTreeMap<Text, DisruptionBudget>,
    are_budgets_unknown: bool,
    jobs_with_deadline: usize,
    undecided: membership::Undecided,
    returning: BTreeMap<GangKey, Returning>,
    /// The node of each claimant.
    claimed: HashMap<Uid, NodeId>,
    awaiting_daemons: BTreeSet<Text>,
    /// How many placed pods [belong to their node](Pod::belongs_to_node), as those of a DaemonSet do.
    daemons: usize,
    holds: Vec<Hold>,
    deltas: Vec<Delta>,
    /// What plans depend on and no object shows. Whoever changes its holds or incomplete gangs other than through a
    /// method of the cache must create a new planner.
    pub memory: Memory,
}

/// Methods that change the cache.
impl Cache {
    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Pod(pod) => self.put_pod(pod),
            Change::PodGone(uid) => {
                self.note_deletion(&uid);
                self.drop_pod(&uid);
            }
            Change::PodFailed(Failure { uid, .. }) => self.drop_pod(&uid),
            Change::PodSucceeded(pod) => self.put_succeeded(pod),
            Change::Evicted(_) | Change::Nothing => {}
            Change::Group(key, group) => self.put_group(key, group.map(|group| *group)),
            Change::PriorityClass(name, value) => {
                let is_news = put(&mut self.priority_classes, name, value);
                self.deltas.extend(is_news.then_some(Delta::PreemptionRights));
            }
            Change::Budget(key, budget) => {
                let namespace = key.split_once('/').map_or("", |(namespace, _)| namespace).into();
                let namespace = budget.as_ref().map_or(namespace, |new| new.namespace.clone());
                let is_news = put(&mut self.budgets, key, budget);
                self.deltas.extend(is_news.then_some(Delta::Budget(namespace)));
            }
            Change::BudgetsUnknown(are_unknown) => {
                let were_unknown = std::mem::replace(&mut self.are_budgets_unknown, are_unknown);
                self.deltas
                    .extend((were_unknown != are_unknown).then_some(Delta::PreemptionRights));
            }
            Change::Node(node) => self.put_node(&node.name.clone(), Some(node)),
            Change::NodeGone(name) => self.put_node(&name, None),
            Change::NodeLease(name, exists) => self.put_lease(name, exists),
            Change::Namespace(name, labels) => self.put_namespace(name, Some(labels)),
            Change::NamespaceGone(name) => self.put_namespace(name, None),
            Change::Storage(key, change) => self.put_storage(key, change),
            Change::Device(key, change) => self.put_device(key, change),
        }
    }

    /// What has changed since the last call, in order. Whoever changes the cache must call this.
    pub fn take_deltas(&mut self) -> Vec<Delta> {
        std::mem::take(&mut self.deltas)
    }

    pub fn has_deltas(&self) -> bool {
        !self.deltas.is_empty()
    }

    /// Moves a pod that is not bound to another state, and returns whether there is such a pod. Only
    /// a watch can say that a pod is bound.
    pub fn set_state(&mut self, uid: &Uid, state: PodState) -> bool {
        let pod = self.pod(uid).map(|(pod, _)| pod).filter(|pod| pod.node.is_none()).cloned();
        pod.map(|pod| self.replace(uid, Some((pod, state)))).is_some()
    }

    /// Takes in what an earlier process stored. A planner must be made anew afterwards.
    pub fn restore(&mut self, stored: Memory) {
        self.memory.absorb(stored);
        self.memory.backfilled.retain(|uid, _| self.pods.contains_key(uid));
        self.memory.moved.retain(|uid| self.pods.contains_key(uid));
        self.resume_moves();
        Vec::from_iter(self.gangs.keys().cloned()).iter().for_each(|key| self.recall(key));
    }

    /// Notes that weir is deleting a pod, or no longer is.
    pub fn set_being_evicted(&mut self, uid: &Uid, is_being_evicted: bool) {
        self.edit_pod(uid, |pod| pod.is_being_evicted = is_being_evicted);
        if !is_being_evicted {
            self.memory.moves.remove(uid);
        }
    }

    pub fn set_backoff(&mut self, node: &str, backoff: NodeBackoff) {
        if let Some(id) = self.node_id(node).filter(|&id| self.nodes.states[id].backoff != backoff)
        {
            self.nodes.states[id].backoff = backoff;
            self.deltas.push(Delta::NodeChanged(id));
        }
    }

    /// Keeps waiting pods apart by the labels that a policy's queues are split on. Whoever plans with that
    /// policy must call this first.
    pub fn split_for(&mut self, policy: &Policy) {
        let labels = policy.split_labels().cloned().collect();
        if self.backlog.split_labels != labels {
            self.backlog.split_labels = labels;
            self.regroup_all();
        }
    }

    /// Replaces the advice for all jobs, which is by controller.
    pub fn set_advice(&mut self, advice: BTreeMap<Uid, Arc<Advice>>) {
        self.backlog.advice = advice;
        self.regroup_all();
    }

    /// Notes the ProvisioningRequest of a gang, by the gang's id.
    pub fn set_node_request(
        &mut self,
        id: &Text,
        gang: Option<&GangKey>,
        new: Option<NodeRequest>,
    ) {
        put(&mut self.memory.node_requests, id.clone(), new);
        self.deltas.extend(gang.cloned().map(Delta::GangChanged));
    }

    /// Notes that a gang is under its minimum, or no longer is.
    pub fn set_incomplete(&mut self, gang: &GangKey, new: Option<IncompleteGang>) {
        let since = self.memory.incomplete_gangs.get(&gang.id()).map(|old| old.since);
        put(&mut self.memory.incomplete_gangs, gang.id(), new);
        if since != new.map(|new| new.since) {
            self.deltas.push(Delta::GangChanged(gang.clone()));
        }
    }

    fn put_group(&mut self, key: GroupKey, new: Option<Group>) {
        let old = self.gangs.group(&key).cloned();
        if !self.gangs.put_group(&key, new) {
            return;
        }
        let new = self.gangs.group(&key);
        let [before, after] = [old.as_ref(), new].map(|group| group?.deadline);
        self.jobs_with_deadline += usize::from(after.is_some());
        self.jobs_with_deadline -= usize::from(before.is_some());
        self.deltas.extend((before != after).then_some(Delta::Deadline));
        let [before, after] = [old.as_ref(), new].map(|group| Some(group?.retries));
        self.deltas
            .extend((key.kind == GroupKind::Job && before != after).then_some(Delta::Retries));
        let [before, after] = [old.as_ref(), new].map(|group| group?.queue.as_ref());
        self.deltas.extend((before != after).then(|| Delta::GroupQueue(key.clone())));
        self.deltas.extend(self.gangs.of_group(&key).cloned().map(Delta::GangChanged));
        let [before, after] =
            [old.as_ref(), new].map(|group| group.map_or(0, |group| group.failed_indexes));
        let is_its = |pod: &Arc<Pod>| pod.controller_key().as_ref() == Some(&key);
        let losers = self
            .gangs
            .keys()
            .take_while(|_| before != after)
            .filter(|gang| self.gangs.get(gang).live().any(is_its));
        self.deltas.extend(losers.cloned().map(Delta::GangChanged));
        let is_another = old.as_ref().map(|old| &old.uid) != new.map(|new| &new.uid);
        let gang = GangKey::of(key);
        if is_another && old.is_some() {
            self.forget_attempt(&gang);
        }
        if is_another {
            self.settle_gangs_of(&gang.group);
        }
        self.deltas.extend((!gang.group.kind.is_controller()).then_some(Delta::GangChanged(gang)));
    }

    fn put_node(&mut self, name: &Text, new: Option<Node>) {
        let (id, new) = (self.nodes.enter(name), new.map(|new| self.devices.equipped(new)));
        let state = &mut self.nodes.states[id];
        let old = std::mem::replace(&mut state.node, new);
        old.iter().for_each(|old| self.capacity.subtract(&old.allocatable));
        state.node.iter().for_each(|new| self.capacity.add(&new.allocatable));
        let is_same = old.as_ref().map(|old| &old.uid) == state.node.as_ref().map(|new| &new.uid);
        let is_changed = old != state.node;
        let is_ready = state.node.as_ref().is_some_and(|new| new.readiness == Readiness::Ready);
        state.has_lease = self.leases.contains(name);
        state.has_been_ready = is_ready || (is_same && state.has_been_ready);
        match (old, &state.node) {
            (None, None) => {}
            (None, Some(_)) | (Some(_), None) => self.deltas.push(Delta::NodeAddedOrRemoved(id)),
            (Some(old), Some(new)) => {
                let keys = changed_keys(&old.labels, &new.labels);
                self.deltas.extend((!keys.is_empty()).then_some(Delta::NodeRelabelled(id, keys)));
                let differs = Node { labels: new.labels.clone(), ..old } != *new;
                self.deltas.extend(differs.then_some(Delta::NodeChanged(id)));
            }
        }
        self.review_claims(id, is_changed);
        self.count_unused_devices(name);
        self.nodes.tidy(id);
    }

    fn put_namespace(&mut self, name: Text, labels: Option<Labels>) {
        if self.affinity.put_namespace(&name, labels, pods::placed(&self.pods)) {
            self.deltas.push(Delta::NamespaceRelabelled(name));
        }
    }

    fn put_storage(&mut self, key: Text, change: StorageChange) {
        let impact = self.storage.apply(key, change);
        self.deltas.extend(impact.changes_supply.then_some(Delta::StorageSupply));
        for claim in &impact.claims {
            self.deltas.extend((self.storage.users(claim) > 0).then_some(Delta::ClaimInUse));
            for uid in self.storage.claimants(claim).cloned().collect::<Vec<_>>() {
                self.regroup(&uid);
                self.deltas.extend(self.pod_set_of(&uid).map(Delta::PodSetGrew));
            }
        }
    }

    fn has_budget(&self, namespace: &str) -> bool {
        let first = self.budgets.range(Text::from(format!("{namespace}/"))..).next();
        first.is_some_and(|(_, budget)| budget.namespace == namespace)
    }
}

/// Methods that read the cache.
impl Cache {
    pub fn pod(&self, uid: &Uid) -> Option<(&Arc<Pod>, &PodState)> {
        self.pods.get(uid).map(|entry| (&entry.pod, &entry.state))
    }

    /// All pods, in no order.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.values().map(|entry| &entry.pod)
    }

    pub fn pod_count(&self) -> usize {
        self.pods.len()
    }

    /// The pods that hold room and are being deleted, each with its node.
    pub fn leaving(&self) -> impl Iterator<Item = (&Arc<Pod>, NodeId)> {
        self.leaving.iter().filter_map(|uid| match self.pods.get(uid)? {
            Entry { pod, place: Place::Node(node), .. } => Some((pod, *node)),
            _ => None,
        })
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// The pod set that a pod waits in. `None` unless the pod waits.
    pub fn pod_set_of(&self, uid: &Uid) -> Option<PodSetId> {
        match self.pods.get(uid)?.place {
            Place::Set(id) => Some(id),
            Place::Node(_) | Place::Nowhere => None,
        }
    }

    /// The key of the set that a pod would wait in.
    pub(crate) fn key_of(&self, pod: &Pod) -> PodSetKey {
        self.backlog.key_of(pod, self.storage.needs(pod), self.devices.needs(pod))
    }

    /// The pod that a controller would make in the place of one that runs, with the key of its set.
    pub fn replacement(&self, old: &Pod) -> (Pod, PodSetKey) {
        let (pod, devices) = self.devices.replacement(old);
        let key = self.backlog.key_of(&pod, self.storage.needs(&pod), devices);
        (pod, key)
    }

    /// Why a pod waited when its set was last explained.
    pub fn reason(&self, uid: &Uid) -> Option<&Reason> {
        let set = self.backlog.get(self.pod_set_of(uid)?)?;
        self.backlog.pod_reasons.get(uid).or(set.reason.as_ref())
    }

    /// The holds of the last committed plan.
    pub fn holds(&self) -> &[Hold] {
        &self.holds
    }

    /// What all nodes have allocatable.
    pub fn capacity(&self) -> &Usage {
        &self.capacity
    }

    /// What all placed pods request.
    pub fn used(&self) -> &Usage {
        &self.used
    }

    /// Whether all nodes together have `times` times `requests` free.
    pub fn has_free(&self, requests: &Resources, times: u64) -> bool {
        requests.iter().all(|(name, amount)| {
            self.used.get(name) + u128::from(amount) * u128::from(times) <= self.capacity.get(name)
        })
    }

    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.nodes.ids.get(name).copied()
    }

    pub fn node_state(&self, name: &str) -> Option<&NodeState> {
        Some(&self.nodes.states[self.node_id(name)?])
    }

    /// The node states by id, including those whose node is deleted or has not been seen.
    pub fn node_states(&self) -> &IndexSlice<NodeId, [NodeState]> {
        &self.nodes.states
    }

    /// The nodes, by name.
    pub fn nodes(&self) -> impl Iterator<Item = (&Node, &NodeState)> {
        let states = self.nodes.ids.values().map(|&id| &self.nodes.states[id]);
        states.filter_map(|state| Some((state.node.as_ref()?, state)))
    }

    pub fn affinity(&self) -> &AffinityCounts {
        &self.affinity
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn gangs(&self) -> &Gangs {
        &self.gangs
    }

    /// The PodDisruptionBudgets. `None` if they are not known.
    pub fn budgets(&self) -> Option<impl Iterator<Item = &DisruptionBudget>> {
        (!self.are_budgets_unknown).then(|| self.budgets.values())
    }

    /// The priority that a group gives its whole gang.
    pub fn priority_of(&self, group: &Group) -> Option<i32> {
        group.priority.or_else(|| self.priority_classes.get(&group.priority_class).copied())
    }

    /// The priority of a gang: the one that its group gives, or else the highest of its members.
    pub fn priority_of_gang(&self, gang: Gang<'_>) -> i32 {
        let of_members = || gang.members().map(|(pod, _)| pod.priority).max();
        gang.group.and_then(|group| self.priority_of(group)).or_else(of_members).unwrap_or(0)
    }
}

/// Nodes get their ids in the order of their names, so that no plan depends on the order of the changes.
impl FromIterator<Change> for Cache {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        let changes = Vec::from_iter(changes);
        let names = changes.iter().filter_map(|change| match change {
            Change::Node(node) => Some(&node.name),
            _ => None,
        });
        let mut cache = Self::default();
        BTreeSet::from_iter(names).into_iter().for_each(|name| _ = cache.nodes.enter(name));
        for change in changes {
            cache.apply(change);
            cache.deltas.clear();
        }
        cache
    }
}

/// Inserts `value`, or removes the key if it is `None`. Returns whether that changed the map.
fn put<K: Ord, T: PartialEq>(map: &mut BTreeMap<K, T>, key: K, value: Option<T>) -> bool {
    let is_news = map.get(&key) != value.as_ref();
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    is_news
}

fn changed_keys(old: &Labels, new: &Labels) -> Vec<Text> {
    let changed = old.iter().filter(|(key, value)| new.get(key) != Some(value));
    let added = new.iter().filter(|(key, _)| old.get(key).is_none());
    changed.chain(added).map(|(key, _)| key.clone()).collect()
}
