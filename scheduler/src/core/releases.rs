//! Undoes what was written to resource claims for binds that did not happen.
//!
//! It reads only the cache, so it also cleans up after a leader that has died. A pod holds its room for as long as
//! its bind could still land, so nothing is undone while that is in doubt.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cache::Cache;
use model::Text;
use tracing::warn;

use super::Failure;
use super::binder::{Write, devices};

const MOST_IN_FLIGHT: usize = 16;
/// How long to wait before another write to a claim that is still stranded.
const RETRY_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Releases {
    /// By claim, when its last write was sent.
    sent: BTreeMap<Text, Instant>,
    in_flight: usize,
}

impl Releases {
    /// The writes that are due. Each must get its [`Releases::on_reply`].
    pub fn take_writes(&mut self, cache: &Cache, now: Instant) -> Vec<Write> {
        self.sent.retain(|_, sent| *sent + RETRY_TIME > now);
        let due = cache.devices().stranded().filter(|key| !self.sent.contains_key(*key));
        let due = Vec::from_iter(due.take(MOST_IN_FLIGHT - self.in_flight));
        self.sent.extend(due.iter().map(|&key| (key.clone(), now)));
        let writes = Vec::from_iter(due.into_iter().filter_map(|key| devices::release(cache, key)));
        self.in_flight += writes.len();
        writes
    }

    pub fn on_reply(&mut self, write: &Write, result: Result<(), Failure>) {
        self.in_flight = self.in_flight.saturating_sub(1);
        match result {
            Ok(()) | Err(Failure::Refused { code: 404 | 409, .. }) => {}
            Err(failure) => warn!(path = write.path, %failure, "cannot release a resource claim"),
        }
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.sent.values().min().map(|&sent| sent + RETRY_TIME)
    }
}
