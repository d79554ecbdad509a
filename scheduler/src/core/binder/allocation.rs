//! An allocation in the form in which a resource claim's status has it.

use std::collections::BTreeMap;

use cache::Cache;
use model::{Allocation, ClaimSpec, DeviceConfig, ExactQuantity, NodeTerm, Text};
use serde_json::{Value, json};
use uuid::Uuid;

pub fn written(cache: &Cache, key: &Text, spec: &ClaimSpec, allocation: &Allocation) -> Value {
    let results = allocation.devices.iter().map(|one| {
        let tolerations = spec.request(&one.request).filter(|request| !request.tolerations.is_empty());
        // The share ID is not random, so that a write which is worked out again is the same.
        let id = |_| Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("{key} {} {}", one.request, one.device).as_bytes()).to_string();
        let consumed = one.share.as_ref().map(|share| BTreeMap::from_iter(share.iter().map(|(name, amount)| (name, ExactQuantity(*amount).to_string()))));
        let mut result = json!({
            "request": one.request, "driver": one.device.driver, "pool": one.device.pool, "device": one.device.name,
            "adminAccess": one.is_admin.then_some(true),
            "tolerations": tolerations.map(|request| parsed(&request.written_tolerations)),
            "shareID": one.share.as_ref().map(id), "consumedCapacity": consumed,
            "bindingConditions": one.conditions.ready, "bindingFailureConditions": one.conditions.failed,
        });
        result.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null() && *value != json!([])));
        result
    });
    let is_chosen = |name: &Text| allocation.devices.iter().any(|one| one.request == *name);
    let chosen = || spec.alternatives().filter(|request| is_chosen(&request.name));
    let entry = |source: &str, requests: Vec<&Text>, config: &DeviceConfig| json!({"source": source, "requests": requests, "opaque": parsed(&config.opaque)});
    let mut config = Vec::new();
    for (name, class) in cache.devices().inventory.classes() {
        let requests =
            Vec::from_iter(chosen().filter(|one| one.class == *name).map(|one| &one.name));
        let entries = class.config.iter().filter(|_| !requests.is_empty());
        config.extend(entries.map(|one| entry("FromClass", requests.clone(), one)));
    }
    let own = spec.config.iter().filter(|one| {
        one.requests.is_empty() || chosen().any(|request| request.is_among(&one.requests))
    });
    config.extend(own.map(|one| entry("FromClaim", one.requests.iter().collect(), one)));

    let term =
        |term: &NodeTerm| json!({"matchExpressions": term.labels.0, "matchFields": term.fields});
    let nodes = allocation
        .nodes
        .as_ref()
        .map(|terms| json!({"nodeSelectorTerms": Vec::from_iter(terms.iter().map(term))}));
    json!({"devices": {"results": Vec::from_iter(results), "config": config}, "nodeSelector": nodes})
}

/// Parses JSON that the decoder has written, and that is therefore valid.
pub fn parsed(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}
