//! The gangs: their groups and their members, each known whether or not the other has been seen.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use model::{
    Attempt, Finished, GangKey, Group, GroupKey, GroupKind, Membership, Minimum, Multiset, Pod,
    Resources, Text, TopologyConstraint, Uid, Usage,
};

#[derive(Clone, Debug, Default)]
pub struct Gangs {
    /// The PodGroups and controllers, each under the key of the gang that it stands for.
    groups: BTreeMap<GangKey, Group>,
    records: BTreeMap<GangKey, GangRecord>,
    /// The gang of each succeeded member.
    succeeded: HashMap<Uid, GangKey>,
    /// How many Jobs have lost an index, which few ever do.
    with_failed_indexes: usize,
    /// The groups that have had pods and have lost them all.
    deserted: BTreeSet<GangKey>,
}

#[derive(Clone, Debug, Default)]
struct GangRecord {
    /// The members that have not finished, each with the node on which it holds room.
    members: BTreeMap<Uid, (Arc<Pod>, Option<Text>)>,
    succeeded: BTreeMap<Uid, (Arc<Pod>, Finished)>,
    /// The finished members that the memory keeps. This is a copy of the memory's.
    remembered: Vec<Finished>,
    /// The roles of the finished members of the current attempt. Computed on demand, and reset by any change.
    finished: OnceLock<Multiset<Text>>,
    /// The minimums that the members declare, each with the number of members that declare it.
    minimums: Multiset<Minimum>,
    /// How many members are [placed](Gang::placed), and their roles.
    placed: u32,
    roles: Multiset<Text>,
    usage: Usage,
}

static NOBODY: GangRecord = GangRecord {
    members: BTreeMap::new(),
    succeeded: BTreeMap::new(),
    remembered: Vec::new(),
    finished: OnceLock::new(),
    minimums: Multiset::EMPTY,
    placed: 0,
    roles: Multiset::EMPTY,
    usage: Usage::NONE,
};

impl GangRecord {
    fn count_placed(&mut self, pod: &Pod, is_coming: bool) {
        let step = if is_coming { Usage::add } else { Usage::subtract };
        step(&mut self.usage, &pod.shape.requests);
        self.placed = if is_coming { self.placed + 1 } else { self.placed - 1 };
        self.roles.tally(pod.role(), is_coming);
    }
}

/// A gang, whichever way it was declared.
#[derive(Clone, Copy)]
pub struct Gang<'a> {
    pub key: &'a GangKey,
    pub group: Option<&'a Group>,
    record: &'a GangRecord,
    gangs: &'a Gangs,
}

impl<'a> Gang<'a> {
    /// How many members the gang needs. Where members disagree, the largest minimum wins. `None` while the object that
    /// states the minimum is missing.
    pub fn minimum(&self) -> Option<u32> {
        let of = |minimum: &Minimum| match minimum {
            // Scaling a controller down also lowers the minimum of its running gang.
            Minimum::Count(count) => match self.group.filter(|_| self.record.placed > 0) {
                Some(group) if self.key.group.kind.is_controller() => Some(group.size.min(*count)),
                _ => Some(*count),
            },
            Minimum::All => Some(self.group?.size),
            // In floating point and truncated, as Poseidon does it.
            Minimum::Percent(percent) => {
                Some((f64::from(self.group?.size) * (f64::from(*percent) / 100.0)) as u32)
            }
            Minimum::Of(name) => self.group?.roles.get(name).copied(),
        };
        let mut minimums = self.record.minimums.keys().map(of);
        let first = minimums.next().unwrap_or_else(|| of(&Minimum::All));
        minimums.fold(first, |a, b| Some(a?.max(b?)))
    }

    /// Whether the gang's minimum comes from an object that could change.
    pub fn follows_group(&self) -> bool {
        self.record.minimums.keys().any(|minimum| !matches!(minimum, Minimum::Count(_)))
    }

    /// The members that have not finished, each with the node on which it holds room.
    pub fn members(&self) -> impl Iterator<Item = (&'a Arc<Pod>, Option<&'a Text>)> + use<'a> {
        self.record.members.values().map(|(pod, node)| (pod, node.as_ref()))
    }

    /// The members that hold room and are not leaving, each with its node.
    pub fn placed(&self) -> impl Iterator<Item = (&'a Arc<Pod>, &'a Text)> + use<'a> {
        self.members().filter_map(|(pod, node)| Some((pod, node.filter(|_| !pod.is_leaving())?)))
    }

    pub fn placed_count(&self) -> u32 {
        self.record.placed
    }

    /// How many members count towards the gang's minimum.
    pub fn present(&self) -> u32 {
        self.placed_count().saturating_add(self.finished())
    }

    /// How many members of the current [attempt](Attempt) have finished, and are not going to come again.
    pub fn finished(&self) -> u32 {
        let Some(job) = self.group.filter(|_| self.key.group.kind == GroupKind::Job) else {
            return self
                .finished_roles()
                .values()
                .sum::<u32>()
                .saturating_add(self.failed_indexes());
        };
        // A Job is one attempt, and its status counts its finished pods. While it has enough pods yet to run, it
        // replaces those that finish.
        let done = job
            .succeeded
            .max(self.record.succeeded.len() as u32)
            .saturating_add(job.failed_indexes);
        let left = job.completions.map_or(0, |all| all.saturating_sub(done));
        done.min(self.minimum().unwrap_or(0).max(1).saturating_sub(left))
    }

    /// The members that wait or run, and are not leaving.
    pub fn live(&self) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
        self.members().map(|(pod, _)| pod).filter(|pod| !pod.is_leaving())
    }

    /// Whether any member is known to have finished, in any attempt, and whether or not its pod still exists.
    pub(crate) fn has_finished_pods(&self) -> bool {
        !(self.record.succeeded.is_empty() && self.record.remembered.is_empty())
    }

    /// The finished members of the current attempt.
    pub(crate) fn finished_members(&self) -> Vec<&'a Finished> {
        let (GangRecord { succeeded, remembered, .. }, gangs) = (self.record, self.gangs);
        if !self.has_finished_pods() {
            return Vec::new();
        }
        let created =
            |pod: &Pod| gangs.job_of(pod).map_or(pod.created, |job| job.created.min(pod.created));
        let attempt = Attempt::new(self.live().map(|pod| (&**pod, created(pod))));
        attempt.select(succeeded.values().map(|(_, one)| one), remembered.iter())
    }

    fn finished_roles(&self) -> &'a Multiset<Text> {
        self.record
            .finished
            .get_or_init(|| self.finished_members().iter().map(|one| &one.role).collect())
    }

    fn failed_indexes(&self) -> u32 {
        let live = self.live().take_while(|_| self.gangs.with_failed_indexes > 0);
        let jobs = BTreeMap::from_iter(
            live.filter_map(|pod| Some((pod.controller(), self.gangs.job_of(pod)?))),
        );
        jobs.values().fold(0, |sum, job| job.failed_indexes.saturating_add(sum))
    }

    /// Whether any of the gang's pods is weir's.
    pub fn is_own(&self) -> bool {
        let mut pods = self
            .members()
            .map(|(pod, _)| pod)
            .chain(self.record.succeeded.values().map(|(pod, _)| pod));
        pods.any(|pod| pod.scheduler.is_some())
    }

    /// The members that the gang lacks for its minimum. `None` while the minimum is unknown.
    pub fn missing(&self) -> Option<MissingMembers<'a>> {
        self.missing_without(&Multiset::EMPTY)
    }

    /// The members that the gang would lack if it had only its finished members and the placed ones that `is_there`
    /// picks.
    pub fn missing_among(&self, is_there: impl Fn(&Pod) -> bool) -> Option<MissingMembers<'a>> {
        let absent = self.placed().filter(|(pod, _)| !is_there(pod));
        self.missing_without(&absent.map(|(pod, _)| pod.role()).collect())
    }

    /// The members that the gang would lack without some placed members, whose roles are in `absent`.
    pub fn missing_without(&self, absent: &Multiset<Text>) -> Option<MissingMembers<'a>> {
        let is_workload = self.record.minimums.keys().any(|one| matches!(one, Minimum::Of(_)));
        let wanted = self.group.filter(|_| !is_workload).into_iter().flat_map(|group| &group.roles);
        let roles = wanted.map(|(role, pods)| {
            let present = (self.record.roles.count(role) + self.finished_roles().count(role))
                .saturating_sub(absent.count(role));
            (role, pods.saturating_sub(present))
        });
        let roles: BTreeMap<&Text, u32> = roles.filter(|&(_, pods)| pods > 0).collect();
        let of_roles = roles.values().fold(0_u32, |sum, &pods| sum.saturating_add(pods));
        let present = self.present().saturating_sub(absent.values().sum());
        Some(MissingMembers { pods: self.minimum()?.saturating_sub(present).max(of_roles), roles })
    }

    pub fn is_whole(&self) -> bool {
        self.missing().is_some_and(|missing| missing.pods == 0)
    }

    pub fn is_whole_among(&self, is_there: impl Fn(&Pod) -> bool) -> bool {
        self.missing_among(is_there).is_some_and(|missing| missing.pods == 0)
    }

    /// What the gang's group requests beyond its placed members. Nothing once a member has finished.
    pub fn resources_to_come(&self) -> Resources {
        let group = self.group.filter(|_| self.finished() == 0);
        let rest = |(name, amount): (&Text, u64)| {
            (name.clone(), u128::from(amount).saturating_sub(self.record.usage.get(name)) as u64)
        };
        group.into_iter().flat_map(|group| group.resources.iter().map(rest)).collect()
    }
}

/// How many more members a gang needs, and how many of those in certain roles.
#[derive(Clone, Debug, Default)]
pub struct MissingMembers<'a> {
    pub pods: u32,
    pub roles: BTreeMap<&'a Text, u32>,
}

/// Copies of some gangs, with changes that have not happened.
#[derive(Default)]
pub struct Supposed {
    keys: BTreeSet<GangKey>,
    gangs: Gangs,
}

impl Supposed {
    /// The gang as it would be. `None` for a gang that the changes leave as it is.
    pub fn get<'a>(&'a self, key: &'a GangKey) -> Option<Gang<'a>> {
        self.keys.contains(key).then(|| self.gangs.get(key))
    }

    fn copy(&mut self, real: &Gangs, pod: &Pod) -> &mut Gangs {
        if let Some(key) = pod.gang_key().filter(|&key| self.keys.insert(key.clone())) {
            self.gangs.records.extend(real.records.get(key).map(|one| (key.clone(), one.clone())));
            self.gangs.put_group(&key.group, real.group(&key.group).cloned());
            let jobs = real.get(key).members().filter_map(|(pod, _)| pod.controller_key());
            for job in BTreeSet::from_iter(jobs) {
                self.gangs.put_group(&job, real.group(&job).cloned());
            }
        }
        &mut self.gangs
    }
}

impl Gangs {
    pub fn get<'a>(&'a self, key: &'a GangKey) -> Gang<'a> {
        // A controller that was made again under its name says nothing about the old one's pods.
        let is_its = |group: &&Group| {
            !key.group.kind.is_controller() || group.uid.0.is_empty() || group.uid.0 == key.instance
        };
        let group = self.group(&key.group).filter(is_its);
        Gang { key, group, record: self.records.get(key).unwrap_or(&NOBODY), gangs: self }
    }

    /// The topology constraint of a member: its group's, or else its own. `None` if the member may go anywhere.
    pub fn topology<'a>(
        &'a self,
        member: Option<&'a Membership>,
    ) -> Option<&'a TopologyConstraint> {
        let of_group = self.group(&member?.gang.group).map(|group| &group.topology);
        of_group.into_iter().chain([&member?.topology]).find(|topology| !topology.is_none())
    }

    /// Whether a group has had pods and lost them all, so that its operator is not waiting for admission to create
    /// them.
    pub fn is_deserted(&self, key: &GangKey) -> bool {
        self.deserted.contains(key)
    }

    /// The gangs that have pods.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &GangKey> {
        self.records.keys()
    }

    pub fn group(&self, key: &GroupKey) -> Option<&Group> {
        self.groups.get(&GangKey::of(key.clone()))
    }

    /// The Job that controls a pod, if it is known.
    pub(crate) fn job_of(&self, pod: &Pod) -> Option<&Group> {
        self.group(&pod.controller_key().filter(|key| key.kind == GroupKind::Job)?)
    }

    /// All Jobs, whichever scheduler their pods name.
    pub fn jobs(&self) -> impl Iterator<Item = (&GroupKey, &Group)> {
        let first = |kind| GangKey::of(GroupKey { kind, ..GroupKey::default() });
        let jobs = self.groups.range(first(GroupKind::Job)..first(GroupKind::ReplicaSet));
        jobs.map(|(key, group)| (&key.group, group))
    }

    /// The groups that are no pod's controller.
    pub fn pod_groups(&self) -> impl Iterator<Item = (&GangKey, &Group)> {
        let first = GroupKey { kind: GroupKind::Coscheduling, ..GroupKey::default() };
        self.groups.range(GangKey::of(first)..)
    }

    /// The gangs that have pods and belong to a group.
    pub fn of_group(&self, group: &GroupKey) -> impl Iterator<Item = &GangKey> {
        let keys = self.records.range(GangKey::of(group.clone())..).map(|(key, _)| key);
        keys.take_while(move |key| key.group == *group)
    }

    /// The gang with an [id](GangKey::id), if it has pods.
    pub fn with_id(&self, id: &str) -> Option<&GangKey> {
        let first = GangKey::of(GroupKey::of_id(id)?);
        let keys = self.records.range(&first..).map(|(key, _)| key);
        keys.take_while(|key| key.group == first.group).find(|key| key.id() == id)
    }

    /// How many groups, gang records and succeeded members are kept.
    pub fn size(&self) -> usize {
        self.groups.len() + self.records.len() + self.succeeded.len()
    }

    /// The gangs of some pods as they would be once those had started, left or been created.
    pub fn suppose<'a>(
        &self,
        started: impl Iterator<Item = (&'a Arc<Pod>, &'a Text)>,
        gone: impl Iterator<Item = &'a Arc<Pod>>,
        created: impl Iterator<Item = &'a Arc<Pod>>,
    ) -> Supposed {
        let mut supposed = Supposed::default();
        for pod in gone {
            supposed.copy(self, pod).remove(pod);
        }
        for (pod, node) in started {
            let gangs = supposed.copy(self, pod);
            gangs.remove(pod);
            gangs.add(pod, Some(node));
        }
        for pod in created {
            supposed.copy(self, pod).add(pod, None);
        }
        supposed
    }

    /// Stores or deletes a group, and returns whether that changed anything.
    pub(crate) fn put_group(&mut self, key: &GroupKey, group: Option<Group>) -> bool {
        let key = &GangKey::of(key.clone());
        match (self.groups.get(key), group) {
            // A fresh read can be ahead of the watch.
            (Some(old), Some(new)) if old.uid == new.uid && old.generation > new.generation => {
                false
            }
            (Some(old), Some(new)) if *old == new => false,
            (old, Some(new)) => {
                if old.is_some_and(|old| old.uid != new.uid) {
                    self.deserted.remove(key);
                }
                self.with_failed_indexes += usize::from(new.failed_indexes > 0);
                let old = self.groups.insert(key.clone(), new);
                self.with_failed_indexes -=
                    usize::from(old.is_some_and(|old| old.failed_indexes > 0));
                true
            }
            (_, None) => {
                self.deserted.remove(key);
                let old = self.groups.remove(key);
                self.with_failed_indexes -=
                    usize::from(old.as_ref().is_some_and(|old| old.failed_indexes > 0));
                old.is_some()
            }
        }
    }

    pub(crate) fn add(&mut self, pod: &Arc<Pod>, node: Option<&Text>) {
        let Some(record) = self.join(pod) else { return };
        record.members.insert(pod.uid.clone(), (pod.clone(), node.cloned()));
        if node.is_some() && !pod.is_leaving() {
            record.count_placed(pod, true);
        }
    }

    pub(crate) fn remove(&mut self, pod: &Pod) {
        self.leave(pod, |record| {
            if let Some((_, Some(_))) = record.members.remove(&pod.uid)
                && !pod.is_leaving()
            {
                record.count_placed(pod, false);
            }
        });
    }

    pub(crate) fn add_succeeded(&mut self, pod: Pod) {
        let Some(membership) = &pod.gang else { return };
        self.succeeded.insert(pod.uid.clone(), membership.gang.clone());
        if let Some(record) = self.join(&pod) {
            let finished = Finished::of(&pod);
            record.succeeded.insert(pod.uid.clone(), (Arc::new(pod), finished));
        }
    }

    pub(crate) fn succeeded(&self, uid: &Uid) -> Option<&Arc<Pod>> {
        Some(&self.records.get(self.succeeded.get(uid)?)?.succeeded.get(uid)?.0)
    }

    /// Forgets a succeeded member and returns its gang. `None` if the pod was no such member.
    pub(crate) fn remove_succeeded(&mut self, uid: &Uid) -> Option<GangKey> {
        let key = self.succeeded.remove(uid)?;
        let (pod, _) = self.records.get_mut(&key)?.succeeded.remove(uid)?;
        self.leave(&pod, |_| {});
        Some(key)
    }

    pub(crate) fn set_remembered(&mut self, key: &GangKey, members: &[Finished]) {
        if let Some(record) = self.records.get_mut(key) {
            record.remembered = members.to_vec();
            record.finished.take();
        }
    }

    fn join(&mut self, pod: &Pod) -> Option<&mut GangRecord> {
        let membership = pod.gang.as_ref()?;
        self.deserted.remove(&membership.gang);
        let record = self.records.entry(membership.gang.clone()).or_default();
        record.minimums.tally(&membership.minimum, true);
        record.finished.take();
        Some(record)
    }

    fn leave(&mut self, pod: &Pod, edit: impl FnOnce(&mut GangRecord)) {
        let Some(membership) = &pod.gang else { return };
        let Some(record) = self.records.get_mut(&membership.gang) else { return };
        edit(record);
        record.finished.take();
        record.minimums.tally(&membership.minimum, false);
        if record.minimums.is_empty() {
            self.records.remove(&membership.gang);
            self.deserted.extend(
                self.groups.contains_key(&membership.gang).then(|| membership.gang.clone()),
            );
        }
    }
}
