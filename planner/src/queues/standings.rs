//! Shares: how much of the cluster each queue has.

use model::{Class, Cluster, Policy, QueueStanding, Resources, Text, Usage};

use super::{QueueId, Queues, ROOT, Tabs};

/// What each queue's pods use, without those that are leaving.
pub struct Shares<'a> {
    queues: &'a Queues<'a>,
    used: Vec<Usage>,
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

    fn dominant(&self, queue: QueueId) -> f64 {
        let parts = self.used[queue].iter().map(|(name, used)| {
            match self.queues.cluster.capacity().get(name) {
                0 => 0.0,
                capacity => used as f64 / capacity as f64,
            }
        });
        parts.fold(0.0, f64::max)
    }
}

/// The waiting classes that have a queue, each with its path.
pub fn queue_paths<'a>(cluster: &'a Cluster, policy: &Policy) -> Vec<(&'a Class, Text)> {
    let queues = Queues::new(cluster, policy);
    let path = |class: &Class| {
        Some(queues.all[queues.of(&class.namespace, &class.queue).ok()?].path.clone())
    };
    cluster.backlog().keys().filter_map(|class| Some((class, path(class)?))).collect()
}

/// Every queue that is configured or has work, parents first.
pub fn standings(cluster: &Cluster, policy: &Policy) -> Vec<QueueStanding> {
    let queues = Queues::new(cluster, policy);
    let (shares, tabs) = (Shares::new(&queues), Tabs::new(&queues));
    let mut waiting = vec![Usage::default(); queues.all.len()];
    for (class, cohort) in cluster.backlog() {
        for queue in queues
            .of(&class.namespace, &class.queue)
            .into_iter()
            .flat_map(|leaf| queues.lineage(leaf))
        {
            waiting[queue].add_times(&class.shape.requests, cohort.count() as u64);
        }
    }
    let weight_at_work = |id: QueueId| {
        let is_idle = shares.used[id].is_empty() && waiting[id].is_empty();
        if is_idle { 0.0 } else { queues.all[id].weight }
    };
    let mut of_children = vec![0.0; queues.all.len()];
    for (id, queue) in queues.all.iter().enumerate().skip(1) {
        of_children[queue.parent.unwrap_or(ROOT)] += weight_at_work(id);
    }
    let mut fair = vec![1.0; queues.all.len()];
    let standings = queues.all.iter().enumerate().skip(1).map(|(id, queue)| {
        let parent = queue.parent.unwrap_or(ROOT);
        fair[id] =
            fair[parent] * weight_at_work(id) / f64::max(of_children[parent], f64::MIN_POSITIVE);
        let quota = |index: usize| {
            (queues.quotas[index].1.clone(), tabs.used.of(index).try_into().unwrap_or(u64::MAX))
        };
        QueueStanding {
            path: queue.path.clone(),
            weight: queue.weight,
            share: shares.dominant(id),
            fair_share: fair[id],
            used: shares.used[id].resources(),
            waiting: waiting[id].resources(),
            quotas: queue.quotas.clone().map(quota).collect(),
        }
    });
    standings.collect()
}
