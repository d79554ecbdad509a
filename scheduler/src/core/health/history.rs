//! The records of all nodes, shared: the loop writes them, and the store and the API read them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use jiff::{SignedDuration, Timestamp};
use model::Text;

use super::record::Record;

/// What counts as recent in the ranking.
const RECENT: SignedDuration = SignedDuration::from_hours(7 * 24);

pub type Records = BTreeMap<Text, Arc<Record>>;

#[derive(Default)]
pub struct History {
    state: Mutex<State>,
    listener: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Default)]
struct State {
    records: Records,
    unsaved: BTreeSet<Text>,
}

/// A node's place in the ranking.
pub struct Rank {
    pub node: Text,
    pub record: Arc<Record>,
    pub recent_episodes: usize,
    pub recent_pods_lost: u64,
}

impl History {
    pub fn get(&self, node: &str) -> Option<Arc<Record>> {
        self.state().records.get(node).cloned()
    }

    /// A copy that shares the records, so that no reader holds the lock for long.
    pub fn all(&self) -> Records {
        self.state().records.clone()
    }

    /// The nodes with the most recent episodes first, then those that lost the most pods.
    pub fn ranking(&self, now: Timestamp) -> Vec<Rank> {
        let mut ranks: Vec<Rank> =
            self.all().into_iter().map(|(node, record)| Rank::new(node, record, now)).collect();
        ranks.sort_by_key(|rank| Reverse((rank.recent_episodes, rank.recent_pods_lost)));
        ranks
    }

    pub(super) fn put(&self, node: &Text, record: Option<Record>) {
        let mut state = self.state();
        match record {
            Some(record) => state.records.insert(node.clone(), Arc::new(record)),
            None => state.records.remove(node),
        };
        state.unsaved.insert(node.clone());
        self.listener.get().into_iter().for_each(|listener| listener());
    }

    /// Takes in a record that needs no saving.
    pub(super) fn put_stored(&self, node: Text, record: Record) {
        self.state().records.insert(node, Arc::new(record));
    }

    /// Has `listener` called whenever a record needs saving. Only the first listener is kept.
    pub fn on_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        _ = self.listener.set(Box::new(listener));
    }

    pub fn take_unsaved(&self) -> BTreeSet<Text> {
        std::mem::take(&mut self.state().unsaved)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Rank {
    pub fn new(node: Text, record: Arc<Record>, now: Timestamp) -> Self {
        let since = now.checked_sub(RECENT).unwrap_or(Timestamp::MIN);
        let earlier =
            record.earlier.iter().filter(|&&(time, _)| time >= since).map(|&(_, pods)| pods);
        let losses = record.episodes_since(since).map(|episode| episode.pods_lost).chain(earlier);
        let losses: Vec<u64> = losses.map(u64::from).collect();
        Self { node, recent_episodes: losses.len(), recent_pods_lost: losses.iter().sum(), record }
    }
}
