//! How the queues stand, for people and metrics.

use cache::Cache;
use index_vec::index_vec;
use model::{Policy, QueueStatus, Usage};

use crate::index::queues::{Counted, QueueId, Queues, QuotaId, ROOT};
use crate::order::shares::Shares;

/// Every queue that is configured or has work, parents first.
pub fn statuses(cache: &Cache, policy: &Policy, queues: &Queues) -> Vec<QueueStatus> {
    let (shares, mut waiting) =
        (Shares::new(cache, policy, queues), index_vec![Usage::default(); queues.all.len()]);
    for (_, set) in cache.backlog().sets() {
        for queue in
            queues.of(cache, (&*set.key).into()).into_iter().flat_map(|leaf| queues.lineage(leaf))
        {
            waiting[queue].add_times(&set.key.shape.requests, set.count() as u64);
        }
    }
    let is_idle = |id: QueueId| queues.all[id].usage.is_empty() && waiting[id].is_empty();
    let weight_at_work = |id: QueueId| if is_idle(id) { 0.0 } else { queues.all[id].weight };
    let configured = (1..=policy.queues.len()).map(QueueId::new);
    let listed = Vec::from_iter(
        configured.chain(queues.implied.values().copied().filter(|&id| !is_idle(id))),
    );
    let parent = |id: QueueId| queues.all[id].parent.unwrap_or(ROOT);
    let (mut of_children, mut fair) =
        (index_vec![0.0; queues.all.len()], index_vec![1.0; queues.all.len()]);
    listed.iter().for_each(|&id| of_children[parent(id)] += weight_at_work(id));
    let statuses = listed.into_iter().map(|id| {
        let queue = &queues.all[id];
        fair[id] = fair[parent(id)] * weight_at_work(id)
            / f64::max(of_children[parent(id)], f64::MIN_POSITIVE);
        let quota = |&id: &QuotaId| {
            let used = queues.quotas[id].usage[Counted::All as usize];
            (queues.quotas[id].quota.clone(), used.clamp(0, u64::MAX.into()) as u64)
        };
        QueueStatus {
            path: queue.path.clone(),
            weight: queue.weight,
            is_paused: queue.paused_by.is_some(),
            strategy: queue.strategy,
            is_reclaimable: queue.is_reclaimable,
            share: shares.dominant(id),
            fair_share: fair[id],
            used: queue.usage.resources(),
            waiting: waiting[id].resources(),
            quotas: queue.quotas.iter().map(quota).collect(),
        }
    });
    statuses.collect()
}
