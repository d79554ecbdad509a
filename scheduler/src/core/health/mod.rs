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
use model::{Change, Failure, Node, Notice, Placement, Pod, Text, Uid};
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
    /// By the time of their deletion.
    deleted: BTreeSet<(Timestamp, Text)>,
    /// The probe pods, each with the node that it tries.
    probes: BTreeMap<Uid, Text>,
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
        }
    }

    /// Learns from a change that the cache is about to apply.
    pub fn observe(&mut self, cache: &Cache, change: &Change, now: Timestamp) {
        match change {
            Change::Node(node) => {
                let state = cache.node_state(&node.name);
                let old = state
                    .filter(|state| state.node.as_ref().is_some_and(|old| old.uid == node.uid));
                if old.is_none_or(|state| state.node.as_ref() != Some(node)) {
                    let was_ready = old.is_some_and(|state| state.has_been_ready);
                    self.see_node(node, was_ready, now);
                }
            }
            Change::NodeGone(name) if self.history.get(name).is_some() => {
                self.edit(name, |record| record.see(None, false, now));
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
        if let Some(job) = pod.controller() {
            self.jobs.admitted(job, node);
        }
        let has_passed =
            |backoff: &Backoff| backoff.takes_probe(now) && backoff.concern.covers(&pod.shape);
        let Some(record) =
            self.history.get(node).filter(|record| record.backoffs.iter().any(has_passed))
        else {
            return;
        };
        for backoff in
            record.backoffs.iter().filter(|one| has_passed(one) && one.severity == Severity::Avoid)
        {
            let notice = Notice::NodeRecovered { node: node.clone(), cause: backoff.cause.clone() };
            self.notices.push((Subject::node(node, &record.uid), notice));
        }
        self.edit(node, |record| record.settle(now, has_passed));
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
            if let Some(ending) = episode.ending
                && old.episodes.iter().rfind(is_same).is_some_and(Episode::is_open)
            {
                self.measurements.push(Measurement::EpisodeEnded { ending: ending.name() });
            }
        }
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
