//! Reserve: holds room for a job that has been passed over, as that room comes free.

use std::collections::BTreeMap;

use model::{Hold, HoldRecord, Multiset, NodeId, Reservation, Resources, Text, Usage};

use super::floor::Floor;
use super::rank::precedence;
use crate::collections::sorted;
use crate::index::jobs::{QueueingHint, Wait};
use crate::index::queues::QueueId;
use crate::job::{Job, Task};
use crate::order::Precedence;
use crate::placement::gang::fit;
use crate::placement::victims::ending::Ending;
use crate::placement::victims::search::{Search, Solution};
use crate::placement::victims::shortlist;
use crate::reasons;
use crate::round::Round;
use crate::state::class::Class;
use crate::state::disruptions::is_leaving_soon;
use crate::state::snapshot::Snapshot;
use crate::timeline::{MOST_HOLDS, SOMEDAY};

/// A hold keeps to its nodes for so many seconds before others are considered again.
pub const RECONSIDER_AFTER: i64 = 30;
/// So many single pods of a queue may have a hold.
const MOST_SINGLES_PER_QUEUE: u32 = 4;
/// How many nodes the search for a new hold looks at first, and the one that reconsiders a hold.
const SHORTLIST: usize = 32;
const LONG_SHORTLIST: usize = 512;

#[derive(Default)]
pub struct Reserve {
    has_first: bool,
    /// A job does not fit beside the holds or placements ahead of it. New holds behind it could keep that so for ever.
    is_closed: bool,
    /// What each holder asks for, but for gangs that are being mended.
    totals: Vec<Resources>,
    /// The queue of each single pod with a hold.
    singles: Multiset<QueueId>,
    /// By class, required label and number: how many of so many pods one domain would hold if all that can end had.
    capacities: BTreeMap<(usize, Option<Text>, u64), u64>,
}

impl Reserve {
    /// False only if no job of a size class can get a hold that has waited since some time, or less long.
    pub fn could_help(
        &mut self,
        round: &Round<'_>,
        floor: &Floor<'_>,
        since: i64,
        wait: &mut Wait,
    ) -> bool {
        let (snapshot, key) = (round.snapshot, floor.key);
        let is_possible = self.has_place_for(round, &floor.total)
            && (key.is_gang || self.singles.count(&key.queue) < MOST_SINGLES_PER_QUEUE)
            && !floor.exceeds_a_cap(snapshot)
            && (floor.is_void()
                || self.capacity(snapshot, floor.candidate.class, key.within.clone(), key.pods)
                    == key.pods);
        is_possible && is_overdue(snapshot, since, wait) && self.is_open(wait)
    }

    /// Whether a job has waited long enough for a hold, and could use one.
    pub fn is_eligible(&mut self, round: &mut Round<'_>, job: &Job<'_>) -> bool {
        let snapshot = round.snapshot;
        let is_within_limit = || {
            matches!(job.task, Task::Gang(_))
                || self.singles.count(&job.queue) < MOST_SINGLES_PER_QUEUE
                || snapshot.cache.memory.holds.contains_key(&job.subject.name())
        };
        snapshot.policy.holds.enabled
            && is_overdue(snapshot, job.since, round.wait(job.task))
            && is_within_limit()
            && !job.exceeds_a_cap(snapshot)
            && self.could_ever_fit(snapshot, job)
    }

    /// Returns whether an [eligible](Self::is_eligible) job gets a hold.
    pub fn hold<'a>(&mut self, round: &mut Round<'a>, job: &Job<'a>) -> bool {
        let (snapshot, name, total) = (round.snapshot, job.subject.name(), job.total());
        let (now, lapse_after) = (snapshot.now, snapshot.policy.holds.lapse_after);
        let mut record = snapshot.cache.memory.holds.get(&name);
        if record.is_none()
            && matches!(job.task, Task::Set(_))
            && !is_large(snapshot, job.parts[0].class())
        {
            round.wait(job.task).hints.insert(QueueingHint::Backlog);
            return false;
        }
        if let Some(lapsed) = record
            .take_if(|record| record.nodes.is_empty())
            .filter(|lapsed| now < lapsed.lapses.saturating_add(lapse_after))
        {
            return rest(round, job, lapsed.lapses);
        }
        // A gang that is mended takes back its own room, and so neither is capped nor displaces the first.
        let mends = precedence(round, job.task) <= Precedence::Mending;
        let is_first = !self.has_first && (!mends || record.is_some_and(|record| record.is_first));
        let is_allowed = mends
            || (self.has_place_for(round, &total)
                && (record.is_some() || self.is_open(round.wait(job.task))));
        if round.transaction.hold_count() == MOST_HOLDS || !is_allowed {
            return false;
        }
        round.count_out_leaving_pods();
        let (ending, checkpoint) = (Ending(snapshot), round.transaction.checkpoint());
        let search = Search { departures: &ending, job };
        let Some((solution, chosen)) = choose(round, &search, record) else {
            // A hold cannot wait for the pods that this round starts until they have left the backlog.
            let has_placed = !round.plan.placements.is_empty();
            self.is_closed |= has_placed || round.transaction.hold_count() > 0;
            round.wait(job.task).hints.extend(has_placed.then_some(QueueingHint::Backlog));
            return false;
        };

        reasons::note(round, job);
        let (mut lapses, mut awaited) =
            (now.saturating_add(lapse_after), solution.cost.pods as usize);
        if let Some(record) = record.filter(|record| record.awaited <= awaited) {
            (lapses, awaited) = (record.lapses, record.awaited);
        }
        let held = round.transaction.in_next_hold(|transaction| {
            search.apply(transaction, &solution).then_some(())?;
            let nodes = sorted(
                solution
                    .nodes()
                    .chain(transaction.withheld_since(checkpoint).map(|(node, _)| node)),
            );

            let on_nodes = nodes.iter().flat_map(|&node| snapshot.running_on(node));
            let leaving = on_nodes
                .filter(|running| is_leaving_soon(running.pod, now))
                .map(|running| ending.end(running.pod).unwrap_or(now));
            let ends = transaction
                .vacated(checkpoint)
                .map(|running| ending.end(running.pod).unwrap_or(SOMEDAY))
                .chain(leaving);
            let due = ends
                .chain(nodes.iter().filter_map(|node| Some(transaction.due().get(node)?.1)))
                .fold(now, i64::max);
            // While the start is known and on time, waiting for it is progress.
            if due != SOMEDAY && solution.cost.pods > 0 {
                lapses = lapses.max(due.saturating_add(lapse_after));
            }
            if lapses <= now {
                transaction.rollback(checkpoint);
            }
            (lapses > now).then_some((nodes, due))
        });
        let Some((nodes, due)) = held else {
            reasons::conclude(round, job, None);
            return rest(round, job, now);
        };

        round.transaction.add_hold(job.queue, checkpoint, &nodes, due);
        self.has_first |= is_first;
        self.totals.extend((!mends).then(|| total.clone()));
        if let Task::Set(set) = job.task {
            self.singles.tally(&job.queue, true);
            round.sets[set].advance();
        }
        round.shares.add(job.queue, &total);
        round.retry_at(job.task, lapses);
        let nodes = sorted(nodes.iter().map(|&node| snapshot.state(node).name.clone()));
        let expected_start = (due != SOMEDAY).then_some(due);
        reasons::conclude(
            round,
            job,
            Some(Reservation::Hold { nodes: nodes.len(), expected_start }),
        );
        let number = round.transaction.hold_count() as u64;
        round.plan.hold_records.insert(
            name,
            HoldRecord { nodes: nodes.clone(), chosen, awaited, lapses, is_first, number },
        );
        round.plan.holds.push(Hold {
            job: job.subject.to_ref(),
            nodes,
            is_for_pods_to_come: false,
            expected_start,
        });
        true
    }

    /// Whether new holds may be made. If not, that can change when the job that stops them leaves.
    fn is_open(&self, wait: &mut Wait) -> bool {
        wait.hints.extend(self.is_closed.then_some(QueueingHint::Backlog));
        !self.is_closed
    }

    /// Whether the limits on holds allow one more that asks for so much. Any one hold may exceed the cap.
    /// Were that always the first, a stream of small holders could keep a large job from ever getting one.
    fn has_place_for(&self, round: &Round<'_>, total: &Resources) -> bool {
        let (policy, capacity) = (&round.snapshot.policy.holds, round.snapshot.cache.capacity());
        if !policy.enabled || round.transaction.hold_count() == MOST_HOLDS {
            return false;
        }
        let (totals, mut sum) = (|| self.totals.iter().chain([total]), Usage::default());
        totals().for_each(|total| sum.add(total));
        let cap = |name| capacity.get(name) * u128::from(policy.further_percent) / 100;
        totals().any(|exempt| {
            sum.iter().all(|(name, amount)| amount - u128::from(exempt.get(name)) <= cap(name))
        })
    }

    /// A quick test that is false only for a job that no waiting can help.
    fn could_ever_fit(&mut self, snapshot: &Snapshot<'_>, job: &Job<'_>) -> bool {
        let groups = crate::job::topology_groups(&job.parts);
        let room = groups.iter().flat_map(|group| fit::by_class(group)).map(|(member, pods)| {
            self.capacity(
                snapshot,
                member.class,
                member.topology.and_then(|topology| topology.required.clone()),
                pods,
            )
        });
        room.sum::<u64>() >= job.missing.pods.into()
    }

    /// How many of some pods of a class the best domain would hold if all pods that can end had.
    fn capacity(
        &mut self,
        snapshot: &Snapshot<'_>,
        class: &Class<'_>,
        within: Option<Text>,
        pods: u64,
    ) -> u64 {
        if class
            .needs
            .iter()
            .any(|&(column, amount)| amount as f64 > snapshot.nodes.resources[column].largest)
        {
            return 0;
        }
        *self.capacities.entry((class.id, within.clone(), pods)).or_insert_with(|| {
            let copies = |&node: &NodeId| {
                snapshot.budget.spend(10);
                let state = class.filter.admits(node).then(|| snapshot.state(node))?;
                let room = |name: &str| {
                    u128::from(state.allocatable(name)).saturating_sub(state.lasting.get(name))
                        as u64
                };
                class.shape.requests.iter().map(|(name, amount)| room(name) / amount).min()
            };
            let (topology, mut best) = (snapshot.domains(within), 0);
            for domain in topology.domains() {
                let mut sum = 0_u64;
                if topology.nodes(domain).iter().filter_map(copies).any(|more| {
                    sum = sum.saturating_add(more);
                    sum >= pods
                }) {
                    return pods;
                }
                best = best.max(sum);
            }
            best
        })
    }
}

/// The best way to hold room, and when its nodes were chosen from more than the hold's own.
fn choose<'a>(
    round: &mut Round<'a>,
    search: &Search<'_, 'a, Ending<'a>>,
    record: Option<&HoldRecord>,
) -> Option<(Solution<'a>, i64)> {
    let snapshot = round.snapshot;
    round.transaction.in_next_hold(|transaction| {
        let own = record
            .map(|record| sorted(record.nodes.iter().filter_map(|name| snapshot.node_id(name))));
        let kept = own.and_then(|nodes| search.find(transaction, &nodes));
        let recent = record.filter(|record| {
            (0..RECONSIDER_AFTER).contains(&snapshot.now.saturating_sub(record.chosen))
        });
        if let Some(record) = recent.filter(|_| kept.is_some()) {
            return Some((kept?, record.chosen));
        }
        let fresh = shortlist::search(
            search,
            transaction,
            if kept.is_some() { LONG_SHORTLIST } else { SHORTLIST },
            |_, _| false,
        );
        Some((kept.into_iter().chain(fresh).min_by_key(|solution| solution.cost)?, snapshot.now))
    })
}

/// A job whose hold has lapsed goes without one for as long again. Returns false, since it has none.
fn rest(round: &mut Round<'_>, job: &Job<'_>, lapsed: i64) -> bool {
    round
        .plan
        .hold_records
        .insert(job.subject.name(), HoldRecord { lapses: lapsed, ..HoldRecord::default() });
    round.retry_at(job.task, lapsed.saturating_add(round.snapshot.policy.holds.lapse_after));
    false
}

/// Whether a job has waited long enough for a hold. If not, it is to be tried again when it has.
fn is_overdue(snapshot: &Snapshot<'_>, since: i64, wait: &mut Wait) -> bool {
    let overdue = since.saturating_add(snapshot.policy.holds.after);
    if overdue > snapshot.now {
        wait.retry_at(overdue);
    }
    overdue <= snapshot.now
}

/// Whether smaller pods are about, which could take a pod's room piece by piece.
fn is_large(snapshot: &Snapshot<'_>, class: &Class<'_>) -> bool {
    let (used, floors) = (snapshot.cache.used(), || {
        snapshot.index.jobs.classes.values().filter(|class| class.key.pods > 0)
    });
    class.shape.requests.iter().any(|(name, amount)| {
        u128::from(amount) * used.get(Resources::PODS) > used.get(name)
            || floors().any(|other| other.floor.requests.get(name) < amount)
    })
}
