//! Every sentence that weir writes into a cluster. `tests/wordings.txt` shows them all.

use std::cmp::Reverse;
use std::fmt;

use crate::{
    Amount, Cause, ClaimProblem, Concern, DeviceProblem, Form, GangTrouble, GroupKey, GroupKind,
    JobRef, Notice, Obstacle, Reason, Remark, Reservation, Resources, Shortfall, Staging,
    VolumeTrouble,
};

/// More causes than these are summed up, so that a message stays readable.
const MOST_CAUSES: usize = 8;
/// A value that a user wrote is cut to this length, so that the rest of its sentence is never cut off.
const MOST_QUOTED_CHARACTERS: usize = 60;

const PROVISIONING: &str = "The pod has a node, and waits for its volumes there.";
const PROVISIONING_FAILED: &str = "The pod did not get its volumes";
const PREPARING_DEVICES: &str = "The pod has a node, and waits for its devices to become ready.";
const DEVICES_FAILED: &str = "The pod's devices did not become ready";
const AWAITING_PROBE: &str = "The pod has a node, and waits for its kubelet";
const BIND_FAILED: &str = "The API server did not accept the bind";

impl Reason {
    /// Whether a condition's message is that of a reason which arose while binding, and so is in no plan.
    pub fn is_of_binding(message: &str) -> bool {
        [
            PROVISIONING,
            PROVISIONING_FAILED,
            PREPARING_DEVICES,
            DEVICES_FAILED,
            AWAITING_PROBE,
            BIND_FAILED,
        ]
        .iter()
        .any(|start| message.starts_with(start))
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
            Self::Provisioning => f.write_str(PROVISIONING),
            Self::PreparingDevices => f.write_str(PREPARING_DEVICES),
            Self::DevicesFailed(Some(condition)) => {
                write!(f, "{DEVICES_FAILED}: their driver reports {condition}.")
            }
            Self::AwaitingProbe(node) => {
                write!(f, "{AWAITING_PROBE} to admit the pod that went ahead to {node}.")
            }
            Self::DevicesFailed(None) => write!(f, "{DEVICES_FAILED} in time."),
            Self::ProvisioningFailed(trouble) => {
                write!(f, "{PROVISIONING_FAILED}: {trouble}.")
            }
            Self::BindFailed(words) => {
                write!(f, "{BIND_FAILED}: {}.", clause(words))
            }
            Self::Gang(group, trouble) => gang_trouble(f, group, trouble),
            Self::OverCap { queue, quota, asked, is_kept } => {
                let (resource, cap) = (&quota.resource, quota.cap.unwrap_or(0));
                write!(f, "Queue {queue} is capped at {} {resource}", Amount(resource, cap))?;
                if let Some((key, value)) = &quota.nodes {
                    write!(f, " on nodes with {key}={value}")?;
                }
                let amount = Amount(resource, *asked);
                match is_kept {
                    _ if *asked > cap => write!(f, ", and this job alone asks for {amount} of it."),
                    true => write!(f, ", and what is left is kept for a job ahead of this one."),
                    false => write!(f, ", which leaves no room for {amount} more."),
                }
            }
            Self::Yielding => {
                write!(f, "If it started now, a job that waits would evict it at once.")
            }
            Self::Remarked(reason, remark) => write!(f, "{reason} {remark}"),
            Self::Reserved(reason, Reservation::Preemption) => {
                write!(f, "{reason} Pods are leaving to make room for it.")
            }
            Self::Reserved(reason, Reservation::Hold { nodes, expected_start }) => {
                write!(f, "{reason} Room is held for it on {nodes} node(s)")?;
                // To the minute, so that the message does not change with every second.
                let minute =
                    |time: i64| jiff::Timestamp::from_second(time.checked_add(59)? / 60 * 60).ok();
                match expected_start.and_then(minute) {
                    Some(time) => write!(f, ", and it should start by {time}."),
                    None => write!(f, "."),
                }
            }
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Budget(namespace, name) => write!(
                f,
                "The PodDisruptionBudget {namespace}/{name} keeps weir from evicting pods for it."
            ),
            Self::NoScaleUp => write!(
                f,
                "No autoscaler will add a node for this, because each of its pods fits by itself."
            ),
            Self::NodesRequested(name) => {
                write!(f, "Nodes have been requested with the ProvisioningRequest {name}.")
            }
            Self::SmallController(GroupKind::Job, pods) => {
                write!(f, "Its Job runs only {pods} at once.")
            }
            Self::SmallController(_, pods) => write!(
                f,
                "Its ReplicaSet runs only {pods} at once. A rollout needs the strategy Recreate, \
                 or the label weir/gang, under which old and new pods count together."
            ),
            Self::Staged(staging) => f.write_str(advice(*staging)),
        }
    }
}

fn advice(staging: Staging) -> &'static str {
    match staging {
        Staging::Spark => {
            "Spark makes executors only once the driver runs, so the minimum must be 1, \
             with minResources for the rest."
        }
        Staging::Mpi => {
            "With launcherCreationPolicy WaitForWorkersReady the launcher comes only once the \
             workers run, so the minimum must leave it out."
        }
        Staging::LeaderWorkerSet => {
            "With exclusive topology or startupPolicy LeaderReady, workers come only once the \
             leader is placed, so the minimum must be 1."
        }
        Staging::JobSet => {
            "With exclusive topology, dependsOn or an InOrder startup, some pods come only once \
             others are placed, so the minimum must leave those out."
        }
        Staging::StatefulSet => {
            "A StatefulSet makes its pods one after another unless its podManagementPolicy is \
             Parallel."
        }
    }
}

fn gang_trouble(
    f: &mut fmt::Formatter<'_>,
    group: &GroupKey,
    trouble: &GangTrouble,
) -> fmt::Result {
    let name = quoted(&clause(&group.name));
    write!(f, "Gang {name}")?;
    match trouble {
        GangTrouble::NoGroup => {
            let kind = match group.kind {
                GroupKind::Coscheduling => "PodGroup (scheduling.x-k8s.io)",
                GroupKind::Volcano => "PodGroup (scheduling.volcano.sh)",
                GroupKind::Upstream => "PodGroup (scheduling.k8s.io)",
                GroupKind::Workload => "pod group in the Workload",
                GroupKind::ReplicaSet => "ReplicaSet",
                GroupKind::Job | GroupKind::Controller | GroupKind::Label => "Job",
            };
            write!(f, " waits for its {kind}, which does not exist or which weir may not list.")
        }
        GangTrouble::Obstacle(Obstacle::Unsupported(rule)) => {
            write!(f, " uses {rule}, which weir cannot check.")
        }
        GangTrouble::Obstacle(Obstacle::Unreadable(cause)) => {
            write!(f, " has a group that cannot be read: {}.", clause(cause))
        }
        GangTrouble::Obstacle(obstacle) => write!(f, " cannot start. {obstacle}"),
        GangTrouble::TooFew { pods, minimum, role } => {
            let role = role.as_ref().map(|role| format!(" in the role {}", quoted(&clause(role))));
            let role = role.unwrap_or_default();
            write!(f, " needs {minimum} pods{role}, and has {pods} that could be placed.")
        }
        GangTrouble::NoRoom(shortfall) => {
            let Shortfall { minimum, present, fit, lacks, within, next, is_hopeless } =
                &**shortfall;
            if *present > 0 {
                write!(f, " is incomplete, with {present} placed")?;
            }
            write!(f, ": {fit} of {minimum} fit")?;
            if !lacks.is_empty() {
                write!(f, "; the rest need {}", more(lacks))?;
            }
            if let Some(key) = within {
                write!(f, " in one {key}")?;
            }
            write!(f, ". {next}")?;
            if *is_hopeless {
                write!(f, " The gang cannot fit these nodes, however many other jobs end.")?;
            }
            Ok(())
        }
        GangTrouble::NoRoomToCome(lacks) if lacks.is_empty() => {
            write!(f, " fits now only in room that was made for another job.")
        }
        GangTrouble::NoRoomToCome(lacks) => {
            write!(f, ": its pods fit, but its minResources need {}.", more(lacks))
        }
        GangTrouble::Superseding => {
            write!(f, " waits for the pods of an earlier run under its name to be deleted.")
        }
        GangTrouble::Evicted => write!(f, " is being preempted, and will start again whole."),
    }
}

fn more(lacks: &Resources) -> String {
    let one = |(name, amount): (&crate::Text, u64)| format!("{} more {name}", Amount(name, amount));
    lacks.iter().map(one).collect::<Vec<_>>().join(" and ")
}

fn quoted(value: &str) -> String {
    let start: String = value.chars().take(MOST_QUOTED_CHARACTERS).collect();
    if start.len() < value.len() { start + "..." } else { start }
}

impl fmt::Display for DeviceProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(f, "does not exist"),
            Self::NotMade(template) => write!(f, "has not been made from the template {template}"),
            Self::Deleting => write!(f, "is being deleted"),
            Self::NotOwned => write!(f, "was made for another pod"),
            Self::NoClass(class) => write!(f, "names the missing DeviceClass {class}"),
            Self::Full => write!(f, "is reserved for as many pods as it may be"),
            Self::Stranded => write!(f, "is being released after a bind that did not happen"),
            Self::Unsupported(cause) => write!(f, "cannot be read by weir: {}", clause(cause)),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gated(gates) => write!(f, "The pod has scheduling gates: {}.", gates.join(", ")),
            Self::DeviceClaim(key, problem) => {
                let name = key.split_once('/').map_or(key.as_str(), |(_, name)| name);
                write!(f, "The ResourceClaim {name} {problem}.")
            }
            Self::PrivateShare(key) => write!(
                f,
                "The pod asks for a part of a GPU through {key}, which only another scheduler serves. \
                 Use a ResourceClaimTemplate whose request has the GPU's deviceClassName and \
                 capacity.requests, such as memory: 10Gi."
            ),
            Self::Unsupported(rule) => write!(f, "The pod uses {rule}, which weir cannot check."),
            Self::Unreadable(cause) => write!(f, "The pod cannot be read: {}.", clause(cause)),
            Self::Annotation { key, value, expected } => {
                let kind = if *expected == Form::CountLabel { "label" } else { "annotation" };
                write!(f, "The {kind} {key} is {:?}, but {expected}.", quoted(value))
            }
            Self::UnknownQueue(name) => {
                write!(f, "The pod names the queue {:?}, which weir's config lacks.", quoted(name))
            }
            Self::PausedQueue(name) => write!(f, "Queue {name} is paused, and starts no new work."),
            Self::ClosedQueue(name) => write!(f, "Queue {name} does not admit this namespace."),
            Self::Claim(key, problem) => {
                let name = key.split_once('/').map_or(key.as_str(), |(_, name)| name);
                write!(f, "The PersistentVolumeClaim {name} {problem}.")
            }
        }
    }
}

/// A phrase that can follow the claim's name.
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

/// A phrase that can follow a count of nodes.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Insufficient(name) if name == Resources::PODS => write!(f, "with too many pods"),
            Self::Insufficient(name) => write!(f, "with insufficient {name}"),
            Self::HostPort => write!(f, "with a requested host port in use"),
            Self::PodAffinity => write!(f, "not matching the pod's affinity to other pods"),
            Self::PodAntiAffinity => write!(f, "not matching the pod's anti-affinity"),
            Self::ExistingAntiAffinity => write!(f, "barred by another pod's anti-affinity"),
            Self::Skew(key) => write!(f, "exceeding the topology spread's skew over {key}"),
            Self::MissingTopologyLabel(key) => write!(f, "without the topology spread label {key}"),
            Self::ClaimInUse => {
                write!(f, "barred by another pod's use of a ReadWriteOncePod claim")
            }
            Self::VolumeReach => write!(f, "out of reach of the pod's volume"),
            Self::NoVolume => write!(f, "with no volume to bind or provision"),
            Self::StorageCapacity => write!(f, "with insufficient storage capacity"),
            Self::AttachLimit(driver) => write!(f, "at the attach limit of {driver}"),
            Self::MissingDriver(driver) => write!(f, "without the CSI driver {driver}"),
            Self::Disk => write!(f, "with the pod's disk in use"),
            Self::NoDevices(request) => write!(f, "without matching free devices for {request}"),
            Self::DeviceCombination => write!(f, "without free devices that go together"),
            Self::SelectorError(words) => write!(f, "where a device selector fails ({words})"),
            Self::DeviceReach => write!(f, "out of reach of the pod's allocated devices"),
            Self::NodeAffinity => write!(f, "not matching the pod's node affinity or selector"),
            Self::Os => write!(f, "with another operating system"),
            Self::MissingFeature(name) => write!(f, "not declaring the feature {name}"),
            Self::Taint(key) => write!(f, "with the untolerated taint {key}"),
            Self::Unschedulable => write!(f, "marked unschedulable"),
            Self::NotReady => write!(f, "not ready"),
            Self::Pressure(pressure) => write!(f, "under {}", pressure.name()),
            Self::Avoided(cause) => {
                write!(f, "avoided after rejecting pods with {}", clause(cause))
            }
            Self::Held => write!(f, "held for a job ahead in line"),
            Self::TakenByGang => write!(f, "with room only for the gang's other pods"),
            Self::Reserved(name) => write!(f, "set aside by the reservation {}", clause(name)),
            Self::Claimed => write!(f, "kept for a nominated pod or a DaemonSet"),
            Self::Retiring => write!(f, "being removed by an autoscaler"),
            Self::Capped(queue) => write!(f, "of a kind on which queue {queue} is at its cap"),
            Self::OutsideDomain(key) => write!(f, "outside the gang's {key}"),
            Self::Unreadable => write!(f, "with a Node or Pod object that cannot be read"),
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bandwidth => {
                "it must be a quantity of bits per second from 1k to 1P, such as 10M"
            }
            Self::Duration => "it must be a duration such as 90s, 45m or 1h30m",
            Self::Boolean => "it must be \"true\" or \"false\"",
            Self::Count | Self::CountLabel => "the gang's minimum must be a number of pods here",
            Self::CountOrAll => "it must be a number of pods, or \"all\"",
            Self::Percent => "it must be a whole percentage, on a pod of a Job or a ReplicaSet",
            Self::LabelKey => "it must be the key of a node label",
            Self::LabelKeys => "it must be keys of node labels, separated by commas",
            Self::InGang => "the pod is in no gang, by a label, a group or its controller",
            Self::Absent => "this release of weir reads no annotation of that name",
        })
    }
}

impl fmt::Display for VolumeTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooSlow => write!(f, "its claims were not bound in time"),
            Self::TurnedDown => {
                write!(f, "the provisioner or the volume controller turned its node down")
            }
            Self::Refused(words) => write!(f, "{}", clause(words)),
        }
    }
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllPods => write!(f, "all pods"),
            Self::BestEffortPods => write!(f, "BestEffort pods"),
            Self::PodsWithVolumes => write!(f, "pods with volumes"),
            Self::PodsRequesting(names) => write!(f, "pods that request {}", names.join(" or ")),
        }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Word for word as kube-scheduler has it, since tools match on it.
            Self::Scheduled { namespace, pod, node } => {
                write!(f, "Successfully assigned {namespace}/{pod} to {node}")
            }
            Self::Waiting(reason) => reason.fmt(f),
            Self::NodeAvoided { node, concern, cause, evidence } => {
                write!(
                    f,
                    "Node {node} is avoided for {concern}, because it rejected one with {}",
                    clause(cause)
                )?;
                match clause(evidence) {
                    evidence if evidence.is_empty() => write!(f, "."),
                    evidence => write!(f, ": {evidence}."),
                }
            }
            Self::NodeRecovered { node, cause } => {
                write!(
                    f,
                    "Node {node} takes pods again after rejecting them with {}.",
                    clause(cause)
                )
            }
            Self::GangIncomplete { gang, present, minimum, seconds } => write!(
                f,
                "Gang {} has had only {present} of the {minimum} pods that it needs for {seconds} s.",
                clause(gang)
            ),
            Self::DeviceOverlap { device, claim } => write!(
                f,
                "The device {device} of the ResourceClaim {claim} is allocated beyond what it can serve. \
                 Two schedulers have probably given it out."
            ),
            Self::GangReleased { gang, node } => write!(
                f,
                "Deleted to free node {node}, because gang {} could not be made whole in time.",
                clause(gang)
            ),
            Self::Moved { by, node, to } => write!(
                f,
                "Moved from node {node} so that {} fits. Room for its replacement is kept on node {to}.",
                job(by)
            ),
            Self::HoldDue { by, node } => write!(
                f,
                "Preempted on node {node} by {}, whose held room it had borrowed.",
                job(by)
            ),
            Self::Overrun { runtime, node } => write!(
                f,
                "The pod got held room on node {node} because it stated a runtime of {}, and it is still running. Its job may no longer backfill.",
                span(*runtime)
            ),
            Self::RuntimeLimitNear { queue, limit, time } => write!(
                f,
                "The pod will be deleted at {}, because queue {queue} limits its runtime to {}.",
                jiff::Timestamp::from_second(*time).unwrap_or_default(),
                span(*limit)
            ),
            Self::RuntimeLimitReached { queue, limit } => {
                write!(f, "Deleted, because queue {queue} limits its runtime to {}.", span(*limit))
            }
            Self::Preempted { by, guaranteeing_queue, node, fails_job } => {
                write!(f, "Preempted on node {node} by {}, ", job(by))?;
                match guaranteeing_queue {
                    Some(queue) => write!(f, "which takes back the guarantee of queue {queue}."),
                    None => write!(f, "which has a higher priority."),
                }?;
                if *fails_job {
                    write!(
                        f,
                        " The pod's Job has too few retries left, and fails. A podFailurePolicy that ignores DisruptionTarget prevents that."
                    )?;
                }
                Ok(())
            }
            Self::RequestTooLow { node, resource, offenders } => {
                write!(
                    f,
                    "The {resource} request is too low: a pod was evicted from node {node} after"
                )?;
                for (index, (container, bytes)) in offenders.iter().enumerate() {
                    write!(
                        f,
                        "{} container {}",
                        if index == 0 { "" } else { " and" },
                        clause(container)
                    )?;
                    match bytes {
                        Some(bytes) => write!(f, " used {}Mi", bytes.div_ceil(1 << 20))?,
                        None => write!(f, " exceeded it")?,
                    }
                }
                // The kubelet's figure for a container leaves out what it wrote to volumes.
                f.write_str(if resource == "ephemeral-storage" { ", volumes aside." } else { "." })
            }
        }
    }
}

fn job(job: &JobRef) -> String {
    let (kind, namespace, name) = job.title();
    format!("{kind} {namespace}/{}", clause(name))
}

fn span(seconds: i64) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(seconds))
}

/// Makes text from elsewhere fit into a sentence: on one line, and without final punctuation.
fn clause(words: &str) -> String {
    let words: Vec<_> = words.split(|c: char| c.is_whitespace() || c.is_control()).collect();
    let line = words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    line.trim_end_matches(['.', ',', ':', ';', ' ']).to_owned()
}
