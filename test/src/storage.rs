//! Short ways to write storage objects.

use serde_json::{Value, json};

use crate::objects::{Object, object};
use crate::text;

pub const DRIVER: &str = "disks.example.com";
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const STORAGE: &str = "storage.k8s.io/v1";

/// A class whose claims wait for their first consumer.
pub fn class(name: &str, provisioner: &str) -> Object {
    let fields = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
    object(STORAGE, "StorageClass", name).with(fields)
}

pub fn claim(name: &str, class: &str, gibibytes: u32) -> Object {
    object("v1", "PersistentVolumeClaim", name).spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": format!("{gibibytes}Gi")}},
    }))
}

/// The claim that the ephemeral volume controller makes for the first volume of a pod with a UID.
pub fn ephemeral_claim(pod: &Value) -> Object {
    let (metadata, volume) = (&pod["metadata"], &pod["spec"]["volumes"][0]);
    let (name, uid) = (text(&metadata["name"]), &metadata["uid"]);
    let owner =
        json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true});
    object("v1", "PersistentVolumeClaim", &format!("{name}-{}", text(&volume["name"])))
        .with(json!({"metadata": {"namespace": metadata["namespace"], "ownerReferences": [owner]}}))
        .spec(volume["ephemeral"]["volumeClaimTemplate"]["spec"].clone())
}

/// A volume of [`DRIVER`].
pub fn volume(name: &str, class: &str, gibibytes: u32) -> Object {
    object("v1", "PersistentVolume", name).spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": format!("{gibibytes}Gi")},
        "csi": {"driver": DRIVER, "volumeHandle": name},
    }))
}

pub fn attach_limit(node: &str, count: usize) -> Object {
    let driver = json!({"name": DRIVER, "nodeID": node, "allocatable": {"count": count}});
    object(STORAGE, "CSINode", node).spec(json!({"drivers": [driver]}))
}

pub fn attachment(volume: &str, node: &str) -> Object {
    let spec =
        json!({"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}});
    object(STORAGE, "VolumeAttachment", &format!("{volume}-{node}")).spec(spec)
}

/// Has [`DRIVER`] publish its capacity.
pub fn capacity_driver() -> Object {
    object(STORAGE, "CSIDriver", DRIVER).spec(json!({"storageCapacity": true}))
}

pub fn capacity(name: &str, class: &str, fields: Value) -> Object {
    object(STORAGE, "CSIStorageCapacity", name)
        .with(json!({"storageClassName": class}))
        .with(fields)
}

impl Object {
    /// Of a volume.
    pub fn reachable_from(self, term: Value) -> Self {
        self.spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}))
    }

    /// Of a claim: as the volume controller leaves it.
    pub fn bound_to(self, volume: &str) -> Self {
        self.annotation("pv.kubernetes.io/bind-completed", "yes")
            .spec(json!({"volumeName": volume}))
    }

    /// Of a claim or a volume.
    pub fn access(mut self, mode: &str) -> Self {
        self.0["spec"]["accessModes"] = json!([mode]);
        self
    }

    /// Of a pod: a volume from this source.
    pub fn mounts(self, source: Value) -> Self {
        let name = format!("v{}", crate::items(&self.0["spec"]["volumes"]).len());
        self.spec(json!({"volumes": [Object(source).with(json!({"name": name})).0]}))
    }

    pub fn mounts_claim(self, name: &str) -> Self {
        self.mounts(json!({"persistentVolumeClaim": {"claimName": name}}))
    }

    pub fn mounts_ephemeral(self, claim: Object) -> Self {
        self.mounts(json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim.0["spec"]}}}))
    }
}
