//! The queue of events. A repeat raises the count of the first event's series and keeps its text.
//! What exceeds a cap is dropped and counted, never merged into something vaguer.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};

use hashlink::LruCache;
use jiff::{SignedDuration, Timestamp};
use model::{Notice, Pod, Reason, Text, Uid};
use prometheus::IntCounter;
use serde_json::{Value, json};

use super::condition;
use crate::api::{Api, Failure};

const MOST_QUEUED: usize = 50_000;
const MOST_ATTEMPTS: u8 = 3;
const MOST_PER_OBJECT: u32 = 25;
const PER_OBJECT_WINDOW: SignedDuration = SignedDuration::from_mins(10);
const REMEMBERED_OBJECTS: usize = 20_000;
const REMEMBERED_SERIES: usize = 8;

static INSTANCE: LazyLock<String> = LazyLock::new(|| {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "weir".into());
    host[..host.floor_char_boundary(100)].to_owned() + &format!("-{}", std::process::id())
});

/// The object that an event is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    api_version: Text,
    kind: Text,
    namespace: Option<Text>,
    name: Text,
    uid: Uid,
}

impl Subject {
    pub fn pod(pod: &Pod) -> Self {
        let (namespace, name, uid) =
            (Some(pod.namespace.clone()), pod.name.clone(), pod.uid.clone());
        Self { api_version: "v1".into(), kind: "Pod".into(), namespace, name, uid }
    }

    pub fn node(name: &Text, uid: &Uid) -> Self {
        Self {
            api_version: "v1".into(),
            kind: "Node".into(),
            namespace: None,
            name: name.clone(),
            uid: uid.clone(),
        }
    }

    /// The pod itself, if it has no controller.
    pub fn owner_of(pod: &Pod) -> Self {
        let Some(model::Owner { api_version, kind, name, uid }) = pod.owner.as_deref().cloned()
        else {
            return Self::pod(pod);
        };
        Self { api_version, kind, namespace: Some(pod.namespace.clone()), name, uid }
    }
}

/// One write of a series.
#[derive(Clone)]
pub struct Event {
    first: Arc<(Subject, Notice, Timestamp)>,
    last: Timestamp,
    count: u32,
    attempts: u8,
}

#[derive(Default)]
struct Log {
    window: Timestamp,
    writes: u32,
    series: Vec<Event>,
}

pub struct Events {
    queue: VecDeque<Event>,
    logs: LruCache<Uid, Log>,
    /// Names are made from times, so no two are the same.
    latest: Timestamp,
    dropped: IntCounter,
}

impl Events {
    pub fn new(dropped: IntCounter) -> Self {
        Self {
            queue: VecDeque::new(),
            logs: LruCache::new(REMEMBERED_OBJECTS),
            latest: Timestamp::MIN,
            dropped,
        }
    }

    pub fn push(&mut self, subject: Subject, notice: Notice, now: Timestamp) {
        self.latest = now.max(self.latest + SignedDuration::from_nanos(1));
        let (uid, happens_once) = (subject.uid.clone(), matches!(notice, Notice::Scheduled { .. }));
        let mut event = Event {
            first: Arc::new((subject, notice, self.latest)),
            last: now,
            count: 1,
            attempts: 1,
        };
        if happens_once {
            return self.enqueue(event);
        }

        let log = self.logs.entry(uid).or_insert_with(Log::default);
        if let Some(index) = log.series.iter().position(|old| repeats(&old.first.1, &event.first.1))
        {
            let old = log.series.remove(index);
            event = Event { count: old.count.saturating_add(1), last: now, ..old };
        }
        log.series.truncate(REMEMBERED_SERIES - 1);
        log.series.insert(0, event.clone());
        if now.duration_since(log.window) >= PER_OBJECT_WINDOW {
            (log.window, log.writes) = (now, 0);
        }
        if log.writes < MOST_PER_OBJECT {
            log.writes += 1;
            self.enqueue(event);
        } else {
            self.dropped.inc();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn pop(&mut self) -> Option<Event> {
        self.queue.pop_front()
    }

    /// Takes back an event that was not written.
    pub fn failed(&mut self, event: Event, may_succeed: bool) {
        if may_succeed && event.attempts < MOST_ATTEMPTS {
            self.enqueue(Event { attempts: event.attempts + 1, ..event });
        } else {
            self.dropped.inc();
        }
    }

    pub fn forget(&mut self, uid: &Uid) {
        self.logs.remove(uid);
    }

    fn enqueue(&mut self, event: Event) {
        if self.queue.len() == MOST_QUEUED {
            self.queue.pop_front();
            self.dropped.inc();
        }
        self.queue.push_back(event);
    }
}

/// Counts, and quoted words with their UIDs and times, do not make a new event.
fn repeats(old: &Notice, new: &Notice) -> bool {
    let says_the_same = match (old, new) {
        (
            Notice::Waiting(
                Reason::BindFailed(_) | Reason::Provisioning | Reason::ProvisioningFailed(_),
            ),
            _,
        ) => true,
        (Notice::Waiting(old), Notice::Waiting(new)) => {
            let is_kept = |reason: &Reason| matches!(reason, Reason::Kept(..));
            is_kept(old) == is_kept(new)
                && condition::same_cause(&condition::of(old.core()), &condition::of(new.core()))
        }
        _ => true,
    };
    says_the_same && old.heading() == new.heading() && old.annotations() == new.annotations()
}

impl Event {
    pub async fn write(&self, api: &Api) -> Result<(), Failure> {
        let namespace = self.first.0.namespace.as_deref().unwrap_or("default");
        let collection = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events");
        let object = self.object();
        match api.create(&collection, &object).await {
            Err(Failure::Refused { code: 409, .. }) if self.count > 1 => {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                api.patch(&format!("{collection}/{name}"), &json!({"series": object["series"]}))
                    .await
            }
            created => created,
        }
    }

    fn object(&self) -> Value {
        let (Subject { api_version, kind, namespace, name, uid }, notice, time) = &*self.first;
        let [severity, reason, action] = notice.heading();
        // An owner's name is whatever the pod says, and this one goes into a path.
        let stem =
            name.chars().take(230).take_while(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'));
        let stem = stem.collect::<String>();
        let stem =
            Some(stem.trim_matches(['-', '.'])).filter(|stem| !stem.is_empty()).unwrap_or("weir");
        let annotations =
            notice.annotations().into_iter().map(|(key, value)| (key, value.to_string()));
        let series = (self.count > 1)
            .then(|| json!({"count": self.count, "lastObservedTime": format!("{:.6}", self.last)}));
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            // The same on every attempt and repeat, so that none can make a second event.
            "metadata": {"name": format!("{stem}.{:x}", time.as_nanosecond()), "annotations": Value::from_iter(annotations)},
            "eventTime": format!("{time:.6}"),
            "series": series,
            "type": severity,
            "reason": reason,
            "action": action,
            "note": condition::within_limit(notice.to_string()),
            "regarding": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid.0},
            "reportingController": "weir",
            "reportingInstance": *INSTANCE,
        })
    }
}

#[cfg(test)]
mod tests {
    use model::Cause;

    use super::*;

    fn events() -> Events {
        Events::new(IntCounter::new("dropped", "dropped").unwrap())
    }

    fn subject(uid: usize) -> Subject {
        Subject::pod(&Pod { uid: Uid(uid.to_string().into()), ..Pod::default() })
    }

    fn tainted(nodes: usize, key: &str) -> Notice {
        Notice::Waiting(Reason::NoNode {
            nodes,
            causes: [(Cause::Taint(key.into()), nodes)].into(),
        })
    }

    #[test]
    fn counts_and_quoted_words_make_a_repeat_and_a_new_cause_does_not() {
        let mut events = events();
        let failed = |words: &str| Notice::Waiting(Reason::BindFailed(words.into()));
        for notice in
            [tainted(1, "a"), tainted(1, "b"), tainted(7, "a"), failed("uid 1f"), failed("uid 2e")]
        {
            events.push(subject(1), notice, Timestamp::UNIX_EPOCH);
        }
        let written: Vec<Value> =
            std::iter::from_fn(|| events.pop()).map(|event| event.object()).collect();
        let counts = written.iter().map(|event| event["series"]["count"].as_u64());
        assert!(counts.eq([None, None, Some(2), None, Some(2)]));
        assert_eq!(
            [&written[2]["metadata"], &written[2]["note"]],
            [&written[0]["metadata"], &written[0]["note"]]
        );
        assert_ne!(written[1]["metadata"]["name"], written[0]["metadata"]["name"]);
    }

    #[test]
    fn what_exceeds_a_cap_is_dropped_and_counted() {
        let (mut events, now) = (events(), Timestamp::now());
        (0..30).for_each(|_| events.push(subject(0), tainted(1, "a"), now));
        assert_eq!((events.queue.len(), events.dropped.get()), (25, 5));
        events.push(subject(0), tainted(1, "a"), now + PER_OBJECT_WINDOW);
        assert_eq!(events.queue.back().unwrap().count, 31);

        (1..=MOST_QUEUED).for_each(|uid| events.push(subject(uid), tainted(1, "a"), now));
        assert_eq!((events.queue.len(), events.dropped.get()), (MOST_QUEUED, 31));
        assert!(events.logs.len() <= 2 * REMEMBERED_OBJECTS);
    }
}
