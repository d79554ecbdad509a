//! Whose fault a kubelet's rejection is. Reasons decide; messages are only hints.

use cache::NodeState;
use model::{Concern, Failure, Pod, Pressure, Resources, Text};

const PREFIX: &str = "Pod was rejected: ";
/// How a rejection's message began before Kubernetes 1.26.
const OLD_PREFIX: &str = "Pod ";
const LONGEST_EVIDENCE: usize = 200;
const LONGEST_CAUSE: usize = 80;

const RACES: [&str; 4] = ["NodeAffinity", "NodeName", "NodePorts", "TaintToleration"];
const NODE_FAULTS: [&str; 4] =
    ["InvalidNodeInfo", "NodeShutdown", "UnexpectedPredicateFailureType", "UnknownReason"];
const POD_FAULTS: [&str; 11] = [
    "AppArmor",
    "EmptyPodSharedPoolError",
    "InitContainerRestartPolicyForbidden",
    "PodFeatureUnsupported",
    "PodLevelResourcesNotSupported",
    "PodOSNotSupported",
    "PodOSSelectorNodeLabelDoesNotMatch",
    "SMTAlignmentError",
    "SupplementalGroupsPolicyNotSupported",
    "SysctlForbidden",
    "TopologyAffinityError",
];
/// Failure reasons of pods that were admitted, perhaps unseen, whose messages may start like an old rejection's.
const NOT_REJECTIONS: [&str; 5] =
    ["DeadlineExceeded", "NodeLost", "Preempting", "Shutdown", "Terminated"];

#[derive(Debug, PartialEq)]
pub struct Rejection {
    /// The kubelet's reason, or the node condition behind it.
    pub cause: Text,
    pub evidence: Text,
    pub fault: Fault,
}

#[derive(Debug, PartialEq)]
pub enum Fault {
    /// weir's own state shows why the pod could not run there.
    Predicted,
    /// The kubelet's view differs from the API server's, perhaps by so much of a resource.
    Race(Concern, Option<(Text, u64)>),
    Node(Concern),
    Pod,
}

impl Fault {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Predicted => "predicted",
            Self::Race(..) => "race",
            Self::Node(_) => "node",
            Self::Pod => "pod",
        }
    }
}

/// Classifies a rejection. `None` if the pod failed in some other way. The node's state must still count the pod.
pub fn classify(failure: &Failure, pod: &Pod, state: &NodeState) -> Option<Rejection> {
    let reason = failure.reason.as_str();
    let words =
        failure.message.strip_prefix(PREFIX).or_else(|| failure.message.strip_prefix(OLD_PREFIX));
    let is_known = reason.starts_with("OutOf")
        || [&RACES[..], &NODE_FAULTS, &POD_FAULTS].concat().contains(&reason)
        || matches!(reason, "UnexpectedAdmissionError" | "VolumeAttachmentLimitExceeded");
    let is_rejection = match reason {
        // A kubelet that starts judges its running pods again, often before its device plugins are back.
        _ if pod.admitted => false,
        "Evicted" => failure.message.contains("The node had condition"),
        _ if NOT_REJECTIONS.contains(&reason) => false,
        _ => is_known || words.is_some(),
    };
    if !is_rejection {
        return None;
    }
    // One message is a sentence of its own: "Pod was rejected as the node is shutting down."
    let words = words.filter(|words| !words.starts_with("was ")).unwrap_or(&failure.message);

    let mut cause = reason;
    let fault = match reason {
        "Evicted" => {
            let pressure =
                Pressure::ALL.into_iter().find(|pressure| words.contains(pressure.name()));
            cause = pressure.map_or("Evicted", Pressure::name);
            match pressure {
                Some(shown) if state.node.as_ref()?.pressures.contains(&shown) => Fault::Predicted,
                Some(Pressure::Memory) => Fault::Node(Concern::BestEffortPods),
                _ => Fault::Node(Concern::AllPods),
            }
        }
        "VolumeAttachmentLimitExceeded" => Fault::Node(Concern::PodsWithVolumes),
        "NodePorts" if shares_a_port(pod, state) => Fault::Predicted,
        // A pod that weir did not place may have named a node that never suited it.
        _ if RACES.contains(&reason) && !pod.was_planned => Fault::Pod,
        _ if RACES.contains(&reason) => Fault::Race(Concern::AllPods, None),
        _ if NODE_FAULTS.contains(&reason) => Fault::Node(Concern::AllPods),
        _ if POD_FAULTS.contains(&reason) => Fault::Pod,
        _ => match reason.strip_prefix("OutOf") {
            Some(resource) => shortage(resource, words, pod, state),
            None => Fault::Node(devices(pod, words)),
        },
    };
    Some(Rejection { cause: cut(cause, LONGEST_CAUSE), evidence: evidence(words), fault })
}

pub fn evidence(words: &str) -> Text {
    cut(words.trim(), LONGEST_EVIDENCE)
}

fn cut(text: &str, bytes: usize) -> Text {
    text[..text.floor_char_boundary(bytes)].into()
}

fn shortage(resource: &str, words: &str, pod: &Pod, state: &NodeState) -> Fault {
    let requested = u128::from(pod.shape.requests.get(resource));
    // The kubelet cannot be counting pods that are only assumed.
    let bound = state.usage.get(resource) - state.assumed.get(resource);
    let others = bound.saturating_sub(if pod.node.is_some() { requested } else { 0 });
    let allocatable = state.node.as_ref().map_or(0, |node| node.allocatable.get(resource));
    let Some(free) = u128::from(allocatable).checked_sub(others).filter(|&free| free >= requested)
    else {
        return Fault::Predicted;
    };
    let figure =
        |name: &str| words.split_once(name)?.1.split(',').next()?.trim().parse::<u64>().ok();
    let its_free =
        figure("capacity: ").zip(figure("used: ")).map(|(all, used)| all.saturating_sub(used));
    let hidden = its_free.map(|its_free| (resource.into(), (free as u64).saturating_sub(its_free)));
    Fault::Race(Concern::PodsRequesting(vec![cut(resource, LONGEST_CAUSE)]), hidden)
}

fn shares_a_port(pod: &Pod, state: &NodeState) -> bool {
    let others = state.pods().filter(|other| other.uid != pod.uid);
    others.flat_map(|other| &other.shape.host_ports).any(|port| pod.shape.host_ports.contains(port))
}

/// The pods that an unknown fault concerns: those that request the devices which the message names, or else any device
/// of this pod's, or else all pods.
fn devices(pod: &Pod, words: &str) -> Concern {
    let names = pod.shape.requests.iter().map(|(name, _)| name.clone());
    let wanted: Vec<Text> = names.filter(|name| Resources::is_extended(name)).collect();
    let named: Vec<Text> =
        wanted.iter().filter(|name| words.contains(name.as_str())).cloned().collect();
    [named, wanted]
        .into_iter()
        .find(|names| !names.is_empty())
        .map_or(Concern::AllPods, Concern::PodsRequesting)
}
