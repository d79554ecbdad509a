//! Jobs: weir's pods, gathered by the workload that someone submitted.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cache::Cache;
use model::{Forecast, Pod, Reason, Reservation, Resources, Text, Usage, WorkloadKey};
use serde::Serialize;

use super::View;
use super::nodes::in_order;
use crate::observe::search::{Search, is_kind};

pub const SUSPENDED: &str = "It has no pods while its spec.suspend is true. Its owner may have set that, or a queueing system such as Kueue.";
const NO_PODS: &str = "Room is held for pods that its operator has yet to create.";

/// A suspended Job whose pods will be weir's.
pub(super) struct Suspended {
    key: WorkloadKey,
    pods: u32,
    created: i64,
}

pub struct Job {
    pub key: WorkloadKey,
    pub members: Vec<Member>,
    pub queue: Option<Text>,
    /// The job's position among those that wait in its queue, and how many those are.
    pub place: Option<(usize, usize)>,
    /// Set if the workload has suspended Jobs: when one was created, and how many pods they will have together.
    suspension: Option<(i64, usize)>,
}

pub struct Member {
    pub pod: Arc<Pod>,
    pub place: Place,
}

pub enum Place {
    Node(Text),
    /// The pod waits, in the view's waiting set with this index.
    Waiting(usize),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobRow {
    #[serde(flatten)]
    pub key: WorkloadKey,
    /// One of [`Job::STATES`].
    pub state: &'static str,
    pub queue: Option<Text>,
    pub priority: Option<i32>,
    pub pods: usize,
    pub placed: usize,
    /// The requests of all the job's pods together.
    pub requests: Resources,
    pub place: Option<usize>,
    pub line_length: Option<usize>,
    pub created: Option<i64>,
    /// In seconds: how long its oldest waiting pod has waited, or else how long its first pod did.
    pub waited: Option<i64>,
    pub expected_start: Option<i64>,
    #[serde(serialize_with = "super::forecast")]
    pub forecast: Option<Forecast>,
    pub likely_end: Option<i64>,
    pub reason: Option<Text>,
    pub message: Option<String>,
    pub nodes: Vec<Text>,
    pub held_nodes: Vec<Text>,
}

impl Member {
    pub fn node(&self) -> Option<&Text> {
        match &self.place {
            Place::Node(node) => Some(node),
            Place::Waiting(_) => None,
        }
    }
}

impl Job {
    /// The states of a job, in the order in which jobs are listed.
    pub const STATES: [&str; 6] =
        ["waiting", "partial", "suspended", "starting", "running", "ending"];

    pub fn state(&self) -> &'static str {
        let staying = || self.members.iter().filter(|member| !member.pod.is_leaving());
        let (all, placed) = (staying().count(), staying().filter_map(Member::node).count());
        match (all, placed) {
            (0, _) if self.suspension.is_some() => "suspended",
            (0, _) if !self.members.is_empty() => "ending",
            (_, 0) => "waiting",
            _ if placed < all => "partial",
            _ if staying().all(|member| member.pod.node.is_some()) => "running",
            _ => "starting",
        }
    }

    pub fn is_found(&self, search: &Search) -> bool {
        let WorkloadKey { namespace, name, kind } = &self.key;
        search.finds(&["job", kind], namespace, name)
            || self.members.iter().any(|one| search.finds(&["pod"], namespace, &one.pod.name))
    }

    /// Whether one of the job's pods, or a pod's gang or controller, has this kind and name.
    fn includes(&self, kind: &str, name: &str) -> bool {
        self.members.iter().any(|Member { pod, .. }| {
            let gang = pod.gang_key().map(|key| (WorkloadKey::GANG, &key.group.name));
            let owner = pod.owner.as_ref().map(|owner| (&*owner.kind, &owner.name));
            let mut names = [("Pod", &pod.name)].into_iter().chain(gang).chain(owner);
            names.any(|(own_kind, own)| own == name && is_kind(&[own_kind], kind))
        })
    }
}

impl JobRow {
    pub fn awaits_start(&self) -> bool {
        matches!(self.state, "waiting" | "partial")
    }

    /// The forecast, or else the time for which room is held.
    pub fn start(&self) -> Option<Forecast> {
        self.forecast.or(self.expected_start.map(|time| Forecast::Starts([time; 3])))
    }
}

impl View {
    /// All jobs. Those that wait for room come first, by queue and in the order in which they are served.
    pub fn jobs(&self) -> &[Job] {
        self.jobs.get_or_init(|| self.gather())
    }

    /// The job with a kind and a name, or else the one that such a pod, gang or controller belongs to.
    pub fn job(&self, namespace: &str, kind: &str, name: &str) -> Option<&Job> {
        let jobs = || self.jobs().iter().filter(|job| job.key.namespace == namespace);
        let own = jobs().find(|job| job.key.name == name && is_kind(&[&job.key.kind], kind));
        own.or_else(|| jobs().find(|job| job.includes(kind, name)))
    }

    pub fn job_row(&self, job: &Job) -> JobRow {
        let (state, now) = (job.state(), self.now());
        let pods = || job.members.iter().map(|member| &member.pod);
        let unplaced = || job.members.iter().filter(|member| member.node().is_none());
        let mut requests = Usage::default();
        pods().for_each(|pod| requests.add(&pod.room()));
        // Pods from files that have not been applied count as created far in the future.
        let created = pods().map(|pod| pod.created).chain(job.suspension.map(|(time, _)| time));
        let created = created.min().filter(|&time| time < i64::MAX / 2);
        let waited = match unplaced().map(|member| member.pod.created).min() {
            Some(since) => created.map(|_| now.saturating_sub(since)),
            None => pods().filter_map(|pod| Some(pod.started? - created?)).min(),
        };
        let blocker = self.blocker(job);
        let reason = blocker.and_then(|(_, reason)| reason);
        let said = blocker.and_then(|(pod, _)| pod.condition.as_deref());
        let (code, message) = match (reason, said) {
            _ if state == "suspended" => (Some("Suspended".into()), Some(SUSPENDED.into())),
            _ if job.members.is_empty() => (Some("WaitingForGang".into()), Some(NO_PODS.into())),
            (Some(reason), _) => (Some(reason.code().into()), Some(reason.to_string())),
            (None, Some(said)) => (Some(said.reason.clone()), Some(said.message.to_string())),
            (None, None) => (None, None),
        };
        let holds = self.holds.iter().filter(|hold| hold.job == job.key);
        let ends = pods().map(|pod| self.forecasts.end_of(pod)).collect::<Option<Vec<_>>>();
        JobRow {
            key: job.key.clone(),
            state,
            queue: job.queue.clone(),
            priority: pods().map(|pod| pod.priority).max(),
            pods: job.suspension.map_or(0, |(_, pods)| pods).max(job.members.len()),
            placed: job.members.len() - unplaced().count(),
            requests: requests
                .resources()
                .minus(&[(Resources::PODS, u64::MAX)].into_iter().collect()),
            place: job.place.map(|(place, _)| place),
            line_length: job.place.map(|(_, jobs)| jobs),
            created,
            waited: waited.map(|seconds| seconds.max(0)),
            expected_start: match reason {
                Some(Reason::Reserved(_, Reservation::Hold { expected_start, .. })) => {
                    *expected_start
                }
                _ => None,
            },
            forecast: blocker.and_then(|(pod, _)| self.forecasts.of_pod(pod)),
            likely_end: ends.and_then(|ends| ends.into_iter().max()),
            reason: code,
            message,
            nodes: in_order(job.members.iter().filter_map(Member::node)),
            held_nodes: in_order(holds.flat_map(|hold| &hold.nodes)),
        }
    }

    /// The pod whose reason is shown for a job: one that cannot be placed at all, else the oldest that waits, else one
    /// whose bind is stuck.
    fn blocker<'a>(&'a self, job: &'a Job) -> Option<(&'a Arc<Pod>, Option<&'a Reason>)> {
        let waiting = job.members.iter().filter_map(|Member { pod, place }| match place {
            Place::Waiting(set) => Some((pod, self.reason(&self.waiting[*set], pod))),
            Place::Node(_) => None,
        });
        let first = waiting.min_by_key(|(pod, reason)| {
            (!matches!(reason, Some(Reason::Obstacle(_))), reason.is_none(), pod.seniority())
        });
        let mut pods = job.members.iter().map(|member| &member.pod);
        first.or_else(|| Some((pods.find(|pod| pod.is_stuck_binding())?, None)))
    }

    fn gather(&self) -> Vec<Job> {
        let mut jobs = Gathering::default();
        // A pod whose bind has stopped both holds room and waits. It is listed as waiting.
        let mut stopped = BTreeSet::new();
        for (index, set) in self.waiting.iter().enumerate() {
            for pod in &set.pods {
                stopped.extend((set.pods.len() == 1).then_some(&pod.uid));
                jobs.add(pod, Place::Waiting(index), set.queue.as_ref());
            }
        }
        for placed in &self.placed {
            for (pod, queue) in &placed.pods {
                if pod.scheduler.is_some() && (pod.node.is_some() || !stopped.contains(&pod.uid)) {
                    jobs.add(pod, Place::Node(placed.node.clone()), queue.as_ref());
                }
            }
        }
        for Suspended { key, pods, created } in &self.suspended {
            jobs.of(key.clone()).suspension.get_or_insert((*created, 0)).1 += *pods as usize;
        }
        self.holds.iter().for_each(|hold| _ = jobs.of(hold.job.clone()));

        let mut line = self.line();
        line.sort_by(|a, b| (a.queue, a.rank).cmp(&(b.queue, b.rank)));
        for of_queue in line.chunk_by(|a, b| a.queue == b.queue) {
            let keys = indexmap::IndexSet::<_>::from_iter(
                of_queue.iter().map(|one| WorkloadKey::of(one.pod)),
            );
            for (index, key) in keys.iter().enumerate() {
                let job = jobs.of(key.clone());
                (job.place, job.queue) =
                    (Some((index + 1, keys.len())), Some(of_queue[0].queue.clone()));
            }
        }
        let mut jobs = jobs.all;
        jobs.sort_by_cached_key(|job| {
            let in_line = job.place.map(|place| (job.queue.clone(), place));
            let state = Job::STATES.iter().position(|&state| state == job.state());
            (in_line.is_none(), in_line, state, job.key.clone())
        });
        jobs
    }
}

#[derive(Default)]
struct Gathering {
    all: Vec<Job>,
    indexes: HashMap<WorkloadKey, usize>,
}

impl Gathering {
    fn of(&mut self, key: WorkloadKey) -> &mut Job {
        let index = *self.indexes.entry(key).or_insert_with_key(|key| {
            let (members, queue, place, suspension) = Default::default();
            self.all.push(Job { key: key.clone(), members, queue, place, suspension });
            self.all.len() - 1
        });
        &mut self.all[index]
    }

    fn add(&mut self, pod: &Arc<Pod>, place: Place, queue: Option<&Text>) {
        let job = self.of(WorkloadKey::of(pod));
        job.queue = job.queue.take().or(queue.cloned());
        job.members.push(Member { pod: pod.clone(), place });
    }
}

pub(super) fn suspended(cache: &Cache) -> Vec<Suspended> {
    let jobs = cache.gangs().jobs().filter(|(_, job)| job.suspended_for.is_some());
    let suspended = jobs.map(|(key, job)| Suspended {
        key: WorkloadKey::of_job(key, job),
        pods: job.size,
        created: job.created,
    });
    suspended.collect()
}
