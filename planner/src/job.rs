//! A job: what must start at once. That is a gang's minimum, or a single pod.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use cache::{MissingMembers, PodSetKey};
use model::{
    GangKey, JobRef, NodeId, NodeRules, Pod, Quota, Resources, Text, TopologyConstraint, Usage,
};

use crate::index::queues::{Counted, QueueId};
use crate::state::class::{Candidate, Class};
use crate::state::quota::is_guaranteed;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::Transaction;
use crate::timeline::AFTER_EVICTIONS;

/// The nodes of the placed members that others must stay close to.
pub type Anchors<'a> = Rc<Vec<(&'a TopologyConstraint, NodeId)>>;

#[derive(Clone)]
pub struct Job<'a> {
    pub task: Task,
    pub subject: Subject<'a>,
    pub queue: QueueId,
    pub priority: i32,
    /// Since when the job has waited.
    pub since: i64,
    pub never_preempts: bool,
    /// All members that wait, in the order in which they are served.
    pub parts: Vec<Part<'a>>,
    pub missing: MissingMembers<'a>,
    pub anchors: Anchors<'a>,
    /// The total resources that the job must have room for beyond its placed members, including its pods to come.
    pub resources: Resources,
    /// The node rules of its members, placed or not, as a guide to those of the pods to come.
    pub member_rules: Vec<&'a NodeRules>,
}

/// Where the round keeps track of a job: with the set whose next pod it is, or with its gang.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Set(usize),
    Gang(usize),
}

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Pod(&'a Arc<Pod>),
    Gang(&'a GangKey),
}

/// Some pods of one set.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub candidate: Candidate<'a>,
    pub key: &'a PodSetKey,
    pub pods: u64,
}

/// What decides whether a job fits. Jobs with equal signatures fare alike, so one verdict serves for all of them.
pub type Signature<'a> = (Vec<(Candidate<'a>, u64)>, u32, Resources);

impl Subject<'_> {
    pub fn to_ref(self) -> JobRef {
        match self {
            Self::Pod(pod) => JobRef::Pod(pod.clone()),
            Self::Gang(key) => JobRef::Gang(key.clone()),
        }
    }

    /// The job's name in the stored memory: a pod's UID or a gang's id.
    pub fn name(self) -> Text {
        match self {
            Self::Pod(pod) => pod.uid.0.clone(),
            Self::Gang(key) => key.id(),
        }
    }
}

impl<'a> Part<'a> {
    pub fn class(&self) -> &'a Class<'a> {
        self.candidate.class
    }

    pub fn role(&self) -> Option<&'a Text> {
        self.key.gang.as_ref().map(|gang| &gang.role)
    }

    pub fn nominated(&self, snapshot: &Snapshot<'_>) -> Option<NodeId> {
        snapshot.node_id(self.key.nominated.as_ref()?)
    }
}

impl<'a> Job<'a> {
    /// The gang that its pods are in.
    pub fn gang(&self) -> Option<&'a GangKey> {
        Some(&self.parts.first()?.key.gang.as_ref()?.gang)
    }

    pub fn is_nominated(&self) -> bool {
        self.parts.iter().any(|part| part.key.nominated.is_some())
    }

    /// The choices of members that make up the minimum: the first in order, and as a fallback the smallest. Neither
    /// takes more pods of a part than `room` allows.
    pub fn selections(&self, room: impl Fn(&Part<'a>) -> u64) -> Vec<Vec<Part<'a>>> {
        let has_choice = self.parts.len() > 1
            && self.parts.iter().map(|part| part.pods).sum::<u64>() > self.missing.pods.into();
        if !has_choice {
            return self.select(self.parts.clone()).into_iter().collect();
        }
        let first: Vec<_> = self
            .parts
            .iter()
            .map(|part| Part { pods: part.pods.min(room(part)), ..*part })
            .collect();
        let mut smallest = first.clone();
        smallest.sort_by_key(|part| (!part.key.leads, part.class().size));
        let mut selections: Vec<_> =
            [first, smallest].into_iter().filter_map(|parts| self.select(parts)).collect();
        selections.dedup_by_key(|parts| {
            Vec::from_iter(parts.iter().map(|part| (part.candidate, part.pods)))
        });
        selections
    }

    /// The first members in order that make up the minimum.
    pub fn first(&self) -> Vec<Part<'a>> {
        self.select(self.parts.clone()).unwrap_or_default()
    }

    /// What the [first](Self::first) members request together, or the job's `resources` where those are more.
    pub fn total(&self) -> Resources {
        self.total_of(&self.first())
    }

    fn total_of(&self, members: &[Part<'a>]) -> Resources {
        let mut total = requests(members);
        if !self.resources.is_empty() {
            total.add(&self.resources.minus(&total.resources()));
        }
        total.resources()
    }

    /// How much of a quota the job is sure to use, if it requests `total` in all.
    pub fn asks(&self, total: &Resources, quota: &Quota) -> u64 {
        asks(self.parts.iter().map(Part::class), total, quota)
    }

    /// The queues whose guarantee covers the job, from its own queue up.
    pub fn guaranteeing_queues(&self, transaction: &Transaction<'_>) -> Vec<QueueId> {
        if !transaction.snapshot.queues.is_guaranteed_anything(self.queue) {
            return Vec::new();
        }
        let total = self.total();
        guaranteeing_queues(transaction, self.queue, |quota| self.asks(&total, quota))
    }

    /// Whether the job exceeds a cap of its queue even when the queue is empty.
    pub fn exceeds_a_cap(&self, snapshot: &Snapshot<'_>) -> bool {
        snapshot.queues.caps(self.queue).any(|(_, quota, cap)| {
            let exceeds = |total| self.asks(&total, quota) > cap;
            exceeds(self.total())
                && self
                    .selections(|part| part.pods)
                    .iter()
                    .all(|members| exceeds(self.total_of(members)))
        })
    }

    /// The job's signature. `None` if placed members tie it to a domain or it lacks certain roles, which a signature
    /// does not capture.
    pub fn signature(&self, transaction: &Transaction<'a>) -> Option<Signature<'a>> {
        let parts = self.parts.iter().map(|part| (transaction.kind_of(part.candidate), part.pods));
        (self.anchors.is_empty() && self.missing.roles.is_empty())
            .then(|| (parts.collect(), self.missing.pods, self.resources.clone()))
    }

    fn select(&self, mut spare: Vec<Part<'a>>) -> Option<Vec<Part<'a>>> {
        let mut chosen: Vec<_> = spare.iter().map(|part| Part { pods: 0, ..*part }).collect();
        let mut take = |role: Option<&Text>, mut wanted: u64| {
            for (spare, chosen) in spare.iter_mut().zip(&mut chosen) {
                let pods =
                    if role.is_none() || spare.role() == role { spare.pods.min(wanted) } else { 0 };
                (spare.pods, chosen.pods, wanted) =
                    (spare.pods - pods, chosen.pods + pods, wanted - pods);
            }
            (wanted == 0).then_some(())
        };
        let mut of_any_role = u64::from(self.missing.pods);
        for (&role, &pods) in &self.missing.roles {
            take(Some(role), pods.into())?;
            of_any_role = of_any_role.saturating_sub(pods.into());
        }
        take(None, of_any_role)?;
        chosen.retain(|part| part.pods > 0);
        Some(chosen)
    }
}

/// How much of a quota the pods of some classes are sure to use, if they ask for `total` in all.
pub fn asks<'a>(
    classes: impl Iterator<Item = &'a Class<'a>>,
    total: &Resources,
    quota: &Quota,
) -> u64 {
    let mut asking =
        classes.filter(|class| class.shape.requests.get(&quota.resource) > 0).peekable();
    let counts = quota.nodes.is_none()
        || (asking.peek().is_some() && asking.all(|class| class.filter.is_confined_to(quota)));
    if counts { total.get(&quota.resource) } else { 0 }
}

/// The queues, from `queue` up, whose guarantee covers more work that takes `asks` of each quota.
pub fn guaranteeing_queues(
    transaction: &Transaction<'_>,
    queue: QueueId,
    asks: impl Fn(&Quota) -> u64,
) -> Vec<QueueId> {
    let queues = transaction.snapshot.queues;
    let usage =
        |quota, asked| transaction.quotas.of(quota, Counted::Staying, AFTER_EVICTIONS) + asked;
    queues.lineage(queue).filter(|&queue| is_guaranteed(queues, queue, &asks, usage)).collect()
}

pub fn requests(parts: &[Part<'_>]) -> Usage {
    let mut sum = Usage::default();
    parts.iter().for_each(|part| sum.add_times(&part.key.shape.requests, part.pods));
    sum
}

/// Sorts parts for placement: large pods before small ones, and pods with required affinity last.
pub fn hardest_first(parts: &mut [Part<'_>]) {
    parts.sort_by_key(|part| (!part.key.shape.affinity.is_empty(), Reverse(part.class().size)));
}

/// Splits members into those that share a domain, the most numerous first.
pub fn topology_groups<'a>(parts: &[Part<'a>]) -> Vec<Vec<Part<'a>>> {
    let mut parts = parts.to_vec();
    parts.sort_by_key(|part| part.candidate.topology);
    let mut groups: Vec<_> = parts
        .chunk_by(|a, b| a.candidate.topology == b.candidate.topology)
        .map(<[_]>::to_vec)
        .collect();
    groups.sort_by_key(|group| {
        (
            group[0].candidate.topology.is_none(),
            Reverse(group.iter().map(|part| part.pods).sum::<u64>()),
        )
    });
    groups
}
