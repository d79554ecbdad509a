//! The placement rules, a file each. Resources are the ledger's own business.
//!
//! A rule about a node alone has a `check`. A rule between pods has a `couple`, which says what to
//! count. Preferences are points of penalty, in the proportions of kube-scheduler's default weights.

pub mod caution;
mod conditions;
pub mod disks;
pub mod host_ports;
pub mod node_affinity;
mod os;
pub mod pod_affinity;
pub mod retiring;
pub mod spread;
pub mod taints;
mod unschedulable;
pub mod volumes;

use model::{Cause, Host, Node, NodeRules, Taint};

/// Why a node does not take a pod, whatever else runs there.
pub fn objection(rules: &NodeRules, node: &Node, host: &Host) -> Option<Cause> {
    (host.is_unreadable().then_some(Cause::Unreadable))
        .or_else(|| unschedulable::check(rules, node))
        .or_else(|| taints::check(rules, node))
        .or_else(|| conditions::check(rules, node))
        .or_else(|| node_affinity::check(rules, node))
        .or_else(|| os::check(rules, node))
}

/// All such causes. A cordon's taint is not one of its own.
pub fn objections(rules: &NodeRules, node: &Node, host: &Host) -> Vec<Cause> {
    let first =
        [host.is_unreadable().then_some(Cause::Unreadable), unschedulable::check(rules, node)];
    let taints = taints::check_each(rules, node)
        .filter(|cause| !node.unschedulable || *cause != Cause::Taint(Taint::CORDON.into()));
    let last = [conditions::check, node_affinity::check, os::check].map(|check| check(rules, node));
    first.into_iter().flatten().chain(taints).chain(last.into_iter().flatten()).collect()
}

/// Whether a node takes pods at all, taints aside.
pub fn is_in_service(rules: &NodeRules, node: &Node, host: &Host) -> bool {
    !host.is_unreadable()
        && unschedulable::check(rules, node).or_else(|| conditions::check(rules, node)).is_none()
}

pub fn penalty(rules: &NodeRules, node: &Node) -> i64 {
    taints::penalty(rules, node) + node_affinity::penalty(rules, node)
}

/// The node labels that [`objection`] and [`penalty`] look at.
pub fn label_keys(rules: &NodeRules) -> impl Iterator<Item = &str> {
    node_affinity::label_keys(rules).chain(rules.os.as_ref().map(|_| os::LABEL))
}
