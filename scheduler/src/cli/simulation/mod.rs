//! Replays arrivals and runtimes in virtual time, as a second driver of the scheduler's core.
//!
//! Binds and evictions take no time. An evicted pod comes back and starts its work over, unless its Job
//! fails. The members of a gang begin their work once its minimum is placed, and hold their room until then.

mod driver;
pub mod example;
pub mod history;
mod jobs;
pub mod logs;
mod measures;
pub mod report;
pub mod shares;
mod table;
pub mod trace;

use driver::Driver;
pub use measures::Outcome;
use model::{Change, Pod, Policy};
use planner::Method;
use serde::Serialize;

use crate::core::Core;

/// How many times in a replay, at even steps of its arrivals, the waiting jobs get a forecast.
const FORECASTS: usize = 100;

pub struct Scenario {
    /// The cluster at the start.
    pub setup: Vec<Change>,
    /// The pods that arrive, in the order of their creation.
    pub arrivals: Vec<Pod>,
    pub start: i64,
}

pub struct Contestant {
    pub name: String,
    pub entrant: Entrant,
    pub runtimes: Runtimes,
}

pub enum Entrant {
    Weir(Box<Policy>),
    Baseline(Method),
}

/// What a scheduler is told of how long pods run.
#[derive(Clone, Copy, Default, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Runtimes {
    /// Every pod states its true runtime
    #[default]
    Exact,
    /// No pod states one, and weir learns from those that end
    Unknown,
}

/// The state after one moment.
pub struct Moment<'a> {
    driver: &'a mut Driver,
    pub time: i64,
    /// From 0 to 1, by the pods that have arrived and started.
    pub progress: f64,
}

impl Moment<'_> {
    /// The core with the reasons of its waiting pods, and where the queues stand. `None` for a baseline.
    pub fn explained(&mut self) -> Option<&Core> {
        self.driver.explain()
    }
}

impl Scenario {
    /// Pods that wait arrive when they were created, and without such a time at the start. That is
    /// the first arrival, unless a snapshot says otherwise. `load` brings later arrivals that many
    /// times closer together.
    pub fn new(changes: Vec<Change>, load: f64, start: Option<i64>) -> Self {
        let (mut setup, mut arrivals) = (Vec::new(), Vec::new());
        for change in changes {
            match change {
                Change::Pod(pod) if pod.node.is_none() => {
                    arrivals.extend(pod.scheduler.is_some().then_some(pod))
                }
                change => setup.push(change),
            }
        }
        let start = start
            .or(arrivals.iter().filter_map(stated).min())
            .unwrap_or_else(|| jiff::Timestamp::now().as_second());
        for pod in &mut arrivals {
            pod.created = stated(pod).map_or(start, |time| {
                time.min(start) + ((time - start).max(0) as f64 / load) as i64
            });
        }
        arrivals.sort_by_key(|pod| pod.created);
        Self { setup, arrivals, start }
    }

    /// When the first waiting pod was created, or else when the last running one started.
    pub fn stated_start(changes: &[Change]) -> Option<i64> {
        let pods = changes.iter().filter_map(|change| match change {
            Change::Pod(pod) => Some(pod),
            _ => None,
        });
        let waiting = pods.clone().filter(|pod| pod.node.is_none() && pod.scheduler.is_some());
        waiting.filter_map(stated).min().or(pods.filter_map(|pod| pod.started).max())
    }

    pub fn replay(&self, contestant: &Contestant, mut watch: impl FnMut(Moment<'_>)) -> Outcome {
        let (mut driver, mut last_step) = (Driver::new(&self.setup, contestant, self.start), 0);
        let mut coming = self.arrivals.iter().peekable();
        // A hold that can never be met lapses and returns for ever, so the core's timers alone do not keep the replay
        // going.
        while let Some(event) =
            coming.peek().map(|pod| pod.created).into_iter().chain(driver.next_end()).min()
        {
            let now = driver.advance(event);
            driver.schedule(std::iter::from_fn(|| coming.next_if(|pod| pod.created <= now)));
            let step =
                (self.arrivals.len() - coming.len()) * FORECASTS / self.arrivals.len().max(1);
            if std::mem::replace(&mut last_step, step) != step {
                driver.forecast();
            }
            let progress = (self.arrivals.len() - coming.len() + driver.measures.started()) as f64
                / (2 * self.arrivals.len()) as f64;
            watch(Moment { driver: &mut driver, time: now, progress });
        }
        let outcome = driver.finish(contestant.name.clone(), self.arrivals.len());
        Outcome { runtimes: contestant.runtimes, ..outcome }
    }
}

/// When a pod was created, unless its file does not say.
fn stated(pod: &Pod) -> Option<i64> {
    Some(pod.created).filter(|&time| time < i64::MAX / 2)
}
