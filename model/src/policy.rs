//! The choices that an operator makes. Durations are in seconds.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Group, GroupKind, Queue, Selector, Strategy, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub strategy: Strategy,
    /// How much each resource counts in how full a node is. An unnamed one counts 1.
    pub weights: BTreeMap<Text, u32>,
    pub gangs: GangPolicy,
    pub holds: HoldPolicy,
    pub queues: Vec<Queue>,
    /// The [optional labels](crate::QueueName::OPTIONAL_LABELS) that the config accepts as naming a queue.
    pub queue_labels: Vec<Text>,
    /// The half-life of the recent usage that counts towards a queue's share.
    pub usage_half_life: Option<i64>,
    pub preemption: PreemptionPolicy,
    pub reservations: Vec<NodeReservation>,
    pub round_budget: Steps,
}

/// Nodes that are set aside from one time to another, in seconds since the Unix epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeReservation {
    pub name: Text,
    pub nodes: Selector,
    pub from: i64,
    pub to: i64,
    /// The queue that may use the nodes. `None` for maintenance.
    pub queue: Option<Text>,
}

/// An amount of planning work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Steps(pub u64);

impl Default for Steps {
    /// A few seconds of planning.
    fn default() -> Self {
        Self(600_000_000)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GangPolicy {
    /// How long a gang may stay under its minimum.
    pub mend_timeout: i64,
    pub release: Release,
    /// Node labels that a gang's topology may narrow or widen to.
    pub topology_levels: Vec<Text>,
    pub takes_all_volcano_groups: bool,
    /// Whether to ask the cluster autoscaler for the nodes that it would not add by itself.
    pub requests_nodes: bool,
}

/// Which gangs have their pods deleted when they stay under their minimum for too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Release {
    None,
    NeverStarted,
    All,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HoldPolicy {
    pub enabled: bool,
    /// How long a job waits before room is held for it. With `None`, it waits until a hold is worth its cost.
    pub after: Option<i64>,
    pub lapse_after: i64,
    /// How much of the cluster the holds behind the first may ask for together.
    pub further_percent: u8,
    pub backfill: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PreemptionPolicy {
    pub enabled: bool,
    pub foreign_pods: bool,
    pub minimum_runtime: i64,
    pub per_minute: u32,
}

impl Policy {
    /// The pod labels that queues are split on.
    pub fn split_labels(&self) -> impl Iterator<Item = &Text> {
        self.queues.iter().filter_map(|queue| Some(&queue.split.as_ref()?.label))
    }

    pub fn has_guarantees(&self) -> bool {
        self.queues.iter().flat_map(|queue| &queue.quotas).any(|quota| quota.guarantee > 0)
    }
}

impl HoldPolicy {
    /// The shortest wait before a job gets a hold, or a group is admitted.
    pub fn least_wait(&self) -> i64 {
        self.after.unwrap_or(30)
    }
}

impl GangPolicy {
    /// Whether a group is weir's before it has any pods to say so.
    pub fn takes(&self, kind: GroupKind, group: &Group) -> bool {
        kind == GroupKind::Volcano && (group.is_opted_in || self.takes_all_volcano_groups)
    }
}

impl Default for GangPolicy {
    fn default() -> Self {
        Self {
            mend_timeout: 120,
            release: Release::NeverStarted,
            topology_levels: vec!["topology.kubernetes.io/zone".into()],
            takes_all_volcano_groups: false,
            requests_nodes: false,
        }
    }
}

impl Default for HoldPolicy {
    fn default() -> Self {
        Self { enabled: true, after: None, lapse_after: 900, further_percent: 25, backfill: true }
    }
}

impl Default for PreemptionPolicy {
    fn default() -> Self {
        Self { enabled: true, foreign_pods: false, minimum_runtime: 0, per_minute: 600 }
    }
}
