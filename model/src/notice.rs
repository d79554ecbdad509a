//! What weir tells people through events.

use crate::{Concern, Reason, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Scheduled { namespace: Text, pod: Text, node: Text },
    Waiting(Reason),
    NodeAvoided { node: Text, concern: Concern, cause: Text, evidence: Text },
    NodeRecovered { node: Text, cause: Text },
    RequestTooLow { node: Text, resource: Text, offenders: Vec<(Text, Option<u64>)> },
}

/// Other tools parse these annotations: docs/reference.md describes them.
const CAUSE: &str = "weir/cause";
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
        }
    }

    /// What it says for machines. Notices alike in heading and in these are repeats of one another.
    pub fn annotations(&self) -> Vec<(&'static str, Text)> {
        match self {
            Self::Scheduled { node, .. } => vec![(NODE, node.clone())],
            Self::Waiting(reason) => {
                let lacking = reason.lacking().join(",");
                let lacking = (!lacking.is_empty()).then(|| (STARVED_RESOURCE, lacking.into()));
                [(CAUSE, reason.causes().join(",").into())].into_iter().chain(lacking).collect()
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
