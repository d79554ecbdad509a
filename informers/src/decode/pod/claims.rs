//! A pod's resource claims, and its extended resources that devices may serve.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::{ClaimSource, ExtendedRequest, Obstacle, PodClaim, PodDevices, Resources, Text};
use serde::Deserialize;

use super::{Spec, Status, requests};
use crate::decode::Metadata;

/// KAI's annotations for part of a GPU, which only KAI's own webhook turns into a device.
const SHARE_ANNOTATIONS: [&str; 2] = ["gpu-fraction", "gpu-memory"];
/// Prefixes of HAMi's and Volcano's GPU-sharing resources, whose device plugins read what only their schedulers write.
const SHARE_RESOURCES: [&str; 3] = ["nvidia.com/gpumem", "nvidia.com/gpucores", "volcano.sh/vgpu-"];

/// An entry of `spec.resourceClaims` or of `status.resourceClaimStatuses`, or `status.extendedResourceClaimStatus`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    name: Text,
    resource_claim_name: Option<Text>,
    resource_claim_template_name: Option<Text>,
}

pub fn devices(spec: &Spec, status: &Status, namespace: &str) -> Option<Arc<PodDevices>> {
    let key = |name: &Text| Text::from(format!("{namespace}/{name}"));
    let claims = spec.resource_claims.iter().filter_map(|entry| {
        let made = status.resource_claim_statuses.iter().find(|one| one.name == entry.name);
        let name = match (&entry.resource_claim_name, made) {
            (Some(name), _) => Some(name),
            // A status without the name of a claim says that the pod needs none.
            (None, Some(status)) => Some(status.resource_claim_name.as_ref()?),
            (None, None) => None,
        };
        let source = entry.resource_claim_template_name.clone().map(ClaimSource::Template);
        Some(PodClaim {
            name: entry.name.clone(),
            key: name.map(key),
            source: source.unwrap_or_default(),
        })
    });
    let (mut seen, is_bound) = (BTreeSet::new(), !spec.node_name.is_empty());
    let claims = claims.filter(|claim| claim.key.clone().is_none_or(|key| seen.insert(key)));
    let claim_in_status =
        status.extended_resource_claim_status.resource_claim_name.as_ref().map(key);
    let own = claim_in_status.clone().filter(|_| is_bound).map(|key| PodClaim {
        key: Some(key),
        source: ClaimSource::Scheduler,
        ..PodClaim::default()
    });
    let extended = if is_bound { Box::default() } else { extended(spec).into() };
    let devices = PodDevices {
        claims: claims.chain(own).collect(),
        extended,
        claim_in_status,
        ..PodDevices::default()
    };
    (devices != PodDevices::default()).then(|| Arc::new(devices))
}

/// Finds a request for part of a GPU that only another scheduler serves. The pod would start without the GPU, or hang.
pub fn private_share(metadata: &Metadata, spec: &Spec, requests: &Resources) -> Option<Obstacle> {
    let mut names = requests.iter().map(|(name, _)| name);
    let has_gpu =
        !spec.resource_claims.is_empty() || requests.iter().any(|(name, _)| name.ends_with("/gpu"));
    let annotation =
        SHARE_ANNOTATIONS.into_iter().find(|key| !has_gpu && metadata.annotation(key).is_some());
    let resource = names.find(|name| SHARE_RESOURCES.iter().any(|prefix| name.starts_with(prefix)));
    resource.cloned().or(annotation.map(Text::from)).map(Obstacle::PrivateShare)
}

/// Requests are numbered as kube-scheduler does it. An init container has ended before the others start, so it
/// can use the devices of one that asks for as many.
fn extended(spec: &Spec) -> Vec<ExtendedRequest> {
    let mut all = Vec::<ExtendedRequest>::new();
    let containers = Vec::from_iter(spec.init_containers.iter().chain(&spec.containers));
    for (at, container) in containers.into_iter().enumerate().rev() {
        let is_passing = at < spec.init_containers.len() && !container.is_sidecar();
        for (number, (resource, count)) in requests::extended(container).enumerate() {
            let is_reusable = |other: &&ExtendedRequest| {
                is_passing && (&other.resource, other.count) == (&resource, count)
            };
            let own = || format!("container-{at}-request-{number}").into();
            let request =
                all.iter().find(is_reusable).map_or_else(own, |other| other.request.clone());
            all.push(ExtendedRequest {
                container: container.name.clone(),
                resource,
                count,
                request,
            });
        }
    }
    all.reverse();
    all
}
