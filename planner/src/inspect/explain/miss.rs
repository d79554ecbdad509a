//! The nodes that come closest to taking a pod.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use cache::Cache;
use model::{Miss, Node, Pod, Policy};

use crate::index::Index;
use crate::rules::node;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::Transaction;

const MOST_MISSES: usize = 12;

/// The nodes that come closest to taking a pod, the nearest first. Of nodes with the same allocatable resources that
/// fail in the same way, only one is listed.
pub fn nearest(cache: &Cache, policy: &Policy, now: i64, pod: &Pod) -> Vec<Miss> {
    let Some(set) = cache.pod_set_of(&pod.uid).and_then(|id| cache.backlog().get(id)) else {
        return Vec::new();
    };
    let index = Index::new(cache, policy, now);
    let snapshot = Snapshot::new(cache, policy, &index, now);
    let mut transaction = Transaction::new(&snapshot);
    let class = transaction.class_of(set);
    let miss = |node: &Node, state| {
        let (id, mut rules) =
            (snapshot.node_id(&node.name)?, node::objections(&pod.shape.node_rules, node, state));
        rules.extend(
            transaction
                .exclusion(class, id)
                .into_iter()
                .chain(transaction.rule_objection(class, id)),
        );
        let amounts = pod
            .shape
            .requests
            .iter()
            .map(|(name, asked)| (name.clone(), asked, snapshot.state(id).free(name)));
        Some(Miss {
            node: node.name.clone(),
            rules,
            device: transaction.nearest_device(class, id),
            shortages: amounts.filter(|(_, asked, free)| asked > free).collect(),
        })
    };
    let mut misses = Vec::from_iter(
        cache.nodes().filter_map(|(node, state)| Some((miss(node, state)?, &node.allocatable))),
    );
    // A node that is too small altogether is no nearer than one that a rule bars.
    misses.sort_by_cached_key(|(miss, allocatable)| {
        let too_small =
            miss.shortages.iter().filter(|(name, asked, _)| *asked > allocatable.get(name)).count();
        let distance: f64 =
            miss.shortages.iter().map(|&(_, asked, free)| 1.0 - free as f64 / asked as f64).sum();
        let flaw = miss.device.as_ref().map(|one| one.flaw.clone());
        (miss.rules.len() + too_small, (distance * 1e6) as u64, Reverse(flaw))
    });
    let mut seen = BTreeSet::new();
    misses.retain(|(miss, allocatable)| {
        let short: Vec<_> = miss.shortages.iter().map(|(name, ..)| name.clone()).collect();
        seen.insert((miss.rules.clone(), short, (*allocatable).clone()))
    });
    misses.into_iter().map(|(miss, _)| miss).take(MOST_MISSES).collect()
}
