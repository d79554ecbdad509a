//! The sketch: where the backlog packs best, whoever gets that room.
//!
//! `pools` merges the nodes that no class can tell apart, `flow` shares the classes out among the
//! pools, and `pack` puts each share onto its nodes. That repeats until nothing more fits. `gather`
//! comes before the flow where pods must be near each other, and `repair` after it.
//!
//! A priority is done, and maximal, before any pod of a lower one is placed. If the first attempt
//! leaves waiting a pod that had room at the start, others follow that give up niceties for room.

pub mod flow;
mod gather;
pub mod pack;
pub mod pools;
mod repair;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use flow::Pricing;
use model::Work;
use pack::Lot;
use pools::pools;

use crate::ledger::Ledger;
use crate::round::Round;

/// How often the flow is run again on the leftovers of one priority.
const MOST_PASSES: usize = 8;
/// Classes that get no turn within so many are placed together.
const MOST_TURNS: usize = 8;

#[derive(Clone, Copy)]
struct Attempt {
    pricing: Pricing,
    heeds_preferences: bool,
    /// Classes with preferences about each other flow one after the other.
    takes_turns: bool,
    /// One flow over all priorities comes first, so that higher ones leave lower ones what they can.
    looks_down: bool,
}

pub fn best<'a>(round: &'a Round<'a>, work: &mut Work) -> Ledger<'a> {
    // For one pod, the best node is the best plan, and the line finds that.
    if round.classes.iter().map(|class| class.sketched).sum::<u64>() <= 1 {
        return Ledger::for_sketch(round);
    }
    let (has_preferences, has_ranks) = (round.has_preferences(), round.ranks().len() > 1);
    let firm = Attempt {
        pricing: Pricing::Firm,
        heeds_preferences: true,
        takes_turns: false,
        looks_down: false,
    };
    let attempts = [
        has_preferences.then_some(Attempt { pricing: Pricing::Gentle, takes_turns: true, ..firm }),
        Some(firm),
        has_ranks.then_some(Attempt { looks_down: true, ..firm }),
        has_preferences.then_some(Attempt {
            heeds_preferences: false,
            looks_down: has_ranks,
            ..firm
        }),
    ];

    let start = Ledger::for_sketch(round);
    let mut best = start.clone();
    for attempt in attempts.into_iter().flatten() {
        let (ledger, steered) = attempt.run(start.clone(), work);
        if worth(&ledger) > worth(&best) {
            (best, work.steered) = (ledger, steered);
        }
        if !round.budget.allows_sketching() || !could_improve(&start, &best) {
            break;
        }
    }
    best
}

/// The worth placed of each priority, the highest first.
fn worth(ledger: &Ledger<'_>) -> Vec<u64> {
    let worth = |class| {
        let demand = ledger.class(class);
        (demand.sketched - ledger.left(class)) * demand.worth
    };
    ledger.round.ranks().into_iter().map(|rank| rank.map(worth).sum()).collect()
}

/// Whether a class that waits could have used room that the ledger gave away.
fn could_improve(start: &Ledger<'_>, ledger: &Ledger<'_>) -> bool {
    let mut used: Vec<usize> = ledger.placements().map(|(_, node, _)| node).collect();
    used.sort_unstable();
    used.dedup();
    let mut waiting = (0..ledger.round.classes.len()).filter(|&class| ledger.left(class) > 0);
    waiting.any(|class| {
        let is_coupled = !ledger.class(class).is_plain();
        used.iter().any(|&node| is_coupled || start.is_open(class, node))
    })
}

impl Attempt {
    /// Returns how many placements followed a flow, too.
    fn run<'a>(self, mut ledger: Ledger<'a>, work: &mut Work) -> (Ledger<'a>, usize) {
        ledger.heeds_preferences = self.heeds_preferences;
        let round = ledger.round;
        let mut overview = self.looks_down.then(|| {
            let all: Vec<usize> = (0..round.classes.len()).collect();
            let pools = pools(&ledger, &all);
            let shares = flow::shares(&ledger, &all, &pools, self.pricing, work);
            (pools, shares)
        });

        let mut steered = 0;
        // Pods that wait for others, by affinity or spread, get another chance with each priority.
        let mut followers = Vec::new();
        for rank in round.ranks().into_iter().take_while(|_| round.budget.allows_sketching()) {
            let first = ledger.next_entry();
            let mut classes: Vec<usize> = rank.clone().collect();
            gather::found_groups(&mut ledger, &classes);
            if let Some((pools, shares)) = &mut overview {
                steered += pack::pack(&mut ledger, pools, shares, |class| rank.contains(&class));
                shares.retain(|share| share.class >= rank.end);
            }
            if self.takes_turns {
                for turn in turns(&ledger, &classes) {
                    steered += self.steer(&mut ledger, turn, work);
                }
            }
            steered += self.steer(&mut ledger, classes.clone(), work);
            classes.retain(|&class| ledger.left(class) > 0);

            let is_follower = |&class: &usize| round.classes[class].key.shape.follows_others();
            let due: Vec<usize> = followers.iter().chain(&classes).copied().collect();
            finish(&mut ledger, &due);
            if repair::repair(&mut ledger, &classes, first) > 0 {
                finish(&mut ledger, &due);
            }
            followers.extend(classes.into_iter().filter(is_follower));
        }
        (ledger, steered)
    }

    /// Flows and packs, again and again on what is left. Returns how many pods it placed.
    fn steer(self, ledger: &mut Ledger<'_>, mut classes: Vec<usize>, work: &mut Work) -> usize {
        let mut steered = 0;
        for _ in 0..MOST_PASSES {
            classes.retain(|&class| ledger.left(class) > 0);
            if classes.is_empty() || !ledger.round.budget.allows_sketching() {
                break;
            }
            let pools = pools(ledger, &classes);
            let shares = flow::shares(ledger, &classes, &pools, self.pricing, work);
            match pack::pack(ledger, &pools, &shares, |_| true) {
                0 => break,
                placed => steered += placed,
            }
        }
        steered
    }
}

/// Splits classes into turns within which none leans towards or away from another, since a flow
/// sees only the pods placed before it. Those without wishes of their own come first.
fn turns(ledger: &Ledger<'_>, classes: &[usize]) -> Vec<Vec<usize>> {
    let mut rest = classes.to_vec();
    rest.sort_by_key(|&class| {
        let shape = &ledger.class(class).key.shape;
        !shape.preferred.is_empty() || !shape.spreads.is_empty() || !shape.affinity.is_empty()
    });
    let mut turns = Vec::new();
    while !rest.is_empty() && turns.len() < MOST_TURNS {
        let (mut fed, mut watched) = (BTreeSet::new(), BTreeSet::new());
        let is_free = |class: &mut usize| {
            let couplings = &ledger.class(*class).couplings;
            let watches = || couplings.leanings.iter().map(|leaning| leaning.counter);
            let is_free = !watches().any(|counter| fed.contains(&counter))
                && !couplings.feeds.iter().any(|counter| watched.contains(counter));
            if is_free {
                fed.extend(couplings.feeds.iter().copied());
                watched.extend(watches());
            }
            is_free
        };
        let mut turn: Vec<usize> = rest.extract_if(.., is_free).collect();
        turn.sort_unstable();
        turns.push(turn);
    }
    turns
}

/// Places whatever still fits anywhere, by priority and then the largest first.
fn finish(ledger: &mut Ledger<'_>, classes: &[usize]) {
    let (mut classes, budget) = (classes.to_vec(), &ledger.round.budget);
    classes.sort_by_key(|&class| {
        (ledger.class(class).key.priority, Reverse(ledger.class(class).worth))
    });
    loop {
        classes.retain(|&class| ledger.left(class) > 0);
        if classes.is_empty() || !budget.allows_sketching() {
            return;
        }
        let pools = pools(ledger, &classes);
        let mut placed = 0;
        for &class in classes.iter().take_while(|_| budget.allows_sketching()) {
            let mut open: Vec<_> =
                pools.iter().filter(|pool| pool.may_take(ledger, class)).collect();
            open.sort_by_cached_key(|pool| ledger.penalty(class, pool.nodes[0], |_| true));
            let lots = open.iter().map(|pool| Lot { nodes: &pool.nodes, pods: u64::MAX, mix: &[] });
            placed += pack::fill(ledger, class, lots.collect());
        }
        // Only a follower can gain from other placements.
        classes.retain(|&class| ledger.class(class).key.shape.follows_others());
        if placed == 0 {
            return;
        }
    }
}
