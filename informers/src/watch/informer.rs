//! One informer: lists a kind, watches it, and starts again when it must.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use tokio::sync::{mpsc, watch};
use tracing::warn;

use super::discovery::{self, Served};
use super::index::Index;
use super::object::Object;
use super::{Batch, root_cause};
use crate::decode::Presence;

/// kube puts no deadline on lists.
const PAGE_DEADLINE: Duration = Duration::from_secs(70);
const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub struct Informer {
    client: Client,
    config: watcher::Config,
    index: Index,
    sender: mpsc::Sender<Batch>,
    /// In a row.
    failures: u32,
    last_warning: String,
}

/// Why a watch is over.
enum Ending {
    NeedsRelist,
    Forbidden,
    NotServed,
}

impl Informer {
    pub fn new(
        client: Client,
        config: watcher::Config,
        index: Index,
        sender: mpsc::Sender<Batch>,
    ) -> Self {
        Self { client, config, index, sender, failures: 0, last_warning: String::new() }
    }

    /// Ends only when nobody listens any more.
    pub async fn run(mut self, served: watch::Receiver<Served>, mut relists: mpsc::Receiver<()>) {
        loop {
            tokio::select! {
                _ = self.inform(served.clone()) => return,
                Some(()) = relists.recv() => self.index.is_awaited = true,
            }
        }
    }

    async fn inform(&mut self, mut served: watch::Receiver<Served>) -> Option<()> {
        loop {
            let mut versions = self.index.kind.versions.to_vec();
            if self.index.kind.presence == Presence::Discovered {
                let served = served.wait_for(Option::is_some).await.ok()?.clone()?;
                versions.retain(|version| {
                    served.contains(&format!("{}/{version}", self.index.kind.group))
                });
            }
            let mut ending = Ending::NotServed;
            for version in versions {
                if matches!(ending, Ending::NotServed) {
                    ending = self.follow(version).await?;
                }
            }
            if matches!(ending, Ending::NeedsRelist) {
                tokio::time::sleep(RESTART_PAUSE).await;
                continue;
            }
            let batch = self.index.give_up(matches!(ending, Ending::NotServed));
            if batch.is_awaited || !batch.changes.is_empty() {
                self.sender.send(batch).await.ok()?;
            }
            served.mark_unchanged();
            served.changed().await.ok()?;
        }
    }

    async fn follow(&mut self, version: &'static str) -> Option<Ending> {
        self.index.version = version;
        let api = Api::<Object>::all_with(self.client.clone(), &(self.index.kind, version));
        let mut events = pin!(watcher(api, self.config.clone()).default_backoff());
        let sender = self.sender.clone();
        loop {
            // Taken first, so that a relist cannot come between an event and its batch.
            let permit = sender.reserve().await.ok()?;
            let event = if self.index.list.is_some() {
                tokio::time::timeout(PAGE_DEADLINE, events.next()).await.unwrap_or_else(|_| {
                    warn!("listing {} timed out", self.index.kind.plural);
                    None
                })
            } else {
                events.next().await
            };
            let batch = match event {
                Some(Ok(event)) => {
                    if !matches!(event, watcher::Event::Init) {
                        self.failures = 0;
                        self.last_warning.clear();
                    }
                    self.index.reduce(event)
                }
                Some(Err(error)) => match self.judge(&error) {
                    Some(ending) => return Some(ending),
                    None => None,
                },
                None => return Some(Ending::NeedsRelist),
            };
            let is_tired = self.index.kind.presence != Presence::Required
                && self.failures >= discovery::PATIENCE;
            let batch = batch.or_else(|| {
                (is_tired && self.index.keys.is_none()).then(|| self.index.give_up(false))
            });
            if let Some(batch) = batch {
                permit.send(batch);
            }
        }
    }

    /// `None` if the watch can go on.
    fn judge(&mut self, error: &watcher::Error) -> Option<Ending> {
        use watcher::Error::{InitialListFailed, WatchStartFailed};
        self.failures += 1;
        let code = match error {
            _ if self.index.kind.presence == Presence::Required => None,
            InitialListFailed(kube::Error::Api(status))
            | WatchStartFailed(kube::Error::Api(status)) => Some(status.code),
            _ => None,
        };
        let warning = root_cause(error);
        if code != Some(404) && warning != self.last_warning {
            warn!("cannot watch {}: {warning}", self.index.kind.plural);
            self.last_warning = warning;
        }
        match code {
            Some(404) => Some(Ending::NotServed),
            Some(403) => Some(Ending::Forbidden),
            _ => needs_relist(error).then_some(Ending::NeedsRelist),
        }
    }
}

/// Errors after which kube would carry on with an event lost, or from a version that is no more.
fn needs_relist(error: &watcher::Error) -> bool {
    use watcher::Error::{WatchError, WatchFailed, WatchStartFailed};
    match error {
        WatchFailed(kube::Error::SerdeError(_)) => true,
        WatchStartFailed(kube::Error::Api(status)) => matches!(status.code, 410 | 504),
        WatchError(status) => status.code == 504,
        _ => false,
    }
}
