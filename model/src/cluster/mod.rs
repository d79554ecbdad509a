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

mod backlog;
mod census;
mod storage;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use backlog::Backlog;
pub use backlog::{Class, Queue};
use census::Census;
pub use census::PerNode;
pub use storage::{Storage, StorageChange};

use crate::{
    Advice, Caution, Eviction, Failure, Labels, Mark, Node, Obstacle, Placement, Pod, PodSelector,
    PodSet, Readiness, Text, Uid, Usage,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Pod(Pod),
    /// Deleted or finished.
    PodGone(Uid),
    /// Gone as well, for a reason that may say something about its node.
    PodFailed(Failure),
    /// News that changes no state.
    Evicted(Eviction),
    /// What an object yields that says nothing of use.
    Nothing,
    Node(Node),
    NodeGone(Text),
    Namespace(Text, Labels),
    NamespaceGone(Text),
    Storage(Text, StorageChange),
}

impl Change {
    /// The pod whose state it changes.
    pub fn pod(&self) -> Option<&Uid> {
        match self {
            Self::Pod(Pod { uid, .. })
            | Self::PodGone(uid)
            | Self::PodFailed(Failure { uid, .. }) => Some(uid),
            _ => None,
        }
    }
}

/// What some changes mean for planning.
#[derive(Debug, Default)]
pub struct Effect {
    /// A new plan could differ from the last.
    pub replan: bool,
    /// Pods that turned up on a node unplanned, and that rules between pods take note of.
    pub intruders: Vec<Arc<Pod>>,
    /// Labels of a node or namespace changed, which can redraw any rule between pods.
    pub relabelled: bool,
    /// A storage object changed, which matters only to pods with volumes.
    pub storage: bool,
}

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

/// A node name with what is known under it.
#[derive(Debug, Default)]
pub struct Host {
    pub node: Option<Node>,
    pub usage: Usage,
    /// The part of that which is not bound yet.
    pub reserved: Usage,
    pub caution: Caution,
    /// A node that has not is still starting.
    pub has_been_ready: bool,
    residents: usize,
    unreadable_residents: usize,
}

impl Host {
    /// The room left of a resource.
    pub fn free(&self, resource: &str) -> u64 {
        let allocatable = self.node.as_ref().map_or(0, |node| node.allocatable.get(resource));
        u128::from(allocatable).saturating_sub(self.taken(resource)) as u64
    }

    /// What its pods use, and what only its kubelet counts.
    pub fn taken(&self, resource: &str) -> u128 {
        self.usage.get(resource) + u128::from(self.caution.hidden.get(resource))
    }

    /// Whether its room is unknown, because the node or a pod on it could not be decoded.
    pub fn is_unreadable(&self) -> bool {
        self.unreadable_residents > 0 || self.node.as_ref().is_some_and(|node| node.unreadable)
    }
}

#[derive(Debug, Default)]
pub struct Cluster {
    pods: HashMap<Uid, (Arc<Pod>, Standing)>,
    hosts: BTreeMap<Text, Host>,
    backlog: Backlog,
    census: Census,
    storage: Storage,
}

impl Cluster {
    pub fn apply(&mut self, change: Change, effect: &mut Effect) {
        match change {
            Change::Pod(pod) => self.put_pod(pod, effect),
            Change::PodGone(uid) | Change::PodFailed(Failure { uid, .. }) => {
                self.drop_pod(&uid, effect)
            }
            Change::Evicted(_) | Change::Nothing => {}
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

    /// Returns whether that changed anything.
    pub fn set_caution(&mut self, node: &str, caution: Caution) -> bool {
        let host = self.hosts.get_mut(node).filter(|host| host.caution != caution);
        host.map(|host| host.caution = caution).is_some()
    }

    /// Replaces the advice for all jobs.
    pub fn set_advice(&mut self, advice: BTreeMap<Uid, Arc<Advice>>) {
        self.backlog.set_advice(advice);
    }

    pub fn pod(&self, uid: &Uid) -> Option<(&Arc<Pod>, &Standing)> {
        self.pods.get(uid).map(|(pod, standing)| (pod, standing))
    }

    pub fn pod_count(&self) -> usize {
        self.pods.len()
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.get(name)
    }

    /// The nodes, by name.
    pub fn nodes(&self) -> impl Iterator<Item = (&Node, &Host)> {
        self.hosts.values().filter_map(|host| Some((host.node.as_ref()?, host)))
    }

    /// The waiting pods, the highest priority first.
    pub fn backlog(&self) -> &BTreeMap<Class, Queue> {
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

    /// The marks of the placed pods, and where they are.
    pub fn marks(&self) -> &BTreeMap<Mark, PerNode> {
        self.census.marks()
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Whether a selector picks the pods of a namespace that have these labels.
    pub fn selects(&self, pods: &PodSelector, namespace: &Text, labels: &Labels) -> bool {
        self.census.selects(pods, namespace, labels)
    }

    fn put_pod(&mut self, mut pod: Pod, effect: &mut Effect) {
        let old = self.pods.get(&pod.uid);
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
            Some(old) if standing.node().is_none() => !same_labels || old.shape != pod.shape,
            Some(old) => {
                old.shape.requests != pod.shape.requests
                    || old.shape.obstacle != pod.shape.obstacle
                    || ((!same_labels || old.terminating != pod.terminating)
                        && (noted || self.census.takes_note_of(old)))
            }
            // A stranger that only takes room helps nobody.
            None => old.is_some() || noted || standing.node().is_none(),
        };
        if pod.node.is_some() {
            self.storage.promises.remove(&pod.uid);
        }
        self.remove(&pod.uid);
        self.insert(pod, standing);
    }

    fn drop_pod(&mut self, uid: &Uid, effect: &mut Effect) {
        self.storage.promises.remove(uid);
        effect.replan |= self.remove(uid).is_some_and(|(_, standing)| standing.node().is_some());
    }

    fn put_node(&mut self, name: Text, node: Option<Node>, effect: &mut Effect) {
        self.edit_host(&name, |host| {
            effect.replan |= host.node != node;
            if let (Some(old), Some(new)) = (&host.node, &node) {
                effect.relabelled |= old.labels != new.labels;
            }
            // The pods of a node that was not known join its domains only now.
            effect.relabelled |= host.node.is_none() && host.residents > 0;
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
            self.edit_host(node, |host| {
                host.usage.add(&pod.shape.requests);
                if pod.node.is_none() {
                    host.reserved.add(&pod.shape.requests);
                }
                host.residents += 1;
                host.unreadable_residents += usize::from(is_unreadable(&pod));
            });
            self.census.add(&pod, node);
            self.storage.count(&pod, node, 1);
        }
        self.backlog.distinguish(&pod.shape);
        if standing == Standing::Waiting && self.backlog.add(&pod) {
            self.census.follow(&pod.shape, self.backlog.classes().keys(), placed(&self.pods));
        }
        self.pods.insert(pod.uid.clone(), (pod, standing));
    }

    fn remove(&mut self, uid: &Uid) -> Option<(Arc<Pod>, Standing)> {
        let (pod, standing) = self.pods.remove(uid)?;
        if let Some(node) = standing.node() {
            self.edit_host(node, |host| {
                host.usage.subtract(&pod.shape.requests);
                if pod.node.is_none() {
                    host.reserved.subtract(&pod.shape.requests);
                }
                host.residents -= 1;
                host.unreadable_residents -= usize::from(is_unreadable(&pod));
            });
            self.census.remove(&pod, node);
            self.storage.count(&pod, node, -1);
        }
        self.backlog.forget(&pod.shape);
        if standing == Standing::Waiting {
            self.backlog.remove(&pod);
        }
        Some((pod, standing))
    }

    fn edit_host(&mut self, name: &Text, edit: impl FnOnce(&mut Host)) {
        let host = self.hosts.entry(name.clone()).or_default();
        edit(host);
        if host.node.is_none() && host.residents == 0 {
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

/// The pods that hold room, each with its node, in no order.
fn placed(
    pods: &HashMap<Uid, (Arc<Pod>, Standing)>,
) -> impl Iterator<Item = (&Pod, &Text)> + Clone {
    pods.values().filter_map(|(pod, standing)| Some((&**pod, standing.node()?)))
}

fn is_unreadable(pod: &Pod) -> bool {
    matches!(pod.shape.obstacle, Some(Obstacle::Unreadable(_)))
}
