//! After any sequence of changes, a planner that has followed them leaves no job waiting that a
//! fresh one would start, and breaks no rule on the way.
//!
//! `WEIR_SEEDS` multiplies how many sequences are tried, and `WEIR_SEED` picks one.

use std::collections::BTreeMap;

use model::*;

use crate::churn::{Churn, KINDS};
use crate::live::{FEW_ROUNDS, Live};
use crate::world_properties::seeds;

const CHANGES: usize = 80;
const CHANGES_SHOWN: usize = 12;

/// How often each kind of change and each outcome came up.
type Tally = BTreeMap<&'static str, usize>;

fn check_sequences(usual: u64, budget: fn(u64) -> Steps, most_rounds: usize) -> Option<Tally> {
    if let Ok(seed) = std::env::var("WEIR_SEED").map(|seed| seed.parse().unwrap()) {
        check_sequence(seed, budget(seed), most_rounds, &mut Tally::new());
        return None;
    }
    let mut tally = Tally::new();
    seeds(usual).for_each(|seed| check_sequence(seed, budget(seed), most_rounds, &mut tally));
    Some(tally)
}

fn check_sequence(seed: u64, budget: Steps, most_rounds: usize, tally: &mut Tally) {
    let (mut churn, mut history) =
        (Churn::new(seed, budget), History { seed, changes: Vec::new() });
    for _ in 0..CHANGES {
        let plans = churn.live.try_settle(most_rounds).unwrap_or_else(|fault| panic!("{fault}"));
        history.changes.push(format!("  {} round(s)", plans.len()));
        assert_nothing_is_left(&churn.live);
        for plan in &plans {
            *tally.entry("placements").or_default() += plan.placements.len();
            *tally.entry("victims").or_default() += plan.victims().count();
            *tally.entry("holds").or_default() += plan.holds.len();
            *tally.entry("unfinished").or_default() += usize::from(plan.is_unfinished);
        }
        *tally.entry("no round").or_default() += usize::from(plans.is_empty());

        // A scheduler often takes in several changes before its next round.
        for _ in 0..if churn.rng.u8(..5) == 0 { 3 } else { 1 } {
            let (kind, details) = churn.change();
            *tally.entry(kind).or_default() += 1;
            history.changes.push(format!("{kind}: {details}"));
        }
    }
}

fn assert_nothing_is_left(live: &Live) {
    let fresh = live.fresh_plan();
    // Whether a hold pays changes with time alone, and a planner looks at that only now and then.
    let is_new = |hold: &&Hold| {
        live.policy.holds.after.is_some()
            && live.cache.holds().iter().all(|old| old.job.id() != hold.job.id())
    };
    let placed: Vec<_> = fresh.placements.iter().map(|one| &one.pod.uid.0).collect();
    let evicted: Vec<_> = fresh.victims().map(|(pod, _)| &pod.uid.0).collect();
    let held: Vec<_> =
        fresh.holds.iter().filter(is_new).map(|hold| (hold.job.id(), &hold.nodes)).collect();
    assert!(
        placed.is_empty() && evicted.is_empty() && held.is_empty(),
        "at {}, with the next wake at {:?}, a fresh planner places {placed:?}, evicts {evicted:?} and holds {held:?}\n{:?}{}",
        live.now,
        live.planner.next_wake(),
        live.cache.memory,
        live.world().show(&fresh)
    );
}

/// Prints the seed and the last changes after any panic, also one inside the planner.
struct History {
    seed: u64,
    changes: Vec<String>,
}

impl Drop for History {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let last = &self.changes[self.changes.len().saturating_sub(2 * CHANGES_SHOWN)..];
            eprintln!("WEIR_SEED={}, after these last changes:\n{}", self.seed, last.join("\n"));
        }
    }
}

#[test]
fn no_change_leaves_a_job_waiting_that_a_fresh_planner_would_start() {
    let Some(tally) = check_sequences(60, |_| Steps::default(), FEW_ROUNDS) else { return };
    assert!(
        KINDS.iter().all(|(kind, ..)| tally.contains_key(kind)),
        "every kind of change is made: {tally:?}"
    );
    assert!(
        tally["placements"] > 500
            && tally["victims"] > 30
            && tally["holds"] > 100
            && tally["no round"] > 500,
        "all outcomes are common: {tally:?}"
    );
}

#[test]
fn nobody_starves_when_every_round_runs_out_of_budget() {
    let Some(tally) = check_sequences(25, |seed| Steps(seed % 5 * 20), 300) else { return };
    assert!(tally["unfinished"] > 100, "the budget stops rounds: {tally:?}");
}
