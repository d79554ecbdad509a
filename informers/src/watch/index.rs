//! From a watcher's events to batches of changes.

use std::collections::HashSet;

use kube::runtime::watcher;
use model::{Change, GroupKey, Text};
use tracing::warn;

use super::Batch;
use super::object::Object;
use crate::decode::{Decoded, Decoder, KindSpec};

/// Reduces a watcher's events to batches. It keeps keys only, to work out what a relist lacks.
pub struct Index {
    pub kind: KindSpec,
    decoder: Decoder,
    /// `None` before the first list.
    pub keys: Option<HashSet<Text>>,
    /// The list that is under way.
    pub list: Option<(HashSet<Text>, Vec<Change>)>,
    /// The API version that is being watched.
    pub version: &'static str,
    /// Planning waits for its next list.
    pub is_awaited: bool,
}

impl Index {
    pub fn new(kind: KindSpec, decoder: Decoder) -> Self {
        Self { decoder, keys: None, list: None, version: kind.versions[0], is_awaited: true, kind }
    }

    pub fn reduce(&mut self, event: watcher::Event<Object>) -> Option<Batch> {
        let single = |change| Some(Batch { changes: vec![change], is_awaited: false });
        match event {
            watcher::Event::Init => {
                self.list = Some(Default::default());
                None
            }
            watcher::Event::InitApply(object) => {
                let (key, change) = self.finish(object);

                let (keys, changes) = self.list.as_mut()?;
                keys.insert(key);
                changes.push(change);
                None
            }
            watcher::Event::InitDone => {
                let (keys, mut changes) = self.list.take()?;
                let vanished = self.keys.iter().flat_map(|old| old.difference(&keys));
                changes
                    .extend(vanished.cloned().map(self.kind.gone).chain((self.kind.listed)(true)));
                self.keys = Some(keys);
                Some(Batch { changes, is_awaited: std::mem::take(&mut self.is_awaited) })
            }
            watcher::Event::Apply(object) => {
                let (key, change) = self.finish(object);
                let is_new = self.keys.as_mut()?.insert(key);
                (is_new || self.kind.has_updates).then(|| single(change))?
            }
            watcher::Event::Delete(object) => {
                self.keys.as_mut()?.remove(&object.decoded.key);
                single((self.kind.gone)(object.decoded.key))
            }
        }
    }

    /// Lets planning go on without a list, and with `forgets`, without the objects known so far.
    pub fn give_up(&mut self, forgets: bool) -> Batch {
        let is_awaited = std::mem::take(&mut self.is_awaited);
        let keys = self.keys.get_or_insert_default();
        let vanished = if forgets { std::mem::take(keys) } else { HashSet::new() };
        self.list = None;
        Batch {
            changes: vanished
                .into_iter()
                .map(self.kind.gone)
                .chain((self.kind.listed)(false))
                .collect(),
            is_awaited,
        }
    }

    fn finish(&mut self, object: Object) -> (Text, Change) {
        let Decoded { key, mut change, problem, .. } = object.decoded;
        if let Change::Group(GroupKey { namespace, name, .. }, Some(group)) = &mut change {
            let (api, plural) = (format!("{}/{}", self.kind.group, self.version), self.kind.plural);
            group.path = format!("/apis/{api}/namespaces/{namespace}/{plural}/{name}").into();
        }
        if let Some(problem) = problem {
            warn!("cannot decode {problem}");
        }
        (key, self.decoder.finish(change))
    }
}

#[cfg(test)]
mod tests {
    use cache::{Cache, Delta, PodState};
    use model::Uid;
    use serde_json::{Value, json};
    use watcher::Event::{self, Apply, Delete, Init, InitApply, InitDone};

    use super::*;
    use crate::decode;

    const PODS: KindSpec = KindSpec::of::<decode::Pod>();

    fn pod(uid: &str, node: &str, cpu: Value) -> Object {
        let container = json!({"resources": {"requests": {"cpu": cpu}}});
        let object = json!({
            "metadata": {"name": "same-name", "uid": uid, "resourceVersion": "7"},
            "spec": {"schedulerName": "weir", "nodeName": node, "containers": [container]},
        });
        (PODS.decode)(&object.to_string()).into()
    }

    fn cluster(events: impl IntoIterator<Item = Event<Object>>) -> Cache {
        let mut index = Index::new(PODS, Decoder::new(&["weir".into()]));
        let batches = events.into_iter().filter_map(|event| index.reduce(event));
        batches.flat_map(|batch| batch.changes).collect()
    }

    fn used(cluster: &Cache, node: &str) -> u128 {
        cluster.node_state(node).map_or(0, |state| state.usage.get("cpu"))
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
        let mut index = Index::new(PODS, Decoder::new(&[]));
        for event in [Init, InitApply(pod("a", "n1", json!(1))), Init] {
            assert_eq!(index.reduce(event), None);
        }
        assert_eq!(index.reduce(InitDone), Some(Batch { changes: vec![], is_awaited: true }));
        index.reduce(Init);
        assert_eq!(index.reduce(InitDone), Some(Batch { changes: vec![], is_awaited: false }));
    }

    #[test]
    fn an_undecodable_pod_closes_its_node_until_it_is_gone() {
        let odd = || pod("odd", "n1", json!("lots"));
        assert_eq!(kube::Resource::meta(&odd()).resource_version.as_deref(), Some("7"));
        let listed = || [Init, InitApply(odd()), InitApply(pod("a", "n1", json!(1))), InitDone];
        assert!(cluster(listed()).node_state("n1").unwrap().is_unreadable());
        let after = cluster(listed().into_iter().chain([Delete(odd())]));
        assert!(!after.node_state("n1").unwrap().is_unreadable());
        assert_eq!(used(&after, "n1"), 1000);
    }

    #[test]
    fn a_relist_keeps_a_reservation_that_it_does_not_show_yet() {
        let mut cluster = cluster([Init, InitApply(pod("a", "", json!(1))), InitDone]);
        cluster.set_state(&Uid("a".into()), PodState::Assumed("n1".into()));
        let mut index = Index::new(PODS, Decoder::new(&["weir".into()]));
        cluster.take_deltas();
        let events = [Init, InitApply(pod("a", "", json!(1))), InitDone];
        for event in events.into_iter().chain([Apply(pod("a", "n1", json!(1)))]) {
            for change in index.reduce(event).into_iter().flat_map(|batch| batch.changes) {
                cluster.apply(change);
            }
            assert_eq!(used(&cluster, "n1"), 1000);
        }
        assert!(
            cluster.take_deltas().iter().all(|delta| matches!(delta, Delta::PodUpdated { .. }))
        );
    }
}
