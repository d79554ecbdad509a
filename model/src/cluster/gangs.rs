//! The gangs: their groups and their members, each known whether or not the other has been seen.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::{
    Closeness, GangKey, Group, GroupKey, GroupKind, Membership, Minimum, Multiset, Pod, Resources,
    Text, Uid, Usage,
};

#[derive(Debug, Default)]
pub struct Gangs {
    /// Under the key of the gang that a PodGroup stands for.
    groups: BTreeMap<GangKey, Group>,
    rosters: BTreeMap<GangKey, Roster>,
    /// The gang of each succeeded member.
    succeeded: HashMap<Uid, GangKey>,
}

#[derive(Debug, Default)]
struct Roster {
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

static NOBODY: Roster = Roster {
    members: BTreeMap::new(),
    succeeded: BTreeMap::new(),
    minimums: Multiset::EMPTY,
    placed: 0,
    roles: Multiset::EMPTY,
    usage: Usage::NONE,
};

impl Roster {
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
    roster: &'a Roster,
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
        let mut minimums = self.roster.minimums.keys().map(of);
        let first = minimums.next().unwrap_or_else(|| of(&Minimum::All));
        minimums.fold(first, |a, b| Some(a?.max(b?)))
    }

    /// Whether its minimum comes from an object that could change.
    pub fn follows_group(&self) -> bool {
        self.roster.minimums.keys().any(|minimum| !matches!(minimum, Minimum::Count(_)))
    }

    /// The members that have not finished, each with the node on which it holds room.
    pub fn members(&self) -> impl Iterator<Item = (&'a Arc<Pod>, Option<&'a Text>)> + use<'a> {
        self.roster.members.values().map(|(pod, node)| (pod, node.as_ref()))
    }

    /// Those that hold room and are not leaving.
    pub fn placed(&self) -> impl Iterator<Item = (&'a Arc<Pod>, &'a Text)> + use<'a> {
        self.members().filter_map(|(pod, node)| Some((pod, node.filter(|_| !pod.is_leaving())?)))
    }

    pub fn placed_count(&self) -> u32 {
        self.roster.placed
    }

    /// How many members count towards its minimum.
    pub fn present(&self) -> u32 {
        self.placed_count().saturating_add(self.succeeded())
    }

    pub fn succeeded(&self) -> u32 {
        (self.roster.succeeded.len() as u32).max(self.group.map_or(0, |group| group.succeeded))
    }

    /// Whether any of its pods is weir's.
    pub fn is_own(&self) -> bool {
        let mut pods = self.members().map(|(pod, _)| pod).chain(self.roster.succeeded.values());
        pods.any(|pod| pod.scheduler.is_some())
    }

    /// `None` while its minimum is unknown.
    pub fn lack(&self) -> Option<Lack<'a>> {
        self.lack_without(&Multiset::EMPTY)
    }

    /// The same, if only the placed members that `counts` picks were there, beside the succeeded ones.
    pub fn lack_among(&self, counts: impl Fn(&Pod) -> bool) -> Option<Lack<'a>> {
        let absent = self.placed().filter(|(pod, _)| !counts(pod));
        self.lack_without(&absent.map(|(pod, _)| pod.role()).collect())
    }

    /// The same, without some placed members in these roles.
    pub fn lack_without(&self, absent: &Multiset<Text>) -> Option<Lack<'a>> {
        let is_workload = self.roster.minimums.keys().any(|one| matches!(one, Minimum::Of(_)));
        let wanted = self.group.filter(|_| !is_workload).into_iter().flat_map(|group| &group.roles);
        let roles = wanted.map(|(role, pods)| {
            let present = self.roster.roles.count(role).saturating_sub(absent.count(role));
            (role, pods.saturating_sub(present))
        });
        let roles: BTreeMap<&Text, u32> = roles.filter(|&(_, pods)| pods > 0).collect();
        let of_roles = roles.values().fold(0_u32, |sum, &pods| sum.saturating_add(pods));
        let present = self.present().saturating_sub(absent.values().sum());
        Some(Lack { pods: self.minimum()?.saturating_sub(present).max(of_roles), roles })
    }

    pub fn is_whole(&self) -> bool {
        self.lack().is_some_and(|lack| lack.pods == 0)
    }

    pub fn is_whole_among(&self, counts: impl Fn(&Pod) -> bool) -> bool {
        self.lack_among(counts).is_some_and(|lack| lack.pods == 0)
    }

    /// What its group asks for beyond its placed members. A job that has begun to finish asks no more.
    pub fn resources_to_come(&self) -> Resources {
        let group = self.group.filter(|_| self.succeeded() == 0);
        let rest = |(name, amount): (&Text, u64)| {
            (name.clone(), u128::from(amount).saturating_sub(self.roster.usage.get(name)) as u64)
        };
        group.into_iter().flat_map(|group| group.resources.iter().map(rest)).collect()
    }
}

/// How many more members a gang needs, and how many of those in certain roles.
#[derive(Clone, Debug, Default)]
pub struct Lack<'a> {
    pub pods: u32,
    pub roles: BTreeMap<&'a Text, u32>,
}

impl Gangs {
    pub fn get<'a>(&'a self, key: &'a GangKey) -> Gang<'a> {
        // A controller that was made again under its name says nothing about the old one's pods.
        let is_its = |group: &&Group| {
            !key.group.kind.is_controller() || group.uid.0.is_empty() || group.uid.0 == key.instance
        };
        let group = self.group(&key.group).filter(is_its);
        Gang { key, group, roster: self.rosters.get(key).unwrap_or(&NOBODY) }
    }

    /// `None` if a member may go anywhere.
    pub fn closeness<'a>(&'a self, member: Option<&'a Membership>) -> Option<&'a Closeness> {
        let of_group = self.group(&member?.gang.group).map(|group| &group.closeness);
        of_group.into_iter().chain([&member?.closeness]).find(|closeness| !closeness.is_none())
    }

    /// The gangs that have pods.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &GangKey> {
        self.rosters.keys()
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
        let keys = self.rosters.range(GangKey::of(group.clone())..).map(|(key, _)| key);
        keys.take_while(move |key| key.group == *group)
    }

    /// How many objects it keeps.
    pub fn size(&self) -> usize {
        self.groups.len() + self.rosters.len() + self.succeeded.len()
    }

    /// Returns whether that changed anything.
    pub(super) fn put_group(&mut self, key: &GroupKey, group: Option<Group>) -> bool {
        let key = &GangKey::of(key.clone());
        match (self.groups.get(key), group) {
            // A fresh read can be ahead of the watch.
            (Some(old), Some(new)) if old.uid == new.uid && old.generation > new.generation => {
                false
            }
            (Some(old), Some(new)) if *old == new => false,
            (_, Some(new)) => {
                self.groups.insert(key.clone(), new);
                true
            }
            (_, None) => self.groups.remove(key).is_some(),
        }
    }

    pub(super) fn add(&mut self, pod: &Arc<Pod>, node: Option<&Text>) {
        let Some(roster) = self.join(pod) else { return };
        roster.members.insert(pod.uid.clone(), (pod.clone(), node.cloned()));
        if node.is_some() && !pod.is_leaving() {
            roster.count_placed(pod, true);
        }
    }

    pub(super) fn remove(&mut self, pod: &Pod) {
        self.leave(pod, |roster| {
            if let Some((_, Some(_))) = roster.members.remove(&pod.uid)
                && !pod.is_leaving()
            {
                roster.count_placed(pod, false);
            }
        });
    }

    pub(super) fn add_succeeded(&mut self, pod: Pod) {
        let Some(membership) = &pod.gang else { return };
        self.succeeded.insert(pod.uid.clone(), membership.gang.clone());
        if let Some(roster) = self.join(&pod) {
            roster.roles.tally(pod.role(), true);
            roster.succeeded.insert(pod.uid.clone(), Arc::new(pod));
        }
    }

    /// Returns its gang, if it was a succeeded member.
    pub(super) fn remove_succeeded(&mut self, uid: &Uid) -> Option<GangKey> {
        let key = self.succeeded.remove(uid)?;
        let pod = self.rosters.get_mut(&key)?.succeeded.remove(uid)?;
        self.leave(&pod, |roster| roster.roles.tally(pod.role(), false));
        Some(key)
    }

    fn join(&mut self, pod: &Pod) -> Option<&mut Roster> {
        let membership = pod.gang.as_ref()?;
        let roster = self.rosters.entry(membership.gang.clone()).or_default();
        roster.minimums.tally(&membership.minimum, true);
        Some(roster)
    }

    fn leave(&mut self, pod: &Pod, edit: impl FnOnce(&mut Roster)) {
        let Some(membership) = &pod.gang else { return };
        let Some(roster) = self.rosters.get_mut(&membership.gang) else { return };
        edit(roster);
        roster.minimums.tally(&membership.minimum, false);
        if roster.minimums.is_empty() {
            self.rosters.remove(&membership.gang);
        }
    }
}
