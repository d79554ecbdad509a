//! Sends the writes to volumes and claims.
//!
//! The API server compares the opaque parameters of a resource claim byte for byte, and any write in JSON removes
//! their spaces. So a claim that a client has stored with spaces refuses every patch, and takes only protobuf.

use prost::Message;
use serde_json::Value;

use super::api::Api;
use crate::core::Failure;
use crate::core::binder::{Verb, Write};

const MAGIC: &[u8] = b"k8s\0";

/// The fields of a ResourceClaim that weir appends to its protobuf. A decoder merges repeated fields, so these are
/// enough to extend the claim's lists and to set its version, and the rest stays as it is.
#[derive(Message)]
struct Claim {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
    #[prost(message, optional, tag = "3")]
    status: Option<Status>,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "6")]
    resource_version: String,
    #[prost(string, repeated, tag = "14")]
    finalizers: Vec<String>,
}

#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = "2")]
    reserved_for: Vec<Consumer>,
}

#[derive(Message)]
struct Consumer {
    #[prost(string, tag = "3")]
    resource: String,
    #[prost(string, tag = "4")]
    name: String,
    #[prost(string, tag = "5")]
    uid: String,
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "vec", tag = "1")]
    type_meta: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    object: Vec<u8>,
}

pub async fn send(
    api: &Api,
    Write { path, verb, body, device_claim }: &Write,
) -> Result<(), Failure> {
    let mut body = body.clone();
    if let Some(allocation) = body.pointer_mut("/status/allocation").filter(|one| one.is_object()) {
        allocation["allocationTimestamp"] = format!("{:.0}", jiff::Timestamp::now()).into();
    }
    let result = match verb {
        Verb::Patch => api.patch(path, &body).await,
        Verb::Merge => api.merge(path, &body).await,
        Verb::Create => api.create(path, &body).await,
        Verb::Delete => api.delete(path, &body).await,
    };
    let is_addition = device_claim.is_some() && body["status"]["allocation"].is_null();
    match result {
        Err(Failure::Refused { code: 422, .. }) if is_addition => add_last(api, path, &body).await,
        result => result,
    }
}

/// Adds to a claim the last finalizer or consumer of a patch.
async fn add_last(api: &Api, path: &str, patch: &Value) -> Result<(), Failure> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let last = |pointer| patch.pointer(pointer)?.as_array()?.last();
    let finalizers = Vec::from_iter(last("/metadata/finalizers").map(text));
    let metadata =
        Metadata { resource_version: text(&patch["metadata"]["resourceVersion"]), finalizers };
    let status = last("/status/reservedFor").map(|one| {
        let [resource, name, uid] = ["resource", "name", "uid"].map(|field| text(&one[field]));
        Status { reserved_for: vec![Consumer { resource, name, uid }] }
    });
    let stored = api.get_protobuf(path.strip_suffix("/status").unwrap_or(path)).await?;
    let envelope = stored.strip_prefix(MAGIC).and_then(|rest| Envelope::decode(rest).ok());
    let mut envelope =
        envelope.ok_or_else(|| Failure::Unclear { words: "the reply is not protobuf".into() })?;
    envelope.object.extend(Claim { metadata: Some(metadata), status }.encode_to_vec());
    api.replace_protobuf(path, [MAGIC, &envelope.encode_to_vec()].concat()).await
}
