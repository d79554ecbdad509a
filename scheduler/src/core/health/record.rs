//! One node's history: its episodes of trouble, and the back-offs in force. This is stored and
//! served as it is, so fields may be added with a default, and never changed.

use jiff::{SignedDuration, Timestamp};
use model::{Node, NodeBackoff, Pressure, Text, Uid};
use serde::{Deserialize, Serialize};

use super::backoff::{Backoff, after};

pub const NOT_READY: &str = "NotReady";
const MOST_EPISODES: usize = 12;
/// The most episodes that are kept as a time and a count only, once they no longer fit among the full ones.
const MOST_EARLIER: usize = 100;
const MOST_OFFENDERS: usize = 4;
/// How long an episode stays open without a node condition or a back-off to confirm it.
const UNCONFIRMED: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub uid: Uid,
    pub boot_id: Text,
    pub cordoned: bool,
    /// When the node was found deleted.
    pub deleted: Option<Timestamp>,
    /// The latest episodes, the oldest first.
    pub episodes: Vec<Episode>,
    pub backoffs: Vec<Backoff>,
    /// When each episode that no longer fits was detected, and how many pods it lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<(Timestamp, u32)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Episode {
    /// A node condition, or the reason of a rejection.
    pub cause: Text,
    /// The kubelet's latest message.
    pub evidence: Text,
    pub pods_lost: u32,
    pub detected: Timestamp,
    /// When weir began to avoid the node.
    pub started: Option<Timestamp>,
    pub remediated: Option<Timestamp>,
    #[serde(rename = "type")]
    pub ending: Option<Ending>,
    /// Whether the node has shown the cause as a condition.
    pub is_condition: bool,
    pub starved_resource: Option<Text>,
    pub offenders: Vec<Offender>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Ending {
    Recovered,
    MachineDeletion,
    /// Someone cordoned or rebooted the node.
    External,
    /// The trouble cleared before weir acted.
    Aborted,
}

impl Ending {
    pub const NAMES: [&str; 4] = ["recovered", "machineDeletion", "external", "aborted"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Offender {
    pub namespace: Text,
    pub pod: Text,
    pub container: Text,
    pub used_bytes: Option<u64>,
}

impl Episode {
    /// The episode as the API and `weir explain` show it, which is not how it is stored.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "cause": self.cause,
            "evidence": self.evidence,
            "podsLost": self.pods_lost,
            "detected": self.detected,
            "started": self.started,
            "remediated": self.remediated,
            "type": self.ending,
            "starvedResource": self.starved_resource,
            "offenders": self.offenders,
        })
    }

    /// How the episode ended, in words for people.
    pub fn outcome(&self) -> &'static str {
        match self.ending {
            None => "still going on",
            Some(Ending::Recovered) => "the node recovered",
            Some(Ending::MachineDeletion) => "the node was deleted",
            Some(Ending::External) => "the node was cordoned or rebooted",
            Some(Ending::Aborted) => "it cleared before weir acted",
        }
    }

    pub fn is_open(&self) -> bool {
        self.ending.is_none()
    }

    pub fn blame(&mut self, offender: Offender) {
        let is_same =
            |old: &Offender| (&old.pod, &old.container) == (&offender.pod, &offender.container);
        match self.offenders.iter().position(is_same) {
            Some(index) => {
                self.offenders[index].used_bytes =
                    offender.used_bytes.or(self.offenders[index].used_bytes)
            }
            None => self.offenders.push(offender),
        }
        self.offenders.sort_by_key(|offender| std::cmp::Reverse(offender.used_bytes));
        self.offenders.truncate(MOST_OFFENDERS);
    }
}

/// The conditions of a node that count as trouble. A node that is still starting has none.
pub fn troubles(node: &Node, has_been_ready: bool) -> Vec<&'static str> {
    let not_ready = node.readiness.is_down().then_some(NOT_READY);
    let pressures = node.pressures.iter().copied().map(Pressure::name);
    pressures.chain(not_ready).filter(|_| !is_starting(node, has_been_ready)).collect()
}

pub fn is_starting(node: &Node, has_been_ready: bool) -> bool {
    node.readiness.is_down() && !has_been_ready
}

impl Record {
    /// The open episode with this cause, which begins now if there is none.
    pub fn episode(&mut self, cause: &str, now: Timestamp) -> &mut Episode {
        let index =
            self.episodes.iter().position(|episode| episode.is_open() && episode.cause == cause);
        let index = index.unwrap_or_else(|| {
            if self.episodes.len() >= MOST_EPISODES {
                let oldest = self.episodes.iter().position(|episode| !episode.is_open());
                let dropped = self.episodes.remove(oldest.unwrap_or(0));
                self.count_earlier(&dropped);
                self.backoffs
                    .retain(|backoff| !dropped.is_open() || backoff.cause != dropped.cause);
            }
            self.episodes.push(Episode {
                cause: cause.into(),
                evidence: Text::default(),
                pods_lost: 0,
                detected: now,
                started: None,
                remediated: None,
                ending: None,
                is_condition: false,
                starved_resource: None,
                offenders: Vec::new(),
            });
            self.episodes.len() - 1
        });
        &mut self.episodes[index]
    }

    fn count_earlier(&mut self, dropped: &Episode) {
        self.earlier.push((dropped.detected, dropped.pods_lost));
        self.earlier.drain(..self.earlier.len().saturating_sub(MOST_EARLIER));
    }

    /// Brings the record in line with the node, or with its absence.
    pub fn see(&mut self, node: Option<&Node>, has_been_ready: bool, now: Timestamp) {
        if node.is_none_or(|node| node.uid != self.uid) {
            self.end(now, |_| Some(Ending::MachineDeletion));
            self.backoffs.clear();
            self.deleted.get_or_insert(now);
        }
        let Some(node) = node.filter(|node| !node.unreadable) else { return };
        let has_rebooted = !self.boot_id.is_empty() && node.boot_id != self.boot_id;
        if has_rebooted || (node.unschedulable && !self.cordoned) {
            self.end(now, |_| Some(Ending::External));
        }
        if has_rebooted {
            self.backoffs.clear();
        }
        (self.uid, self.boot_id) = (node.uid.clone(), node.boot_id.clone());
        (self.cordoned, self.deleted) = (node.unschedulable, None);

        // A node with an open episode has been ready, even if that was before weir last started.
        let has_been_ready = has_been_ready || self.episodes.iter().any(Episode::is_open);
        let troubles = troubles(node, has_been_ready);
        let has_cleared =
            |episode: &Episode| episode.is_condition && !troubles.contains(&&*episode.cause);
        self.end(now, |episode| has_cleared(episode).then_some(Ending::Recovered));
        // From here on the condition itself keeps pods off, and only for as long as it lasts.
        self.backoffs.retain(|backoff| !troubles.contains(&&*backoff.cause));
        for trouble in troubles.into_iter().filter(|_| !node.unschedulable) {
            let episode = self.episode(trouble, now);
            episode.is_condition = true;
            episode.started.get_or_insert(now);
        }
    }

    /// Ends the back-offs that `is_over` picks, and the episodes that nothing keeps open any more.
    pub fn settle(&mut self, now: Timestamp, is_over: impl Fn(&Backoff) -> bool) {
        let over: Vec<Backoff> = self.backoffs.extract_if(.., |backoff| is_over(backoff)).collect();
        let causes: Vec<Text> = self.backoffs.iter().map(|backoff| backoff.cause.clone()).collect();
        self.end(now, |episode| {
            let is_due = over.iter().any(|backoff| backoff.cause == episode.cause)
                || now >= after(episode.detected, UNCONFIRMED);
            let is_kept_open = episode.is_condition || causes.contains(&episode.cause);
            let ending =
                if episode.started.is_some() { Ending::Recovered } else { Ending::Aborted };
            (is_due && !is_kept_open).then_some(ending)
        });
    }

    pub fn node_backoff(&self, now: Timestamp) -> NodeBackoff {
        let hidden = self.backoffs.iter().flat_map(|backoff| backoff.hidden(now));
        NodeBackoff {
            hidden: hidden.map(|(name, &amount)| (name.clone(), amount)).collect(),
            exclusions: self.backoffs.iter().filter_map(|backoff| backoff.exclusion(now)).collect(),
        }
    }

    /// When time alone next changes something.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let unconfirmed =
            self.episodes.iter().filter(|episode| episode.is_open() && !episode.is_condition);
        let timeouts = unconfirmed.map(|episode| after(episode.detected, UNCONFIRMED));
        let backoffs = self.backoffs.iter().filter_map(|backoff| backoff.next_change(now));
        timeouts.filter(|&time| time > now).chain(backoffs).min()
    }

    pub fn episodes_since(&self, time: Timestamp) -> impl Iterator<Item = &Episode> {
        self.episodes.iter().filter(move |episode| episode.is_open() || episode.detected >= time)
    }

    /// Puts the stored episodes before those that this process has recorded, and ends any that were still open.
    pub fn prepend(&mut self, mut stored: Self, now: Timestamp) {
        stored.end(now, |_| Some(Ending::Recovered));
        self.episodes.splice(..0, stored.episodes);
        self.earlier.splice(..0, stored.earlier);
        let excess = self.episodes.len().saturating_sub(MOST_EPISODES);
        Vec::from_iter(self.episodes.drain(..excess))
            .iter()
            .for_each(|old| self.count_earlier(old));
    }

    fn end(&mut self, now: Timestamp, ending: impl Fn(&Episode) -> Option<Ending>) {
        for episode in self.episodes.iter_mut().filter(|episode| episode.is_open()) {
            episode.ending = ending(episode);
            episode.remediated = episode.ending.map(|_| now);
        }
    }
}
