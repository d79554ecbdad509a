//! Keeps the node history in ConfigMaps, so that it and the back-offs survive a restart.
//!
//! Nodes are spread over a fixed number of shards, each written only when one of its nodes changed.
//! weir writes nothing before it has read what is there, and never over a shard that it cannot read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::Text;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::{Notify, mpsc, oneshot};
use tracing::{error, warn};

use super::{Home, LABEL, MOST_BYTES, RETRY_TIME, Slot};
use crate::apiserver::api::Api;
use crate::core::Failure;
use crate::core::health::{History, Record, Records};
use crate::observe::metrics::Metrics;

const VERSION: u64 = 1;
/// There are 64 shards.
const SHARD_BITS: u32 = 6;
const KIND: &str = "node-history";
pub const KEY: &str = "history.json";
const BATCH_TIME: Duration = Duration::from_secs(2);

pub type Stored = BTreeMap<Text, Record>;
/// The stored records, and a channel on which the loop confirms that it has taken them in.
pub type Delivery = (Stored, oneshot::Sender<()>);

pub struct Store {
    api: Api,
    history: Arc<History>,
    changed: Arc<Notify>,
    metrics: Arc<Metrics>,
    home: Home,
    unreadable: BTreeSet<u64>,
    unsaved: BTreeSet<u64>,
}

impl Store {
    pub fn new(api: Api, history: Arc<History>, metrics: Arc<Metrics>, home: &Home) -> Self {
        let changed = Arc::new(Notify::new());
        let notifier = changed.clone();
        history.on_change(move || notifier.notify_one());
        Self {
            api,
            changed,
            history,
            metrics,
            home: home.clone(),
            unreadable: BTreeSet::new(),
            unsaved: BTreeSet::new(),
        }
    }

    /// Sends what is stored, then saves changes until `stop`. If the first read fails it sends an
    /// empty history at once, so that scheduling goes on, and the real thing when it can.
    pub async fn run(
        mut self,
        deliveries: mpsc::Sender<Delivery>,
        mut stop: oneshot::Receiver<()>,
    ) {
        let deliver = async |stored| {
            let (taken, is_taken) = oneshot::channel();
            deliveries.send((stored, taken)).await.is_ok() && is_taken.await.is_ok()
        };
        let mut loaded = self.load().await;
        if let Err(failure) = &loaded {
            warn!(%failure, "cannot read the node history, so it is not saved either for now");
            deliver(Stored::new()).await;
        }
        while loaded.is_err() {
            if tokio::time::timeout(RETRY_TIME, deliveries.closed()).await.is_ok() {
                return;
            }
            loaded = self.load().await;
        }
        if !deliver(loaded.unwrap_or_default()).await {
            return;
        }

        loop {
            let batch = async {
                if self.unsaved.is_empty() {
                    self.changed.notified().await;
                    tokio::time::sleep(BATCH_TIME).await;
                } else {
                    tokio::time::sleep(RETRY_TIME).await;
                }
            };
            let is_last = tokio::select! { () = batch => false, _ = &mut stop => true };
            if let Err(failure) = self.save().await {
                warn!(%failure, "cannot save the node history");
            }
            if is_last {
                return;
            }
        }
    }

    /// Reads all shards, a few in each request, since together they can be large.
    async fn load(&mut self) -> Result<Stored, Failure> {
        let (mut stored, mut token) = (Stored::new(), String::new());
        let prefix = self.home.name(&format!("{KIND}-"));
        self.unreadable.clear();
        loop {
            let query = format!("labelSelector={LABEL}%3D{KIND}&limit=8&continue={token}");
            let page = self.api.get(&format!("{}?{query}", self.home.config_maps())).await?;
            for object in page["items"].as_array().into_iter().flatten() {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                let Some(shard) = name.strip_prefix(&prefix).and_then(|number| number.parse().ok())
                else {
                    continue;
                };
                match decode(object["data"][KEY].as_str().unwrap_or_default()) {
                    Ok(records) => stored.extend(records),
                    Err(cause) => self.give_up(shard, &cause),
                }
            }
            match page["metadata"]["continue"].as_str() {
                Some(next) if !next.is_empty() => token = next.into(),
                _ => return Ok(stored),
            }
        }
    }

    async fn save(&mut self) -> Result<(), Failure> {
        self.unsaved.extend(self.history.take_unsaved().iter().map(|node| shard_of(node)));
        let mut shards = BTreeMap::<u64, Records>::new();
        for (node, record) in self.history.all() {
            shards.entry(shard_of(&node)).or_default().insert(node, record);
        }
        while let Some(&shard) = self.unsaved.first() {
            if !self.unreadable.contains(&shard) {
                self.write(shard, encode(shards.remove(&shard).unwrap_or_default())).await?;
            }
            self.unsaved.remove(&shard);
        }
        Ok(())
    }

    async fn write(&mut self, shard: u64, text: String) -> Result<(), Failure> {
        if let Some(cause) =
            self.slot(shard).write(&self.api, text, |old| decode(old).err()).await?
        {
            self.give_up(shard, &cause);
        }
        Ok(())
    }

    fn slot(&self, shard: u64) -> Slot {
        Slot::new(&self.home, &format!("{KIND}-{shard:02}"), KIND, KEY)
    }

    fn give_up(&mut self, shard: u64, cause: &str) {
        let name = self.slot(shard).name;
        error!(
            name,
            cause, "leaving a ConfigMap of node history as it is; its nodes are not saved"
        );
        self.unreadable.insert(shard);
        self.metrics.unreadable_shards.set(self.unreadable.len() as i64);
    }
}

/// A node's shard, which is part of the stored format. FNV-1a is mixed once more, since node names differ mostly in
/// their last bytes.
fn shard_of(node: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = node.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SHARD_BITS)
}

pub fn decode(text: &str) -> Result<Stored, String> {
    super::decode(text, VERSION, |shard| Stored::deserialize(&shard["nodes"]))
}

/// Encodes a shard. One that would be too large drops its oldest episodes, and as a last resort whole nodes.
fn encode(mut records: Records) -> String {
    loop {
        let text = json!({"version": VERSION, "nodes": records}).to_string();
        if text.len() <= MOST_BYTES {
            return text;
        }
        let longest = records.values().map(|record| record.episodes.len()).max().unwrap_or(0);
        if longest <= 1 {
            let keep = records.len() * 3 / 4;
            records = records.into_iter().take(keep).collect();
        }
        for record in
            records.values_mut().filter(|record| longest > 1 && record.episodes.len() == longest)
        {
            let episodes = &mut Arc::make_mut(record).episodes;
            episodes.remove(episodes.iter().position(|episode| !episode.is_open()).unwrap_or(0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("../../../tests/formats/node-history-v1.json");

    /// Users have stored this format: the sample must open, whole, in every later release.
    #[test]
    fn version_1_opens_whole() {
        let records =
            decode(VERSION_1).unwrap().into_iter().map(|(node, record)| (node, Arc::new(record)));
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&encode(records.collect())), json(VERSION_1));
        assert_eq!(["n1", "gpu-17"].map(shard_of), [18, 15]);
    }

    #[test]
    fn damaged_and_newer_shards_are_refused() {
        assert!(
            decode(&VERSION_1.replace("\"version\": 1", "\"version\": 2"))
                .unwrap_err()
                .contains("version 2")
        );
        for damaged in
            ["", "[]", "{\"version\": 1}", &VERSION_1[..200], &VERSION_1.replace("avoid", "shun")]
        {
            assert!(decode(damaged).is_err(), "{damaged}");
        }
    }

    #[test]
    fn every_node_keeps_its_latest_episodes_when_thousands_fail() {
        let mut record = decode(VERSION_1).unwrap().remove("gpu-17").unwrap();
        let mut episode = record.episodes[0].clone();
        episode.evidence = "e".repeat(200).into();
        episode.offenders = vec![episode.offenders[0].clone(); 4];
        record.episodes = vec![episode; 12];
        let record = Arc::new(record);
        for (nodes, kept_at_least) in [(5000, 7), (20_000, 2)] {
            let names =
                (0..nodes).map(|at| Text::from(format!("ip-10-0-{at}.eu-west-1.compute.internal")));
            let mut shards = BTreeMap::<u64, Records>::new();
            names.for_each(|name| {
                _ = shards.entry(shard_of(&name)).or_default().insert(name, record.clone())
            });
            let largest = shards.into_values().max_by_key(Records::len).unwrap();
            let text = encode(largest.clone());
            let stored = decode(&text).unwrap();
            assert!(text.len() <= MOST_BYTES && stored.len() == largest.len());
            assert!(stored.values().all(|kept| kept.episodes.len() >= kept_at_least));
        }
    }
}
