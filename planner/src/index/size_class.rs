//! Size classes: waiting jobs of one queue and priority that need about the same.
//!
//! On a busy cluster no two jobs are alike, and nearly all are rejected for lack of room. A size class
//! has a *floor*, a job that asks for no more than any of its own. Where the floor cannot start, none
//! of them can, so one test stands for thousands.

use std::collections::BTreeSet;

use cache::{Cache, PodSet};
use model::{HostPort, Multiset, Node, NodeRules, Resources, Shape, Text};

use super::pending::{Pending, PendingSet};
use super::queues::QueueId;
use crate::collections::IndexMap;

slotmap::new_key_type! {
    pub struct JobId;
    pub struct SizeClassId;
}

/// What the jobs of a size class have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SizeKey {
    pub queue: QueueId,
    pub priority: i32,
    pub is_gang: bool,
    pub never_preempts: bool,
    /// How many pods like the floor each job must place at once.
    pub pods: u64,
    /// The jobs need other pods or more room beside the floor's pods, so any node may be of use to them.
    pub is_mixed: bool,
    /// The node rules of the floor's pods. `None` if no one shape is sure to be among the pods that a job starts with.
    pub node_rules: Option<NodeRules>,
    host_ports: Vec<HostPort>,
    pub is_one_per_node: bool,
    /// The node label of the required topology: the floor's pods must all fit within one of its values.
    pub within: Option<Text>,
    /// The resources that each pod requests, with the number of bits of the amount.
    magnitudes: Vec<(Text, u32)>,
}

/// A job's place in its size class.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    /// Since when the job has waited, its namespace and its name.
    pub age: (i64, Text, Text),
    pub job: JobId,
    /// How many of its pods wait.
    pub pods: u64,
    requests: Resources,
    runtime: Option<i64>,
}

pub struct SizeClass {
    pub key: SizeKey,
    /// The jobs of the class, the oldest first.
    pub members: BTreeSet<Member>,
    pub floor: Shape,
    /// The number of the round that last finished trying the class.
    pub tried: u64,
    /// A hold did not pay for a job of the class, and none is looked for before this time.
    pub declined_until: i64,
    /// For each resource of the key, the amounts that the members request. The least of each makes the floor.
    amounts: Vec<Multiset<u64>>,
    /// The jobs with a pod that states a runtime, ordered by their shortest such runtime.
    pub by_runtime: BTreeSet<(i64, JobId)>,
}

impl SizeClass {
    pub fn new(key: SizeKey) -> Self {
        let (node_rules, host_ports) =
            (key.node_rules.clone().unwrap_or_default(), key.host_ports.clone());
        Self {
            members: BTreeSet::new(),
            tried: 0,
            floor: Shape { node_rules, host_ports, ..Shape::default() },
            amounts: vec![Multiset::EMPTY; key.magnitudes.len()],
            by_runtime: BTreeSet::new(),
            declined_until: i64::MIN,
            key,
        }
    }

    /// The least runtime that one of its pods states.
    pub fn shortest_runtime(&self) -> Option<i64> {
        self.by_runtime.first().map(|&(runtime, _)| runtime)
    }

    pub fn insert(&mut self, member: Member) {
        self.tally(&member, true);
        self.members.insert(member);
    }

    pub fn remove(&mut self, member: &Member) {
        self.tally(member, false);
        self.members.remove(member);
    }

    fn tally(&mut self, member: &Member, is_coming: bool) {
        if let Some(entry) = member.runtime.map(|runtime| (runtime, member.job)) {
            if is_coming {
                self.by_runtime.insert(entry)
            } else {
                self.by_runtime.remove(&entry)
            };
        }
        let least =
            member.requests.iter().zip(&mut self.amounts).map(|((name, amount), amounts)| {
                amounts.tally(&amount, is_coming);
                (name.clone(), amounts.keys().next().copied().unwrap_or(0))
            });
        self.floor.requests = least.collect();
    }
}

/// The size class of a job, and its entry there. `None` if the job has nothing to place and no room to keep.
pub fn classify(cache: &Cache, job: JobId, pending: &Pending<'_>) -> Option<(SizeKey, Member)> {
    let (queue, priority, age) = match (&pending.gang, pending.sets.first()) {
        (Some(gang), _) => (gang.queue, gang.priority, gang.age()),
        (None, Some(&PendingSet { set, queue, .. })) => {
            let pod = set.pods().next()?;
            (queue, pod.priority, (pod.created, &pod.namespace, &pod.name))
        }
        (None, None) => return None,
    };
    let sets = || pending.sets.iter().map(|set| set.set);
    let missing = pending
        .gang
        .as_ref()
        .and_then(|gang| gang.gang.missing())
        .map_or(0, |missing| missing.pods);
    let (sample, pods, is_uniform) = indispensable(sets(), u64::from(missing).max(1));
    let requests = match sample {
        Some(set) => set.key.shape.requests.clone(),
        None => sets()
            .map(|set| set.key.shape.requests.clone())
            .reduce(|a, b| a.minus(&a.minus(&b)))
            .unwrap_or_default(),
    };
    let topology = |set: &PodSet| cache.gangs().topology(set.key.gang.as_deref()).cloned();
    let sample_topology = sample.and_then(topology);
    let within =
        sample_topology.as_ref().filter(|_| sets().all(|set| topology(set) == sample_topology));
    let has_one_queue = pending.sets.iter().all(|set| set.queue == queue);
    let needs_more = pending.gang.as_ref().is_some_and(|gang| !gang.resources_to_come().is_empty());
    let group = pending.gang.as_ref().and_then(|gang| gang.gang.group);
    let key = SizeKey {
        queue,
        priority,
        is_gang: pending.gang.is_some(),
        never_preempts: sets().all(|set| set.key.never_preempts)
            || group.is_some_and(|group| group.never_preempts),
        // A floor of no pods always fits, which is right for jobs that it could not stand for.
        pods: if has_one_queue && !pending.sets.is_empty() { pods } else { 0 },
        is_mixed: !is_uniform || needs_more || !has_one_queue,
        node_rules: sample.map(|set| set.key.shape.node_rules.clone()),
        host_ports: sample.map(|set| set.key.shape.host_ports.clone()).unwrap_or_default(),
        is_one_per_node: pods > 1
            && sample.is_some_and(|sample| is_one_per_node(cache, sample, sets())),
        within: within.and_then(|topology| topology.required.clone()),
        magnitudes: requests.iter().map(|(name, amount)| (name.clone(), amount.ilog2())).collect(),
    };
    let (age, runtime) =
        ((age.0, age.1.clone(), age.2.clone()), sets().filter_map(PodSet::shortest_runtime).min());
    Some((
        key,
        Member { age, job, pods: sets().map(|set| set.count() as u64).sum(), requests, runtime },
    ))
}

/// Finds the shape that is sure to occur most often in any choice of `wanted` pods from `sets`. Returns a set of that
/// shape, how often it is sure to occur, and whether all pods have it. If no shape is sure to occur, returns no set and
/// `wanted`.
fn indispensable<'a>(
    sets: impl Iterator<Item = &'a PodSet>,
    wanted: u64,
) -> (Option<&'a PodSet>, u64, bool) {
    let mut shapes = IndexMap::<&Shape, (&PodSet, u64)>::default();
    sets.for_each(|set| shapes.entry(&set.key.shape).or_insert((set, 0)).1 += set.count() as u64);
    let all: u64 = shapes.values().map(|&(_, pods)| pods).sum();
    let needed = shapes.values().map(|&(set, pods)| (set, wanted.saturating_sub(all - pods)));
    match needed.max_by_key(|&(_, pods)| pods).filter(|&(_, pods)| pods > 0) {
        Some((set, pods)) => (Some(set), pods, shapes.len() == 1),
        None => (None, wanted, false),
    }
}

/// Whether the pods with the shape of a sample keep off one another's hosts.
fn is_one_per_node<'a>(
    cache: &Cache,
    sample: &PodSet,
    sets: impl Iterator<Item = &'a PodSet>,
) -> bool {
    let alike: Vec<_> = sets.filter(|set| set.key.shape == sample.key.shape).collect();
    sample.key.shape.anti_affinity.iter().any(|term| {
        let selects = |set: &&PodSet| {
            cache.affinity().selects(&term.pods, &set.key.namespace, &set.key.labels)
        };
        term.topology_key == Node::HOSTNAME
            && term.pods.namespace_labels.is_none()
            && alike.iter().all(selects)
    })
}
