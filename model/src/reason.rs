//! Why a pod waits, as data. `wording` puts it into words.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Pressure, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    /// No node takes the pod. A node that lacks several resources is counted for each.
    NoNode {
        nodes: usize,
        causes: BTreeMap<Cause, usize>,
    },
    Obstacle(Obstacle),
    /// The API server turned its bind down, in these words.
    BindFailed(Text),
    /// It has a node, and waits for its claims to be bound there.
    Provisioning,
    /// Its claims were not bound on the node that it had, for this cause.
    ProvisioningFailed(VolumeTrouble),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeTrouble {
    TooSlow,
    TurnedDown,
    /// By the API server, in these words.
    Refused(Text),
}

/// What keeps a pod waiting whatever the nodes are like.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Obstacle {
    Gated(Vec<Text>),
    ResourceClaims,
    /// A hard rule that weir cannot check.
    Unsupported(Text),
    /// Its object could not be decoded, for this cause.
    Unreadable(Text),
    /// The claim with this key is of no use on any node.
    Claim(Text, ClaimProblem),
    Annotation {
        key: Text,
        value: Text,
        expected: Form,
    },
}

/// What an annotation should have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    Bandwidth,
    /// It has weir's prefix, and a name that weir does not know.
    Absent,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClaimProblem {
    Missing,
    Deleting,
    Lost,
    NotOwned,
    NoClass(Text),
    Unbound,
    Unreadable,
}

/// Why one node does not take a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    Insufficient(Text),
    HostPort,
    PodAffinity,
    PodAntiAffinity,
    ResidentAntiAffinity,
    Skew(Text),
    MissingTopologyLabel(Text),
    ClaimInUse,
    VolumeReach,
    NoVolume,
    StorageCapacity,
    AttachLimit(Text),
    Disk,
    NodeAffinity,
    Os,
    Taint(Text),
    Unschedulable,
    NotReady,
    Pressure(Pressure),
    /// After rejections with this reason.
    Avoided(Text),
    Unreadable,
}

impl Reason {
    /// The `reason` of the pod's condition. Autoscalers buy nodes for `Unschedulable`, so that is
    /// kept for waits that a node could end.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NoNode { causes, .. } if causes.contains_key(&Cause::ClaimInUse) => {
                "WaitingForVolume"
            }
            Self::NoNode { .. } => "Unschedulable",
            Self::Obstacle(Obstacle::Claim(..))
            | Self::Provisioning
            | Self::ProvisioningFailed(_) => "WaitingForVolume",
            Self::Obstacle(Obstacle::Annotation { .. }) => "InvalidAnnotation",
            Self::Obstacle(Obstacle::Gated(_)) => "SchedulingGated",
            Self::Obstacle(Obstacle::ResourceClaims | Obstacle::Unsupported(_)) => "Unsupported",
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
            Self::Obstacle(Obstacle::ResourceClaims | Obstacle::Unsupported(_)) => "Unsupported",
            Self::Obstacle(Obstacle::Unreadable(_)) => "Unreadable",
            Self::Obstacle(Obstacle::Annotation { .. }) => "InvalidAnnotation",
            Self::Obstacle(Obstacle::Claim(..))
            | Self::Provisioning
            | Self::ProvisioningFailed(_) => "Volume",
            Self::BindFailed(_) => "BindFailed",
        };
        vec![name]
    }

    /// The resources that nodes have too little of.
    pub fn lacking(&self) -> Vec<&str> {
        let Self::NoNode { causes, .. } = self else { return Vec::new() };
        let resources = causes.keys().filter_map(|cause| match cause {
            Cause::Insufficient(resource) => Some(resource.as_str()),
            _ => None,
        });
        resources.collect()
    }
}

impl Cause {
    fn name(&self) -> &'static str {
        match self {
            Self::Insufficient(_) => "InsufficientResource",
            Self::HostPort => "HostPort",
            Self::PodAffinity => "PodAffinity",
            Self::PodAntiAffinity | Self::ResidentAntiAffinity => "PodAntiAffinity",
            Self::Skew(_) | Self::MissingTopologyLabel(_) => "TopologySpread",
            Self::ClaimInUse
            | Self::VolumeReach
            | Self::NoVolume
            | Self::StorageCapacity
            | Self::AttachLimit(_)
            | Self::Disk => "Volume",
            Self::NodeAffinity => "NodeAffinity",
            Self::Os => "OperatingSystem",
            Self::Taint(_) => "Taint",
            Self::Unschedulable => "NodeUnschedulable",
            Self::NotReady => "NodeNotReady",
            Self::Pressure(_) => "NodePressure",
            Self::Avoided(_) => "NodeAvoided",
            Self::Unreadable => "Unreadable",
        }
    }
}
