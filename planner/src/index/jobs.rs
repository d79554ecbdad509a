//! The waiting jobs: which are active, and for the others, what could help them.
//!
//! As in kube-scheduler, a job that has been tried in vain is not tried again until something happens
//! that could change the outcome. Room that comes free activates whole size classes. For anything
//! else, a job is filed under the queueing hints of what rejected it.

use std::collections::{BTreeMap, BTreeSet};

use cache::{Cache, SubjectId};
use model::{GangKey, PodSetId, Remark, Text, Uid};
use rustc_hash::FxHashMap;
use slotmap::{SecondaryMap, SlotMap};

use super::pending::{JobKey, Pending};
use super::size_class::{JobId, Member, SizeClass, SizeClassId, SizeKey, classify};

/// A kind of event that could help a rejected job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QueueingHint {
    MorePods(SubjectId),
    FewerPods(SubjectId),
    /// A node or a namespace changes, which can redraw domains.
    Topology,
    Storage,
    Devices,
    /// Something changes that bears on who may be preempted. It activates whole size classes too.
    Victims,
    DisruptionBudget,
    /// Another job arrives or leaves.
    Backlog,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Waiter {
    Job(JobId),
    SizeClass(SizeClassId),
}

/// What could help a job that a round has tried, beside room and quota that come free.
#[derive(Clone, Default)]
pub struct Wait {
    pub hints: BTreeSet<QueueingHint>,
    pub retry: Option<i64>,
    /// Names a disruption budget that has stopped a preemption.
    pub budget: Option<Remark>,
}

impl Wait {
    pub fn absorb(&mut self, other: &Self) {
        self.hints.extend(&other.hints);
        self.budget = self.budget.take().or_else(|| other.budget.clone());
        other.retry.into_iter().for_each(|time| self.retry_at(time));
    }

    pub fn retry_at(&mut self, time: i64) {
        self.retry = Some(self.retry.map_or(time, |other| other.min(time)));
    }
}

pub struct FiledJob {
    pub key: JobKey,
    /// The number of the round in which the job was last tried.
    pub tried: u64,
    sets: Vec<PodSetId>,
    place: Option<(SizeClassId, Member)>,
}

#[derive(Default)]
pub struct Jobs {
    pub all: SlotMap<JobId, FiledJob>,
    pub classes: SlotMap<SizeClassId, SizeClass>,
    pub active: BTreeSet<JobId>,
    /// The active size classes, each with the number of the first round since it was last activated.
    pub active_classes: BTreeMap<SizeClassId, u64>,
    /// The jobs that have room reserved, other than by a hold. Every round serves them.
    pub reserving: BTreeSet<JobId>,
    /// The number of the next round. It starts at 1, since 0 marks a job that was never tried.
    pub round: u64,
    by_set: SecondaryMap<PodSetId, JobId>,
    /// The job of each gang, by [`GangKey::id`].
    by_gang: FxHashMap<Text, JobId>,
    by_size: BTreeMap<SizeKey, SizeClassId>,
    waits: BTreeMap<Waiter, Wait>,
    by_hint: BTreeMap<QueueingHint, BTreeSet<Waiter>>,
    by_time: BTreeSet<(i64, Waiter)>,
}

impl Jobs {
    pub fn new() -> Self {
        Self { round: 1, ..Self::default() }
    }

    pub fn of_set(&self, set: PodSetId) -> Option<JobId> {
        self.by_set.get(set).copied()
    }

    pub fn of_gang(&self, key: &GangKey) -> Option<JobId> {
        self.by_gang.get(&key.id()).copied()
    }

    /// The job with this name in the stored memory, if it could start.
    pub fn named(&self, cache: &Cache, name: &Text) -> Option<JobId> {
        let of_pod = || self.of_set(cache.pod_set_of(&Uid(name.clone()))?);
        self.by_gang.get(name).copied().or_else(of_pod).filter(|&id| self.all[id].place.is_some())
    }

    pub fn find(&self, key: &JobKey) -> Option<JobId> {
        match key {
            JobKey::Singles(set) => self.of_set(*set),
            JobKey::Gang(key) => self.of_gang(key),
        }
    }

    /// Files a job as it is now. Returns its id, unless nothing is left of it.
    pub fn file(&mut self, cache: &Cache, key: &JobKey, pending: &Pending<'_>) -> Option<JobId> {
        let sets: Vec<_> = pending
            .sets
            .iter()
            .map(|set| set.id)
            .chain(pending.blocked.iter().map(|set| set.0))
            .collect();
        let known = self.find(key);
        known.into_iter().for_each(|id| self.unfile(id));
        if sets.is_empty() && pending.gang.is_none() && pending.admitted.is_none() {
            known.into_iter().for_each(|id| self.remove(id));
            return None;
        }
        let id = known.unwrap_or_else(|| {
            self.all.insert(FiledJob { key: key.clone(), tried: 0, sets: Vec::new(), place: None })
        });
        if let (JobKey::Gang(key), None) = (key, known) {
            self.by_gang.insert(key.id(), id);
        }
        sets.iter().for_each(|&set| _ = self.by_set.insert(set, id));
        self.all[id].sets = sets;
        self.all[id].place = classify(cache, id, pending).map(|(size, member)| {
            let new = |size: &SizeKey| self.classes.insert(SizeClass::new(size.clone()));
            let class = *self.by_size.entry(size).or_insert_with_key(new);
            self.classes[class].insert(member.clone());
            (class, member)
        });
        self.reserving.extend(is_reserving(pending).then_some(id));
        Some(id)
    }

    /// Drops the size classes that have no job left.
    pub fn tidy(&mut self, classes: impl IntoIterator<Item = SizeClassId>) {
        for id in classes {
            if self.classes.get(id).is_some_and(|class| class.members.is_empty()) {
                self.classes
                    .remove(id)
                    .iter()
                    .for_each(|class| _ = self.by_size.remove(&class.key));
                self.active_classes.remove(&id);
                self.set_wait(Waiter::SizeClass(id), None);
            }
        }
    }

    pub fn class_of(&self, job: JobId) -> Option<SizeClassId> {
        self.all[job].place.as_ref().map(|&(class, _)| class)
    }

    pub fn member(&self, job: JobId) -> Option<(SizeClassId, &Member)> {
        self.all[job].place.as_ref().map(|(class, member)| (*class, member))
    }

    pub fn activate(&mut self, waiter: Waiter) {
        match waiter {
            // A job that is blocked whatever the nodes are like needs a reason, and no round.
            Waiter::Job(id) if self.all[id].place.is_none() && !self.reserving.contains(&id) => {}
            Waiter::Job(id) => _ = self.active.insert(id),
            Waiter::SizeClass(id) => _ = self.active_classes.insert(id, self.round),
        }
    }

    pub fn activate_classes(&mut self, may_gain: impl Fn(&SizeClass) -> bool) {
        let is_asleep = |id| self.active_classes.get(&id) != Some(&self.round);
        let helped = self.classes.iter().filter(|&(id, class)| is_asleep(id) && may_gain(class));
        let helped: Vec<_> = helped.map(|(id, _)| (id, self.round)).collect();
        self.active_classes.extend(helped);
    }

    pub fn activate_hinted(&mut self, hint: QueueingHint) {
        let Some(waiters) = self.by_hint.remove(&hint) else { return };
        waiters.into_iter().for_each(|waiter| self.activate(waiter));
    }

    /// Activates the jobs and size classes whose retry time has come.
    pub fn activate_due(&mut self, now: i64) {
        while let Some(&(_, waiter)) = self.by_time.first().filter(|(time, _)| *time <= now) {
            self.set_wait(waiter, None);
            self.activate(waiter);
        }
    }

    /// The disruption budget that stopped a job when it was last tried.
    pub fn blocking_budget(&self, job: JobId) -> Option<&Remark> {
        self.waits.get(&Waiter::Job(job))?.budget.as_ref()
    }

    pub fn next_retry(&self) -> Option<i64> {
        self.by_time.first().map(|&(time, _)| time)
    }

    /// How many size classes have been activated since the last round.
    pub fn newly_active_classes(&self) -> usize {
        self.active_classes.values().filter(|&&since| since == self.round).count()
    }

    /// Notes that the current round has tried a job.
    pub fn deactivate(&mut self, id: JobId, wait: Wait) {
        self.active.remove(&id);
        self.all[id].tried = self.round;
        self.set_wait(
            Waiter::Job(id),
            Some(wait).filter(|wait| !wait.hints.is_empty() || wait.retry.is_some()),
        );
    }

    /// Notes that the current round has tried the active jobs of a size class, or found its floor to be stuck.
    pub fn deactivate_class(&mut self, id: SizeClassId, mut wait: Wait) {
        self.active_classes.remove(&id);
        self.classes[id].tried = self.round;
        // The round may have seen only some jobs of the class, so the earlier retry time still applies.
        self.waits
            .get(&Waiter::SizeClass(id))
            .and_then(|old| old.retry)
            .into_iter()
            .for_each(|time| wait.retry_at(time));
        self.set_wait(Waiter::SizeClass(id), Some(wait));
    }

    /// Keeps a job active for the next round. Its size class counts as tried no later than the job was.
    pub fn postpone(&mut self, id: JobId) {
        self.activate(Waiter::Job(id));
        if let Some(class) = self.class_of(id) {
            self.classes[class].tried = self.classes[class].tried.min(self.all[id].tried);
        }
    }

    fn set_wait(&mut self, waiter: Waiter, wait: Option<Wait>) {
        if let Some(old) = self.waits.remove(&waiter) {
            for hint in old.hints {
                if self
                    .by_hint
                    .get_mut(&hint)
                    .is_some_and(|waiters| waiters.remove(&waiter) && waiters.is_empty())
                {
                    self.by_hint.remove(&hint);
                }
            }
            old.retry.into_iter().for_each(|time| _ = self.by_time.remove(&(time, waiter)));
        }
        if let Some(new) = wait {
            new.hints
                .iter()
                .for_each(|&hint| _ = self.by_hint.entry(hint).or_default().insert(waiter));
            self.by_time.extend(new.retry.map(|time| (time, waiter)));
            self.waits.insert(waiter, new);
        }
    }

    fn unfile(&mut self, id: JobId) {
        self.reserving.remove(&id);
        for set in std::mem::take(&mut self.all[id].sets) {
            self.by_set.remove(set);
        }
        if let Some((class, member)) = self.all[id].place.take() {
            self.classes[class].remove(&member);
        }
    }

    fn remove(&mut self, id: JobId) {
        self.active.remove(&id);
        self.set_wait(Waiter::Job(id), None);
        if let Some(FiledJob { key: JobKey::Gang(key), .. }) = self.all.remove(id) {
            self.by_gang.remove(&key.id());
        }
    }
}

/// Whether a job waits for its victims, is being mended, or is owed room for pods that do not exist yet.
fn is_reserving(pending: &Pending<'_>) -> bool {
    let is_owed_room = pending.gang.as_ref().is_some_and(|pending| {
        let has_started = pending.gang.placed_count() > 0;
        pending.awaits_pods
            || pending.is_returning
            || (has_started && !(pending.gang.is_whole() && pending.resources_to_come().is_empty()))
    });
    is_owed_room
        || pending.admitted.is_some()
        || pending.sets.iter().any(|set| set.set.key.nominated.is_some())
}
