//! The events that this leader has written, by job. They outlast the job's pods.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hashlink::LruCache;
use jiff::Timestamp;
use model::{Notice, Text, WorkloadKey};
use serde::Serialize;

use crate::core::reporter::Event;
use crate::core::subject::Subject;

const MOST_JOBS: usize = 10_000;

/// The events of each job. A job has one series for each reason, whichever of its pods the events are about.
pub struct Journal(Mutex<LruCache<WorkloadKey, Vec<Series>>>);

#[derive(Clone)]
struct Series {
    latest: Arc<(Subject, Notice, Timestamp)>,
    first: i64,
    last: i64,
    count: u64,
}

/// One series of events as JSON. Programs read it: fields may be added, and never changed.
#[derive(Serialize)]
pub struct EventRow {
    pub reason: &'static str,
    /// The object and the text of the latest event.
    pub object: Text,
    pub message: String,
    pub count: u64,
    pub first: i64,
    pub last: i64,
}

impl Default for Journal {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MOST_JOBS)))
    }
}

impl Journal {
    pub fn record(&self, event: &Event) {
        let ((subject, notice, _), time) = (&*event.first, event.last.as_second());
        let Some(job) = subject.workload.clone() else { return };
        let mut jobs = self.jobs();
        let mut all = jobs.remove(&job).unwrap_or_default();
        let old = all.iter().position(|one| one.latest.1.heading() == notice.heading());
        let (first, count) =
            old.map(|at| all.remove(at)).map_or((time, 0), |old| (old.first, old.count));
        all.push(Series { latest: event.first.clone(), first, last: time, count: count + 1 });
        jobs.insert(job, all);
    }

    /// A job's events, the latest first.
    pub fn of(&self, job: &WorkloadKey) -> Vec<EventRow> {
        let all = self.jobs().peek(job).cloned().unwrap_or_default();
        let rows = all.into_iter().rev().map(|Series { latest, first, last, count }| {
            let (subject, notice, _) = &*latest;
            let (reason, object) = (notice.heading()[1], subject.name.clone());
            EventRow { reason, object, message: notice.to_string(), count, first, last }
        });
        rows.collect()
    }

    /// A job with recorded events that `is_meant` picks.
    pub fn find(&self, is_meant: impl Fn(&WorkloadKey) -> bool) -> Option<WorkloadKey> {
        self.jobs().iter().map(|(key, _)| key).find(|key| is_meant(key)).cloned()
    }

    fn jobs(&self) -> MutexGuard<'_, LruCache<WorkloadKey, Vec<Series>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
