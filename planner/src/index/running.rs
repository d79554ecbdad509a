//! The pods that hold room, each with the queue that pays for it, and the nodes in the orders in which
//! the searches for victims and for holds look at them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use cache::Cache;
use index_vec::IndexVec;
use model::{Estimate, Labels, Multiset, NodeId, Pod, Policy, Shape};

use super::contention::Contention;
use super::queues::{QueueId, Queues};
use crate::timeline::Sign;

/// How many nodes with outdated estimates one round sorts anew.
const MOST_REORDERED: usize = 64;

/// A pod that holds room, bound or not. Its node may have been deleted.
#[derive(Clone, Copy)]
pub struct RunningPod<'a> {
    pub pod: &'a Arc<Pod>,
    pub node: NodeId,
    /// The queue that pays for the pod. `None` for a foreign pod, and for one that is stuck terminating.
    pub queue: Option<QueueId>,
}

/// The lowest priority on a node, and the latest start among the pods that have it.
type Weakest = (i32, Reverse<i64>);

#[derive(Default)]
struct OnNode {
    /// The node's pods, each with its queue, in the order of their UIDs.
    pods: Vec<(Arc<Pod>, Option<QueueId>)>,
    /// The node's labels at the time when its pods were counted against quotas.
    labels: Labels,
    weakest: Option<Weakest>,
    /// When the first pod that counts against a cap gets stuck.
    stuck: Option<i64>,
    /// The earliest and the latest likely end among the pods that end at all, and the number of those pods.
    ends: Option<(i64, i64, usize)>,
}

#[derive(Default)]
pub struct Running {
    nodes: IndexVec<NodeId, OnNode>,
    by_weakest: BTreeSet<(Weakest, NodeId)>,
    by_first_end: BTreeSet<(i64, NodeId)>,
    by_stuck: BTreeSet<(i64, NodeId)>,
    by_last_end: BTreeSet<(i64, usize, NodeId)>,
    /// The nodes that have changed since they were sorted by end. Sorting estimates each of a node's pods, so it is
    /// left until a round has jobs to serve.
    unsorted: BTreeSet<NodeId>,
    /// The nodes with pods that are declared restartable.
    pub with_restartables: BTreeSet<NodeId>,
    pub contention: Contention,
    /// The shapes of the placed pods that have devices through claims.
    pub device_shapes: Multiset<Arc<Shape>>,
}

impl Running {
    pub fn on(&self, node: NodeId) -> impl Iterator<Item = RunningPod<'_>> {
        let pods = self.nodes.get(node).into_iter().flat_map(|on| &on.pods);
        pods.map(move |(pod, queue)| RunningPod { pod, node, queue: *queue })
    }

    /// The nodes with pods that could be preempted, each with the lowest priority of those pods, the lowest first.
    pub fn by_priority(&self) -> impl Iterator<Item = (i32, NodeId)> {
        self.by_weakest.iter().map(|&((priority, _), node)| (priority, node))
    }

    pub fn lowest_priority(&self) -> Option<i32> {
        self.by_priority().next().map(|(priority, _)| priority)
    }

    /// The nodes in two interleaved orders: by the end of their first pod, and of their last. Each node comes twice.
    pub fn by_end(&self) -> impl Iterator<Item = NodeId> {
        self.by_first_end.iter().zip(&self.by_last_end).flat_map(|(first, last)| [first.1, last.2])
    }

    /// How many pods of a node end at all.
    pub fn ending_pods(&self, node: NodeId) -> usize {
        self.nodes.get(node).and_then(|on| on.ends).map_or(0, |(.., pods)| pods)
    }

    /// Sorts the changed nodes by end, and some on which a pod has outlasted its estimate, so that they do not stay
    /// first.
    pub fn renew_estimates(&mut self, cache: &Cache, queues: &Queues, now: i64) {
        for node in std::mem::take(&mut self.unsorted) {
            self.sort_by_end(cache, queues, node, now);
        }
        let outdated =
            self.by_first_end.iter().take_while(|&&(end, _)| end < now).take(MOST_REORDERED);
        for (_, node) in Vec::from_iter(outdated.copied()) {
            self.sort_by_end(cache, queues, node, now);
        }
    }

    pub fn next_stuck(&self) -> Option<i64> {
        self.by_stuck.first().map(|&(time, _)| time)
    }

    /// Counts the nodes anew on which a pod has got stuck. Returns whether there were any.
    pub fn write_off_stuck(
        &mut self,
        cache: &Cache,
        policy: &Policy,
        queues: &mut Queues,
        now: i64,
    ) -> bool {
        let due =
            Vec::from_iter(self.by_stuck.iter().copied().take_while(|&(time, _)| time <= now));
        for &(_, node) in &due {
            self.forget(node, queues);
            self.refresh(cache, policy, queues, node, now);
        }
        !due.is_empty()
    }

    /// Counts out all pods of a node, since their queues may have changed. A refresh counts them in again.
    pub fn forget(&mut self, node: NodeId, queues: &mut Queues) {
        let Some(on) = self.nodes.get_mut(node) else { return };
        for (pod, queue) in std::mem::take(&mut on.pods) {
            self.count(queues, RunningPod { pod: &pod, node, queue }, Sign::Minus);
        }
    }

    /// Catches up with the pods and the labels of a node.
    pub fn refresh(
        &mut self,
        cache: &Cache,
        policy: &Policy,
        queues: &mut Queues,
        node: NodeId,
        now: i64,
    ) {
        self.nodes.resize_with(cache.node_states().len(), OnNode::default);
        let state = &cache.node_states()[node];
        let labels = state.node.as_ref().map(|node| node.labels.clone()).unwrap_or_default();
        if labels != self.nodes[node].labels {
            self.forget(node, queues);
        }
        self.nodes[node].labels = labels;

        let mut old = std::mem::take(&mut self.nodes[node].pods).into_iter().peekable();
        let (mut pods, mut gone) = (Vec::with_capacity(state.pods().len()), Vec::new());
        for pod in state.pods() {
            gone.extend(std::iter::from_fn(|| {
                old.next_if(|(other, _)| !Arc::ptr_eq(other, pod) && other.uid <= pod.uid)
            }));
            pods.push(old.next_if(|(other, _)| Arc::ptr_eq(other, pod)).unwrap_or_else(|| {
                let queue = (pod.scheduler.is_some() && !pod.is_stuck(now))
                    .then(|| queues.enter(cache, (&**pod).into()));
                self.count(queues, RunningPod { pod, node, queue }, Sign::Plus);
                (pod.clone(), queue)
            }));
        }
        for (pod, queue) in gone.into_iter().chain(old) {
            self.count(queues, RunningPod { pod: &pod, node, queue }, Sign::Minus);
        }
        if pods.iter().any(|(pod, queue)| queues.is_restartable(pod, *queue)) {
            self.with_restartables.insert(node);
        } else {
            self.with_restartables.remove(&node);
        }
        self.nodes[node].pods = pods;
        self.reorder(cache, policy, queues, node);
    }

    fn count(
        &mut self,
        queues: &mut Queues,
        RunningPod { pod, node, queue }: RunningPod<'_>,
        sign: Sign,
    ) {
        self.contention.count(pod, node, sign);
        if pod.devices.as_ref().is_some_and(|devices| !devices.added.is_empty()) {
            self.device_shapes.tally(&pod.shape, sign == Sign::Plus);
        }
        queue
            .into_iter()
            .for_each(|queue| queues.count(queue, pod, &self.nodes[node].labels, sign));
    }

    fn reorder(&mut self, cache: &Cache, policy: &Policy, queues: &Queues, node: NodeId) {
        let state = &cache.node_states()[node];
        let pods = || state.pods().filter(|_| state.node.is_some());
        let preemptible =
            pods().filter(|pod| pod.scheduler.is_some() || policy.preemption.foreign_pods);
        let weakest =
            preemptible.map(|pod| (pod.priority, Reverse(pod.started.unwrap_or(i64::MAX)))).min();
        let capped = self.on(node).filter(|one| {
            one.pod.terminating && one.queue.is_some_and(|queue| queues.is_capped(queue))
        });
        let stuck = capped.filter_map(|one| one.pod.stuck_from()).min();

        let on = &mut self.nodes[node];
        std::mem::replace(&mut on.stuck, stuck)
            .into_iter()
            .for_each(|old| _ = self.by_stuck.remove(&(old, node)));
        self.by_stuck.extend(stuck.map(|new| (new, node)));
        if on.weakest != weakest {
            on.weakest.iter().for_each(|&old| _ = self.by_weakest.remove(&(old, node)));
            self.by_weakest.extend(weakest.map(|new| (new, node)));
        }
        on.weakest = weakest;
        self.unsorted.insert(node);
    }

    fn sort_by_end(&mut self, cache: &Cache, queues: &Queues, node: NodeId, now: i64) {
        let state = &cache.node_states()[node];
        let ends = self
            .on(node)
            .filter(|running| state.node.is_some() && !running.pod.never_ends())
            .map(|running| {
                now.saturating_add(
                    queues
                        .estimate(cache, running.pod, running.queue, now)
                        .remaining(Estimate::LIKELY),
                )
            });
        let ends =
            ends.map(|end| (end, end, 1)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2 + b.2));

        let on = &mut self.nodes[node];
        if on.ends != ends {
            if let Some((first, last, pods)) = on.ends {
                self.by_first_end.remove(&(first, node));
                self.by_last_end.remove(&(last, pods, node));
            }
            self.by_first_end.extend(ends.map(|(first, ..)| (first, node)));
            self.by_last_end.extend(ends.map(|(_, last, pods)| (last, pods, node)));
        }
        on.ends = ends;
    }
}
