//! The cluster as weir knows it, kept up to date one change at a time.
//!
//! A pod of weir's moves through these standings. It holds room in the last two.
//!
//! ```text
//!           resume              reserve              the watch shows its node
//! Resting ----------> Waiting ----------> Reserved --------------------------> Bound
//!    ^                   ^      release      |
//!    |                   +-------------------+
//!    +---------------------------------------+
//!                       rest
//! ```
//!
//! Pods are keyed by UID and count on their node whether or not it has been seen, so the state does
//! not depend on the order in which different watches deliver their changes.

mod accounts;
mod backlog;
mod census;
mod change;
mod gangs;
mod host;
mod storage;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub use accounts::{Account, Accounts};
use backlog::Backlog;
pub use backlog::{Class, Cohort};
use census::Census;
pub use census::PerNode;
pub use change::{Change, Effect};
pub use gangs::{Gang, Gangs, Lack};
pub use host::Host;
pub use storage::{Storage, StorageChange};

use crate::{
    Advice, Caution, DisruptionBudget, Failure, GangKey, Group, GroupKey, GroupKind, Labels, Mark,
    Memory, Node, Placement, Pod, PodSelector, PodSet, Readiness, Text, Uid, Usage,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Waiting,
    /// Left out of plans for a while.
    Resting,
    Reserved(Text),
    Bound(Text),
}

impl Standing {
    /// The node on which the pod holds room.
    pub fn node(&self) -> Option<&Text> {
        match self {
            Self::Waiting | Self::Resting => None,
            Self::Reserved(node) | Self::Bound(node) => Some(node),
        }
    }
}

#[derive(Debug, Default)]
pub struct Cluster {
    pods: HashMap<Uid, (Arc<Pod>, Standing)>,
    hosts: BTreeMap<Text, Host>,
    backlog: Backlog,
    census: Census,
    storage: Storage,
    gangs: Gangs,
    accounts: Accounts,
    capacity: Usage,
    leaving: BTreeSet<Uid>,
    priority_classes: BTreeMap<Text, i32>,
    budgets: BTreeMap<Text, DisruptionBudget>,
    are_budgets_unknown: bool,
    pub memory: Memory,
}

impl Cluster {
    pub fn apply(&mut self, change: Change, effect: &mut Effect) {
        match change {
            Change::Pod(pod) => self.put_pod(pod, effect),
            Change::PodGone(uid) | Change::PodFailed(Failure { uid, .. }) => {
                self.drop_pod(&uid, effect)
            }
            Change::PodSucceeded(pod) => {
                self.drop_pod(&pod.uid, effect);
                effect.touch_gang(&pod);
                effect.replan = true;
                self.gangs.add_succeeded(pod);
            }
            Change::Evicted(_) | Change::Nothing => {}
            Change::Group(key, group) => self.put_group(key, group.map(|group| *group), effect),
            Change::PriorityClass(name, value) => {
                effect.replan |= put(&mut self.priority_classes, name, value);
            }
            Change::Budget(key, budget) => effect.replan |= put(&mut self.budgets, key, budget),
            Change::BudgetsUnknown(are_unknown) => {
                effect.replan |= self.are_budgets_unknown != are_unknown;
                self.are_budgets_unknown = are_unknown;
            }
            Change::Node(node) => self.put_node(node.name.clone(), Some(node), effect),
            Change::NodeGone(name) => self.put_node(name, None, effect),
            Change::Namespace(name, labels) => self.put_namespace(name, Some(labels), effect),
            Change::NamespaceGone(name) => self.put_namespace(name, None, effect),
            Change::Storage(key, change) => {
                self.storage.apply(key, change);
                effect.storage = true;
            }
        }
    }

    /// Holds the room and the volumes of a placement.
    pub fn reserve(&mut self, Placement { pod, node, volumes }: &Placement) {
        self.set_standing(&pod.uid, Standing::Reserved(node.clone()));
        if !volumes.is_empty() {
            self.storage.promises.insert(pod.uid.clone(), (node.clone(), volumes.clone()));
        }
    }

    /// Moves a pod that is not bound to another standing. Only a watch can say that it is bound.
    pub fn set_standing(&mut self, uid: &Uid, standing: Standing) {
        if self.pods.get(uid).is_some_and(|(pod, _)| pod.node.is_none())
            && let Some((pod, _)) = self.remove(uid)
        {
            self.storage.promises.remove(uid);
            self.insert(pod, standing);
        }
    }

    /// Looks at the cluster as it would be without some pods.
    pub fn without<T>(&mut self, uids: &[Uid], look: impl FnOnce(&Self) -> T) -> T {
        let taken: Vec<_> = uids.iter().filter_map(|uid| self.remove(uid)).collect();
        let seen = look(self);
        taken.into_iter().for_each(|(pod, standing)| self.insert(pod, standing));
        seen
    }

    /// Notes that weir is deleting a pod, or no longer is.
    pub fn set_doomed(&mut self, uid: &Uid, is_doomed: bool) {
        self.edit_pod(uid, |pod| pod.is_doomed = is_doomed);
    }

    pub fn nominate(&mut self, uid: &Uid, node: Option<Text>) {
        self.edit_pod(uid, |pod| pod.nominated = node);
    }

    /// Returns whether that changed anything.
    pub fn set_caution(&mut self, node: &str, caution: Caution) -> bool {
        let is_news = self.hosts.get(node).is_some_and(|host| host.caution != caution);
        if is_news {
            self.edit_host(&node.into(), |host| host.caution = caution);
        }
        is_news
    }

    /// Replaces the advice for all jobs.
    pub fn set_advice(&mut self, advice: BTreeMap<Uid, Arc<Advice>>) {
        self.backlog.set_advice(advice);
    }

    pub fn pod(&self, uid: &Uid) -> Option<(&Arc<Pod>, &Standing)> {
        self.pods.get(uid).map(|(pod, standing)| (pod, standing))
    }

    /// In no order.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.values().map(|(pod, _)| pod)
    }

    pub fn pod_count(&self) -> usize {
        self.pods.len()
    }

    /// What all nodes have allocatable.
    pub fn capacity(&self) -> &Usage {
        &self.capacity
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.get(name)
    }

    /// The nodes, by name.
    pub fn nodes(&self) -> impl Iterator<Item = (&Node, &Host)> {
        self.hosts.values().filter_map(|host| Some((host.node.as_ref()?, host)))
    }

    /// The waiting pods, the highest priority first.
    pub fn backlog(&self) -> &BTreeMap<Class, Cohort> {
        self.backlog.classes()
    }

    /// How many pods wait, and how many of those have scheduling gates.
    pub fn waiting_and_gated(&self) -> (usize, usize) {
        (self.backlog.pods, self.backlog.gated)
    }

    pub fn class_of(&self, pod: &Pod) -> Class {
        self.backlog.class_of(pod)
    }

    /// Where the members of a set are. Kept for every set that a waiting pod names.
    pub fn members(&self, set: &PodSet) -> Option<&PerNode> {
        self.census.members(set)
    }

    pub fn is_member(&self, pod: &Pod, set: &PodSet) -> bool {
        self.census.is_member(pod, set)
    }

    /// The marks of the placed pods, and where they are.
    pub fn marks(&self) -> &BTreeMap<Mark, PerNode> {
        self.census.marks()
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// The pods that hold room and are being deleted, each with its node.
    pub fn leaving(&self) -> impl Iterator<Item = (&Arc<Pod>, &Text)> {
        self.leaving
            .iter()
            .filter_map(|uid| self.pod(uid))
            .filter_map(|(pod, standing)| Some((pod, standing.node()?)))
    }

    pub fn gangs(&self) -> &Gangs {
        &self.gangs
    }

    pub fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    /// `None` if they are not known.
    pub fn budgets(&self) -> Option<impl Iterator<Item = &DisruptionBudget>> {
        (!self.are_budgets_unknown).then(|| self.budgets.values())
    }

    /// The priority that a group gives its whole gang.
    pub fn priority_of(&self, group: &Group) -> Option<i32> {
        group.priority.or_else(|| self.priority_classes.get(&group.priority_class).copied())
    }

    /// That of its group, else the highest of its members.
    pub fn priority_of_gang(&self, gang: Gang<'_>) -> i32 {
        let of_members = || gang.members().map(|(pod, _)| pod.priority).max();
        gang.group.and_then(|group| self.priority_of(group)).or_else(of_members).unwrap_or(0)
    }

    /// When a pod will have ended, by its own runtime or its Job's deadline. One that has not
    /// started is taken to start at `now`.
    pub fn end_of(&self, pod: &Pod, now: i64) -> Option<i64> {
        let started = pod.started.unwrap_or(now);
        let of_job = || {
            let owner = pod
                .owner
                .as_ref()
                .filter(|owner| owner.kind == "Job" && owner.api_version == "batch/v1")?;
            let (namespace, name) = (pod.namespace.clone(), owner.name.clone());
            let job = self.gangs.group(&GroupKey { kind: GroupKind::Job, namespace, name })?;
            let (seconds, since) = job.deadline?;
            Some(since.unwrap_or(started).saturating_add(seconds))
        };
        let own = pod.runtime.map(|seconds| started.saturating_add(seconds));
        let doomed = pod.is_doomed.then_some(now);
        [pod.gone_by.or(doomed), own, of_job()].into_iter().flatten().min()
    }

    /// Whether a selector picks the pods of a namespace that have these labels.
    pub fn selects(&self, pods: &PodSelector, namespace: &Text, labels: &Labels) -> bool {
        self.census.selects(pods, namespace, labels)
    }

    fn put_pod(&mut self, mut pod: Pod, effect: &mut Effect) {
        effect.gangs.extend(self.gangs.remove_succeeded(&pod.uid));
        effect.touch_gang(&pod);
        let old = self.pods.get(&pod.uid);
        if let Some((old, _)) = old {
            effect.touch_gang(old);
            pod.is_doomed = old.is_doomed && !pod.terminating;
            if old.nominated != old.nominated_in_status {
                pod.nominated = old.nominated.clone();
            }
        }
        pod.was_planned = old.is_some_and(|(old, standing)| match standing {
            Standing::Reserved(node) => pod.node.as_ref() == Some(node),
            _ => old.was_planned && pod.node.is_some(),
        });
        let pod = Arc::new(pod);
        let standing = match (&pod.node, old) {
            (Some(node), _) => Standing::Bound(node.clone()),
            // A pod that is being deleted can no longer be bound.
            (None, _) if pod.terminating || pod.scheduler.is_none() => {
                return self.drop_pod(&pod.uid, effect);
            }
            (None, None | Some((_, Standing::Bound(_)))) => Standing::Waiting,
            (None, Some((_, standing))) => standing.clone(),
        };
        let in_place = old.filter(|(_, was)| was.node() == standing.node()).map(|(old, _)| old);
        let same_labels = in_place.is_some_and(|old| old.labels == pod.labels);
        let noted = standing.node().is_some() && self.census.takes_note_of(&pod);
        if noted && !same_labels {
            effect.intruders.push(pod.clone());
        }
        effect.replan |= match in_place {
            Some(old) if old.differs_in_line(&pod) => true,
            // A disruption budget may have been waiting for it.
            Some(old) if pod.is_ready && !old.is_ready && self.has_budget(&pod.namespace) => true,
            Some(old) if standing.node().is_none() => !same_labels || old.shape != pod.shape,
            Some(old) => {
                old.shape.requests != pod.shape.requests
                    || old.shape.obstacle != pod.shape.obstacle
                    || ((!same_labels || old.terminating != pod.terminating)
                        && (noted || self.census.takes_note_of(old)))
            }
            None if old.is_none() && standing == Standing::Waiting => {
                effect.arrivals.push(pod.uid.clone());
                false
            }
            // A stranger that only takes room helps nobody.
            None => {
                let concerns_others = noted || pod.gang.is_some() || pod.scheduler.is_some();
                old.is_some() || concerns_others || self.is_keeping_room()
            }
        };
        if pod.node.is_some() {
            self.storage.promises.remove(&pod.uid);
        }
        self.remove(&pod.uid);
        self.insert(pod, standing);
    }

    fn drop_pod(&mut self, uid: &Uid, effect: &mut Effect) {
        self.storage.promises.remove(uid);
        if let Some(gang) = self.gangs.remove_succeeded(uid) {
            effect.gangs.insert(gang);
            effect.replan = true;
        }
        let is_keeping_room = self.is_keeping_room();
        if let Some((pod, standing)) = self.remove(uid) {
            effect.touch_gang(&pod);
            effect.replan |= standing.node().is_some() || pod.gang.is_some() || is_keeping_room;
        }
    }

    fn has_budget(&self, namespace: &str) -> bool {
        let first = self.budgets.range(Text::from(format!("{namespace}/"))..).next();
        first.is_some_and(|(_, budget)| budget.namespace == namespace)
    }

    fn is_keeping_room(&self) -> bool {
        !self.memory.holds.is_empty() || self.backlog.nominated > 0
    }

    fn edit_pod(&mut self, uid: &Uid, edit: impl FnOnce(&mut Pod)) {
        if let Some((mut pod, standing)) = self.remove(uid) {
            edit(Arc::make_mut(&mut pod));
            self.insert(pod, standing);
        }
    }

    fn put_group(&mut self, key: GroupKey, group: Option<Group>, effect: &mut Effect) {
        if !self.gangs.put_group(&key, group) {
            return;
        }
        let mut gangs: Vec<_> = self.gangs.of_group(&key).cloned().collect();
        if !key.kind.is_controller() {
            gangs.push(GangKey::of(key));
        }
        effect.replan |= !gangs.is_empty() || !self.memory.holds.is_empty();
        effect.gangs.extend(gangs);
    }

    fn put_node(&mut self, name: Text, node: Option<Node>, effect: &mut Effect) {
        let old = self.hosts.get(&name).and_then(|host| host.node.as_ref());
        old.iter().for_each(|old| self.capacity.subtract(&old.allocatable));
        node.iter().for_each(|new| self.capacity.add(&new.allocatable));
        self.edit_host(&name, |host| {
            effect.replan |= host.node != node;
            if let (Some(old), Some(new)) = (&host.node, &node) {
                effect.relabelled |= old.labels != new.labels;
            }
            // The pods of a node that was not known join its domains only now.
            effect.relabelled |= host.node.is_none() && host.residents().len() > 0;
            let is_same =
                host.node.as_ref().map(|old| &old.uid) == node.as_ref().map(|new| &new.uid);
            let is_ready = node.as_ref().is_some_and(|node| node.readiness == Readiness::Ready);
            host.has_been_ready = is_ready || (is_same && host.has_been_ready);
            host.node = node;
        });
    }

    fn put_namespace(&mut self, name: Text, labels: Option<Labels>, effect: &mut Effect) {
        if self.census.put_namespace(name, labels, placed(&self.pods)) {
            effect.replan = true;
            effect.relabelled = true;
        }
    }

    fn insert(&mut self, pod: Arc<Pod>, standing: Standing) {
        if let Some(node) = standing.node() {
            self.edit_host(node, |host| host.count(&pod, true));
            self.census.add(&pod, node);
            self.storage.count(&pod, node, true);
            self.accounts.count(&pod, true);
            self.leaving.extend(pod.is_leaving().then(|| pod.uid.clone()));
        }
        self.gangs.add(&pod, standing.node());
        self.backlog.distinguish(&pod.shape);
        if standing == Standing::Waiting && self.backlog.add(&pod) {
            self.census.follow(&pod.shape, self.backlog.classes().keys(), placed(&self.pods));
        }
        self.pods.insert(pod.uid.clone(), (pod, standing));
    }

    fn remove(&mut self, uid: &Uid) -> Option<(Arc<Pod>, Standing)> {
        let (pod, standing) = self.pods.remove(uid)?;
        if let Some(node) = standing.node() {
            self.edit_host(node, |host| host.count(&pod, false));
            self.census.remove(&pod, node);
            self.storage.count(&pod, node, false);
            self.accounts.count(&pod, false);
            self.leaving.remove(uid);
        }
        self.gangs.remove(&pod);
        self.backlog.forget(&pod.shape);
        if standing == Standing::Waiting {
            self.backlog.remove(&pod);
        }
        Some((pod, standing))
    }

    fn edit_host(&mut self, name: &Text, edit: impl FnOnce(&mut Host)) {
        let host = self.hosts.entry(name.clone()).or_default();
        edit(host);
        host.measure_room();
        if host.node.is_none() && host.residents().len() == 0 {
            self.hosts.remove(name);
        }
    }
}

impl FromIterator<Change> for Cluster {
    fn from_iter<I: IntoIterator<Item = Change>>(changes: I) -> Self {
        let mut cluster = Self::default();
        changes.into_iter().for_each(|change| cluster.apply(change, &mut Effect::default()));
        cluster
    }
}

/// Returns whether that changed anything.
fn put<T: PartialEq>(map: &mut BTreeMap<Text, T>, key: Text, value: Option<T>) -> bool {
    let is_news = map.get(&key) != value.as_ref();
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
    is_news
}

/// The pods that hold room, each with its node, in no order.
fn placed(
    pods: &HashMap<Uid, (Arc<Pod>, Standing)>,
) -> impl Iterator<Item = (&Pod, &Text)> + Clone {
    pods.values().filter_map(|(pod, standing)| Some((&**pod, standing.node()?)))
}
