//! What a simulation measures, from its first arrival to its last event.

use std::collections::{BTreeMap, HashMap, HashSet};

use cache::Cache;
use model::{DeviceClass, Notice, Pod, QueueStatus, Resources, Text, Uid, Usage};
use serde::Serialize;

use super::Runtimes;
use super::jobs::{Accuracy, JobWaits, Jobs, Waits};

const MOST_SAMPLES: usize = 600;

/// Programs read this as JSON: fields may be added, and never changed. Times are in seconds.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub policy: String,
    pub duration: i64,
    /// By resource, the mean fraction that working pods request. Members that wait for their gang do not count.
    pub utilisation: BTreeMap<Text, f64>,
    pub waits: Waits,
    pub gang_waits: Waits,
    /// The mean number of GPUs that do no work while a pod waits for some, and later gets them.
    pub stranded_gpus: f64,
    pub evictions: usize,
    pub never_started: usize,
    /// By queue, its mean dominant share.
    pub shares: BTreeMap<Text, f64>,
    pub runtimes: Runtimes,
    pub job_waits: JobWaits,
    /// The mean over jobs of the wait plus the runtime, divided by the runtime.
    pub mean_bounded_slowdown: Option<f64>,
    /// How many of the evictions were moves.
    pub moves: usize,
    /// What the evicted pods had used of the main resource, in units times hours.
    pub lost_hours: f64,
    /// The Jobs that evictions have made fail.
    pub failed_jobs: usize,
    /// The pods that their queue's runtime limit has ended.
    pub timed_out: usize,
    /// The accuracy of the start forecasts. `None` if no job that got one has started.
    pub forecasts: Option<Accuracy>,
    /// Time, the part of the main resource at work, and waiting pods.
    #[serde(skip)]
    pub samples: Vec<(i64, f64, usize)>,
    /// The wait of each pod that started, sorted.
    #[serde(skip)]
    pub all_waits: Vec<i64>,
    /// GPUs, or where there are none, CPUs.
    #[serde(skip)]
    pub main_resource: Text,
}

pub struct Measures {
    pub jobs: Jobs,
    start: i64,
    now: i64,
    capacity: Resources,
    /// The pods that arrived during the replay. Only they have a wait: the others were running at the start.
    arrivals: HashSet<Uid>,
    /// For each pod that has started: its wait, and whether it is in a gang.
    waits: HashMap<Uid, (i64, bool)>,
    /// The GPU-seconds left idle so far. `idle_since` has this total as of when each pod began to wait for GPUs.
    idle_gpu_seconds: f64,
    idle_since: HashMap<Uid, f64>,
    /// The idle GPU-seconds at the start and at the end of each wait that has ended.
    strandings: Vec<(f64, f64)>,
    /// The least time between samples, and when the shares were last taken.
    gap: i64,
    weighed: i64,
    /// The outcome so far. Its means hold sums over time until [`Measures::finish`] divides them.
    outcome: Outcome,
}

impl Measures {
    pub fn new(cache: &Cache, start: i64) -> Self {
        let capacity = cache.capacity().resources();
        let names = || capacity.iter().map(|(name, _)| name);
        let of_class =
            || names().find(|name| DeviceClass::is_resource(name) && name.contains("gpu"));
        let gpu = names().find(|name| name.ends_with("/gpu")).or_else(of_class);
        let outcome =
            Outcome { main_resource: gpu.cloned().unwrap_or("cpu".into()), ..Outcome::default() };
        Self {
            jobs: Jobs::default(),
            start,
            now: start,
            capacity,
            arrivals: HashSet::new(),
            waits: HashMap::new(),
            idle_gpu_seconds: 0.0,
            idle_since: HashMap::new(),
            strandings: Vec::new(),
            gap: 1,
            weighed: start,
            outcome,
        }
    }

    pub fn started(&self) -> usize {
        self.waits.len()
    }

    pub fn arrive(&mut self, pod: &Pod) {
        self.arrivals.insert(pod.uid.clone());
        self.begin_to_wait(pod);
    }

    fn begin_to_wait(&mut self, pod: &Pod) {
        if pod.shape.requests.get(&self.outcome.main_resource) > 0 {
            self.idle_since.insert(pod.uid.clone(), self.idle_gpu_seconds);
        }
    }

    /// Records a pod's start. `minimum` is that of the pod's gang.
    pub fn start(&mut self, pod: &Pod, minimum: Option<u32>, now: i64, end: Option<i64>) {
        self.strandings
            .extend(self.idle_since.remove(&pod.uid).map(|since| (since, self.idle_gpu_seconds)));
        if self.arrivals.contains(&pod.uid) {
            self.waits.insert(pod.uid.clone(), (now - pod.created, pod.gang.is_some()));
            self.jobs.start(pod, minimum, now, end);
        }
    }

    pub fn evict(&mut self, pod: &Pod, notice: &Notice, now: i64) {
        self.begin_to_wait(pod);
        self.waits.remove(&pod.uid);
        self.jobs.evict(pod);
        let outcome = &mut self.outcome;
        let unit = Resources::unit(&outcome.main_resource) as f64;
        outcome.lost_hours += pod.shape.requests.get(&outcome.main_resource) as f64 / unit
            * pod.age(now) as f64
            / 3600.0;
        outcome.moves += usize::from(matches!(notice, Notice::Moved { .. }));
        outcome.evictions += 1;
    }

    pub fn fail_job(&mut self) {
        self.outcome.failed_jobs += 1;
    }

    pub fn time_out(&mut self) {
        self.outcome.timed_out += 1;
    }

    /// Whether the pass until `next` reads the statuses of the queues.
    pub fn takes_sample(&self, next: i64) -> bool {
        next > self.now && next - self.weighed >= self.gap
    }

    /// Lets time pass until `next`, with the cluster unchanged. `idle` is what the members of incomplete gangs hold.
    pub fn pass(&mut self, cache: &Cache, queues: &[QueueStatus], idle: &Usage, next: i64) {
        let takes_sample = self.takes_sample(next);
        let (seconds, outcome) = ((next - self.now) as f64, &mut self.outcome);
        let at_work = |name: &str| cache.used().get(name).saturating_sub(idle.get(name)) as f64;
        for (name, all) in self.capacity.iter() {
            *outcome.utilisation.entry(name.clone()).or_default() +=
                at_work(name) / all as f64 * seconds;
        }
        let (main, all) =
            (&outcome.main_resource, self.capacity.get(&outcome.main_resource) as f64);
        if Resources::is_extended(main) {
            self.idle_gpu_seconds +=
                (all - at_work(main)).max(0.0) / Resources::unit(main) as f64 * seconds;
        }
        if takes_sample {
            outcome.samples.push((
                self.now - self.start,
                at_work(main) / all.max(1.0),
                cache.backlog().pod_count(),
            ));
            for queue in queues {
                *outcome.shares.entry(queue.path.clone()).or_default() +=
                    queue.share * (next - self.weighed) as f64;
            }
            self.weighed = next;
            if outcome.samples.len() > MOST_SAMPLES {
                outcome.samples = outcome.samples.iter().copied().step_by(2).collect();
                self.gap = (2 * self.gap).max((next - self.start) / MOST_SAMPLES as i64);
            }
        }
        self.now = next;
    }

    pub fn finish(mut self, policy: String, pods: usize, cache: &Cache) -> Outcome {
        let (mut outcome, duration) = (self.outcome, self.now - self.start);
        self.strandings.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut counted = 0.0;
        for &(from, to) in &self.strandings {
            outcome.stranded_gpus += (to - from.max(counted)).max(0.0);
            counted = to.max(counted);
        }
        let sums = outcome
            .utilisation
            .values_mut()
            .chain(outcome.shares.values_mut())
            .chain([&mut outcome.stranded_gpus]);
        sums.for_each(|sum| *sum /= duration.max(1) as f64);
        let main = &outcome.main_resource;
        let used = cache.used().get(main) as f64 / self.capacity.get(main).max(1) as f64;
        outcome.samples.push((duration, used, cache.backlog().pod_count()));
        let sorted = |only_gangs: bool| {
            let mut waits: Vec<_> = self
                .waits
                .values()
                .filter(|wait| wait.1 || !only_gangs)
                .map(|wait| wait.0)
                .collect();
            waits.sort_unstable();
            waits
        };
        let all_waits = sorted(false);
        let (waits, gang_waits) = (Waits::of(&all_waits), Waits::of(&sorted(true)));
        let (job_waits, mean_bounded_slowdown, forecasts) = self.jobs.finish();
        Outcome {
            policy,
            duration,
            job_waits,
            mean_bounded_slowdown,
            forecasts,
            waits,
            gang_waits,
            never_started: pods.saturating_sub(all_waits.len()),
            all_waits,
            ..outcome
        }
    }
}
