//! Nodes.

use model::{Change, Pressure, Readiness, Resources, TaintEffect, Text, Uid};
use serde::Deserialize;
use serde_json::Value;

use super::quantity::ResourceList;
use super::{Kind, Metadata};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Debug, Deserialize)]
struct Taint {
    key: Text,
    #[serde(default)]
    value: Text,
    effect: TaintEffect,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Option<ResourceList>,
    capacity: ResourceList,
    conditions: Vec<Condition>,
    #[serde(rename = "declaredFeatures")]
    features: Vec<Text>,
    #[serde(rename = "nodeInfo")]
    info: Info,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Text,
    status: Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Info {
    #[serde(rename = "bootID")]
    boot_id: Text,
}

impl Kind for Node {
    const KIND: &str = "Node";
    const PLURAL: &str = "nodes";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        let Self { metadata, spec, status } = self;
        let allocatable = status.allocatable.unwrap_or(status.capacity).into_iter();
        let allocatable = allocatable.map(|(name, quantity)| {
            let amount = quantity.amount(&name).min(Resources::MOST);
            (name, amount)
        });
        let condition = |name: &str| {
            let found = status.conditions.iter().find(|condition| condition.r#type == name);
            found.map(|condition| condition.status.as_str())
        };
        let readiness = match condition("Ready") {
            None => Readiness::Unstated,
            Some("True") => Readiness::Ready,
            Some("False") => Readiness::NotReady,
            Some(_) => Readiness::Unreachable,
        };
        let pressures =
            Pressure::ALL.into_iter().filter(|one| condition(one.name()) == Some("True"));
        let taint = |Taint { key, value, effect }| model::Taint { key, value, effect };
        Change::Node(model::Node {
            backed: Vec::new(),
            labels: metadata.labels(),
            name: metadata.name,
            uid: Uid(metadata.uid),
            readiness,
            pressures: pressures.collect(),
            boot_id: status.info.boot_id,
            features: status.features,
            allocatable: allocatable.collect(),
            taints: spec.taints.into_iter().map(taint).collect(),
            unschedulable: spec.unschedulable,
            unreadable: false,
        })
    }

    fn gone(name: Text) -> Change {
        Change::NodeGone(name)
    }

    fn unreadable(metadata: &Metadata, _: &Value, _: &str) -> Change {
        let (name, uid, labels) =
            (metadata.name.clone(), Uid(metadata.uid.clone()), metadata.labels());
        Change::Node(model::Node { name, uid, labels, unreadable: true, ..model::Node::default() })
    }
}
