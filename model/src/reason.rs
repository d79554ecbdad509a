//! Why a pod waits, as data. `wording` puts it into words.

use std::collections::{BTreeMap, BTreeSet};

use crate::{DeviceProblem, GroupKey, GroupKind, Obstacle, Pressure, Quota, Resources, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// No node takes the pod. A node that lacks several resources is counted for each.
    NoNode {
        nodes: usize,
        causes: BTreeMap<Cause, usize>,
    },
    Obstacle(Obstacle),
    /// The API server refused the pod's bind, with this message.
    BindFailed(Text),
    /// The pod has a node, and waits for its PersistentVolumeClaims to be bound there.
    Provisioning,
    /// The pod's PersistentVolumeClaims were not bound on the chosen node, for this cause.
    ProvisioningFailed(VolumeTrouble),
    /// The pod's devices are allocated, and their drivers have yet to report them ready.
    PreparingDevices,
    /// A device's driver has reported this failure condition or, with `None`, nothing in time.
    DevicesFailed(Option<Text>),
    /// The pod is placed on this node, whose kubelet has yet to admit the probe pod that was bound first.
    AwaitingProbe(Text),
    Gang(GroupKey, GangTrouble),
    /// The job would take this queue over a cap.
    OverCap {
        queue: Text,
        quota: Quota,
        asked: u64,
        /// Whether the job is over the cap only because part of it is kept for a job ahead in the order.
        is_kept: bool,
    },
    /// If the pod started now, a waiting job would preempt it at once.
    Yielding,
    /// The pod waits for the inner reason, and a hold or a preemption is making room for it.
    Reserved(Box<Reason>, Reservation),
    /// The pod waits for the inner reason, and the remark tells its owner more.
    Remarked(Box<Reason>, Remark),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remark {
    /// The PodDisruptionBudget with this namespace and name has stopped a preemption for the job.
    Budget(Text, Text),
    /// No autoscaler will add nodes: each pod of the gang fits by itself, which is all that an autoscaler checks.
    NoScaleUp,
    /// The gang needs more nodes, and weir has asked for them with the ProvisioningRequest of this name.
    NodesRequested(Text),
    /// The gang's controller runs only this many pods at once, which is fewer than the minimum.
    SmallController(GroupKind, u32),
    Staged(Staging),
}

/// Controllers that make some pods only once others run or are bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staging {
    Spark,
    Mpi,
    LeaderWorkerSet,
    JobSet,
    StatefulSet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GangTrouble {
    /// The object that states the gang's minimum does not exist, or may not be listed.
    NoGroup,
    /// The gang's group object has an obstacle.
    Obstacle(Obstacle),
    /// The gang has too few pods that could be placed, in all or in a role.
    TooFew {
        pods: u32,
        minimum: u32,
        role: Option<Text>,
    },
    NoRoom(Box<Shortfall>),
    /// The members fit, but the group's `minResources` need this much more.
    NoRoomToCome(Resources),
    /// The pods of an earlier controller of the same name still run.
    Superseding,
    /// The gang's placed members are being evicted.
    Evicted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub minimum: u32,
    /// Members that have their node or have succeeded.
    pub present: u32,
    /// The present members, plus those that there is room for.
    pub fit: u32,
    /// What the members that do not fit request, of the resources that nodes lack.
    pub lacks: Resources,
    /// The topology key, if the members must fit within one of its domains.
    pub within: Option<Text>,
    /// Why the next member has no node.
    pub next: Reason,
    /// Whether the gang would not fit even if all other jobs ended.
    pub is_hopeless: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reservation {
    Hold { nodes: usize, expected_start: Option<i64> },
    Preemption,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeTrouble {
    TooSlow,
    TurnedDown,
    /// The API server refused a write, with this message.
    Refused(Text),
}

/// Why one node does not take a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Insufficient(Text),
    HostPort,
    PodAffinity,
    PodAntiAffinity,
    ExistingAntiAffinity,
    Skew(Text),
    MissingTopologyLabel(Text),
    ClaimInUse,
    VolumeReach,
    NoVolume,
    StorageCapacity,
    AttachLimit(Text),
    MissingDriver(Text),
    Disk,
    /// The node has too few free devices that match the request with this name.
    NoDevices(Text),
    /// The node's free devices serve each request, but not all of them together with their constraints.
    DeviceCombination,
    /// No device matched, and a selector failed with these words.
    SelectorError(Text),
    /// A claim is allocated already, and its devices cannot be used from this node.
    DeviceReach,
    NodeAffinity,
    Os,
    MissingFeature(&'static str),
    Taint(Text),
    Unschedulable,
    NotReady,
    Pressure(Pressure),
    /// weir is backing off from the node, whose kubelet has rejected pods with this reason.
    Avoided(Text),
    /// The node's room is held for a job ahead in the order.
    Held,
    /// The node has room, but the other pods of the gang would take it.
    TakenByGang,
    /// The node's room is kept for a pod that is nominated for it or can run nowhere else, or for its DaemonSets.
    Claimed,
    /// The reservation with this name covers the node, or will before the pod is sure to end.
    Reserved(Text),
    /// An autoscaler is removing the node, which keeps gangs off it.
    Retiring,
    /// The queue with this name is at its cap for nodes of this kind.
    Capped(Text),
    /// The node is outside the gang's domain of this topology key.
    OutsideDomain(Text),
    Unreadable,
}

impl Reason {
    /// All that [`Reason::code`] returns.
    pub const CODES: [&str; 12] = [
        "Unschedulable",
        "WaitingForGang",
        "WaitingForVolume",
        "WaitingForDevices",
        "WaitingForKubelet",
        "OverQuota",
        "InvalidQueue",
        "QueuePaused",
        "InvalidAnnotation",
        "Unsupported",
        "SchedulerError",
        "SchedulingGated",
    ];

    /// Whether the pod has its node, and waits only for others to get something ready there.
    pub fn is_preparation(&self) -> bool {
        matches!(self, Self::Provisioning | Self::PreparingDevices | Self::AwaitingProbe(_))
    }

    /// The `reason` of the pod's condition. Autoscalers buy nodes for `Unschedulable`, so that is
    /// kept for waits that a node could end.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoNode { causes, .. } if causes.contains_key(&Cause::ClaimInUse) => {
                "WaitingForVolume"
            }
            Self::NoNode { .. } | Self::Gang(_, GangTrouble::NoRoomToCome(_)) => "Unschedulable",
            Self::Gang(_, GangTrouble::NoRoom(shortfall)) => shortfall.next.code(),
            Self::Gang(_, GangTrouble::Obstacle(obstacle)) => {
                Self::Obstacle(obstacle.clone()).code()
            }
            Self::Gang(..) => "WaitingForGang",
            Self::OverCap { .. } | Self::Yielding => "OverQuota",
            Self::Obstacle(Obstacle::UnknownQueue(_) | Obstacle::ClosedQueue(_)) => "InvalidQueue",
            Self::Obstacle(Obstacle::PausedQueue(_)) => "QueuePaused",
            Self::Reserved(reason, _) | Self::Remarked(reason, _) => reason.code(),
            Self::Obstacle(Obstacle::Claim(..))
            | Self::Provisioning
            | Self::ProvisioningFailed(_) => "WaitingForVolume",
            Self::Obstacle(Obstacle::Annotation { .. }) => "InvalidAnnotation",
            Self::Obstacle(Obstacle::Gated(_)) => "SchedulingGated",
            Self::Obstacle(
                Obstacle::DeviceClaim(_, DeviceProblem::Unsupported(_))
                | Obstacle::Unsupported(_)
                | Obstacle::PrivateShare(_),
            ) => "Unsupported",
            Self::Obstacle(Obstacle::DeviceClaim(..))
            | Self::PreparingDevices
            | Self::DevicesFailed(_) => "WaitingForDevices",
            Self::AwaitingProbe(_) => "WaitingForKubelet",
            Self::Obstacle(Obstacle::Unreadable(_)) | Self::BindFailed(_) => "SchedulerError",
        }
    }

    /// The causes by their public names, sorted.
    pub fn causes(&self) -> Vec<&'static str> {
        let name = match self {
            Self::NoNode { nodes: 0, .. } => "NoNodes",
            Self::NoNode { causes, .. } => {
                return causes
                    .keys()
                    .map(Cause::name)
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect();
            }
            Self::Obstacle(Obstacle::Gated(_)) => "SchedulingGated",
            Self::Obstacle(
                Obstacle::DeviceClaim(_, DeviceProblem::Unsupported(_))
                | Obstacle::Unsupported(_)
                | Obstacle::PrivateShare(_),
            ) => "Unsupported",
            Self::Obstacle(Obstacle::DeviceClaim(..))
            | Self::PreparingDevices
            | Self::DevicesFailed(_) => "Device",
            Self::Obstacle(Obstacle::Unreadable(_)) => "Unreadable",
            Self::Obstacle(Obstacle::Annotation { .. }) => "InvalidAnnotation",
            Self::Obstacle(Obstacle::Claim(..))
            | Self::Provisioning
            | Self::ProvisioningFailed(_) => "Volume",
            Self::BindFailed(_) => "BindFailed",
            Self::AwaitingProbe(_) => "NodeUnproven",
            Self::Gang(_, GangTrouble::NoRoom(shortfall)) => return shortfall.next.causes(),
            Self::Gang(_, GangTrouble::NoRoomToCome(_)) => "InsufficientResource",
            Self::Gang(_, GangTrouble::Obstacle(obstacle)) => {
                return Self::Obstacle(obstacle.clone()).causes();
            }
            Self::Gang(..) => "GangIncomplete",
            Self::OverCap { .. } => "QueueCap",
            Self::Yielding => "Yielding",
            Self::Obstacle(Obstacle::UnknownQueue(_) | Obstacle::ClosedQueue(_)) => "InvalidQueue",
            Self::Obstacle(Obstacle::PausedQueue(_)) => "QueuePaused",
            Self::Reserved(reason, _) | Self::Remarked(reason, _) => return reason.causes(),
        };
        vec![name]
    }

    /// The resources that the nodes, or the pod's queue, have too little of.
    pub fn lacking(&self) -> Vec<&str> {
        match self {
            Self::NoNode { causes, .. } => {
                let resources = causes.keys().filter_map(|cause| match cause {
                    Cause::Insufficient(resource) => Some(resource.as_str()),
                    _ => None,
                });
                resources.collect()
            }
            Self::Gang(_, GangTrouble::NoRoom(shortfall)) => {
                let of_nodes = Some(shortfall.next.lacking()).filter(|names| !names.is_empty());
                let is_taken =
                    self.nodes_by_cause().is_some_and(|all| all.contains_key(&Cause::TakenByGang));
                let of_members =
                    shortfall.lacks.iter().filter(|_| is_taken).map(|(name, _)| name.as_str());
                of_nodes.unwrap_or_else(|| of_members.collect())
            }
            Self::Gang(_, GangTrouble::NoRoomToCome(lacks)) => {
                lacks.iter().map(|(name, _)| name.as_str()).collect()
            }
            Self::OverCap { quota, .. } => vec![&quota.resource],
            Self::Reserved(reason, _) | Self::Remarked(reason, _) => reason.lacking(),
            _ => Vec::new(),
        }
    }

    /// How many nodes each cause rules out, if no node takes the pod or the gang's next member.
    pub fn nodes_by_cause(&self) -> Option<&BTreeMap<Cause, usize>> {
        match self.core() {
            Self::NoNode { causes, .. } => Some(causes),
            Self::Gang(_, GangTrouble::NoRoom(shortfall)) => shortfall.next.nodes_by_cause(),
            _ => None,
        }
    }

    /// The reason without its remarks, whether or not room is being made.
    pub fn core(&self) -> &Self {
        match self {
            Self::Reserved(reason, _) | Self::Remarked(reason, _) => reason.core(),
            _ => self,
        }
    }

    /// Adds a remark, if there is one. A `Reserved` wrapper stays outermost.
    pub fn with(self, remark: Option<Remark>) -> Self {
        match self {
            Self::Reserved(reason, reservation) => {
                Self::Reserved(Box::new(reason.with(remark)), reservation)
            }
            _ => remark
                .into_iter()
                .fold(self, |reason, remark| Self::Remarked(Box::new(reason), remark)),
        }
    }

    pub fn remarks(&self) -> impl Iterator<Item = &Remark> {
        let layers = std::iter::successors(Some(self), |reason| match reason {
            Self::Reserved(inner, _) | Self::Remarked(inner, _) => Some(inner),
            _ => None,
        });
        layers.filter_map(
            |reason| if let Self::Remarked(_, remark) = reason { Some(remark) } else { None },
        )
    }
}

impl Cause {
    /// The cause's name in the `weir/cause` annotation of events.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Insufficient(_) => "InsufficientResource",
            Self::HostPort => "HostPort",
            Self::PodAffinity => "PodAffinity",
            Self::PodAntiAffinity | Self::ExistingAntiAffinity => "PodAntiAffinity",
            Self::Skew(_) | Self::MissingTopologyLabel(_) => "TopologySpread",
            Self::ClaimInUse
            | Self::VolumeReach
            | Self::NoVolume
            | Self::StorageCapacity
            | Self::AttachLimit(_)
            | Self::MissingDriver(_)
            | Self::Disk => "Volume",
            Self::NoDevices(_)
            | Self::DeviceCombination
            | Self::SelectorError(_)
            | Self::DeviceReach => "Device",
            Self::NodeAffinity => "NodeAffinity",
            Self::Os => "OperatingSystem",
            Self::Taint(_) => "Taint",
            Self::Unschedulable => "NodeUnschedulable",
            Self::NotReady => "NodeNotReady",
            Self::Pressure(_) => "NodePressure",
            Self::Avoided(_) => "NodeAvoided",
            Self::Held => "Held",
            Self::TakenByGang => "InsufficientResource",
            Self::Claimed => "NodeClaimed",
            Self::MissingFeature(_) => "NodeFeature",
            Self::Reserved(_) => "NodeReserved",
            Self::Retiring => "NodeRetiring",
            Self::Capped(_) => "QueueCap",
            Self::OutsideDomain(_) => "GangTopology",
            Self::Unreadable => "Unreadable",
        }
    }
}
