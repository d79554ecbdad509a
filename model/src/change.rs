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
    /// The pod was deleted, or has finished in a way that matters neither to a gang nor to node health.
    PodGone(Uid),
    /// A gang member has succeeded, and still counts towards its gang's minimum.
    PodSucceeded(Pod),
    /// The pod has failed on its node, and so is gone. The kubelet's reason may point to a fault of the node.
    PodFailed(Failure),
    /// A kubelet's `Evicted` event, which informs node health and changes no object's state.
    Evicted(Eviction),
    /// The result of decoding an object that says nothing of use.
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
    /// The pod whose state this change alters, if any.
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
    /// A CSINode: how many volumes each driver on the node can attach.
    Limits(Option<BTreeMap<Text, usize>>),
    Driver(Option<Driver>),
    Capacity(Option<Capacity>),
    Attachment(Option<Attachment>),
}

impl Change {
    /// The changes that add `count` copies of a node, each with the devices that `slices` give the original.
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
