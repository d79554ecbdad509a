//! Informers: each lists one kind, watches it, and sends plain changes.
//!
//! A broken watch resumes where it stopped, with back-off. When it cannot, the kind is listed again,
//! and the list goes out as one batch together with the deletions that were missed meanwhile.

use std::borrow::Cow;
use std::collections::HashSet;
use std::marker::PhantomData;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::api::ObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use model::{Change, Text};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::warn;

use crate::decode::{self, Decoded, Decoder, Kind, KindVisitor};

/// The server ends a watch after this long, so one that hangs silently is noticed soon after.
const WATCH_SECONDS: u32 = 60;
/// kube puts no deadline on lists.
const PAGE_DEADLINE: Duration = Duration::from_secs(70);
const PAGE_SIZE: u32 = 1000;
const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// Informers stop reading while this many batches are waiting.
const QUEUED_BATCHES: usize = 4096;

#[derive(Debug, PartialEq)]
struct Batch {
    changes: Vec<Change>,
    /// Whether this is the first list of an informer that planning waits for.
    first_list: bool,
}

/// All of weir's informers, as one stream of changes.
pub struct Informers {
    batches: mpsc::Receiver<Batch>,
    tasks: JoinSet<()>,
    unlisted: usize,
}

impl Informers {
    pub fn start(client: &Client, scheduler_names: &[Text]) -> Self {
        let (sender, batches) = mpsc::channel(QUEUED_BATCHES);
        let decoder = Decoder::new(scheduler_names);
        let mut starter = Starter { client, decoder, sender, tasks: JoinSet::new(), awaited: 0 };
        // A pod's scheduler name never changes, so no pod moves from one watch to another.
        // Field selectors have no OR, hence a watch for each name.
        let mut foreign = "spec.nodeName!=".to_owned();
        for name in scheduler_names {
            starter.start::<decode::Pod>(&format!("spec.schedulerName={name}"));
            foreign += &format!(",spec.schedulerName!={name}");
        }
        starter.start::<decode::Pod>(&foreign);
        starter.start::<decode::Event>("reason=Evicted,involvedObject.kind=Pod");
        decode::visit_kinds(&mut starter);
        Self { batches, unlisted: starter.awaited, tasks: starter.tasks }
    }

    /// Whether every informer's first list has been handed out.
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
        self.unlisted -= batches.iter().filter(|batch| batch.first_list).count();
        Some(batches.into_iter().flat_map(|batch| batch.changes).collect())
    }
}

struct Starter<'a> {
    client: &'a Client,
    decoder: Decoder,
    sender: mpsc::Sender<Batch>,
    tasks: JoinSet<()>,
    /// How many lists planning must wait for. It can do without news.
    awaited: usize,
}

impl KindVisitor for Starter<'_> {
    fn visit<K: Kind>(&mut self) {
        self.start::<K>("");
    }
}

impl Starter<'_> {
    fn start<K: Kind>(&mut self, fields: &str) {
        let mut config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
        config.field_selector = (!fields.is_empty()).then(|| fields.to_owned());
        let api = Api::all(self.client.clone());
        let index = Index::<K>::new(self.decoder.clone());
        self.awaited += usize::from(!K::IS_NEWS);
        self.tasks.spawn(inform(api, config, index, self.sender.clone()));
    }
}

async fn inform<K: Kind>(
    api: Api<Object<K>>,
    config: watcher::Config,
    mut index: Index<K>,
    sender: mpsc::Sender<Batch>,
) {
    loop {
        let mut events = pin!(watcher(api.clone(), config.clone()).default_backoff());
        loop {
            let event = if index.list.is_some() {
                tokio::time::timeout(PAGE_DEADLINE, events.next()).await.unwrap_or_else(|_| {
                    warn!("listing {} timed out", K::PLURAL);
                    None
                })
            } else {
                events.next().await
            };
            match event {
                Some(Ok(event)) => {
                    if let Some(batch) = index.reduce(event)
                        && sender.send(batch).await.is_err()
                    {
                        return;
                    }
                }
                Some(Err(error)) => {
                    warn!("cannot watch {}: {}", K::PLURAL, root_cause(&error));
                    if needs_relist(&error) {
                        break;
                    }
                }
                None => break,
            }
        }
        tokio::time::sleep(RESTART_PAUSE).await;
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

/// The innermost error of a chain, which is the one that says what went wrong.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last();
    innermost.unwrap_or(error).to_string()
}

/// Reduces a watcher's events to batches. It keeps keys only, to work out what a relist lacks.
struct Index<K> {
    decoder: Decoder,
    /// `None` before the first list.
    keys: Option<HashSet<Text>>,
    /// The list that is under way.
    list: Option<(HashSet<Text>, Vec<Change>)>,
    kind: PhantomData<fn() -> K>,
}

impl<K: Kind> Index<K> {
    fn new(decoder: Decoder) -> Self {
        Self { decoder, keys: None, list: None, kind: PhantomData }
    }

    fn reduce(&mut self, event: watcher::Event<Object<K>>) -> Option<Batch> {
        let single = |change| Some(Batch { changes: vec![change], first_list: false });
        match event {
            watcher::Event::Init => {
                self.list = Some(Default::default());
                None
            }
            watcher::Event::InitApply(object) => {
                let (key, change) = self.finish(object);
                let is_old = self.keys.as_ref().is_none_or(|keys| keys.contains(&key));
                let (keys, changes) = self.list.as_mut()?;
                keys.insert(key);
                changes.extend((!(K::IS_NEWS && is_old)).then_some(change));
                None
            }
            watcher::Event::InitDone => {
                let (keys, mut changes) = self.list.take()?;
                let vanished = self.keys.iter().flat_map(|old| old.difference(&keys));
                changes.extend(vanished.cloned().map(K::gone));
                Some(Batch {
                    changes,
                    first_list: self.keys.replace(keys).is_none() && !K::IS_NEWS,
                })
            }
            watcher::Event::Apply(object) => {
                let (key, change) = self.finish(object);
                let is_old = !self.keys.as_mut()?.insert(key);
                single(change).filter(|_| !(K::IS_NEWS && is_old))
            }
            watcher::Event::Delete(object) => {
                self.keys.as_mut()?.remove(&object.decoded.key);
                single(K::gone(object.decoded.key))
            }
        }
    }

    fn finish(&mut self, object: Object<K>) -> (Text, Change) {
        let Decoded { key, change, problem, .. } = object.decoded;
        if let Some(problem) = problem {
            warn!("cannot decode {problem}");
        }
        (key, self.decoder.finish(change))
    }
}

/// What kube's watcher carries: an object that is decoded already. Any JSON makes one, so an odd
/// object can neither fail its list nor lose its event.
struct Object<K> {
    meta: ObjectMeta,
    decoded: Decoded,
    kind: PhantomData<fn() -> K>,
}

impl<'de, K: Kind> Deserialize<'de> for Object<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decoded = decode::decode::<K>(<&RawValue>::deserialize(deserializer)?.get());
        let resource_version = Some(decoded.resource_version.to_string());
        let meta = ObjectMeta { resource_version, ..ObjectMeta::default() };
        Ok(Self { meta, decoded, kind: PhantomData })
    }
}

impl<K> Clone for Object<K> {
    fn clone(&self) -> Self {
        Self { meta: self.meta.clone(), decoded: self.decoded.clone(), kind: PhantomData }
    }
}

impl<K> std::fmt::Debug for Object<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.decoded.fmt(f)
    }
}

impl<K: Kind> kube::Resource for Object<K> {
    type DynamicType = ();
    type Scope = kube::core::DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        K::KIND.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        K::GROUP.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        K::PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

#[cfg(test)]
mod tests {
    use model::{Cluster, Effect, Standing, Uid};
    use serde_json::{Value, json};
    use watcher::Event::{self, Apply, Delete, Init, InitApply, InitDone};

    use super::*;

    type Pod = Object<decode::Pod>;

    fn pod(uid: &str, node: &str, cpu: Value) -> Pod {
        let container = json!({"resources": {"requests": {"cpu": cpu}}});
        let object = json!({
            "metadata": {"name": "same-name", "uid": uid, "resourceVersion": "7"},
            "spec": {"schedulerName": "weir", "nodeName": node, "containers": [container]},
        });
        serde_json::from_str(&object.to_string()).unwrap()
    }

    fn cluster(events: impl IntoIterator<Item = Event<Pod>>) -> Cluster {
        let mut index = Index::new(Decoder::new(&["weir".into()]));
        let batches = events.into_iter().filter_map(|event| index.reduce(event));
        batches.flat_map(|batch| batch.changes).collect()
    }

    fn used(cluster: &Cluster, node: &str) -> u128 {
        cluster.host(node).map_or(0, |host| host.usage.get("cpu"))
    }

    #[test]
    fn a_relist_drops_what_vanished_even_under_a_reused_name() {
        let first = [Init, InitApply(pod("a", "n1", json!(1))), InitDone];
        let watched = [Apply(pod("b", "n1", json!(2)))];
        let second = [Init, InitApply(pod("c", "n2", json!(4))), InitDone];
        let cluster = cluster(first.into_iter().chain(watched).chain(second));
        assert_eq!((used(&cluster, "n1"), used(&cluster, "n2"), cluster.pod_count()), (0, 4000, 1));
    }

    #[test]
    fn a_list_counts_only_once_it_is_whole() {
        let mut index = Index::new(Decoder::new(&[]));
        for event in [Init, InitApply(pod("a", "n1", json!(1))), Init] {
            assert_eq!(index.reduce(event), None);
        }
        assert_eq!(index.reduce(InitDone), Some(Batch { changes: vec![], first_list: true }));
        index.reduce(Init);
        assert_eq!(index.reduce(InitDone), Some(Batch { changes: vec![], first_list: false }));
    }

    #[test]
    fn an_undecodable_pod_closes_its_node_until_it_is_gone() {
        let odd = || pod("odd", "n1", json!("lots"));
        assert_eq!(odd().meta.resource_version.as_deref(), Some("7"));
        let listed = || [Init, InitApply(odd()), InitApply(pod("a", "n1", json!(1))), InitDone];
        assert!(cluster(listed()).host("n1").unwrap().is_unreadable());
        let after = cluster(listed().into_iter().chain([Delete(odd())]));
        assert!(!after.host("n1").unwrap().is_unreadable());
        assert_eq!(used(&after, "n1"), 1000);
    }

    #[test]
    fn a_relist_keeps_a_reservation_that_it_does_not_show_yet() {
        let mut cluster = cluster([Init, InitApply(pod("a", "", json!(1))), InitDone]);
        cluster.set_standing(&Uid("a".into()), Standing::Reserved("n1".into()));
        let mut index = Index::new(Decoder::new(&["weir".into()]));
        let mut effect = Effect::default();
        let events = [Init, InitApply(pod("a", "", json!(1))), InitDone];
        for event in events.into_iter().chain([Apply(pod("a", "n1", json!(1)))]) {
            for change in index.reduce(event).into_iter().flat_map(|batch| batch.changes) {
                cluster.apply(change, &mut effect);
            }
            assert_eq!(used(&cluster, "n1"), 1000);
        }
        assert!(!effect.replan);
    }
}
