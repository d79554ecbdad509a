//! What a round reads: the cache, the index and the policy, at one time.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use cache::{Cache, Gang, NodeState, PodSet, Supposed};
use model::{
    Estimate, GangKey, Node, NodeId, NodeReservation, Pod, PodSetId, Policy, Strategy, Text,
};
use typed_arena::Arena;

use super::class::Class;
use super::mix::Mix;
use crate::budget::Budget;
use crate::index::Index;
use crate::index::nodes::NodeIndex;
use crate::index::pending::{JobKey, Pending, Reader};
use crate::index::queues::{QueueId, Queues};
use crate::index::running::RunningPod;
use crate::rules::inter_pod::topology::{Division, Topology};

pub struct Snapshot<'a> {
    pub cache: &'a Cache,
    pub policy: &'a Policy,
    pub index: &'a Index,
    pub nodes: &'a NodeIndex,
    pub queues: &'a Queues,
    pub now: i64,
    pub budget: Budget,
    pub supposition: Supposition,
    pub(super) classes: Arena<Class<'a>>,
    /// The pod sets of pods that do not exist, such as the replacements of moved pods.
    pub made_up_sets: Arena<PodSet>,
    pub mix: OnceCell<Option<Mix<'a>>>,
}

/// Changes that have not happened, and that a look-ahead takes for granted.
#[derive(Default)]
pub struct Supposition {
    pub started: BTreeMap<NodeId, Vec<Arc<Pod>>>,
    pub gone: Vec<(Arc<Pod>, NodeId)>,
    /// The waiting pods of the jobs that those changes concern.
    pub sets: BTreeMap<JobKey, Vec<(PodSetId, PodSet)>>,
    /// Single pods that would be created.
    pub singles: Vec<PodSet>,
    pub gangs: Supposed,
}

impl<'a> Snapshot<'a> {
    pub fn new(cache: &'a Cache, policy: &'a Policy, index: &'a Index, now: i64) -> Self {
        let (nodes, queues, budget) =
            (&index.nodes, &index.queues, Budget::new(policy.round_budget.0));
        Self {
            cache,
            policy,
            index,
            nodes,
            queues,
            now,
            budget,
            supposition: Supposition::default(),
            classes: Arena::new(),
            made_up_sets: Arena::new(),
            mix: OnceCell::new(),
        }
    }

    pub fn state(&self, node: NodeId) -> &'a NodeState {
        &self.cache.node_states()[node]
    }

    /// The node with an id. `None` if it was deleted or has not been seen, and only its pods are known.
    pub fn node(&self, node: NodeId) -> Option<&'a Node> {
        self.state(node).node.as_ref()
    }

    /// The id of a node. `None` unless the node exists.
    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.cache.node_id(name).filter(|&id| self.nodes.exists(id))
    }

    /// The nodes that agree in some labels, and in the configured levels above those.
    pub fn domains(&self, keys: impl IntoIterator<Item = Text>) -> Arc<Topology> {
        let path =
            keys.into_iter().flat_map(|key| self.levels_above(&key).into_iter().chain([key]));
        self.divided_by(path)
    }

    /// The configured topology levels that must qualify a label, since two blocks may each have a `rack-1`. A level is
    /// above a label if it is listed before it, has domains that span several of the label's, and is on every node that
    /// has the label.
    fn levels_above(&self, key: &Text) -> Vec<Text> {
        let levels = &self.policy.gangs.topology_levels;
        let before = &levels[..levels.iter().position(|level| level == key).unwrap_or(0)];
        let nodes = |topology: &Topology| {
            topology.domains().map(|one| topology.nodes(one).len()).sum::<usize>()
        };
        let is_above = |level: &&Text| {
            let both = self.divided_by([level, key].map(Text::clone));
            let own = self.divided_by([key.clone()]);
            both.size() > own.size()
                && both.size() > self.divided_by([Text::clone(level)]).size()
                && nodes(&both) == nodes(&own)
        };
        before.iter().filter(is_above).cloned().collect()
    }

    fn divided_by(&self, keys: impl IntoIterator<Item = Text>) -> Arc<Topology> {
        self.nodes.topology(self.cache, Division::Labels(keys.into_iter().collect()))
    }

    /// How much pods that cannot go elsewhere want a node. Spreading pays no heed to that.
    pub fn contention(&self, node: NodeId, strategy: Strategy) -> u8 {
        match strategy {
            Strategy::Pack => self.index.running.contention.level(node),
            Strategy::Spread => 0,
        }
    }

    /// Whether a column counts devices of which some are shareable.
    pub fn is_shareable(&self, column: usize) -> bool {
        let (name, mut kinds) =
            (&self.nodes.resources[column].name, self.cache.devices().inventory.kinds());
        kinds.any(|kind| kind.capacity.is_some() && kind.whole.get(name) > 0)
    }

    pub fn gang(&'a self, key: &'a GangKey) -> Gang<'a> {
        self.supposition.gangs.get(key).unwrap_or_else(|| self.cache.gangs().get(key))
    }

    pub fn running(&self, pod: &'a Arc<Pod>, node: NodeId) -> RunningPod<'a> {
        RunningPod {
            pod,
            node,
            queue: self.queues.paying_for(self.cache, pod).filter(|_| !pod.is_stuck(self.now)),
        }
    }

    pub fn running_on(&'a self, node: NodeId) -> impl Iterator<Item = RunningPod<'a>> {
        let started = self.supposition.started.get(&node).into_iter().flatten();
        self.index.running.on(node).chain(started.map(move |pod| self.running(pod, node)))
    }

    pub fn sure_end(&self, pod: &Pod, queue: Option<QueueId>) -> Option<i64> {
        self.queues.sure_end(self.cache, pod, queue, self.now)
    }

    pub fn estimate(&self, pod: &Pod, queue: Option<QueueId>) -> Estimate {
        self.queues.estimate(self.cache, pod, queue, self.now)
    }

    /// Whether a pod is declared restartable, and its controller would replace it.
    pub fn is_restartable(&self, pod: &Pod, queue: Option<QueueId>) -> bool {
        self.queues.is_restartable(pod, queue) && self.cache.evictions_survived(pod) > 0
    }

    /// Whether a pod got room that was held for a job, and can give it back.
    pub fn has_borrowed(&self, RunningPod { pod, queue, .. }: RunningPod<'_>, job: &Text) -> bool {
        self.cache.memory.backfilled.get(&pod.uid) == Some(job) && self.is_restartable(pod, queue)
    }

    pub fn has_reservations(&self) -> bool {
        self.policy.reservations.iter().any(|one| one.to > self.now)
    }

    /// The reservations of a node that are not over, and that `queue` may not use.
    pub fn reservations_against(
        &self,
        queue: QueueId,
        node: NodeId,
    ) -> impl Iterator<Item = &'a NodeReservation> {
        let all =
            if self.nodes.facts[node].is_reserved { &self.policy.reservations[..] } else { &[] };
        all.iter().filter(move |one| {
            one.to > self.now
                && self.node(node).is_some_and(|node| one.nodes.matches(&node.labels))
                && one.queue.as_ref().is_none_or(|name| !self.queues.is_within(queue, name))
        })
    }

    /// The lowest priority among the pods that could be preempted.
    pub fn lowest_priority(&self) -> Option<i32> {
        let started = self.supposition.started.values().flatten().map(|pod| pod.priority);
        self.index.running.lowest_priority().into_iter().chain(started).min()
    }

    pub fn pending(&'a self, key: &'a JobKey) -> Pending<'a> {
        let sets = match self.supposition.sets.get(key) {
            Some(sets) => sets.iter().map(|(id, set)| (*id, set)).collect(),
            None => key.pod_sets(self.cache),
        };
        self.reader()
            .read(sets, if let JobKey::Gang(key) = key { Some(self.gang(key)) } else { None })
    }

    pub fn reader(&self) -> Reader<'a> {
        Reader { cache: self.cache, policy: self.policy, queues: self.queues }
    }
}
