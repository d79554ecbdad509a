//! The gangs: their groups and their members, each known whether or not the other has been seen.

mod gang;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

pub use gang::{Gang, MissingMembers};
use model::{
    Finished, GangKey, Group, GroupKey, GroupKind, Membership, Minimum, Multiset, Pod, Text,
    TopologyConstraint, Uid, Usage,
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
