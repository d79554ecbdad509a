//! What the page, the API and the commands show: a copy of the state, so that they cannot disagree. The loop
//! publishes one and never waits for it. Programs read its rows as JSON: fields may be added, and never changed.
//!
//! Making a view copies little. What takes a pass over all pods is worked out by the first reader who needs it.

pub mod gangs;
pub mod jobs;
pub mod line;
pub mod nodes;
pub mod queues;
pub mod waiting;
mod warnings;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

use cache::Cache;
use gangs::{GangRow, HoldRow};
use jobs::{Job, Suspended};
use model::{Amount, Forecast, Pod, Policy, QueueStatus, Reason, Resources, Text, Uid};
use nodes::NodeRow;
use planner::Planner;
use queues::QueueRow;
use serde::{Serialize, Serializer};
use waiting::Waiting;

use super::forecasts::{ForecastRow, Forecasts};
use crate::core::Core;

const MOST_SAMPLES: usize = 720;
/// The most kinds of device that get a tile, a line or a column.
const MOST_DEVICES: usize = 2;

#[derive(Default)]
pub struct View {
    /// The warning to show if this is not the view of a live leader.
    pub caveat: Option<String>,
    /// Whether the view knows nothing of the cluster, as on a standby.
    pub is_blank: bool,
    /// The time of a simulation or a snapshot. `None` for a live view, which follows the clock.
    pub fixed_time: Option<i64>,
    /// When a simulation began.
    pub origin: Option<i64>,
    pub policy: Policy,
    pub capacity: Resources,
    pub samples: VecDeque<Arc<Sample>>,
    /// The nodes, sorted by name.
    pub nodes: Vec<NodeRow>,
    pub placed: Vec<Placed>,
    pub waiting: Vec<Waiting>,
    pub pod_reasons: BTreeMap<Uid, Reason>,
    pub gangs: Vec<GangRow>,
    pub holds: Vec<HoldRow>,
    pub queues: Vec<QueueRow>,
    pub forecasts: Arc<Forecasts>,
    suspended: Vec<Suspended>,
    jobs: OnceLock<Vec<Job>>,
}

#[derive(Serialize)]
pub struct Sample {
    pub time: i64,
    pub used: Resources,
    pub waiting: usize,
}

/// The pods that hold room on one node, each with the path of its queue if it is weir's.
pub struct Placed {
    pub node: Text,
    pub pods: Vec<(Arc<Pod>, Option<Text>)>,
}

impl View {
    /// The view of a cache. The planner must be up to date with it.
    pub fn new(cache: &Cache, policy: &Policy, planner: &Planner, time: i64) -> Self {
        Self::with_queues(cache, policy, planner, &planner.queue_statuses(cache), time)
    }

    /// The view of a core, which must have taken a step and measured its queues.
    pub fn of_core(core: &Core, time: i64) -> Self {
        let (cache, policy) = (core.cache(), core.policy());
        let Some(planner) = core.planner() else { return Self::of_standby() };
        let mut view = Self::with_queues(cache, policy, planner, core.queue_statuses(), time);
        view.waiting.extend(core.binder().reasons().map(|(pod, reason)| Waiting {
            reason: Some(reason),
            queue: planner.queue_of_pod(cache, pod).map(|queue| queue.path),
            pods: vec![pod.clone()],
        }));
        view
    }

    pub fn of_standby() -> Self {
        let caveat =
            "This replica is starting or stands by. The holder of weir's lease shows the cluster.";
        Self { caveat: Some(caveat.into()), is_blank: true, ..Self::default() }
    }

    fn with_queues(
        cache: &Cache,
        policy: &Policy,
        planner: &Planner,
        queues: &[QueueStatus],
        time: i64,
    ) -> Self {
        let states = cache.node_states().iter_enumerated();
        let placed = states.filter(|(_, state)| state.pods().len() > 0).map(|(id, state)| Placed {
            node: state.name.clone(),
            pods: planner.pods_on(id).map(|(pod, queue)| (pod.clone(), queue.cloned())).collect(),
        });
        let waiting = cache.backlog().sets().map(|(_, set)| Waiting {
            reason: set.reason.clone(),
            queue: planner.queue_of_set(cache, &set.key).map(|queue| queue.path),
            pods: set.pods().cloned().collect(),
        });
        let (used, pods) = (cache.used().resources(), cache.backlog().pod_count());
        let holds = gangs::holds(cache);
        Self {
            policy: policy.clone(),
            capacity: cache.capacity().resources(),
            samples: [Arc::new(Sample { time, used, waiting: pods })].into(),
            nodes: nodes::rows(cache, &holds),
            placed: placed.collect(),
            waiting: waiting.collect(),
            pod_reasons: cache.backlog().pod_reasons().clone(),
            gangs: gangs::rows(cache),
            holds,
            queues: queues.iter().map(QueueRow::new).collect(),
            suspended: jobs::suspended(cache),
            ..Self::default()
        }
    }

    /// Puts the samples of an earlier view before this one's, keeping them `sample_gap` seconds apart.
    pub fn after(mut self, last: &Self, sample_gap: i64) -> Self {
        let mut samples = last.samples.clone();
        // The newest sample is always the present, and stays once it is far enough from the one before.
        if samples.len() >= 2
            && samples[samples.len() - 1].time - samples[samples.len() - 2].time < sample_gap
        {
            samples.pop_back();
        }
        samples.drain(..(samples.len() + 1).saturating_sub(MOST_SAMPLES));
        samples.append(&mut self.samples);
        Self { samples, ..self }
    }

    /// The time to show. A live view follows the clock, since it is not renewed while nothing changes.
    pub fn now(&self) -> i64 {
        self.fixed_time.unwrap_or_else(|| jiff::Timestamp::now().as_second())
    }

    /// The resources worth showing: GPUs, then the other devices of which most is in use, then cpu and memory.
    pub fn resources(&self) -> Vec<&Text> {
        let names = || self.capacity.iter().map(|(name, _)| name);
        let mut devices = Vec::from_iter(names().filter(|name| Resources::is_extended(name)));
        devices.sort_by_key(|name| {
            let used = self.samples.back().map_or(0, |sample| sample.used.get(name));
            let percent = (100.0 * used as f64 / self.capacity.get(name) as f64).ceil() as u64;
            (!name.contains("gpu"), std::cmp::Reverse(percent))
        });
        devices.truncate(MOST_DEVICES);
        devices.extend(names().filter(|name| matches!(name.as_str(), "cpu" | "memory")));
        devices
    }
}

/// The one amount that best describes a size, such as `8 nvidia.com/gpu`. Devices go before cpu and memory, and among
/// them the view's [resources](View::resources) go first.
pub fn size(resources: &[&Text], amounts: &Resources) -> String {
    let own = || amounts.iter().map(|(name, _)| name);
    let (known, devices) =
        (resources.iter().copied(), own().filter(|name| Resources::is_extended(name)));
    let mut names = known
        .clone()
        .filter(|name| Resources::is_extended(name))
        .chain(devices)
        .chain(known)
        .chain(own());
    let name = names.find(|name| amounts.get(name) > 0);
    name.map(|name| format!("{} {name}", Amount(name, amounts.get(name)))).unwrap_or_default()
}

fn forecast<S: Serializer>(forecast: &Option<Forecast>, serializer: S) -> Result<S::Ok, S::Error> {
    forecast.map(|forecast| ForecastRow::new(forecast, |time| time)).serialize(serializer)
}
