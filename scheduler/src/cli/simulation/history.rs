//! The finished pods of a snapshot as a workload.

use std::collections::HashSet;
use std::sync::Arc;

use model::{Change, DeviceChange, Group, Pod, StorageChange, Uid};

/// Replaces the work in a cluster by the pods that have finished there, as pods of weir's. What stays are
/// the nodes, the groups as they began, and the pods that never end.
pub fn rewind(cluster: Vec<Change>, finished: Vec<Pod>) -> Vec<Change> {
    let lasting = HashSet::<Uid>::from_iter(cluster.iter().filter_map(|change| match change {
        Change::Pod(pod) if pod.node.is_some() && pod.never_ends() => Some(pod.uid.clone()),
        _ => None,
    }));
    let stays = cluster.into_iter().filter_map(|change| match change {
        Change::Pod(ref pod) => lasting.contains(&pod.uid).then_some(change),
        Change::PodSucceeded(_) | Change::Storage(_, StorageChange::Claim(_)) => None,
        Change::Device(key, DeviceChange::Claim(Some(mut claim))) => {
            for (uid, _) in claim.consumers.clone().iter().filter(|(uid, _)| !lasting.contains(uid))
            {
                claim.release(uid);
            }
            Some(Change::Device(key, DeviceChange::Claim(Some(claim))))
        }
        Change::Group(key, Some(group)) => {
            let (phase, deadline) = ("Running".into(), None);
            Some(Change::Group(
                key,
                Some(Box::new(Group { succeeded: 0, phase, deadline, ..*group })),
            ))
        }
        change => Some(change),
    });
    // Volumes are left out, since the claims of a pod that has finished are often gone.
    let submitted = finished.into_iter().map(|mut pod| {
        Arc::make_mut(&mut pod.shape).has_volumes = false;
        Change::Pod(Pod { scheduler: Some("weir".into()), mounts: Box::default(), ..pod })
    });
    stays.chain(submitted).collect()
}
