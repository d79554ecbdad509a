//! How well a pod suits a node.

use model::Strategy;

use crate::ledger::Ledger;
use crate::round::Round;

/// Scores are rounded to this many levels, so that noise does not outrank the next criterion.
pub const LEVELS: f64 = 1024.0;

/// Lower is better, and earlier fields outrank later ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    pub penalty: i64,
    /// Of room that other pods could use.
    loss: u64,
    leftover: u64,
    pub node: usize,
}

/// For a pod that no flow has chosen a pool for, so that what a flow would weigh counts too.
pub fn lone_score(ledger: &Ledger<'_>, class: usize, node: usize) -> Score {
    let (demand, free) = (ledger.class(class), ledger.free(node));
    let mut resources = ledger.round.resources.iter().enumerate();
    let idles_devices =
        resources.any(|(at, resource)| resource.is_device && free[at] > 0 && demand.need(at) == 0);
    Score {
        penalty: ledger.penalty(class, node, |_| true),
        loss: u64::from(idles_devices) << 8 | u64::from(ledger.round.contention[node]),
        ..score(ledger, class, node, &[])
    }
}

/// `mix` is what the pods still to come need together, by resource. Empty if that is not known.
pub fn score(ledger: &Ledger<'_>, class: usize, node: usize, mix: &[f64]) -> Score {
    let (round, free) = (ledger.round, ledger.free(node));
    let per_host = |counter| ledger.counter(counter).topology.per_host;
    let penalty = ledger.penalty(class, node, |leaning| per_host(leaning.counter));
    let (loss, leftover) = match round.policy.strategy {
        Strategy::Pack => (loss(ledger, class, free, mix), roominess(round, |at| free[at] as f64)),
        Strategy::Spread => (0.0, fullness(ledger, node, |_| 0.0)),
    };
    Score {
        penalty,
        loss: (loss * LEVELS).round() as u64,
        leftover: (leftover * LEVELS.powi(4)) as u64,
        node,
    }
}

/// From 0 to 1: how much less of the mix a node could hold with one more pod of the class, against
/// the most that such a pod can cost.
fn loss(ledger: &Ledger<'_>, class: usize, free: &[u64], mix: &[f64]) -> f64 {
    let wanted = || mix.iter().enumerate().filter(|&(_, &amount)| amount >= 1.0);
    let before = wanted().map(|(at, amount)| free[at] as f64 / amount).fold(f64::MAX, f64::min);
    let (mut after, mut worst) = (before, 0.0_f64);
    for &(at, need) in &ledger.class(class).needs {
        if let Some(amount) = mix.get(at).filter(|&&amount| amount >= 1.0) {
            after = after.min((free[at] - need) as f64 / amount);
            worst = worst.max(need as f64 / amount);
        }
    }
    if worst > 0.0 { (before - after) / worst } else { 0.0 }
}

/// From 0 to 1: some free room, against that of the largest node in each resource.
pub fn roominess(round: &Round<'_>, free: impl Fn(usize) -> f64) -> f64 {
    weighted_mean(round, |at| (free(at), round.resources[at].largest))
}

/// From 0 to 1: how much of a node is taken, with some more of each resource.
pub fn fullness(ledger: &Ledger<'_>, node: usize, more: impl Fn(usize) -> f64) -> f64 {
    let (round, allocatable) = (ledger.round, &ledger.round.nodes[node].0.allocatable);
    1.0 - weighted_mean(round, |at| {
        let free = (ledger.free(node)[at] as f64 - more(at)).max(0.0);
        (free, allocatable.get(&round.resources[at].name) as f64)
    })
}

/// Over the resources, of a part of a whole. Those with no whole are left out.
fn weighted_mean(round: &Round<'_>, part_and_whole: impl Fn(usize) -> (f64, f64)) -> f64 {
    let (mut sum, mut weights) = (0.0, 0.0);
    for (at, resource) in round.resources.iter().enumerate() {
        let (part, whole) = part_and_whole(at);
        if whole > 0.0 {
            sum += resource.weight * part / whole;
            weights += resource.weight;
        }
    }
    if weights > 0.0 { sum / weights } else { 0.0 }
}
