//! What a watch or a file says about one object.

use std::collections::BTreeMap;

use crate::{
    Attachment, Capacity, Claim, DeviceClaim, DeviceClass, DeviceSlice, DeviceTaintRule,
    DisruptionBudget, Driver, Eviction, Failure, Group, GroupKey, Labels, Node, Pod, StorageClass,
    Text, Uid, Volume,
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
    /// Whether the node with this name has a Lease, which shows that a kubelet stands behind it.
    NodeLease(Text, bool),
    Namespace(Text, Labels),
    NamespaceGone(Text),
    Storage(Text, StorageChange),
    Device(Text, DeviceChange),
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

impl Change {
    /// So many new machines like a node, each with the devices that some slices give that node.
    pub fn copies<'a>(
        node: &Node,
        count: u32,
        slices: impl Iterator<Item = (&'a Text, &'a DeviceSlice)>,
    ) -> Vec<Self> {
        let slices =
            Vec::from_iter(slices.filter(|(_, slice)| slice.node.as_ref() == Some(&node.name)));
        let mut changes = Vec::new();
        for copy in (1..=count).map(|number| node.copy(number)) {
            changes.extend(slices.iter().map(|(name, slice)| {
                Self::Device(
                    format!("{name}/{}", copy.name).into(),
                    DeviceChange::Slice(Some(slice.copy(&copy.name))),
                )
            }));
            changes.push(Self::Node(copy));
        }
        changes
    }
}

/// The new state of an object of Dynamic Resource Allocation. `None` if it is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceChange {
    Claim(Option<DeviceClaim>),
    Slice(Option<DeviceSlice>),
    Class(Option<DeviceClass>),
    TaintRule(Option<DeviceTaintRule>),
}
