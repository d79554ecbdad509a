//! What weir tells people through events.

use crate::{Concern, JobRef, Reason, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Scheduled {
        namespace: Text,
        pod: Text,
        node: Text,
    },
    Waiting(Reason),
    NodeAvoided {
        node: Text,
        concern: Concern,
        cause: Text,
        evidence: Text,
    },
    NodeRecovered {
        node: Text,
        cause: Text,
    },
    RequestTooLow {
        node: Text,
        resource: Text,
        offenders: Vec<(Text, Option<u64>)>,
    },
    /// Stored allocations take more of a device or of its counters than there is.
    DeviceOverlap {
        device: Text,
        claim: Text,
    },
    /// A gang has been under its minimum for too long.
    GangIncomplete {
        gang: Text,
        present: u32,
        minimum: u32,
        seconds: i64,
    },
    /// A member is deleted because its gang stayed under its minimum for too long.
    GangReleased {
        gang: Text,
        node: Text,
    },
    Preempted {
        by: JobRef,
        guaranteeing_queue: Option<Text>,
        node: Text,
        /// Whether the victim's Job has too few retries left to survive the eviction.
        fails_job: bool,
    },
    /// A restartable pod is evicted, and its replacement has room on another node.
    Moved {
        by: JobRef,
        node: Text,
        to: Text,
    },
    /// A restartable pod is evicted from held room, because the job that holds the room can now start.
    HoldDue {
        by: JobRef,
        node: Text,
    },
    /// A backfilled pod has run for longer than its stated runtime, in seconds.
    Overrun {
        runtime: i64,
        node: Text,
    },
    /// A pod will be deleted at `time`, when it reaches its queue's runtime limit of `limit` seconds.
    RuntimeLimitNear {
        queue: Text,
        limit: i64,
        time: i64,
    },
    RuntimeLimitReached {
        queue: Text,
        limit: i64,
    },
}

/// Other tools parse these annotations: docs/reference.md describes them.
const CAUSE: &str = "weir/cause";
const DEVICE: &str = "weir/device";
const GANG: &str = "weir/gang";
const QUEUE: &str = "weir/queue";
const NODE: &str = "weir/node";
const STARVED_RESOURCE: &str = "weir/starved-resource";

impl Notice {
    /// The event's type, reason and action. The first two notices are named as by kube-scheduler.
    pub fn heading(&self) -> [&'static str; 3] {
        match self {
            Self::Scheduled { .. } => ["Normal", "Scheduled", "Binding"],
            Self::Waiting(_) => ["Warning", "FailedScheduling", "Scheduling"],
            Self::NodeAvoided { .. } => ["Warning", "NodeAvoided", "Avoiding"],
            Self::NodeRecovered { .. } => ["Normal", "NodeRecovered", "Reopening"],
            Self::RequestTooLow { .. } => ["Warning", "RequestTooLow", "Advising"],
            Self::DeviceOverlap { .. } => ["Warning", "DeviceOverlap", "Allocating"],
            Self::GangIncomplete { .. } => ["Warning", "GangIncomplete", "Mending"],
            Self::GangReleased { .. } => ["Warning", "GangReleased", "Releasing"],
            Self::Preempted { .. } | Self::HoldDue { .. } => ["Normal", "Preempted", "Preempting"],
            Self::Moved { .. } => ["Normal", "Moved", "Defragmenting"],
            Self::Overrun { .. } => ["Warning", "RuntimeOverrun", "Backfilling"],
            Self::RuntimeLimitNear { .. } => ["Warning", "RuntimeLimitNear", "Limiting"],
            Self::RuntimeLimitReached { .. } => ["Warning", "RuntimeLimitReached", "Limiting"],
        }
    }

    /// The event's annotations, for other tools. Notices with the same heading and annotations count as repeats.
    pub fn annotations(&self) -> Vec<(&'static str, Text)> {
        match self {
            Self::Scheduled { node, .. } | Self::Overrun { node, .. } => vec![(NODE, node.clone())],
            Self::Moved { node, .. } => vec![(CAUSE, "Move".into()), (NODE, node.clone())],
            Self::HoldDue { node, .. } => vec![(CAUSE, "Hold".into()), (NODE, node.clone())],
            Self::RuntimeLimitNear { queue, .. } | Self::RuntimeLimitReached { queue, .. } => {
                vec![(QUEUE, queue.clone())]
            }
            Self::Waiting(reason) => {
                let lacking = reason.lacking().join(",");
                let lacking = (!lacking.is_empty()).then(|| (STARVED_RESOURCE, lacking.into()));
                let whose = match reason.core() {
                    Reason::Gang(group, _) => Some((GANG, group.name.clone())),
                    Reason::OverCap { queue, .. } => Some((QUEUE, queue.clone())),
                    _ => None,
                };
                let cause = (CAUSE, reason.causes().join(",").into());
                [cause].into_iter().chain(lacking).chain(whose).collect()
            }
            Self::DeviceOverlap { device, .. } => vec![(DEVICE, device.clone())],
            Self::GangIncomplete { gang, .. } => vec![(GANG, gang.clone())],
            Self::GangReleased { gang, node } => vec![(GANG, gang.clone()), (NODE, node.clone())],
            Self::Preempted { guaranteeing_queue, node, .. } => {
                let cause = if guaranteeing_queue.is_some() { "Guarantee" } else { "Priority" };
                let queue = guaranteeing_queue.clone().map(|queue| (QUEUE, queue));
                [(CAUSE, cause.into()), (NODE, node.clone())].into_iter().chain(queue).collect()
            }
            Self::NodeAvoided { node, cause, .. } | Self::NodeRecovered { node, cause } => {
                vec![(CAUSE, cause.clone()), (NODE, node.clone())]
            }
            Self::RequestTooLow { node, resource, .. } => {
                vec![
                    (CAUSE, "Evicted".into()),
                    (NODE, node.clone()),
                    (STARVED_RESOURCE, resource.clone()),
                ]
            }
        }
    }
}
