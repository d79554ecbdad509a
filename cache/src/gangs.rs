//! The gangs: their groups and their members, each known whether or not the other has been seen.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use model::{
    GangKey, Group, GroupKey, GroupKind, Membership, Minimum, Multiset, Pod, Resources, Text,
    TopologyConstraint, Uid, Usage,
};

#[derive(Clone, Debug, Default)]
pub struct Gangs {
    /// Under the key of the gang that a PodGroup stands for.
    groups: BTreeMap<GangKey, Group>,
    records: BTreeMap<GangKey, GangRecord>,
    /// The gang of each succeeded member.
    succeeded: HashMap<Uid, GangKey>,
    /// The groups that have had pods and have lost them all.
    deserted: BTreeSet<GangKey>,
}

#[derive(Clone, Debug, Default)]
struct GangRecord {
    /// Each with the node on which it holds room.
    members: BTreeMap<Uid, (Arc<Pod>, Option<Text>)>,
    succeeded: BTreeMap<Uid, Arc<Pod>>,
    /// What its members say of its minimum, and how many say so.
    minimums: Multiset<Minimum>,
    /// How many members are [placed](Gang::placed), and the roles of those and the succeeded ones.
    placed: u32,
    roles: Multiset<Text>,
    usage: Usage,
}

static NOBODY: GangRecord = GangRecord {
    members: BTreeMap::new(),
    succeeded: BTreeMap::new(),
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
}

impl<'a> Gang<'a> {
    /// `None` while the object that states it is missing. Where members disagree, the largest.
    pub fn minimum(&self) -> Option<u32> {
        let of = |minimum: &Minimum| match minimum {
            Minimum::Count(count) => Some(*count),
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

    /// Whether its minimum comes from an object that could change.
    pub fn follows_group(&self) -> bool {
        self.record.minimums.keys().any(|minimum| !matches!(minimum, Minimum::Count(_)))
    }

    /// The members that have not finished, each with the node on which it holds room.
    pub fn members(&self) -> impl Iterator<Item = (&'a Arc<Pod>, Option<&'a Text>)> + use<'a> {
        self.record.members.values().map(|(pod, node)| (pod, node.as_ref()))
    }

    /// Those that hold room and are not leaving.
    pub fn placed(&self) -> impl Iterator<Item = (&'a Arc<Pod>, &'a Text)> + use<'a> {
        self.members().filter_map(|(pod, node)| Some((pod, node.filter(|_| !pod.is_leaving())?)))
    }

    pub fn placed_count(&self) -> u32 {
        self.record.placed
    }

    /// How many members count towards its minimum.
    pub fn present(&self) -> u32 {
        self.placed_count().saturating_add(self.succeeded())
    }

    pub fn succeeded(&self) -> u32 {
        (self.record.succeeded.len() as u32).max(self.group.map_or(0, |group| group.succeeded))
    }

    /// Whether any of its pods is weir's.
    pub fn is_own(&self) -> bool {
        let mut pods = self.members().map(|(pod, _)| pod).chain(self.record.succeeded.values());
        pods.any(|pod| pod.scheduler.is_some())
    }

    /// `None` while its minimum is unknown.
    pub fn missing(&self) -> Option<MissingMembers<'a>> {
        self.missing_without(&Multiset::EMPTY)
    }

    /// The same, if only the placed members that `is_there` picks were there, beside the succeeded ones.
    pub fn missing_among(&self, is_there: impl Fn(&Pod) -> bool) -> Option<MissingMembers<'a>> {
        let absent = self.placed().filter(|(pod, _)| !is_there(pod));
        self.missing_without(&absent.map(|(pod, _)| pod.role()).collect())
    }

    /// The same, without some placed members in these roles.
    pub fn missing_without(&self, absent: &Multiset<Text>) -> Option<MissingMembers<'a>> {
        let is_workload = self.record.minimums.keys().any(|one| matches!(one, Minimum::Of(_)));
        let wanted = self.group.filter(|_| !is_workload).into_iter().flat_map(|group| &group.roles);
        let roles = wanted.map(|(role, pods)| {
            let present = self.record.roles.count(role).saturating_sub(absent.count(role));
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

    /// What its group asks for beyond its placed members. A job that has begun to finish asks no more.
    pub fn resources_to_come(&self) -> Resources {
        let group = self.group.filter(|_| self.succeeded() == 0);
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
    /// `None` for a gang that the changes leave as it is.
    pub fn get<'a>(&'a self, key: &'a GangKey) -> Option<Gang<'a>> {
        self.keys.contains(key).then(|| self.gangs.get(key))
    }

    fn copy(&mut self, real: &Gangs, pod: &Pod) -> &mut Gangs {
        if let Some(key) = pod.gang_key().filter(|&key| self.keys.insert(key.clone())) {
            self.gangs.records.extend(real.records.get(key).map(|one| (key.clone(), one.clone())));
            self.gangs.put_group(&key.group, real.group(&key.group).cloned());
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
        Gang { key, group, record: self.records.get(key).unwrap_or(&NOBODY) }
    }

    /// `None` if a member may go anywhere.
    pub fn topology<'a>(
        &'a self,
        member: Option<&'a Membership>,
    ) -> Option<&'a TopologyConstraint> {
        let of_group = self.group(&member?.gang.group).map(|group| &group.topology);
        of_group.into_iter().chain([&member?.topology]).find(|topology| !topology.is_none())
    }

    /// Whether a group has had pods, so that it waits for no sign to create them.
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

    /// The groups that are no pod's controller.
    pub fn pod_groups(&self) -> impl Iterator<Item = (&GangKey, &Group)> {
        let first = GroupKey { kind: GroupKind::Coscheduling, ..GroupKey::default() };
        self.groups.range(GangKey::of(first)..)
    }

    /// The gangs with pods that go by a group.
    pub fn of_group(&self, group: &GroupKey) -> impl Iterator<Item = &GangKey> {
        let keys = self.records.range(GangKey::of(group.clone())..).map(|(key, _)| key);
        keys.take_while(move |key| key.group == *group)
    }

    /// How many objects it keeps.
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

    /// Returns whether that changed anything.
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
                self.groups.insert(key.clone(), new);
                true
            }
            (_, None) => {
                self.deserted.remove(key);
                self.groups.remove(key).is_some()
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
            record.roles.tally(pod.role(), true);
            record.succeeded.insert(pod.uid.clone(), Arc::new(pod));
        }
    }

    /// Returns its gang, if it was a succeeded member.
    pub(crate) fn remove_succeeded(&mut self, uid: &Uid) -> Option<GangKey> {
        let key = self.succeeded.remove(uid)?;
        let pod = self.records.get_mut(&key)?.succeeded.remove(uid)?;
        self.leave(&pod, |record| record.roles.tally(pod.role(), false));
        Some(key)
    }

    fn join(&mut self, pod: &Pod) -> Option<&mut GangRecord> {
        let membership = pod.gang.as_ref()?;
        self.deserted.remove(&membership.gang);
        let record = self.records.entry(membership.gang.clone()).or_default();
        record.minimums.tally(&membership.minimum, true);
        Some(record)
    }

    fn leave(&mut self, pod: &Pod, edit: impl FnOnce(&mut GangRecord)) {
        let Some(membership) = &pod.gang else { return };
        let Some(record) = self.records.get_mut(&membership.gang) else { return };
        edit(record);
        record.minimums.tally(&membership.minimum, false);
        if record.minimums.is_empty() {
            self.records.remove(&membership.gang);
            self.deserted.extend(
                self.groups.contains_key(&membership.gang).then(|| membership.gang.clone()),
            );
        }
    }
}
