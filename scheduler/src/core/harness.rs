//! A driver of the core for tests, with a small API server of its own and a clock that stands still.
//!
//! It knows the core only by its inputs, commands and public methods, so a test says nothing about
//! how a plan is made. A pod's UID is its name. A deleted pod is gone at once, and is not replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use model::{Change, Condition, Group, Memory, Node, Pod, Policy, Shape, Text, Uid};

use super::binder::{Call, Reply};
use super::reporter::Report;
use super::{Command, Core, Failure, Input, Measurement, Time};

pub const GPU: &str = "nvidia.com/gpu";
/// When each test begins, in seconds since the Unix epoch.
const START: i64 = 1_800_000_000;
/// A core that needs more waves of answers than this to come to rest is looping.
const MOST_WAVES: usize = 1000;

pub struct Harness {
    pub core: Core,
    now: Time,
    pods: BTreeMap<Text, Pod>,
    version: u64,
    unanswered: Vec<Command>,
    /// The pods whose binds get no answer for now.
    pub delayed: BTreeSet<Text>,
    /// The pods whose binds fail, and how.
    pub failing: BTreeMap<Text, Failure>,
    /// What a read of each path finds, which may be ahead of the watch.
    pub groups: BTreeMap<Text, Group>,
    /// How many rounds have run, not counting those that explain.
    pub rounds: usize,
    /// The placements of all rounds. A pod whose bind is withdrawn is counted again when it is placed again.
    pub placements: usize,
    pub flow_binds: usize,
    pub conditions_written: usize,
    pub deleted: Vec<Text>,
    /// The reason of each event, in order.
    pub events: Vec<&'static str>,
}

impl Harness {
    /// A core that has listed a cluster, and has yet to take its first step.
    pub fn new(policy: Policy, nodes: impl IntoIterator<Item = Node>) -> Self {
        let now = Time::new(Instant::now(), Timestamp::from_second(START).unwrap());
        let mut core = Core::new(policy, Arc::default());
        nodes.into_iter().for_each(|node| core.follow(Change::Node(node)));
        core.handle(Input::Memory(Memory::default()), now);
        Self {
            core,
            now,
            pods: BTreeMap::new(),
            version: 0,
            unanswered: Vec::new(),
            delayed: BTreeSet::new(),
            failing: BTreeMap::new(),
            groups: BTreeMap::new(),
            rounds: 0,
            placements: 0,
            flow_binds: 0,
            conditions_written: 0,
            deleted: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Delivers changes as one batch, and lets the core work. Its requests stay in flight.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = Change>) -> &mut Self {
        changes.into_iter().for_each(|change| self.store(change));
        self.work();
        self
    }

    /// Creates or updates pods, like [`Harness::apply`].
    pub fn add(&mut self, pods: impl IntoIterator<Item = Pod>) -> &mut Self {
        self.apply(pods.into_iter().map(Change::Pod))
    }

    /// Answers the requests in flight and lets the core work.
    pub fn answer(&mut self) {
        let requests = std::mem::take(&mut self.unanswered).into_iter();
        let (delayed, due): (_, Vec<_>) = requests.partition(|command| self.is_delayed(command));
        self.unanswered = delayed;
        due.into_iter().for_each(|command| self.carry_out(command));
        self.work();
    }

    /// Answers requests until the core has nothing to do. No time passes.
    pub fn run(&mut self) -> &mut Self {
        let is_at_rest = (0..MOST_WAVES).any(|_| {
            self.answer();
            !self.has_work()
        });
        assert!(is_at_rest, "the core does not come to rest");
        self
    }

    /// Lets time pass, and wakes the core only when it has asked for that.
    pub fn wait(&mut self, time: Duration) -> &mut Self {
        let end = self.run().now.instant + time;
        loop {
            let wake = self.core.next_wake(self.now);
            assert!(wake > self.now.instant, "the core asks for a wake and does nothing with it");
            let instant = wake.min(end);
            self.now = Time::new(instant, self.now.wall + (instant - self.now.instant));
            if wake > end {
                return self;
            }
            self.run();
        }
    }

    /// Replaces the core by a new one, which has the same objects and what the old one would have stored.
    pub fn restart(&mut self, others: impl IntoIterator<Item = Change>) -> &mut Self {
        let stored = serde_json::to_string(&self.run().core.cache().memory).unwrap();
        let nodes = self.core.cache().nodes().map(|(node, _)| Change::Node(node.clone()));
        let mut core = Core::new(self.core.policy().clone(), Arc::default());
        nodes
            .chain(self.pods.values().cloned().map(Change::Pod))
            .chain(others)
            .for_each(|change| core.follow(change));
        core.handle(Input::Memory(serde_json::from_str(&stored).unwrap()), self.now);
        self.core = core;
        self
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn second(&self) -> i64 {
        self.now.second
    }

    /// The pods that have not finished, and whose name has this prefix.
    pub fn pods(&self, prefix: &str) -> Vec<Pod> {
        self.named(prefix).cloned().collect()
    }

    pub fn node_of(&self, pod: &str) -> Option<&str> {
        self.pods.get(pod)?.node.as_deref()
    }

    /// How many pods whose name has this prefix are bound.
    pub fn bound(&self, prefix: &str) -> usize {
        self.named(prefix).filter(|pod| pod.node.is_some()).count()
    }

    /// The conditions of the pods whose name has this prefix.
    pub fn conditions(&self, prefix: &str) -> Vec<&Condition> {
        self.named(prefix).filter_map(|pod| pod.condition.as_deref()).collect()
    }

    pub fn binds_in_flight(&self) -> usize {
        let is_bind = |command: &&Command| matches!(command, Command::Binder(Call::Bind { .. }));
        self.unanswered.iter().filter(is_bind).count()
    }

    fn named(&self, prefix: &str) -> impl Iterator<Item = &Pod> {
        self.pods.values().filter(move |pod| pod.name.starts_with(prefix))
    }

    fn has_work(&self) -> bool {
        self.core.is_round_due(self.now)
            || self.core.is_explanation_due(self.now)
            || !self.unanswered.iter().all(|command| self.is_delayed(command))
    }

    fn is_delayed(&self, command: &Command) -> bool {
        matches!(command, Command::Binder(call) if self.delayed.contains(&call.pod().name))
    }

    /// One pass of a driver's loop.
    fn work(&mut self) {
        let now = self.now;
        self.core.step(now);
        if self.core.is_round_due(now) {
            self.rounds += 1;
            self.core.round(&|| now);
            self.core.step(now);
        }
        if self.core.is_explanation_due(now) {
            self.core.explain(&|| now);
            self.core.step(now);
        }
        self.core.report(now);
        for command in self.core.take_commands() {
            match command {
                Command::Measure(Measurement::Round { placed, .. }) => self.placements += placed,
                Command::Measure(Measurement::FlowBind) => self.flow_binds += 1,
                Command::Measure(_) => {}
                request => self.unanswered.push(request),
            }
        }
    }

    /// Changes the API server's objects, and has the watch show that at once.
    fn store(&mut self, mut change: Change) {
        if let Change::Pod(pod) = &mut change {
            self.version += 1;
            pod.resource_version = self.version.to_string().into();
            self.pods.insert(pod.name.clone(), pod.clone());
        } else if let Some(uid) = change.pod() {
            self.pods.remove(&uid.0);
        }
        self.core.handle(Input::Changes(vec![change]), self.now);
    }

    fn carry_out(&mut self, command: Command) {
        let answer = match command {
            Command::Binder(call) => {
                let reply = self.reply_to(&call);
                Input::BinderReply(call, reply)
            }
            Command::Delete(deletion) => {
                self.deleted.push(deletion.pod.name.clone());
                self.store(Change::PodGone(deletion.pod.uid.clone()));
                Input::Deleted(deletion, Ok(()))
            }
            Command::Report(report) => {
                let result = match &report {
                    Report::Condition { pod, condition, nominated, .. } => {
                        self.patch(pod, condition, nominated)
                    }
                    Report::Event(event) => {
                        self.events.push(event.first.1.heading()[1]);
                        Ok(())
                    }
                };
                Input::Reported(report, result)
            }
            Command::WritePhase(write) => Input::PhaseWritten(write, Ok(())),
            Command::RequestNodes(write) => Input::NodesRequested(write, Ok(())),
            Command::ReleaseClaim(write) => Input::ClaimReleased(write, Ok(())),
            Command::Measure(_) => return,
        };
        self.core.handle(answer, self.now);
    }

    fn reply_to(&mut self, call: &Call) -> Reply {
        let name = &call.pod().name;
        let unbound = self.pods.get(name).filter(|pod| pod.node.is_none()).cloned();
        match (call, unbound) {
            (Call::Bind { .. }, _) if self.failing.contains_key(name) => {
                Reply::NotBound(self.failing[name].clone())
            }
            (Call::Bind { node, .. }, Some(pod)) => {
                let (node, started) = (Some(node.clone()), Some(self.now.second));
                self.store(Change::Pod(Pod { node, started, condition: None, ..pod }));
                Reply::Bound
            }
            (Call::Bind { .. }, None) => Reply::NotBound(refusal(409)),
            (Call::Read(_), Some(_)) => Reply::Undecided,
            (Call::Read(_), None) => Reply::Decided,
            (Call::Prepare(..), _) => Reply::Prepared,
            (Call::ReadGroup { path, sequence, .. }, _) => match self.groups.get(path) {
                Some(group) => Reply::Group(Box::new(group.clone()), *sequence),
                None => Reply::NoGroup(refusal(404)),
            },
        }
    }

    fn patch(
        &mut self,
        pod: &Pod,
        condition: &Condition,
        nominated: &Option<Text>,
    ) -> Result<(), Failure> {
        let stored = self.pods.get(&pod.name).ok_or(refusal(404))?.clone();
        if stored.resource_version != pod.resource_version {
            return Err(refusal(409));
        }
        self.conditions_written += 1;
        self.store(Change::Pod(Pod {
            condition: Some(Box::new(condition.clone())),
            nominated: nominated.clone(),
            nominated_in_status: nominated.clone(),
            ..stored
        }));
        Ok(())
    }
}

pub fn refusal(code: u16) -> Failure {
    Failure::Refused { code, words: "refused".into() }
}

/// A node with 110 CPUs and as many pods. Its hostname label is its name.
pub fn node(name: &str, gpus: u64, labels: &[(&str, &str)]) -> Node {
    Node {
        name: name.into(),
        labels: labels.iter().copied().chain([(Node::HOSTNAME, name)]).collect(),
        allocatable: [("cpu", 110_000), ("pods", 110), (GPU, gpus)].into_iter().collect(),
        ..Node::default()
    }
}

/// A pending pod of weir's, with one CPU.
pub fn pod(name: &str, gpus: u64) -> Pod {
    let requests = [("cpu", 1000), ("pods", 1), (GPU, gpus)];
    let requests = requests.into_iter().filter(|&(_, amount)| amount > 0).collect();
    Pod {
        uid: Uid(name.into()),
        namespace: "default".into(),
        name: name.into(),
        created: START,
        scheduler: Some("weir".into()),
        shape: Arc::new(Shape { requests, ..Shape::default() }),
        ..Pod::default()
    }
}

/// A pod that has been running on a node since the test began.
pub fn running(name: &str, gpus: u64, node: &str) -> Pod {
    Pod { node: Some(node.into()), started: Some(START), admitted: true, ..pod(name, gpus) }
}

/// Copies of a pod, with numbers after its name.
pub fn replicas(count: usize, pod: Pod) -> impl Iterator<Item = Pod> {
    (0..count).map(move |index| {
        let name = Text::from(format!("{}-{index}", pod.name));
        Pod { uid: Uid(name.clone()), name, ..pod.clone() }
    })
}
