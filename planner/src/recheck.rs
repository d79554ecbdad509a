//! A large plan takes a while to bind, and the cluster moves on meanwhile. These checks read the
//! cluster as it is now, and share no state with the plan.

use model::{Cluster, Gap, Mark, Pod, PodSelector};

use crate::rules::{self, caution, disks, host_ports, volumes};

/// Whether a node still takes a pod whose room on it is reserved, rules between pods aside.
pub fn still_fits(cluster: &Cluster, pod: &Pod, node: &str) -> bool {
    let Some(host) = cluster.host(node) else { return false };
    let Some(node) = &host.node else { return false };
    let is_within = |name| host.taken(name) <= u128::from(node.allocatable.get(name));
    pod.shape.obstacle.is_none()
        && rules::objection(&pod.shape.node_rules, node, host).is_none()
        && caution::check(&pod.shape, host, |gap| matches!(gap, Gap::Only(uid) if *uid == pod.uid))
            .is_none()
        && pod.shape.requests.iter().all(|(name, _)| is_within(name))
        && volumes::still_fit(cluster.storage(), &pod.shape.mounts, node)
}

/// Whether a hard rule ties a pod to another, so that a plan made before the other came, or before
/// it was withdrawn, may be wrong for it.
pub fn clashes(cluster: &Cluster, pod: &Pod, other: &Pod) -> bool {
    let selects = |pods: &PodSelector, pod: &Pod| {
        pods.matches(&pod.labels, &pod.namespace, cluster.namespace_labels(&pod.namespace))
    };
    let shape = &pod.shape;
    let spreads = shape.spreads.iter().filter(|spread| spread.required).map(|spread| &spread.term);
    let mut terms = shape.affinity.iter().chain(&shape.anti_affinity).chain(spreads);
    terms.any(|term| selects(&term.pods, other))
        || other.shape.marks().any(|mark| match mark {
            Mark::Port(port) => shape.host_ports.iter().any(|own| host_ports::conflict(own, &port)),
            Mark::Disk(_) => shape.disks.iter().flat_map(disks::rivals).any(|rival| rival == mark),
            Mark::Repels(term) => selects(&term.pods, pod),
            Mark::Draws(..) => false,
        })
}
