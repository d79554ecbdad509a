//! Seeded changes of every kind that the cache knows, made to a cluster while a planner runs on it.

use std::sync::Arc;

use cache::PodState;
use fastrand::Rng;
use model::*;

use crate::build::*;
use crate::live::Live;
use crate::properties::{APPS, pick, random_node, random_pod};
use crate::volumes::{claim, class, local_volume, stored};
use crate::world_properties::{TEAMS, random_jobs, random_world};

/// Makes a change and describes it. `None` if the cluster has nothing to make it to.
type Maker = fn(&mut Churn) -> Option<String>;

/// Each kind of change, with how often it is drawn.
pub const KINDS: [(&str, usize, Maker); 25] = [
    ("jobs arrive", 7, Churn::jobs_arrive),
    ("a PodGroup's pods arrive", 2, Churn::group_members_arrive),
    ("a member arrives", 2, Churn::member_arrives),
    ("pods with claims arrive", 2, Churn::claimants_arrive),
    ("a foreign pod arrives", 2, Churn::foreign_pod_arrives),
    ("binds succeed", 8, Churn::binds_succeed),
    ("a bind fails", 2, Churn::bind_fails),
    ("back-offs end", 2, Churn::backoffs_end),
    ("a pod ends", 8, Churn::pod_ends),
    ("a waiting pod is deleted", 3, Churn::waiting_pod_is_deleted),
    ("a pod terminates", 3, Churn::pod_terminates),
    ("leaving pods go", 4, Churn::leaving_pods_go),
    ("an eviction is refused", 1, Churn::eviction_is_refused),
    ("a pod is edited", 4, Churn::pod_is_edited),
    ("a group changes", 3, Churn::group_changes),
    ("a gang is found incomplete", 1, Churn::gang_is_found_incomplete),
    ("a node comes or goes", 2, Churn::node_comes_or_goes),
    ("a node is edited", 5, Churn::node_is_edited),
    ("a node's back-off changes", 1, Churn::node_backoff_changes),
    ("advice changes", 1, Churn::advice_changes),
    ("a namespace changes", 1, Churn::namespace_changes),
    ("storage changes", 4, Churn::storage_changes),
    ("a budget changes", 2, Churn::budget_changes),
    ("a priority class changes", 1, Churn::priority_class_changes),
    ("time passes", 7, Churn::time_passes),
];

const NODES: usize = 7;
const CLAIMS: [&str; 4] = ["ns/c0", "ns/c1", "ns/c2", "ns/c3"];
const GROUPS: [&str; 2] = ["pg0", "pg1"];
/// No more jobs arrive beyond this, because the judge's time grows with the square of it.
const MOST_WAITING: usize = 24;

pub struct Churn {
    pub live: Live,
    pub rng: Rng,
    /// Whether pods have rules between each other.
    is_coupled: bool,
    changes: usize,
}

impl Churn {
    pub fn new(seed: u64, budget: Steps) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut world = random_world(&mut rng, seed.is_multiple_of(2));
        world.policy.round_budget = budget;
        world.policy.holds.lapse_after = pick(&mut rng, &[120, 900]);
        world.policy.preemption.foreign_pods = rng.u8(..4) == 0;
        world.policy.preemption.minimum_runtime = pick(&mut rng, &[0, 0, 20]);
        world.policy.preemption.per_minute = pick(&mut rng, &[600, 600, 6]);
        world.others.push(class(rng.bool().then_some("csi")));
        // A generator of its own leaves the other draws of each seed as they are.
        let mut other = Rng::with_seed(!seed);
        world.policy.holds.after = other.bool().then_some(30);
        for queue in &mut world.policy.queues {
            queue.is_restartable = other.bool().then_some(true);
            queue.default_runtime = (other.u8(..8) == 0).then_some(90);
        }
        world.policy.reservations.extend((other.u8(..4) == 0).then(|| NodeReservation {
            nodes: Selector(vec![Requirement::equals(ZONE, "z0")]),
            from: 100,
            to: 400,
            queue: other.bool().then(|| "a".into()),
            ..NodeReservation::default()
        }));
        let is_coupled = rng.bool();
        world.add(random_jobs(&mut rng, 0, is_coupled));
        Self { live: Live::new(&world), rng, is_coupled, changes: 0 }
    }

    /// Makes one change, and returns its kind and its description.
    pub fn change(&mut self) -> (&'static str, String) {
        self.changes += 1;
        let draws: Vec<_> = KINDS.iter().flat_map(|kind| vec![kind; kind.1]).collect();
        loop {
            let (kind, _, make) = pick(&mut self.rng, &draws);
            if let Some(details) = make(self) {
                return (kind, details);
            }
        }
    }

    /// In the order of their UIDs, so that no draw depends on a hash.
    fn pods(&self, is_wanted: impl Fn(&Pod, &PodState) -> bool) -> Vec<Pod> {
        let cache = &self.live.cache;
        let all = cache.pods().filter_map(|pod| cache.pod(&pod.uid));
        let mut pods: Vec<_> = all
            .filter(|(pod, state)| is_wanted(pod, state))
            .map(|(pod, _)| Pod::clone(pod))
            .collect();
        pods.sort_by(|a, b| a.uid.cmp(&b.uid));
        pods
    }

    fn some_pod(&mut self, is_wanted: impl Fn(&Pod, &PodState) -> bool) -> Option<Pod> {
        let pods = self.pods(is_wanted);
        self.rng.choice(pods)
    }

    fn some_node(&mut self) -> Option<Node> {
        let nodes: Vec<_> = self.live.cache.nodes().map(|(node, _)| node).collect();
        self.rng.choice(nodes).cloned()
    }

    fn arrive(&mut self, pods: Vec<P>) -> Option<String> {
        let count = pods.len();
        (self.live.cache.backlog().pod_count() < MOST_WAITING).then(|| {
            self.live.add(pods);
            format!("{count} pods")
        })
    }

    fn apply(&mut self, change: Change) -> Option<String> {
        let details = format!("{change:?}");
        self.live.apply(change);
        Some(details)
    }

    fn jobs_arrive(&mut self) -> Option<String> {
        let mut pods = random_jobs(&mut self.rng, self.changes, self.is_coupled);
        let (variant, app) = (self.rng.u8(..12), pick(&mut self.rng, &APPS));
        for P(pod) in &mut pods {
            match variant {
                0 => pod.owner = Some(owner("ReplicaSet")),
                1 | 2 => pod.owner = Some(owner("Job")),
                3 => pod.never_preempts = true,
                4 => Arc::make_mut(&mut pod.shape).obstacle = Some(Obstacle::Gated(vec![])),
                5 | 6 if self.is_coupled => {
                    let (mut term, shape) = (term(app, ZONE), Arc::make_mut(&mut pod.shape));
                    let selector = Arc::make_mut(&mut term.pods);
                    selector.namespaces.clear();
                    selector.namespace_labels =
                        Some(Selector(vec![Requirement::equals("tier", "x")]));
                    if variant == 5 { &mut shape.affinity } else { &mut shape.anti_affinity }
                        .push(term);
                }
                _ => {}
            }
        }
        self.arrive(pods)
    }

    fn group_members_arrive(&mut self) -> Option<String> {
        let (name, count) = (pick(&mut self.rng, &GROUPS), self.rng.usize(1..5));
        let member = random_pod(&mut self.rng, self.is_coupled).namespace("ns").priority(0);
        let queue = QueueName::OfGroup(Box::new(group_key(GroupKind::Volcano, name)));
        self.arrive(member.of_group(name).with(|pod| pod.queue = queue).times(count))
    }

    /// It may replace a member that its gang has lost.
    fn member_arrives(&mut self) -> Option<String> {
        let model = self.some_pod(|pod, _| pod.gang.is_some() && !pod.is_leaving())?;
        self.arrive(vec![P(Pod { created: 0, ..model.replacement() })])
    }

    fn claimants_arrive(&mut self) -> Option<String> {
        let rng = &mut self.rng;
        let model = random_pod(rng, false).namespace("ns").queue(pick(rng, &TEAMS));
        let pods = (0..rng.u8(1..4)).map(|_| model.clone().mounts(&[pick(rng, &CLAIMS)])).collect();
        self.arrive(pods)
    }

    /// Its scheduler does not know what weir has assumed, so it may overcommit the node.
    fn foreign_pod_arrives(&mut self) -> Option<String> {
        let node = self.some_node()?.name;
        let pod = random_pod(&mut self.rng, self.is_coupled).on(&node);
        let owner = (self.rng.u8(..4) == 0).then(|| owner("DaemonSet"));
        self.live.add([pod.with(|pod| (pod.scheduler, pod.owner) = (None, owner))]);
        Some(format!("on {node}"))
    }

    fn binds_succeed(&mut self) -> Option<String> {
        let mut pods = self.pods(|_, state| matches!(state, PodState::Assumed(_)));
        pods.retain(|_| self.rng.u8(..5) > 0);
        for pod in &pods {
            let node = self.live.cache.pod(&pod.uid)?.1.node().cloned();
            for mount in &pod.mounts {
                if let Mount::Claim { key, .. } = mount {
                    self.bind_claim(key);
                }
            }
            let started = Some(self.live.now);
            self.live.apply(Change::Pod(Pod { node, started, is_ready: false, ..pod.clone() }));
        }
        uids(&pods)
    }

    /// Does what a provisioner and the volume controller would do for an assumed claim.
    fn bind_claim(&mut self, key: &Text) -> Option<()> {
        let storage = self.live.cache.storage();
        let claim =
            storage.claims.get(key).filter(|claim| claim.state == ClaimState::Unbound)?.clone();
        let (node, name) = storage.assumed_claim(key)?.clone();
        let name = name.unwrap_or_else(|| format!("for-{key}").into());
        let nodes = Some(vec![Selector(vec![Requirement::equals(HOST, node)])]);
        let handle = Some(Handle { driver: "csi".into(), id: name.clone() });
        let volume =
            Volume { nodes, handle, claim: Some((key.clone(), None)), ..Volume::default() };
        self.live.apply(stored(&name, StorageChange::Volume(Some(volume))));
        let claim = Claim { state: ClaimState::Bound(name), ..claim };
        self.live.apply(stored(key, StorageChange::Claim(Some(claim))));
        Some(())
    }

    fn bind_fails(&mut self) -> Option<String> {
        let pod = self.some_pod(|_, state| matches!(state, PodState::Assumed(_)))?;
        let state = if self.rng.bool() { PodState::Waiting } else { PodState::BackingOff };
        self.live.edit(|cache| cache.set_state(&pod.uid, state.clone()));
        if let Some(gang) = pod.gang_key().filter(|_| self.rng.bool()) {
            self.live.planner.interrupt(gang);
        }
        Some(format!("{} is {state:?}", pod.uid.0))
    }

    fn backoffs_end(&mut self) -> Option<String> {
        let pods = self.pods(|_, state| *state == PodState::BackingOff);
        self.live.edit(|cache| {
            pods.iter().for_each(|pod| _ = cache.set_state(&pod.uid, PodState::Waiting))
        });
        uids(&pods)
    }

    fn pod_ends(&mut self) -> Option<String> {
        let pod = self.some_pod(|pod, _| pod.node.is_some())?;
        let (uid, node) = (pod.uid.clone(), pod.node.clone()?);
        let (reason, message) = Default::default();
        let (how, change) = match self.rng.u8(..3) {
            0 => ("succeeds", Change::PodSucceeded(pod.clone())),
            1 => (
                "fails",
                Change::PodFailed(Failure { uid, node, reason, message, starvation: None }),
            ),
            _ => ("is gone", Change::PodGone(uid)),
        };
        self.live.apply(change);
        Some(format!("{} {how}", pod.uid.0))
    }

    fn waiting_pod_is_deleted(&mut self) -> Option<String> {
        let pod = self.some_pod(|pod, _| pod.node.is_none())?;
        let with_its_gang = pod.gang.is_some() && self.rng.bool();
        let pods = self.pods(|other, _| {
            other.uid == pod.uid || (with_its_gang && other.gang_key() == pod.gang_key())
        });
        self.delete(&pods)
    }

    /// All go in one batch of deltas.
    fn delete(&mut self, pods: &[Pod]) -> Option<String> {
        self.live.edit(|cache| {
            pods.iter().for_each(|pod| cache.apply(Change::PodGone(pod.uid.clone())))
        });
        uids(pods)
    }

    fn pod_terminates(&mut self) -> Option<String> {
        let pod = self
            .some_pod(|pod, _| pod.is_being_evicted)
            .or_else(|| self.some_pod(|pod, _| pod.node.is_some() && !pod.terminating))?;
        let (uid, gone_by) = (pod.uid.0.clone(), Some(self.live.now + 30));
        self.live.apply(Change::Pod(Pod { terminating: true, gone_by, ..pod }));
        Some(uid.into())
    }

    fn leaving_pods_go(&mut self) -> Option<String> {
        let mut pods = self.pods(|pod, _| pod.is_leaving());
        pods.retain(|_| self.rng.u8(..4) > 0);
        self.delete(&pods)
    }

    fn eviction_is_refused(&mut self) -> Option<String> {
        let pod = self.some_pod(|pod, _| pod.is_being_evicted)?;
        self.live.edit(|cache| cache.set_being_evicted(&pod.uid, false));
        uids(&[pod])
    }

    fn pod_is_edited(&mut self) -> Option<String> {
        let pod = self.some_pod(|_, _| true)?;
        let (uid, is_bound, rng) = (pod.uid.0.clone(), pod.node.is_some(), &mut self.rng);
        let (what, P(pod)) = match (rng.u8(..7), P(pod)) {
            (0, pod) => ("label", pod.label("app", pick(rng, &APPS))),
            (1, pod) => ("runtime", pod.runs_for(rng.i64(1..200))),
            (2, pod) => ("protection", pod.with(|pod| pod.is_protected ^= true)),
            (3, pod) if is_bound => ("requests", pod.asks("cpu", rng.u64(..7))),
            (3, pod) => ("tolerations", pod.tolerates("t")),
            (_, pod) if is_bound => ("readiness", pod.with(|pod| pod.is_ready ^= true)),
            (_, pod) => ("gates", pod.shape(|shape| shape.obstacle = None)),
        };
        self.live.apply(Change::Pod(pod));
        Some(format!("{uid}'s {what}"))
    }

    fn group_changes(&mut self) -> Option<String> {
        let (rng, now) = (&mut self.rng, self.live.now);
        if rng.u8(..5) == 0 {
            let deadline = rng.bool().then(|| (rng.i64(1..300), Some(now)));
            let job = Group { deadline, ..Group::default() };
            return self.apply(Change::Group(group_key(GroupKind::Job, "Job"), Some(job.into())));
        }
        let group = Group {
            created: now,
            size: rng.u32(1..5),
            resources: [("cpu", pick(rng, &[0, 0, 6, 15]))].into_iter().collect(),
            queue: Some(pick(rng, &TEAMS).into()),
            priority_class: pick(rng, &["", "urgent"]).into(),
            is_opted_in: rng.bool(),
            ..Group::default()
        };
        let key = group_key(GroupKind::Volcano, pick(rng, &GROUPS));
        let group = (rng.u8(..6) > 0).then(|| group.into());
        self.apply(Change::Group(key, group))
    }

    /// Does what the gang controller would do for every gang.
    fn gang_is_found_incomplete(&mut self) -> Option<String> {
        let (cache, since) = (&self.live.cache, self.live.now);
        let news = cache.gangs().keys().filter_map(|key| {
            let gang = cache.gangs().get(key);
            let is_incomplete = gang.placed_count() > 0 && !gang.is_whole();
            let state = is_incomplete.then_some(IncompleteGang {
                since,
                never_ran: false,
                is_reported: false,
            });
            (is_incomplete != cache.memory.incomplete_gangs.contains_key(&key.id()))
                .then(|| (key.clone(), state))
        });
        let news: Vec<_> = news.collect();
        self.live
            .edit(|cache| news.iter().for_each(|(key, state)| cache.set_incomplete(key, *state)));
        (!news.is_empty()).then(|| format!("{news:?}"))
    }

    /// The pods of a deleted node are collected later, as other pods end.
    fn node_comes_or_goes(&mut self) -> Option<String> {
        let index = self.rng.usize(..NODES);
        let N(node) = random_node(&mut self.rng, index);
        let is_there = self.live.cache.nodes().any(|(other, _)| other.name == node.name);
        self.apply(if is_there { Change::NodeGone(node.name) } else { Change::Node(node) })
    }

    fn node_is_edited(&mut self) -> Option<String> {
        let (mut node, rng) = (N(self.some_node()?), &mut self.rng);
        match rng.u8(..7) {
            0 => node = node.label(ZONE, pick(rng, &["z0", "z1", "z2"])),
            1 => node = node.label("unread", pick(rng, &["x", "y"])),
            2 if node.0.taints.is_empty() => node = node.taint("t", TaintEffect::NoSchedule),
            2 | 3 => (node.0.taints, node.0.unschedulable) = (Vec::new(), false),
            4 => node.0.unschedulable ^= true,
            5 => node = node.has(GPU, pick(rng, &[0, 2, 7, 8])),
            _ => node = node.has("cpu", rng.u64(..24)).has("pods", rng.u64(1..12)),
        }
        self.apply(Change::Node(node.0))
    }

    fn node_backoff_changes(&mut self) -> Option<String> {
        let (name, mut backoff) = (self.some_node()?.name, NodeBackoff::default());
        if self.live.cache.node_state(&name)?.backoff == backoff {
            let exclusion = Exclusion {
                concern: Concern::AllPods,
                cause: "Fault".into(),
                probe: Probe::NotYet,
            };
            match self.rng.u64(..8) {
                0..4 => backoff.exclusions.push(exclusion),
                cpu => backoff.hidden = [("cpu", cpu)].into_iter().collect(),
            }
        }
        let details = format!("{name}: {backoff:?}");
        self.live.edit(|cache| cache.set_backoff(&name, backoff));
        Some(details)
    }

    fn advice_changes(&mut self) -> Option<String> {
        let name = self.some_node()?.name;
        let advice = Advice { shunned: [name.clone()].into(), ..Advice::default() };
        self.live
            .edit(|cache| cache.set_advice([(owner("Job").uid.clone(), advice.into())].into()));
        Some(format!("shun {name}"))
    }

    fn namespace_changes(&mut self) -> Option<String> {
        let name = pick(&mut self.rng, &["ns", "ns", "other"]).into();
        let change = match pick(&mut self.rng, &["x", "x", "y", ""]) {
            "" => Change::NamespaceGone(name),
            tier => Change::Namespace(name, [("tier", tier)].into_iter().collect()),
        };
        self.apply(change)
    }

    fn storage_changes(&mut self) -> Option<String> {
        let (node, rng) = (self.some_node()?.name, &mut self.rng);
        let (key, storage) = (pick(rng, &CLAIMS), self.live.cache.storage());
        let change = match rng.u8(..9) {
            0..4 if !storage.claims.contains_key(key) => {
                claim(key, pick(rng, &[AccessMode::ReadWriteOnce, AccessMode::ReadWriteOncePod]))
            }
            // Kubernetes keeps a claim for as long as a pod with a node uses it.
            0 if storage.users(key) == 0 => stored(key, StorageChange::Claim(None)),
            0..6 => local_volume(&format!("v{}", self.changes), &node),
            6 => class(rng.bool().then_some("csi")),
            7 => stored(
                &node,
                StorageChange::Limits(rng.bool().then(|| [("csi".into(), rng.usize(..2))].into())),
            ),
            _ => stored(storage.available().next()?.0, StorageChange::Volume(None)),
        };
        self.apply(change)
    }

    fn budget_changes(&mut self) -> Option<String> {
        let rng = &mut self.rng;
        let pods = Some(Selector(Vec::from_iter(
            rng.bool().then(|| Requirement::equals("app", pick(rng, &APPS))),
        )));
        let budget = DisruptionBudget {
            namespace: "ns".into(),
            pods,
            allowed: rng.u32(..3),
            healthy: rng.u32(..5),
            ..Default::default()
        };
        let change = match rng.u8(..8) {
            _ if self.live.cache.budgets().is_none() => Change::BudgetsUnknown(false),
            0 => Change::BudgetsUnknown(true),
            draw => Change::Budget("ns/budget".into(), (draw > 2).then_some(budget)),
        };
        self.apply(change)
    }

    fn priority_class_changes(&mut self) -> Option<String> {
        let value = pick(&mut self.rng, &[None, Some(-1), Some(1), Some(5)]);
        self.apply(Change::PriorityClass("urgent".into(), value))
    }

    /// In half the cases no pod ends with it, so that only the planner's own clock can start a round.
    fn time_passes(&mut self) -> Option<String> {
        self.live.now += pick(&mut self.rng, &[1, 5, 15, 31, 31, 130, 400]);
        let now = self.live.now;
        let has_ended = |pod: &Pod| {
            pod.started.zip(pod.runtime).is_some_and(|(start, time)| start + time <= now)
        };
        let ends = self.rng.bool();
        let ended = self.pods(|pod, _| ends && has_ended(pod));
        Some(format!("to {now}, and {:?} end", self.delete(&ended)))
    }
}

/// The one controller of a kind, which is named after its kind.
fn owner(kind: &str) -> Arc<Owner> {
    let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" }.into();
    Arc::new(Owner { api_version, kind: kind.into(), name: kind.into(), uid: Uid(kind.into()) })
}

fn group_key(kind: GroupKind, name: &str) -> GroupKey {
    GroupKey { kind, namespace: "ns".into(), name: name.into() }
}

/// `None` for no pods.
fn uids(pods: &[Pod]) -> Option<String> {
    let uids: Vec<_> = pods.iter().map(|pod| pod.uid.0.as_str()).collect();
    (!uids.is_empty()).then(|| uids.join(" "))
}
