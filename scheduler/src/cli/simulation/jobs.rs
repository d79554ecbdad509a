//! What a simulation measures of whole jobs: a gang counts once, and so does each other pod.

use std::collections::{BTreeMap, HashMap};

use model::{Forecast, Pod, Text, Uid};
use serde::Serialize;

/// A shorter runtime counts as so many seconds in a slowdown, as is usual in the literature.
const SHORTEST_RUNTIME: i64 = 10;

#[derive(Default)]
pub struct Jobs {
    /// The last start of each pod.
    starts: HashMap<Uid, Start>,
    /// Each job's first forecast: when it was made, and its range of start times.
    forecasts: BTreeMap<Text, (i64, [i64; 3])>,
}

struct Start {
    job: Text,
    /// How many of its job's pods must have started.
    minimum: usize,
    created: i64,
    time: i64,
    end: Option<i64>,
}

/// The waits of pods, each from its arrival to its last start. The fields are `None` if no pod started.
#[derive(Default, Serialize)]
pub struct Waits {
    pub median: Option<i64>,
    pub p95: Option<i64>,
    pub worst: Option<i64>,
}

impl Waits {
    pub fn of(sorted: &[i64]) -> Self {
        let at =
            |percent: usize| sorted.get(sorted.len().saturating_sub(1) * percent / 100).copied();
        Self { median: at(50), p95: at(95), worst: at(100) }
    }
}

/// The waits of jobs, each from its first pod's arrival until its minimum has started. `None` if no job started.
#[derive(Default, Serialize)]
pub struct JobWaits {
    pub mean: Option<f64>,
    #[serde(flatten)]
    pub ranks: Waits,
}

/// How the forecasts of the jobs that started compare with their starts.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Accuracy {
    pub jobs: usize,
    /// The median time from the forecast to the start.
    pub median_wait: i64,
    /// The median difference between the likely start and the real one.
    pub median_error: i64,
    /// The part of the jobs that started within their range.
    pub within_range: f64,
}

impl Jobs {
    pub fn start(&mut self, pod: &Pod, minimum: Option<u32>, time: i64, end: Option<i64>) {
        let job = pod.gang_key().map_or(pod.uid.0.clone(), |key| key.id());
        let minimum = minimum.unwrap_or(1).max(1) as usize;
        self.starts
            .insert(pod.uid.clone(), Start { job, minimum, created: pod.created, time, end });
    }

    pub fn evict(&mut self, pod: &Pod) {
        self.starts.remove(&pod.uid);
    }

    pub fn forecast(&mut self, forecasts: BTreeMap<Text, Forecast>, now: i64) {
        for (job, forecast) in forecasts {
            if let Forecast::Starts(range) = forecast {
                self.forecasts.entry(job).or_insert((now, range));
            }
        }
    }

    /// The waits, the mean bounded slowdown, and the accuracy of the forecasts.
    pub fn finish(&self) -> (JobWaits, Option<f64>, Option<Accuracy>) {
        let mut jobs = BTreeMap::<&Text, Vec<&Start>>::new();
        self.starts.values().for_each(|start| jobs.entry(&start.job).or_default().push(start));

        let (mut waits, mut slowdowns, mut forecasts) = (Vec::new(), Vec::new(), Vec::new());
        for (job, mut pods) in jobs {
            pods.sort_by_key(|pod| pod.time);
            let started = pods[pods[0].minimum.min(pods.len()) - 1].time;
            let wait = started - pods.iter().map(|pod| pod.created).fold(started, i64::min);
            let runtime = pods.iter().filter_map(|pod| pod.end).max().map(|end| end - started);
            waits.push(wait);
            slowdowns.extend(runtime.map(|runtime| {
                ((wait as f64 + runtime as f64) / runtime.max(SHORTEST_RUNTIME) as f64).max(1.0)
            }));
            forecasts.extend(
                self.forecasts.get(job).map(|&(made, range)| (started - made, started, range)),
            );
        }
        waits.sort_unstable();

        let median = |values: &mut Vec<i64>| {
            values.sort_unstable();
            values[(values.len() - 1) / 2]
        };
        let hits =
            forecasts.iter().filter(|(_, started, [from, _, to])| (from..=to).contains(&started));
        let accuracy = (!forecasts.is_empty()).then(|| Accuracy {
            jobs: forecasts.len(),
            median_wait: median(&mut forecasts.iter().map(|&(wait, ..)| wait).collect()),
            median_error: median(
                &mut forecasts
                    .iter()
                    .map(|(_, started, range)| started.saturating_sub(range[1]).saturating_abs())
                    .collect(),
            ),
            within_range: hits.count() as f64 / forecasts.len() as f64,
        });
        let mean_wait = mean(&Vec::from_iter(waits.iter().map(|&wait| wait as f64)));
        (JobWaits { mean: mean_wait, ranks: Waits::of(&waits) }, mean(&slowdowns), accuracy)
    }
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}
