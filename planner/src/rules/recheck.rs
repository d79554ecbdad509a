//! A large plan takes a while to bind, and the cluster moves on meanwhile. These checks read the
//! cluster as it is now, and share no state with the plan.

use cache::{Cache, Subject};
use model::{DeviceChoice, Node, NodeId, Pod, PodConstraint, Probe};

use super::inter_pod::{disks, host_ports};
use super::node::{backoff, objection, retiring};
use super::{claimants, devices, volumes};

/// Whether a node still takes a pod whose room on it is assumed. Newcomers that a rule
/// between pods objects to are left to [`clashes`].
pub fn still_fits(cache: &Cache, pod: &Pod, node: &str) -> bool {
    let Some(state) = cache.node_state(node) else { return false };
    let Some(node) = &state.node else { return false };
    let yields_to = |other: &Pod| other.scheduler.is_none() && other.priority >= pod.priority;
    let free_without_it =
        |name: &str| state.free(name).saturating_add(pod.shape.requests.get(name));
    let is_within = |name| state.taken(name) <= u128::from(node.allocatable.get(name));
    pod.shape.obstacle.is_none()
        && objection(&pod.shape.node_rules, node, state).is_none()
        && backoff::check(
            &pod.shape,
            state,
            |probe| matches!(probe, Probe::Sent(uid) if *uid == pod.uid),
        )
        .is_none()
        && pod.shape.requests.iter().all(|(name, _)| is_within(name))
        && !(pod.gang.is_some() && retiring::is_going(node))
        && !claimants::is_in_the_way(state, &pod.shape, yields_to, free_without_it)
        && has_company(cache, pod, node)
        && volumes::still_fit(cache.storage(), &pod.mounts, node)
}

/// Whether the devices of a claim that is not allocated yet are still on offer.
pub fn are_still_offered(cache: &Cache, DeviceChoice { claim, allocation }: &DeviceChoice) -> bool {
    let (inventory, claim) = (&cache.devices().inventory, cache.devices().claims.get(claim));
    allocation.devices.iter().all(|one| {
        let request = claim.and_then(|claim| claim.spec.request(&one.request));
        inventory.device(&one.device).zip(request).is_some_and(|(device, request)| {
            inventory.is_on_offer(&one.device)
                && device.kind.is_of(&request.class)
                && devices::share_of(device, request).as_ref() == Some(&one.share)
                && devices::barring_taint(inventory, device, request).is_none()
        })
    })
}

/// Whether a hard rule ties a pod to another, so that a plan made before the other came may be
/// wrong for it.
pub fn clashes(cache: &Cache, pod: &Pod, other: &Pod) -> bool {
    let shape = &pod.shape;
    let spreads = shape.spreads.iter().filter(|spread| spread.required).map(|spread| &spread.term);
    let mut terms = shape.affinity.iter().chain(&shape.anti_affinity).chain(spreads);
    terms.any(|term| cache.affinity().selects(&term.pods, &other.namespace, &other.labels))
        || other.shape.constraints().any(|constraint| match constraint {
            PodConstraint::HostPort(port) => {
                shape.host_ports.iter().any(|own| host_ports::conflict(own, &port))
            }
            PodConstraint::Disk(_) => {
                shape.disks.iter().flat_map(disks::rivals).any(|rival| rival == constraint)
            }
            PodConstraint::AntiAffinity(term) => {
                cache.affinity().selects(&term.pods, &pod.namespace, &pod.labels)
            }
            PodConstraint::Preference(..) => false,
        })
}

/// Whether the pods that a pod's required affinity selects are still in the node's domains. A pod that matches its own
/// terms passes even if they have left, as the first of a new group.
fn has_company(cache: &Cache, pod: &Pod, node: &Node) -> bool {
    let terms = &pod.shape.affinity;
    if terms.iter().all(|term| cache.affinity().selects(&term.pods, &pod.namespace, &pod.labels)) {
        return true;
    }
    let subject =
        pod.shape.affinity_query().and_then(|query| cache.affinity().id(&Subject::Matching(query)));
    let Some((subject, id)) = subject.zip(cache.node_id(&node.name)) else { return false };
    terms.iter().all(|term| {
        let domain =
            |id: NodeId| cache.node_states()[id].node.as_ref()?.labels.get(&term.topology_key);
        let (own, mut others) = (domain(id), cache.affinity().per_node(subject));
        own.is_some()
            && (cache.affinity().is_on(subject, id)
                || others.any(|(other, _)| domain(other) == own))
    })
}
