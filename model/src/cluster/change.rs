//! What the cluster state is told, and what that means for planning.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{
    DisruptionBudget, Eviction, Failure, GangKey, Group, GroupKey, Labels, Node, Pod,
    StorageChange, Text, Uid,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Pod(Pod),
    /// Deleted or finished.
    PodGone(Uid),
    /// Finished, and still counted by its gang.
    PodSucceeded(Pod),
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
    Group(GroupKey, Option<Box<Group>>),
    PriorityClass(Text, Option<i32>),
    Budget(Text, Option<DisruptionBudget>),
    /// Whether the PodDisruptionBudgets cannot be listed, so that no eviction is safe.
    BudgetsUnknown(bool),
}

impl Change {
    /// The pod whose state it changes.
    pub fn pod(&self) -> Option<&Uid> {
        match self {
            Self::Pod(Pod { uid, .. })
            | Self::PodSucceeded(Pod { uid, .. })
            | Self::PodGone(uid)
            | Self::PodFailed(Failure { uid, .. }) => Some(uid),
            _ => None,
        }
    }
}

/// What some changes mean for planning.
#[derive(Debug, Default)]
pub struct Effect {
    /// A new plan could differ from the last, for more than the arrivals.
    pub replan: bool,
    /// Pods that have begun to wait.
    pub arrivals: Vec<Uid>,
    /// Pods that turned up on a node unplanned, and that rules between pods take note of.
    pub intruders: Vec<Arc<Pod>>,
    /// Labels of a node or namespace changed, which can redraw any rule between pods.
    pub relabelled: bool,
    /// A storage object changed, which matters only to pods with volumes.
    pub storage: bool,
    /// The gangs whose group or members changed.
    pub gangs: BTreeSet<GangKey>,
}

impl Effect {
    pub(super) fn touch_gang(&mut self, pod: &Pod) {
        self.gangs.extend(pod.gang_key().cloned());
    }
}
