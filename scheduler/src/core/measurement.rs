//! What the core counts. A driver may turn it into metrics, whose label values these strings are.

use std::time::Duration;

use model::{Pod, Text, Work};

#[derive(Clone, Debug, PartialEq)]
pub enum Measurement {
    /// An attempt to schedule a pod under one of weir's scheduler names.
    Attempt {
        profile: Text,
        result: &'static str,
    },
    /// From a pod's creation to its bind.
    Waited {
        seconds: f64,
    },
    /// A pod was bound to the node that a flow sent it to.
    FlowBind,
    /// A round in which some pod waited.
    Round {
        took: Duration,
        placed: usize,
        work: Work,
    },
    RoundPhase {
        phase: &'static str,
        took: Duration,
    },
    Preemption {
        cause: &'static str,
        victims: usize,
    },
    Deletion {
        outcome: &'static str,
    },
    GangReleased,
    DeviceOverlap,
    EventsDropped(u64),
    /// A kubelet rejected a pod.
    Rejection {
        fault: &'static str,
    },
    KubeletEviction {
        resource: Text,
    },
    /// An episode of a node's trouble ended.
    EpisodeEnded {
        ending: &'static str,
    },
}

impl Measurement {
    pub fn attempt(pod: &Pod, result: &'static str) -> Self {
        Self::Attempt { profile: pod.scheduler.clone().unwrap_or_default(), result }
    }
}
