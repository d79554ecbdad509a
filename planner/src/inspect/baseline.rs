//! Simple schedulers to compare with. They obey the same placement rules as weir, serve jobs by priority
//! and then age, and know no queues or preemption.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use cache::{Cache, Delta};
use model::{NodeId, Placement, Policy, QueueStatus};

use crate::actions::cursor::Cursor;
use crate::actions::reserve::Drain;
use crate::actions::{allocate::Allocate, backfill};
use crate::collections::sorted;
use crate::index::Index;
use crate::index::pending::{Pending, PendingSet};
use crate::index::queues::ROOT;
use crate::job::{Job, Task};
use crate::placement::gang::capacity::Capacities;
use crate::placement::victims::ending::Ending;
use crate::placement::victims::search::Search;
use crate::placement::victims::shortlist;
use crate::placement::{gang, score};
use crate::queue_status;
use crate::round::{Agenda, Round};
use crate::rules::inter_pod::Preference;
use crate::rules::volumes::Claims;
use crate::state::class::Candidate;
use crate::state::snapshot::Snapshot;

/// How many nodes EASY looks at for its reservation, beside those that a job needs.
const SHORTLIST: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// Each pod goes onto the best node for it alone, and there are no gangs.
    OneAtATime,
    /// Starts every job that fits.
    Greedy,
    /// EASY backfill: starts every job that fits, but the first that does not gets a reservation, which no later job
    /// may delay.
    Easy,
}

/// A simple scheduler. Every delta of the cache must reach [`Baseline::update`] before the next round.
pub struct Baseline {
    method: Method,
    policy: Policy,
    index: Index,
}

pub fn one_at_a_time(cache: &Cache, policy: &Policy) -> Vec<Placement> {
    Baseline::new(Method::OneAtATime, cache, policy.clone(), 0).place(cache, 0)
}

impl Baseline {
    pub fn new(method: Method, cache: &Cache, policy: Policy, now: i64) -> Self {
        Self { method, index: Index::new(cache, &policy, now), policy }
    }

    pub fn update(&mut self, cache: &Cache, deltas: &[Delta], now: i64) {
        self.index.update(cache, &self.policy, deltas, now);
    }

    pub fn queue_statuses(&self, cache: &Cache) -> Vec<QueueStatus> {
        queue_status::statuses(cache, &self.policy, &self.index.queues)
    }

    pub fn queue_of_pod(&self, cache: &Cache, pod: &model::Pod) -> Option<model::QueuePath> {
        Some(self.index.queues.path(self.index.queues.paying_for(cache, pod)?))
    }

    pub fn place(&self, cache: &Cache, now: i64) -> Vec<Placement> {
        let agenda = Agenda { tries_all: true, ..Agenda::default() };
        let snapshot = Snapshot::new(cache, &self.policy, &self.index, now);
        let mut round = Round::new(&snapshot, &agenda);
        match self.method {
            Method::OneAtATime => place_pods(&mut round),
            method => place_jobs(&mut round, method == Method::Easy),
        }
        round.take_plan().placements
    }
}

fn place_pods(round: &mut Round<'_>) {
    let (cache, nodes) = (round.snapshot.cache, round.snapshot.nodes);
    for (id, set) in cache.backlog().sets().filter(|(_, set)| set.key.shape.obstacle.is_none()) {
        let has_room = nodes.room.covering(&nodes.needs(&set.key.shape.requests)).next().is_some();
        if has_room
            && set.pods().take(1).all(|pod| Claims::of(cache.storage(), &pod.mounts).is_ok())
        {
            round.add(
                None,
                Pending { sets: vec![PendingSet { id, set, queue: ROOT }], ..Pending::default() },
            );
        }
    }
    let turn = |round: &Round<'_>, set: usize| {
        round.sets[set]
            .head
            .map(|pod| Reverse((Reverse(pod.priority), pod.created, pod.name.clone(), set)))
    };
    let mut turns = BinaryHeap::from_iter((0..round.sets.len()).filter_map(|set| turn(round, set)));
    while let Some(Reverse((.., set))) = turns.pop() {
        let (transaction, candidate @ Candidate { class, .. }) =
            (&round.transaction, round.sets[set].candidate);
        let is_per_host =
            |one: &Preference| transaction.counters()[one.counter].topology.is_per_host();
        let score = |&node: &NodeId| {
            score::score(
                transaction,
                class,
                node,
                transaction.penalty(class, node, is_per_host),
                &[],
            )
        };
        let best = transaction
            .nodes_with_room(candidate)
            .filter(|&node| transaction.admits(candidate, node))
            .min_by_key(score);
        let checkpoint = transaction.checkpoint();
        if best.is_some_and(|node| round.transaction.assume(candidate, node)) {
            round.confirm(checkpoint, false);
            turns.extend(turn(round, set));
        }
    }
}

fn place_jobs<'a>(round: &mut Round<'a>, mut may_reserve: bool) {
    // A turn is that of a task, or of the next job of a size class.
    let of_task = |round: &Round<'a>, task| {
        Some(Reverse((Reverse(round.priority(task)), round.place_in_order(task)?.1, Ok(task))))
    };
    let of_cursor = |round: &Round<'a>, cursor: &mut Cursor<'a>, at: usize| {
        let (since, namespace, name) = &cursor.peek(round)?.age;
        Some(Reverse((Reverse(cursor.floor.key.priority), (*since, namespace, name), Err(at))))
    };
    let mut cursors = Cursor::all(round);
    let mut turns = BinaryHeap::from_iter(
        (0..cursors.len()).filter_map(|at| of_cursor(round, &mut cursors[at], at)),
    );

    while let Some(Reverse((.., turn))) = turns.pop() {
        let task = match turn {
            Ok(task) => task,
            Err(at) if may_reserve || cursors[at].floor.could_start(&round.transaction) => {
                let task = cursors[at].peek(round).and_then(|member| round.enter(member.job));
                turns.extend(task.and_then(|task| of_task(round, task)));
                turns.extend(of_cursor(round, &mut cursors[at], at));
                continue;
            }
            Err(_) => continue,
        };
        let Some(job) = round.job(task) else { continue };
        let (checkpoint, is_single) =
            (round.transaction.checkpoint(), matches!(task, Task::Set(_)));
        let has_started = gang::place(&mut round.transaction, &job);
        round.confirm(checkpoint, false);
        if has_started || (is_single && backfill::in_turn(round, &mut Allocate::default(), &job)) {
            turns.extend(round.sets_of(task).filter_map(|set| of_task(round, Task::Set(set))));
        } else if may_reserve && Capacities::default().could_ever_fit(round.snapshot, &job) {
            // The pods that this round starts can be waited for only in the next.
            if !round.plan.placements.is_empty() {
                return;
            }
            may_reserve = !reserve(round, &job);
            if let (Task::Set(set), false) = (task, may_reserve) {
                round.sets[set].advance();
                turns.extend(of_task(round, task));
            }
        }
    }
}

fn reserve<'a>(round: &mut Round<'a>, job: &Job<'a>) -> bool {
    let (checkpoint, nobody) = (round.transaction.checkpoint(), BTreeSet::new());
    let ending = Ending::new(round.snapshot, job, &nobody);
    let search = Search { departures: &ending, job };
    let held = round.transaction.in_next_hold(|transaction| {
        let solution = shortlist::search(&search, transaction, SHORTLIST, |_, _| false)?;
        let nodes = search.apply(transaction, &solution).then(|| sorted(solution.nodes()))?;
        Some((Drain::new(transaction, checkpoint, &nodes, &ending, job).due, nodes))
    });
    held.map(|(due, nodes)| round.transaction.add_hold(job.queue, checkpoint, &nodes, due))
        .is_some()
}
