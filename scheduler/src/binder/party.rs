//! The members of a gang are bound together or not at all.
//!
//! Those that are reserved form a *party*. Each takes its turn in the queue, gets its volumes, and
//! musters. When the last arrives, the party is checked once more as a whole, and then either goes to
//! the front of the queue or back to the planner. It waits for no volumes of members that it can do without.

use indexmap::IndexSet;
use model::{Change, Cluster, Effect, GangKey, Group, Pod, StartLink, Uid};

use super::volumes::{self, Progress};
use super::{Binder, Phase, Request};

#[derive(Default)]
pub struct Party {
    members: IndexSet<Uid>,
    /// How many of them muster, or wait for their volumes.
    pub idle: usize,
    /// The turn on which the last member joined.
    joined: u64,
    /// The turn on which the group was last asked for, once it has come.
    read: u64,
}

impl Binder {
    pub(super) fn join(&mut self, uid: &Uid, gang: &GangKey) {
        let party = self.parties.entry(gang.clone()).or_default();
        party.members.insert(uid.clone());
        party.joined = self.turns;
    }

    /// The others have to find out whether they are still enough.
    pub(super) fn leave(&mut self, uid: &Uid) {
        let Some(gang) = self.binds.get_mut(uid).and_then(|bind| bind.party.take()) else { return };
        let Some(party) = self.parties.get_mut(&gang) else { return };
        party.members.swap_remove(uid);
        if party.members.is_empty() {
            self.parties.remove(&gang);
        }
        self.rouse(&gang);
    }

    /// Gives a member another turn if no other is going to have one.
    pub(super) fn rouse(&mut self, gang: &GangKey) {
        let party = self.parties.get(gang).filter(|party| party.idle == party.members.len());
        let musters =
            |uid: &&Uid| self.binds.get(*uid).is_some_and(|bind| bind.phase == Phase::Mustering);
        if let Some(uid) = party.and_then(|party| party.members.iter().find(musters)).cloned() {
            self.enqueue(&uid);
        }
    }

    /// For a member that is ready and first in the queue. It is no longer first if this returns `None`.
    pub(super) fn muster(
        &mut self,
        cluster: &mut Cluster,
        uid: &Uid,
        key: &GangKey,
    ) -> Option<Request> {
        let party = self.parties.get(key)?;
        if party.idle + 1 < party.members.len() {
            self.enter(uid, Phase::Mustering);
            return None;
        }
        // More members than the minimum may mean that the watch has not shown a larger minimum yet.
        let gang = cluster.gangs().get(key);
        let has_extras = gang.minimum().is_some_and(|minimum| {
            gang.members().count() + gang.succeeded() as usize > minimum as usize
        });
        if let Some(group) = gang.group.filter(|group| !group.path.is_empty())
            && has_extras
            && gang.follows_group()
            && party.read < party.joined
        {
            let pod = self.binds.get(uid)?.pod.clone();
            return Some(Request::ReadGroup {
                pod,
                kind: key.group.kind,
                path: group.path.clone(),
                turn: self.turns,
            });
        }

        let (late, members): (IndexSet<Uid>, IndexSet<Uid>) =
            party.members.iter().cloned().partition(|uid| self.provisioning.contains(uid));
        let is_whole = gang.is_whole_among(|pod| !late.contains(&pod.uid));
        if !is_whole && gang.is_whole() {
            self.enter(uid, Phase::Mustering);
            return None;
        }
        let is_ready = |uid: &Uid| {
            self.binds.get(uid).is_some_and(|bind| {
                bind.holds(cluster)
                    && volumes::progress(cluster.storage(), &bind.volumes, &bind.node)
                        == Progress::Done
            })
        };
        let goes = is_whole
            && gang.group.is_none_or(|group| group.obstacle.is_none())
            && members.iter().all(is_ready);
        let needed = gang
            .lack_among(|pod| !party.members.contains(&pod.uid))
            .filter(|_| gang.minimum() > Some(1));
        let needed = needed.map_or(0, |lack| lack.pods as usize).min(members.len());
        let earlier =
            gang.members().filter_map(|(pod, _)| Some(pod.start_link.as_ref()?.attempt)).max();
        let attempt = earlier.unwrap_or(0).saturating_add(1);

        let rest = Party { idle: late.len(), members: late, ..self.parties.remove(key)? };
        self.parties.extend((rest.idle > 0).then(|| (key.clone(), rest)));
        for (index, uid) in members.iter().enumerate() {
            let Some(bind) = self.binds.get_mut(uid) else { continue };
            bind.party = None;
            if goes {
                bind.is_urgent = true;
                bind.link = (index < needed)
                    .then(|| StartLink { attempt, next: members[(index + 1) % needed].clone() });
                self.enqueue(uid);
            } else {
                self.give_up(cluster, uid);
            }
        }
        None
    }

    /// Takes in a fresh read of a member's group, asked for on `turn`.
    pub(super) fn vouch(&mut self, cluster: &mut Cluster, pod: &Pod, fresh: Box<Group>, turn: u64) {
        let Some(key) = pod.gang_key() else { return };
        let known = cluster.gangs().group(&key.group);
        if known.is_some_and(|known| known.uid == fresh.uid && known.generation < fresh.generation)
        {
            cluster.apply(Change::Group(key.group.clone(), Some(fresh)), &mut Effect::default());
        }
        if let Some(party) = self.parties.get_mut(key) {
            party.read = party.read.max(turn);
        }
    }
}
