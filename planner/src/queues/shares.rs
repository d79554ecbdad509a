//! Shares: how much of the cluster each queue has.

use model::{Resources, Usage};

use super::{QueueId, Queues};

/// What each queue's pods use, without those that are leaving.
pub struct Shares<'a> {
    queues: &'a Queues<'a>,
    pub used: Vec<Usage>,
    /// By queue, its average share in the recent past.
    recent: Vec<f64>,
}

impl<'a> Shares<'a> {
    pub fn new(queues: &'a Queues<'a>) -> Self {
        let cluster = queues.cluster;
        let averages = queues.policy.usage_half_life.map(|_| &cluster.memory.usage.shares);
        let recent = queues.all.iter().map(|queue| averages?.get(&queue.path).copied());
        let mut shares = Self {
            queues,
            used: vec![Usage::default(); queues.all.len()],
            recent: recent.map(|share| share.unwrap_or(0.0).max(0.0)).collect(),
        };
        for (namespace, name, account) in cluster.accounts().iter() {
            shares.add(queues.paying(namespace, name), &account.staying.resources());
        }
        shares
    }

    pub fn add(&mut self, queue: QueueId, requests: &Resources) {
        self.queues.lineage(queue).for_each(|queue| self.used[queue].add(requests));
    }

    pub fn subtract(&mut self, queue: QueueId, requests: &Resources) {
        self.queues.lineage(queue).for_each(|queue| self.used[queue].subtract(requests));
    }

    /// Among siblings, the queue with the least of this is served first.
    pub fn weighted(&self, queue: QueueId) -> f64 {
        (self.dominant(queue) + self.recent[queue]) / self.queues.all[queue].weight
    }

    pub fn dominant(&self, queue: QueueId) -> f64 {
        let parts = self.used[queue].iter().map(|(name, used)| {
            match self.queues.cluster.capacity().get(name) {
                0 => 0.0,
                capacity => used as f64 / capacity as f64,
            }
        });
        parts.fold(0.0, f64::max)
    }
}
