//! Whom a hold may wait for: the pods that end by themselves, the soonest first.

use model::{Cluster, Pod};

use super::{Leavers, Price};
use crate::board::SOMEDAY;

pub struct Ending<'a> {
    pub cluster: &'a Cluster,
    pub now: i64,
}

impl Ending<'_> {
    /// `None` if it is unknown, or has passed.
    pub fn end(&self, pod: &Pod) -> Option<i64> {
        self.cluster.end_of(pod, self.now).filter(|&end| end >= self.now)
    }
}

impl<'a> Leavers<'a> for Ending<'_> {
    fn price(&self, pod: &Pod) -> Option<Price> {
        // A pod that is a little late is likely to end soon, and must not cost a hold its nodes.
        let guess = |end: i64| self.now.saturating_add_unsigned(self.now.abs_diff(end));
        let worst = self.cluster.end_of(pod, self.now).map_or(SOMEDAY, guess);
        (!pod.never_ends()).then_some(Price { worst, pods: 1, ..Price::FREE })
    }
}
