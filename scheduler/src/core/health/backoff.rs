//! The back-off from a node after its kubelet rejected a pod.
//!
//! ```text
//! rejection -> closed -> [trusting its count] -> open to one -> tried by one -> admitted: over
//!                ^                                                   |
//!                +------------ rejected: twice as long --------------+
//! ```

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use model::{Concern, Exclusion, Probe, Text, Uid};
use serde::{Deserialize, Serialize};

/// A probe pod that is neither admitted nor rejected within this time makes way for another.
const PROBE_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// The node is at fault.
    Avoid,
    /// The kubelet's view of the node differed from the API server's, as after a race with another scheduler.
    Pause,
    /// The node is at fault, but too many are avoided already, so it is closed only for a second.
    Capped,
}

impl Severity {
    /// In seconds: how long the node is closed at first and at most, and when the back-off lapses without a rejection.
    fn times(self) -> [i64; 3] {
        match self {
            Self::Avoid => [15, 600, 24 * 3600],
            Self::Pause => [1, 30, 900],
            Self::Capped => [1, 1, 300],
        }
    }
}

/// In seconds, how long at first and at most the kubelet's count of used resources overrides the API server's.
const TRUST: [i64; 2] = [5, 600];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Backoff {
    pub cause: Text,
    pub concern: Concern,
    pub severity: Severity,
    /// How often the node has rejected a pod again after a back-off. Each level doubles the times.
    pub level: u32,
    pub since: Timestamp,
    /// The job whose pods the node has rejected, as long as there is only one.
    pub job: Option<Uid>,
    pub hidden: BTreeMap<Text, u64>,
    #[serde(skip)]
    pub probe: Option<(Uid, Timestamp)>,
}

impl Backoff {
    pub fn new(
        cause: &Text,
        concern: &Concern,
        job: Option<&Uid>,
        level: usize,
        now: Timestamp,
    ) -> Self {
        Self {
            cause: cause.clone(),
            concern: concern.clone(),
            severity: Severity::Pause,
            level: level as u32,
            since: now,
            job: job.cloned(),
            hidden: BTreeMap::new(),
            probe: None,
        }
    }

    /// Records another rejection. Those that arrive while the node is still closed do not lengthen the back-off.
    pub fn renew(&mut self, job: Option<&Uid>, now: Timestamp) {
        if now >= self.closed_until() {
            self.level = self.level.saturating_add(1);
            self.since = now;
            self.hidden.clear();
        }
        self.probe = None;
        self.job.take_if(|first| Some(&*first) != job);
    }

    pub fn takes_probe(&self, now: Timestamp) -> bool {
        now >= self.trusted_until()
    }

    pub fn has_lapsed(&self, now: Timestamp) -> bool {
        now >= self.lapses()
    }

    pub fn exclusion(&self, now: Timestamp) -> Option<Exclusion> {
        let probe = match &self.probe {
            _ if now < self.closed_until() => Probe::NotYet,
            _ if !self.takes_probe(now) => return None,
            Some((uid, started)) if now < after(*started, PROBE_TIMEOUT) => {
                Probe::Sent(uid.clone())
            }
            _ => Probe::Due,
        };
        Some(Exclusion { concern: self.concern.clone(), cause: self.cause.clone(), probe })
    }

    pub fn hidden(&self, now: Timestamp) -> impl Iterator<Item = (&Text, &u64)> {
        self.hidden.iter().filter(move |_| !self.takes_probe(now))
    }

    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let probe = self.probe.as_ref().map(|&(_, started)| after(started, PROBE_TIMEOUT));
        let times =
            [self.closed_until(), self.trusted_until(), self.lapses()].into_iter().chain(probe);
        times.filter(|&time| time > now).min()
    }

    fn closed_until(&self) -> Timestamp {
        let [first, longest, _] = self.severity.times();
        self.doubled(first, longest)
    }

    fn trusted_until(&self) -> Timestamp {
        if self.hidden.is_empty() { self.closed_until() } else { self.doubled(TRUST[0], TRUST[1]) }
    }

    fn lapses(&self) -> Timestamp {
        after(self.since, SignedDuration::from_secs(self.severity.times()[2]))
    }

    fn doubled(&self, first: i64, longest: i64) -> Timestamp {
        after(self.since, SignedDuration::from_secs((first << self.level.min(20)).min(longest)))
    }
}

/// Adds a duration without overflow, since a stored time can have any value.
pub fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}
