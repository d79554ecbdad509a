//! Informers: each lists one kind, watches it, and sends plain changes.
//!
//! A broken watch resumes where it stopped, with back-off. When it cannot, the kind is listed again,
//! and the list goes out as one batch together with the deletions that were missed meanwhile.
//!
//! An optional kind that is not served has no objects. One that weir may not list keeps those that
//! are known, until that changes.

mod discovery;
mod index;
mod informer;
mod news;
mod object;

use discovery::Served;
use index::Index;
use informer::Informer;
use kube::Client;
use kube::runtime::watcher;
use model::{Change, Text};
use object::DECODE;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::decode::{self, Decoder, Kind, KindSpec};

/// The server ends a watch after this long, so one that hangs silently is noticed soon after.
const WATCH_SECONDS: u32 = 60;
const PAGE_SIZE: u32 = 1000;
/// Informers stop reading while this many batches are waiting.
const QUEUED_BATCHES: usize = 4096;

#[derive(Debug, PartialEq)]
struct Batch {
    changes: Vec<Change>,
    /// Whether this is a list that planning waits for.
    is_awaited: bool,
}

/// All of weir's informers, as one stream of changes.
pub struct Informers {
    batches: mpsc::Receiver<Batch>,
    tasks: JoinSet<()>,
    unlisted: usize,
    /// Of the informers of resource claims and pods, that of foreign pods last: a message has it list again.
    relists: Vec<mpsc::Sender<()>>,
}

impl Informers {
    pub fn start(client: &Client, scheduler_names: &[Text]) -> Self {
        let (sender, batches) = mpsc::channel(QUEUED_BATCHES);
        let decoder = Decoder::new(scheduler_names);
        let (discovered, served) = watch::channel(None);
        let mut starter =
            Starter { client, decoder, sender, served, tasks: JoinSet::new(), awaited: 0 };
        starter.tasks.spawn(discovery::discover(client.clone(), discovered));
        // A pod's scheduler name never changes, so no pod moves from one watch to another.
        // Field selectors have no OR, hence a watch for each name.
        let mut foreign = Vec::new();
        let mut relists = Vec::new();
        for name in scheduler_names {
            relists.push(
                starter.start(KindSpec::of::<decode::Pod>(), &format!("spec.schedulerName={name}")),
            );
            foreign.push(format!("spec.schedulerName!={name}"));
        }
        relists.push(starter.start(KindSpec::of::<decode::Pod>(), &foreign.join(",")));
        let news = news::follow(client.clone(), starter.sender.clone());
        starter.tasks.spawn(DECODE.scope(news::EVENTS.decode, news));
        starter.start(KindSpec::of::<decode::NodeLease>(), decode::NodeLease::FIELDS);
        for kind in decode::PLAIN_KINDS {
            let relist = starter.start(kind, "");
            if kind.kind == decode::DeviceClaim::KIND {
                relists.insert(0, relist);
            }
        }
        Self { batches, unlisted: starter.awaited, tasks: starter.tasks, relists }
    }

    /// Has weir's own pods and the resource claims listed afresh, and the other pods if asked.
    /// Call it only once all have listed.
    pub fn list_pods_again(&mut self, with_foreign: bool) {
        let informers = &self.relists[..self.relists.len() - usize::from(!with_foreign)];
        self.unlisted += informers.iter().filter(|relist| relist.try_send(()).is_ok()).count();
    }

    /// Whether every list that planning waits for has been handed out.
    pub fn have_listed(&self) -> bool {
        self.unlisted == 0
    }

    /// Waits for changes and returns all that have come. `None` if an informer has died.
    /// Cancelling it loses nothing.
    pub async fn changes(&mut self) -> Option<Vec<Change>> {
        let mut batches = Vec::new();
        tokio::select! {
            _ = self.batches.recv_many(&mut batches, QUEUED_BATCHES) => {}
            _ = self.tasks.join_next() => return None,
        }
        self.unlisted -= batches.iter().filter(|batch| batch.is_awaited).count();
        Some(batches.into_iter().flat_map(|batch| batch.changes).collect())
    }
}

struct Starter<'a> {
    client: &'a Client,
    decoder: Decoder,
    sender: mpsc::Sender<Batch>,
    served: watch::Receiver<Served>,
    tasks: JoinSet<()>,
    /// How many lists planning must wait for.
    awaited: usize,
}

impl Starter<'_> {
    fn start(&mut self, kind: KindSpec, fields: &str) -> mpsc::Sender<()> {
        let mut config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
        config.field_selector = (!fields.is_empty()).then(|| fields.to_owned());
        let index = Index::new(kind, self.decoder.clone());
        self.awaited += 1;
        let (client, sender) = (self.client.clone(), self.sender.clone());
        let (relist, relists) = mpsc::channel(1);
        let informer = Informer::new(client, config, index, sender);
        self.tasks.spawn(DECODE.scope(kind.decode, informer.run(self.served.clone(), relists)));
        relist
    }
}

/// The innermost error of a chain, which is the one that says what went wrong.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last();
    innermost.unwrap_or(error).to_string()
}
