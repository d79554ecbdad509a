//! The floor of a size class as a job: where it can get nothing, no job of the class can.

use std::collections::BTreeMap;

use model::{Node, NodeId, Quota, Resources, Usage};

use crate::index::queues::QueueId;
use crate::index::size_class::{SizeClass, SizeKey};
use crate::job;
use crate::state::class::Candidate;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::Transaction;
use crate::timeline::{END, End, FIRST_HOLD, NOW};

#[derive(Clone)]
pub struct Floor<'a> {
    pub key: &'a SizeKey,
    pub candidate: Candidate<'a>,
    /// What the floor's pods request together.
    pub total: Resources,
}

impl<'a> Floor<'a> {
    pub fn new(transaction: &mut Transaction<'a>, class: &'a SizeClass) -> Self {
        let (snapshot, key, mut total) = (transaction.snapshot, &class.key, Usage::default());
        total.add_times(&class.floor.requests, key.pods);
        let runtime = if snapshot.cache.has_deadlines() {
            Some(i64::MIN)
        } else {
            let limit = snapshot.queues.all[key.queue].runtimes.least_limit();
            class.shortest_runtime().into_iter().chain(limit.map(|(seconds, _)| seconds)).min()
        };
        let candidate = Candidate {
            class: transaction.class_of_shape(&class.floor, key.priority),
            queue: key.queue,
            is_in_gang: key.is_gang,
            ends: runtime
                .map_or(End::Unknown, |seconds| End::Sure(snapshot.now.saturating_add(seconds))),
            topology: None,
            set: 0,
        };
        Self { key, candidate, total: total.resources() }
    }

    pub fn ending(&self, ends: End) -> Self {
        Self { candidate: Candidate { ends, ..self.candidate }, ..self.clone() }
    }

    /// Whether the floor says nothing about the jobs of its size class, so that each must be tried.
    pub fn is_void(&self) -> bool {
        self.key.pods == 0 || self.key.node_rules.is_none()
    }

    pub fn could_start(&self, transaction: &Transaction<'a>) -> bool {
        let stages = NOW..if self.candidate.ends == End::Unknown { END } else { FIRST_HOLD };
        self.is_void()
            || (transaction
                .quotas
                .breach(self.key.queue, stages, |quota| self.asks(quota))
                .is_none()
                && self.is_held_by(transaction.snapshot, self.rooms(transaction)))
    }

    /// The nodes that could take some of the floor's pods, each with how many at most.
    pub fn rooms(&self, transaction: &Transaction<'a>) -> impl Iterator<Item = (NodeId, u64)> {
        transaction
            .nodes_with_room(self.candidate)
            .map(|node| (node, transaction.most_room(self.candidate, node)))
    }

    /// Whether one domain has room for all the floor's pods, given how many each node could take. It stops reading
    /// `rooms` as soon as the answer is yes.
    pub fn is_held_by(
        &self,
        snapshot: &Snapshot<'_>,
        mut rooms: impl Iterator<Item = (NodeId, u64)>,
    ) -> bool {
        let (topology, mut sums) =
            (self.key.within.clone().map(|key| snapshot.domains([key])), BTreeMap::new());
        rooms.any(|(node, room)| {
            let is_one_per_node = self.key.is_one_per_node
                && snapshot
                    .node(node)
                    .is_some_and(|node| node.labels.get(Node::HOSTNAME).is_some());
            let sum =
                sums.entry(topology.as_ref().map(|topology| topology.domain(node))).or_insert(0);
            *sum += if is_one_per_node { room.min(1) } else { room };
            *sum >= self.key.pods
        })
    }

    pub fn exceeds_a_cap(&self, snapshot: &Snapshot<'_>) -> bool {
        !self.is_void()
            && snapshot.queues.caps(self.key.queue).any(|(_, quota, cap)| self.asks(quota) > cap)
    }

    /// The queues whose guarantee could cover a job of the size class, from its own queue up.
    pub fn guaranteeing_queues(&self, transaction: &Transaction<'_>) -> Vec<QueueId> {
        let queues = transaction.snapshot.queues;
        let has_guarantee = |&queue: &QueueId| {
            queues.all[queue].quotas.iter().any(|&id| queues.quotas[id].quota.guarantee > 0)
        };
        match self.key.is_mixed {
            true => queues.lineage(self.key.queue).filter(has_guarantee).collect(),
            false => {
                job::guaranteeing_queues(transaction, self.key.queue, |quota| self.asks(quota))
            }
        }
    }

    fn asks(&self, quota: &Quota) -> u64 {
        job::asks(std::iter::once(self.candidate.class), &self.total, quota)
    }
}
