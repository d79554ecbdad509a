//! Pods.

mod annotations;
mod mounts;
mod requests;
mod rules;

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{Change, Condition, Failure, Obstacle, Owner, Shape, Text, Uid};
use requests::{ContainerStatus, Requirements};
use rules::{Affinity, Port, SpreadConstraint, Toleration};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::quantity::ResourceList;
use super::{Kind, Metadata, Reference, eviction, text_at};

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
    os: Option<Named>,
    scheduling_gates: Vec<Named>,
    resource_claims: Vec<IgnoredAny>,
    scheduling_group: Option<IgnoredAny>,
    workload_ref: Option<IgnoredAny>,
    volumes: Vec<mounts::Volume>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    name: Text,
    resources: Requirements,
    restart_policy: Text,
    ports: Vec<Port>,
}

impl Container {
    /// Of an init container: whether it keeps running beside the others.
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
    start_time: Option<IgnoredAny>,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    resources: Requirements,
    allocated_resources: ResourceList,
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
        if status.phase == "Failed" && !status.reason.is_empty() && !spec.node_name.is_empty() {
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
        if is_finished(&status.phase) {
            return Self::gone(Self::key(&metadata));
        }
        let condition = unscheduled(&status);
        let pod = outline(&metadata, &spec.scheduler_name, &spec.node_name);
        let priority = spec.priority;
        let admitted = status.start_time.is_some() || status.phase == "Running";
        let obstacle = || obstacle(&spec).or_else(|| annotations::obstacle(&metadata));
        let shape = Shape {
            requests: requests::effective(&spec, &status),
            mounts: mounts::mounts(&spec.volumes, &pod),
            disks: mounts::disks(&spec.volumes),
            obstacle: pod.node.is_none().then(obstacle).flatten(),
            ..rules::shape(spec, &status, &metadata)
        };
        Change::Pod(model::Pod { priority, condition, admitted, shape: Arc::new(shape), ..pod })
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
        ..model::Pod::default()
    }
}

fn obstacle(spec: &Spec) -> Option<Obstacle> {
    if !spec.scheduling_gates.is_empty() {
        Some(Obstacle::Gated(spec.scheduling_gates.iter().map(|gate| gate.name.clone()).collect()))
    } else if !spec.resource_claims.is_empty() {
        Some(Obstacle::ResourceClaims)
    } else if spec.scheduling_group.is_some() {
        Some(Obstacle::Unsupported("spec.schedulingGroup".into()))
    } else if spec.workload_ref.is_some() {
        Some(Obstacle::Unsupported("spec.workloadRef".into()))
    } else {
        None
    }
}
