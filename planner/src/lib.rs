//! Places a whole backlog at once. No I/O, no clock, no hash order: the same input, the same plan.
//!
//! 1. `round` turns the cluster into arrays, with a row for each class of like pods.
//! 2. `sketch` finds where the backlog packs best, steered by a min-cost flow.
//! 3. `line` decides who gets that room. It serves jobs in the order of their `queues`, on a `board`
//!    that also knows caps and room that is kept. A `gang` is seated whole or not at all, and for a job
//!    that does not fit, `clearing` finds pods to evict or to wait for.
//! 4. `settle` has the round made again if it would bring on further evictions.
//!
//! Both the sketch and the line place pods only through a `ledger`, which checks all the `rules`, and
//! choose among nodes by their `score`. `recall` leaves out what the last plan has settled, `recheck`
//! tests a placement before its bind, and `inspect` answers questions.

mod board;
mod clearing;
mod gang;
mod inspect;
mod ledger;
mod line;
mod queues;
mod recall;
mod recheck;
mod round;
mod rules;
mod score;
mod settle;
mod sketch;

use std::collections::BTreeSet;

pub use inspect::baseline::one_at_a_time;
pub use inspect::drawing::{Drawing, draw};
pub use inspect::explain::{Diagnosis, diagnose, restrictions};
use line::Backlog;
use model::{Cluster, Plan, Policy, Uid};
use queues::Queues;
pub use queues::{queue_paths, standings};
use recall::Fate;
pub use recall::Recall;
pub use recheck::{clashes, depends_on_domains, still_fits};
use round::Round;

// Each round hashes every node several times. These keep insertion order, so the hash shows in no plan.
type IndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
type IndexSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

pub const PHASES: [&str; 3] = ["prepare", "flow", "line"];

/// Plans the waiting pods at a time in seconds since the Unix epoch. The plan is maximal: no pod
/// that it leaves waiting fits anywhere, unless its gang, its queue or a hold says no.
pub fn plan(cluster: &Cluster, policy: &Policy, now: i64) -> Plan {
    round(cluster, policy, now, &Terms::default(), &mut |_| {})
}

/// The same, but it starts no pod that the next plan would evict. The pods are left as they were.
pub fn settled_plan(cluster: &mut Cluster, policy: &Policy, now: i64) -> Plan {
    settle::settle(cluster, policy, now, false, &mut |_| {})
}

/// The same, for a scheduler that plans again and again. So the plan may be unfinished, and may build
/// on the last. `ended` is told of each phase that a round has been through, for the caller's clock.
pub fn next_plan(
    cluster: &mut Cluster,
    policy: &Policy,
    now: i64,
    recall: Option<Recall<'_>>,
    ended: &mut dyn FnMut(&str),
) -> Plan {
    // Evictions free room, and under guarantees a mere start can allow some.
    let is_current = |Recall { plan, .. }: &Recall<'_>| {
        plan.preemptions.is_empty()
            && plan.wake.is_none_or(|time| time > now)
            && !policy.has_guarantees()
    };
    if let Some(recall) = recall.filter(is_current) {
        let terms = Terms { fates: recall.fates(cluster), may_stop: true, ..Terms::default() };
        let plan = round(cluster, policy, now, &terms, ended);
        if plan.preemptions.is_empty() {
            return Plan { wake: plan.wake.into_iter().chain(recall.plan.wake).min(), ..plan };
        }
    }
    settle::settle(cluster, policy, now, true, ended)
}

/// What a round is told beside the cluster and the policy.
#[derive(Default)]
struct Terms<'a> {
    /// Pods that go last, and pods that do not go. Each also concerns those behind it in its class.
    deferred: BTreeSet<Uid>,
    withheld: BTreeSet<Uid>,
    /// By class of the backlog. Empty if all are open.
    fates: Vec<Fate<'a>>,
    may_stop: bool,
}

fn round(
    cluster: &Cluster,
    policy: &Policy,
    now: i64,
    terms: &Terms<'_>,
    ended: &mut dyn FnMut(&str),
) -> Plan {
    let mut plan = Plan::default();
    if cluster.backlog().is_empty() && cluster.gangs().pod_groups().next().is_none() {
        return plan;
    }
    let queues = Queues::new(cluster, policy);
    let backlog = Backlog::new(cluster, policy, &queues, terms, &mut plan.waiting);
    plan.admitted.extend(backlog.admitted.iter().map(|key| key.group.clone()));
    if backlog.is_empty() {
        return plan;
    }
    let (round, demands) = Round::new(cluster, policy, &backlog.wants(), backlog.resources());
    ended(PHASES[0]);
    let sketch = sketch::best(&round, &mut plan.work);
    plan.work.is_cut = !round.budget.allows_sketching();
    ended(PHASES[1]);
    let mut plan = line::serve(&round, &queues, &backlog, &demands, &sketch, now, plan);
    ended(PHASES[2]);
    plan.work.steps = round.budget.spent();
    plan.work.is_cut |= plan.is_unfinished;
    plan
}
