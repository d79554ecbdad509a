//! The queue of events. A repeat raises the count of the first event's series and keeps its text.
//! What exceeds a cap is dropped and counted, never merged into something vaguer.

use std::collections::VecDeque;
use std::sync::Arc;

use hashlink::LruCache;
use jiff::{SignedDuration, Timestamp};
use model::{Notice, Reason, Uid};

use super::condition;
use crate::core::subject::Subject;

const MOST_QUEUED: usize = 50_000;
const MOST_ATTEMPTS: u8 = 3;
const MOST_PER_OBJECT: u32 = 25;
const PER_OBJECT_WINDOW: SignedDuration = SignedDuration::from_mins(10);
const REMEMBERED_OBJECTS: usize = 20_000;
const REMEMBERED_SERIES: usize = 8;

/// One write of a series.
#[derive(Clone, Debug)]
pub struct Event {
    /// What the series began with, and when.
    pub first: Arc<(Subject, Notice, Timestamp)>,
    pub last: Timestamp,
    pub count: u32,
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
    /// The time given to the latest event. It always increases, because events are named after their times.
    latest: Timestamp,
    /// How many events were dropped since this was last reset.
    pub dropped: u64,
}

impl Events {
    pub fn new() -> Self {
        Self {
            queue: VecDeque::new(),
            logs: LruCache::new(REMEMBERED_OBJECTS),
            latest: Timestamp::MIN,
            dropped: 0,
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
            self.dropped += 1;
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
            self.dropped += 1;
        }
    }

    pub fn forget(&mut self, uid: &Uid) {
        self.logs.remove(uid);
    }

    fn enqueue(&mut self, event: Event) {
        if self.queue.len() == MOST_QUEUED {
            self.queue.pop_front();
            self.dropped += 1;
        }
        self.queue.push_back(event);
    }
}

/// Whether a notice repeats an earlier one. New counts, or quoted errors with new UIDs and times, make no new event.
fn repeats(old: &Notice, new: &Notice) -> bool {
    let says_the_same = match (old, new) {
        (
            Notice::Waiting(
                Reason::BindFailed(_)
                | Reason::Provisioning
                | Reason::ProvisioningFailed(_)
                | Reason::DevicesFailed(_),
            ),
            _,
        ) => true,
        (Notice::Waiting(old), Notice::Waiting(new)) => {
            let is_reserved = |reason: &Reason| matches!(reason, Reason::Reserved(..));
            is_reserved(old) == is_reserved(new)
                && condition::same_cause(&condition::of(old.core()), &condition::of(new.core()))
        }
        _ => true,
    };
    says_the_same && old.heading() == new.heading() && old.annotations() == new.annotations()
}

#[cfg(test)]
mod tests {
    use model::{Cause, Pod};

    use super::*;

    fn events() -> Events {
        Events::new()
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
        let written = Vec::from_iter(std::iter::from_fn(|| events.pop()));
        assert!(written.iter().map(|event| event.count).eq([1, 1, 2, 1, 2]));
        assert_eq!(written[2].first, written[0].first);
        assert_ne!(written[1].first.2, written[0].first.2, "names are made from these times");
    }

    #[test]
    fn what_exceeds_a_cap_is_dropped_and_counted() {
        let (mut events, now) = (events(), Timestamp::UNIX_EPOCH + PER_OBJECT_WINDOW);
        (0..30).for_each(|_| events.push(subject(0), tainted(1, "a"), now));
        assert_eq!((events.queue.len(), events.dropped), (25, 5));
        events.push(subject(0), tainted(1, "a"), now + PER_OBJECT_WINDOW);
        assert_eq!(events.queue.back().unwrap().count, 31);

        (1..=MOST_QUEUED).for_each(|uid| events.push(subject(uid), tainted(1, "a"), now));
        assert_eq!((events.queue.len(), events.dropped), (MOST_QUEUED, 31));
        assert!(events.logs.len() <= 2 * REMEMBERED_OBJECTS);
    }
}
