//! Nodes.

use model::{Change, Resources, TaintEffect, Text};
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
        let taint = |Taint { key, value, effect }| model::Taint { key, value, effect };
        Change::Node(model::Node {
            labels: metadata.labels(),
            name: metadata.name,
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
        let (name, labels) = (metadata.name.clone(), metadata.labels());
        Change::Node(model::Node { name, labels, unreadable: true, ..model::Node::default() })
    }
}
