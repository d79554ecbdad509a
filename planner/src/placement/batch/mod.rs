//! Batch assignment: where some admitted pods pack best together.
//!
//! `pools` merges the nodes that no class can tell apart, `flow` shares the classes out among the
//! pools, and `pack` puts each share onto its nodes. That repeats until nothing more fits. `gather`
//! comes before the flow where pods must be near each other, and `repair` after it.
//!
//! A priority is done, and maximal, before any pod of a lower one is placed. If the first attempt
//! leaves waiting a pod that had room at the start, others follow that give up niceties for room.

pub mod demand;
pub mod flow;
mod gather;
mod groups;
mod pack;
pub mod pools;
mod repair;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use demand::Batch;
use flow::Pricing;
use model::{NodeId, Work};
use pack::Lot;
use pools::pools;

use crate::collections::sorted;

/// How often the flow is run again on the leftovers of one priority.
const MOST_PASSES: usize = 8;
/// The most turns in which classes flow one after the other. The classes that are left then flow together.
const MOST_TURNS: usize = 8;

#[derive(Clone, Copy)]
struct Attempt {
    pricing: Pricing,
    heeds_preferences: bool,
    /// Classes with preferences about each other flow one after the other.
    takes_turns: bool,
    /// One flow over all priorities comes first, so that higher ones leave lower ones what they can.
    looks_down: bool,
    /// Classes that need devices flow before the others, which could take the CPUs beside those devices.
    puts_devices_first: bool,
}

/// The class and the node of each pod in the best assignment that it finds, in an order in which each
/// is valid after those before it. Leaves the transaction as it was.
pub fn assign(batch: &mut Batch<'_, '_>, work: &mut Work) -> Vec<(usize, NodeId)> {
    let (has_preferences, has_ranks) = (batch.has_preferences, batch.ranks().len() > 1);
    let is_mixed = batch.ranks().into_iter().any(|rank| {
        (1..rank.len()).contains(&rank.filter(|&class| batch.needs_devices(class)).count())
    });
    let firm = Attempt {
        pricing: Pricing::Firm,
        heeds_preferences: true,
        takes_turns: false,
        looks_down: false,
        puts_devices_first: false,
    };
    let attempts = [
        has_preferences.then_some(Attempt { pricing: Pricing::Gentle, takes_turns: true, ..firm }),
        Some(firm),
        is_mixed.then_some(Attempt { puts_devices_first: true, ..firm }),
        has_ranks.then_some(Attempt { looks_down: true, ..firm }),
        has_preferences.then_some(Attempt {
            heeds_preferences: false,
            looks_down: has_ranks,
            ..firm
        }),
    ];

    let (start, mut best, mut best_worth) = (batch.checkpoint(), Vec::new(), worth(batch));
    for attempt in attempts.into_iter().flatten() {
        attempt.run(batch, work);
        if worth(batch) > best_worth {
            (best, best_worth) = (batch.placements(start), worth(batch));
        }
        batch.rollback(start);
        if !batch.snapshot.budget.allows_flow() || !could_improve(batch, &best) {
            break;
        }
    }
    best
}

/// The total worth of the placed pods of each priority, the highest first.
fn worth(batch: &Batch<'_, '_>) -> Vec<u64> {
    batch
        .ranks()
        .into_iter()
        .map(|rank| rank.map(|class| batch.placed(class) * batch.worths[class]).sum())
        .collect()
}

/// Whether a class that an assignment leaves waiting could have used room that it gives away.
fn could_improve(batch: &Batch<'_, '_>, assignment: &[(usize, NodeId)]) -> bool {
    let used = sorted(assignment.iter().map(|&(_, node)| node));
    let mut left = Vec::from_iter((0..batch.demands.len()).map(|class| batch.left(class)));
    assignment.iter().for_each(|&(class, _)| left[class] -= 1);
    let mut waiting = (0..left.len()).filter(|&class| left[class] > 0);
    waiting.any(|class| {
        used.iter().any(|&node| !batch.class(class).is_plain() || batch.is_open(class, node))
    })
}

impl Attempt {
    fn run(self, batch: &mut Batch<'_, '_>, work: &mut Work) {
        batch.heeds_preferences = self.heeds_preferences;
        let mut overview = self.looks_down.then(|| {
            let all = Vec::from_iter(0..batch.demands.len());
            let pools = pools(batch, &all);
            let shares = flow::shares(batch, &all, &pools, self.pricing, work);
            (pools, shares)
        });

        // Pods that wait for others, by affinity or spread, get another chance with each priority.
        let (mut followers, budget) = (Vec::new(), &batch.snapshot.budget);
        for rank in batch.ranks().into_iter().take_while(|_| budget.allows_flow()) {
            let (first, mut classes) = (batch.checkpoint(), Vec::from_iter(rank.clone()));
            gather::found_groups(batch, &classes);
            if let Some((pools, shares)) = &mut overview {
                pack::pack(batch, pools, shares, |class| rank.contains(&class));
                shares.retain(|share| share.class >= rank.end);
            }
            if self.takes_turns {
                turns(batch, &classes)
                    .into_iter()
                    .for_each(|turn| self.flow_and_pack(batch, turn, work));
            }
            if self.puts_devices_first {
                let first = rank.clone().filter(|&class| batch.needs_devices(class));
                self.flow_and_pack(batch, first.collect(), work);
            }
            self.flow_and_pack(batch, classes.clone(), work);
            classes.retain(|&class| batch.left(class) > 0);

            let due: Vec<usize> = followers.iter().chain(&classes).copied().collect();
            finish(batch, &due);
            if repair::repair(batch, &classes, first) > 0 {
                finish(batch, &due);
            }
            followers.extend(
                classes.into_iter().filter(|&class| batch.class(class).shape.follows_others()),
            );
        }
    }

    /// Flows and packs, again and again on what is left.
    fn flow_and_pack(self, batch: &mut Batch<'_, '_>, mut classes: Vec<usize>, work: &mut Work) {
        for _ in 0..MOST_PASSES {
            classes.retain(|&class| batch.left(class) > 0);
            if classes.is_empty() || !batch.snapshot.budget.allows_flow() {
                return;
            }
            let pools = pools(batch, &classes);
            let shares = flow::shares(batch, &classes, &pools, self.pricing, work);
            if pack::pack(batch, &pools, &shares, |_| true) == 0 {
                return;
            }
        }
    }
}

/// Splits classes into turns within which none prefers to be near to or away from another, since a flow sees only the
/// pods placed before it. Classes without affinity, preferences or spreads of their own come first.
fn turns(batch: &Batch<'_, '_>, classes: &[usize]) -> Vec<Vec<usize>> {
    let mut rest = classes.to_vec();
    rest.sort_by_key(|&class| {
        let shape = batch.class(class).shape;
        !shape.preferred.is_empty() || !shape.spreads.is_empty() || !shape.affinity.is_empty()
    });
    let mut turns = Vec::new();
    while !rest.is_empty() && turns.len() < MOST_TURNS {
        let (mut counted, mut watched) = (BTreeSet::new(), BTreeSet::new());
        let is_free = |class: &mut usize| {
            let class = batch.class(*class);
            let watches = || {
                class.terms.preferred.iter().filter_map(|one| batch.counter(one.counter).subject)
            };
            let is_free = !watches().any(|subject| counted.contains(&subject))
                && !class.subjects.iter().any(|subject| watched.contains(subject));
            if is_free {
                counted.extend(class.subjects.iter().copied());
                watched.extend(watches());
            }
            is_free
        };
        turns.push(sorted(rest.extract_if(.., is_free)));
    }
    turns
}

/// Places whatever still fits anywhere, by priority and then the largest first.
fn finish(batch: &mut Batch<'_, '_>, classes: &[usize]) {
    let (mut classes, budget) = (classes.to_vec(), &batch.snapshot.budget);
    classes.sort_by_key(|&class| Reverse((batch.class(class).priority, batch.worths[class])));
    loop {
        classes.retain(|&class| batch.left(class) > 0);
        if classes.is_empty() || !budget.allows_flow() {
            return;
        }
        let (pools, mut placed) = (pools(batch, &classes), 0);
        for &class in classes.iter().take_while(|_| budget.allows_flow()) {
            let mut open: Vec<_> =
                pools.iter().filter(|pool| pool.may_take(batch, class)).collect();
            open.sort_by_cached_key(|pool| batch.penalty(class, pool.nodes[0], |_| true));
            let lots = open.iter().map(|pool| Lot { nodes: &pool.nodes, pods: u64::MAX, mix: &[] });
            placed += pack::fill(batch, class, lots.collect());
        }
        // Only a pod that follows others can gain from their placements.
        classes.retain(|&class| batch.class(class).shape.follows_others());
        if placed == 0 {
            return;
        }
    }
}
