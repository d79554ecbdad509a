//! A node, and what a pod says about the nodes that it may run on.

use serde::Deserialize;

use crate::{Labels, Operator, Requirement, Resources, Selector, Text, Uid};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: Text,
    pub uid: Uid,
    /// Changes when the machine reboots.
    pub boot_id: Text,
    pub labels: Labels,
    pub allocatable: Resources,
    /// The extended resources that the node does not advertise, and that the cache has counted from its devices.
    pub backed: Vec<Text>,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub readiness: Readiness,
    pub pressures: Vec<Pressure>,
    /// The node's `status.declaredFeatures`.
    pub features: Vec<Text>,
    /// Whether the Node object could not be decoded. Such a node takes no pods.
    pub unreadable: bool,
}

impl Node {
    pub const HOSTNAME: &str = "kubernetes.io/hostname";

    /// A new, healthy node of the same kind: without this one's cordon, conditions and `node.kubernetes.io/` taints.
    pub fn copy(&self, number: u32) -> Self {
        let name = Text::from(format!("{}-new-{number}", self.name));
        let labels = self.labels.iter().map(|(key, value)| {
            (key.clone(), if key == Self::HOSTNAME { &name } else { value }.clone())
        });
        let taints =
            self.taints.iter().filter(|taint| !taint.key.starts_with("node.kubernetes.io/"));
        Self {
            labels: labels.collect(),
            allocatable: self.allocatable.clone(),
            backed: self.backed.clone(),
            features: self.features.clone(),
            taints: taints.cloned().collect(),
            name,
            ..Self::default()
        }
    }

    pub fn uncordoned(&self) -> Self {
        let taints = self.taints.iter().filter(|taint| taint.key != Taint::CORDON);
        Self { unschedulable: false, taints: taints.cloned().collect(), ..self.clone() }
    }
}

/// The `Ready` condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Readiness {
    /// The node has no such condition, as in a hand-written file. It takes pods.
    #[default]
    Unstated,
    Ready,
    NotReady,
    Unreachable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Pressure {
    Disk,
    Pid,
    Memory,
}

impl Readiness {
    pub fn is_down(self) -> bool {
        matches!(self, Self::NotReady | Self::Unreachable)
    }
}

impl Pressure {
    /// Every pressure, with those that keep all pods off a node first.
    pub const ALL: [Self; 3] = [Self::Disk, Self::Pid, Self::Memory];

    /// The type of the node condition that reports this pressure.
    pub fn name(self) -> &'static str {
        match self {
            Self::Disk => "DiskPressure",
            Self::Pid => "PIDPressure",
            Self::Memory => "MemoryPressure",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: TaintEffect,
}

impl Taint {
    /// The key of the taint that the node controller adds to a cordoned node.
    pub const CORDON: &str = "node.kubernetes.io/unschedulable";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// The rules that depend on a node alone, and not on the pods that it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeRules {
    pub selector: Selector,
    /// The required node affinity. One term must match, so an empty list matches no node.
    pub affinity: Option<Vec<NodeTerm>>,
    /// The terms of the preferred node affinity, with their weights.
    pub preferred: Vec<(u32, NodeTerm)>,
    pub tolerations: Vec<Toleration>,
    pub os: Option<Text>,
    /// The features that a node must declare to run the pod.
    pub features: Vec<&'static str>,
    pub is_best_effort: bool,
    /// Whether the pod has the priority of a system class, which the kubelet admits under any pressure.
    pub is_critical: bool,
}

impl NodeRules {
    /// The value of `system-cluster-critical`. A pod with at least this priority is critical.
    pub const CRITICAL_PRIORITY: i32 = 2_000_000_000;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    pub fields: Vec<Requirement>,
}

impl NodeTerm {
    pub const NAME_FIELD: &str = "metadata.name";

    /// An empty term matches no node.
    pub fn matches(&self, node: &Node) -> bool {
        let matches_field = |field: &Requirement| {
            field.key == Self::NAME_FIELD
                && matches!(field.operator, Operator::In | Operator::NotIn)
                && field.values.len() == 1
                && field.allows(Some(&node.name))
        };
        !(self.labels.0.is_empty() && self.fields.is_empty())
            && self.labels.matches(&node.labels)
            && self.fields.iter().all(matches_field)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Toleration {
    /// Empty for any key.
    pub key: Text,
    pub values: Tolerates,
    /// `None` for any effect.
    pub effect: Option<TaintEffect>,
}

/// The taint values that a toleration covers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tolerates {
    Any,
    Equal(Text),
    Above(i64),
    Below(i64),
}
