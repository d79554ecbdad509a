//! The planner of a scheduler that plans again and again: it keeps the index between rounds, and knows
//! when another round could achieve anything.

use std::collections::BTreeSet;
use std::sync::Arc;

use cache::{Cache, Delta, PodSetKey};
use model::{Estimate, GangKey, Hold, NodeId, Plan, Pod, Policy, QueuePath, QueueStatus, Text};

use crate::actions::outcome::{Outcome, Reserved};
use crate::actions::reserve::RECONSIDER_AFTER;
use crate::index::Index;
use crate::index::queues::QueueId;
use crate::index::size_class::JobId;
use crate::look_ahead::{self, Inputs};
use crate::queue_status;
use crate::round::Agenda;
use crate::state::snapshot::Supposition;

/// How many nodes one call of [`Planner::explain`] looks at, summed over its jobs. That takes a few milliseconds.
const EXPLAINED_NODES: usize = 150_000;
/// What a job costs to explain beside its look at each node, in nodes.
const NODES_PER_JOB: usize = 200;
/// The index is rebuilt once it remembers this many names more than twice the number that it began with.
const MOST_STALE_NAMES: usize = 1024;

/// Plans all waiting pods at a time in seconds since the Unix epoch, and gives every pod that it leaves
/// waiting a reason. The plan is maximal: none of those fits anywhere, unless its gang, its queue or a
/// hold says no.
pub fn plan(cache: &Cache, policy: &Policy, now: i64) -> Plan {
    let mut planner = Planner::new(cache, policy, now);
    let agenda = Agenda {
        tries_all: true,
        explained: planner.index.jobs.all.keys().collect(),
        ..Agenda::default()
    };
    planner.round(cache, now, agenda, &mut |_| {})
}

/// Every delta of the cache must reach [`Planner::update`] before the next round, and every plan must
/// be committed. Another policy, or a memory that was replaced, takes a new planner.
pub struct Planner {
    policy: Policy,
    index: Index,
    /// How many names the index remembered when it was new.
    remembered: usize,
    interrupted: BTreeSet<GangKey>,
    /// The number of the first of the unfinished rounds that the next one continues.
    resumes: Option<u64>,
    /// The room that the last plan reserved.
    reserved: Vec<Reserved>,
    /// When the nodes of the oldest hold were chosen, and when the last round was.
    chosen: Option<i64>,
    last_round: i64,
    /// When the next reservation of the config is over, or room stops being kept for a moved pod.
    expires: Option<i64>,
    recount: Recount,
}

/// Reasons count nodes, so any change of room can outdate them all. They are worked out anew at a gentle pace.
#[derive(Default)]
struct Recount {
    /// The jobs that the current pass has yet to explain.
    left: Vec<JobId>,
    /// The jobs whose hold has begun, changed or ended. They go first, but wait for `next` too: on a busy cluster holds
    /// change with every pod that ends, and each change would cost a round.
    holders: BTreeSet<JobId>,
    /// Something has changed since the current pass began, so another pass is needed.
    is_wanted: bool,
    /// The earliest time at which more jobs are explained anew.
    next: i64,
}

impl Planner {
    /// Creates a planner in which every waiting job is active. Times are seconds since the Unix epoch.
    pub fn new(cache: &Cache, policy: &Policy, now: i64) -> Self {
        let index = Index::new(cache, policy, now);
        let (interrupted, resumes, reserved, chosen, recount) = Default::default();
        Self {
            policy: policy.clone(),
            remembered: index.remembered(),
            index,
            interrupted,
            resumes,
            reserved,
            chosen,
            last_round: now,
            expires: None,
            recount,
        }
    }

    /// Catches up with the cache, which has had these deltas since the last call.
    pub fn update(&mut self, cache: &Cache, deltas: &[Delta], now: i64) {
        if deltas.is_empty() {
            return;
        }
        self.recount.is_wanted |= self.index.update(cache, &self.policy, deltas, now);
        if self.index.remembered() > 2 * self.remembered + MOST_STALE_NAMES {
            *self = Self {
                interrupted: std::mem::take(&mut self.interrupted),
                ..Self::new(cache, &self.policy, now)
            };
        }
    }

    /// Has the next round serve a gang before all other jobs, because some of its binds were sent and
    /// the others withdrawn.
    pub fn interrupt(&mut self, gang: &GangKey) {
        self.interrupted.insert(gang.clone());
    }

    /// Whether a round could start, evict or reserve anything.
    pub fn is_due(&self, now: i64) -> bool {
        let jobs = &self.index.jobs;
        self.index.is_outdated
            || !jobs.active.is_empty()
            || !jobs.active_classes.is_empty()
            || self.next_wake().is_some_and(|time| time <= now)
    }

    /// When a round will be due even if nothing changes.
    pub fn next_wake(&self) -> Option<i64> {
        // A hold looks for better nodes from time to time, if any could have appeared.
        let chosen = self.chosen.filter(|&chosen| self.index.changed >= Some(chosen));
        let reconsiders = chosen.map(|chosen| {
            chosen.saturating_add(RECONSIDER_AFTER).max(self.last_round.saturating_add(1))
        });
        self.index
            .jobs
            .next_retry()
            .into_iter()
            .chain(reconsiders)
            .chain(self.expires)
            .chain(self.index.running.next_stuck())
            .min()
    }

    /// One round, within the budget. Its plan has all the preemptions and holds that are in force, and no
    /// reasons. `ended` is told of each phase that it has been through, for the caller's clock.
    pub fn plan(&mut self, cache: &Cache, now: i64, ended: &mut dyn FnMut(&str)) -> Plan {
        self.round(cache, now, Agenda { may_stop: true, ..Agenda::default() }, ended)
    }

    /// From when on [`Planner::explain`] has work.
    pub fn next_explanation(&self) -> Option<i64> {
        let has_recount = !self.recount.left.is_empty()
            || !self.recount.holders.is_empty()
            || (self.recount.is_wanted && !self.index.jobs.all.is_empty());
        if self.index.unexplained.is_empty() {
            has_recount.then_some(self.recount.next)
        } else {
            Some(i64::MIN)
        }
    }

    /// A round that also works out the reasons of a few milliseconds' worth of jobs: first of those
    /// that are new or have changed, then once a second of those whose holds have changed or whose reasons are oldest.
    pub fn explain(&mut self, cache: &Cache, now: i64) -> Plan {
        let (index, recount) = (&mut self.index, &mut self.recount);
        if now >= recount.next {
            let holders = std::mem::take(&mut recount.holders).into_iter();
            index.unexplained.extend(holders.filter(|&job| index.jobs.all.contains_key(job)));
        }
        let most = (EXPLAINED_NODES / (index.nodes.node_count + NODES_PER_JOB)).max(1);
        let mut explained = BTreeSet::from_iter(index.unexplained.iter().copied().take(most));
        if explained.len() < most && now >= recount.next {
            if recount.left.is_empty() && std::mem::take(&mut recount.is_wanted) {
                recount.left = index.jobs.all.keys().collect();
            }
            let oldest =
                recount.left.drain(recount.left.len().saturating_sub(most - explained.len())..);
            explained.extend(oldest.filter(|&job| index.jobs.all.contains_key(job)));
            recount.next = now.saturating_add(1);
        }
        self.round(
            cache,
            now,
            Agenda { may_stop: true, explained, ..Agenda::default() },
            &mut |_| {},
        )
    }

    /// Every queue that is configured or has work, parents first.
    pub fn queue_statuses(&self, cache: &Cache) -> Vec<QueueStatus> {
        queue_status::statuses(cache, &self.policy, &self.index.queues)
    }

    /// The queue in which a set waits, if it has one.
    pub fn queue_of_set(&self, cache: &Cache, set: &PodSetKey) -> Option<QueuePath> {
        let queues = &self.index.queues;
        Some(queues.path(queues.of(cache, set.into()).ok()?))
    }

    /// The queue that a pod of weir's counts against.
    pub fn queue_of_pod(&self, cache: &Cache, pod: &Pod) -> Option<QueuePath> {
        let queues = &self.index.queues;
        Some(queues.path(queues.paying_for(cache, pod)?))
    }

    /// The pods that hold room on a node, each with the path of the queue that it counts against.
    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = (&Arc<Pod>, Option<&Text>)> {
        let path = |queue: QueueId| &self.index.queues.all[queue].path;
        self.index.running.on(node).map(move |running| (running.pod, running.queue.map(path)))
    }

    /// After how many seconds a placed pod is to be ended, and the queue that says so.
    pub fn runtime_limit(&self, cache: &Cache, pod: &Pod) -> Option<(i64, &Text)> {
        let queues = &self.index.queues;
        let (seconds, queue) = queues.runtime_limit(cache, pod, queues.paying_for(cache, pod))?;
        Some((seconds, &queues.all[queue].name))
    }

    /// How much longer a placed pod will run.
    pub fn estimate(&self, cache: &Cache, pod: &Pod, now: i64) -> Estimate {
        let queues = &self.index.queues;
        queues.estimate(cache, pod, queues.paying_for(cache, pod), now)
    }

    /// Whether one cap binds the queues of both pods.
    pub fn share_a_cap(&self, cache: &Cache, pod: &Pod, other: &Pod) -> bool {
        let queues = &self.index.queues;
        queues
            .paying_for(cache, pod)
            .zip(queues.paying_for(cache, other))
            .is_some_and(|(queue, other)| queues.share_a_cap(queue, other))
    }

    fn round(
        &mut self,
        cache: &Cache,
        now: i64,
        agenda: Agenda,
        ended: &mut dyn FnMut(&str),
    ) -> Plan {
        self.index.jobs.activate_due(now);
        self.index.write_off_stuck_pods(cache, &self.policy, now);
        if !self.index.jobs.all.is_empty() {
            self.index.running.renew_estimates(cache, &self.index.queues, now);
        }
        if self.expires.is_some_and(|time| time <= now) {
            self.index.jobs.activate_classes(|_| true);
        }
        // A round that releases reserved room is repeated for all size classes. If half of them are active anyway,
        // activating the rest now saves that second round.
        if !self.reserved.is_empty()
            && 2 * self.index.jobs.newly_active_classes() >= self.index.jobs.classes.len()
        {
            self.index.jobs.activate_classes(|_| true);
        }
        let mut agenda = Agenda {
            resumes: self.resumes,
            interrupted: std::mem::take(&mut self.interrupted),
            ..agenda
        };
        let inputs = Inputs { cache, policy: &self.policy, index: &self.index, now };
        let mut outcome = inputs.round(&agenda, Supposition::default(), ended);
        // Room that is no longer reserved, or that new victims will leave over, could help any job.
        let frees_room = outcome.plan.victims().next().is_some()
            || !is_subset(&self.reserved, &outcome.reserved);
        // A new hold could be in the way of an older job that was not looked at.
        let had_none = |name| cache.memory.holds.get(name).is_none_or(|old| old.nodes.is_empty());
        let has_new_hold = outcome
            .plan
            .hold_records
            .iter()
            .any(|(name, new)| !new.nodes.is_empty() && had_none(name));
        let mut has_missed_jobs = false;
        if (frees_room || has_new_hold)
            && !agenda.tries_all
            && self.index.jobs.newly_active_classes() < self.index.jobs.classes.len()
        {
            let for_all = Agenda { tries_all: true, ..agenda.clone() };
            let whole = inputs.round(&for_all, Supposition::default(), ended);
            has_missed_jobs = whole.plan.is_unfinished;
            // A round for all may use up its budget before it gets to the job that had something to gain.
            let has_gains =
                !whole.plan.placements.is_empty() || whole.plan.victims().next().is_some();
            if has_gains || !has_missed_jobs {
                (agenda, outcome) = (for_all, whole);
            }
        }
        let outcome = look_ahead::revise(inputs, agenda, outcome, ended);
        let plan = self.conclude(cache, outcome, now);
        if has_missed_jobs {
            self.index.jobs.activate_classes(|_| true);
        }
        plan
    }

    /// Files the jobs under what a round has found.
    fn conclude(&mut self, cache: &Cache, outcome: Outcome, now: i64) -> Plan {
        let Outcome { plan, reserved, postponed_classes, .. } = outcome;
        let (round, index) = (self.index.jobs.round, &mut self.index);
        let jobs = &mut index.jobs;

        jobs.active = BTreeSet::from_iter(jobs.active.iter().copied().filter(|&job| {
            jobs.class_of(job).is_some_and(|class| postponed_classes.contains(&class))
        }));
        for (job, wait) in outcome.tried {
            index
                .unexplained
                .extend((jobs.blocking_budget(job) != wait.budget.as_ref()).then_some(job));
            jobs.deactivate(job, wait);
        }
        outcome
            .tried_classes
            .into_iter()
            .for_each(|(class, wait)| jobs.deactivate_class(class, wait));
        outcome
            .declined
            .into_iter()
            .for_each(|(class, time)| jobs.classes[class].declined_until = time);
        outcome.postponed.into_iter().for_each(|job| jobs.postpone(job));
        jobs.round += 1;
        for &class in &postponed_classes {
            jobs.active_classes.entry(class).or_insert(round);
        }
        self.resumes = outcome.has_stopped.then(|| self.resumes.unwrap_or(round));

        // The reason of a job says whether it has a hold.
        let title = |hold: &Hold| (hold.job.id(), hold.nodes.len(), hold.expected_start);
        let [old, new] =
            [cache.holds(), &plan.holds].map(|holds| BTreeSet::from_iter(holds.iter().map(title)));
        self.recount.holders.extend(
            old.symmetric_difference(&new).filter_map(|(name, ..)| index.jobs.named(cache, name)),
        );
        for job in &outcome.explained {
            index.unexplained.remove(job);
            self.recount.holders.remove(job);
        }
        self.recount.is_wanted |= reserved != self.reserved;
        (index.reserved, index.is_outdated) =
            (reserved.iter().map(|&(node, ..)| node).collect(), false);
        self.chosen = plan
            .hold_records
            .values()
            .filter(|record| !record.nodes.is_empty())
            .map(|record| record.chosen)
            .min();
        let ends = self.policy.reservations.iter().map(|one| one.to);
        self.expires = ends
            .chain(cache.memory.moves.values().map(|kept| kept.until))
            .filter(|&time| time > now)
            .min();
        (self.reserved, self.last_round) = (reserved, now);
        plan
    }
}

/// Whether `whole` contains every item of `part` at least as often. Both must be sorted.
fn is_subset<T: Ord>(part: &[T], whole: &[T]) -> bool {
    let mut whole = whole.iter();
    part.iter().all(|item| whole.find(|other| *other >= item) == Some(item))
}
