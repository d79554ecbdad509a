//! Whom a hold may wait for: the pods that end by themselves, the soonest first.

use std::cell::RefCell;
use std::collections::BTreeSet;

use model::{Estimate, GangKey, NodeId, Text, Uid};
use rustc_hash::FxHashMap;

use super::departures::{Cost, Departures};
use crate::index::running::RunningPod;
use crate::job::Job;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::Transaction;
use crate::timeline::SOMEDAY;

pub struct Ending<'s, 'a> {
    snapshot: &'a Snapshot<'a>,
    name: Text,
    /// The job's own gang. A hold cannot wait for its members, which work only once the job has started.
    gang: Option<&'a GangKey>,
    /// The pods that the job has waited for in vain before.
    outlasting: &'s BTreeSet<Uid>,
    ends: RefCell<FxHashMap<&'a Uid, i64>>,
}

impl<'s, 'a> Ending<'s, 'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, job: &Job<'a>, outlasting: &'s BTreeSet<Uid>) -> Self {
        Self {
            snapshot,
            name: job.subject.name(),
            gang: job.gang(),
            outlasting,
            ends: RefCell::default(),
        }
    }

    /// Whether a pod gives its room back when the job asks.
    pub fn is_borrower(&self, running: RunningPod<'_>) -> bool {
        self.snapshot.has_borrowed(running, &self.name)
    }

    /// A pod's remaining seconds, at a quantile such that all pods of its node end within theirs with `probability`.
    fn remaining(&self, RunningPod { pod, node, queue }: RunningPod<'_>, probability: f64) -> i64 {
        let pods = self.snapshot.index.running.ending_pods(node).max(1);
        self.snapshot.estimate(pod, queue).remaining(probability.powf(1.0 / pods as f64))
    }
}

impl<'a> Departures<'a> for Ending<'_, 'a> {
    const ARE_EVICTIONS: bool = false;

    fn cost(&self, running @ RunningPod { pod, .. }: RunningPod<'a>) -> Option<Cost> {
        let is_own =
            pod.gang_key().is_some_and(|gang| Some(gang) == self.gang) && !pod.is_leaving();
        if self.is_borrower(running) {
            return Some(Cost { worst: self.snapshot.now, ..Cost::FREE });
        } else if is_own
            || pod.never_ends()
            || pod.is_stuck(self.snapshot.now)
            || self.outlasting.contains(&pod.uid)
        {
            return None;
        }
        let end = || self.snapshot.now.saturating_add(self.remaining(running, Estimate::LIKELY));
        let worst = *self.ends.borrow_mut().entry(&pod.uid).or_insert_with(end);
        Some(Cost { worst, pods: 1, ..Cost::FREE })
    }

    fn nodes(&self, _: &Transaction<'a>) -> impl Iterator<Item = (i64, NodeId)> {
        self.snapshot.index.running.by_end().map(|node| (SOMEDAY, node))
    }
}
