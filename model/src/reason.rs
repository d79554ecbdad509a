//! Why a pod waits, as data and in words.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use crate::{Resources, Text};

/// More causes than these are summed up, so that a message stays readable.
const MOST_CAUSES: usize = 8;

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
    ProvisioningFailed(Text),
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
            Self::Obstacle(Obstacle::Gated(_)) => "SchedulingGated",
            Self::Obstacle(Obstacle::ResourceClaims | Obstacle::Unsupported(_)) => "Unsupported",
            Self::Obstacle(Obstacle::Unreadable(_)) | Self::BindFailed(_) => "SchedulerError",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNode { nodes: 0, .. } => write!(f, "The cluster has no nodes."),
            Self::NoNode { nodes, causes } => {
                let mut named: Vec<_> = causes.iter().collect();
                named.sort_by_key(|&(_, count)| Reverse(count));
                let others = named.split_off(named.len().min(MOST_CAUSES));
                named.sort();
                write!(f, "0/{nodes} nodes are available")?;
                for (index, (cause, count)) in named.iter().enumerate() {
                    write!(f, "{} {count} {cause}", if index == 0 { ':' } else { ',' })?;
                }
                match others.iter().map(|&(_, count)| count).sum::<usize>() {
                    0 => write!(f, "."),
                    count => write!(f, ", {count} for other causes."),
                }
            }
            Self::Obstacle(obstacle) => obstacle.fmt(f),
            Self::Provisioning => write!(f, "The pod has a node, and waits for its volumes there."),
            Self::ProvisioningFailed(cause) => {
                write!(f, "The pod did not get its volumes: {}.", clause(cause))
            }
            Self::BindFailed(words) => {
                write!(f, "The API server did not accept the bind: {}.", clause(words))
            }
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gated(gates) => write!(f, "The pod has scheduling gates: {}.", gates.join(", ")),
            Self::ResourceClaims => write!(
                f,
                "The pod has DRA resource claims (spec.resourceClaims), which weir does not allocate."
            ),
            Self::Unsupported(rule) => write!(f, "The pod uses {rule}, which weir cannot check."),
            Self::Unreadable(cause) => write!(f, "The pod cannot be read: {}.", clause(cause)),
            Self::Claim(key, problem) => {
                let name = key.split_once('/').map_or(key.as_str(), |(_, name)| name);
                write!(f, "The PersistentVolumeClaim {name} {problem}.")
            }
        }
    }
}

/// Follows the claim's name.
impl fmt::Display for ClaimProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "does not exist"),
            Self::Deleting => write!(f, "is being deleted"),
            Self::Lost => write!(f, "is bound to a volume that is missing or cannot be read"),
            Self::NotOwned => write!(f, "was not made for this pod"),
            Self::NoClass(class) => {
                write!(f, "is unbound, and its StorageClass {class} does not exist")
            }
            Self::Unbound => write!(f, "is not bound yet"),
            Self::Unreadable => write!(f, "cannot be read"),
        }
    }
}

/// Follows a count of nodes.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Insufficient(name) if name == Resources::PODS => write!(f, "with too many pods"),
            Self::Insufficient(name) => write!(f, "with insufficient {name}"),
            Self::HostPort => write!(f, "with a requested host port in use"),
            Self::PodAffinity => write!(f, "not matching the pod's affinity to other pods"),
            Self::PodAntiAffinity => write!(f, "not matching the pod's anti-affinity"),
            Self::ResidentAntiAffinity => write!(f, "barred by another pod's anti-affinity"),
            Self::Skew(key) => write!(f, "exceeding the topology spread's skew over {key}"),
            Self::MissingTopologyLabel(key) => write!(f, "without the topology spread label {key}"),
            Self::ClaimInUse => {
                write!(f, "barred by another pod's use of a ReadWriteOncePod claim")
            }
            Self::VolumeReach => write!(f, "out of reach of the pod's volume"),
            Self::NoVolume => write!(f, "with no volume to bind or provision"),
            Self::StorageCapacity => write!(f, "with insufficient storage capacity"),
            Self::AttachLimit(driver) => write!(f, "at the attach limit of {driver}"),
            Self::Disk => write!(f, "with the pod's disk in use"),
            Self::NodeAffinity => write!(f, "not matching the pod's node affinity or selector"),
            Self::Os => write!(f, "with another operating system"),
            Self::Taint(key) => write!(f, "with the untolerated taint {key}"),
            Self::Unschedulable => write!(f, "marked unschedulable"),
            Self::Unreadable => write!(f, "with a Node or Pod object that cannot be read"),
        }
    }
}

/// Someone else's words, fit to end a sentence of ours.
fn clause(words: &str) -> String {
    let words: Vec<_> = words.split(|c: char| c.is_whitespace() || c.is_control()).collect();
    let line = words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    line.trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_counted_by_cause() {
        let causes = [
            (Cause::Taint("gpu".into()), 4),
            (Cause::Insufficient("pods".into()), 1),
            (Cause::Insufficient("cpu".into()), 2),
        ];
        assert_eq!(
            Reason::NoNode { nodes: 6, causes: causes.into() }.to_string(),
            "0/6 nodes are available: 2 with insufficient cpu, 1 with too many pods, \
             4 with the untolerated taint gpu."
        );
    }

    #[test]
    fn the_rarest_of_many_causes_are_summed_up() {
        let causes = (1..=10).map(|count| (Cause::Taint(format!("t{count}").into()), count));
        let message = Reason::NoNode { nodes: 55, causes: causes.collect() }.to_string();
        assert!(message.ends_with("9 with the untolerated taint t9, 3 for other causes."));
    }

    #[test]
    fn quoted_words_make_one_clean_sentence() {
        assert_eq!(
            Reason::BindFailed("denied:\n\tnot today. ".into()).to_string(),
            "The API server did not accept the bind: denied: not today."
        );
    }
}
