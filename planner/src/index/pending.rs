//! Reads a waiting job from the cache: which of its pods could start if there were room, and why the others cannot.

use cache::{Cache, DeviceNeed, Gang, PodSet, Returning};
use model::{
    GangKey, GangTrouble, Obstacle, Owner, PodSetId, Policy, QueueName, Reason, Resources, Text,
    Usage,
};

use super::queues::{Origin, QueueId, Queues};
use super::staging::why_short;
use crate::rules::volumes::Claims;

/// Identifies a job in the index. The single pods of one pod set share an entry, and are served the oldest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobKey {
    Singles(PodSetId),
    Gang(GangKey),
}

impl JobKey {
    pub fn pod_sets<'a>(&self, cache: &'a Cache) -> Vec<(PodSetId, &'a PodSet)> {
        match self {
            Self::Singles(id) => Vec::from_iter(cache.backlog().get(*id).map(|set| (*id, set))),
            Self::Gang(key) => cache.backlog().of_gang(key).collect(),
        }
    }
}

/// Sorts older jobs first: since when one has waited, its namespace and its name.
pub type Age<'a> = (i64, &'a Text, &'a Text);

#[derive(Default)]
pub struct Pending<'a> {
    /// The pod sets that could start: nominated pods first, then leaders, then the oldest.
    pub sets: Vec<PendingSet<'a>>,
    /// The sets that cannot start whatever the nodes are like.
    pub blocked: Vec<(PodSetId, Reason)>,
    pub gang: Option<PendingGang<'a>>,
    /// A group that has no pods yet and is admitted at once, so that its operator creates them.
    pub admitted: Option<&'a GangKey>,
}

#[derive(Clone, Copy)]
pub struct PendingSet<'a> {
    pub id: PodSetId,
    pub set: &'a PodSet,
    pub queue: QueueId,
}

/// A gang that has members to place, or room to keep for members to come.
pub struct PendingGang<'a> {
    pub gang: Gang<'a>,
    pub queue: QueueId,
    pub priority: i32,
    /// Since when the gang has waited.
    pub since: i64,
    /// The gang's operator creates the pods only once the group is admitted.
    pub awaits_pods: bool,
    /// The gang has just failed as a whole, and is owed the room that it had.
    pub is_returning: bool,
    /// What the replacements of the gang's lost members will need, and until when that room is kept.
    pub owed: Option<(Resources, i64)>,
}

impl<'a> PendingGang<'a> {
    fn new(cache: &Cache, gang: Gang<'a>, queue: QueueId, since: i64) -> Self {
        Self {
            gang,
            queue,
            priority: cache.priority_of_gang(gang),
            since,
            awaits_pods: false,
            is_returning: cache.returning(gang.key).is_some(),
            owed: None,
        }
    }

    pub fn age(&self) -> Age<'a> {
        (self.since, &self.gang.key.group.namespace, &self.gang.key.group.name)
    }

    /// What the gang needs beyond its placed members.
    pub fn resources_to_come(&self) -> Resources {
        self.owed.as_ref().map_or_else(|| self.gang.resources_to_come(), |(owed, _)| owed.clone())
    }
}

/// What it takes to read a job.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub cache: &'a Cache,
    pub policy: &'a Policy,
    pub queues: &'a Queues,
}

impl<'a> Reader<'a> {
    /// Reads a job from its pod sets and, unless they are single pods, its gang.
    pub fn read(self, sets: Vec<(PodSetId, &'a PodSet)>, gang: Option<Gang<'a>>) -> Pending<'a> {
        let mut pending = Pending::default();
        // A pause must not leave a gang that has begun to start, or has lost a member, incomplete.
        let has_started = gang.is_some_and(|gang| gang.placed_count() > 0);
        let unpaused = |queue| if has_started { Ok(queue) } else { self.queues.unpaused(queue) };
        for (id, set) in sets {
            match self.queue_of(set).and_then(unpaused) {
                Ok(queue) => pending.sets.push(PendingSet { id, set, queue }),
                Err(obstacle) => pending.blocked.push((id, Reason::Obstacle(obstacle))),
            }
        }
        let Some(gang) = gang else { return pending };
        if let Some(trouble) =
            (!pending.sets.is_empty()).then(|| trouble(gang, &pending.sets)).flatten()
        {
            let is_short = matches!(trouble, GangTrouble::TooFew { .. });
            let sets = || Vec::from_iter(pending.sets.iter().map(|one| one.set));
            let remark = is_short.then(|| why_short(self.cache, gang, &sets())).flatten();
            let reason = Reason::Gang(gang.key.group.clone(), trouble).with(remark);
            pending.blocked.extend(pending.sets.drain(..).map(|set| (set.id, reason.clone())));
        }
        let Some(first) = pending.sets.iter().min_by_key(|set| &set.set.key) else {
            match self.owed_replacements(gang).map(Ok).or_else(|| self.owed_resources(gang)) {
                Some(Ok(owed)) => pending.gang = Some(owed),
                // A group with an obstacle is admitted anyway, since only its pods can report what is wrong.
                Some(Err(_)) => pending.admitted = Some(gang.key),
                None => {}
            }
            return pending;
        };
        // A group that was admitted before its pods existed keeps its place in the order.
        let admitted =
            gang.group.filter(|group| self.policy.gangs.takes(gang.key.group.kind, group));
        let oldest = pending.sets.iter().filter_map(|set| Some(set.set.pods().next()?.created));
        let since = oldest.chain(admitted.map(|group| group.created)).min().unwrap_or(i64::MAX);
        pending.gang = Some(PendingGang::new(self.cache, gang, first.queue, since));
        pending.sets.sort_by_key(|PendingSet { set, .. }| {
            (
                set.key.nominated.is_none(),
                !set.key.leads,
                set.pods().next().map(|pod| pod.seniority()),
            )
        });
        pending
    }

    fn queue_of(self, set: &PodSet) -> Result<QueueId, Obstacle> {
        set.key.shape.obstacle.clone().map_or(Ok(()), Err)?;
        for need in &set.key.devices {
            if let DeviceNeed::Blocked(obstacle) = need {
                return Err(obstacle.clone());
            }
        }
        set.pods()
            .take(1)
            .try_for_each(|pod| Claims::of(self.cache.storage(), &pod.mounts).map(drop))?;
        self.queues.of(self.cache, (&*set.key).into())
    }

    /// A gang whose lost members have not been replaced yet: new work must not get their room first.
    fn owed_replacements(self, gang: Gang<'a>) -> Option<PendingGang<'a>> {
        if let Some(Returning { member, resources, until }) = self.cache.returning(gang.key) {
            let (queue, owed) =
                (self.queues.paying_for(self.cache, member)?, Some((resources.clone(), *until)));
            self.queues.unpaused(queue).ok()?;
            let pending = PendingGang::new(self.cache, gang, queue, member.created);
            return Some(PendingGang {
                owed,
                priority: pending.priority.max(member.priority),
                ..pending
            });
        }
        let incomplete = &self.cache.memory.incomplete_gangs;
        let since = (!incomplete.is_empty()).then(|| incomplete.get(&gang.key.id()))??.since;
        let (model, _) = gang.placed().max_by_key(|(pod, _)| (!pod.leads, pod.seniority()))?;
        let mut lost = Usage::default();
        lost.add_times(&model.shape.requests, gang.missing()?.pods.into());
        let timeout =
            gang.group.and_then(|group| group.timeout).unwrap_or(self.policy.gangs.mend_timeout);
        let owed = Some((lost.resources(), since.saturating_add(timeout)));
        Some(PendingGang {
            owed,
            ..PendingGang::new(self.cache, gang, self.queues.paying_for(self.cache, model)?, since)
        })
    }

    /// A PodGroup with no pods to place, whose `minResources` ask for more than its pods have.
    fn owed_resources(self, gang: Gang<'a>) -> Option<Result<PendingGang<'a>, Obstacle>> {
        let (key, group) =
            (&gang.key.group, gang.group.filter(|group| !group.resources.is_empty())?);
        let has_started = gang.placed_count() > 0;
        let awaits_pods = !has_started
            && matches!(&*group.phase, "" | "Pending" | "Inqueue")
            && !(group.phase == "Inqueue" && self.cache.gangs().is_deserted(gang.key))
            && self.policy.gangs.takes(key.kind, group);
        if !(awaits_pods || (has_started && gang.is_own())) || gang.resources_to_come().is_empty() {
            return None;
        }
        let of_members =
            gang.members().find_map(|(pod, _)| self.queues.paying_for(self.cache, pod));
        let of_group = || {
            let name = &QueueName::OfGroup(Box::new(key.clone()));
            let origin = Origin { namespace: &key.namespace, name, labels: None };
            self.queues.unpaused(self.queues.of(self.cache, origin)?)
        };
        let queue =
            group.obstacle.clone().map_or_else(|| of_members.map_or_else(of_group, Ok), Err);
        Some(queue.map(|queue| PendingGang {
            awaits_pods,
            ..PendingGang::new(self.cache, gang, queue, group.created)
        }))
    }
}

fn trouble(gang: Gang<'_>, sets: &[PendingSet<'_>]) -> Option<GangTrouble> {
    if let Some(obstacle) = gang.group.and_then(|group| group.obstacle.clone()) {
        return Some(GangTrouble::Obstacle(obstacle));
    }
    let (Some(minimum), Some(missing)) = (gang.minimum(), gang.missing()) else {
        return Some(GangTrouble::NoGroup);
    };
    // A Job that is deleted and made again gets its new pods before the garbage collector comes for the old.
    let owners = sets.iter().filter_map(|set| set.set.pods().next()?.owner.as_ref());
    let is_replaced = |old: &Owner| {
        owners
            .clone()
            .any(|new| (&old.kind, &old.name) == (&new.kind, &new.name) && old.uid != new.uid)
    };
    if gang.placed_count() > 0
        && gang.placed().filter_map(|(pod, _)| pod.owner.as_deref()).any(is_replaced)
    {
        return Some(GangTrouble::Superseding);
    }
    let too_few = |role: Option<&Text>, lacking: u32, minimum: u32| {
        let has_role =
            |set: &&PodSet| role.is_none() || set.key.gang.as_ref().map(|gang| &gang.role) == role;
        let waiting: usize =
            sets.iter().map(|set| set.set).filter(has_role).map(PodSet::count).sum();
        let absent = (lacking as usize).checked_sub(waiting).filter(|&absent| absent > 0)?;
        Some(GangTrouble::TooFew {
            pods: minimum.saturating_sub(absent as u32),
            minimum,
            role: role.cloned(),
        })
    };
    let mut roles = missing.roles.iter();
    (roles.find_map(|(&role, &pods)| too_few(Some(role), pods, *gang.group?.roles.get(role)?)))
        .or_else(|| too_few(None, missing.pods, minimum.max(missing.pods)))
}
