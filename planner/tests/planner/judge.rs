//! Judges a plan the slow and obvious way: pod by pod, looking at every other pod each time.

use std::collections::BTreeMap;

use cache::Cache;
use model::*;

use crate::build::{Scene, reason_of};

pub type Placed<'a> = Vec<(&'a Pod, &'a Node)>;

/// Every placement is valid at its turn, nothing that waits fits, and every waiting pod has a reason.
pub fn verdict(scene: &Scene, cache: &Cache, plan: &Plan) -> Result<(), String> {
    let node = |name: &Text| scene.nodes.iter().find(|node| node.name == *name);
    let running = scene.pods.iter().filter_map(|pod| Some((pod, node(pod.node.as_ref()?)?)));
    let mut placed: Placed<'_> = running.collect();
    let mut waiting: BTreeMap<_, _> =
        scene.pods.iter().filter(|pod| pod.node.is_none()).map(|pod| (&pod.uid, pod)).collect();
    for Placement { pod, node: name, .. } in &plan.placements {
        let pod = waiting.remove(&pod.uid).ok_or(format!("{} was not waiting", pod.name))?;
        let node = node(name).ok_or(format!("{name} is no node"))?;
        if !allows(scene, &placed, pod, node) {
            return Err(format!("{} may not go to {name}", pod.name));
        }
        placed.push((pod, node));
    }

    let mut seen = Vec::new();
    for pod in waiting.into_values() {
        if reason_of(cache, plan, pod).is_none() {
            return Err(format!("{} waits without a reason", pod.name));
        }
        let kind = (&pod.shape, &pod.labels, &pod.namespace, pod.priority);
        if seen.contains(&kind) {
            continue;
        }
        seen.push(kind);
        if let Some(node) = scene.nodes.iter().find(|node| allows(scene, &placed, pod, node)) {
            return Err(format!("{} waits but fits {}", pod.name, node.name));
        }
        // Lower priorities may open a node to a follower, so for those this does not hold.
        let mut without_lower = placed.clone();
        without_lower.retain(|(other, _)| other.node.is_some() || other.priority >= pod.priority);
        if !pod.shape.follows_others()
            && scene.nodes.iter().any(|node| allows(scene, &without_lower, pod, node))
        {
            return Err(format!("{} waits for a lower priority", pod.name));
        }
    }
    Ok(())
}

pub fn allows(scene: &Scene, placed: &Placed<'_>, pod: &Pod, node: &Node) -> bool {
    let shape = &pod.shape;
    let here: Vec<_> =
        placed.iter().filter(|(_, other)| other.name == node.name).map(|p| p.0).collect();
    let has_room = shape.requests.iter().all(|(name, amount)| {
        let used: u128 = here.iter().map(|other| u128::from(other.shape.requests.get(name))).sum();
        used + u128::from(amount) <= u128::from(node.allocatable.get(name))
    });
    let mut ports = here.iter().flat_map(|other| &other.shape.host_ports);
    let together = |term: &Term, other: &Node| {
        let value = node.labels.get(&term.topology_key);
        value.is_some() && value == other.labels.get(&term.topology_key)
    };
    let repels = |owner: &Pod, target: &Pod, other: &Node| {
        owner
            .shape
            .anti_affinity
            .iter()
            .any(|term| selects(scene, term, target) && together(term, other))
    };
    let is_companion = |other: &Pod| shape.affinity.iter().all(|term| selects(scene, term, other));
    let companions = || placed.iter().filter(|(other, _)| is_companion(other));
    let has_key = |node: &Node, term: &Term| node.labels.get(&term.topology_key).is_some();
    let is_first = || {
        is_companion(pod)
            && !companions().any(|(_, at)| shape.affinity.iter().any(|term| has_key(at, term)))
    };

    has_room
        && shape.obstacle.is_none()
        && !node.unschedulable
        && tolerates(pod, node)
        && shape.node_rules.selector.matches(&node.labels)
        && !ports.any(|port| shape.host_ports.contains(port))
        && !placed.iter().any(|(other, at)| repels(pod, other, at) || repels(other, pod, at))
        && shape.affinity.iter().all(|term| {
            has_key(node, term) && (is_first() || companions().any(|(_, at)| together(term, at)))
        })
        && shape
            .spreads
            .iter()
            .all(|spread| !spread.required || is_even(scene, placed, pod, node, spread))
}

fn is_even(scene: &Scene, placed: &Placed<'_>, pod: &Pod, node: &Node, spread: &Spread) -> bool {
    let is_counted = |node: &Node| {
        let mut required = pod.shape.spreads.iter().filter(|other| other.required);
        required.all(|other| node.labels.get(&other.term.topology_key).is_some())
            && (!spread.honors_affinity || pod.shape.node_rules.selector.matches(&node.labels))
            && (!spread.honors_taints || tolerates(pod, node))
    };
    let domain = |node: &Node| node.labels.get(&spread.term.topology_key).cloned();
    let counted = scene.nodes.iter().filter(|node| is_counted(node));
    let mut counts: BTreeMap<_, u32> = counted.map(|node| (domain(node), 0)).collect();
    for (other, at) in placed {
        if is_counted(at) && !other.terminating && selects(scene, &spread.term, other) {
            *counts.get_mut(&domain(at)).unwrap() += 1;
        }
    }
    let least = counts.values().min().filter(|_| counts.len() >= spread.min_domains as usize);
    is_counted(node)
        && counts[&domain(node)] + u32::from(selects(scene, &spread.term, pod))
            <= least.unwrap_or(&0) + spread.max_skew
}

fn selects(scene: &Scene, term: &Term, pod: &Pod) -> bool {
    let labels = scene.namespaces.get(&pod.namespace).cloned().unwrap_or_default();
    term.pods.matches(&pod.labels, &pod.namespace, &labels)
}

fn tolerates(pod: &Pod, node: &Node) -> bool {
    node.taints.iter().all(|taint| {
        taint.effect == TaintEffect::PreferNoSchedule
            || pod.shape.node_rules.tolerations.iter().any(|toleration| toleration.key == taint.key)
    })
}
