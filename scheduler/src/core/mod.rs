//! The scheduler without its I/O: inputs go in, commands come out, and it is told the time.
//!
//! The [`Core`] is the one owner of the cluster's state. A driver repeats this:
//!
//! 1. [`Core::handle`] for each input that has come.
//! 2. [`Core::step`], for the binds and deletions that are due.
//! 3. If [`Core::is_round_due`]: [`Core::round`], then 1 and 2 again, since the cluster has moved on meanwhile.
//! 4. [`Core::report`], for the conditions, events and phases. These never delay a bind.
//! 5. Wait for an input, or until [`Core::next_wake`].
//!
//! It carries out each of [`Core::take_commands`], and answers with the matching [`Input`].

pub mod binder;
mod failure;
mod gangs;
#[cfg(test)]
mod harness;
pub mod health;
mod measurement;
mod planning;
mod pod_groups;
pub mod reporter;
pub mod subject;
#[cfg(test)]
mod tests;
mod time;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use binder::{Binder, Call, Reply};
pub use failure::Failure;
use gangs::GangController;
use health::{Health, History, Record};
pub use measurement::Measurement;
use model::{
    Change, Cluster, Effect, Memory, Notice, Plan, Pod, Policy, Preemption, QueueStanding,
    Standing, Text,
};
use planning::Planning;
pub use planning::round_phases;
pub use pod_groups::PhaseWrite;
use pod_groups::PodGroups;
use reporter::{Report, Reporter, Sources};
use subject::Subject;
pub use time::Time;
use tracing::{debug, info, warn};

/// What a driver tells the core.
pub enum Input {
    /// From the watches.
    Changes(Vec<Change>),
    Policy(Policy),
    /// What an earlier process stored.
    Memory(Memory),
    NodeHistory(BTreeMap<Text, Record>),
    BinderReply(Call, Reply),
    Deleted(Deletion, Result<(), Failure>),
    Reported(Report, Result<(), Failure>),
    PhaseWritten(PhaseWrite, Result<(), Failure>),
}

/// What the core asks of a driver. All but a measurement get an answer.
#[derive(Debug)]
pub enum Command {
    Binder(Call),
    Delete(Deletion),
    Report(Report),
    WritePhase(PhaseWrite),
    Measure(Measurement),
}

/// A pod that is preempted, or released with its gang.
#[derive(Debug)]
pub struct Deletion {
    pub pod: Arc<Pod>,
    /// Why it is deleted.
    pub notice: Notice,
}

pub struct Core {
    policy: Policy,
    cluster: Cluster,
    /// Of the changes since the last step.
    effect: Effect,
    planning: Planning,
    binder: Binder,
    gangs: GangController,
    health: Health,
    /// `None` if nobody reads what they would write.
    reporters: Option<Reporters>,
    commands: Vec<Command>,
}

struct Reporters {
    pods: Reporter,
    pod_groups: PodGroups,
}

impl Core {
    pub fn new(policy: Policy, history: Arc<History>) -> Self {
        let reporters = Reporters { pods: Reporter::new(), pod_groups: PodGroups::default() };
        Self { reporters: Some(reporters), health: Health::new(history), ..Self::silent(policy) }
    }

    /// A core that spends nothing on conditions, events and the phases of PodGroups.
    pub fn silent(policy: Policy) -> Self {
        Self {
            policy,
            cluster: Cluster::default(),
            effect: Effect::default(),
            planning: Planning::default(),
            binder: Binder::default(),
            gangs: GangController::default(),
            health: Health::new(Arc::default()),
            reporters: None,
            commands: Vec::new(),
        }
    }

    /// Keeps the state up to date before this core schedules, and draws no conclusions.
    pub fn follow(&mut self, change: Change) {
        let uid = change.pod().cloned();
        self.binder.observe(&self.cluster, &change);
        self.cluster.apply(change, &mut Effect::default());
        uid.inspect(|uid| self.planning.observe_pod(&self.cluster, uid));
    }

    pub fn handle(&mut self, input: Input, now: Time) {
        match input {
            Input::Changes(changes) => {
                changes.into_iter().for_each(|change| self.apply(change, now))
            }
            Input::Policy(policy) => self.reconfigure(policy),
            Input::Memory(stored) => {
                self.cluster.memory.absorb(stored);
                self.gangs.reconcile_all(&mut self.cluster, now.second);
                self.planning.measure_queues(&self.cluster, &self.policy);
                self.planning.outdate();
            }
            Input::NodeHistory(records) => self.health.restore(&self.cluster, records, now.wall),
            Input::BinderReply(call, reply) => self.on_binder_reply(&call, reply, now),
            Input::Deleted(deletion, result) => self.on_deleted(deletion, result, now),
            Input::Reported(report, result) => {
                let attempt = self.reporter().and_then(|pods| pods.on_reply(report, result, now));
                self.measure(attempt);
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
        while let Some(call) = self.binder.next_call(&mut self.cluster, now.instant) {
            if let (Call::Bind(..), Some(reporter)) = (&call, self.reporter()) {
                reporter.on_bind(now.instant);
            }
            self.commands.push(Command::Binder(call));
        }
        self.review(now);
        self.check_gangs(now);
    }

    /// Whether to run a round now. It is up to date after a step.
    pub fn is_round_due(&self, now: Time) -> bool {
        self.next_round(now).is_some_and(|time| time <= now.instant)
    }

    /// Calls for a round that takes nothing over from the last.
    pub fn outdate_plan(&mut self) {
        self.planning.outdate();
    }

    /// Plans, and queues the plan's binds for the next step. The clock tells how long that takes.
    pub fn round(&mut self, clock: &dyn Fn() -> Time) {
        let interrupted = self.binder.take_interrupted();
        let decisions = self.planning.round(&mut self.cluster, &self.policy, &interrupted, clock);
        let now = clock();
        for placement in decisions.placements {
            self.health.placed(&self.cluster, &placement, now.wall);
            self.binder.push(&self.cluster, placement);
        }
        // A victim whose bind has not been sent just loses its place. The others can be deleted
        // once they are bound.
        for uid in &decisions.unbound_victims {
            self.binder.forfeit(&mut self.cluster, uid);
        }
        decisions.evictions.into_iter().for_each(|preemption| self.evict(preemption));
        if let Some(Reporters { pods, pod_groups }) = &mut self.reporters {
            pods.plan_is_current();
            decisions.renominated.iter().for_each(|uid| pods.touch(uid));
            pod_groups.planned(decisions.admitted);
        }
        self.measure(decisions.measurements);
        // Under a stream of changes, this is the only moment at which the plan is current.
        self.check_gangs(now);
    }

    /// Commands the conditions, events and phases that there is room for.
    pub fn report(&mut self, now: Time) {
        let Some(Reporters { pods, pod_groups }) = &mut self.reporters else { return };
        let new_reasons = self.planning.explain();
        let sources =
            Sources { cluster: &self.cluster, binder: &self.binder, planning: &self.planning };
        pods.on_new_reasons(sources, new_reasons, now.instant);
        if self.planning.is_current() {
            pods.plan_is_current();
        }
        while let Some(report) = pods.next_report(sources, now.instant) {
            self.commands.push(Command::Report(report));
        }
        let is_binding = self.binder.queued() > 0;
        while let Some(write) =
            pod_groups.next_write(&self.cluster, &self.policy, is_binding, now.instant)
        {
            self.commands.push(Command::WritePhase(write));
        }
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
            self.next_deadline().map(|second| now.instant_of_second(second)),
            self.binder.next_timer(),
            self.health.next_change().map(|time| now.instant_of(time)),
            reporters.and_then(|all| all.pods.next_wake(self.binder.queued() > 0, now.instant)),
            reporters.and_then(|all| all.pod_groups.next_wake()),
        ];
        wakes.into_iter().flatten().fold(now.instant + Time::LONGEST_WAIT, Instant::min)
    }

    /// The second at which time alone could change the plan, or a gang's time is up.
    pub fn next_deadline(&self) -> Option<i64> {
        let check = self.gangs.next_check().filter(|_| self.planning.is_current());
        self.planning.next_wake().into_iter().chain(check).min()
    }

    /// In place of a step while stopping: commands only the binds of gangs that have begun to bind.
    pub fn finish_gangs(&mut self, now: Time) {
        while let Some(call) = self.binder.next_urgent(&mut self.cluster, now.instant) {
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

    /// Brings the queues' recent usage and their [standings](Core::standings) up to date. It takes a
    /// pass over the backlog.
    pub fn measure_queues(&mut self, now: Time) {
        self.age_usage(now);
        self.planning.measure_queues(&self.cluster, &self.policy);
    }

    /// Brings the recent usage in the cluster's memory up to date.
    pub fn age_usage(&mut self, now: Time) {
        self.planning.age_usage(&mut self.cluster, &self.policy, now.second);
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn binder(&self) -> &Binder {
        &self.binder
    }

    /// What the last round left waiting, and the room that it holds.
    pub fn last_plan(&self) -> &Plan {
        self.planning.last_plan()
    }

    pub fn standings(&self) -> &[QueueStanding] {
        self.planning.standings()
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
        self.health.observe(&self.cluster, &change, now.wall);
        self.gangs.observe(&self.cluster, &change);
        self.binder.observe(&self.cluster, &change);
        self.cluster.apply(change, &mut self.effect);
        let Some(uid) = uid else { return };
        self.planning.observe_pod(&self.cluster, &uid);
        let is_over = matches!(self.cluster.pod(&uid), None | Some((_, Standing::Bound(_))));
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
        self.binder.withdraw_unless_urgent(&mut self.cluster);
        if let Some(Reporters { pod_groups, .. }) = &mut self.reporters {
            self.cluster.gangs().pod_groups().for_each(|(key, _)| pod_groups.touch(key));
        }
        self.gangs.check_soon();
        self.planning.outdate();
    }

    /// Lets the parts catch up with each other and the cluster.
    fn review(&mut self, now: Time) {
        let shunned = self.health.take_newly_shunned();
        if !shunned.is_empty() {
            self.binder.withdraw(&mut self.cluster, |pod, node| {
                shunned.iter().any(|(job, other)| other == node && pod.job() == Some(job))
            });
        }
        let mut effect = std::mem::take(&mut self.effect);
        self.binder.review(&mut self.cluster, &self.policy, &effect, now.instant);
        for uid in &self.binder.take_released() {
            self.health.left(uid);
            self.reporter().into_iter().for_each(|reporter| reporter.touch(uid));
            effect.gangs.extend(self.cluster.pod(uid).and_then(|(pod, _)| pod.gang_key().cloned()));
            self.planning.outdate();
        }
        for key in &effect.gangs {
            self.gangs.reconcile(&mut self.cluster, key, now.second);
            self.pod_groups().into_iter().for_each(|pod_groups| pod_groups.touch(key));
        }
        if self.health.update(&mut self.cluster, now.wall) {
            self.planning.outdate();
        }
        for (subject, notice) in self.health.take_notices() {
            self.tell(subject, notice, now);
        }
        let measurements = self.health.take_measurements();
        self.measure(measurements);
        self.planning.update(effect, now);
    }

    fn next_round(&self, now: Time) -> Option<Instant> {
        self.planning.next_round(self.binder.queued() > 0, now.instant)
    }

    fn on_binder_reply(&mut self, call: &Call, reply: Reply, now: Time) {
        let pod = call.pod();
        match (&reply, call) {
            (Reply::Bound, Call::Bind(_, node, _)) => {
                debug!(namespace = %pod.namespace, pod = %pod.name, %node, "bound");
                let seconds = (now.wall.as_duration().as_secs_f64() - pod.created as f64).max(0.0);
                self.measure([
                    Measurement::attempt(pod, "scheduled"),
                    Measurement::Waited { seconds },
                ]);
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
        if reply != Reply::Bound && self.cluster.pod(&pod.uid).is_some() {
            self.reporter().into_iter().for_each(|reporter| reporter.touch(&pod.uid));
        }
        if let Some(change) = self.binder.on_reply(&mut self.cluster, &pod.uid, reply, now.instant)
        {
            self.apply(change, now);
        }
    }

    fn evict(&mut self, Preemption { job, guarantor, victims, .. }: Preemption) {
        let (kind, namespace, name) = job.title();
        info!(kind, %namespace, %name, victims = victims.len(), "preempting");
        let cause = if guarantor.is_some() { "guarantee" } else { "priority" };
        self.measure([Measurement::Preemption { cause, victims: victims.len() }]);
        for (pod, node) in victims {
            let notice = Notice::Preempted { by: job.clone(), guarantor: guarantor.clone(), node };
            self.commands.push(Command::Delete(Deletion { pod, notice }));
        }
    }

    /// A pod whose deletion failed counts as staying again.
    fn on_deleted(
        &mut self,
        Deletion { pod, notice }: Deletion,
        result: Result<(), Failure>,
        now: Time,
    ) {
        self.measure([Measurement::Deletion {
            outcome: if result.is_ok() { "deleted" } else { "failed" },
        }]);
        let Err(failure) = result else { return self.tell(Subject::pod(&pod), notice, now) };
        warn!(namespace = %pod.namespace, pod = %pod.name, %failure, "cannot delete");
        self.cluster.set_doomed(&pod.uid, false);
        self.effect.gangs.extend(pod.gang_key().cloned());
        self.planning.outdate();
    }

    /// Reports or releases the gangs whose time is up, once a round has mended what it could.
    fn check_gangs(&mut self, now: Time) {
        if !self.planning.is_current()
            || self.gangs.next_check().is_none_or(|time| time > now.second)
        {
            return;
        }
        let verdicts = self.gangs.check_timeouts(&mut self.cluster, &self.policy, now.second);
        for key in &verdicts.reported {
            warn!(namespace = %key.group.namespace, gang = %key.group.name, "a gang cannot be mended");
            self.pod_groups().into_iter().for_each(|pod_groups| pod_groups.touch(key));
        }
        for (pod, notice) in verdicts.notices {
            self.tell(Subject::pod(&pod), notice, now);
        }
        if let Some((pod, Notice::GangReleased { gang, .. })) = verdicts.releases.first() {
            warn!(namespace = %pod.namespace, %gang, pods = verdicts.releases.len(), "releasing a gang");
            self.measure([Measurement::GangReleased]);
            self.planning.outdate();
        }
        for (pod, notice) in verdicts.releases {
            self.effect.gangs.extend(pod.gang_key().cloned());
            self.cluster.set_doomed(&pod.uid, true);
            self.commands.push(Command::Delete(Deletion { pod, notice }));
        }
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
