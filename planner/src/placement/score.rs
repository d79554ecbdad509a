//! How well a pod suits a node.

use model::{NodeId, Strategy};

use super::fragmentation;
use crate::index::nodes::NodeIndex;
use crate::state::class::{Candidate, Class};
use crate::state::mix::Mix;
use crate::state::transaction::Transaction;

/// Scores are rounded to this many levels, so that noise does not outrank the next criterion.
pub const LEVELS: f64 = 1024.0;

/// Lower is better, and earlier fields outrank later ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    penalty: i64,
    /// The pod is in a gang and the node is unproven. A gang fails as a whole if one kubelet rejects a member.
    risks_gang: bool,
    /// What the placement costs other pods: whether it leaves devices idle, how far it starves those devices of other
    /// resources, and any other loss of usable room.
    loss: (u64, u64, u64),
    leftover: u64,
    pub node: NodeId,
}

/// The score of a node for a pod that is placed without a flow. It includes what the flow's costs would have weighed.
pub fn lone_score(transaction: &Transaction<'_>, candidate: Candidate<'_>, node: NodeId) -> Score {
    let (snapshot, class, free) = (transaction.snapshot, candidate.class, transaction.row(node));
    let idles_devices = idles_devices(snapshot.nodes, class, |at| free[at] > 0);
    let mix = || snapshot.mix.get_or_init(|| Mix::new(snapshot.cache, snapshot.index)).as_ref();
    let loss = match (class.strategy == Strategy::Pack).then(mix).flatten() {
        Some(mix) => mix.loss(transaction, class, node) as u64,
        None => u64::from(snapshot.contention(node, class.strategy)),
    };
    let starvation =
        if idles_devices { fragmentation::starvation(snapshot, class, node, free) } else { 0 };
    Score {
        risks_gang: candidate.is_in_gang && snapshot.state(node).is_unproven(class.shape),
        loss: (u64::from(idles_devices), starvation, loss),
        ..score(transaction, class, node, transaction.penalty(class, node, |_| true), &[])
    }
}

/// Whether a pod would leave free devices idle beside it. A pod with resource claims is taken not to.
pub fn idles_devices(
    nodes: &NodeIndex,
    class: &Class<'_>,
    is_free: impl Fn(usize) -> bool,
) -> bool {
    let mut columns = nodes.resources.iter().enumerate();
    class.devices.is_empty()
        && columns.any(|(at, resource)| resource.is_device && is_free(at) && class.need(at) == 0)
}

/// The score of a node for a pod of a class. `mix` is what the pods still to come need together, by resource, and is
/// empty if that is not known.
pub fn score(
    transaction: &Transaction<'_>,
    class: &Class<'_>,
    node: NodeId,
    penalty: i64,
    mix: &[f64],
) -> Score {
    let (snapshot, free) = (transaction.snapshot, transaction.row(node));
    let (loss, leftover) = match class.strategy {
        Strategy::Pack => (loss(class, free, mix), roominess(snapshot.nodes, |at| free[at] as f64)),
        Strategy::Spread => (0.0, fullness(transaction, node, |_| 0.0)),
    };
    Score {
        penalty,
        risks_gang: false,
        loss: (0, 0, (loss * LEVELS).round() as u64),
        leftover: (leftover * LEVELS.powi(4)) as u64,
        node,
    }
}

/// From 0 to 1: how much less of the mix a node could hold with one more pod of the class, against
/// the most that such a pod can cost.
fn loss(class: &Class<'_>, free: &[u64], mix: &[f64]) -> f64 {
    let wanted = || mix.iter().enumerate().filter(|&(_, &amount)| amount >= 1.0);
    let before = wanted().map(|(at, amount)| free[at] as f64 / amount).fold(f64::MAX, f64::min);
    let (mut after, mut worst) = (before, 0.0_f64);
    for &(at, need) in &class.needs {
        if let Some(amount) = mix.get(at).filter(|&&amount| amount >= 1.0) {
            after = after.min((free[at] - need) as f64 / amount);
            worst = worst.max(need as f64 / amount);
        }
    }
    if worst > 0.0 { (before - after) / worst } else { 0.0 }
}

/// From 0 to 1: some free room, against that of the largest node in each resource.
pub fn roominess(nodes: &NodeIndex, free: impl Fn(usize) -> f64) -> f64 {
    weighted_mean(nodes, |at| (free(at), nodes.resources[at].largest))
}

/// From 0 to 1: how much of a node is taken, with some more of each resource.
pub fn fullness(transaction: &Transaction<'_>, node: NodeId, more: impl Fn(usize) -> f64) -> f64 {
    let (nodes, state) = (transaction.snapshot.nodes, transaction.snapshot.state(node));
    1.0 - weighted_mean(nodes, |at| {
        let free = (transaction.row(node)[at] as f64 - more(at)).max(0.0);
        (free, state.allocatable(&nodes.resources[at].name) as f64)
    })
}

/// The weighted mean, over the resources, of part divided by whole. Resources whose whole is zero are left out.
fn weighted_mean(nodes: &NodeIndex, part_and_whole: impl Fn(usize) -> (f64, f64)) -> f64 {
    let (mut sum, mut weights) = (0.0, 0.0);
    for (at, resource) in nodes.resources.iter().enumerate() {
        let (part, whole) = part_and_whole(at);
        if whole > 0.0 {
            sum += resource.weight * part / whole;
            weights += resource.weight;
        }
    }
    if weights > 0.0 { sum / weights } else { 0.0 }
}
