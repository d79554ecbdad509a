//! A cluster over time. Every plan made in it is judged against the rules of gangs, caps and evictions.

use std::collections::{BTreeMap, BTreeSet};

use model::*;

use crate::build::{N, P, Scene};
use crate::judge;

pub struct World {
    pub scene: Scene,
    pub policy: Policy,
    pub now: i64,
    /// Groups, budgets and succeeded pods.
    pub others: Vec<Change>,
    pub memory: Memory,
    created: usize,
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
        let (policy, others, memory) = Default::default();
        let mut world = Self { scene, policy, now: 0, others, memory, created: 0 };
        world.add(pods.into_iter().flatten());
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

    pub fn at(mut self, now: i64) -> Self {
        self.now = now;
        self
    }

    pub fn add(&mut self, pods: impl IntoIterator<Item = P>) {
        for P(pod) in pods {
            self.created += 1;
            let (uid, started) =
                (Uid(format!("{:05}", self.created).into()), pod.node.as_ref().map(|_| self.now));
            self.scene.pods.push(Pod {
                uid,
                created: pod.created + self.now,
                started: pod.started.or(started),
                is_ready: true,
                ..pod
            });
        }
    }

    pub fn cluster(&self) -> Cluster {
        let mut cluster: Cluster =
            self.scene.changes().into_iter().chain(self.others.clone()).collect();
        cluster.memory = self.memory.clone();
        cluster
    }

    #[track_caller]
    pub fn plan(&self) -> Plan {
        let plan = planner::settled_plan(&mut self.cluster(), &self.policy, self.now);
        assert_eq!(self.verdict(&plan), Ok(()), "{}", self.show(&plan));
        plan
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
        let reason = plan.reason(&self.cluster().class_of(pod), &pod.uid).unwrap();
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
                .map(|one| (&one.gang.group.name, &one.minimum, &one.closeness.required));
            let placed = plan
                .placements
                .iter()
                .filter(|one| one.pod.uid == pod.uid)
                .map(|one| format!(" -> {}", one.node));
            let doomed = plan.preemptions.iter().flat_map(|one| {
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
            let fate: String = placed
                .chain(doomed)
                .chain(pod.terminating.then(|| " terminating".into()))
                .collect();
            format!(
                "{} {:?} priority {}{} {gang:?} on {:?} {:?}{fate}",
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

    pub fn verdict(&self, plan: &Plan) -> Result<(), String> {
        let (scene, cluster) = (&self.scene, self.cluster());
        let node = |name: &Text| scene.nodes.iter().find(|node| node.name == *name);
        let mut placed: judge::Placed<'_> =
            scene.pods.iter().filter_map(|pod| Some((pod, node(pod.node.as_ref()?)?))).collect();
        let before = placed.clone();
        for Placement { pod, node: name, .. } in &plan.placements {
            let node = node(name).ok_or("no such node")?;
            if placed.iter().any(|(other, _)| other.uid == pod.uid)
                || !judge::allows(scene, &placed, pod, node)
            {
                return Err(format!("{} may not go to {name}", pod.name));
            }
            placed.push((pod, node));
            self.check_caps(&placed)?;
        }
        let is_placed = |pod: &Pod| placed.iter().any(|(other, _)| other.uid == pod.uid);
        if let Some(pod) = scene.pods.iter().find(|pod| {
            pod.node.is_none()
                && !plan.is_unfinished
                && !is_placed(pod)
                && plan.reason(&cluster.class_of(pod), &pod.uid).is_none()
        }) {
            return Err(format!("{} waits without a reason", pod.name));
        }

        let evicted: BTreeSet<_> = victims(plan).map(|pod| &pod.uid).collect();
        let touched = plan.placements.iter().map(|one| &*one.pod).chain(victims(plan));
        for member in touched.filter_map(|pod| pod.gang.as_ref()) {
            let is_in = |pod: &Pod| {
                pod.gang.as_ref().is_some_and(|other| other.gang == member.gang)
                    && !pod.terminating
                    && !evicted.contains(&pod.uid)
            };
            let members: Vec<_> = placed.iter().filter(|(pod, _)| is_in(pod)).collect();
            let gang = cluster.gangs().get(&member.gang);
            if !members.is_empty()
                && (members.len() as u32) + gang.succeeded() < gang.minimum().ok_or("no group")?
            {
                return Err(format!(
                    "gang {} is left with {}",
                    member.gang.group.name,
                    members.len()
                ));
            }
            let is_tied = |pod: &Pod| {
                pod.gang.as_ref().is_some_and(|other| other.closeness == member.closeness)
            };
            for key in member
                .closeness
                .required
                .iter()
                .filter(|_| !before.iter().any(|(pod, _)| is_in(pod)))
            {
                let domains: BTreeSet<_> = members
                    .iter()
                    .filter(|(pod, _)| is_tied(pod))
                    .map(|(_, node)| node.labels.get(key))
                    .collect();
                if domains.len() > 1 || domains.contains(&None) {
                    return Err(format!(
                        "gang {} is split over {domains:?}",
                        member.gang.group.name
                    ));
                }
            }
        }
        self.check_preemptions(plan, placed)
    }

    /// The jobs fit once the victims are gone, and would not if any one of those stayed.
    fn check_preemptions<'a>(
        &'a self,
        plan: &'a Plan,
        mut future: judge::Placed<'a>,
    ) -> Result<(), String> {
        for Preemption { job, nominees, victims, guarantor } in &plan.preemptions {
            if guarantor.is_none()
                && victims.iter().any(|(victim, _)| {
                    nominees.iter().all(|(pod, _)| pod.priority <= victim.priority)
                })
            {
                return Err(format!("{} does not outrank its victims", job.id()));
            }
        }
        let node = |name: &Text| self.scene.nodes.iter().find(|node| node.name == *name).unwrap();
        let nominees = || plan.preemptions.iter().flat_map(|one| &one.nominees);
        // Affinity and spread depend on the order of the placements, which a plan does not show.
        if nominees().any(|(pod, _)| pod.shape.follows_others()) {
            return Ok(());
        }
        future.retain(|(pod, _)| {
            !pod.terminating || pod.gone_by.is_some_and(|time| time + 300 <= self.now)
        });
        let fit_without = |gone: &dyn Fn(&Pod) -> bool| {
            let mut placed = future.clone();
            placed.retain(|(pod, _)| !gone(pod));
            nominees().all(|(pod, name)| {
                let fits = judge::allows(&self.scene, &placed, pod, node(name));
                placed.push((pod, node(name)));
                fits && self.check_caps(&placed).is_ok()
            })
        };
        let is_victim = |pod: &Pod| victims(plan).any(|victim| victim.uid == pod.uid);
        if !fit_without(&is_victim) {
            return Err("the nominated pods will not fit".into());
        }
        // Room that is held counts as taken, and one job's victims are not spared for another's
        // where rules between pods may name them.
        let is_coupled = self
            .scene
            .pods
            .iter()
            .any(|pod| pod.shape.marks().count() + pod.shape.spreads.len() > 0);
        if !plan.holds.is_empty() || (is_coupled && plan.preemptions.len() > 1) {
            return Ok(());
        }
        let gang = |pod: &Pod| pod.gang.as_ref().map(|member| member.gang.clone());
        let is_needless = |spared: &&Pod| {
            fit_without(&|pod| {
                is_victim(pod)
                    && pod.uid != spared.uid
                    && (spared.gang.is_none() || gang(pod) != gang(spared))
            })
        };
        victims(plan)
            .find(is_needless)
            .map_or(Ok(()), |pod| Err(format!("{} is evicted for nothing", pod.uid.0)))
    }

    /// The last pod takes no queue over a cap. Tests name a queue by label or by namespace.
    fn check_caps(&self, placed: &judge::Placed<'_>) -> Result<(), String> {
        let queues = &self.policy.queues;
        let lineage = |pod: &Pod| {
            let name = if let QueueName::Own(name) = &pod.queue { name } else { &pod.namespace };
            std::iter::successors(queues.iter().position(|queue| queue.name == *name), |&at| {
                queues[at].parent
            })
            .collect::<Vec<_>>()
        };
        let Some(&(last, node)) = placed.last() else { return Ok(()) };
        for at in lineage(last) {
            for quota in queues[at].quotas.iter().filter(|quota| {
                quota.counts_on(Some(node)) && last.shape.requests.get(&quota.resource) > 0
            }) {
                let counted = placed.iter().filter(|(pod, node)| {
                    lineage(pod).contains(&at) && quota.counts_on(Some(node))
                });
                let used: u64 =
                    counted.map(|(pod, _)| pod.shape.requests.get(&quota.resource)).sum();
                if quota.cap.is_some_and(|cap| used > cap) {
                    return Err(format!(
                        "queue {} uses {used} {}",
                        queues[at].name, quota.resource
                    ));
                }
            }
        }
        Ok(())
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
