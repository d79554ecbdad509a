//! Room for the pods of a gang that do not exist yet, which `minResources` stands for.
//!
//! Their sizes and rules are unknown. So the room is taken on as few nodes as will do, in the
//! proportions of the whole, and on nodes that the existing members could use if there are any.

use std::cmp::Reverse;

use model::{NodeId, NodeRules, Quota, Resources, TaintEffect, Text, Usage};

use crate::collections::sorted;
use crate::job::Job;
use crate::rules::node;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::{Checkpoint, Transaction};

/// The resolution of the fraction of the needed room that one node takes.
const STEPS: u128 = 1 << 20;

/// What a job needs beyond the members assumed since a checkpoint.
pub fn rest(transaction: &Transaction<'_>, job: &Job<'_>, checkpoint: Checkpoint) -> Resources {
    if job.resources.is_empty() {
        return Resources::default();
    }
    let mut placed = Usage::default();
    transaction
        .assumed(checkpoint)
        .for_each(|(member, _)| placed.add(&member.class.shape.requests));
    job.resources.minus(&placed.resources())
}

/// Withholds what a job needs beyond the members assumed since a checkpoint. Returns whether all of it had room.
pub fn withhold_rest(
    transaction: &mut Transaction<'_>,
    job: &Job<'_>,
    checkpoint: Checkpoint,
) -> bool {
    let rest = rest(transaction, job, checkpoint);
    // A quick test first: on a full cluster, one resource is used up while the others are free on every node.
    let is_there = |(name, amount): (&Text, u64)| {
        let mut sum = 0_u64;
        nodes_with(transaction, name, |node| {
            sum = sum.saturating_add(free(transaction, node, name));
            sum >= amount
        })
    };
    rest.iter().all(is_there) && withhold(transaction, job, checkpoint, rest).is_empty()
}

/// Whether [`withhold_rest`] would succeed. Leaves the transaction as it was.
pub fn would_fit(transaction: &mut Transaction<'_>, job: &Job<'_>, checkpoint: Checkpoint) -> bool {
    let before = transaction.checkpoint();
    let fits = withhold_rest(transaction, job, checkpoint);
    transaction.rollback(before);
    fits
}

/// Whether some nodes have some amounts free in sum.
pub fn is_free_in(transaction: &Transaction<'_>, amounts: &Resources, nodes: &[NodeId]) -> bool {
    amounts.iter().all(|(name, amount)| {
        nodes.iter().map(|&node| u128::from(free(transaction, node, name))).sum::<u128>()
            >= amount.into()
    })
}

/// Withholds what it can beside the members that are placed or were assumed since a checkpoint, and returns
/// what it could not.
pub fn withhold(
    transaction: &mut Transaction<'_>,
    job: &Job<'_>,
    checkpoint: Checkpoint,
    mut rest: Resources,
) -> Resources {
    if rest.is_empty() {
        return rest;
    }
    let (snapshot, mut nodes) = (transaction.snapshot, Vec::new());
    for (name, _) in rest.iter() {
        nodes_with(transaction, name, |node| {
            nodes.push(node);
            false
        });
    }
    // The part of the rest that a node has room for, in steps.
    let part = |transaction: &Transaction<'_>, node, rest: &Resources| {
        let parts = rest.iter().map(|(name, amount)| {
            u128::from(free(transaction, node, name)) * STEPS / u128::from(amount)
        });
        parts.min().unwrap_or(0)
    };
    snapshot.budget.spend(20 * nodes.len());
    let assumed =
        transaction.assumed(checkpoint).filter_map(|(member, node)| Some((member.topology?, node)));
    let mut anchors = job.anchors.iter().copied().chain(assumed);
    if let Some((key, anchor)) =
        anchors.find_map(|(topology, node)| Some((topology.required.clone()?, node)))
    {
        let domains = snapshot.domains([key]);
        nodes.retain(|&node| domains.domain(node) == domains.domain(anchor));
    }
    drop(anchors);
    let mut nodes: Vec<_> = sorted(nodes)
        .into_iter()
        .filter_map(|node| Some((liking(snapshot, job, &rest, node)?, node)))
        .collect();
    // The tightest node that holds it all, else the roomiest.
    nodes.sort_by_cached_key(|&(liking, node)| {
        let part = part(transaction, node, &rest);
        (liking, Reverse(part.min(STEPS)), part)
    });
    for in_proportion in [true, false] {
        for &(_, node) in &nodes {
            if rest.is_empty() {
                return rest;
            }
            let part =
                if in_proportion { part(transaction, node, &rest).min(STEPS) } else { STEPS };
            let amounts = rest.iter().map(|(name, amount)| {
                let amount = (u128::from(amount) * part).div_ceil(STEPS) as u64;
                (name.clone(), amount.min(free(transaction, node, name)))
            });
            let amounts: Resources = amounts.collect();
            let more = |quota: &Quota| quota.asked(&amounts, snapshot.node(node));
            if !amounts.is_empty() && transaction.breach(job.queue, more).is_none() {
                rest = rest.minus(&amounts);
                transaction.withhold(job.queue, node, amounts);
            }
        }
    }
    rest
}

fn free(transaction: &Transaction<'_>, node: NodeId, resource: &str) -> u64 {
    transaction.snapshot.nodes.column(resource).map_or(0, transaction.free(node))
}

/// Calls `is_enough` with each node that may have some of a resource free. Returns true as soon as it does.
fn nodes_with(
    transaction: &Transaction<'_>,
    resource: &str,
    is_enough: impl FnMut(NodeId) -> bool,
) -> bool {
    let column = transaction.snapshot.nodes.column(resource);
    column.is_some_and(|column| transaction.nodes_covering(&[(column, 1)]).any(is_enough))
}

/// How well a node suits a gang's pods to come, and lower is better. `None` if they could hardly use it.
fn liking(snapshot: &Snapshot<'_>, job: &Job<'_>, rest: &Resources, id: NodeId) -> Option<u8> {
    let (node, state, facts) = (snapshot.node(id)?, snapshot.state(id), snapshot.nodes.facts[id]);
    if facts.is_going || facts.has_exclusions {
        return None;
    }
    if job.member_rules.iter().any(|rules| node::objection(rules, node, state).is_none()) {
        return Some(0);
    }
    // Executors tolerate the taint of the GPU nodes that their driver stays off.
    let has_devices =
        rest.iter().any(|(name, _)| Resources::is_extended(name) && node.allocatable.get(name) > 0);
    let is_tainted = node.taints.iter().any(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    (node::is_in_service(&NodeRules::default(), node, state) && (has_devices || !is_tainted))
        .then_some(1)
}
