//! The finished pods of a snapshot as a workload.

use std::sync::Arc;

use model::{Change, Group, Pod, StorageChange};

/// Replaces the work in a cluster by the pods that have finished there, as pods of weir's. What stays are
/// the nodes, the groups as they began, and the pods that never end.
pub fn rewind(cluster: Vec<Change>, finished: Vec<Pod>) -> Vec<Change> {
    let stays = cluster.into_iter().filter_map(|change| match change {
        Change::Pod(ref pod) => (pod.node.is_some() && pod.never_ends()).then_some(change),
        Change::PodSucceeded(_) | Change::Storage(_, StorageChange::Claim(_)) => None,
        Change::Group(key, Some(group)) => {
            let (phase, deadline) = ("Running".into(), None);
            Some(Change::Group(
                key,
                Some(Box::new(Group { succeeded: 0, phase, deadline, ..*group })),
            ))
        }
        change => Some(change),
    });
    // The claims of a pod that has finished are often gone.
    let submitted = finished.into_iter().map(|mut pod| {
        Arc::make_mut(&mut pod.shape).has_volumes = false;
        Change::Pod(Pod { scheduler: Some("weir".into()), mounts: Box::default(), ..pod })
    });
    stays.chain(submitted).collect()
}
