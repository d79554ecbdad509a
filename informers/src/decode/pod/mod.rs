//! Pods.

mod annotations;
mod claims;
mod features;
mod gang;
mod history;
mod mounts;
mod requests;
mod rules;

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{
    Change, Condition, DeviceClass, Failure, GroupKind, Membership, Obstacle, Owner, QueueName,
    Resources, Shape, StartLink, Text, Uid,
};
use requests::{ContainerStatus, Requirements};
pub use rules::Toleration;
use rules::{Affinity, Port, SpreadConstraint};
use serde::Deserialize;
use serde_json::Value;

use super::quantity::ResourceList;
use super::{Kind, Metadata, Reference, eviction, parse_duration, text_at};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scheduler_name: Text,
    node_name: Text,
    priority: i32,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    resources: Requirements,
    overhead: ResourceList,
    node_selector: BTreeMap<Text, Text>,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    topology_spread_constraints: Vec<SpreadConstraint>,
    host_network: bool,
    host_users: Option<bool>,
    os: Option<Named>,
    scheduling_gates: Vec<Named>,
    resource_claims: Vec<claims::Entry>,
    scheduling_group: Option<gang::SchedulingGroup>,
    workload_ref: Option<gang::WorkloadRef>,
    active_deadline_seconds: Option<i64>,
    preemption_policy: Text,
    volumes: Vec<mounts::Volume>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Text,
    resources: Requirements,
    restart_policy: Text,
    ports: Vec<Port>,
    restart_policy_rules: Vec<features::RestartRule>,
    volume_mounts: Vec<features::VolumeMount>,
}

impl Container {
    /// Whether an init container keeps running beside the pod's other containers.
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Debug, Deserialize)]
struct Named {
    name: Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Text,
    reason: Text,
    message: Text,
    qos_class: Text,
    start_time: Option<jiff::Timestamp>,
    nominated_node_name: Text,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    resources: Requirements,
    allocated_resources: ResourceList,
    resource_claim_statuses: Vec<claims::Entry>,
    extended_resource_claim_status: claims::Entry,
    /// Where releases before 1.33 say that a resize is infeasible.
    resize: Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct PodCondition {
    r#type: Text,
    status: Text,
    reason: Text,
    message: Text,
}

impl Status {
    fn condition(&self, name: &str) -> Option<&PodCondition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }
}

impl Kind for Pod {
    const KIND: &str = "Pod";
    const PLURAL: &str = "pods";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn key(metadata: &Metadata) -> Text {
        if metadata.uid.is_empty() {
            return metadata.path();
        }
        metadata.uid.clone()
    }

    fn change(self) -> Change {
        let Self { metadata, spec, status } = self;
        if status.phase == "Failed" && !spec.node_name.is_empty() {
            let Status { reason, message, .. } = status;
            let (uid, starvation) = (Uid(Self::key(&metadata)), eviction::from_message(&message));
            return Change::PodFailed(Failure {
                uid,
                node: spec.node_name,
                reason,
                message,
                starvation,
            });
        }
        let (gang, misdeclared) = match gang::membership(&metadata, &spec) {
            Ok(gang) => (gang.map(Arc::new), None),
            Err(obstacle) => (None, Some(obstacle)),
        };
        let pod = model::Pod { gang, ..outline(&metadata, &spec.scheduler_name, &spec.node_name) };
        // A pod that exits well only because it is being deleted has not done its work.
        if status.phase == "Succeeded" && pod.gang.is_some() && !pod.terminating {
            let ended = status.container_statuses.iter().filter_map(ContainerStatus::ended).max();
            return Change::PodSucceeded(model::Pod { ended, ..pod });
        }
        if is_finished(&status.phase) {
            return Self::gone(Self::key(&metadata));
        }
        let stated_runtime =
            metadata.annotation(annotations::RUNTIME).and_then(|text| parse_duration(text));
        let nominated =
            Some(&status.nominated_node_name).filter(|node| !node.is_empty() && pod.node.is_none());
        let link = metadata.annotation(StartLink::ANNOTATION).filter(|_| pod.node.is_some());
        let pod = model::Pod {
            priority: spec.priority,
            condition: unscheduled(&status),
            admitted: status.start_time.is_some() || status.phase == "Running",
            started: status.start_time.map(|time| time.as_second()),
            runtime: stated_runtime.into_iter().chain(spec.active_deadline_seconds).min(),
            is_ready: status.condition("Ready").is_some_and(|ready| ready.status == "True"),
            start_link: link.and_then(|text| StartLink::parse(text)).map(Box::new),
            leads: gang::leads(&metadata),
            devices: claims::devices(&spec, &status, &pod.namespace),
            queue: queue(&metadata, pod.gang.as_deref()),
            never_preempts: spec.preemption_policy == "Never",
            is_protected: metadata
                .annotation(annotations::DO_NOT_PREEMPT)
                .is_some_and(|value| value == "true"),
            is_restartable: metadata
                .annotation(annotations::RESTARTABLE)
                .map(|value| value == "true"),
            nominated: nominated.cloned(),
            nominated_in_status: nominated.cloned(),
            ..pod
        };
        let requests = requests::effective(&spec, &status);
        let obstacle = || {
            obstacle(&spec, &requests)
                .or_else(|| claims::private_share(&metadata, &spec, &requests))
                .or_else(|| annotations::obstacle(&metadata))
                .or(misdeclared)
        };
        let obstacle = pod.node.is_none().then(obstacle).flatten();
        let mounts = mounts::mounts(&spec.volumes, &pod);
        let shape = Shape {
            requests,
            has_volumes: !mounts.is_empty(),
            disks: mounts::disks(&spec.volumes),
            obstacle,
            ..rules::shape(spec, &status, &metadata)
        };
        let only_node = pod.node.is_none().then(|| rules::only_node(&shape.node_rules)).flatten();
        Change::Pod(model::Pod { only_node, shape: Arc::new(shape), mounts: mounts.into(), ..pod })
    }

    fn gone(uid: Text) -> Change {
        Change::PodGone(Uid(uid))
    }

    fn unreadable(metadata: &Metadata, object: &Value, cause: &str) -> Change {
        if is_finished(&text_at(object, "/status/phase")) {
            return Self::gone(Self::key(metadata));
        }
        let scheduler = text_at(object, "/spec/schedulerName");
        let pod = outline(metadata, &scheduler, &text_at(object, "/spec/nodeName"));
        let status = Status {
            conditions: Vec::deserialize(&object["status"]["conditions"]).unwrap_or_default(),
            ..Status::default()
        };
        let shape =
            Shape { obstacle: Some(Obstacle::Unreadable(cause.into())), ..Shape::default() };
        Change::Pod(model::Pod { shape: Arc::new(shape), condition: unscheduled(&status), ..pod })
    }
}

fn is_finished(phase: &str) -> bool {
    matches!(phase, "Succeeded" | "Failed")
}

fn unscheduled(status: &Status) -> Option<Box<Condition>> {
    let found = status.condition("PodScheduled").filter(|found| found.status == "False")?;
    Some(Box::new(Condition { reason: found.reason.clone(), message: found.message.clone() }))
}

fn outline(metadata: &Metadata, scheduler: &Text, node: &Text) -> model::Pod {
    let scheduler = if scheduler.is_empty() { "default-scheduler" } else { scheduler };
    model::Pod {
        uid: Uid(Pod::key(metadata)),
        namespace: metadata.namespace(),
        name: metadata.name.clone(),
        resource_version: metadata.resource_version.clone(),
        // A pod that has not been created yet is younger than all that have.
        created: metadata.creation_timestamp.map_or(i64::MAX, |time| time.as_second()),
        labels: metadata.labels(),
        scheduler: Some(scheduler.into()),
        node: (!node.is_empty()).then(|| node.clone()),
        owner: metadata.controller().map(|Reference { api_version, kind, name, uid, .. }| {
            let [api_version, kind, name, uid] = [api_version, kind, name, uid].map(Text::clone);
            Arc::new(Owner { api_version, kind, name, uid: Uid(uid) })
        }),
        terminating: metadata.deletion_timestamp.is_some(),
        gone_by: metadata.deletion_timestamp.map(|time| time.as_second()),
        ..model::Pod::default()
    }
}

fn queue(metadata: &Metadata, gang: Option<&Membership>) -> QueueName {
    let volcano =
        gang.map(|gang| &gang.gang.group).filter(|group| group.kind == GroupKind::Volcano);
    let borrowed = (metadata.label("kai.scheduler/queue"))
        .or(metadata.annotation("scheduling.volcano.sh/queue-name"))
        .or(metadata.label("volcano.sh/queue-name"));
    match (metadata.label("weir/queue"), volcano, borrowed) {
        (Some(name), ..) => QueueName::Own(name.clone()),
        (None, Some(group), _) => QueueName::OfGroup(Box::new(group.clone())),
        (None, None, Some(name)) => QueueName::Borrowed(name.clone()),
        (None, None, None) => {
            let mut keys = QueueName::OPTIONAL_LABELS.into_iter();
            keys.find_map(|key| Some(QueueName::Optional(key, metadata.either(key)?.clone())))
                .unwrap_or_default()
        }
    }
}

fn obstacle(spec: &Spec, requests: &Resources) -> Option<Obstacle> {
    if !spec.scheduling_gates.is_empty() {
        Some(Obstacle::Gated(spec.scheduling_gates.iter().map(|gate| gate.name.clone()).collect()))
    } else if requests.iter().any(|(name, _)| DeviceClass::is_resource(name)) {
        Some(Obstacle::Unsupported("the quota name of a device class as a resource".into()))
    } else {
        None
    }
}
