//! Gives a home to pods that others will follow.
//!
//! The first pod of a group with affinity picks the domain for all of it, a choice that a flow cannot
//! express. Packed tightly it would strand the rest, so it goes where there is most room, and the
//! flow then places the others around it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::pack::{self, Lot};
use crate::ledger::Ledger;
use crate::round::counters::CounterId;
use crate::rules::caution;
use crate::score;

/// Places the first pod of each group that these classes would found.
pub fn found_groups(ledger: &mut Ledger<'_>, classes: &[usize]) {
    let sought = sought(ledger);
    if sought.is_empty() {
        return;
    }
    // Each group is placed whole on a copy, so that the next does not count on the same room.
    let mut trial = ledger.clone();
    for &class in classes {
        let feeds = ledger.class(class).couplings.feeds.iter().filter(|id| sought.contains(id));
        let empty = feeds.map(|&id| ledger.counter(id)).filter(|counter| counter.total == 0);
        let Some(topology) = empty.map(|counter| &counter.topology).max_by_key(|found| found.size)
        else {
            continue;
        };
        let mut domains = vec![Vec::new(); topology.size];
        for node in 0..ledger.round.nodes.len() {
            if let Some(domain) = topology.domain(node)
                && trial.is_open(class, node)
            {
                domains[domain].push(node);
            }
        }
        let merit = |nodes: &&Vec<usize>| {
            let pods: u64 = nodes.iter().map(|&node| trial.room(class, node)).sum();
            let penalty = nodes.iter().map(|&node| trial.penalty(class, node, |_| true)).min();
            let roominess =
                |&node: &usize| score::roominess(trial.round, |at| trial.free(node)[at] as f64);
            let room = nodes.iter().map(roominess).sum::<f64>() * 1e9;
            let is_shunned = penalty > Some(caution::SHUNNING / 2);
            (is_shunned, Reverse(pods.min(trial.left(class))), penalty, Reverse(room as u64))
        };
        let Some(nodes) = domains.iter().min_by_key(merit) else { continue };
        let first = trial.next_entry();
        if pack::fill(&mut trial, class, vec![Lot { nodes, pods: u64::MAX, mix: &[] }]) > 0
            && let Some((_, node)) = trial.entry(first)
        {
            ledger.place(class, node);
        }
    }
}

/// The counters of pods that some waiting class must or would like to be near.
fn sought(ledger: &Ledger<'_>) -> BTreeSet<CounterId> {
    let mut sought = BTreeSet::new();
    for couplings in ledger.round.classes.iter().map(|class| &class.couplings) {
        sought.extend(couplings.near.iter().flat_map(|near| &near.counters));
        let leanings = couplings.leanings.iter().filter(|_| ledger.heeds_preferences);
        sought.extend(leanings.filter(|leaning| leaning.points < 0).map(|leaning| leaning.counter));
    }
    sought
}
