//! Drives a scheduler in virtual time. It stands in for the API server, which answers at once, and for
//! the kubelets and controllers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use cache::Cache;
use jiff::Timestamp;
use model::QueueStatus;
use model::{
    Change, DeviceChange, GangKey, Group, GroupKey, GroupKind, Memory, Notice, Pod, Policy,
    Retries, Strategy, Text, Uid, Usage,
};
use planner::{Baseline, Method};

use super::measures::{Measures, Outcome};
use super::{Contestant, Entrant, Runtimes};
use crate::core::binder::{Call, Reply};
use crate::core::{Command, Core, Deletion, Input, Time};
use crate::observe::view::queues::is_within;

/// The most rounds at one moment of virtual time. Each eviction can call for another.
const MOST_ROUNDS_AT_ONCE: usize = 16;
/// The monotonic clock stops after a century, so that it cannot overflow.
const LONGEST_RUN: u64 = 100 * 366 * 86_400;

enum Scheduler {
    Weir(Box<Core>),
    Baseline(Box<(Cache, Baseline)>),
}

pub struct Driver {
    pub measures: Measures,
    scheduler: Scheduler,
    start: Time,
    now: Time,
    /// How long each pod really runs.
    runtimes: HashMap<Uid, i64>,
    states_runtimes: bool,
    /// When each working pod will end, by time here and by pod in `end_of`.
    ends: BTreeSet<(i64, Uid)>,
    end_of: HashMap<Uid, i64>,
    /// The bound members of gangs that are not whole yet.
    idle: BTreeMap<GangKey, Vec<Uid>>,
    /// How often each pod has been evicted.
    evictions: HashMap<Uid, u32>,
}

impl Scheduler {
    fn cache(&self) -> &Cache {
        match self {
            Self::Weir(core) => core.cache(),
            Self::Baseline(both) => &both.0,
        }
    }
}

impl Driver {
    pub fn new(setup: &[Change], contestant: &Contestant, start: i64) -> Self {
        let now = Time { instant: Instant::now(), wall: wall_clock(start), second: start };
        let (truth, states_runtimes) =
            (Cache::from_iter(setup.iter().cloned()), contestant.runtimes == Runtimes::Exact);
        let told = setup.iter().cloned().map(|change| match change {
            Change::Pod(pod) if !states_runtimes => Change::Pod(Pod { runtime: None, ..pod }),
            change => change,
        });
        let scheduler = match &contestant.entrant {
            Entrant::Weir(policy) => {
                let mut core = Core::silent(Policy::clone(policy));
                told.for_each(|change| core.follow(change));
                core.handle(Input::Memory(Memory::default()), now);
                Scheduler::Weir(Box::new(core))
            }
            &Entrant::Baseline(method) => {
                let strategy =
                    if method == Method::OneAtATime { Strategy::Spread } else { Strategy::Pack };
                let mut cache = Cache::default();
                told.for_each(|change| cache.apply(change));
                cache.take_deltas();
                let baseline =
                    Baseline::new(method, &cache, Policy { strategy, ..Policy::default() }, start);
                Scheduler::Baseline(Box::new((cache, baseline)))
            }
        };

        let end = |pod: &Pod| Some((pod.uid.clone(), truth.end_of(pod, start)?.max(start)));
        let end_of: HashMap<_, _> = truth.pods().filter_map(|pod| end(pod)).collect();
        Self {
            measures: Measures::new(&truth, start),
            scheduler,
            start: now,
            now,
            runtimes: truth
                .pods()
                .filter_map(|pod| Some((pod.uid.clone(), pod.runtime?)))
                .collect(),
            states_runtimes,
            ends: end_of.iter().map(|(uid, &end)| (end, uid.clone())).collect(),
            end_of,
            idle: BTreeMap::new(),
            evictions: HashMap::new(),
        }
    }

    pub fn cache(&self) -> &Cache {
        self.scheduler.cache()
    }

    /// When the next pod ends, or the next reservation whose nodes the waiting pods may need.
    pub fn next_end(&self) -> Option<i64> {
        let reservations = match &self.scheduler {
            Scheduler::Weir(core) if !core.cache().backlog().is_empty() => {
                &core.policy().reservations[..]
            }
            _ => &[],
        };
        let over = reservations.iter().map(|one| one.to).filter(|&to| to > self.now.second);
        self.ends.first().map(|&(end, _)| end).into_iter().chain(over).min()
    }

    /// Lets time pass until `event`, or until the core has something to do. Returns the new time.
    pub fn advance(&mut self, event: i64) -> i64 {
        let deadline =
            if let Scheduler::Weir(core) = &self.scheduler { core.next_deadline() } else { None };
        let later = self.now.second.saturating_add(1);
        let second = deadline.map_or(event, |time| time.max(later).min(event)).max(self.now.second);

        let (cache, mut idle) = (self.cache(), Usage::default());
        for (pod, _) in self.idle.values().flatten().filter_map(|uid| cache.pod(uid)) {
            idle.add(&pod.shape.requests);
        }
        let mut queues = match &mut self.scheduler {
            _ if !self.measures.takes_sample(second) => Vec::new(),
            Scheduler::Weir(core) => {
                core.measure_queues(self.now);
                core.queue_statuses().to_vec()
            }
            Scheduler::Baseline(both) => both.1.queue_statuses(&both.0),
        };
        self.discount_idle_members(&mut queues);
        self.measures.pass(self.scheduler.cache(), &queues, &idle, second);

        let elapsed = Duration::from_secs(second.abs_diff(self.start.second).min(LONGEST_RUN));
        self.now = Time { instant: self.start.instant + elapsed, wall: wall_clock(second), second };
        second
    }

    /// Takes in the pods that arrive now, ends those whose time is up, and schedules until nothing moves.
    pub fn schedule<'a>(&mut self, arrivals: impl Iterator<Item = &'a Pod>) {
        for pod in arrivals {
            self.runtimes.extend(pod.runtime.map(|seconds| (pod.uid.clone(), seconds)));
            self.apply(Change::Pod(Pod {
                runtime: pod.runtime.filter(|_| self.states_runtimes),
                ..pod.clone()
            }));
            self.measures
                .arrive(self.scheduler.cache().pod(&pod.uid).map_or(pod, |(counted, _)| counted));
        }
        self.finish_due();
        self.run_core();
        while let Scheduler::Baseline(both) = &mut self.scheduler {
            let ((cache, baseline), now) = (&mut **both, self.now.second);
            let deltas = cache.take_deltas();
            baseline.update(cache, &deltas, now);
            let placements = baseline.place(cache, now);
            if placements.is_empty() {
                break;
            }
            placements
                .iter()
                .filter(|one| !one.devices.is_empty())
                .for_each(|one| cache.assume(one));
            placements.iter().for_each(|placement| self.bind(&placement.pod, &placement.node));
        }
    }

    /// The core with the reasons of its waiting pods, which no measure needs. `None` for a baseline.
    pub fn explain(&mut self) -> Option<&Core> {
        let now = self.now;
        while let Scheduler::Weir(core) = &mut self.scheduler
            && core.is_explanation_due(now)
        {
            core.explain(&|| now);
            self.run_core();
        }
        let Scheduler::Weir(core) = &mut self.scheduler else { return None };
        core.measure_queues(now);
        Some(core)
    }

    /// Takes the members of incomplete gangs out of the queues' shares, as they are left out of the utilisation.
    fn discount_idle_members(&self, queues: &mut [QueueStatus]) {
        let cache = self.cache();
        let idle = self.idle.values().flatten().take_while(|_| !queues.is_empty());
        for pod in Vec::from_iter(idle.filter_map(|uid| Some(cache.pod(uid)?.0))) {
            let own = match &self.scheduler {
                Scheduler::Weir(core) => {
                    core.planner().and_then(|all| all.queue_of_pod(cache, pod))
                }
                Scheduler::Baseline(both) => both.1.queue_of_pod(cache, pod),
            };
            let own = own.unwrap_or_default().path;
            for queue in queues.iter_mut().filter(|queue| is_within(&own, &queue.path)) {
                queue.used = queue.used.minus(&pod.shape.requests);
                let part = |(name, used): (&Text, u64)| {
                    used as f64 / cache.capacity().get(name).max(1) as f64
                };
                queue.share = queue.used.iter().map(part).fold(0.0, f64::max);
            }
        }
    }

    /// Records the start forecasts for the jobs that wait now, to compare them with the real starts later.
    pub fn forecast(&mut self) {
        if let Scheduler::Weir(core) = &self.scheduler
            && !core.cache().backlog().is_empty()
        {
            let forecasts = planner::forecast(core.cache(), core.policy(), self.now.second);
            self.measures.jobs.forecast(forecasts, self.now.second);
        }
    }

    pub fn finish(self, name: String, pods: usize) -> Outcome {
        self.measures.finish(name, pods, self.scheduler.cache())
    }

    fn run_core(&mut self) {
        let (now, mut rounds) = (self.now, 0);
        while let Scheduler::Weir(core) = &mut self.scheduler {
            core.step(now);
            let commands = core.take_commands();
            if commands
                .iter()
                .any(|command| matches!(command, Command::Binder(_) | Command::Delete(_)))
            {
                commands.into_iter().for_each(|command| self.answer(command));
            } else if rounds < MOST_ROUNDS_AT_ONCE && core.is_round_due(now) {
                core.round(&|| now);
                // Rounds that run out of budget do not count: each resumes where the last stopped, so they cannot go on
                // for ever.
                rounds += usize::from(!core.is_round_unfinished());
            } else {
                if core.policy().usage_half_life.is_some() {
                    core.measure_queues(now);
                }
                break;
            }
        }
    }

    fn answer(&mut self, command: Command) {
        let answer = match command {
            Command::Binder(call) => {
                let reply = self.reply_to(&call);
                Input::BinderReply(call, reply)
            }
            Command::Delete(deletion) => {
                self.delete(&deletion);
                Input::Deleted(deletion, Ok(()))
            }
            Command::Report(_)
            | Command::WritePhase(_)
            | Command::RequestNodes(_)
            | Command::ReleaseClaim(_)
            | Command::Measure(_) => return,
        };
        if let Scheduler::Weir(core) = &mut self.scheduler {
            core.handle(answer, self.now);
        }
    }

    fn reply_to(&mut self, call: &Call) -> Reply {
        let cache = self.cache();
        match call {
            // Volumes and claims take no time either, so a pod that asks for them is bound there and then.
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

    /// Applies a change. As the claim controller does, this frees the stored allocations of a pod that ends. The
    /// allocations that a plan makes are never stored here, and end with their pods.
    fn apply(&mut self, change: Change) {
        let ending = change.pod().filter(|_| !matches!(change, Change::Pod(_)));
        let (cache, mut changes) = (self.cache(), Vec::new());
        if let Some((pod, _)) = ending.and_then(|uid| cache.pod(uid)) {
            for (key, claim) in
                pod.claim_keys().filter_map(|key| Some((key, cache.devices().claims.get(key)?)))
            {
                let mut claim = claim.clone();
                claim.release(&pod.uid);
                changes.push(Change::Device(key.clone(), DeviceChange::Claim(Some(claim))));
            }
        }
        changes.insert(0, change);
        match &mut self.scheduler {
            Scheduler::Weir(core) => core.handle(Input::Changes(changes), self.now),
            Scheduler::Baseline(both) => {
                changes.into_iter().for_each(|change| both.0.apply(change))
            }
        }
    }

    fn finish_due(&mut self) {
        while self.ends.first().is_some_and(|&(end, _)| end <= self.now.second)
            && let Some((_, uid)) = self.ends.pop_first()
        {
            self.end_of.remove(&uid);
            match self.cache().pod(&uid).map(|(pod, _)| Pod::clone(pod)) {
                Some(pod @ Pod { gang: Some(_), .. }) => {
                    self.apply(Change::PodSucceeded(Pod { ended: Some(self.now.second), ..pod }))
                }
                _ => self.apply(Change::PodGone(uid)),
            }
        }
    }

    /// Deletes a pod. An evicted one is replaced, unless that was one eviction too many for its Job.
    fn delete(&mut self, Deletion { pod, notice }: &Deletion) {
        if self.cache().pod(&pod.uid).is_none() {
            return;
        }
        self.remove(pod);
        if matches!(notice, Notice::RuntimeLimitReached { .. }) {
            return self.measures.time_out();
        }
        self.measures.evict(pod, notice, self.now.second);
        if self.count_failure(pod) {
            return self.apply(Change::Pod(Pod { is_being_evicted: false, ..pod.replacement() }));
        }
        self.measures.fail_job();
        let siblings = self.cache().pods().filter(|other| other.controller() == pod.controller());
        let mut siblings = Vec::from_iter(siblings.cloned());
        siblings.sort_by(|a, b| a.uid.cmp(&b.uid));
        siblings.iter().for_each(|sibling| self.remove(sibling));
    }

    /// Counts an eviction against the pod's Job, if it has one, and returns whether the Job goes on.
    fn count_failure(&mut self, pod: &Pod) -> bool {
        let Some((job, owner)) = self.cache().job_of(pod).cloned().zip(pod.owner.as_ref()) else {
            return true;
        };
        let evictions = self.evictions.entry(pod.uid.clone()).or_default();
        *evictions += 1;
        match job.retries {
            Retries::Unlimited => true,
            Retries::OfEachPod(retries) => *evictions <= retries,
            Retries::InAll(0) => false,
            Retries::InAll(left) => {
                let key = GroupKey {
                    kind: GroupKind::Job,
                    namespace: pod.namespace.clone(),
                    name: owner.name.clone(),
                };
                self.apply(Change::Group(
                    key,
                    Some(Box::new(Group { retries: Retries::InAll(left - 1), ..job })),
                ));
                true
            }
        }
    }

    fn remove(&mut self, pod: &Pod) {
        if let Some(end) = self.end_of.remove(&pod.uid) {
            self.ends.remove(&(end, pod.uid.clone()));
        }
        if let Some(members) = pod.gang_key().and_then(|key| self.idle.get_mut(key)) {
            members.retain(|uid| *uid != pod.uid);
        }
        self.apply(Change::PodGone(pod.uid.clone()));
    }

    fn bind(&mut self, pod: &Pod, node: &Text) {
        let now = self.now.second;
        self.apply(Change::Pod(Pod {
            node: Some(node.clone()),
            started: Some(now),
            ..pod.clone()
        }));
        let (cache, mut starting) = (self.scheduler.cache(), vec![pod.uid.clone()]);
        let gang = pod.gang_key().map(|key| cache.gangs().get(key));
        if let Some(gang) = gang {
            self.idle.entry(gang.key.clone()).or_default().append(&mut starting);
            if gang.is_whole() {
                starting = self.idle.remove(gang.key).unwrap_or_default();
            }
        }
        for pod in starting.iter().filter_map(|uid| Some(cache.pod(uid)?.0)) {
            let own = self.runtimes.get(&pod.uid).map(|seconds| now.saturating_add(*seconds));
            let end = own
                .into_iter()
                .chain(cache.deadline_of(&Pod { started: None, ..Pod::clone(pod) }, now))
                .min();
            let end = end.map(|end| end.max(now + 1));
            self.measures.start(pod, gang.and_then(|gang| gang.minimum()), now, end);
            self.ends.extend(end.map(|end| (end, pod.uid.clone())));
            self.end_of.extend(end.map(|end| (pod.uid.clone(), end)));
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
