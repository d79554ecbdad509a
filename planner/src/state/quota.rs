//! How much of each quota is in use in each stage.

use model::{Node, Quota, Resources};
use rustc_hash::FxHashMap;

use crate::index::queues::{Counted, QueueId, Queues, QuotaId};
use crate::timeline::{Sign, Stage, Stages, Timeline};

pub struct QuotaUsage<'a> {
    queues: &'a Queues,
    /// How each quota's usage differs from the index's, by [`Counted`] and by stage.
    changes: FxHashMap<QuotaId, [Timeline<i128>; 3]>,
}

impl<'a> QuotaUsage<'a> {
    pub fn new(queues: &'a Queues) -> Self {
        Self { queues, changes: FxHashMap::default() }
    }

    pub fn of(&self, quota: QuotaId, counted: Counted, stage: Stage) -> u128 {
        let change = self.changes.get(&quota).map_or(0, |changes| changes[counted as usize][stage]);
        (self.queues.quotas[quota].usage[counted as usize] + change).max(0) as u128
    }

    pub(super) fn charge(
        &mut self,
        (queue, requests, node): (QueueId, &Resources, Option<&Node>),
        counted: &[Counted],
        stages: Stages,
        sign: Sign,
    ) {
        for &id in &self.queues.all[queue].binding {
            let (amount, changes) = (
                sign.of(self.queues.quotas[id].quota.asked(requests, node)),
                self.changes.entry(id).or_default(),
            );
            for &counted in counted {
                changes[counted as usize][stages.clone()]
                    .iter_mut()
                    .for_each(|change| *change += amount);
            }
        }
    }

    /// The first cap that a queue would exceed with `more` of each quota, and the first stage in which it would.
    pub fn breach(
        &self,
        queue: QueueId,
        mut stages: Stages,
        more: impl Fn(&Quota) -> u64,
    ) -> Option<(QuotaId, Stage)> {
        self.queues.caps(queue).next()?;
        stages.find_map(|stage| {
            let is_breached = |&(id, quota, cap): &(QuotaId, &Quota, u64)| {
                let more = u128::from(more(quota));
                more > 0 && self.of(id, Counted::All, stage) + more > cap.into()
            };
            Some((self.queues.caps(queue).find(is_breached)?.0, stage))
        })
    }
}

/// Whether a queue's own guarantee covers some work: it asks for something that is guaranteed, and
/// for all such things, the usage with that work is within the guarantee. `usage` is given the amount
/// that is asked of a quota.
pub fn is_guaranteed(
    queues: &Queues,
    queue: QueueId,
    asks: impl Fn(&Quota) -> u64,
    usage: impl Fn(QuotaId, u128) -> u128,
) -> bool {
    let mut verdicts = queues.all[queue].quotas.iter().filter_map(|&id| {
        let quota = &queues.quotas[id].quota;
        let asked = Some(quota).filter(|quota| quota.guarantee > 0).map_or(0, &asks);
        (asked > 0).then(|| usage(id, asked.into()) <= quota.guarantee.into())
    });
    verdicts.next() == Some(true) && verdicts.all(|is_within| is_within)
}
