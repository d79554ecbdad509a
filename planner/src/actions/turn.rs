//! One job's turn: the actions that are tried on it, in their order.

use std::collections::{BTreeMap, BTreeSet};

use model::Multiset;

use super::allocate::Allocate;
use super::backfill::{self, Filler};
use super::hints::Hinted;
use super::pods_to_come;
use super::preempt::Preempt;
use super::rank::precedence;
use super::reserve::Reserve;
use crate::index::queues::QueueId;
use crate::job::Task;
use crate::order::{Pass, Precedence};
use crate::round::Round;

/// Only so many single pods of a queue go ahead of the flow's hints, which pack better than their order.
const MOST_AHEAD_PER_QUEUE: u32 = 4;

/// What follows a turn.
pub enum Next {
    /// The set goes on with its next pod, or with the same one later.
    Continue(Pass),
    /// The gang has its minimum, now or after evictions, so that its extra members may have their turns.
    Members,
    /// The job got nothing, and might once other jobs have.
    Retry,
    Done,
}

pub struct Actions<'a> {
    pub allocate: Allocate<'a>,
    pub preempt: Preempt<'a>,
    pub reserve: Reserve,
    /// Whether new searches for victims and holds are allowed.
    pub may_search: bool,
    /// Deferred pods are served only once no other job can gain.
    pub serves_deferred: bool,
    /// By pod set, how many placements the plan had when the set's next hint was last found blocked.
    parked_at: BTreeMap<usize, usize>,
    /// The sets of which one pod has gone ahead of the hints, and their queues.
    gone_ahead: BTreeSet<usize>,
    ahead: Multiset<QueueId>,
    /// The sets of which one pod has a hold.
    holding: BTreeSet<usize>,
}

impl<'a> Actions<'a> {
    pub fn new(round: &Round<'a>) -> Self {
        let (allocate, reserve, parked_at, gone_ahead, ahead, holding) = Default::default();
        Self {
            allocate,
            preempt: Preempt::new(round),
            reserve,
            may_search: true,
            serves_deferred: false,
            parked_at,
            gone_ahead,
            ahead,
            holding,
        }
    }

    pub fn serve(&mut self, round: &mut Round<'a>, task: Task, pass: Pass) -> Next {
        match task {
            _ if !may_serve(round, task, self.serves_deferred) => Next::Retry,
            Task::Set(set) if round.sets[set].gang.is_some_and(|gang| round.is_evicted(gang)) => {
                Next::Retry
            }
            Task::Set(set) => self.serve_pod(round, set, pass).unwrap_or(Next::Done),
            Task::Gang(gang) if round.is_evicted(gang) => Next::Retry,
            Task::Gang(gang) if round.gangs[gang].is_backfilled => Next::Members,
            Task::Gang(gang) => self.serve_gang(round, gang),
        }
    }

    /// Gives a job a turn ahead of its own, in which it may only start.
    pub fn backfill(&mut self, round: &mut Round<'a>, task: Task, filler: Filler<'a>) {
        let agenda = round.agenda;
        // Pods that a look-ahead has put off need not be at the head of their set.
        if agenda.deferred.is_empty()
            && agenda.withheld.is_empty()
            && precedence(round, task) == Precedence::None
        {
            backfill::start(round, &mut self.allocate, task, filler);
        }
    }

    /// Whether an overdue job of a queue could still go ahead of the hints.
    pub fn may_go_ahead(&self, queue: QueueId) -> bool {
        self.ahead.count(&queue) < MOST_AHEAD_PER_QUEUE
    }

    fn serve_pod(&mut self, round: &mut Round<'a>, set: usize, pass: Pass) -> Option<Next> {
        let (task, key) = (Task::Set(set), &round.sets[set].set.key);
        let job = |round: &Round<'a>| round.job(task);
        if round.follows_preemption(task) {
            return Some(if self.preempt.preempt(round, &job(round)?) {
                Next::Continue(pass)
            } else {
                Next::Retry
            });
        }
        if let Some(job) = key.nominated.as_ref().and_then(|_| job(round))
            && (self.allocate.start_nominee(round, &job) || self.preempt.preempt(round, &job))
        {
            return Some(Next::Continue(pass));
        }
        let is_admitted = self
            .allocate
            .hints
            .admitted
            .get(&set)
            .is_some_and(|&admitted| round.sets[set].placed < admitted);
        let is_owed = precedence(round, task) != Precedence::None;
        let waits_for_admitted = pass == Pass::Admitted && !is_admitted;
        if !waits_for_admitted || is_owed {
            match self.allocate.follow_hint(round, set) {
                Hinted::Placed => {
                    return Some(Next::Continue(if matches!(pass, Pass::Parked(_)) {
                        Pass::Admitted
                    } else {
                        pass
                    }));
                }
                Hinted::Blocked if pass != Pass::LeftOut && key.shape.follows_others() => {
                    let placed = round.plan.placements.len();
                    if self.parked_at.insert(set, placed) != Some(placed) {
                        return Some(Next::Continue(Pass::Parked(placed)));
                    }
                }
                Hinted::Blocked | Hinted::NoneLeft => {}
            }
        }

        let (job, queue) = (job(round)?, round.sets[set].candidate.queue);
        let may_hold = |actions: &mut Self, round: &mut Round<'a>, job: &_| {
            (actions.may_search || is_owed)
                && !actions.holding.contains(&set)
                && actions.reserve.is_eligible(round, job)
        };
        let goes_ahead = pass != Pass::LeftOut && !is_owed;
        if goes_ahead
            && !(self.may_go_ahead(queue)
                && !self.gone_ahead.contains(&set)
                && may_hold(self, round, &job))
        {
            return Some(Next::Continue(if waits_for_admitted {
                Pass::Spare
            } else {
                Pass::LeftOut
            }));
        }
        let is_served = match self.allocate.start_pod(round, job) {
            None => true,
            // Backfill may have started another pod of the set, so the set's first pod has yet to be tried for a hold.
            Some(job) if backfill::in_turn(round, &mut self.allocate, &job) => {
                return Some(Next::Continue(pass));
            }
            Some(job) if (self.may_search || is_owed) && self.preempt.preempt(round, &job) => true,
            Some(job) => {
                may_hold(self, round, &job)
                    && self.reserve.hold(round, &job)
                    && self.holding.insert(set)
            }
        };
        if goes_ahead && is_served {
            self.gone_ahead.insert(set);
            self.ahead.tally(&queue, true);
        }
        let may_gain = key.shape.follows_others() || round.snapshot.queues.has_guarantees;
        Some(if is_served {
            Next::Continue(pass)
        } else if may_gain {
            Next::Retry
        } else {
            Next::Done
        })
    }

    fn serve_gang(&mut self, round: &mut Round<'a>, id: usize) -> Next {
        let job = round.minimum(id);
        if round.gangs[id].pending.awaits_pods {
            pods_to_come::admit_group(round, id, &job);
            return Next::Done;
        }
        let (is_new, may_search) = (
            job.missing.pods > 0,
            self.may_search || precedence(round, job.task) != Precedence::None,
        );
        let is_nominated = is_new && job.is_nominated();
        let has_started = !is_new || (is_nominated && self.allocate.start_nominee(round, &job));
        // A nominee takes the room that was made for another only if it has lost its own.
        if !has_started && is_nominated && self.preempt.preempt(round, &job) {
            return Next::Members;
        }
        if has_started || self.allocate.start_gang(round, id, &job) {
            round.gangs[id].has_started = true;
            if is_new || pods_to_come::is_owed_room(round, id) {
                pods_to_come::keep_room(round, &mut self.preempt, id, &job, |round, task| {
                    may_serve(round, task, self.serves_deferred)
                });
            }
            Next::Members
        } else if may_search && !is_nominated && self.preempt.preempt(round, &job) {
            Next::Members
        } else if may_search
            && self.reserve.is_eligible(round, &job)
            && self.reserve.hold(round, &job)
        {
            Next::Done
        } else {
            Next::Retry
        }
    }
}

fn may_serve(round: &Round<'_>, task: Task, serves_deferred: bool) -> bool {
    !round.is_among(task, &round.agenda.withheld)
        && (serves_deferred || !round.is_among(task, &round.agenda.deferred))
}
