//! Preempt: plans evictions together with the placement that they are for.

mod defragment;

use std::collections::{BTreeMap, BTreeSet};

use model::{NodeId, Preemption, Quota, Relocation, Remark, Reservation, Text, Uid};

use super::floor::Floor;
use super::moves::Failures;
use crate::index::jobs::{QueueingHint, Wait};
use crate::index::queues::{QueueId, ROOT};
use crate::index::size_class::SizeClassId;
use crate::job::{Job, Signature};
use crate::placement::victims::departures::{Cost, Departures};
use crate::placement::victims::preemptible::{Preemptible, Rights};
use crate::placement::victims::search::Search;
use crate::placement::victims::shortlist;
use crate::reasons;
use crate::round::Round;
use crate::state::quota::is_guaranteed;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::{Checkpoint, Transaction};

/// How many nodes a search looks at first.
const SHORTLIST: usize = 32;
/// Once searches have taken so many steps in a round, the first solution that one finds will do.
const THOROUGH_STEPS: u64 = 100_000_000;

pub struct Preempt<'a> {
    /// How many preemptions of this round are new.
    pub begun: usize,
    /// How many more preemptions the rate limit allows.
    allowance: i64,
    steps: u64,
    /// The kinds of job that no evictions help, by signature, priority and queue, each with what could change that.
    hopeless: BTreeMap<(Signature<'a>, i32, QueueId), Wait>,
    failed_moves: Failures,
}

impl<'a> Preempt<'a> {
    pub fn new(round: &Round<'a>) -> Self {
        let snapshot = round.snapshot;
        let allowance = snapshot
            .cache
            .memory
            .preemptions_allowed(snapshot.policy.preemption.per_minute, snapshot.now);
        Self {
            begun: 0,
            allowance,
            steps: 0,
            hopeless: BTreeMap::new(),
            failed_moves: Failures::default(),
        }
    }

    /// Forgets what was hopeless, which other jobs' turns may have changed.
    pub fn reconsider(&mut self) {
        self.hopeless.clear();
    }

    /// False only if evictions can help no job of a size class.
    pub fn could_help(
        &mut self,
        round: &mut Round<'a>,
        id: SizeClassId,
        floor: &Floor<'a>,
        wait: &mut Wait,
    ) -> bool {
        let (snapshot, key) = (round.snapshot, floor.key);
        if !is_allowed(round) || key.never_preempts || floor.exceeds_a_cap(snapshot) {
            return false;
        }
        if self.failed_moves.allow(snapshot, Some(id), &floor.total, wait) {
            return true;
        }
        let guaranteeing = floor.guaranteeing_queues(&round.transaction);
        if !has_rights(round, key.priority, &guaranteeing) {
            return false;
        }
        if floor.is_void() {
            return true;
        }
        round.count_out_leaving_pods();
        let rights = Rights {
            priority: key.priority,
            queue: key.queue,
            gang: None,
            guaranteeing,
            protecting: Vec::new(),
            lender: None,
            moves: false,
        };
        let victims = Preemptible::new(snapshot, Some(rights), &round.growing);
        let fits = round.transaction.after_evictions(|transaction| {
            let mut seen = BTreeSet::new();
            let nodes = victims
                .nodes(transaction)
                .map(|(_, node)| node)
                .chain(transaction.nodes_with_room(floor.candidate));
            let nodes = nodes
                .filter(|&node| floor.candidate.class.filter.admits(node) && seen.insert(node));
            floor.is_held_by(
                snapshot,
                nodes.map(|node| (node, room_without_victims(transaction, &victims, floor, node))),
            )
        });
        let retry = if fits {
            (self.allowance == 0).then_some(snapshot.now + 1)
        } else {
            victims.matures.get()
        };
        retry.into_iter().for_each(|time| wait.retry_at(time));
        fits && self.allowance > 0
    }

    /// Returns whether the job will fit once some pods are gone, and reserves that room if so.
    pub fn preempt(&mut self, round: &mut Round<'a>, job: &Job<'a>) -> bool {
        let snapshot = round.snapshot;
        if !is_allowed(round) || job.never_preempts || job.exceeds_a_cap(snapshot) {
            return false;
        }
        let (guaranteeing, is_nominated) =
            (job.guaranteeing_queues(&round.transaction), job.is_nominated());
        if !is_nominated && self.defragment(round, job) {
            return true;
        }
        let lender = lender(snapshot, job);
        let may_evict = (lender.is_some() || has_rights(round, job.priority, &guaranteeing))
            && !is_nominated
            && self.may_evict(round, job);
        if !(may_evict || is_nominated || round.follows_preemption(job.task)) {
            return false;
        }
        let queue = if snapshot.queues.has_guarantees { job.queue } else { ROOT };
        let kind = job
            .signature(&round.transaction)
            .filter(|_| may_evict && lender.is_none())
            .map(|signature| (signature, job.priority, queue));
        if let Some(wait) = kind.as_ref().and_then(|kind| self.hopeless.get(kind)) {
            round.wait(job.task).absorb(wait);
            return false;
        }

        round.count_out_leaving_pods();

        let rights = may_evict.then(|| Rights {
            priority: job.priority,
            queue: job.queue,
            gang: job.gang(),
            guaranteeing,
            protecting: protecting(round, job),
            lender,
            moves: false,
        });
        let (mut growing, checkpoint, steps) = (
            std::mem::take(&mut round.growing),
            round.transaction.checkpoint(),
            snapshot.budget.spent(),
        );
        let victims = Preemptible::new(snapshot, rights, &growing);
        let search = Search { departures: &victims, job };
        let may_improve = |found: Cost, others: i64| {
            self.steps + (snapshot.budget.spent() - steps) < THOROUGH_STEPS
                && (others < found.worst
                    || (others == found.worst
                        && (found.failed_jobs + found.leaders > 0
                            || found.pods > job.missing.pods.into())))
        };
        let solution = round.transaction.after_evictions(|transaction| {
            let kept = is_nominated.then(|| search.as_nominated(transaction)).flatten();
            kept.or_else(|| shortlist::search(&search, transaction, SHORTLIST, may_improve))
        });
        self.steps += snapshot.budget.spent() - steps;
        let is_reserved = solution.is_some_and(|solution| {
            reasons::note(round, job);
            round.transaction.after_evictions(|transaction| search.apply(transaction, &solution))
        });
        if is_reserved {
            self.record(round, job, &victims, checkpoint, BTreeMap::new());
        } else {
            let wait = wait_for(&victims);
            round.wait(job.task).absorb(&wait);
            self.hopeless.extend(kind.map(|kind| (kind, wait)));
        }
        reasons::conclude(round, job, is_reserved.then_some(Reservation::Preemption));
        round.growing.append(&mut growing);
        is_reserved
    }

    fn may_evict(&self, round: &mut Round<'a>, job: &Job<'a>) -> bool {
        let (preemptors, now) = (&round.snapshot.cache.memory.preemptors, round.snapshot.now);
        let earlier =
            (!preemptors.is_empty()).then(|| preemptors.get(&job.subject.name())).flatten();
        match earlier.map(|preemptor| preemptor.backs_off_until.unwrap_or(now + 1)) {
            Some(time) if time > now => round.retry_at(job.task, time),
            _ if self.allowance == 0 => round.retry_at(job.task, now + 1),
            _ => return true,
        }
        false
    }

    fn record(
        &mut self,
        round: &mut Round<'a>,
        job: &Job<'a>,
        victims: &Preemptible<'_, 'a>,
        checkpoint: Checkpoint,
        moves: BTreeMap<Uid, Relocation>,
    ) {
        let (snapshot, name) = (round.snapshot, |node| round.snapshot.state(node).name.clone());
        let mut preemption = Preemption {
            job: job.subject.to_ref(),
            guaranteeing_queue: None,
            nominees: Vec::new(),
            victims: Vec::new(),
            borrowers: BTreeSet::new(),
            failing_jobs: BTreeSet::new(),
            moves,
        };
        for running in round.transaction.vacated(checkpoint) {
            running
                .queue
                .into_iter()
                .for_each(|queue| round.shares.subtract(queue, &running.pod.room()));
            round.reshared.extend(running.queue);
            if let Some(queue) =
                victims.guaranteeing_queue(running).filter(|_| !victims.is_outranked(running.pod))
            {
                preemption.guaranteeing_queue = Some(snapshot.queues.all[queue].name.clone());
            }
            preemption
                .borrowers
                .extend(victims.is_borrower(running).then(|| running.pod.uid.clone()));
            preemption.victims.push((running.pod.clone(), name(running.node)));
        }
        for (member, node) in Vec::from_iter(round.transaction.assumed(checkpoint)) {
            let Some(pod) = round.sets[member.set].head else { continue };
            preemption.nominees.push((pod.clone(), snapshot.state(node).name.clone()));
            round.grant(member, pod, node);
        }
        round.shares.add(job.queue, &job.total());
        self.allowance -= i64::from(!preemption.victims.is_empty());
        // The caller may have to put off a new preemption, while it is in doubt whether a victim is bound.
        let retry = if job.is_nominated() {
            round.count_out_leaving_pods()
        } else {
            Some(snapshot.now + 1)
        };
        retry.into_iter().for_each(|time| round.retry_at(job.task, time));
        self.begun += usize::from(!job.is_nominated());
        round.plan.preemptions.push(preemption);
    }
}

/// What could give a job more victims.
fn wait_for(victims: &Preemptible<'_, '_>) -> Wait {
    let budget = victims
        .blocking_budget
        .get()
        .map(|one| Remark::Budget(one.namespace.clone(), one.name.clone()));
    let hints = budget.iter().map(|_| QueueingHint::DisruptionBudget).collect();
    Wait { hints, retry: victims.matures.get(), budget }
}

/// The name of a job, if it has a hold that restartable pods may have borrowed.
fn lender(snapshot: &Snapshot<'_>, job: &Job<'_>) -> Option<Text> {
    let memory = &snapshot.cache.memory;
    let name =
        (!snapshot.index.running.with_restartables.is_empty()).then(|| job.subject.name())?;
    (memory.holds.contains_key(&name) && memory.backfilled.values().any(|lender| *lender == name))
        .then_some(name)
}

fn is_allowed(round: &Round<'_>) -> bool {
    round.snapshot.policy.preemption.enabled && round.snapshot.cache.budgets().is_some()
}

/// Whether a job could gain from a preemption: by a guarantee, by priority, or from room that other jobs' victims leave
/// over. Such room is handed out at once, or it could bring on more evictions later.
fn has_rights(round: &Round<'_>, priority: i32, guaranteeing: &[QueueId]) -> bool {
    !guaranteeing.is_empty()
        || !round.plan.preemptions.is_empty()
        || round.snapshot.lowest_priority().is_some_and(|lowest| lowest < priority)
}

/// How many pods of a floor a node would hold if every pod that the size class could evict were gone.
fn room_without_victims<'a>(
    transaction: &Transaction<'a>,
    victims: &Preemptible<'_, 'a>,
    floor: &Floor<'a>,
    node: NodeId,
) -> u64 {
    let snapshot = transaction.snapshot;
    let exposed = Vec::from_iter(
        snapshot.running_on(node).filter(|&running| victims.is_exposed(transaction, running)),
    );
    floor.candidate.class.copies(|column| {
        let requests = exposed
            .iter()
            .map(|running| running.pod.shape.requests.get(&snapshot.nodes.resources[column].name));
        requests.fold(transaction.free(node)(column), u64::saturating_add)
    })
}

/// The job's own queues in which it must not evict guaranteed pods. While a higher priority waits in another queue,
/// these are the ones whose guarantee could never cover the job. Otherwise the job could evict such pods, be evicted by
/// the higher priority, and see those pods take their room back, without end.
fn protecting(round: &Round<'_>, job: &Job<'_>) -> Vec<QueueId> {
    let (queues, classes) = (round.snapshot.queues, &round.snapshot.index.jobs.classes);
    let is_rival = |priority: i32, queue: QueueId| priority > job.priority && queue != job.queue;
    let has_rival = || {
        let mut unread = classes
            .values()
            .filter(|class| is_rival(class.key.priority, class.key.queue))
            .flat_map(|class| &class.members);
        unread.any(|member| member.pods > 0 && !round.entered.contains_key(&member.job))
            || round.sets.iter().any(|set| {
                set.head.is_some() && is_rival(set.candidate.class.priority, set.candidate.queue)
            })
    };
    if !queues.is_guaranteed_anything(job.queue) || !has_rival() {
        return Vec::new();
    }
    let total = job.total();
    queues
        .lineage(job.queue)
        .filter(|&queue| {
            !is_guaranteed(queues, queue, |quota: &Quota| job.asks(&total, quota), |_, asked| asked)
        })
        .collect()
}
