//! Plays the provisioner and the volume controllers, which would compete with the scheduler for CPU.

use anyhow::Result;
use serde_json::{Value, json};
use weir_test::api::{Api, PODS};
use weir_test::objects::{HOSTNAME, Object, node_term};
use weir_test::storage::{SELECTED_NODE, ephemeral_claim, volume};
use weir_test::text;

use crate::gpu_cluster::{STORAGE_CLASS, storage_class};

pub const CLAIMS: &str = "/api/v1/persistentvolumeclaims";

/// Creates the class, and a claim for each pod that has a volume.
pub async fn create_claims(api: &Api) -> Result<()> {
    api.create(storage_class()).await?;
    let pods = api.list(PODS).await?;
    let users = pods.iter().filter(|pod| pod["spec"]["volumes"].is_array());
    api.create_all(users.map(ephemeral_claim)).await
}

/// The node that the scheduler has selected for a claim.
pub fn selected_node(claim: &Value) -> Option<&str> {
    claim["metadata"]["annotations"][SELECTED_NODE].as_str()
}

/// Binds a claim to a new volume that only this node can reach.
pub async fn provision(api: &Api, claim: &Value, node: &str) -> Result<()> {
    let metadata = &claim["metadata"];
    let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
    let reference = json!({"namespace": namespace, "name": name, "uid": metadata["uid"]});
    let volume = volume(name, STORAGE_CLASS, 1).reachable_from(node_term(HOSTNAME, node));
    api.create(volume.spec(json!({"claimRef": reference}))).await?;
    let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}");
    api.patch(&path, Object(json!({})).bound_to(name).0).await?;
    api.patch(&format!("{path}/status"), json!({"status": {"phase": "Bound"}})).await
}
