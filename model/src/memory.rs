//! What plans depend on and the cluster's objects do not show. This is a stored format.
//!
//! Jobs are named by a pod's UID or by [`GangKey::id`](crate::GangKey::id). Times are seconds since
//! the Unix epoch.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Finished, Runtimes, Text, Uid};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    pub holds: BTreeMap<Text, HoldRecord>,
    /// The gangs that have some pods placed, but fewer than their minimum.
    #[serde(rename = "stalls")]
    pub incomplete_gangs: BTreeMap<Text, IncompleteGang>,
    /// The jobs that have had pods evicted for them.
    pub preemptors: BTreeMap<Text, Preemptor>,
    /// The clock of the preemption rate limit, in milliseconds. Each preemption advances it.
    pub preemption_clock: i64,
    pub usage: RecentUsage,
    #[serde(skip_serializing_if = "Runtimes::is_empty")]
    pub runtimes: Runtimes,
    /// The pods that were started on held room, each with the job that held it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub backfilled: BTreeMap<Uid, Text>,
    /// The moves under way, by the UID of the evicted pod.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub moves: BTreeMap<Uid, Move>,
    /// The replacements of the pods that were moved. They are not moved again.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub moved: BTreeSet<Uid>,
    /// By gang, the finished members whose pods have been deleted or have no controller.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub finished: BTreeMap<Text, Vec<Finished>>,
    /// The ProvisioningRequests that weir has made, by gang.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_requests: BTreeMap<Text, NodeRequest>,
}

impl Memory {
    /// Merges in the memory that an earlier process stored. Where both have an entry, this process's wins.
    pub fn absorb(&mut self, mut stored: Self) {
        stored.holds.append(&mut self.holds);
        stored.incomplete_gangs.append(&mut self.incomplete_gangs);
        stored.preemptors.append(&mut self.preemptors);
        stored.backfilled.append(&mut self.backfilled);
        stored.moves.append(&mut self.moves);
        stored.moved.append(&mut self.moved);
        stored.finished.append(&mut self.finished);
        stored.node_requests.append(&mut self.node_requests);
        self.runtimes.absorb(stored.runtimes);
        stored.runtimes = std::mem::take(&mut self.runtimes);
        if stored.usage.shares.is_empty() {
            stored.usage = std::mem::take(&mut self.usage);
        }
        *self =
            Self { preemption_clock: self.preemption_clock.max(stored.preemption_clock), ..stored };
    }

    /// How many preemptions the rate limit allows now: at most ten seconds' worth, or one.
    pub fn preemptions_allowed(&self, per_minute: u32, now: i64) -> i64 {
        let (gap, now) = (preemption_gap(per_minute), now.saturating_mul(1000));
        let debt = self.preemption_clock.saturating_sub(now).max(0);
        (gap.max(10_000) - debt).max(0) / gap
    }

    pub fn count_preemption(&mut self, per_minute: u32, now: i64) {
        let start = self.preemption_clock.max(now.saturating_mul(1000));
        self.preemption_clock = start.saturating_add(preemption_gap(per_minute));
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

fn preemption_gap(per_minute: u32) -> i64 {
    (60_000 / i64::from(per_minute.max(1))).max(1)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HoldRecord {
    /// The held nodes. Empty once the hold has lapsed.
    pub nodes: Vec<Text>,
    /// When the nodes were last chosen from the whole cluster.
    pub chosen: i64,
    /// The fewest pods that the hold has had to wait for.
    pub awaited: usize,
    /// When the hold lapses unless it makes progress, or when it lapsed.
    pub lapses: i64,
    /// Whether this is the first of all holds.
    pub is_first: bool,
    /// The hold's position among those of the last round. Holds of one priority keep that order.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub number: u64,
    /// The pods that an earlier hold of the job waited for in vain. The job does not wait for them again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub outlasting: BTreeSet<Uid>,
}

/// A ProvisioningRequest that weir has made, and the number of its PodTemplates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRequest {
    pub namespace: Text,
    pub name: Text,
    pub templates: usize,
    pub created: i64,
}

/// The room that is kept for the replacement of a pod that was moved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub controller: Uid,
    /// The path of the queue that the room is charged to.
    pub queue: Text,
    pub node: Text,
    pub requests: BTreeMap<Text, u64>,
    pub until: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IncompleteGang {
    pub since: i64,
    /// Whether the gang is known for certain never to have run with its minimum.
    pub never_ran: bool,
    pub is_reported: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Preemptor {
    pub attempts: u32,
    /// `None` while the job's victims terminate. If the job then loses their room, nothing more is evicted for it
    /// before this time.
    #[serde(rename = "restsUntil")]
    pub backs_off_until: Option<i64>,
}

/// The shares that queues have had, averaged with a half-life.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecentUsage {
    pub time: i64,
    /// The average share of each queue, by its path.
    pub shares: BTreeMap<Text, f64>,
}

impl RecentUsage {
    /// The average below which an idle queue is forgotten.
    const NEGLIGIBLE: f64 = 1e-6;

    /// Moves the averages on to `now`, with the shares that have been in force meanwhile.
    pub fn advance(&mut self, shares: &BTreeMap<Text, f64>, half_life: i64, now: i64) {
        let elapsed = now.saturating_sub(self.time).max(0);
        let kept = 0.5_f64.powf(elapsed as f64 / half_life.max(1) as f64);
        self.shares.values_mut().for_each(|average| *average *= kept);
        for (path, share) in shares.iter().filter(|_| elapsed > 0) {
            *self.shares.entry(path.clone()).or_default() += share * (1.0 - kept);
        }
        self.shares
            .retain(|path, average| *average > Self::NEGLIGIBLE || shares.contains_key(path));
        self.time = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn preemptions_come_in_short_bursts_at_the_set_rate() {
        let mut memory = Memory::default();
        assert_eq!([600, 2].map(|rate| memory.preemptions_allowed(rate, 1000)), [100, 1]);
        memory.count_preemption(2, 1000);
        assert_eq!([1000, 1029, 1030].map(|now| memory.preemptions_allowed(2, now)), [0, 0, 1]);
    }

    #[test]
    fn usage_halves_with_each_half_life_and_is_forgotten_in_the_end() {
        let mut usage = RecentUsage::default();
        usage.advance(&[("a".into(), 1.0)].into(), 100, 100);
        assert_eq!(usage.shares["a"], 0.5);
        usage.advance(&BTreeMap::new(), 100, 300);
        assert_eq!(usage.shares["a"], 0.125);
        usage.advance(&BTreeMap::new(), 100, 3000);
        assert!(usage.shares.is_empty());
    }
}
