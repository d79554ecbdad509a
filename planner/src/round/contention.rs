//! Which kinds of node are sought after.
//!
//! A pod that could run anywhere should leave room for later ones that cannot. What those will ask
//! for is unknown, so the placed pods stand in for them: nodes that agree in the labels that such
//! pods select on are one kind, and a kind is as contended as those pods have filled it.

use model::{Cluster, Host, Node, Usage};

use crate::round::number;

pub const LEVELS: u8 = 8;

/// By node, from 0 to below [`LEVELS`]. Only the order of the kinds counts, so that it shows from the first pods on.
pub fn levels(cluster: &Cluster, nodes: &[(&Node, &Host)]) -> Vec<u8> {
    let keys: Vec<_> =
        cluster.accounts().selected_keys().filter(|key| *key != Node::HOSTNAME).collect();
    if keys.is_empty() {
        return vec![0; nodes.len()];
    }
    let labels: Vec<_> =
        nodes.iter().flat_map(|(node, _)| keys.iter().map(|key| node.labels.get(key))).collect();
    let kinds = number(labels.chunks(keys.len()));
    let mut sums = vec![<(Usage, Usage)>::default(); kinds.iter().max().map_or(0, |last| last + 1)];
    for (&kind, (node, host)) in kinds.iter().zip(nodes) {
        sums[kind].0.absorb(&host.selective);
        sums[kind].1.add(&node.allocatable);
    }
    let part = |(used, all): &(Usage, Usage)| {
        used.iter().map(|(name, amount)| (amount << 20) / all.get(name).max(1)).max()
    };
    let parts: Vec<_> = sums.iter().map(part).collect();
    let mut order = parts.clone();
    order.sort_unstable();
    order.dedup();
    let level = |part| {
        (order.partition_point(|other| other < part) * usize::from(LEVELS) / order.len()) as u8
    };
    let levels: Vec<_> = parts.iter().map(level).collect();
    kinds.into_iter().map(|kind| levels[kind]).collect()
}
