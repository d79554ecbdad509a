//! The permit: the members of a gang are bound together or not at all.
//!
//! Each member that holds room passes through the queue, gets its volumes, and waits for the permit.
//! When the last arrives, they are checked once more as a whole, and then either go to the front of the
//! queue or back to the planner. A gang does not wait for the volumes of members that it can do without.

use cache::Cache;
use indexmap::IndexSet;
use model::{Change, GangKey, Group, Pod, StartLink, Uid};

use super::volumes::Progress;
use super::{Binder, Call, State};

#[derive(Default)]
pub struct WaitingMembers {
    members: IndexSet<Uid>,
    /// How many members wait for the permit, or for their volumes.
    pub idle: usize,
    /// The sequence number at which the last member joined.
    joined: u64,
    /// The sequence number at which the group was last asked for, once the reply has come.
    read: u64,
}

impl Binder {
    pub(super) fn join_permit(&mut self, uid: &Uid, gang: &GangKey) {
        let waiting = self.permits.entry(gang.clone()).or_default();
        waiting.members.insert(uid.clone());
        waiting.joined = self.sequence;
    }

    /// Takes a member out of its permit. The other members have to find out whether they are still enough.
    pub(super) fn leave_permit(&mut self, uid: &Uid) {
        let Some(gang) = self.binds.get_mut(uid).and_then(|bind| bind.awaits_permit.take()) else {
            return;
        };
        let Some(waiting) = self.permits.get_mut(&gang) else { return };
        waiting.members.swap_remove(uid);
        if waiting.members.is_empty() {
            self.permits.remove(&gang);
        }
        self.wake_member(&gang);
    }

    /// Queues a waiting member again if no other is going to ask for the permit.
    pub(super) fn wake_member(&mut self, gang: &GangKey) {
        let waiting =
            self.permits.get(gang).filter(|waiting| waiting.idle == waiting.members.len());
        let awaits_permit = |uid: &&Uid| {
            self.binds.get(*uid).is_some_and(|bind| bind.state == State::AwaitingPermit)
        };
        if let Some(uid) =
            waiting.and_then(|waiting| waiting.members.iter().find(awaits_permit)).cloned()
        {
            self.enqueue(&uid);
        }
    }

    /// Decides on the permit for a member that is ready and first in the queue. The member is no
    /// longer first if this returns `None`.
    pub(super) fn permit(&mut self, cache: &mut Cache, uid: &Uid, key: &GangKey) -> Option<Call> {
        let waiting = self.permits.get(key)?;
        if waiting.idle + 1 < waiting.members.len() {
            self.enter(uid, State::AwaitingPermit);
            return None;
        }
        // More members than the minimum may mean that the watch has not shown a larger minimum yet.
        let gang = cache.gangs().get(key);
        let has_extras = gang.minimum().is_some_and(|minimum| {
            gang.members().count() + gang.finished() as usize > minimum as usize
        });
        if let Some(group) = gang.group.filter(|group| !group.path.is_empty())
            && has_extras
            && gang.follows_group()
            && waiting.read < waiting.joined
        {
            let pod = self.binds.get(uid)?.pod.clone();
            return Some(Call::ReadGroup {
                pod,
                kind: key.group.kind,
                path: group.path.clone(),
                sequence: self.sequence,
            });
        }

        let (late, members): (IndexSet<Uid>, IndexSet<Uid>) =
            waiting.members.iter().cloned().partition(|uid| self.provisioning.contains(uid));
        let is_whole = gang.is_whole_among(|pod| !late.contains(&pod.uid));
        if !is_whole && gang.is_whole() {
            self.enter(uid, State::AwaitingPermit);
            return None;
        }
        let is_ready = |uid: &Uid| {
            self.binds
                .get(uid)
                .is_some_and(|bind| bind.is_valid(cache) && bind.progress(cache) == Progress::Done)
        };
        let goes = is_whole
            && gang.group.is_none_or(|group| group.obstacle.is_none())
            && members.iter().all(is_ready);
        let needed = gang
            .missing_among(|pod| !waiting.members.contains(&pod.uid))
            .filter(|_| gang.minimum() > Some(1));
        let needed = needed.map_or(0, |missing| missing.pods as usize).min(members.len());
        let earlier =
            gang.members().filter_map(|(pod, _)| Some(pod.start_link.as_ref()?.attempt)).max();
        let attempt = earlier.unwrap_or(0).saturating_add(1);

        let rest = WaitingMembers { idle: late.len(), members: late, ..self.permits.remove(key)? };
        self.permits.extend((rest.idle > 0).then(|| (key.clone(), rest)));
        for (index, uid) in members.iter().enumerate() {
            let Some(bind) = self.binds.get_mut(uid) else { continue };
            bind.awaits_permit = None;
            if goes {
                (bind.is_urgent, bind.starts_gang) = (true, needed > 0);
                bind.link = (index < needed)
                    .then(|| StartLink { attempt, next: members[(index + 1) % needed].clone() });
                self.enqueue(uid);
            } else {
                self.give_up(cache, uid);
            }
        }
        None
    }

    /// Notes a fresh read of a member's group, asked for at `sequence`. Returns the change if the read is
    /// ahead of the watch.
    pub(super) fn on_group_read(
        &mut self,
        cache: &Cache,
        pod: &Pod,
        fresh: Box<Group>,
        sequence: u64,
    ) -> Option<Change> {
        let key = pod.gang_key()?;
        if let Some(waiting) = self.permits.get_mut(key) {
            waiting.read = waiting.read.max(sequence);
        }
        let known = cache.gangs().group(&key.group)?;
        (known.generation < fresh.generation).then(|| Change::Group(key.group.clone(), Some(fresh)))
    }
}
