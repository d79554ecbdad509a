//! What must be written to a pod's resource claims before it is bound, read off the watched objects.
//!
//! A claim first gets the finalizer, and then its allocation together with the reservation. Each write carries the
//! version that it was decided on. The pod is bound only once the watch shows the reservation. By then it has also
//! shown every claim that was written earlier, so weir can yield a device that another scheduler gave out first.
//!
//! Where devices serve a pod's extended resources, weir also makes the claim, and names it in the pod's status.

use cache::Cache;
use model::{Allocated, Allocation, ClaimSource, ClaimSpec, DeviceChoice, DeviceClaim, Pod, Text};
use serde_json::{Value, json};

use super::allocation::{parsed, written};
use super::call::{Verb, Write};
use super::volumes::Progress;
use crate::core::planning;

const EXTENDED_RESOURCE_CLAIM: &str = "resource.kubernetes.io/extended-resource-claim";

pub fn progress(cache: &Cache, planned: &Pod, choices: &[DeviceChoice]) -> Progress {
    let Some((pod, _)) = cache.pod(&planned.uid).filter(|_| planned.devices.is_some()) else {
        return Progress::Done;
    };
    let is_own = |choice: &&DeviceChoice| {
        planned.claims().iter().any(|one| {
            one.source == ClaimSource::Scheduler && one.key.as_ref() == Some(&choice.claim)
        })
    };
    let (mut writes, mut is_done) = (Vec::new(), true);
    for choice in choices {
        let progress = if is_own(&choice) { make_claim(cache, pod, choice) } else { None };
        match progress.unwrap_or_else(|| reserve(cache, pod, choice)) {
            Progress::Done => {}
            Progress::Pending(more) => {
                writes.extend(more);
                is_done = false;
            }
            end => return end,
        }
    }
    writes.extend(name_claim(pod, choices.iter().find(is_own)));
    if is_done && writes.is_empty() { Progress::Done } else { Progress::Pending(writes) }
}

/// Whether a driver must report on some devices before their pod can be bound.
pub fn need_preparing(choices: &[DeviceChoice]) -> bool {
    choices
        .iter()
        .flat_map(|choice| &choice.allocation.devices)
        .any(|one| !one.conditions.ready.is_empty())
}

/// The write that removes the pods which hold no room from a claim's consumers. With the last consumer the claim is
/// deallocated, as if that pod had ended, unless it lacks the finalizer and so was allocated to last.
pub fn release(cache: &Cache, key: &Text) -> Option<Write> {
    let claim = cache.devices().claims.get(key)?;
    let staying = claim.consumers.iter().filter(|(uid, _)| !cache.is_unplaced(uid));
    let staying = Vec::from_iter(staying.map(|(_, entry)| parsed(entry)));
    let status = if staying.is_empty() && claim.has_finalizer() {
        json!({"reservedFor": null, "allocation": null, "devices": null})
    } else {
        json!({"reservedFor": staying})
    };
    Some(write(key, claim, "/status", json!({"status": status})))
}

/// Creates the claim for a pod's extended resources, or deletes an outdated one. `None` if neither is needed.
fn make_claim(cache: &Cache, pod: &Pod, choice: &DeviceChoice) -> Option<Progress> {
    let (mut wanted, key) = (cache.devices().extended_spec(pod), &choice.claim);
    wanted.requests.retain(|all| {
        all.iter()
            .any(|request| choice.allocation.devices.iter().any(|one| one.request == request.name))
    });
    let requests = |spec: &ClaimSpec| {
        let all = spec.alternatives().map(|one| json!({"name": one.name, "exactly": {"deviceClassName": one.class, "count": one.count}}));
        Value::from_iter(all)
    };
    let write = match cache.devices().claims.get(key) {
        _ if wanted.requests.is_empty() => return Some(Progress::Void),
        Some(claim) if requests(&claim.spec) == requests(&wanted) || claim.is_deleting => {
            return None;
        }
        Some(claim) => {
            let body = json!({"preconditions": {"resourceVersion": claim.resource_version}});
            Write { path: path(key), verb: Verb::Delete, body, device_claim: None }
        }
        None => {
            let (collection, name) =
                path(key).rsplit_once('/').map(|(all, name)| (all.to_owned(), name.to_owned()))?;
            let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid.0, "controller": true});
            let metadata = json!({
                "name": name, "ownerReferences": [owner], "finalizers": [DeviceClaim::FINALIZER],
                "annotations": {EXTENDED_RESOURCE_CLAIM: "true"},
            });
            let body =
                json!({"metadata": metadata, "spec": {"devices": {"requests": requests(&wanted)}}});
            Write { path: collection, verb: Verb::Create, body, device_claim: None }
        }
    };
    Some(Progress::Pending(vec![write]))
}

/// The write that names the scheduler's claim in a pod's status, from which the kubelet learns which container gets
/// which devices. On a node that advertises the resources, the status must name no claim from an earlier attempt.
fn name_claim(pod: &Pod, own: Option<&DeviceChoice>) -> Option<Write> {
    let devices = pod
        .devices
        .as_ref()
        .filter(|one| one.claim_in_status.as_ref() != own.map(|own| &own.claim))?;
    let status = own.map(|DeviceChoice { claim, allocation }| {
        let served = devices.extended.iter().filter(|one| allocation.devices.iter().any(|device| device.request == one.request));
        let mappings = served.map(|one| json!({"containerName": one.container, "resourceName": one.resource, "requestName": one.request}));
        json!({"resourceClaimName": claim.split_once('/').unwrap_or_default().1, "requestMappings": Value::from_iter(mappings)})
    });
    Some(Write {
        path: format!("/api/v1/namespaces/{}/pods/{}/status", pod.namespace, pod.name),
        verb: Verb::Merge,
        body: json!({"metadata": {"uid": pod.uid.0}, "status": {"extendedResourceClaimStatus": status}}),
        device_claim: None,
    })
}

fn reserve(
    cache: &Cache,
    pod: &Pod,
    choice @ DeviceChoice { claim: key, allocation }: &DeviceChoice,
) -> Progress {
    let devices = cache.devices();
    let holds = devices.claims.allocation(key).is_some_and(|own| own.devices == allocation.devices)
        && !allocation.held().any(|one| devices.is_overdrawn(&one.device, |_| true));
    let Some(claim) = devices.claims.get(key).filter(|claim| holds && !claim.is_deleting) else {
        return Progress::Void;
    };
    if claim.is_reserved_for(&pod.uid) {
        return readiness(claim, allocation);
    }
    let others = claim.consumers.iter().map(|(_, entry)| parsed(entry));
    let own = json!({"resource": "pods", "name": pod.name, "uid": pod.uid.0});
    let mut status = json!({"reservedFor": Vec::from_iter(others.chain([own]))});
    if claim.allocation.is_none() {
        if !planning::are_still_offered(cache, choice) {
            return Progress::Void;
        }
        if !claim.has_finalizer() {
            let all = claim.finalizers.iter().map(Text::as_str).chain([DeviceClaim::FINALIZER]);
            let patch = json!({"metadata": {"finalizers": Vec::from_iter(all)}});
            return Progress::Pending(vec![write(key, claim, "", patch)]);
        }
        status["allocation"] = written(cache, key, &claim.spec, allocation);
    }
    Progress::Pending(vec![write(key, claim, "/status", json!({"status": status}))])
}

/// Whether a claim's devices are ready, going by their binding conditions.
fn readiness(claim: &DeviceClaim, allocation: &Allocation) -> Progress {
    let is_true = |one: &Allocated, condition: &Text| {
        claim.conditions.iter().any(|(device, other)| *device == one.device && other == condition)
    };
    let all = || allocation.devices.iter();
    match all()
        .find_map(|one| one.conditions.failed.iter().find(|condition| is_true(one, condition)))
    {
        Some(condition) => Progress::Failed(condition.clone()),
        None if all()
            .all(|one| one.conditions.ready.iter().all(|condition| is_true(one, condition))) =>
        {
            Progress::Done
        }
        None => Progress::Pending(Vec::new()),
    }
}

fn path(key: &str) -> String {
    let (namespace, name) = key.split_once('/').unwrap_or_default();
    format!("/apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims/{name}")
}

/// A merge patch of a claim. A strategic one would reorder the keys of opaque parameters, which counts as a change.
fn write(key: &Text, claim: &DeviceClaim, subresource: &str, mut body: Value) -> Write {
    body["metadata"]["resourceVersion"] = json!(claim.resource_version);
    let device_claim = Some((key.clone(), claim.resource_version.clone()));
    Write { path: path(key) + subresource, verb: Verb::Merge, body, device_claim }
}
