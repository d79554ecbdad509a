//! Preemption: evictions that are planned together with the placement that they are for.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use model::{Job, Preemption, Quota};

use super::order::Task;
use super::{Likeness, Line};
use crate::board::Resident;
use crate::board::disruptions::STUCK_AFTER;
use crate::clearing::Search;
use crate::clearing::victims::Victims;
use crate::gang::{self, Part, Request, request, to_come, topology};
use crate::queues::{QueueId, ROOT, Tab};
use crate::round::Round;

/// In residents looked at: for the head of the line, and if that is in vain, for a stretch behind it.
const EFFORT: usize = 2_000_000;

pub struct Preemptions<'a> {
    /// How many more the rate limit allows.
    allowance: i64,
    effort: usize,
    /// How many jobs have come behind the head of the line, and the effort when their stretch began.
    latecomers: usize,
    resumed: Option<usize>,
    has_seen_leavers: bool,
    /// The nodes that waiting pods are nominated for.
    nominated: BTreeSet<usize>,
    /// Jobs for which no evictions help, with their priority and queue.
    pub hopeless: BTreeSet<(Likeness<'a>, i32, QueueId)>,
}

#[derive(PartialEq)]
pub enum Turnout {
    Seated,
    Kept,
}

impl<'a> Preemptions<'a> {
    pub fn new(round: &Round<'a>, now: i64) -> Self {
        let policy = &round.policy.preemption;
        Self {
            allowance: round.cluster.memory.preemptions_allowed(policy.per_minute, now),
            effort: 0,
            latecomers: 0,
            resumed: None,
            has_seen_leavers: false,
            nominated: round
                .cluster
                .backlog()
                .keys()
                .filter_map(|class| round.index_of(class.nominated.as_ref()?))
                .collect(),
            hopeless: BTreeSet::new(),
        }
    }
}

impl<'a> Line<'a> {
    /// Returns whether the job will fit once some pods are gone, and keeps that room if so.
    pub(super) fn preempt(&mut self, task: Task, job: &Job, request: &Request<'a>) -> bool {
        let (round, queues) = (self.board.round, self.board.queues);
        let never_preempts = |part: &Part<'_>| {
            let group = part
                .key
                .gang
                .as_ref()
                .and_then(|gang| round.cluster.gangs().group(&gang.gang.group));
            part.key.never_preempts || group.is_some_and(|group| group.never_preempts)
        };
        let is_allowed = round.policy.preemption.enabled && round.cluster.budgets().is_some();
        if !is_allowed || request.parts.iter().any(never_preempts) || self.exceeds_a_cap(request) {
            return false;
        }
        let priority = match task {
            Task::Lane(lane) => self.lane_priority(lane),
            Task::Crew(crew) => self.backlog.crews[crew].priority,
        };
        let guarantors =
            if queues.has_guarantees() { self.guarantors(request) } else { Vec::new() };
        let is_nominated = request.parts.iter().any(|part| part.key.nominated.is_some());
        let lowest = round.cluster.accounts().lowest_priority(round.policy.preemption.foreign_pods);
        let has_rights = !guarantors.is_empty() || lowest.is_some_and(|lowest| lowest < priority);
        // What other jobs' victims leave over is handed out now, or it could bring on more evictions later.
        let has_rights = has_rights || !self.plan.preemptions.is_empty();
        let may_evict =
            has_rights && self.failure(request).is_none() && !is_nominated && self.may_evict(job);
        let queue = if queues.has_guarantees() { request.queue } else { ROOT };
        let likeness = self
            .likeness(request)
            .filter(|_| may_evict)
            .map(|likeness| (likeness, priority, queue));
        let is_hopeless =
            likeness.as_ref().is_some_and(|likeness| self.preemptions.hopeless.contains(likeness));
        if is_hopeless || !(may_evict || is_nominated || self.follows_preemption(task)) {
            return false;
        }

        self.see_leavers_off();
        let (mark, effort) = (self.board.mark(), self.board.effort);
        let mut growing = std::mem::take(&mut self.growing);
        let victims = Victims {
            round,
            queues,
            growing: &growing,
            now: self.now,
            priority,
            queue: request.queue,
            guarantors,
            sheltering: self.sheltering(request, priority),
            may_evict,
            gang: request.parts.first().and_then(|part| Some(&part.key.gang.as_ref()?.gang)),
            gangs: RefCell::default(),
            ripens: Cell::new(None),
        };
        let search = Search { leavers: &victims, request };
        let clearing = self.board.with_evictions(|board| {
            let kept = is_nominated.then(|| search.as_nominated(board)).flatten();
            kept.or_else(|| search.find(board, &Vec::from_iter(0..round.nodes.len())))
        });
        let is_kept = clearing.is_some_and(|clearing| {
            self.note_reason(task, request);
            self.board
                .with_evictions(|board| search.apply(board, &clearing).then_some(()))
                .is_some()
        });
        if is_kept {
            self.record(job, request, &victims, mark);
        } else {
            self.preemptions.hopeless.extend(likeness);
            victims.ripens.get().into_iter().for_each(|time| self.wake_at(time));
        }
        self.growing.append(&mut growing);
        self.preemptions.effort += self.board.effort - effort;
        is_kept
    }

    /// Whether a task is for the extra members of a gang whose minimum waits for its victims.
    pub(super) fn follows_preemption(&self, task: Task) -> bool {
        let Task::Lane(lane) = task else { return false };
        self.backlog.entries[lane].crew.is_some_and(|crew| !self.progress[crew].has_started)
    }

    /// Serves a job that pods were evicted for, and returns whether it was seated or else keeps its
    /// room. It takes the room made for another such job only if it has lost its own.
    pub(super) fn serve_nominee(
        &mut self,
        task: Task,
        job: &Job,
        request: &Request<'a>,
    ) -> Option<Turnout> {
        let (round, mark) = (self.board.round, self.board.mark());
        if request.parts.iter().all(|part| part.key.nominated.is_none()) {
            return None;
        }
        let mut parts = request.first();
        request::hardest_first(round, &mut parts);
        let is_own = |node| request.parts.iter().any(|part| part.nominated(round) == Some(node));
        let is_anothers = |node| self.preemptions.nominated.contains(&node) && !is_own(node);
        let is_seated = self.board.attempt(|board| {
            let mut seats = |part: &Part<'a>| {
                part.nominated(round)
                    .is_some_and(|node| (0..part.pods).all(|_| board.seat(part.guest, node)))
            };
            parts.iter().all(&mut seats)
                && topology::is_kept(board, request, mark)
                && to_come::withhold_rest(board, request, mark)
        }) || self.board.attempt(|board| {
            gang::muster(board, request) && board.seats(mark).all(|(_, node)| !is_anothers(node))
        });
        if is_seated {
            self.confirm_start(mark);
            return Some(Turnout::Seated);
        }
        self.preempt(task, job, request).then_some(Turnout::Kept)
    }

    /// A later job's victims may free enough for an earlier job too, whose own can then stay.
    /// Returns whether any do.
    pub(super) fn spare_victims(&mut self) -> bool {
        if self.plan.preemptions.len() < 2 {
            return false;
        }
        let (round, cluster) = (self.board.round, self.board.round.cluster);
        let victims = self.plan.preemptions.iter().flat_map(|one| &one.victims);
        let victims = victims
            .filter_map(|(pod, node)| Some((cluster.pod(&pod.uid)?.0, round.index_of(node))));
        // The members of a gang that goes whole can only stay together.
        let mut units = BTreeMap::<_, Vec<Resident<'a>>>::new();
        for resident @ (pod, _) in victims {
            let stage = self.board.after_evictions();
            let gang = pod.gang_key().filter(|key| stage.has_lost_whole(cluster.gangs().get(key)));
            units.entry(gang.ok_or(&pod.uid)).or_default().push(resident);
        }
        let mut units: Vec<_> = units.into_values().collect();
        units.sort_by_key(|unit| (Reverse((unit[0].0.priority, unit.len())), unit[0].0.started));
        units.retain(|unit| self.board.restore(unit));
        let spared: BTreeSet<_> = units.iter().flatten().map(|(pod, _)| &pod.uid).collect();
        self.plan
            .preemptions
            .iter_mut()
            .for_each(|one| one.victims.retain(|(pod, _)| !spared.contains(&pod.uid)));
        for (pod, _) in units.iter().flatten() {
            if let Some(queue) = self.board.queues.paying_for(pod) {
                self.shares.add(queue, &pod.shape.requests);
            }
        }
        !spared.is_empty()
    }

    /// The queues of a job whose guarantee could never cover it, if a higher priority waits in another
    /// queue. Were the job to evict pods within that guarantee, the other could evict it in turn, and
    /// those pods take their room back, without end.
    fn sheltering(&self, request: &Request<'a>, priority: i32) -> Vec<QueueId> {
        let (round, queues) = (self.board.round, self.board.queues);
        let higher = self.lanes.iter().take_while(|lane| lane.key.priority.0 > priority);
        let mut rivals =
            higher.filter(|lane| lane.guest.queue != request.queue && lane.head.is_some());
        if !queues.has_guarantees() || rivals.next().is_none() {
            return Vec::new();
        }
        let (total, unused) = (request.total(), Tab::empty(queues));
        let asks = |quota: &Quota| request.asks(round, &total, quota);
        queues
            .lineage(request.queue)
            .filter(|&queue| !unused.covers(queues, queue, asks, 1))
            .collect()
    }

    /// Nothing is evicted for room that comes free anyway.
    fn see_leavers_off(&mut self) {
        if std::mem::replace(&mut self.preemptions.has_seen_leavers, true) {
            return;
        }
        let round = self.board.round;
        for (pod, node) in round.cluster.leaving() {
            let stuck = pod.gone_by.map(|time| time.saturating_add(STUCK_AFTER));
            if stuck.is_none_or(|time| time > self.now) {
                stuck.into_iter().for_each(|time| self.wake_at(time));
                self.board.with_evictions(|board| {
                    board.vacate((pod, round.index_of(node)));
                    Some(())
                });
            }
        }
    }

    fn may_evict(&mut self, job: &Job) -> bool {
        let memory = &self.board.round.cluster.memory;
        let rest =
            (!memory.preemptors.is_empty()).then(|| memory.preemptors.get(&job.id())).flatten();
        let retry = match rest.map(|preemptor| preemptor.rests_until.unwrap_or(self.now + 1)) {
            Some(time) if time > self.now => time,
            _ if self.preemptions.allowance == 0 => self.now + 1,
            _ if self.preemptions.effort < EFFORT => return true,
            _ => return self.is_in_stretch(),
        };
        self.wake_at(retry);
        false
    }

    /// Jobs that no eviction helps would use up the effort of every round. So the jobs behind them
    /// are searched for too, a stretch in each round.
    fn is_in_stretch(&mut self) -> bool {
        let has_evicted = self.plan.preemptions.iter().any(|one| !one.victims.is_empty());
        let (own, start) = (&mut self.preemptions, self.board.round.cluster.memory.searched);
        if has_evicted && own.resumed.is_none() {
            self.wake_at(self.now + 1);
            return false;
        }
        own.latecomers += 1;
        if own.latecomers <= start {
            return false;
        }
        if own.effort < *own.resumed.get_or_insert(own.effort) + EFFORT {
            return true;
        }
        if self.plan.searched == 0 {
            // Jobs that evict leave the line, so others move up into this stretch.
            self.plan.searched = if has_evicted { start } else { own.latecomers - 1 };
        }
        self.wake_at(self.now + 1);
        false
    }

    fn record(&mut self, job: &Job, request: &Request<'a>, rules: &Victims<'_, 'a>, mark: usize) {
        let (round, queues) = (self.board.round, self.board.queues);
        let mut preemption = Preemption {
            job: job.clone(),
            guarantor: None,
            nominees: Vec::new(),
            victims: Vec::new(),
        };
        for (pod, _) in self.board.vacated(mark).collect::<Vec<_>>() {
            if let Some(queue) = queues.paying_for(pod) {
                self.shares.subtract(queue, &pod.shape.requests);
                self.order.refresh(queue, &self.shares);
            }
            if let Some(queue) = rules.guarantor(pod).filter(|_| !rules.is_outranked(pod)) {
                preemption.guarantor = Some(queues.all[queue].name.clone());
            }
            let node = round.cluster.pod(&pod.uid).and_then(|(_, standing)| standing.node());
            preemption.victims.extend(node.map(|node| (pod.clone(), node.clone())));
        }
        for (guest, node) in self.board.seats(mark).collect::<Vec<_>>() {
            let Some(pod) = self.lanes[guest.lane].advance() else { continue };
            preemption.nominees.push((pod.clone(), round.nodes[node].0.name.clone()));
            if let Some(crew) = self.backlog.entries[guest.lane].crew {
                self.progress[crew].add(pod, self.lanes[guest.lane].closeness, node);
                self.growing.insert(self.backlog.crews[crew].gang.key);
            }
        }
        self.shares.add(request.queue, &request.total());
        self.preemptions.allowance -= i64::from(!preemption.victims.is_empty());
        self.plan.preemptions.push(preemption);
    }
}
