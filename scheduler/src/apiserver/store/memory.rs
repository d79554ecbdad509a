//! Keeps the scheduler's [`Memory`] in a ConfigMap, so that holds and recent usage survive a restart.
//!
//! weir writes nothing before it has read what is there, and never over what it cannot read.

use std::time::Duration;

use model::Memory;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{mpsc, watch};
use tracing::{error, warn};

use super::{Home, MOST_BYTES, RETRY_TIME, Slot};
use crate::apiserver::api::Api;
use crate::core::Failure;

const VERSION: u64 = 1;
pub const KEY: &str = "memory.json";
const BATCH_TIME: Duration = Duration::from_secs(1);
/// Recent usage and runtimes change all the time, and are saved only after so many seconds.
const USAGE_INTERVAL: u64 = 30;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    #[serde(flatten)]
    memory: Memory,
}

/// The loop's end of the store: it passes on the states that are worth saving.
pub struct Saver {
    /// The channel to the store's task. Dropping it makes the task save the last state and end.
    states: Option<watch::Sender<Memory>>,
    /// Whether saving has begun. Until the loop has taken in the stored memory, a save would overwrite it.
    is_open: bool,
}

impl Saver {
    pub fn new(states: watch::Sender<Memory>) -> Self {
        Self { states: Some(states), is_open: false }
    }

    /// Begins to save, from a memory that includes the stored one.
    pub fn open(&mut self, memory: &Memory) {
        self.is_open = true;
        if let Some(states) = &self.states {
            states.send_replace(memory.clone());
        }
    }

    pub fn save(&self, memory: &Memory) {
        self.offer(memory, USAGE_INTERVAL);
    }

    pub fn close(&mut self, last: &Memory) {
        self.offer(last, 0);
        self.states = None;
    }

    fn offer(&self, new: &Memory, usage_interval: u64) {
        let Some(states) = self.states.as_ref().filter(|_| self.is_open) else { return };
        states.send_if_modified(|old| {
            let is_due = (&old.holds, &old.incomplete_gangs, &old.preemptors)
                != (&new.holds, &new.incomplete_gangs, &new.preemptors)
                || (&old.moves, &old.moved) != (&new.moves, &new.moved)
                || (&old.finished, &old.node_requests) != (&new.finished, &new.node_requests)
                || old.runtimes.time != new.runtimes.time
                    && new.runtimes.time.abs_diff(old.runtimes.time) >= usage_interval
                || (usage_interval == 0 && old != new)
                || new.backfilled.keys().any(|uid| !old.backfilled.contains_key(uid))
                || (old.usage != new.usage
                    && new.usage.time.abs_diff(old.usage.time) >= usage_interval);
            if is_due {
                *old = new.clone();
            }
            is_due
        });
    }
}

/// Sends what is stored, then saves each new state until their sender is dropped. If the first read
/// fails it sends an empty memory at once, so that scheduling goes on, and the real one when it can.
pub async fn keep(
    api: Api,
    home: Home,
    stored: mpsc::Sender<Memory>,
    mut states: watch::Receiver<Memory>,
) {
    let slot = Slot::new(&home, "memory", "memory", KEY);
    let mut first = slot.read(&api).await;
    if let Err(failure) = &first {
        warn!(%failure, "cannot read the stored holds and usage, so they are not saved either for now");
        _ = stored.send(Memory::default()).await;
    }
    while first.is_err() {
        if tokio::time::timeout(RETRY_TIME, stored.closed()).await.is_ok() {
            return;
        }
        first = slot.read(&api).await;
    }
    let old = first.ok().flatten().map_or(Ok(Memory::default()), |(text, _)| decode(&text));
    if let Err(cause) = &old {
        error!(
            name = slot.name,
            cause, "leaving a ConfigMap as it is; holds and usage are not saved"
        );
    }
    let mut saved = old.unwrap_or_default();
    states.mark_unchanged();
    _ = stored.send(saved.clone()).await;

    while states.changed().await.is_ok() {
        // Waits for more changes to save in one batch. The wait ends early once the sender is dropped.
        _ = tokio::time::timeout(BATCH_TIME, states.wait_for(|_| false)).await.map(drop);
        loop {
            let memory = states.borrow_and_update().clone();
            if memory == saved {
                break;
            }
            match write(&api, &slot, &memory).await {
                Ok(()) => {
                    saved = memory;
                    break;
                }
                Err(failure) => warn!(%failure, "cannot save the holds and usage"),
            }
            if tokio::time::timeout(RETRY_TIME, states.wait_for(|_| false)).await.map(drop).is_ok()
            {
                return;
            }
        }
        if states.has_changed().is_err() && *states.borrow() != saved {
            let last = states.borrow().clone();
            _ = write(&api, &slot, &last).await;
        }
    }
}

async fn write(api: &Api, slot: &Slot, memory: &Memory) -> Result<(), Failure> {
    slot.write(api, encode(memory.clone()), |old| decode(old).err()).await.map(drop)
}

pub fn decode(text: &str) -> Result<Memory, String> {
    super::decode(text, VERSION, Memory::deserialize)
}

/// Encodes the memory. One that would be too large first drops what a restart can best do without.
fn encode(memory: Memory) -> String {
    let mut stored = Stored { version: VERSION, memory };
    loop {
        let text = json!(stored).to_string();
        let Memory {
            holds,
            incomplete_gangs,
            preemptors,
            usage,
            runtimes,
            backfilled,
            moves,
            moved,
            finished,
            ..
        } = &mut stored.memory;
        if text.len() <= MOST_BYTES {
            return text;
        } else if !preemptors.is_empty() || !backfilled.is_empty() {
            preemptors.clear();
            backfilled.clear();
        } else if !runtimes.is_empty() || !moves.is_empty() || !moved.is_empty() {
            (*runtimes, *moves, *moved) = Default::default();
        } else if holds.values().any(|hold| hold.nodes.len() > 1) {
            holds.values_mut().for_each(|hold| hold.nodes.truncate(1));
        } else if !finished.is_empty() {
            finished.clear();
        } else if !incomplete_gangs.is_empty() || !holds.is_empty() {
            incomplete_gangs.clear();
            holds.clear();
        } else {
            let mut shares: Vec<_> = std::mem::take(&mut usage.shares).into_iter().collect();
            shares.sort_by(|a, b| b.1.total_cmp(&a.1));
            shares.truncate(shares.len() / 2);
            usage.shares = shares.into_iter().collect();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const VERSION_1: &str = include_str!("../../../tests/formats/memory-v1.json");

    /// Users have stored this format: the sample must open, whole, in every later release.
    #[test]
    fn version_1_opens_whole() {
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(json(&encode(decode(VERSION_1).unwrap())), json(VERSION_1));
        assert!(
            decode(&VERSION_1.replace("\"version\": 1", "\"version\": 2"))
                .unwrap_err()
                .contains("version 2")
        );
        assert!(decode(&VERSION_1[..90]).is_err());
    }

    /// The keys of the runtimes are hashes, which every later release must work out alike.
    #[test]
    fn version_1_opens_whole_with_runtimes_and_moves() {
        let sample = include_str!("../../../tests/formats/memory-v1-runtimes.json");
        let (memory, json) =
            (decode(sample).unwrap(), |text: &str| serde_json::from_str::<Value>(text).unwrap());
        let pod =
            model::Pod { namespace: "ml".into(), name: "nightly-7".into(), ..Default::default() };
        assert_eq!(memory.runtimes.estimate(&pod, 1, 0).remaining(0.5), 600);
        assert_eq!(json(&encode(memory)), json(sample));
    }

    #[test]
    fn version_1_opens_whole_with_attempts_and_node_requests() {
        let sample = include_str!("../../../tests/formats/memory-v1-attempts.json");
        let json = |text: &str| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(json(&encode(decode(sample).unwrap())), json(sample));
    }

    #[test]
    fn usage_is_the_last_to_go_when_there_is_too_much() {
        let mut memory = decode(VERSION_1).unwrap();
        memory.holds.values_mut().for_each(|hold| hold.nodes = vec!["n".repeat(200).into(); 5000]);
        let text = encode(memory.clone());
        assert!(text.len() <= MOST_BYTES);
        assert_eq!(decode(&text).unwrap().usage, memory.usage);
    }
}
