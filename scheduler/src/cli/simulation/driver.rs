//! Drives the core in virtual time. It stands in for the API server, which answers at once, and for
//! the kubelets and controllers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use model::{Change, GangKey, Memory, Pod, Policy, Text, Uid, Usage};

use super::measures::Measures;
use crate::core::binder::{Call, Reply};
use crate::core::{Command, Core, Deletion, Input, Time};

/// How often one moment is planned, as evictions call for it.
const MOST_ROUNDS_AT_ONCE: usize = 16;
/// The monotonic clock stops after a century, so that it cannot overflow.
const LONGEST_RUN: u64 = 100 * 366 * 86_400;

#[derive(Clone, Copy, PartialEq)]
pub enum Scheduler {
    Weir,
    /// Places one pod at a time, and has the core only keep the state.
    Baseline,
}

pub struct Driver {
    pub core: Core,
    pub measures: Measures,
    policy: Policy,
    scheduler: Scheduler,
    start: Time,
    now: Time,
    /// When each pod at work will end, by time and by pod.
    ends: BTreeSet<(i64, Uid)>,
    end_of: HashMap<Uid, i64>,
    /// The bound members of gangs that are not whole yet.
    idle: BTreeMap<GangKey, Vec<Uid>>,
}

impl Driver {
    pub fn new(setup: &[Change], policy: Policy, scheduler: Scheduler, start: i64) -> Self {
        let now = Time { instant: Instant::now(), wall: wall_clock(start), second: start };
        let mut core = Core::silent(policy.clone());
        setup.iter().for_each(|change| core.follow(change.clone()));
        core.handle(Input::Memory(Memory::default()), now);
        let cache = core.cache();
        let end = |pod: &Pod| Some((pod.uid.clone(), cache.end_of(pod, start)?.max(start)));
        let end_of: HashMap<_, _> = cache.pods().filter_map(|pod| end(pod)).collect();
        let ends = end_of.iter().map(|(uid, &end)| (end, uid.clone())).collect();
        let measures = Measures::new(cache, start);
        Self {
            core,
            measures,
            policy,
            scheduler,
            start: now,
            now,
            ends,
            end_of,
            idle: BTreeMap::new(),
        }
    }

    pub fn next_end(&self) -> Option<i64> {
        self.ends.first().map(|&(end, _)| end)
    }

    /// Lets time pass until `event`, or until the core has something to do. Returns the new time.
    pub fn advance(&mut self, event: i64) -> i64 {
        let deadline = self.core.next_deadline().filter(|_| self.scheduler == Scheduler::Weir);
        let later = self.now.second.saturating_add(1);
        let second = deadline.map_or(event, |time| time.max(later).min(event)).max(self.now.second);
        let (cache, mut idle) = (self.core.cache(), Usage::default());
        for (pod, _) in self.idle.values().flatten().filter_map(|uid| cache.pod(uid)) {
            idle.add(&pod.shape.requests);
        }
        if self.measures.takes_sample(second) {
            self.core.measure_queues(self.now);
        }
        self.measures.pass(self.core.cache(), self.core.queue_statuses(), &idle, second);
        let elapsed = Duration::from_secs(second.abs_diff(self.start.second).min(LONGEST_RUN));
        self.now = Time { instant: self.start.instant + elapsed, wall: wall_clock(second), second };
        second
    }

    /// Takes in the pods that arrive now, ends those whose time is up, and schedules until nothing moves.
    pub fn schedule<'a>(&mut self, arrivals: impl Iterator<Item = &'a Pod>) {
        for pod in arrivals {
            self.measures.arrive(pod);
            self.apply(Change::Pod(pod.clone()));
        }
        self.finish_due();
        match self.scheduler {
            Scheduler::Weir => self.run_core(),
            Scheduler::Baseline => {
                for placement in planner::one_at_a_time(self.core.cache(), &self.policy) {
                    self.bind(&placement.pod, &placement.node);
                }
            }
        }
    }

    /// Works out why the pods wait, which no measure needs, and where the queues stand.
    pub fn explain(&mut self) {
        let now = self.now;
        while self.core.is_explanation_due(now) {
            self.core.explain(&|| now);
            self.run_core();
        }
        self.core.measure_queues(now);
    }

    fn run_core(&mut self) {
        let (now, mut rounds) = (self.now, 0);
        loop {
            self.core.step(now);
            if self.answer_commands() {
                continue;
            }
            if rounds == MOST_ROUNDS_AT_ONCE || !self.core.is_round_due(now) {
                break;
            }
            self.core.round(&|| now);
            // A round resumes where one that ran out of budget stopped, so those come to an end.
            rounds += usize::from(!self.core.is_round_unfinished());
        }
        if self.policy.usage_half_life.is_some() {
            self.core.measure_queues(now);
        }
    }

    /// Returns whether any command had an effect.
    fn answer_commands(&mut self) -> bool {
        let mut has_answered = false;
        for command in self.core.take_commands() {
            let answer = match command {
                Command::Binder(call) => {
                    let reply = self.reply_to(&call);
                    Input::BinderReply(call, reply)
                }
                Command::Delete(deletion) => {
                    self.replace(&deletion);
                    Input::Deleted(deletion, Ok(()))
                }
                Command::Report(_) | Command::WritePhase(_) | Command::Measure(_) => continue,
            };
            self.core.handle(answer, self.now);
            has_answered = true;
        }
        has_answered
    }

    fn reply_to(&mut self, call: &Call) -> Reply {
        let cache = self.core.cache();
        match call {
            // Volumes take no time either, so a pod that asks for them is bound there and then.
            Call::Bind { pod, .. } | Call::Prepare(pod, _) => {
                if let Some(node) = cache.pod(&pod.uid).and_then(|(_, state)| state.node()).cloned()
                {
                    self.bind(pod, &node);
                }
                Reply::Bound
            }
            Call::Read(_) => Reply::Undecided,
            Call::ReadGroup { pod, sequence, .. } => {
                let group = pod.gang_key().and_then(|key| cache.gangs().group(&key.group));
                Reply::Group(Box::new(group.cloned().unwrap_or_default()), *sequence)
            }
        }
    }

    fn apply(&mut self, change: Change) {
        match self.scheduler {
            Scheduler::Weir => self.core.handle(Input::Changes(vec![change]), self.now),
            Scheduler::Baseline => self.core.follow(change),
        }
    }

    fn finish_due(&mut self) {
        while self.next_end().is_some_and(|end| end <= self.now.second)
            && let Some((_, uid)) = self.ends.pop_first()
        {
            self.end_of.remove(&uid);
            match self.core.cache().pod(&uid).map(|(pod, _)| Pod::clone(pod)) {
                Some(pod @ Pod { gang: Some(_), .. }) => self.apply(Change::PodSucceeded(pod)),
                _ => self.apply(Change::PodGone(uid)),
            }
        }
    }

    /// Deletes a pod, and has its controller make it again.
    fn replace(&mut self, Deletion { pod, .. }: &Deletion) {
        if let Some(end) = self.end_of.remove(&pod.uid) {
            self.ends.remove(&(end, pod.uid.clone()));
        }
        if let Some(members) = pod.gang_key().and_then(|key| self.idle.get_mut(key)) {
            members.retain(|uid| *uid != pod.uid);
        }
        self.measures.evict(pod);
        self.apply(Change::PodGone(pod.uid.clone()));
        self.apply(Change::Pod(pod.replacement()));
    }

    fn bind(&mut self, pod: &Pod, node: &Text) {
        let now = self.now.second;
        self.apply(Change::Pod(Pod {
            node: Some(node.clone()),
            started: Some(now),
            ..pod.clone()
        }));
        let (cache, mut starting) = (self.core.cache(), vec![pod.uid.clone()]);
        if let Some(key) = pod.gang_key() {
            self.idle.entry(key.clone()).or_default().append(&mut starting);
            if cache.gangs().get(key).is_whole() {
                starting = self.idle.remove(key).unwrap_or_default();
            }
        }
        for pod in starting.iter().filter_map(|uid| Some(cache.pod(uid)?.0)) {
            self.measures.start(pod, now);
            if let Some(end) = cache.end_of(&Pod { started: None, ..Pod::clone(pod) }, now) {
                self.ends.insert((end.max(now + 1), pod.uid.clone()));
                self.end_of.insert(pod.uid.clone(), end.max(now + 1));
            }
        }
    }
}

fn wall_clock(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(if second < 0 {
        Timestamp::MIN
    } else {
        Timestamp::MAX
    })
}
