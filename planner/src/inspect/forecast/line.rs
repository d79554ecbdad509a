//! The running pods and the waiting jobs, reduced to what a forecast needs.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use model::{Estimate, Evidence, NodeId, Pod, Text};
use rustc_hash::FxBuildHasher;

use super::PLAYS;
use crate::collections::IndexMap;
use crate::index::queues::QueueId;
use crate::index::running::RunningPod;
use crate::index::size_class::SizeKey;
use crate::job::{Job, Part, Task};
use crate::placement::gang::capacity::Capacities;
use crate::placement::gang::domains::Required;
use crate::round::Round;
use crate::rules::inter_pod::topology::{DomainId, Topology};
use crate::state::snapshot::Snapshot;

pub struct Line<'a> {
    pub snapshot: &'a Snapshot<'a>,
    /// The running pods that end at all, each with its remaining runtime.
    pub running: Vec<(RunningPod<'a>, Runtime)>,
    pub jobs: Vec<Waiting<'a>>,
    /// Jobs that are alike enough to start in their order, which is the order of these lists.
    pub classes: Vec<Vec<usize>>,
    /// The jobs that no waiting can help.
    pub hopeless: Vec<Text>,
    /// Pods run, and nothing is known about the end of any.
    pub is_blind: bool,
}

pub struct Waiting<'a> {
    pub name: Text,
    pub queue: QueueId,
    pub priority: i32,
    pub since: i64,
    pub parts: Vec<Part<'a>>,
    pub is_one_per_node: bool,
    /// The topology of which the job must keep to one domain, and that domain if placed members have chosen it.
    pub within: Option<(Arc<Topology>, Option<DomainId>)>,
    pub runtime: Runtime,
    /// The nodes that are held or nominated for it.
    pub reserved: Vec<NodeId>,
}

/// A distribution of a job's remaining seconds, and a seed that picks its quantile in each play.
pub struct Runtime {
    estimate: Estimate,
    seed: u64,
}

impl Runtime {
    /// The members of a gang end together, and so share a seed.
    fn new(pod: &Pod, estimate: Estimate) -> Self {
        let seed = pod
            .gang_key()
            .map_or(FxBuildHasher.hash_one(&pod.uid), |key| FxBuildHasher.hash_one(key));
        Self { estimate, seed }
    }

    /// The remaining seconds in the play with this number. Over all plays, each job gets each of some evenly spaced
    /// quantiles once, in an order of its own.
    pub fn in_play(&self, number: usize) -> i64 {
        let step = [1, 2, 4, 5, 7, 8][(self.seed >> 32) as usize % 6];
        let place = ((self.seed >> 8) as u16 as usize + number * step) % PLAYS;
        self.estimate.remaining((place as f64 + 0.5) / PLAYS as f64).max(1)
    }

    /// The remaining seconds that backfill would count on. `None` if the estimate rests on too little evidence.
    pub fn known(&self) -> Option<i64> {
        (self.estimate.evidence <= Evidence::LikeJobs)
            .then(|| self.estimate.remaining(Estimate::HIGH))
    }

    pub fn cautious(&self) -> i64 {
        self.estimate.remaining(Estimate::HIGH)
    }
}

impl<'a> Line<'a> {
    pub fn new(round: &mut Round<'a>) -> Self {
        let snapshot = round.snapshot;
        let waits = |pod: &Pod| {
            pod.gang_key().is_some_and(|key| !snapshot.cache.gangs().get(key).is_whole())
                && !pod.is_leaving()
        };
        let running = snapshot.nodes.ids().flat_map(|node| snapshot.running_on(node));
        let running = running.filter(|one| !one.pod.never_ends() && !waits(one.pod));
        let running = Vec::from_iter(
            running.map(|one| (one, Runtime::new(one.pod, snapshot.estimate(one.pod, one.queue)))),
        );
        // Before any pod has ended, those that run are all that says how long jobs take.
        let mut ages = Vec::from_iter(running.iter().map(|(one, _)| one.pod.age(snapshot.now)));
        ages.sort_unstable();
        let usual_age = ages.get(ages.len() / 2).copied().unwrap_or(0);

        let is_blind = ages.last() == Some(&0)
            && running.iter().all(|(_, one)| one.estimate.evidence == Evidence::Age);
        let mut line = Self {
            snapshot,
            is_blind,
            running,
            jobs: Vec::new(),
            classes: Vec::new(),
            hopeless: Vec::new(),
        };
        let (mut classes, mut capacities) =
            (IndexMap::<_, Vec<usize>>::default(), Capacities::default());
        for (id, class) in &snapshot.index.jobs.classes {
            for task in
                Vec::from_iter(class.members.iter().filter_map(|member| round.enter(member.job)))
            {
                for (job, pod) in jobs_of(round, task) {
                    if job.exceeds_a_cap(snapshot) || !capacities.could_ever_fit(snapshot, &job) {
                        line.hopeless.push(job.subject.name());
                        continue;
                    }
                    let mut estimate = snapshot.estimate(pod, Some(job.queue));
                    if pod.never_ends() {
                        estimate = Estimate::stated(i64::MAX);
                    } else if estimate.evidence == Evidence::Age {
                        estimate = Estimate::by_age(usual_age);
                    }
                    classes.entry((id, job.missing.pods)).or_default().push(line.jobs.len());
                    line.jobs.push(Waiting::new(
                        snapshot,
                        &job,
                        &class.key,
                        Runtime::new(pod, estimate),
                    ));
                }
            }
        }
        line.classes = classes.into_values().collect();
        for class in &mut line.classes {
            class.sort_by_key(|&job| {
                (Reverse(!line.jobs[job].reserved.is_empty()), line.jobs[job].since)
            });
        }
        line
    }
}

impl<'a> Waiting<'a> {
    fn new(snapshot: &Snapshot<'_>, job: &Job<'a>, key: &SizeKey, runtime: Runtime) -> Self {
        let (name, mut parts) = (job.subject.name(), job.first());
        crate::job::hardest_first(&mut parts);
        let held =
            snapshot.cache.memory.holds.get(&name).into_iter().flat_map(|record| &record.nodes);
        let nominated = parts.iter().filter_map(|part| part.key.nominated.as_ref());
        let reserved = held.chain(nominated).filter_map(|name| snapshot.node_id(name)).collect();
        let required = parts.first().map(|part| Required::new(snapshot, job, part));
        Self {
            name,
            queue: job.queue,
            priority: job.priority,
            since: job.since,
            is_one_per_node: key.is_one_per_node,
            within: required.and_then(|one| Some((one.topology?, one.home))),
            parts,
            runtime,
            reserved,
        }
    }
}

/// The jobs of a task: a gang's minimum, or else each waiting pod. Each comes with a pod that stands for its runtime.
fn jobs_of<'a>(round: &Round<'a>, task: Task) -> Vec<(Job<'a>, &'a Arc<Pod>)> {
    let pods = || {
        round.sets_of(task).flat_map(|set| round.sets[set].set.pods().map(move |pod| (set, pod)))
    };
    match round.job(task).filter(|job| matches!(task, Task::Gang(_)) && job.missing.pods > 0) {
        Some(job) => Vec::from_iter(pods().next().map(|(_, pod)| (job, pod))),
        None => pods().map(|(set, pod)| (round.single(set, pod), pod)).collect(),
    }
}
