//! The forecasts that the page and the API show. They are made only when a reader asks, on another thread
//! than the loop's, which only hands out a copy of its cache.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache::Cache;
use model::{Forecast, GangKey, Pod, Policy, Text, Uid};
use serde::Serialize;
use tokio::sync::{Mutex, mpsc, oneshot, watch};

/// Forecasts are good for this long, and for [`PAUSE_PER_FORECAST`] times as long as they took.
const SHELF_LIFE: Duration = Duration::from_secs(2);
const PAUSE_PER_FORECAST: u32 = 10;
/// How long a reader waits for new forecasts before it gets the last ones instead.
const PATIENCE: Duration = Duration::from_secs(2);

/// A request to the loop for a copy of the cache, with the policy and the time.
pub type Request = oneshot::Sender<(Cache, Policy, i64)>;

#[derive(Default)]
pub struct Forecasts {
    known: watch::Sender<Known>,
    /// The channel to the loop, and when the forecasts expire. `None` for fixed forecasts, which never change.
    source: Option<Mutex<(mpsc::Sender<Request>, Instant)>>,
}

#[derive(Default)]
struct Known {
    starts: BTreeMap<Text, Forecast>,
    ends: BTreeMap<Uid, i64>,
}

impl Known {
    fn new(cache: &Cache, policy: &Policy, now: i64) -> Self {
        let starts = planner::forecast(cache, policy, now);
        Self { starts, ends: planner::likely_ends(cache, policy, now) }
    }
}

/// A start forecast as JSON. Programs read it: fields may be added, and never changed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ForecastRow<T> {
    pub earliest: Option<T>,
    pub likely: Option<T>,
    pub latest: Option<T>,
    pub never_fits: bool,
}

impl Forecasts {
    pub fn live() -> (Self, mpsc::Receiver<Request>) {
        let (requests, receiver) = mpsc::channel(1);
        (Self { source: Some(Mutex::new((requests, Instant::now()))), ..Self::default() }, receiver)
    }

    pub fn fixed(cache: &Cache, policy: &Policy, now: i64) -> Self {
        Self { known: watch::Sender::new(Known::new(cache, policy, now)), source: None }
    }

    /// Waits a moment for new forecasts, if the last ones are old and no other reader is renewing them.
    pub async fn renew(self: Arc<Self>) {
        let renewal = tokio::spawn(async move {
            let mut source = self
                .source
                .as_ref()?
                .try_lock()
                .ok()
                .filter(|source| source.1 <= Instant::now())?;
            let (started, (request, reply)) = (Instant::now(), oneshot::channel());
            source.0.send(request).await.ok()?;
            let (cache, policy, now) = reply.await.ok()?;
            let known = tokio::task::spawn_blocking(move || Known::new(&cache, &policy, now));
            self.known.send_replace(known.await.ok()?);
            source.1 = Instant::now() + SHELF_LIFE.max(started.elapsed() * PAUSE_PER_FORECAST);
            Some(())
        });
        _ = tokio::time::timeout(PATIENCE, renewal).await;
    }

    pub fn of_gang(&self, key: &GangKey) -> Option<Forecast> {
        self.known.borrow().starts.get(&key.id()).copied()
    }

    /// When a placed pod is likely to end. `None` if it runs for good, or is too new to have been looked at.
    pub fn end_of(&self, pod: &Pod) -> Option<i64> {
        self.known.borrow().ends.get(&pod.uid).copied()
    }

    pub fn of_pod(&self, pod: &Pod) -> Option<Forecast> {
        let own = self.known.borrow().starts.get(&pod.uid.0).copied();
        own.or_else(|| self.of_gang(pod.gang_key()?))
    }
}

impl<T> ForecastRow<T> {
    pub fn new(forecast: Forecast, time: impl Fn(i64) -> T) -> Self {
        let times = match forecast {
            Forecast::Starts(times) => times.map(Some),
            Forecast::After(time) => [Some(time), None, None],
            Forecast::Never => [None; 3],
        };
        let [earliest, likely, latest] = times.map(|one| one.map(&time));
        Self { earliest, likely, latest, never_fits: forecast == Forecast::Never }
    }
}

pub fn in_words(forecast: Forecast, now: i64) -> String {
    let from_now = |time: i64| crate::text::duration(time.saturating_sub(now));
    match forecast {
        Forecast::Starts([earliest, likely, latest]) if earliest == latest => {
            format!("in about {}", from_now(likely))
        }
        Forecast::Starts(times) => {
            let [earliest, likely, latest] = times.map(from_now);
            format!("in about {likely}, probably between {earliest} and {latest}")
        }
        Forecast::After(time) => format!("in more than {}", from_now(time)),
        Forecast::Never => "never, with these nodes and caps".into(),
    }
}

/// A forecast in few words, for a column of a table.
pub fn in_brief(forecast: Option<Forecast>, now: i64) -> String {
    let from_now = |time: i64| crate::text::duration(time.saturating_sub(now));
    match forecast {
        Some(Forecast::Starts([_, likely, _])) => format!("in about {}", from_now(likely)),
        Some(Forecast::After(time)) => format!("in more than {}", from_now(time)),
        Some(Forecast::Never) => "never".into(),
        None => "unknown".into(),
    }
}
