//! What a change did to the cache. The planner wakes only the jobs that a delta can help, and the
//! bind queue withdraws only the binds that one can make wrong.

use std::sync::Arc;

use model::{DeviceId, GangKey, GroupKey, NodeId, Pod, PodSetId, Text, Uid};

use crate::affinity::SubjectId;

#[derive(Clone, Debug, PartialEq)]
pub enum Delta {
    /// A pod has begun to hold room. `is_planned` says that a plan of weir's put it there.
    PodAdded {
        pod: Arc<Pod>,
        node: NodeId,
        is_planned: bool,
    },
    /// A pod holds its room no longer.
    PodRemoved {
        pod: Arc<Pod>,
        node: NodeId,
    },
    /// A pod that holds room has a new version, which may differ in nothing that matters.
    PodUpdated {
        old: Arc<Pod>,
        new: Arc<Pod>,
        node: NodeId,
    },
    /// A node has more pods of some kind that a rule between pods counts, or fewer.
    AffinityCount {
        subject: SubjectId,
        node: NodeId,
        has_grown: bool,
    },

    /// A waiting pod joined a set, or may now run where it could not.
    PodSetGrew(PodSetId),
    /// A pod left a set. The set is gone with its last pod.
    PodSetShrank(PodSetId),
    /// A set has a new reason, or has one for its newest pods.
    PodSetExplained(PodSetId),
    /// A waiting pod moved to another set, or got or lost a nominated node or a reason of its own.
    PodStatus(Uid),

    /// A gang needs other members or other room than it did.
    GangChanged(GangKey),
    /// A member of a gang has a new version, in which it may be bound or admitted.
    GangMemberUpdated(GangKey),
    /// The queue that a PodGroup names has changed, and with it the queue of its pods.
    GroupQueue(GroupKey),
    /// A Job has a new deadline, by which its pods will have ended, or a stated runtime has proved false.
    Deadline,
    /// A Job has come or gone, or survives another number of evictions.
    Retries,

    NodeAddedOrRemoved(NodeId),
    /// A node's allocatable resources, taints, conditions or back-off changed.
    NodeChanged(NodeId),
    /// A node's labels with these keys were added, changed or removed.
    NodeRelabelled(NodeId, Vec<Text>),
    /// A waiting pod's claim on a node has come into force.
    Claimed(Uid),
    /// A claim on a node has ended, or the node has begun or ceased to wait for its DaemonSets.
    ClaimsChanged(NodeId),
    /// A namespace's new labels change which pods some rule between pods selects.
    NamespaceRelabelled(Text),

    /// A PersistentVolumeClaim that a placed pod uses has changed, or its volume has.
    ClaimInUse,
    /// The volumes, capacities or attach slots that are on offer changed.
    StorageSupply,
    /// The devices on offer have changed, or some that several nodes reach have become free.
    DeviceSupply,
    /// Which devices of this node are held by resource claims has changed.
    NodeDevices(NodeId),
    /// A new allocation is stored that takes more of this device or of its counters than was left.
    DeviceOverlap(DeviceId),
    /// A PodDisruptionBudget of this namespace may allow more.
    Budget(Text),
    /// A PriorityClass changed, or whether the PodDisruptionBudgets are known.
    PreemptionRights,
}

impl Delta {
    /// The gang that has changed, or one of whose members has.
    pub fn gang(&self) -> Option<&GangKey> {
        match self {
            Self::GangChanged(key) | Self::GangMemberUpdated(key) => Some(key),
            _ => None,
        }
    }
}
