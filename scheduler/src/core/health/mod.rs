//! Node health: learns from what kubelets send back, and tells the planner where to hold back.
//!
//! It reads each change before the cache does, so a failure is news only if the cache still
//! has the pod. That leaves out old failures at start-up, and repeats. It does no I/O and is told
//! the time; a store keeps its history across restarts. weir never changes a node.

mod answer;
mod backoff;
mod history;
mod jobs;
mod pressure;
mod record;
mod rejection;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use backoff::{Backoff, Severity, after};
use cache::{Cache, NodeState};
pub use history::{History, Rank, Records};
use jiff::{SignedDuration, Timestamp};
use jobs::Jobs;
use model::{Change, Failure, Node, Notice, Placement, Pod, Shape, Text, Uid};
use pressure::Evictions;
pub use record::{Ending, Episode, Record};
use rejection::Fault;

use crate::core::measurement::Measurement;
use crate::core::subject::Subject;

const KEEP_DELETED: SignedDuration = SignedDuration::from_hours(7 * 24);
const MOST_DELETED: usize = 2000;

pub struct Health {
    history: Arc<History>,
    measurements: Vec<Measurement>,
    jobs: Jobs,
    evictions: Evictions,
    /// The nodes that time alone will change, and when. An entry may be earlier than need be.
    timers: BTreeSet<(Timestamp, Text)>,
    /// The nodes whose back-offs must be worked out again.
    touched: BTreeSet<Text>,
    /// The nodes that are avoided, each with the jobs that alone are kept off it.
    avoided: BTreeMap<Text, Vec<Uid>>,
    /// The deleted nodes that still have a record, by the time of their deletion.
    deleted: BTreeSet<(Timestamp, Text)>,
    /// The probe pods, each with the node that it tries.
    probes: BTreeMap<Uid, Text>,
    /// By node, the causes for which it was avoided and that have had no `NodeRecovered` event yet.
    unrecovered: BTreeMap<Text, BTreeSet<Text>>,
    /// What the next update passes to the cache: the admissions, each with its node and second, and in `doubted` the
    /// nodes that need a new probe pod.
    admissions: Vec<(Text, Arc<Shape>, i64)>,
    doubted: BTreeSet<Text>,
    notices: Vec<(Subject, Notice)>,
}

impl Health {
    pub fn new(history: Arc<History>) -> Self {
        Self {
            history,
            measurements: Vec::new(),
            jobs: Jobs::default(),
            evictions: Evictions::default(),
            timers: BTreeSet::new(),
            touched: BTreeSet::new(),
            avoided: BTreeMap::new(),
            deleted: BTreeSet::new(),
            probes: BTreeMap::new(),
            unrecovered: BTreeMap::new(),
            admissions: Vec::new(),
            doubted: BTreeSet::new(),
            notices: Vec::new(),
        }
    }

    /// Takes in stored records, and catches up with what became of all nodes meanwhile.
    pub fn restore(&mut self, cache: &Cache, stored: BTreeMap<Text, Record>, now: Timestamp) {
        for (name, mut record) in stored {
            if self.history.get(&name).is_some() {
                self.edit(&name, |newer| newer.prepend(record, now));
                continue;
            }
            // A clock that was wrong must not close a node for years.
            record.backoffs.iter_mut().for_each(|backoff| backoff.since = backoff.since.min(now));
            self.history.put_stored(name.clone(), record);
            let state = cache.node_state(&name);
            let has_been_ready = state.is_some_and(|state| state.has_been_ready);
            self.edit(&name, |record| {
                record.see(state.and_then(|state| state.node.as_ref()), has_been_ready, now);
                record.settle(now, |backoff| backoff.has_lapsed(now));
            });
        }
        for (node, state) in cache.nodes() {
            self.see_node(node, state.has_been_ready, now);
            let record = self.history.get(&node.name).unwrap_or_default();
            let trouble = record.episodes.last().map(|episode| episode.detected.as_second());
            for pod in state.pods().filter(|pod| pod.admitted && pod.started >= trouble) {
                let second = pod.started.unwrap_or(i64::MAX).min(now.as_second());
                self.admissions.push((node.name.clone(), pod.shape.clone(), second));
            }
        }
    }

    /// Learns from a change that the cache is about to apply.
    pub fn observe(&mut self, cache: &Cache, change: &Change, now: Timestamp) {
        match change {
            Change::Node(node) => {
                let state = cache.node_state(&node.name);
                let old = state
                    .filter(|state| state.node.as_ref().is_some_and(|old| old.uid == node.uid));
                if state
                    .and_then(|state| state.node.as_ref())
                    .is_some_and(|old| (&old.uid, &old.boot_id) != (&node.uid, &node.boot_id))
                {
                    self.doubted.insert(node.name.clone());
                }
                if old.is_none_or(|state| state.node.as_ref() != Some(node)) {
                    let was_ready = old.is_some_and(|state| state.has_been_ready);
                    self.see_node(node, was_ready, now);
                }
            }
            Change::NodeGone(name) => {
                self.doubted.insert(name.clone());
                if self.history.get(name).is_some() {
                    self.edit(name, |record| record.see(None, false, now));
                }
            }
            Change::Pod(pod @ Pod { node: Some(node), admitted: true, .. })
                if cache.pod(&pod.uid).is_some_and(|(old, _)| !old.admitted) =>
            {
                self.admitted(pod, node, now);
            }
            Change::PodGone(uid) => self.left(uid),
            Change::PodFailed(failure) if failure.reason.is_empty() => self.left(&failure.uid),
            Change::PodFailed(failure) => {
                self.left(&failure.uid);
                self.failed(cache, failure, now);
            }
            Change::Evicted(eviction) => self.evicted(cache, eviction, None, now),
            _ => {}
        }
    }

    /// Notes a new placement, which may be the one pod that tries a node.
    pub fn placed(
        &mut self,
        cache: &Cache,
        Placement { pod, node, .. }: &Placement,
        now: Timestamp,
    ) {
        if cache.node_state(node).is_some_and(|state| !state.backoff.exclusions.is_empty()) {
            self.probes.insert(pod.uid.clone(), node.clone());
            self.edit(node, |record| {
                let concerned =
                    record.backoffs.iter_mut().filter(|backoff| backoff.concern.covers(&pod.shape));
                for backoff in concerned.filter(|backoff| backoff.takes_probe(now)) {
                    backoff.probe = Some((pod.uid.clone(), now));
                }
            });
        }
    }

    /// Notes that a pod no longer holds room on a node, so that another may try it instead.
    pub fn left(&mut self, uid: &Uid) {
        let Some(node) = self.probes.remove(uid) else { return };
        self.edit(&node, |record| {
            for backoff in &mut record.backoffs {
                backoff.probe.take_if(|(pod, _)| pod == uid);
            }
        });
    }

    /// Lets time pass, and passes what is new on to the cache.
    pub fn update(&mut self, cache: &mut Cache, now: Timestamp) {
        while let Some((_, name)) = self.timers.first().filter(|(time, _)| *time <= now).cloned() {
            self.timers.pop_first();
            if self.history.get(&name).is_some() {
                self.edit(&name, |record| record.settle(now, |backoff| backoff.has_lapsed(now)));
            }
        }
        while let Some((time, name)) = self.deleted.first().cloned()
            && (self.deleted.len() > MOST_DELETED || after(time, KEEP_DELETED) <= now)
        {
            self.deleted.pop_first();
            self.history.put(&name, None);
        }

        for (node, shape, second) in std::mem::take(&mut self.admissions) {
            cache.note_admission(&node, &shape, second);
        }
        std::mem::take(&mut self.doubted).iter().for_each(|node| cache.forget_admissions(node));
        for name in std::mem::take(&mut self.touched) {
            let record = self.history.get(&name).unwrap_or_default();
            cache.set_backoff(&name, record.node_backoff(now));
            let is_overdue = record.backoffs.iter().any(|backoff| backoff.has_lapsed(now));
            self.timers.extend(
                is_overdue.then_some(now).or(record.next_change(now)).map(|time| (time, name)),
            );
        }
        if let Some(advice) = self.jobs.new_advice(now) {
            cache.set_advice(advice);
        }
    }

    pub fn next_change(&self) -> Option<Timestamp> {
        self.timers.first().map(|&(time, _)| time).into_iter().chain(self.jobs.next_change()).min()
    }

    /// The jobs that have begun to shun a node since the last call, each with that node.
    pub fn take_newly_shunned(&mut self) -> Vec<(Uid, Text)> {
        std::mem::take(&mut self.jobs.newly_shunned)
    }

    pub fn take_notices(&mut self) -> Vec<(Subject, Notice)> {
        std::mem::take(&mut self.notices)
    }

    pub fn take_measurements(&mut self) -> Vec<Measurement> {
        std::mem::take(&mut self.measurements)
    }

    pub fn avoided_nodes(&self) -> usize {
        self.avoided.len()
    }

    fn see_node(&mut self, node: &Node, has_been_ready: bool, now: Timestamp) {
        let is_troubled = !node.unschedulable && !record::troubles(node, has_been_ready).is_empty();
        if is_troubled || self.history.get(&node.name).is_some() {
            self.edit(&node.name, |record| record.see(Some(node), has_been_ready, now));
        }
    }

    fn admitted(&mut self, pod: &Pod, node: &Text, now: Timestamp) {
        self.probes.remove(&pod.uid);
        self.admissions.push((node.clone(), pod.shape.clone(), now.as_second()));
        if let Some(job) = pod.controller() {
            self.jobs.admitted(job, node);
        }
        let has_passed =
            |backoff: &Backoff| backoff.takes_probe(now) && backoff.concern.covers(&pod.shape);
        if self.history.get(node).is_some_and(|record| record.backoffs.iter().any(has_passed)) {
            self.edit(node, |record| record.settle(now, has_passed));
        }
    }

    /// Emits `NodeRecovered`. A node's condition replaces its back-off, so it has recovered only once both are over.
    fn tell_recoveries(&mut self, name: &Text, old: &Record, new: &Record) {
        let mut causes = self.unrecovered.remove(name).unwrap_or_default();
        let avoiding = old.backoffs.iter().filter(|backoff| backoff.severity == Severity::Avoid);
        causes.extend(avoiding.map(|backoff| backoff.cause.clone()));
        let is_over = |cause: &Text| {
            new.backoffs.iter().all(|backoff| backoff.cause != *cause)
                && !new.episodes.iter().any(|episode| episode.is_open() && episode.cause == *cause)
        };
        let is_by_itself = new.deleted.is_none()
            && !new.cordoned
            && (&old.uid, &old.boot_id) == (&new.uid, &new.boot_id);
        for cause in causes.extract_if(.., is_over).filter(|_| is_by_itself) {
            let notice = Notice::NodeRecovered { node: name.clone(), cause };
            self.notices.push((Subject::node(name, &new.uid), notice));
        }
        self.unrecovered.extend((!causes.is_empty()).then(|| (name.clone(), causes)));
    }

    fn failed(&mut self, cache: &Cache, failure: &Failure, now: Timestamp) {
        let Some((pod, _)) = cache.pod(&failure.uid) else { return };
        if let Some(starvation) = failure.starvation.clone() {
            let (uid, namespace, name) = (pod.uid.clone(), pod.namespace.clone(), pod.name.clone());
            let eviction = model::Eviction {
                uid,
                namespace,
                pod: name,
                node: Some(failure.node.clone()),
                starvation,
            };
            return self.evicted(cache, &eviction, Some(&failure.message), now);
        }
        self.evictions.remember(pod);
        let Some(state @ NodeState { node: Some(node), .. }) = cache.node_state(&failure.node)
        else {
            return;
        };
        let Some(rejection) = rejection::classify(failure, pod, state) else { return };
        self.doubted.insert(node.name.clone());
        self.measurements.push(Measurement::Rejection { fault: rejection.fault.name() });
        if let Some(job) = pod
            .controller()
            .filter(|_| rejection.fault != Fault::Predicted && pod.scheduler.is_some())
        {
            self.jobs.rejected(job, &node.name, now);
        }
        if !record::is_starting(node, state.has_been_ready) {
            self.rejected(cache, node, pod, rejection, now);
        }
    }

    /// The one way to change a record. It keeps the indexes, the metrics and the store in step.
    fn edit(&mut self, name: &Text, edit: impl FnOnce(&mut Record)) {
        let old = self.history.get(name).unwrap_or_default();
        let mut record = (*old).clone();
        edit(&mut record);

        for episode in &record.episodes {
            let is_same =
                |was: &&Episode| (&was.cause, was.detected) == (&episode.cause, episode.detected);
            match (old.episodes.iter().rfind(is_same), episode.ending) {
                (None, _) => _ = self.doubted.insert(name.clone()),
                (Some(was), Some(ending)) if was.is_open() => {
                    self.measurements.push(Measurement::EpisodeEnded { ending: ending.name() });
                }
                _ => {}
            }
        }
        self.tell_recoveries(name, &old, &record);
        let mut avoiding =
            record.backoffs.iter().filter(|backoff| backoff.severity == Severity::Avoid).peekable();
        match avoiding.peek() {
            Some(_) => self
                .avoided
                .insert(name.clone(), avoiding.filter_map(|one| one.job.clone()).collect()),
            None => self.avoided.remove(name),
        };
        if let Some(time) = old.deleted {
            self.deleted.remove(&(time, name.clone()));
        }
        self.deleted.extend(record.deleted.map(|time| (time, name.clone())));
        self.touched.insert(name.clone());
        if record != *old {
            self.history.put(name, Some(record));
        }
    }
}
