//! The nodes that come closest to taking a pod.

use std::collections::BTreeSet;

use model::{Cluster, Miss, Pod, Policy};

use crate::ledger::Ledger;
use crate::round::{Round, Want};
use crate::rules;

const MOST_MISSES: usize = 12;

/// The nearest first, and only one of those that miss in the same way on the same kind of node.
pub fn nearest(cluster: &Cluster, policy: &Policy, pod: &Pod) -> Vec<Miss> {
    let Some((class, cohort)) = cluster.backlog().get_key_value(&cluster.class_of(pod)) else {
        return Vec::new();
    };
    let (round, _) =
        Round::new(cluster, policy, &[Want { class, cohort, sketched: 0 }], std::iter::empty());
    let ledger = Ledger::new(&round);
    let miss = |index: usize| {
        let (node, host) = round.nodes[index];
        let mut rules = rules::objections(&pod.shape.node_rules, node, host);
        rules.extend(
            ledger
                .caution(ledger.class(0), index)
                .into_iter()
                .chain(ledger.coupling_cause(0, index)),
        );
        let amounts =
            pod.shape.requests.iter().map(|(name, asked)| (name.clone(), asked, host.free(name)));
        (
            Miss {
                node: node.name.clone(),
                rules,
                shortages: amounts.filter(|(_, asked, free)| asked > free).collect(),
            },
            &node.allocatable,
        )
    };
    let mut misses: Vec<_> = (0..round.nodes.len()).map(miss).collect();
    // A node that is too small altogether is no nearer than one that a rule bars.
    misses.sort_by_cached_key(|(miss, allocatable)| {
        let too_small =
            miss.shortages.iter().filter(|(name, asked, _)| *asked > allocatable.get(name)).count();
        let distance: f64 =
            miss.shortages.iter().map(|&(_, asked, free)| 1.0 - free as f64 / asked as f64).sum();
        (miss.rules.len() + too_small, (distance * 1e6) as u64)
    });
    let mut seen = BTreeSet::new();
    misses.retain(|(miss, allocatable)| {
        let short: Vec<_> = miss.shortages.iter().map(|(name, ..)| name.clone()).collect();
        seen.insert((miss.rules.clone(), short, (*allocatable).clone()))
    });
    misses.into_iter().map(|(miss, _)| miss).take(MOST_MISSES).collect()
}
