//! Serves the jobs of a round one at a time, in the order of guarantees, priorities and shares.
//!
//! The jobs that have room reserved are served in every round, since each round makes its reservations
//! anew. All others come from the cursors of the active size classes.

use std::collections::{BTreeMap, BTreeSet};

use model::PodSetId;

use super::admission::{find_hints, read_candidates};
use super::backfill::{self, Filler};
use super::cursor::Cursor;
use super::moves;
use super::outcome::Outcome;
use super::pace::Pace;
use super::rank::{precedence, rank};
use super::turn::{Actions, Next};
use super::victims::{note_failing_jobs, spare_victims};
use crate::collections::sorted;
use crate::index::jobs::Waiter;
use crate::index::queues::QueueId;
use crate::index::size_class::Member;
use crate::job::Task;
use crate::order::{Entry, Order, Pass, Precedence, Rank};
use crate::round::{Agenda, Round};
use crate::state::snapshot::Snapshot;
use crate::timeline::End;

/// The parts of a round whose time is measured.
pub const PHASES: [&str; 3] = ["prepare", "flow", "line"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Task(Task),
    Cursor(usize),
    Filler(usize),
}

/// How many placements and preemptions a plan has.
type Gains = (usize, usize);

struct Service<'a> {
    round: Round<'a>,
    actions: Actions<'a>,
    order: Order<'a, Item>,
    cursors: Vec<Cursor<'a>>,
    pace: Pace<'a>,
    /// The jobs that are served whatever the budget.
    reserving: BTreeSet<Task>,
    /// The items that got nothing, and might once other jobs have. Each has the round's gains at the time of its turn.
    retries: Vec<(Item, Option<Gains>)>,
    postponed: BTreeSet<Task>,
    /// The jobs and size classes that have had a turn, each with the round's [progress](Self::progress) before its
    /// first.
    served: BTreeMap<Waiter, usize>,
    has_admitted: bool,
    /// The candidates for backfill. `None` until some room is held.
    fillers: Option<Vec<Filler<'a>>>,
}

/// Runs one round. `ended` is told of each phase that it has been through.
pub fn run<'a>(
    snapshot: &'a Snapshot<'a>,
    agenda: &'a Agenda,
    ended: &mut dyn FnMut(&str),
) -> Outcome {
    let mut round = Round::new(snapshot, agenda);
    moves::keep_room(&mut round);
    let reserving = enter_reserving(&mut round);
    let cursors = Cursor::all(&mut round);
    let mut service = Service {
        actions: Actions::new(&round),
        order: Order::new(snapshot.queues),
        pace: Pace::new(&round),
        retries: reserving
            .iter()
            .map(|&task| Item::Task(task))
            .chain((0..cursors.len()).map(Item::Cursor))
            .map(|item| (item, None))
            .collect(),
        postponed: BTreeSet::new(),
        served: BTreeMap::new(),
        has_admitted: false,
        fillers: None,
        round,
        cursors,
        reserving,
    };
    ended(PHASES[0]);
    while service.sweep(ended) {}
    service.actions.serves_deferred = true;
    if !agenda.deferred.is_empty() {
        service.retry_all(ended);
    }
    // A pod that stays after all can take its queue beyond a guarantee, or keep its gang going.
    while spare_victims(&mut service.round) && service.retry_all(ended) {}
    note_failing_jobs(&mut service.round);
    let Service { round, cursors, postponed, served, pace, .. } = service;
    let outcome = Outcome::new(
        round,
        cursors,
        &postponed,
        |job| served.contains_key(&Waiter::Job(job)),
        pace.has_stopped,
    );
    ended(PHASES[2]);
    outcome
}

/// Reads the jobs that have room reserved, and those that a look-ahead supposes to have changed.
fn enter_reserving(round: &mut Round<'_>) -> BTreeSet<Task> {
    let (snapshot, mut tasks) = (round.snapshot, BTreeSet::new());
    let jobs = &snapshot.index.jobs;
    for key in snapshot.supposition.sets.keys() {
        tasks.extend(round.add(jobs.find(key), snapshot.pending(key)));
    }
    for set in &snapshot.supposition.singles {
        tasks.extend(
            round.add(None, snapshot.reader().read(vec![(PodSetId::default(), set)], None)),
        );
    }
    let holders =
        snapshot.cache.memory.holds.keys().filter_map(|name| jobs.named(snapshot.cache, name));
    tasks.extend(jobs.reserving.iter().copied().chain(holders).filter_map(|id| round.enter(id)));
    tasks
}

impl<'a> Service<'a> {
    fn gains(&self) -> Gains {
        (self.round.plan.placements.len(), self.round.plan.preemptions.len())
    }

    /// How many placements and new preemptions the plan has. Preemptions renewed from the last round do not count.
    fn progress(&self) -> usize {
        self.round.plan.placements.len() + self.actions.preempt.begun
    }

    /// Serves again every job that has got nothing so far, and returns whether any gained.
    fn retry_all(&mut self, ended: &mut dyn FnMut(&str)) -> bool {
        let before = self.gains();
        self.retries.iter_mut().for_each(|(_, gains)| *gains = None);
        while self.sweep(ended) {}
        before != self.gains()
    }

    /// Serves every job that may still gain, and returns whether any did.
    fn sweep(&mut self, ended: &mut dyn FnMut(&str)) -> bool {
        let before = self.gains();
        self.actions.allocate.reconsider();
        self.actions.preempt.reconsider();
        for (item, _) in
            Vec::from_iter(self.retries.extract_if(.., |(_, gains)| *gains != Some(before)))
        {
            self.enqueue(item, Pass::Admitted);
        }

        let mut has_served_nominees = false;
        while let Some((queue, entry)) = self.order.pop() {
            let is_nominee = entry.rank.precedence == Precedence::Nominated;
            let follows_nominees =
                std::mem::replace(&mut has_served_nominees, is_nominee) && !is_nominee;

            self.actions.may_search = self.pace.allows_searches();
            self.round.plan.work.is_cut |= !self.actions.may_search;
            match entry.item {
                item @ (Item::Task(_) | Item::Cursor(_)) if follows_nominees => {
                    self.retry_nominees();
                    self.enqueue(item, entry.pass);
                }
                item if self.fillers.is_none()
                    && entry.rank.precedence == Precedence::None
                    && !self.round.transaction.due().is_empty() =>
                {
                    self.enqueue(item, entry.pass);
                    self.enqueue_fillers();
                }
                Item::Filler(at) => {
                    if !self.has_admitted {
                        ended(PHASES[2]);
                        self.admit();
                        ended(PHASES[1]);
                    }
                    self.backfill(at, entry.rank);
                }
                item if !self.has_admitted && entry.rank.precedence == Precedence::None => {
                    self.enqueue(item, entry.pass);
                    ended(PHASES[2]);
                    self.admit();
                    ended(PHASES[1]);
                }
                // Other jobs may have used up the guarantee that this one was ranked by.
                item if entry.rank.guarantee.0 > 0
                    && self
                        .entry(item, entry.pass)
                        .is_some_and(|(_, now)| now.rank != entry.rank) =>
                {
                    self.enqueue(item, entry.pass);
                }
                Item::Task(task) => self.serve(task, entry.pass, entry.rank.precedence),
                Item::Cursor(cursor) => self.advance(cursor, entry.pass),
            }
            for queue in std::mem::take(&mut self.round.reshared).into_iter().chain([queue]) {
                self.order.refresh(queue, &self.round.shares);
            }
        }
        before != self.gains()
    }

    /// Queues the nominees that got nothing for another turn. One may need to be near a nominee that was served after
    /// it, and no other job must get its room meanwhile.
    fn retry_nominees(&mut self) {
        let (gains, round) = (Some(self.gains()), &self.round);
        let is_nominee = |item| matches!(item, Item::Task(task) if precedence(round, task) == Precedence::Nominated);
        let due = self.retries.extract_if(.., |(item, seen)| *seen != gains && is_nominee(*item));
        Vec::from_iter(due).into_iter().for_each(|(item, _)| self.enqueue(item, Pass::Admitted));
    }

    fn enqueue_fillers(&mut self) {
        let (fillers, jobs) =
            (backfill::fillers(&self.round, &self.cursors), &self.round.snapshot.index.jobs);
        for (at, filler) in fillers.iter().enumerate() {
            let Some((_, Member { age: (since, namespace, name), .. })) = jobs.member(filler.job)
            else {
                continue;
            };
            let (cursor, age) = (&self.cursors[filler.cursor], (*since, namespace, name));
            let pass = if matches!(filler.ends, End::OnDemand(_)) {
                Pass::Borrow
            } else {
                Pass::Backfill(at)
            };
            let entry = Entry { rank: cursor.rank(&self.round), pass, age, item: Item::Filler(at) };
            self.order.push(cursor.floor.key.queue, entry, &self.round.shares);
        }
        self.fillers = Some(fillers);
    }

    /// Tries one candidate for backfill. Its job is read only if the floor of its size class could start, and then gets
    /// its usual turn too.
    fn backfill(&mut self, at: usize, ranked: Rank) {
        let Some(filler) = self.fillers.as_ref().map(|fillers| fillers[at]) else { return };
        let floor = self.cursors[filler.cursor].floor.ending(filler.ends);
        if self.pace.is_pressed() || !floor.could_start(&self.round.transaction) {
            return;
        }
        self.round
            .enter(filler.job)
            .into_iter()
            .for_each(|task| self.enqueue(Item::Task(task), Pass::Admitted));
        if let Some(task) = self.round.entered[&filler.job]
            && rank(&self.round, task, Precedence::None) == ranked
        {
            self.actions.backfill(&mut self.round, task, filler);
        }
    }

    /// Runs the flow, once the jobs that go before all others have taken their room.
    fn admit(&mut self) {
        self.has_admitted = true;
        if let Some(read) = read_candidates(&mut self.round, &mut self.cursors) {
            let queued = self
                .order
                .items()
                .filter_map(|item| if let Item::Task(task) = item { Some(task) } else { None });
            let tasks = sorted(queued.chain(read.iter().copied()));
            self.actions.allocate.hints = find_hints(&mut self.round, &tasks);
            read.into_iter().for_each(|task| self.enqueue(Item::Task(task), Pass::Admitted));
        }
        self.pace = Pace::new(&self.round);
    }

    fn serve(&mut self, task: Task, pass: Pass, precedence: Precedence) {
        let id = self.round.id(task);
        let tried = id.map_or(0, |id| self.round.snapshot.index.jobs.all[id].tried);
        let is_reserving = precedence != Precedence::None
            || match task {
                Task::Set(set) => self.round.follows_preemption(task) || self.has_record(set),
                Task::Gang(_) => self.reserving.contains(&task),
            };
        if !is_reserving
            && !id.is_some_and(|id| self.must_go_on(Waiter::Job(id)))
            && self.pace.postpones(tried)
        {
            self.postponed.insert(task);
            return;
        }
        id.into_iter().for_each(|id| self.note_turn(Waiter::Job(id)));
        // Without hints, the passes would only upset the order.
        let pass = if self.actions.allocate.hints.is_empty() { Pass::LeftOut } else { pass };
        let next = self.actions.serve(&mut self.round, task, pass);
        if !is_reserving {
            self.pace.note_served(tried);
        }
        match next {
            Next::Continue(pass) => self
                .enqueue(Item::Task(task), if self.has_admitted { pass } else { Pass::Admitted }),
            Next::Members => self
                .round
                .sets_of(task)
                .for_each(|set| self.enqueue(Item::Task(Task::Set(set)), Pass::Admitted)),
            Next::Retry => self.retries.push((Item::Task(task), Some(self.gains()))),
            Next::Done => {}
        }
    }

    fn note_turn(&mut self, waiter: Waiter) {
        let progress = self.progress();
        self.served.entry(waiter).or_insert(progress);
    }

    /// Whether a job that has had a turn must get the rest of its turns despite the budget. It must unless the round
    /// has made progress since, or every round could stop at the same point.
    fn must_go_on(&self, waiter: Waiter) -> bool {
        self.served.get(&waiter) == Some(&self.progress())
    }

    /// Whether the next pod of a set has a hold, or has had one that lapsed.
    fn has_record(&self, set: usize) -> bool {
        self.round.sets[set]
            .head
            .is_some_and(|pod| self.round.snapshot.cache.memory.holds.contains_key(&pod.uid.0))
    }

    /// Gives the next job of a size class its place in the order, unless the class's floor can get nothing.
    fn advance(&mut self, id: usize, pass: Pass) {
        let class = Waiter::SizeClass(self.cursors[id].id);
        let (must_go_on, gains) = (self.must_go_on(class), self.gains());
        let (round, actions, cursor) = (&mut self.round, &mut self.actions, &mut self.cursors[id]);
        let jobs = &round.snapshot.index.jobs;
        let Some(member) = cursor.peek(round) else { return };
        if !must_go_on && self.pace.postpones(jobs.classes[cursor.id].tried) {
            cursor.is_postponed = true;
            return;
        }
        let (floor, wait) = (&cursor.floor, &mut cursor.wait);
        let may_hold = actions.may_search
            && actions.reserve.could_help(round, cursor.id, floor, member.age.0, wait);
        let goes_ahead = may_hold && (floor.key.is_gang || actions.may_go_ahead(floor.key.queue));
        let yields_to_hints =
            pass != Pass::LeftOut && !goes_ahead && !actions.allocate.hints.is_empty();
        if yields_to_hints && !self.pace.is_pressed() {
            return self.enqueue(Item::Cursor(id), Pass::LeftOut);
        }
        if !(may_hold
            || floor.could_start(&round.transaction)
            || (actions.may_search && actions.preempt.could_help(round, cursor.id, floor, wait)))
        {
            cursor.is_stuck = true;
            self.pace.note_served(jobs.classes[cursor.id].tried);
            // Under guarantees, a start can give others the right to some room.
            let may_gain = round.snapshot.queues.has_guarantees;
            self.retries.extend(may_gain.then_some((Item::Cursor(id), Some(gains))));
            return self.note_turn(class);
        }
        while let Some(member) = cursor.peek(round) {
            if !self.pace.postpones(jobs.all[member.job].tried) {
                round
                    .enter(member.job)
                    .into_iter()
                    .for_each(|task| self.enqueue(Item::Task(task), pass));
                break;
            }
            cursor.is_postponed = true;
            if self.pace.has_stopped {
                return;
            }
            cursor.skip();
        }
        self.enqueue(Item::Cursor(id), pass);
    }

    fn enqueue(&mut self, item: Item, pass: Pass) {
        let pass = if self.has_admitted && self.actions.allocate.hints.is_empty() {
            Pass::Admitted
        } else {
            pass
        };
        if let Some((queue, entry)) = self.entry(item, pass) {
            self.order.push(queue, entry, &self.round.shares);
        }
    }

    /// The queue of an item and its entry in the job order. `None` if nothing is left of the item to serve.
    fn entry(&mut self, item: Item, pass: Pass) -> Option<(QueueId, Entry<'a, Item>)> {
        let round = &self.round;
        let (queue, age, rank) = match item {
            Item::Task(task) => {
                let (queue, age) = round.place_in_order(task)?;
                (queue, age, rank(round, task, precedence(round, task)))
            }
            Item::Filler(_) => return None,
            Item::Cursor(id) => {
                let cursor = &mut self.cursors[id];
                let (since, namespace, name) = &cursor.peek(round)?.age;
                (cursor.floor.key.queue, (*since, namespace, name), cursor.rank(round))
            }
        };
        Some((queue, Entry { rank, pass, age, item }))
    }
}
