//! A cluster over time. Every plan made in it must pass the `verdict`.

use std::collections::BTreeMap;

use cache::Cache;
use model::*;

use crate::build::{N, P, Scene, reason_of};
use crate::live::Live;

pub struct World {
    pub scene: Scene,
    pub policy: Policy,
    pub now: i64,
    /// Groups, budgets and succeeded pods.
    pub others: Vec<Change>,
    pub memory: Memory,
    /// How many pods it has had, which numbers the next.
    pub created: usize,
}

pub fn queue(name: &str, quotas: impl IntoIterator<Item = Quota>) -> Queue {
    Queue {
        name: name.into(),
        weight: 1.0,
        quotas: quotas.into_iter().collect(),
        ..Queue::default()
    }
}

pub fn cap(resource: &str, cap: u64) -> Quota {
    Quota { resource: resource.into(), cap: Some(cap), ..Quota::default() }
}

pub fn guarantee(resource: &str, guarantee: u64) -> Quota {
    Quota { resource: resource.into(), guarantee, ..Quota::default() }
}

impl World {
    /// At time 0. Among pods of one second, the name and then the order decide who is older.
    pub fn new(nodes: impl IntoIterator<Item = N>, pods: impl IntoIterator<Item = Vec<P>>) -> Self {
        let scene = Scene::new(nodes, []);
        let (others, memory) = Default::default();
        // Most scenarios need to know when a hold starts.
        let holds = HoldPolicy { after: Some(30), ..HoldPolicy::default() };
        let policy = Policy { holds, ..Policy::default() };
        let mut world = Self { scene, policy, now: 0, others, memory, created: 0 };
        world.add(pods.into_iter().flatten());
        world
    }

    /// What a cache holds, for the judge. Assumed pods count as bound, and back-offs as part of their nodes.
    pub fn seen_in(cache: &Cache, policy: &Policy, now: i64) -> Self {
        let nodes = cache.nodes().map(|(node, state)| {
            let is_excluded = state
                .backoff
                .exclusions
                .iter()
                .any(|one| one.concern == Concern::AllPods && one.probe == Probe::NotYet);
            let allocatable = node.allocatable.minus(&state.backoff.hidden);
            N(Node {
                allocatable,
                unschedulable: node.unschedulable || is_excluded,
                ..node.clone()
            })
        });
        let mut world = Self { policy: policy.clone(), now, ..Self::new(nodes, []) };
        let pods = cache.pods().filter_map(|pod| cache.pod(&pod.uid));
        world.scene.pods.extend(
            pods.map(|(pod, state)| Pod { node: state.node().cloned(), ..Pod::clone(pod) }),
        );
        world.scene.pods.sort_by(|a, b| a.uid.cmp(&b.uid));
        world
    }

    pub fn queues(mut self, queues: impl IntoIterator<Item = Queue>) -> Self {
        self.policy.queues = queues.into_iter().collect();
        self
    }

    pub fn group(mut self, name: &str, group: Group) -> Self {
        let key = GroupKey { kind: GroupKind::Volcano, namespace: "ns".into(), name: name.into() };
        self.others.push(Change::Group(key, Some(Box::new(group))));
        self
    }

    /// Adds the Job of the pods with a name.
    pub fn job(mut self, name: &str, retries: Retries) -> Self {
        let key = GroupKey { kind: GroupKind::Job, namespace: "ns".into(), name: name.into() };
        self.others.push(Change::Group(key, Some(Group { retries, ..Group::default() }.into())));
        self
    }

    /// Twenty such pods have ended after so many seconds.
    pub fn knowing(mut self, P(pod): P, seconds: i64) -> Self {
        (0..20).for_each(|_| self.memory.runtimes.learn(&pod, 1, seconds, 0));
        self
    }

    /// Holds start as they do by default.
    pub fn holding_when_it_pays(mut self) -> Self {
        self.policy.holds.after = None;
        self
    }

    pub fn at(mut self, now: i64) -> Self {
        self.now = now;
        self
    }

    pub fn add(&mut self, pods: impl IntoIterator<Item = P>) {
        for pod in pods {
            self.created += 1;
            self.scene.pods.push(pod.created(self.created, self.now));
        }
    }

    pub fn cache(&self) -> Cache {
        let mut cache: Cache =
            self.scene.changes().into_iter().chain(self.others.clone()).collect();
        cache.memory = self.memory.clone();
        cache
    }

    #[track_caller]
    pub fn plan(&self) -> Plan {
        let plan = planner::plan(&self.cache(), &self.policy, self.now);
        assert_eq!(self.verdict(&plan), Ok(()), "{}", self.show(&plan));
        plan
    }

    /// When a new planner wants its next round, once it has done all that it can do now.
    #[track_caller]
    pub fn next_wake(&self) -> Option<i64> {
        let mut live = Live::new(self);
        live.settle();
        live.planner.next_wake()
    }

    /// Binds the placements, and has the victims terminate.
    pub fn enact(&mut self, plan: &Plan) {
        let nominees: BTreeMap<_, _> = plan
            .preemptions
            .iter()
            .flat_map(|one| &one.nominees)
            .map(|(pod, node)| (&pod.uid, node))
            .collect();
        for pod in &mut self.scene.pods {
            pod.nominated = nominees.get(&pod.uid).copied().cloned();
            pod.terminating |= victims(plan).any(|victim| victim.uid == pod.uid);
            if let Some(placement) = plan.placements.iter().find(|one| one.pod.uid == pod.uid) {
                (pod.node, pod.started) = (Some(placement.node.clone()), Some(self.now));
            }
        }
        self.memory.holds = plan.hold_records.clone();
        self.memory.backfilled.extend(plan.backfilled.clone());
    }

    #[track_caller]
    pub fn step(&mut self) -> Plan {
        let plan = self.plan();
        self.enact(&plan);
        plan
    }

    /// Lets time pass. Pods end with their runtime, and terminating ones go. Returns those.
    pub fn wait(&mut self, seconds: i64) -> Vec<Pod> {
        self.now += seconds;
        let has_ended = |pod: &mut Pod| {
            pod.terminating
                || pod
                    .started
                    .zip(pod.runtime)
                    .is_some_and(|(start, time)| start + time <= self.now)
        };
        self.scene.pods.extract_if(.., has_ended).collect()
    }

    pub fn running(&self, name: &str) -> usize {
        self.scene
            .pods
            .iter()
            .filter(|pod| pod.name == name && pod.node.is_some() && !pod.terminating)
            .count()
    }

    /// Why the oldest waiting pod of a name waits, after the code of its condition.
    #[track_caller]
    pub fn says(&self, plan: &Plan, name: &str) -> String {
        let is_placed = |pod: &Pod| {
            pod.node.is_some() || plan.placements.iter().any(|one| one.pod.uid == pod.uid)
        };
        let pod = self.scene.pods.iter().find(|pod| pod.name == name && !is_placed(pod)).unwrap();
        let reason = reason_of(&self.cache(), plan, pod).unwrap();
        format!("{}: {reason}", reason.code())
    }

    /// For a failure's message.
    pub fn show(&self, plan: &Plan) -> String {
        let amounts = |resources: &Resources| {
            resources
                .iter()
                .map(|(name, amount)| format!(" {name:.3}={amount}"))
                .collect::<String>()
        };
        let nodes = self.scene.nodes.iter().map(|node| {
            format!("{}{} {:?}", node.name, amounts(&node.allocatable), node.labels.get("zone"))
        });
        let queues =
            self.policy.queues.iter().map(|queue| format!("{} {:?}", queue.name, queue.quotas));
        let pods = self.scene.pods.iter().map(|pod| {
            let gang = pod
                .gang
                .as_ref()
                .map(|one| (&one.gang.group.name, &one.minimum, &one.topology.required));
            let placed = plan
                .placements
                .iter()
                .filter(|one| one.pod.uid == pod.uid)
                .map(|one| format!(" -> {}", one.node));
            let preempted = plan.preemptions.iter().flat_map(|one| {
                let nominated = one
                    .nominees
                    .iter()
                    .filter(|(other, _)| other.uid == pod.uid)
                    .map(|(_, node)| format!(" nominated {node}"));
                nominated.chain(
                    one.victims
                        .iter()
                        .filter(|(other, _)| other.uid == pod.uid)
                        .map(|_| format!(" evicted by {}", one.job.id())),
                )
            });
            let outcome: String = placed
                .chain(preempted)
                .chain(pod.terminating.then(|| " terminating".into()))
                .chain(pod.is_being_evicted.then(|| " being evicted".into()))
                .collect();
            format!(
                "{} {:?} priority {}{} {gang:?} on {:?} {:?}{outcome}",
                pod.uid.0,
                pod.queue,
                pod.priority,
                amounts(&pod.shape.requests),
                pod.node,
                pod.nominated
            )
        });
        nodes.chain(queues).chain(pods).map(|line| format!("\n{line}")).collect()
    }
}

pub fn victims(plan: &Plan) -> impl Iterator<Item = &Pod> {
    plan.preemptions.iter().flat_map(|one| &one.victims).map(|(pod, _)| &**pod)
}

/// The names of the victims, sorted.
pub fn evicted(plan: &Plan) -> Vec<&str> {
    let mut names: Vec<_> = victims(plan).map(|pod| pod.name.as_str()).collect();
    names.sort();
    names
}

/// The nodes of the placed pods with this name, sorted.
pub fn nodes_of<'a>(plan: &'a Plan, name: &str) -> Vec<&'a str> {
    let mut nodes: Vec<_> = plan
        .placements
        .iter()
        .filter(|one| one.pod.name == name)
        .map(|one| one.node.as_str())
        .collect();
    nodes.sort();
    nodes
}

pub fn count(plan: &Plan, name: &str) -> usize {
    nodes_of(plan, name).len()
}
