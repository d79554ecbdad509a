//! A node, and what a pod says about the nodes that it may run on.

use serde::Deserialize;

use crate::{Labels, Requirement, Resources, Selector, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: Text,
    pub labels: Labels,
    pub allocatable: Resources,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    /// Its object could not be decoded, so it takes no pods.
    pub unreadable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Taint {
    pub key: Text,
    pub value: Text,
    pub effect: TaintEffect,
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
    /// One term must match, so an empty list matches no node.
    pub affinity: Option<Vec<NodeTerm>>,
    /// Terms with their weights.
    pub preferred: Vec<(u32, NodeTerm)>,
    pub tolerations: Vec<Toleration>,
    pub os: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    pub fields: Vec<Requirement>,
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
