//! The rules about a node alone. Each has a `check`.

pub mod affinity;
pub mod backoff;
mod conditions;
mod features;
mod os;
pub mod retiring;
pub mod taints;
mod unschedulable;

use cache::NodeState;
use model::{Cause, Node, NodeRules, Taint};

/// Why a node does not take a pod, whatever else runs there.
pub fn objection(rules: &NodeRules, node: &Node, state: &NodeState) -> Option<Cause> {
    (state.is_unreadable().then_some(Cause::Unreadable))
        .or_else(|| unschedulable::check(rules, node))
        .or_else(|| taints::check(rules, node))
        .or_else(|| conditions::check(rules, node))
        .or_else(|| affinity::check(rules, node))
        .or_else(|| os::check(rules, node))
        .or_else(|| features::check(rules, node))
}

/// Every cause for which a node does not take a pod. A cordon's taint is not listed beside the cordon itself.
pub fn objections(rules: &NodeRules, node: &Node, state: &NodeState) -> Vec<Cause> {
    let first =
        [state.is_unreadable().then_some(Cause::Unreadable), unschedulable::check(rules, node)];
    let taints = taints::check_each(rules, node)
        .filter(|cause| !node.unschedulable || *cause != Cause::Taint(Taint::CORDON.into()));
    let last = [conditions::check, affinity::check, os::check, features::check]
        .map(|check| check(rules, node));
    first.into_iter().flatten().chain(taints).chain(last.into_iter().flatten()).collect()
}

/// Whether a node takes pods at all, taints aside.
pub fn is_in_service(rules: &NodeRules, node: &Node, state: &NodeState) -> bool {
    !state.is_unreadable()
        && unschedulable::check(rules, node).or_else(|| conditions::check(rules, node)).is_none()
}

pub fn penalty(rules: &NodeRules, node: &Node) -> i64 {
    taints::penalty(rules, node) + affinity::penalty(rules, node)
}

/// The node labels that [`objection`] and [`penalty`] look at.
pub fn label_keys(rules: &NodeRules) -> impl Iterator<Item = &str> {
    affinity::label_keys(rules).chain(rules.os.as_ref().map(|_| os::LABEL))
}
