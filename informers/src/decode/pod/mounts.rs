//! A pod's volumes.

use model::{Disk, Mount, Pod, Text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::decode::source::Source;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    name: Text,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
    #[serde(flatten)]
    source: Source,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Text,
}

pub fn mounts(volumes: &[Volume], pod: &Pod) -> Vec<Mount> {
    let key = |name: &str| format!("{}/{name}", pod.namespace).into();
    let mount = |volume: &Volume| match (&volume.persistent_volume_claim, volume.ephemeral) {
        (Some(claim), _) => Some(Mount::Claim { key: key(&claim.claim_name), owner: None }),
        (None, Some(_)) => {
            let key = key(&format!("{}-{}", pod.name, volume.name));
            Some(Mount::Claim { key, owner: Some(pod.uid.clone()) })
        }
        (None, None) => volume.source.handle().map(Mount::Inline),
    };
    let mut mounts: Vec<Mount> = volumes.iter().filter_map(mount).collect();
    mounts.sort();
    mounts.dedup();
    mounts
}

pub fn disks(volumes: &[Volume]) -> Vec<Disk> {
    volumes.iter().flat_map(|volume| volume.source.disks()).collect()
}
