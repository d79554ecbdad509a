//! A large plan takes a while to bind, and the cluster moves on meanwhile. These checks read the
//! cluster as it is now, and share no state with the plan.

use model::{Cluster, Gap, Mark, Node, Pod, Text};

use crate::rules::{self, caution, disks, host_ports, volumes};

/// Whether a node still takes a pod whose room on it is reserved. Newcomers that a rule
/// between pods objects to are left to [`clashes`].
pub fn still_fits(cluster: &Cluster, pod: &Pod, node: &str) -> bool {
    let Some(host) = cluster.host(node) else { return false };
    let Some(node) = &host.node else { return false };
    let is_within = |name| host.taken(name) <= u128::from(node.allocatable.get(name));
    pod.shape.obstacle.is_none()
        && rules::objection(&pod.shape.node_rules, node, host).is_none()
        && caution::check(&pod.shape, host, |gap| matches!(gap, Gap::Only(uid) if *uid == pod.uid))
            .is_none()
        && pod.shape.requests.iter().all(|(name, _)| is_within(name))
        && !(pod.gang.is_some() && rules::retiring::is_going(node))
        && has_company(cluster, pod, node)
        && volumes::still_fit(cluster.storage(), &pod.shape.mounts, node)
}

/// Whether a hard rule ties a pod to another, so that a plan made before the other came may be
/// wrong for it.
pub fn clashes(cluster: &Cluster, pod: &Pod, other: &Pod) -> bool {
    let shape = &pod.shape;
    let spreads = shape.spreads.iter().filter(|spread| spread.required).map(|spread| &spread.term);
    let mut terms = shape.affinity.iter().chain(&shape.anti_affinity).chain(spreads);
    terms.any(|term| cluster.selects(&term.pods, &other.namespace, &other.labels))
        || other.shape.marks().any(|mark| match mark {
            Mark::Port(port) => shape.host_ports.iter().any(|own| host_ports::conflict(own, &port)),
            Mark::Disk(_) => shape.disks.iter().flat_map(disks::rivals).any(|rival| rival == mark),
            Mark::Repels(term) => cluster.selects(&term.pods, &pod.namespace, &pod.labels),
            Mark::Draws(..) => false,
        })
}

/// Whether any hard rule could tie a pod to pods on other nodes.
pub fn depends_on_domains(cluster: &Cluster, pod: &Pod) -> bool {
    let is_repelled = |mark: &Mark| matches!(mark, Mark::Repels(term) if cluster.selects(&term.pods, &pod.namespace, &pod.labels));
    pod.shape.follows_others()
        || cluster.gangs().closeness(pod.gang.as_deref()).is_some()
        || !pod.shape.anti_affinity.is_empty()
        || cluster.marks().keys().any(is_repelled)
}

/// Whether the pods that its required affinity names are still there. One of their own kind keeps
/// its place even if they have left, as the first of a new group.
fn has_company(cluster: &Cluster, pod: &Pod, node: &Node) -> bool {
    let terms = &pod.shape.affinity;
    if terms.iter().all(|term| cluster.selects(&term.pods, &pod.namespace, &pod.labels)) {
        return true;
    }
    let members = pod.shape.companions().and_then(|set| cluster.members(&set));
    terms.iter().all(|term| {
        let domain =
            |name: &Text| cluster.host(name)?.node.as_ref()?.labels.get(&term.topology_key);
        let own = domain(&node.name);
        own.is_some()
            && members.is_some_and(|nodes| {
                nodes.contains_key(&node.name) || nodes.keys().any(|other| domain(other) == own)
            })
    })
}
