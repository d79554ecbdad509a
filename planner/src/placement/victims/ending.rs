//! Whom a hold may wait for: the pods that end by themselves, the soonest first.

use model::{NodeId, Pod};

use super::departures::{Cost, Departures};
use crate::index::running::RunningPod;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::Transaction;
use crate::timeline::SOMEDAY;

pub struct Ending<'a>(pub &'a Snapshot<'a>);

impl Ending<'_> {
    /// `None` if it is unknown, or has passed.
    pub fn end(&self, pod: &Pod) -> Option<i64> {
        self.0.cache.end_of(pod, self.0.now).filter(|&end| end >= self.0.now)
    }
}

impl<'a> Departures<'a> for Ending<'a> {
    const ARE_EVICTIONS: bool = false;

    fn cost(&self, RunningPod { pod, .. }: RunningPod<'a>) -> Option<Cost> {
        // A pod that is a little late is likely to end soon, and must not cost a hold its nodes.
        let now = self.0.now;
        let worst = self
            .0
            .cache
            .end_of(pod, now)
            .map_or(SOMEDAY, |end| now.saturating_add_unsigned(now.abs_diff(end)));
        (!pod.never_ends()).then_some(Cost { worst, pods: 1, ..Cost::FREE })
    }

    fn nodes(&self, _: &Transaction<'a>) -> impl Iterator<Item = (i64, NodeId)> {
        self.0.index.running.by_end().map(|node| (SOMEDAY, node))
    }
}
