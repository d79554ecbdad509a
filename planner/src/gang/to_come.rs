//! Room for the pods of a gang that do not exist yet, which `minResources` stands for.
//!
//! Their sizes and rules are unknown. So the room is taken on as few nodes as will do, in the
//! proportions of the whole, and on nodes that the existing members could use if there are any.

use std::cmp::Reverse;

use model::{Closeness, NodeRules, Quota, Resources, TaintEffect, Usage};

use super::Request;
use crate::board::Board;
use crate::rules;

/// Parts of the whole are rounded to this many steps.
const STEPS: u128 = 1 << 20;

/// What a request needs beyond the members seated since `mark`.
pub fn rest(board: &Board<'_>, request: &Request<'_>, mark: usize) -> Resources {
    let mut seated = Usage::default();
    for (guest, _) in board.seats(mark).filter(|_| !request.resources.is_empty()) {
        seated.add(&board.round.classes[guest.class].key.shape.requests);
    }
    request.resources.minus(&seated.resources())
}

/// Returns whether there was room for all of that.
pub fn withhold_rest(board: &mut Board<'_>, request: &Request<'_>, mark: usize) -> bool {
    let rest = rest(board, request, mark);
    withhold(board, request, rest).is_empty()
}

/// Withholds what it can, and returns what it could not.
pub fn withhold(board: &mut Board<'_>, request: &Request<'_>, mut rest: Resources) -> Resources {
    if rest.is_empty() {
        return rest;
    }
    let round = board.round;
    let free = |board: &Board<'_>, node, name: &str| {
        round.column(name).map_or(0, |at| board.free(node, at))
    };
    // The part of the rest that a node has room for, in steps.
    let part = |board: &Board<'_>, node, rest: &Resources| {
        let parts = rest
            .iter()
            .map(|(name, amount)| u128::from(free(board, node, name)) * STEPS / u128::from(amount));
        parts.min().unwrap_or(0)
    };
    let mut nodes: Vec<_> = (0..round.nodes.len())
        .filter_map(|node| Some((liking(board, request, &rest, node)?, node)))
        .collect();
    // The tightest node that holds it all, else the roomiest.
    nodes.sort_by_cached_key(|&(liking, node)| {
        let part = part(board, node, &rest);
        (liking, Reverse(part.min(STEPS)), part)
    });
    for in_proportion in [true, false] {
        for &(_, node) in &nodes {
            if rest.is_empty() {
                return rest;
            }
            let part = if in_proportion { part(board, node, &rest).min(STEPS) } else { STEPS };
            let amounts = rest.iter().map(|(name, amount)| {
                let amount = (u128::from(amount) * part).div_ceil(STEPS) as u64;
                (name.clone(), amount.min(free(board, node, name)))
            });
            let amounts: Resources = amounts.collect();
            let more = |quota: &Quota| quota.asked(&amounts, Some(round.nodes[node].0));
            if !amounts.is_empty() && board.breach(request.queue, more).is_none() {
                rest = rest.minus(&amounts);
                board.withhold(request.queue, node, amounts);
            }
        }
    }
    rest
}

/// Lower is better. `None` if the pods to come could hardly use the node.
fn liking(board: &Board<'_>, request: &Request<'_>, rest: &Resources, index: usize) -> Option<u8> {
    let (node, host) = board.round.nodes[index];
    let is_astray = |(closeness, anchor): &(&Closeness, usize)| {
        let anchor = board.round.nodes[*anchor].0;
        closeness
            .required
            .as_ref()
            .is_some_and(|key| anchor.labels.get(key) != node.labels.get(key))
    };
    if request.anchors.first().is_some_and(is_astray)
        || rules::retiring::is_going(node)
        || !host.caution.bars.is_empty()
    {
        return None;
    }
    if request.members.iter().any(|rules| rules::objection(rules, node, host).is_none()) {
        return Some(0);
    }
    // Executors tolerate the taint of the GPU nodes that their driver stays off.
    let has_devices =
        rest.iter().any(|(name, _)| Resources::is_extended(name) && node.allocatable.get(name) > 0);
    let is_tainted = node.taints.iter().any(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    let anyone = NodeRules::default();
    (rules::is_in_service(&anyone, node, host) && (has_devices || !is_tainted)).then_some(1)
}
