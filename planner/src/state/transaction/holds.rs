//! When held room is needed, and which pods may use it until then.

use std::collections::BTreeMap;

use cache::SubjectId;
use model::{NodeId, Resources};

use super::{Checkpoint, Operation, Transaction};
use crate::collections::sorted;
use crate::index::queues::QueueId;
use crate::state::class::Candidate;
use crate::timeline::{END, End, FIRST_HOLD, NOW, Stages};

/// When held room is needed.
#[derive(Clone, Copy)]
pub struct Due {
    /// The room is not needed before this time, by the stated runtimes of the pods that the hold waits for.
    pub surely: i64,
    /// The room is not needed before this time, by estimated runtimes too. A pod that ends earlier may use it.
    pub likely: i64,
    /// Restartable pods may use the room, since the job can take it back.
    pub is_lent: bool,
    /// When the job will start, or [`SOMEDAY`](crate::timeline::SOMEDAY) unless every awaited pod has a stated end.
    pub start: i64,
}

impl Due {
    /// Room that is needed at once, so that no pod may backfill it.
    pub const AT_ONCE: Self =
        Self { surely: i64::MIN, likely: i64::MIN, is_lent: false, start: i64::MIN };

    /// Combines the due times of two jobs that need room on one node.
    fn and(self, other: Self) -> Self {
        Self {
            surely: self.surely.min(other.surely),
            likely: self.likely.min(other.likely),
            is_lent: self.is_lent,
            start: self.start.max(other.start),
        }
    }
}

/// A job with a hold, which has a stage of its own.
pub struct Holder {
    queue: QueueId,
    due: i64,
    /// The subjects that the job's hard rules count over domains wider than one node.
    wide_subjects: Vec<SubjectId>,
}

impl Transaction<'_> {
    /// Closes the stage of a hold, whose pods have been assumed since a checkpoint.
    pub fn add_hold(&mut self, queue: QueueId, checkpoint: Checkpoint, nodes: &[NodeId], due: Due) {
        let counters =
            self.assumed(checkpoint).flat_map(|(candidate, _)| candidate.class.terms.required());
        let wide = counters
            .map(|id| &self.counters.all[id])
            .filter(|counter| !counter.topology.is_per_host());
        let wide_subjects = sorted(wide.filter_map(|counter| counter.subject));
        self.holders.push(Holder { queue, due: due.likely, wide_subjects });
        for (candidate, node) in Vec::from_iter(self.assumed(checkpoint)) {
            self.held.extend(candidate.class.needs.iter().map(|&(column, _)| (node, column)));
        }
        nodes.iter().for_each(|&node| self.set_due(node, due));
    }

    /// Lets pods that end before some time use the room that was withheld since a checkpoint.
    pub fn defer_withheld(&mut self, queue: QueueId, checkpoint: Checkpoint, time: i64) {
        let withheld =
            self.withheld_since(checkpoint).map(|(node, amounts)| (node, amounts.clone()));
        let withheld: Vec<(NodeId, Resources)> = withheld.collect();
        self.rollback(checkpoint);
        for (node, amounts) in withheld {
            self.stages_in_use = self.stages_in_use.max(FIRST_HOLD + 1);
            self.held.extend(self.columns(&amounts).into_iter().map(|(column, _)| (node, column)));
            self.perform(Operation::Withhold(queue, node, amounts), FIRST_HOLD..END);
            self.set_due(node, Due { surely: time, likely: time, ..Due::AT_ONCE });
        }
    }

    pub fn hold_count(&self) -> usize {
        self.holders.len()
    }

    /// Whether some of a resource on a node is held, or will be as it comes free.
    pub fn holds(&self, node: NodeId, column: usize) -> bool {
        self.held.contains(&(node, column))
    }

    /// The held nodes, each with when its room is needed.
    pub fn due(&self) -> &BTreeMap<NodeId, Due> {
        &self.due
    }

    /// The stages in which a pod would hold room on a node. A backfilled pod is gone before those of the holds.
    pub(super) fn reach(&self, candidate: Candidate<'_>, node: NodeId) -> Stages {
        let is_in_time = |due: &Due| match candidate.ends {
            End::OnDemand(time) => due.is_lent && (time <= self.snapshot.now || time < due.likely),
            ends => ends.time() < due.likely,
        };
        let backfills = self.stage == NOW
            && candidate.ends != End::Unknown
            && self.due.get(&node).is_some_and(is_in_time)
            && !self.delays_a_hold(candidate);
        self.stage..if backfills { FIRST_HOLD } else { END }
    }

    fn set_due(&mut self, node: NodeId, due: Due) {
        let allows_backfill = self.snapshot.policy.holds.backfill;
        let due = if allows_backfill { due } else { Due { start: due.start, ..Due::AT_ONCE } };
        self.due.entry(node).and_modify(|earlier| *earlier = earlier.and(due)).or_insert(due);
    }

    /// Whether a pod could be in a hold's way from any node, through a cap or a rule over a zone.
    fn delays_a_hold(&self, candidate: Candidate<'_>) -> bool {
        self.holders.iter().any(|holder| {
            holder.due <= candidate.ends.time()
                && (candidate
                    .class
                    .subjects
                    .iter()
                    .any(|subject| holder.wide_subjects.contains(subject))
                    || self.snapshot.queues.share_a_cap(holder.queue, candidate.queue))
        })
    }
}
