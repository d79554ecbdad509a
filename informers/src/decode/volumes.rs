//! PersistentVolumeClaims and PersistentVolumes.

use model::{AccessMode, Change, ClaimState, StorageChange, Text, Traits, Uid};
use serde::Deserialize;
use serde_json::Value;

use super::quantity::ResourceList;
use super::selector::{LabelSelector, NodeSelector};
use super::source::Source;
use super::{Kind, Metadata, Reference};

/// The storage class annotation, which is older than `storageClassName` and still overrides it.
const CLASS: &str = "volume.beta.kubernetes.io/storage-class";
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SharedSpec {
    storage_class_name: Text,
    volume_attributes_class_name: Text,
    volume_mode: Text,
    access_modes: Vec<AccessMode>,
}

impl SharedSpec {
    fn traits(self, metadata: &Metadata, size: &ResourceList) -> Traits {
        Traits {
            class: metadata.annotations.get(CLASS).cloned().unwrap_or(self.storage_class_name),
            attributes_class: self.volume_attributes_class_name,
            bytes: size.get("storage").map_or(0, |size| size.amount("storage")),
            access_modes: self.access_modes,
            is_block: self.volume_mode == "Block",
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Claim {
    metadata: Metadata,
    spec: ClaimSpec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    #[serde(flatten)]
    shared: SharedSpec,
    resources: Requests,
    selector: LabelSelector,
    volume_name: Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Requests {
    requests: ResourceList,
}

impl Kind for Claim {
    const KIND: &str = "PersistentVolumeClaim";
    const PLURAL: &str = "persistentvolumeclaims";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn key(metadata: &Metadata) -> Text {
        metadata.path()
    }

    fn change(self) -> Change {
        let Self { metadata, spec, status } = self;
        // A hand-written claim that names its volume is as good as bound.
        let is_bound = metadata.annotations.contains_key(BIND_COMPLETED) || metadata.uid.is_empty();
        let state = match spec.volume_name {
            volume if metadata.deletion_timestamp.is_some() => {
                ClaimState::Deleting((!volume.is_empty()).then_some(volume))
            }
            _ if status.phase == "Lost" => ClaimState::Lost,
            volume if volume.is_empty() => ClaimState::Unbound,
            volume if is_bound => ClaimState::Bound(volume),
            volume => ClaimState::Binding(volume),
        };
        let controller = metadata.controller();
        let claim = model::Claim {
            uid: Uid(metadata.uid.clone()),
            resource_version: metadata.resource_version.clone(),
            wants: spec.shared.traits(&metadata, &spec.resources.requests),
            selector: spec.selector.into(),
            state,
            selected_node: metadata.annotations.get(SELECTED_NODE).cloned(),
            controller: controller.map(|owner| Uid(owner.uid.clone())),
        };
        Change::Storage(metadata.path(), StorageChange::Claim(Some(claim)))
    }

    fn gone(key: Text) -> Change {
        Change::Storage(key, StorageChange::Claim(None))
    }

    fn unreadable(metadata: &Metadata, _: &Value, _: &str) -> Change {
        let claim = model::Claim { state: ClaimState::Unreadable, ..model::Claim::default() };
        Change::Storage(metadata.path(), StorageChange::Claim(Some(claim)))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Volume {
    metadata: Metadata,
    spec: VolumeSpec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    #[serde(flatten)]
    shared: SharedSpec,
    #[serde(flatten)]
    source: Source,
    capacity: ResourceList,
    claim_ref: Option<Reference>,
    node_affinity: NodeAffinity,
}

#[derive(Debug, Default, Deserialize)]
struct NodeAffinity {
    required: Option<NodeSelector>,
}

impl Kind for Volume {
    const KIND: &str = "PersistentVolume";
    const PLURAL: &str = "persistentvolumes";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        let Self { metadata, spec, status } = self;
        let claim = spec.claim_ref.map(|Reference { namespace, name, uid, .. }| {
            (format!("{namespace}/{name}").into(), (!uid.is_empty()).then_some(Uid(uid)))
        });
        let volume = model::Volume {
            resource_version: metadata.resource_version.clone(),
            labels: metadata.labels(),
            offers: spec.shared.traits(&metadata, &spec.capacity),
            nodes: spec.node_affinity.required.map(NodeSelector::on_labels),
            claim,
            // Only a hand-written volume has no phase.
            is_available: matches!(&*status.phase, "Available" | ""),
            is_deleting: metadata.deletion_timestamp.is_some(),
            handle: spec.source.handle(),
        };
        Change::Storage(metadata.name, StorageChange::Volume(Some(volume)))
    }

    fn gone(name: Text) -> Change {
        Change::Storage(name, StorageChange::Volume(None))
    }
}
