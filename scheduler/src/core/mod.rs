//! The scheduler without its I/O: inputs go in, commands come out, and it is told the time.
//!
//! The [`Core`] is the one owner of the cache. A driver repeats this:
//!
//! 1. [`Core::handle`] for each input that has come.
//! 2. [`Core::step`], for the binds and deletions that are due.
//! 3. If [`Core::is_round_due`]: [`Core::round`], then 1 and 2 again, since the cluster has moved on meanwhile.
//! 4. If [`Core::is_explanation_due`]: [`Core::explain`], for the reasons of waiting pods, then 1 and 2 again.
//! 5. [`Core::report`], for the conditions, events and phases.
//! 6. Wait for an input, or until [`Core::next_wake`].
//!
//! It carries out each of [`Core::take_commands`], and answers with the matching [`Input`].

mod accounting;
pub mod binder;
mod deletions;
mod failure;
mod gangs;
#[cfg(test)]
mod harness;
pub mod health;
#[cfg(test)]
mod lives;
mod measurement;
pub mod node_requests;
mod others;
mod overlaps;
mod planning;
mod pod_groups;
#[cfg(test)]
mod probe_tests;
mod releases;
pub mod reporter;
mod runtimes;
pub mod subject;
#[cfg(test)]
mod tests;
mod time;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use accounting::Accountant;
use binder::{Binder, Call, Reply, Write};
use cache::{Cache, Delta, PodState};
pub use deletions::Deletion;
pub use failure::Failure;
use gangs::GangController;
use health::{Health, History, Record};
pub use measurement::Measurement;
use model::{Account, Change, Ledger, Memory, Notice, Pod, Policy, QueueStatus, Text, Totals};
use node_requests::{NodeRequestWrite, NodeRequests};
use others::Others;
use planner::Planner;
pub use planning::round_phases;
use planning::{Planning, Purpose, Round};
pub use pod_groups::PhaseWrite;
use pod_groups::PodGroups;
use releases::Releases;
use reporter::{Report, Reporter, Sources};
use runtimes::RuntimeWatch;
use subject::Subject;
pub use time::Time;
use tracing::debug;

/// What a driver tells the core.
pub enum Input {
    /// Changes from the watches.
    Changes(Vec<Change>),
    Policy(Policy),
    /// The memory that an earlier process stored.
    Memory(Memory),
    NodeHistory(BTreeMap<Text, Record>),
    BinderReply(Call, Reply),
    Deleted(Deletion, Result<(), Failure>),
    Reported(Report, Result<(), Failure>),
    PhaseWritten(PhaseWrite, Result<(), Failure>),
    NodesRequested(NodeRequestWrite, Result<(), Failure>),
    ClaimReleased(Write, Result<(), Failure>),
}

/// What the core asks of a driver. All but a measurement get an answer.
#[derive(Debug)]
pub enum Command {
    Binder(Call),
    Delete(Deletion),
    Report(Report),
    WritePhase(PhaseWrite),
    RequestNodes(NodeRequestWrite),
    ReleaseClaim(Write),
    Measure(Measurement),
}

pub struct Core {
    policy: Policy,
    cache: Cache,
    planning: Planning,
    binder: Binder,
    releases: Releases,
    gangs: GangController,
    health: Health,
    runtimes: RuntimeWatch,
    /// The waits for other schedulers and controllers. `None` in a simulation, which has none, and no watches that lag.
    others: Option<Others>,
    /// The parts that write conditions, events, phases, node requests and usage. `None` in a [silent](Core::silent)
    /// core.
    reporters: Option<Reporters>,
    commands: Vec<Command>,
}

struct Reporters {
    pods: Reporter,
    pod_groups: PodGroups,
    node_requests: NodeRequests,
    accountant: Accountant,
}

impl Core {
    pub fn new(policy: Policy, history: Arc<History>) -> Self {
        let reporters = Reporters {
            pods: Reporter::new(),
            pod_groups: PodGroups::default(),
            node_requests: NodeRequests::default(),
            accountant: Accountant::default(),
        };
        Self {
            reporters: Some(reporters),
            others: Some(Others::default()),
            health: Health::new(history),
            ..Self::silent(policy)
        }
    }

    /// A core that spends nothing on conditions, events, usage and the phases of PodGroups.
    pub fn silent(policy: Policy) -> Self {
        let mut cache = Cache::default();
        cache.split_for(&policy);
        Self {
            policy,
            cache,
            planning: Planning::default(),
            binder: Binder::default(),
            releases: Releases::default(),
            gangs: GangController::default(),
            health: Health::new(Arc::default()),
            runtimes: RuntimeWatch::default(),
            reporters: None,
            others: None,
            commands: Vec::new(),
        }
    }

    /// Applies a change to the cache alone, for a replica that is still listing or standing by.
    pub fn follow(&mut self, change: Change) {
        self.cache.apply(change);
        self.cache.take_deltas();
        self.planning.restart();
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        match input {
            Input::Changes(changes) => {
                changes.into_iter().for_each(|change| self.apply(change, now))
            }
            Input::Policy(policy) => self.reconfigure(policy),
            Input::Memory(stored) => {
                self.cache.restore(stored);
                self.runtimes.touch_all(&self.cache);
                self.gangs.reconcile_all(&mut self.cache, now.second);
                self.others
                    .iter_mut()
                    .for_each(|others| others.time_all_claims(&self.cache, now.second));
                self.planning.restart();
            }
            Input::NodeHistory(records) => self.health.restore(&self.cache, records, now.wall),
            Input::BinderReply(call, reply) => self.on_binder_reply(&call, reply, now),
            Input::ClaimReleased(write, result) => self.releases.on_reply(&write, result),
            Input::Deleted(deletion, result) => self.on_deleted(deletion, result, now),
            Input::Reported(report, result) => {
                let attempt = self.reporter().and_then(|pods| pods.on_reply(report, result, now));
                self.measure(attempt);
            }
            Input::NodesRequested(write, result) => {
                if let Some(Reporters { node_requests, .. }) = &mut self.reporters {
                    node_requests.on_reply(&mut self.cache, write, result, now.second);
                }
            }
            Input::PhaseWritten(write, result) => {
                if let Some(pod_groups) = self.pod_groups() {
                    pod_groups.on_reply(write, result);
                }
            }
        }
    }

    /// Catches up with the inputs and the time, and commands the binds and deletions that are due.
    pub fn step(&mut self, now: Time) {
        self.review(now);
        while let Some(call) = self.binder.next_call(&mut self.cache, now) {
            if let (Call::Bind { .. }, Some(reporter)) = (&call, self.reporter()) {
                reporter.on_bind(now.instant);
            }
            self.commands.push(Command::Binder(call));
        }
        for uid in &self.binder.take_stalled() {
            self.reporter().into_iter().for_each(|reporter| reporter.touch(uid));
        }
        let releases = self.releases.take_writes(&self.cache, now.instant);
        self.commands.extend(releases.into_iter().map(Command::ReleaseClaim));
        self.catch_up(now);
        if self.check_runtimes(now) {
            self.catch_up(now);
        }
        if !self.planning.is_due() {
            self.check_gangs(now);
        }
    }

    /// Whether to run a round now. The answer is up to date after a step.
    pub fn is_round_due(&self, now: Time) -> bool {
        self.next_round(now).is_some_and(|time| time <= now.instant)
    }

    /// Plans, and queues the plan's binds for the next step. The clock tells how long that takes.
    pub fn round(&mut self, clock: &dyn Fn() -> Time) {
        self.run_round(Purpose::Plan, clock);
    }

    /// Whether to work out reasons now. The answer is up to date after a step.
    pub fn is_explanation_due(&self, now: Time) -> bool {
        self.next_explanation(now).is_some_and(|time| time <= now.instant)
    }

    /// A round that also spends a few milliseconds on the reasons of waiting pods.
    pub fn explain(&mut self, clock: &dyn Fn() -> Time) {
        self.run_round(Purpose::Explain, clock);
    }

    /// Commands the conditions, events and phases that there is room for.
    pub fn report(&mut self, now: Time) {
        let Some(Reporters { pods, pod_groups, node_requests, .. }) = &mut self.reporters else {
            return;
        };
        let sources = Sources { cache: &self.cache, binder: &self.binder };
        while let Some(report) = pods.next_report(sources, now.instant) {
            self.commands.push(Command::Report(report));
        }
        let is_binding = self.binder.queued() > 0;
        while let Some(write) =
            pod_groups.next_write(&self.cache, &self.policy, is_binding, now.instant)
        {
            self.commands.push(Command::WritePhase(write));
        }
        let writes = node_requests.take_writes(&self.cache, &self.policy, now.second);
        self.commands.extend(writes.into_iter().map(Command::RequestNodes));
        let dropped = pods.take_dropped();
        self.measure((dropped > 0).then_some(Measurement::EventsDropped(dropped)));
    }

    pub fn take_commands(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.commands)
    }

    /// When something will be due if no input comes, after a step and a report.
    pub fn next_wake(&self, now: Time) -> Instant {
        let reporters = self.reporters.as_ref();
        let wakes = [
            self.next_round(now),
            self.next_explanation(now),
            self.next_deadline().map(|second| now.instant_of_second(second)),
            self.binder.next_timer(),
            self.releases.next_wake(),
            self.health.next_change().map(|time| now.instant_of(time)),
            reporters.and_then(|all| all.pods.next_wake(self.binder.queued() > 0, now.instant)),
            reporters.and_then(|all| all.pod_groups.next_wake()),
        ];
        wakes.into_iter().flatten().fold(now.instant + Time::LONGEST_WAIT, Instant::min)
    }

    /// The second at which time alone could change the plan, or the time of a gang or a pod is up.
    pub fn next_deadline(&self) -> Option<i64> {
        let check = self.gangs.next_check().filter(|_| !self.planning.is_due());
        let others = self.others.as_ref().and_then(Others::next_check);
        [
            self.planning.next_wake(),
            check,
            self.gangs.next_expiry(),
            self.runtimes.next_check(),
            others,
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// In place of a step while stopping: commands only the binds of gangs that have begun to bind.
    pub fn finish_gangs(&mut self, now: Time) {
        while let Some(call) = self.binder.next_urgent(&mut self.cache, now.instant) {
            self.commands.push(Command::Binder(call));
        }
    }

    /// In place of a report while stopping: commands only events.
    pub fn finish_events(&mut self, now: Time) {
        while let Some(report) = self.reporter().and_then(|pods| pods.next_last_event(now.instant))
        {
            self.commands.push(Command::Report(report));
        }
    }

    /// Brings the queues' recent usage and their [statuses](Core::queue_statuses) up to date, after a
    /// step. It takes a pass over the backlog.
    pub fn measure_queues(&mut self, now: Time) {
        self.age_usage(now);
        self.planning.measure_queues(&self.cache, &self.policy, now.second);
    }

    /// Brings the recent usage in the cache's memory up to date.
    pub fn age_usage(&mut self, now: Time) {
        self.planning.age_usage(&mut self.cache, &self.policy, now.second);
    }

    /// What has been used since the last call, after a step.
    pub fn take_usage(&mut self, now: Time) -> Ledger {
        let take = |all: &mut Reporters| all.accountant.take(&self.cache, now.second);
        self.reporters.as_mut().map(take).unwrap_or_default()
    }

    /// The pods whose usage is being counted, after a step.
    pub fn metered_pods(&self) -> impl Iterator<Item = &(Arc<Pod>, Arc<Account>)> {
        self.reporters.iter().flat_map(|all| all.accountant.metered())
    }

    /// The planner, which exists and is up to date after a step.
    pub fn planner(&self) -> Option<&Planner> {
        self.planning.planner()
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn binder(&self) -> &Binder {
        &self.binder
    }

    /// Whether the last round ran out of budget before some jobs had their turn.
    pub fn is_round_unfinished(&self) -> bool {
        self.planning.is_unfinished()
    }

    pub fn queue_statuses(&self) -> &[QueueStatus] {
        self.planning.queue_statuses()
    }

    /// How many gangs wait to start, are under their minimum, and have started.
    pub fn gang_counts(&self) -> [usize; 3] {
        self.gangs.counts()
    }

    pub fn avoided_nodes(&self) -> usize {
        self.health.avoided_nodes()
    }

    /// The one way in for news of the cluster, whether a watch or a fresh read brings it.
    fn apply(&mut self, change: Change, now: Time) {
        let uid = change.pod().cloned();
        self.health.observe(&self.cache, &change, now.wall);
        self.gangs.observe(&self.cache, &change, now.second);
        self.binder.observe(&change);
        runtimes::learn(&mut self.cache, &change, now.second);
        match &mut self.others {
            Some(others) => others.apply(&mut self.cache, change, now.second),
            None => self.cache.apply(change),
        }
        let Some(uid) = uid else { return };
        let is_over = matches!(self.cache.pod(&uid), None | Some((_, PodState::Bound(_))));
        if is_over {
            self.binder.forget(&uid);
        }
        match self.reporter() {
            Some(reporter) if is_over => reporter.forget(&uid),
            Some(reporter) => reporter.touch(&uid),
            None => {}
        }
    }

    fn reconfigure(&mut self, policy: Policy) {
        self.policy = policy;
        // The unsent binds were planned under the old caps.
        self.binder.withdraw_unless_urgent(&mut self.cache);
        self.cache.split_for(&self.policy);
        if let Some(Reporters { pod_groups, accountant, .. }) = &mut self.reporters {
            accountant.touch_all(&self.cache);
            self.cache.gangs().pod_groups().for_each(|(key, _)| pod_groups.touch(key));
        }
        self.gangs.check_soon();
        self.runtimes.touch_all(&self.cache);
        self.planning.restart();
    }

    fn run_round(&mut self, purpose: Purpose, clock: &dyn Fn() -> Time) {
        self.catch_up(clock());
        let interrupted = self.binder.take_interrupted();
        let Round { plan, unbound_victims, measurements } =
            self.planning.round(purpose, &mut self.cache, &self.policy, &interrupted, clock);
        let now = clock();
        for placement in plan.placements {
            self.health.placed(&self.cache, &placement, now.wall);
            self.binder.push(&self.cache, placement);
        }
        // A victim whose bind has not been sent just loses its placement. The others can be deleted once they are
        // bound.
        for uid in &unbound_victims {
            self.binder.forfeit(&mut self.cache, uid);
        }
        for preemption in plan.preemptions.iter().filter(|one| !one.victims.is_empty()) {
            self.evict(preemption);
        }
        if let Some(pod_groups) = self.pod_groups() {
            pod_groups.planned(plan.admitted);
        }
        self.measure(measurements);
        self.review(now);
        // Under a stream of changes, this is the only moment at which no round is due.
        if !plan.is_unfinished {
            self.check_gangs(now);
        }
    }

    /// Lets all parts catch up with the cache and the time. The planner comes last, so that it reads
    /// the deltas of a step in one batch.
    fn catch_up(&mut self, now: Time) {
        self.review(now);
        self.planning.update(&self.cache, &self.policy, now.second);
        if let Some((all, planner)) = self.reporters.as_mut().zip(self.planning.planner()) {
            all.accountant.update(&self.cache, planner, now.second);
        }
    }

    /// Hands the cache's deltas to the parts, and then those that the parts cause in turn.
    fn review(&mut self, now: Time) {
        let shunned = self.health.take_newly_shunned();
        if !shunned.is_empty() {
            self.binder.withdraw(&mut self.cache, |pod, node| {
                shunned.iter().any(|(job, other)| other == node && pod.controller() == Some(job))
            });
        }
        self.gangs.expire(&mut self.cache, now.second);
        let mut deltas = self.cache.take_deltas();
        loop {
            for delta in &deltas {
                if let Delta::DeviceOverlap(device) = delta {
                    self.report_overlap(device, now);
                }
            }
            self.binder.review(&mut self.cache, &self.policy, &deltas, now.instant);
            for uid in &self.binder.take_released() {
                self.health.left(uid);
                self.reporter().into_iter().for_each(|reporter| reporter.touch(uid));
            }
            for key in deltas.iter().filter_map(Delta::gang).collect::<BTreeSet<_>>() {
                self.gangs.reconcile(&mut self.cache, key, now.second);
                self.pod_groups().into_iter().for_each(|pod_groups| pod_groups.touch(key));
            }
            self.health.update(&mut self.cache, now.wall);
            self.runtimes.review(&self.policy, &deltas);
            self.others
                .iter_mut()
                .for_each(|others| others.review(&mut self.cache, &deltas, now.second));
            if let Some(Reporters { pods, node_requests, accountant, .. }) = &mut self.reporters {
                accountant.review(&self.cache, &deltas);
                node_requests.review(&self.cache, &self.policy, &deltas);
                pods.review(&self.cache, &deltas, now.instant);
            }
            self.planning.observe(std::mem::replace(&mut deltas, self.cache.take_deltas()));
            if deltas.is_empty() {
                break;
            }
        }
        for (subject, notice) in self.health.take_notices() {
            self.tell(subject, notice, now);
        }
        let measurements = self.health.take_measurements();
        self.measure(measurements);
    }

    fn next_round(&self, now: Time) -> Option<Instant> {
        self.planning.next_round(self.binder.queued() > 0, now.instant)
    }

    fn next_explanation(&self, now: Time) -> Option<Instant> {
        self.planning.next_explanation(self.binder.queued() > 0, now)
    }

    fn on_binder_reply(&mut self, call: &Call, reply: Reply, now: Time) {
        let pod = call.pod();
        match (&reply, call) {
            (Reply::Bound, Call::Bind { node, follows_flow, .. }) => {
                debug!(namespace = %pod.namespace, pod = %pod.name, %node, "bound");
                let seconds = (now.wall.as_duration().as_secs_f64() - pod.created as f64).max(0.0);
                self.measure([
                    Measurement::attempt(pod, "scheduled"),
                    Measurement::Waited { seconds },
                ]);
                if let Some(totals) = self.totals(pod, now) {
                    let waited = seconds as u64;
                    totals.add(&Totals {
                        started: 1,
                        waited,
                        longest_wait: waited,
                        ..Totals::default()
                    });
                }
                self.measure(follows_flow.then_some(Measurement::FlowBind));
                if let Some(reporter) = self.reporter() {
                    let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
                    let notice = Notice::Scheduled { namespace, pod: name, node: node.clone() };
                    reporter.tell(Subject::pod(pod), notice, now);
                }
            }
            (Reply::NotBound(Failure::Refused { .. } | Failure::Unclear { .. }), _) => {
                self.measure([Measurement::attempt(pod, "error")]);
            }
            _ => {}
        }
        if reply != Reply::Bound && self.cache.pod(&pod.uid).is_some() {
            self.reporter().into_iter().for_each(|reporter| reporter.touch(&pod.uid));
        }
        if let Some(change) = self.binder.on_reply(&mut self.cache, &pod.uid, reply, now.instant) {
            self.apply(change, now);
        }
    }

    /// Today's totals of a pod's account, if usage is counted. Another scheduler's pod has no account.
    fn totals(&mut self, pod: &Pod, now: Time) -> Option<&mut Totals> {
        pod.scheduler.as_ref()?;
        // A new policy has dropped the planner, which knows the queues.
        if self.reporters.is_some() && self.planning.planner().is_none() {
            self.catch_up(now);
        }
        let accountant = &mut self.reporters.as_mut()?.accountant;
        Some(accountant.totals(&self.cache, self.planning.planner()?, pod, now.second))
    }

    fn tell(&mut self, subject: Subject, notice: Notice, now: Time) {
        if let Some(reporter) = self.reporter() {
            reporter.tell(subject, notice, now);
        }
    }

    fn measure(&mut self, measurements: impl IntoIterator<Item = Measurement>) {
        self.commands.extend(measurements.into_iter().map(Command::Measure));
    }

    fn reporter(&mut self) -> Option<&mut Reporter> {
        self.reporters.as_mut().map(|reporters| &mut reporters.pods)
    }

    fn pod_groups(&mut self) -> Option<&mut PodGroups> {
        self.reporters.as_mut().map(|reporters| &mut reporters.pod_groups)
    }
}
