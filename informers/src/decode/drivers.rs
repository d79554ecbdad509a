//! The kinds of `storage.k8s.io`: what storage drivers can make and attach, and where.

use model::{Change, Operator, Requirement, Selector, StorageChange, Text};
use serde::Deserialize;

use super::quantity::Quantity;
use super::selector::LabelSelector;
use super::{Kind, Metadata, source};

const GROUP: &str = "storage.k8s.io";

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    metadata: Metadata,
    provisioner: Text,
    volume_binding_mode: Text,
    allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyTerm {
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Debug, Deserialize)]
struct TopologyLabel {
    key: Text,
    values: Vec<Text>,
}

impl Kind for StorageClass {
    const GROUP: &str = GROUP;
    const KIND: &str = "StorageClass";
    const PLURAL: &str = "storageclasses";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        let is_limited = !self.allowed_topologies.is_empty();
        let requirement =
            |TopologyLabel { key, values }| Requirement { key, operator: Operator::In, values };
        let terms = self.allowed_topologies.into_iter().map(|term| term.match_label_expressions);
        let terms = terms.filter(|labels| !labels.is_empty());
        let selectors = terms.map(|labels| Selector(labels.into_iter().map(requirement).collect()));
        let provisions = !matches!(&*self.provisioner, "" | "kubernetes.io/no-provisioner");
        let class = model::StorageClass {
            provisioner: provisions.then(|| source::driver(&self.provisioner)),
            waits_for_consumer: self.volume_binding_mode == "WaitForFirstConsumer",
            nodes: is_limited.then(|| selectors.collect()),
        };
        Change::Storage(self.metadata.name, StorageChange::Class(Some(class)))
    }

    fn gone(name: Text) -> Change {
        Change::Storage(name, StorageChange::Class(None))
    }
}

/// A kind whose fields are all in its spec.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct WithSpec<S: Default> {
    metadata: Metadata,
    spec: S,
}

pub type CsiNode = WithSpec<NodeDrivers>;
pub type CsiDriver = WithSpec<DriverSpec>;
pub type Attachment = WithSpec<AttachmentSpec>;

#[derive(Debug, Default, Deserialize)]
pub struct NodeDrivers {
    drivers: Option<Vec<NodeDriver>>,
}

#[derive(Debug, Deserialize)]
struct NodeDriver {
    name: Text,
    allocatable: Option<Count>,
}

#[derive(Debug, Deserialize)]
struct Count {
    count: Option<usize>,
}

impl Kind for CsiNode {
    const GROUP: &str = GROUP;
    const KIND: &str = "CSINode";
    const PLURAL: &str = "csinodes";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        let drivers = self.spec.drivers.into_iter().flatten();
        let limits = drivers.map(|NodeDriver { name, allocatable }| {
            (name, allocatable.and_then(|most| most.count).unwrap_or(usize::MAX))
        });
        Change::Storage(self.metadata.name, StorageChange::Limits(Some(limits.collect())))
    }

    fn gone(name: Text) -> Change {
        Change::Storage(name, StorageChange::Limits(None))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DriverSpec {
    storage_capacity: bool,
    prevent_pod_scheduling_if_missing: bool,
}

impl Kind for CsiDriver {
    const GROUP: &str = GROUP;
    const KIND: &str = "CSIDriver";
    const PLURAL: &str = "csidrivers";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        let driver = model::Driver {
            publishes_capacity: self.spec.storage_capacity,
            must_be_installed: self.spec.prevent_pod_scheduling_if_missing,
        };
        Change::Storage(self.metadata.name, StorageChange::Driver(Some(driver)))
    }

    fn gone(name: Text) -> Change {
        Change::Storage(name, StorageChange::Driver(None))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentSpec {
    node_name: Text,
    source: AttachmentSource,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<Text>,
}

impl Kind for Attachment {
    const GROUP: &str = GROUP;
    const KIND: &str = "VolumeAttachment";
    const PLURAL: &str = "volumeattachments";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        let AttachmentSpec { node_name: node, source } = self.spec;
        let attachment =
            source.persistent_volume_name.map(|volume| model::Attachment { node, volume });
        Change::Storage(self.metadata.name, StorageChange::Attachment(attachment))
    }

    fn gone(name: Text) -> Change {
        Change::Storage(name, StorageChange::Attachment(None))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    metadata: Metadata,
    storage_class_name: Text,
    node_topology: Option<LabelSelector>,
    capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

impl Kind for Capacity {
    const GROUP: &str = GROUP;
    const KIND: &str = "CSIStorageCapacity";
    const PLURAL: &str = "csistoragecapacities";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn key(metadata: &Metadata) -> Text {
        metadata.path()
    }

    fn change(self) -> Change {
        let offer = self.node_topology.zip(self.maximum_volume_size.or(self.capacity));
        let capacity = offer.map(|(nodes, size)| model::Capacity {
            class: self.storage_class_name,
            nodes: nodes.into(),
            bytes: size.amount("storage"),
        });
        Change::Storage(self.metadata.path(), StorageChange::Capacity(capacity))
    }

    fn gone(key: Text) -> Change {
        Change::Storage(key, StorageChange::Capacity(None))
    }
}
