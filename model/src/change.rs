//! What a watch or a file says about one object.

use std::collections::BTreeMap;

use crate::{
    Attachment, Capacity, Claim, DisruptionBudget, Driver, Eviction, Failure, Group, GroupKey,
    Labels, Node, Pod, StorageClass, Text, Uid, Volume,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Pod(Pod),
    /// Deleted, or finished in a way that concerns nobody.
    PodGone(Uid),
    /// Finished, and still counted by its gang.
    PodSucceeded(Pod),
    /// Gone as well. Its reason, if it has one, may say something about its node.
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

/// The new state of a storage object. `None` if it is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StorageChange {
    Claim(Option<Claim>),
    Volume(Option<Volume>),
    Class(Option<StorageClass>),
    /// Of a node: how many volumes each of its drivers can attach.
    Limits(Option<BTreeMap<Text, usize>>),
    Driver(Option<Driver>),
    Capacity(Option<Capacity>),
    Attachment(Option<Attachment>),
}
