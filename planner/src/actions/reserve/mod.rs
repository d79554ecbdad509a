//! Reserve: holds room for a job that has been passed over, as that room comes free.

mod drain;

use std::collections::BTreeSet;

pub use drain::Drain;
use model::{Hold, HoldRecord, Multiset, NodeId, Reservation, Resources, Uid, Usage};

use super::floor::Floor;
use super::rank::precedence;
use crate::collections::sorted;
use crate::index::jobs::{QueueingHint, Wait};
use crate::index::queues::QueueId;
use crate::index::size_class::SizeClassId;
use crate::job::{Job, Task};
use crate::order::Precedence;
use crate::placement::gang::capacity::Capacities;
use crate::placement::victims::ending::Ending;
use crate::placement::victims::search::{Search, Solution};
use crate::placement::victims::shortlist;
use crate::reasons;
use crate::round::Round;
use crate::state::class::Class;
use crate::state::snapshot::Snapshot;
use crate::timeline::{MOST_HOLDS, SOMEDAY};

/// A hold keeps to its nodes for so many seconds before others are considered again.
pub const RECONSIDER_AFTER: i64 = 30;
/// How many single pods of one queue may have a hold.
const MOST_SINGLES_PER_QUEUE: u32 = 4;
/// How many nodes the search for a new hold looks at first, and the one that reconsiders a hold.
const SHORTLIST: usize = 32;
const LONG_SHORTLIST: usize = 512;

/// While a job's waiting time doubles, it is checked about this many times whether a hold would pay.
const LOOKS_PER_WAIT: i64 = 16;
/// After so many searches for holds that do not pay, a round leaves the others to the next.
const MOST_DECLINED: usize = 8;
/// The most pods that are remembered as having outlasted one job's holds.
const MOST_OUTLASTING: usize = 1024;

#[derive(Default)]
pub struct Reserve {
    has_first: bool,
    /// No new holds may be made, because a job does not fit beside the holds or placements ahead of it. Holds for jobs
    /// behind it could block it for ever.
    is_closed: bool,
    /// The jobs that have got a hold in this round, except gangs that are being mended.
    holders: Vec<Holder>,
    /// The queue of each single pod with a hold.
    singles: Multiset<QueueId>,

    capacities: Capacities,
}

struct Holder {
    queue: QueueId,
    priority: i32,
    total: Resources,
    /// One of the nodes of the hold.
    node: Option<NodeId>,
}

impl Reserve {
    /// False only if no job of a size class can get a hold. `since` is when the oldest of its remaining jobs began to
    /// wait.
    pub fn could_help(
        &mut self,
        round: &Round<'_>,
        id: SizeClassId,
        floor: &Floor<'_>,
        since: i64,
        wait: &mut Wait,
    ) -> bool {
        let (snapshot, key) = (round.snapshot, floor.key);
        let is_possible = self.has_place_for(round, &floor.total)
            && (key.is_gang || self.singles.count(&key.queue) < MOST_SINGLES_PER_QUEUE)
            && !floor.exceeds_a_cap(snapshot)
            && (floor.is_void()
                || self.capacities.of(snapshot, floor.candidate, key.within.clone(), key.pods)
                    == key.pods);
        let class = (!floor.is_void()).then_some(floor.candidate.class);
        is_possible
            && is_overdue(snapshot, since, wait)
            && self.is_open(wait)
            && self.could_pay(round, Some(id), (key.queue, key.priority, &floor.total), class, wait)
    }

    /// Whether a job has waited long enough for a hold, and could use one.
    pub fn is_eligible(&mut self, round: &mut Round<'_>, job: &Job<'_>) -> bool {
        let snapshot = round.snapshot;
        let is_within_limit = || {
            matches!(job.task, Task::Gang(_))
                || self.singles.count(&job.queue) < MOST_SINGLES_PER_QUEUE
                || snapshot.cache.memory.holds.contains_key(&job.subject.name())
        };
        let is_eligible = snapshot.policy.holds.enabled
            && is_overdue(snapshot, job.since, round.wait(job.task))
            && is_within_limit()
            && !job.exceeds_a_cap(snapshot)
            && self.capacities.could_ever_fit(snapshot, job);
        let (mut wait, class) = (Wait::default(), job.parts.first().map(|part| part.class()));
        let is_worth_a_search = is_eligible
            && (precedence(round, job.task) != Precedence::None
                || snapshot.cache.memory.holds.contains_key(&job.subject.name())
                || self.could_pay(
                    round,
                    round.size_class(job.task),
                    (job.queue, job.priority, &job.total()),
                    class,
                    &mut wait,
                ));
        round.wait(job.task).absorb(&wait);
        is_worth_a_search
    }

    /// Returns whether an [eligible](Self::is_eligible) job gets a hold.
    pub fn hold<'a>(&mut self, round: &mut Round<'a>, job: &Job<'a>) -> bool {
        let (snapshot, name) = (round.snapshot, job.subject.name());
        let (now, lapse_after) = (snapshot.now, snapshot.policy.holds.lapse_after);
        let record = snapshot.cache.memory.holds.get(&name);
        if record.is_none()
            && matches!(job.task, Task::Set(_))
            && !is_large(snapshot, job.parts[0].class())
        {
            round.wait(job.task).hints.insert(QueueingHint::Backlog);
            return false;
        }

        // The record of a lapsed hold is kept while it delays the next hold, or names pods that were awaited in vain.
        let mut outlasting = record.map(|record| record.outlasting.clone()).unwrap_or_default();
        outlasting.retain(|uid| snapshot.cache.pod(uid).is_some_and(|(pod, _)| !pod.is_leaving()));
        let lapsed = record.filter(|record| record.nodes.is_empty()).map(|record| record.lapses);
        let rests_until =
            lapsed.map(|time| time.saturating_add(lapse_after)).filter(|&time| time > now);
        if rests_until.is_some() || !outlasting.is_empty() {
            let lapses = lapsed.unwrap_or(now.saturating_sub(lapse_after));
            let rest =
                HoldRecord { lapses, outlasting: outlasting.clone(), ..HoldRecord::default() };
            round.plan.hold_records.insert(name, rest);
        }
        match rests_until {
            Some(time) => round.retry_at(job.task, time),
            None => {
                return self.search(round, job, record.filter(|_| lapsed.is_none()), outlasting);
            }
        }
        false
    }

    /// Makes a new hold, or renews the one in `record`. Returns whether the job has a hold.
    fn search<'a>(
        &mut self,
        round: &mut Round<'a>,
        job: &Job<'a>,
        record: Option<&HoldRecord>,
        mut outlasting: BTreeSet<Uid>,
    ) -> bool {
        let (snapshot, name, total) = (round.snapshot, job.subject.name(), job.total());
        let (now, policy) = (snapshot.now, &snapshot.policy.holds);
        // A gang that is being mended takes back its own room. So the cap on holds does not apply to it, and it does
        // not displace the first hold.
        let mends = precedence(round, job.task) <= Precedence::Mending;
        let is_first = !self.has_first && (!mends || record.is_some_and(|record| record.is_first));
        let is_allowed = mends
            || (self.has_place_for(round, &total)
                && (record.is_some() || self.is_open(round.wait(job.task))));
        if round.transaction.hold_count() == MOST_HOLDS || !is_allowed {
            return false;
        }

        round.count_out_leaving_pods();
        let (ending, checkpoint) =
            (Ending::new(snapshot, job, &outlasting), round.transaction.checkpoint());
        let search = Search { departures: &ending, job };
        let Some((solution, chosen)) = choose(round, &search, record) else {
            // A hold cannot wait for the pods that this round starts until they have left the backlog.
            let has_placed = !round.plan.placements.is_empty();
            let is_barred = !outlasting.is_empty() || snapshot.has_reservations();
            self.is_closed |= !is_barred && (has_placed || round.transaction.hold_count() > 0);
            round.wait(job.task).hints.extend(has_placed.then_some(QueueingHint::Backlog));
            return false;
        };

        reasons::note(round, job);
        let awaited = solution.cost.pods as usize;
        let stalled = record.filter(|record| record.awaited <= awaited);
        let mut lapses =
            stalled.map_or(now.saturating_add(policy.lapse_after), |record| record.lapses);
        let must_pay = record.is_none() && policy.after.is_none() && !mends;
        let drained = round.transaction.in_next_hold(|transaction| {
            search.apply(transaction, &solution).then_some(())?;
            let nodes = sorted(
                solution
                    .nodes()
                    .chain(transaction.withheld_since(checkpoint).map(|(node, _)| node)),
            );
            let drain = Drain::new(transaction, checkpoint, &nodes, &ending, job);
            // While the start is known and on time, or near enough to be worth it, waiting for it is progress.
            if awaited > 0 && drain.due.start != SOMEDAY {
                lapses = lapses.max(drain.due.start.saturating_add(policy.lapse_after));
            } else if awaited > 0 && lapses <= now && drain.is_worth_finishing(job, now) && !mends {
                lapses = now.saturating_add(policy.lapse_after);
            }
            let is_held = lapses > now && (!must_pay || drain.pays_from(job) <= now);
            if !is_held {
                transaction.rollback(checkpoint);
            }
            Some((nodes, drain, is_held))
        });

        let (nodes, due) = match drained {
            Some((nodes, drain, true)) => (nodes, drain.due),
            Some((_, drain, false)) if must_pay => {
                decline(round, job, drain.pays_from(job));
                return false;
            }
            failed => {
                let pods = failed
                    .iter()
                    .flat_map(|(_, drain, _)| &drain.awaited)
                    .map(|running| running.pod.uid.clone());
                outlasting.extend(pods.take(MOST_OUTLASTING.saturating_sub(outlasting.len())));
                reasons::conclude(round, job, None);
                round
                    .plan
                    .hold_records
                    .insert(name, HoldRecord { lapses: now, outlasting, ..HoldRecord::default() });
                round.retry_at(job.task, now.saturating_add(policy.lapse_after));
                return false;
            }
        };
        round.transaction.add_hold(job.queue, checkpoint, &nodes, due);
        self.has_first |= is_first;
        let (queue, priority, node) = (job.queue, job.priority, nodes.first().copied());
        self.holders.extend((!mends).then(|| Holder {
            queue,
            priority,
            total: total.clone(),
            node,
        }));
        if let Task::Set(set) = job.task {
            self.singles.tally(&job.queue, true);
            round.sets[set].advance();
        }
        round.shares.add(job.queue, &total);
        round.retry_at(job.task, lapses);

        let nodes = sorted(nodes.iter().map(|&node| snapshot.state(node).name.clone()));
        let expected_start = (due.start != SOMEDAY).then_some(due.start);
        reasons::conclude(
            round,
            job,
            Some(Reservation::Hold { nodes: nodes.len(), expected_start }),
        );
        let (number, awaited) = (
            round.transaction.hold_count() as u64,
            stalled.map_or(awaited, |record| record.awaited),
        );
        let record = HoldRecord {
            nodes: nodes.clone(),
            chosen,
            awaited,
            lapses,
            is_first,
            number,
            outlasting,
        };
        round.plan.hold_records.insert(name, record);
        let room = round.transaction.assumed(checkpoint).map(|(candidate, node)| {
            (snapshot.state(node).name.clone(), candidate.class.shape.requests.clone())
        });
        round.plan.holds.push(Hold {
            room: room.collect(),
            job: job.subject.to_ref(),
            nodes,
            is_for_pods_to_come: false,
            expected_start,
        });
        true
    }

    /// False if a new hold is known not to pay, where the policy asks that it does.
    fn could_pay(
        &self,
        round: &Round<'_>,
        id: Option<SizeClassId>,
        (queue, priority, total): (QueueId, i32, &Resources),
        class: Option<&Class<'_>>,
        wait: &mut Wait,
    ) -> bool {
        let snapshot = round.snapshot;
        if snapshot.policy.holds.after.is_some() {
            return true;
        }
        // A second hold at one queue and priority would idle the slower nodes for nothing, unless it is for a gang that
        // cannot follow the first job into the same room.
        let could_follow = |other: &Holder| {
            total.get(Resources::PODS) <= 1
                || total.iter().all(|(name, amount)| amount <= other.total.get(name))
        };
        let is_ahead = |other: &Holder| {
            (other.queue, other.priority) == (queue, priority)
                && class.zip(other.node).is_none_or(|(class, node)| class.filter.admits(node))
                && could_follow(other)
        };
        if self.holders.iter().any(is_ahead) {
            wait.hints.insert(QueueingHint::Backlog);
            return false;
        }
        let declined = id.map(|id| {
            round
                .declined
                .get(&id)
                .copied()
                .unwrap_or(snapshot.index.jobs.classes[id].declined_until)
        });
        let is_busy = round.declined.len() >= MOST_DECLINED;
        let retry =
            declined.filter(|&time| time > snapshot.now).or(is_busy.then_some(snapshot.now + 1));
        retry.into_iter().for_each(|time| wait.retry_at(time));
        retry.is_none()
    }

    /// Whether new holds may be made. If not, that can change when the job that stops them leaves.
    fn is_open(&self, wait: &mut Wait) -> bool {
        wait.hints.extend(self.is_closed.then_some(QueueingHint::Backlog));
        !self.is_closed
    }

    /// Whether the limits on holds allow one more that requests `total`. Any one hold may exceed the cap. If only the
    /// first could, a stream of small holders could keep a large job from ever getting one.
    fn has_place_for(&self, round: &Round<'_>, total: &Resources) -> bool {
        let (policy, capacity) = (&round.snapshot.policy.holds, round.snapshot.cache.capacity());
        if !policy.enabled || round.transaction.hold_count() == MOST_HOLDS {
            return false;
        }
        let (totals, mut sum) =
            (|| self.holders.iter().map(|one| &one.total).chain([total]), Usage::default());
        totals().for_each(|total| sum.add(total));
        let cap = |name| capacity.get(name) * u128::from(policy.further_percent) / 100;
        totals().any(|exempt| {
            sum.iter().all(|(name, amount)| amount - u128::from(exempt.get(name)) <= cap(name))
        })
    }
}

/// The cheapest nodes to hold for a job, and the time at which nodes other than the hold's own were last considered.
fn choose<'a>(
    round: &mut Round<'a>,
    search: &Search<'_, 'a, Ending<'_, 'a>>,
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

/// Puts off the holds of a job's size class until one pays, or until the nodes may have changed enough for that.
fn decline(round: &mut Round<'_>, job: &Job<'_>, pays_from: i64) {
    let now = round.snapshot.now;
    let pause = (now.saturating_sub(job.since) / LOOKS_PER_WAIT).max(RECONSIDER_AFTER);
    let time = pays_from.min(now.saturating_add(pause));
    reasons::conclude(round, job, None);
    round.declined.extend(round.size_class(job.task).map(|id| (id, time)));
    round.retry_at(job.task, time);
}

/// Whether a job has waited long enough for a hold. If not, it is to be tried again when it has.
fn is_overdue(snapshot: &Snapshot<'_>, since: i64, wait: &mut Wait) -> bool {
    let overdue = since.saturating_add(snapshot.policy.holds.least_wait());
    if overdue > snapshot.now {
        wait.retry_at(overdue);
    }
    overdue <= snapshot.now
}

/// Whether a pod needs a hold: smaller pods run or wait, and could take its room piece by piece.
fn is_large(snapshot: &Snapshot<'_>, class: &Class<'_>) -> bool {
    let (used, floors) = (snapshot.cache.used(), || {
        snapshot.index.jobs.classes.values().filter(|class| class.key.pods > 0)
    });
    class.shape.requests.iter().any(|(name, amount)| {
        u128::from(amount) * used.get(Resources::PODS) > used.get(name)
            || floors().any(|other| other.floor.requests.get(name) < amount)
    })
}
