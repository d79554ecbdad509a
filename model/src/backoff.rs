//! Kubelets' rejections and evictions, and the node back-offs and job advice that the planner gets from them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Resources, Shape, Text, Uid};

/// A pod that failed on its node for a reason of the kubelet's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub uid: Uid,
    pub node: Text,
    pub reason: Text,
    pub message: Text,
    /// Set if the pod ran and was evicted under node pressure.
    pub starvation: Option<Starvation>,
}

/// A kubelet's `Evicted` event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eviction {
    pub uid: Uid,
    pub namespace: Text,
    pub pod: Text,
    pub node: Option<Text>,
    pub starvation: Starvation,
}

/// The resource that a node ran out of, and the containers that used more of it than they requested.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Starvation {
    pub resource: Option<Text>,
    /// Containers, each with the bytes that it used if that is known.
    pub offenders: Vec<(Text, Option<u64>)>,
}

/// How weir backs off from a node, beyond what its object says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeBackoff {
    /// Room that the kubelet counts as taken and the API server shows as free.
    pub hidden: Resources,
    pub exclusions: Vec<Exclusion>,
}

/// Keeps pods off a node whose kubelet has rejected similar ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exclusion {
    pub concern: Concern,
    /// The reason of the kubelet's rejections.
    pub cause: Text,
    pub probe: Probe,
}

/// The one pod that an exclusion lets through, to find out whether the node works again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Probe {
    NotYet,
    /// The next pod that is placed on the node is the probe.
    Due,
    Sent(Uid),
}

/// The pods that a node's fault concerns. This is part of the stored history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Concern {
    AllPods,
    BestEffortPods,
    PodsWithVolumes,
    PodsRequesting(Vec<Text>),
}

impl Concern {
    pub fn covers(&self, shape: &Shape) -> bool {
        match self {
            Self::AllPods => true,
            Self::BestEffortPods => shape.node_rules.is_best_effort,
            Self::PodsWithVolumes => shape.has_volumes,
            Self::PodsRequesting(names) => names.iter().any(|name| shape.requests.get(name) > 0),
        }
    }
}

/// What the rejections and evictions of a job's earlier pods mean for the placement of its next ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Advice {
    /// Nodes to use only if no other will do.
    pub shunned: BTreeSet<Text>,
    /// What an evicted pod really used.
    pub real_use: Resources,
}
