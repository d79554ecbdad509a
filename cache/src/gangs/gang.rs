//! One gang as plans see it: its minimum, its members, and which of them are missing.

use model::{
    Attempt, Finished, GangKey, Group, GroupKind, Minimum, Multiset, Pod, Resources, Text,
};
use std::collections::BTreeMap;
use std::sync::Arc;

use super::{GangRecord, Gangs};

/// A gang, whichever way it was declared.
#[derive(Clone, Copy)]
pub struct Gang<'a> {
    pub key: &'a GangKey,
    pub group: Option<&'a Group>,
    pub(super) record: &'a GangRecord,
    pub(super) gangs: &'a Gangs,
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
