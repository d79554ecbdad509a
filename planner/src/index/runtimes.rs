//! What queues say about the runtimes of their pods.

use cache::Cache;
use model::{Estimate, Pod};

use super::queues::{Limit, QueueId, Queues};

/// The runtimes of pods under their queues' rules. In each method, `queue` is `None` for a foreign pod.
impl Queues {
    /// After how long weir ends a pod.
    pub fn runtime_limit(&self, cache: &Cache, pod: &Pod, queue: Option<QueueId>) -> Option<Limit> {
        let rules = &self.all[queue?].runtimes;
        let least = rules.least_limit().filter(|_| !pod.belongs_to_node())?;
        if pod.runtime.is_some() || cache.deadline_of(pod, 0).is_some() {
            rules.max
        } else {
            Some(least)
        }
    }

    /// When a pod will have ended, by what it states or by its queue's limit.
    pub fn sure_end(
        &self,
        cache: &Cache,
        pod: &Pod,
        queue: Option<QueueId>,
        now: i64,
    ) -> Option<i64> {
        let limit = self.runtime_limit(cache, pod, queue);
        let of_limit = limit.map(|(seconds, _)| pod.started.unwrap_or(now).saturating_add(seconds));
        cache.end_of(pod, now).into_iter().chain(of_limit).filter(|&end| end >= now).min()
    }

    pub fn estimate(&self, cache: &Cache, pod: &Pod, queue: Option<QueueId>, now: i64) -> Estimate {
        let limit = self.runtime_limit(cache, pod, queue);
        let rest =
            limit.map_or(i64::MAX, |(seconds, _)| seconds.saturating_sub(pod.age(now)).max(0));
        cache.estimate(pod, now).at_most(rest)
    }

    /// Whether a pod is declared restartable, and is one that may be evicted for that. Evicting a member
    /// would stop its whole gang.
    pub fn is_restartable(&self, pod: &Pod, queue: Option<QueueId>) -> bool {
        queue.is_some_and(|queue| {
            pod.is_restartable.unwrap_or(self.all[queue].runtimes.is_restartable)
        }) && pod.gang.is_none()
            && !pod.is_protected
            && !pod.leads
    }
}
