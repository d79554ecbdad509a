//! Shares: how much of the cluster each queue has, without its pods that are leaving.

use cache::Cache;
use model::{Policy, Resources, Usage};
use rustc_hash::FxHashMap;

use crate::index::queues::{QueueId, Queues};

#[derive(Clone)]
pub struct Shares<'a> {
    cache: &'a Cache,
    policy: &'a Policy,
    queues: &'a Queues,
    /// The usage of the queues for which it differs from the index's.
    changed: FxHashMap<QueueId, Usage>,
}

impl<'a> Shares<'a> {
    pub fn new(cache: &'a Cache, policy: &'a Policy, queues: &'a Queues) -> Self {
        Self { cache, policy, queues, changed: FxHashMap::default() }
    }

    pub fn add(&mut self, queue: QueueId, requests: &Resources) {
        self.change(queue, |usage| usage.add(requests));
    }

    pub fn subtract(&mut self, queue: QueueId, requests: &Resources) {
        self.change(queue, |usage| usage.subtract(requests));
    }

    /// A queue's dominant share plus its recent usage, over its weight. Among siblings, the least is served first.
    pub fn weighted(&self, id: QueueId) -> f64 {
        let queue = &self.queues.all[id];
        let recent = self
            .policy
            .usage_half_life
            .and_then(|_| self.cache.memory.usage.shares.get(&queue.path));
        (self.dominant(id) + recent.map_or(0.0, |share| share.max(0.0))) / queue.weight
    }

    pub fn dominant(&self, queue: QueueId) -> f64 {
        let usage = self.changed.get(&queue).unwrap_or(&self.queues.all[queue].usage);
        let parts = usage.iter().map(|(name, used)| match self.cache.capacity().get(name) {
            0 => 0.0,
            capacity => used as f64 / capacity as f64,
        });
        parts.fold(0.0, f64::max)
    }

    fn change(&mut self, leaf: QueueId, change: impl Fn(&mut Usage)) {
        for queue in self.queues.lineage(leaf) {
            change(
                self.changed.entry(queue).or_insert_with(|| self.queues.all[queue].usage.clone()),
            );
        }
    }
}
