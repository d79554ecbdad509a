//! Who may leave to make room, and at what cost.

use model::{NodeId, Pod};

use crate::index::running::RunningPod;
use crate::state::transaction::Transaction;

/// What it costs for some pods to leave. Earlier fields outrank later ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    /// The highest priority among the victims of a preemption, or the latest end among the pods that a hold awaits.
    pub worst: i64,
    /// How many Jobs fail for good.
    pub failed_jobs: u64,
    pub leaders: u64,
    pub pods: u64,
    pub seconds_lost: u64,
}

impl Cost {
    pub const FREE: Self =
        Self { worst: i64::MIN, failed_jobs: 0, leaders: 0, pods: 0, seconds_lost: 0 };

    pub fn plus(self, other: Self) -> Self {
        Self {
            worst: self.worst.max(other.worst),
            failed_jobs: self.failed_jobs + other.failed_jobs,
            leaders: self.leaders + other.leaders,
            pods: self.pods + other.pods,
            seconds_lost: self.seconds_lost.saturating_add(other.seconds_lost),
        }
    }
}

pub trait Departures<'a> {
    /// Whether a pod that leaves loses its work.
    const ARE_EVICTIONS: bool;

    /// What it costs for a pod to leave. `None` if the pod may not leave.
    fn cost(&self, running: RunningPod<'a>) -> Option<Cost>;

    /// The nodes on which some pod may leave, the most promising first, each with the least
    /// [`Cost::worst`] of a pod there if that is known. A node may come twice.
    fn nodes(&self, transaction: &Transaction<'a>) -> impl Iterator<Item = (i64, NodeId)>;

    /// Whether removing a pod would take other members of its gang with it.
    fn takes_others(&self, _transaction: &Transaction<'a>, _pod: &'a Pod) -> bool {
        false
    }

    /// Whether losing a pod would make its Job fail for good, which the earlier victims have not.
    fn fails_job(&self, _transaction: &Transaction<'a>, _pod: &'a Pod) -> bool {
        false
    }

    /// How many Jobs the pods that have left since a checkpoint make fail.
    fn failed_jobs(&self, _transaction: &Transaction<'a>, _checkpoint: usize) -> u64 {
        0
    }

    /// Takes a pod out with all that must go with it, or returns false and leaves no trace.
    fn remove(&self, transaction: &mut Transaction<'a>, running: RunningPod<'a>) -> bool {
        transaction.vacate(running);
        true
    }

    /// What the pods that have left since a checkpoint cost together.
    fn cost_since(&self, transaction: &Transaction<'a>, checkpoint: usize) -> Cost {
        transaction.vacated(checkpoint).filter_map(|running| self.cost(running)).fold(
            Cost { failed_jobs: self.failed_jobs(transaction, checkpoint), ..Cost::FREE },
            Cost::plus,
        )
    }

    /// Like [`Self::remove`], for a pod that may have gone with another already.
    fn see_off(&self, transaction: &mut Transaction<'a>, running: RunningPod<'a>) -> bool {
        transaction.is_gone(running.pod) || self.remove(transaction, running)
    }
}
