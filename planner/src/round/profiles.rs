//! Judges each set of node rules once for all the nodes that it cannot tell apart.

use std::collections::BTreeSet;

use model::{Host, Node, NodeRules};

use super::{BARRED, number};
use crate::rules::node_affinity;
use crate::{IndexSet, rules};

pub struct Profiles {
    /// By node. Nodes of one profile agree in all that the rules look at.
    pub of: Vec<usize>,
    /// By set of rules, then by profile.
    pub penalties: Vec<Vec<u16>>,
    /// By profile. Profiles with the same penalties under all rules have the same look.
    pub looks: Vec<usize>,
}

impl Profiles {
    pub fn new(nodes: &[(&Node, &Host)], rule_sets: &IndexSet<&NodeRules>) -> Self {
        let of = tell_apart(nodes, rule_sets);
        let mut samples = Vec::new();
        for (&node, &profile) in nodes.iter().zip(&of) {
            if profile == samples.len() {
                samples.push(node);
            }
        }
        let index = node_affinity::Index::new(rule_sets.iter().copied());
        let mut penalties = vec![vec![BARRED; samples.len()]; rule_sets.len()];
        let looks = number(samples.iter().enumerate().map(|(profile, &(node, host))| {
            let mut look = vec![BARRED; rule_sets.len()];
            for set in index.candidates(node) {
                look[set] = penalty(rule_sets[set], node, host);
                penalties[set][profile] = look[set];
            }
            look
        }));
        Self { of, penalties, looks }
    }
}

fn tell_apart(nodes: &[(&Node, &Host)], rule_sets: &IndexSet<&NodeRules>) -> Vec<usize> {
    let keys: BTreeSet<&str> = rule_sets.iter().flat_map(|set| rules::label_keys(set)).collect();
    let by_name = rule_sets.iter().any(|set| node_affinity::names_nodes(set));
    number(nodes.iter().map(|(node, host)| {
        let labels: Vec<_> = keys.iter().map(|key| node.labels.get(key)).collect();
        let name = by_name.then_some(&node.name);
        (
            labels,
            name,
            &node.taints,
            node.unschedulable,
            node.readiness,
            &node.pressures,
            host.is_unreadable(),
        )
    }))
}

fn penalty(rules: &NodeRules, node: &Node, host: &Host) -> u16 {
    match rules::objection(rules, node, host) {
        Some(_) => BARRED,
        None => rules::penalty(rules, node).min(i64::from(BARRED - 1)) as u16,
    }
}
