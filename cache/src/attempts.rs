//! What is kept of a gang's [attempt](model::Attempt) beyond its pods: the finished members that have been
//! deleted, and the room of one that has failed as a whole.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::{Finished, GangKey, GroupKind, Pod, Resources, Uid};

use crate::{Cache, Delta, Gang};

/// The most finished members that are remembered for one gang, and the most gangs for which any are.
const MOST_REMEMBERED: usize = 1024;

/// A gang that has failed as a whole, and whose controller is likely to start it again.
#[derive(Clone, Debug)]
pub struct Returning {
    /// One of the pods that the gang has lost. `resources` is what all the lost pods requested together.
    pub member: Arc<Pod>,
    pub resources: Resources,
    pub until: i64,
}

impl Cache {
    pub fn returning(&self, gang: &GangKey) -> Option<&Returning> {
        self.returning.get(gang)
    }

    pub fn returning_gangs(&self) -> impl Iterator<Item = &GangKey> {
        self.returning.keys()
    }

    pub fn set_returning(&mut self, gang: &GangKey, new: Option<Returning>) {
        let old = self.returning.remove(gang);
        self.deltas
            .extend((old.is_some() || new.is_some()).then(|| Delta::GangChanged(gang.clone())));
        self.returning.extend(new.map(|new| (gang.clone(), new)));
    }

    /// Remembers a pod that is being deleted, if its gang is to go on without it.
    pub(crate) fn note_deletion(&mut self, uid: &Uid) {
        let member = match (self.gangs.succeeded(uid), self.pod(uid)) {
            (Some(pod), _) => Some((pod, Finished::of(pod))),
            // A scaled-away worker is recorded without its controller, so that it counts only beside the members that
            // it ran with.
            (None, Some((pod, _))) if self.is_scaled_away(pod) => {
                Some((pod, Finished { controller: None, ..Finished::of(pod) }))
            }
            _ => None,
        };
        let Some((key, member)) = member.and_then(|(pod, one)| Some((pod.gang_key()?, one))) else {
            return;
        };
        let (gang, id) = (self.gangs.get(key), key.id());
        let is_over =
            gang.live().next().is_none() && (gang.is_whole() || member.controller.is_none());
        let is_earlier =
            || self.gangs.succeeded(uid).is_some() && !gang.finished_members().contains(&&member);
        // A Job's status counts its finished pods, so they need not be remembered.
        if key.group.kind == GroupKind::Job || is_over || is_earlier() {
            return;
        }
        let old = self.memory.finished.get(&id).into_iter().flatten();
        let old = old.filter(|other| other.name != member.name).cloned();
        let new = [member.clone()].into_iter().chain(old).take(most_remembered(gang)).collect();
        self.remember(&key.clone(), new);
    }

    /// Copies a gang's finished members from the stored memory into the gang's record.
    pub(crate) fn recall(&mut self, gang: &GangKey) {
        if !self.memory.finished.is_empty()
            && let Some(members) = self.memory.finished.get(&gang.id())
        {
            self.gangs.set_remembered(gang, members);
        }
    }

    /// Forgets the finished members that are not of a gang's current attempt. Members without a controller are
    /// remembered at once, because nothing would tie them to the attempt once all its live members are retries.
    pub fn review_attempt(&mut self, key: &GangKey) {
        let gang = self.gangs.get(key);
        if key.group.kind == GroupKind::Job
            || !gang.has_finished_pods()
            || gang.live().next().is_none()
        {
            return;
        }
        let id = key.id();
        let old = self.memory.finished.get(&id).map_or(&[][..], Vec::as_slice);
        let known = BTreeSet::from_iter(old.iter().map(|one| &one.name));
        let new = gang.finished_members().into_iter();
        let new = new.filter(|one| one.controller.is_none() || known.contains(&one.name));
        let new = Vec::from_iter(new.take(most_remembered(gang)).cloned());
        if new != old {
            self.remember(key, new);
        }
    }

    fn remember(&mut self, key: &GangKey, members: Vec<Finished>) {
        let (all, id) = (&mut self.memory.finished, key.id());
        if all.remove(&id).is_some() || all.len() < MOST_REMEMBERED {
            self.gangs.set_remembered(key, &members);
            all.extend((!members.is_empty()).then_some((id, members)));
        }
    }

    /// Forgets all finished members of a gang, as when its group has been deleted or recreated.
    pub(crate) fn forget_attempt(&mut self, gang: &GangKey) {
        self.remember(gang, Vec::new());
    }

    /// Forgets the finished members of the gang with an id, unless it has pods that have not finished.
    pub fn forget_idle_attempt(&mut self, id: &str) {
        match self.gangs.with_id(id).cloned() {
            Some(key) if self.gangs.get(&key).members().next().is_some() => {}
            Some(key) => self.forget_attempt(&key),
            None => _ = self.memory.finished.remove(id),
        }
    }

    /// Whether a pod is a Ray worker whose deletion is a scale-down. KubeRay removes workers from a cluster that keeps
    /// running, and may leave the minimum of its group as it was.
    fn is_scaled_away(&self, pod: &Pod) -> bool {
        pod.owner.as_ref().is_some_and(|owner| owner.kind == "RayCluster")
            && pod.admitted
            && !(pod.leads || pod.is_leaving())
            && pod.gang_key().is_some_and(|key| self.gangs.get(key).is_whole())
    }
}

fn most_remembered(gang: Gang<'_>) -> usize {
    (gang.minimum().unwrap_or(0) as usize).min(MOST_REMEMBERED)
}
