//! Pools: nodes that the waiting classes cannot tell apart are one vertex of the flow.
//!
//! Where nodes all differ in their free room, it is bucketed ever more coarsely until the pools are
//! few. The transaction keeps the exact figures.

use crate::collections::IndexMap;
use crate::placement::batch::demand::Batch;
use model::NodeId;

const ENOUGH_POOLS: usize = 128;
/// The steps of the budget that it costs to sort one node into its pool.
const STEPS_PER_NODE: usize = 32;
/// How many leading bits of a free amount tell nodes apart, from exact to "any or none".
const PRECISIONS: [u32; 5] = [64, 3, 2, 1, 0];

pub struct Pool {
    pub nodes: Vec<NodeId>,
    /// Each distinct row of free room, as one node that has it and the number that do.
    pub kinds: Vec<(NodeId, u64)>,
    /// By resource, the free room of all the nodes together.
    pub total: Vec<f64>,
    /// By resource, the most that one node has free.
    most: Vec<u64>,
}

impl Pool {
    /// A quick test that is false only if no node here takes the class.
    pub fn may_take(&self, batch: &Batch<'_, '_>, class: usize) -> bool {
        batch.snapshot.budget.spend(1);
        batch.class(class).fits(&self.most) && batch.class(class).filter.admits(self.nodes[0])
    }
}

/// Pools the nodes that have the room for a pod of one of these classes.
pub fn pools(batch: &Batch<'_, '_>, classes: &[usize]) -> Vec<Pool> {
    let width = batch.width();
    batch.snapshot.budget.spend(STEPS_PER_NODE * batch.nodes.len());
    let least: Vec<u64> = (0..width)
        .map(|at| classes.iter().map(|&class| batch.class(class).need(at)).min().unwrap_or(0))
        .collect();
    let mut kinds = IndexMap::<_, Vec<NodeId>>::default();
    for (&node, &group) in batch.nodes.iter().zip(&batch.groups) {
        let free = batch.free(node);
        if free.iter().zip(&least).all(|(free, least)| free >= least) {
            kinds.entry((group, free)).or_default().push(node);
        }
    }

    let groups = batch.groups.iter().max().map_or(0, |last| last + 1);
    let mut buckets = IndexMap::<_, Vec<&Vec<NodeId>>>::default();
    for bits in PRECISIONS {
        buckets.clear();
        for (&(group, free), nodes) in &kinds {
            let bucket: Vec<u64> = free.iter().map(|&amount| leading(amount, bits)).collect();
            buckets.entry((group, bucket)).or_default().push(nodes);
        }
        if buckets.len() <= ENOUGH_POOLS.max(4 * groups) {
            break;
        }
    }

    let pool = |kinds: Vec<&Vec<NodeId>>| {
        let (mut total, mut most) = (vec![0.0; width], vec![0; width]);
        for nodes in &kinds {
            for (resource, &free) in batch.free(nodes[0]).iter().enumerate() {
                total[resource] += free as f64 * nodes.len() as f64;
                most[resource] = free.max(most[resource]);
            }
        }
        Pool {
            nodes: kinds.iter().copied().flatten().copied().collect(),
            kinds: kinds.iter().map(|nodes| (nodes[0], nodes.len() as u64)).collect(),
            total,
            most,
        }
    };
    buckets.into_values().map(pool).collect()
}

/// The leading bits of an amount. With no bits, its order of magnitude in base 16.
fn leading(amount: u64, bits: u32) -> u64 {
    let length = u64::BITS - amount.leading_zeros();
    if bits == 0 {
        return length.div_ceil(4).into();
    }
    let dropped = length.saturating_sub(bits);
    amount >> dropped << dropped
}
