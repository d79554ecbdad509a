//! How the queues stand, for people and metrics.

use model::{Class, Cluster, Policy, QueueStanding, Text, Usage};

use super::{QueueId, Queues, ROOT, Shares, Tabs};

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
