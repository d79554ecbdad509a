//! The one way in which a pod enters, changes in and leaves the cache.

use std::collections::HashMap;
use std::sync::Arc;

use model::{NodeId, Pod, PodSetId, Uid};

use crate::delta::Delta;
use crate::{Cache, PodState, storage};

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub pod: Arc<Pod>,
    pub state: PodState,
    pub place: Place,
}

/// Where a pod is counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    Set(PodSetId),
    Node(NodeId),
    Nowhere,
}

impl Cache {
    /// Takes in a pod as a watch shows it.
    pub(crate) fn put_pod(&mut self, mut pod: Pod) {
        self.forget_succeeded(&pod.uid);
        self.follow_moves(&mut pod);
        self.settle_gang(&mut pod);
        if pod.terminating {
            self.note_deletion(&pod.uid);
        }
        let old = self.pod(&pod.uid);
        if let Some((old, state)) = old {
            pod.is_being_evicted = old.is_being_evicted && !pod.terminating;
            // The cache's nomination wins while the status lags behind it. So it does for an assumed pod, whose status
            // names its node while it waits for volumes, though nothing was evicted for it.
            if old.nominated != old.nominated_in_status || matches!(state, PodState::Assumed(_)) {
                pod.nominated = old.nominated.clone();
            }
        }
        pod.was_planned = old.is_some_and(|(old, state)| match state {
            PodState::Assumed(node) => pod.node.as_ref() == Some(node),
            _ => old.was_planned && pod.node.is_some(),
        });
        let state = match (&pod.node, old) {
            (Some(node), _) => PodState::Bound(node.clone()),
            // A pod that is being deleted can no longer be bound.
            (None, _) if pod.terminating => return self.drop_pod(&pod.uid),
            (None, _) if pod.scheduler.is_none() => {
                return self.put_claimant(&pod.uid.clone(), Some(&Arc::new(pod)));
            }
            (None, None | Some((_, PodState::Bound(_)))) => PodState::Waiting,
            (None, Some((_, state))) => state.clone(),
        };
        self.replace(&pod.uid.clone(), Some((Arc::new(pod), state)));
    }

    /// Takes in a pod that has succeeded. It stays in the gang that it ran in, which its controller may have declared.
    pub(crate) fn put_succeeded(&mut self, mut pod: Pod) {
        let known = self.pod(&pod.uid).map(|(pod, _)| pod).or(self.gangs.succeeded(&pod.uid));
        match known.and_then(|known| known.gang.clone()) {
            Some(gang) => pod.gang = Some(gang),
            None => self.settle_gang(&mut pod),
        }
        self.drop_pod(&pod.uid);
        let Some(key) = pod.gang_key().cloned() else { return };
        self.gangs.add_succeeded(pod);
        self.recall(&key);
        self.deltas.push(Delta::GangChanged(key));
    }

    pub(crate) fn drop_pod(&mut self, uid: &Uid) {
        self.undecided.remove(uid);
        self.forget_succeeded(uid);
        self.replace(uid, None);
        self.memory.moved.remove(uid);
    }

    pub(crate) fn edit_pod(&mut self, uid: &Uid, edit: impl FnOnce(&mut Pod)) {
        if let Some(Entry { mut pod, state, .. }) = self.pods.get(uid).cloned() {
            edit(Arc::make_mut(&mut pod));
            self.replace(uid, Some((pod, state)));
        }
    }

    /// Moves a waiting pod to another set, if something beside the pod itself has changed its key.
    pub(crate) fn regroup(&mut self, uid: &Uid) {
        if let Some(Entry { pod, place: Place::Set(id), .. }) = self.pods.get(uid)
            && *self.backlog.sets[*id].key != self.key_of(pod)
        {
            self.replace(uid, Some((pod.clone(), PodState::Waiting)));
        }
    }

    pub(crate) fn regroup_all(&mut self) {
        let pods = self.backlog.sets().flat_map(|(_, set)| set.pods());
        let uids: Vec<_> = pods.map(|pod| pod.uid.clone()).collect();
        uids.iter().for_each(|uid| self.regroup(uid));
    }

    /// Counts a pod's old version out and its new one in, and records how they differ.
    pub(crate) fn replace(&mut self, uid: &Uid, new: Option<(Arc<Pod>, PodState)>) {
        let old = self.pods.remove(uid);
        let new = new.map(|(pod, state)| (self.devices.with_own_claim(pod), state));
        let concerned = self.count_device_users(old.as_ref(), new.as_ref());
        let new = new.map(|(pod, state)| (self.devices.counted(pod, &state), state));
        let (old_pod, new_pod) =
            (old.as_ref().map(|old| &*old.pod), new.as_ref().map(|new| &*new.0));
        if !matches!(new, Some((_, PodState::Assumed(_)))) {
            self.storage.forget(uid);
        }
        if new.as_ref().is_none_or(|(_, state)| state.node().is_none()) {
            self.memory.backfilled.remove(uid);
        }
        let must_regroup = new_pod.is_some_and(|new| self.backlog.distinguish(&new.shape));
        old_pod.iter().for_each(|old| self.backlog.forget(&old.shape));
        let sharers = self.count_claimants(old_pod, new_pod);
        self.count_in_gang(old.as_ref(), new.as_ref());

        let is_on = |entry: &Entry| match entry.place {
            Place::Node(id) => Some((entry.pod.clone(), id)),
            Place::Set(_) | Place::Nowhere => None,
        };
        let placed = new.as_ref().and_then(|(pod, state)| Some((pod, state.node()?)));
        let placed = placed.map(|(pod, node)| (pod.clone(), self.nodes.enter(node)));
        let is_planned = matches!(new, Some((_, PodState::Assumed(_))));
        let node = placed.as_ref().map(|&(_, id)| Place::Node(id));
        self.count_on_node(old.as_ref().and_then(is_on), placed, is_planned);

        let waiting = new.as_ref().filter(|(_, state)| *state == PodState::Waiting);
        self.put_claimant(uid, waiting.map(|(pod, _)| pod));
        let set = self.count_in_backlog(old.as_ref(), waiting.map(|(pod, _)| pod));
        if let Some((pod, state)) = new {
            let place = node.or(set.map(Place::Set)).unwrap_or(Place::Nowhere);
            self.pods.insert(uid.clone(), Entry { pod, state, place });
        }
        if must_regroup {
            self.regroup_all();
        }
        sharers.iter().for_each(|uid| self.regroup(uid));
        self.settle_devices(concerned);
    }

    /// Updates which PersistentVolumeClaims a pod names. Returns the pods that may have begun or ceased to be the only
    /// user of one.
    fn count_claimants(&mut self, old: Option<&Pod>, new: Option<&Pod>) -> Vec<Uid> {
        if old.map(|old| &old.mounts) == new.map(|new| &new.mounts) {
            return Vec::new();
        }
        old.iter().for_each(|old| self.storage.count_claimant(old, false));
        new.iter().for_each(|new| self.storage.count_claimant(new, true));
        let claims = old.into_iter().chain(new).flat_map(storage::claims);
        let claimants = claims.map(|claim| self.storage.claimants(claim));
        claimants.filter(|pods| pods.len() <= 2).flatten().cloned().collect()
    }

    fn count_in_gang(&mut self, old: Option<&Entry>, new: Option<&(Arc<Pod>, PodState)>) {
        old.iter().for_each(|old| self.gangs.remove(&old.pod));
        new.iter().for_each(|(pod, state)| self.gangs.add(pod, state.node()));
        let is_alike = old.zip(new).is_some_and(|(old, (pod, state))| {
            old.state.node() == state.node()
                && !old.pod.counts_differently(pod)
                && old.pod.shape.requests == pod.shape.requests
        });
        let delta = if is_alike { Delta::GangMemberUpdated } else { Delta::GangChanged };
        let before = old.and_then(|old| old.pod.gang_key());
        let after = new.and_then(|(pod, _)| pod.gang_key()).filter(|&key| Some(key) != before);
        self.deltas.extend(before.into_iter().chain(after).cloned().map(delta));
        new.and_then(|(pod, _)| pod.gang_key()).into_iter().for_each(|key| self.recall(key));
    }

    fn count_on_node(
        &mut self,
        old: Option<(Arc<Pod>, NodeId)>,
        new: Option<(Arc<Pod>, NodeId)>,
        is_planned: bool,
    ) {
        let (mut fewer, mut more) = (Vec::new(), Vec::new());
        if let Some((pod, id)) = &old {
            let state = &mut self.nodes.states[*id];
            state.remove(pod);
            self.storage.count_user(pod, &state.name, false);
            self.used.subtract(&pod.room());
            self.leaving.remove(&pod.uid);
            self.daemons -= usize::from(pod.belongs_to_node());
            fewer = self.affinity.remove(pod, *id);
        }
        if let Some((pod, id)) = &new {
            let state = &mut self.nodes.states[*id];
            state.add(pod);
            self.storage.count_user(pod, &state.name, true);
            self.used.add(&pod.room());
            self.leaving.extend(pod.is_leaving().then(|| pod.uid.clone()));
            self.daemons += usize::from(pod.belongs_to_node());
            more = self.affinity.add(pod, *id);
        }
        self.affinity.tidy(&fewer);
        old.iter().chain(&new).for_each(|&(_, id)| self.review_claims(id, false));
        old.iter().for_each(|&(_, id)| self.nodes.tidy(id));

        let nodes = [&old, &new].map(|one| one.as_ref().map(|&(_, node)| node));
        match (old, new) {
            (Some((old, node)), Some((new, same))) if node == same => {
                if new.is_ready != old.is_ready && self.has_budget(&new.namespace) {
                    self.deltas.push(Delta::Budget(new.namespace.clone()));
                }
                self.deltas.push(Delta::PodUpdated { old, new, node });
                if fewer == more {
                    return;
                }
            }
            (old, new) => {
                self.deltas.extend(old.map(|(pod, node)| Delta::PodRemoved { pod, node }));
                self.deltas.extend(new.map(|(pod, node)| Delta::PodAdded {
                    pod,
                    node,
                    is_planned,
                }));
            }
        }
        for (subjects, node, has_grown) in [(fewer, nodes[0], false), (more, nodes[1], true)] {
            let delta = |subject| Some(Delta::AffinityCount { subject, node: node?, has_grown });
            self.deltas.extend(subjects.into_iter().filter_map(delta));
        }
    }

    /// Moves a pod into, out of or within the backlog. Returns the set of its new version, if that waits.
    fn count_in_backlog(
        &mut self,
        old: Option<&Entry>,
        new: Option<&Arc<Pod>>,
    ) -> Option<PodSetId> {
        let old = old.and_then(|old| match old.place {
            Place::Set(id) => Some((&old.pod, id)),
            Place::Node(_) | Place::Nowhere => None,
        });
        let new = new.map(|pod| (pod, self.key_of(pod)));
        if let (Some((old, id)), Some((new, key))) = (old, &new)
            && *self.backlog.sets[id].key == *key
        {
            self.backlog.replace(id, old, new);
            let differs = (old.runtime, old.created, old.is_restartable)
                != (new.runtime, new.created, new.is_restartable);
            self.deltas.extend(differs.then_some(Delta::PodSetGrew(id)));
            return Some(id);
        }

        let joined = new.map(|(pod, key)| {
            let id = self.backlog.add(pod, key);
            if self.backlog.sets[id].count() == 1 {
                self.affinity.follow(&pod.shape, placed(&self.pods));
                // Until the new set is explained, the pod's last reason is the best that there is.
                let reason = old.and_then(|(_, old)| self.backlog.sets[old].reason.clone());
                self.backlog.sets[id].reason = reason;
            }
            self.deltas.push(Delta::PodSetGrew(id));
            id
        });
        if let Some((pod, id)) = old {
            if let Some(set) = self.backlog.remove(id, pod) {
                self.affinity.unfollow(&set.key.shape);
            }
            match joined {
                Some(_) => self.deltas.push(Delta::PodStatus(pod.uid.clone())),
                None => _ = self.backlog.pod_reasons.remove(&pod.uid),
            }
            self.deltas.push(Delta::PodSetShrank(id));
        }
        joined
    }

    fn forget_succeeded(&mut self, uid: &Uid) {
        self.deltas.extend(self.gangs.remove_succeeded(uid).map(Delta::GangChanged));
    }
}

/// The pods that hold room, each with its node, in no order.
pub(crate) fn placed(pods: &HashMap<Uid, Entry>) -> impl Iterator<Item = (&Pod, NodeId)> + Clone {
    pods.values().filter_map(|entry| match entry.place {
        Place::Node(id) => Some((&*entry.pod, id)),
        Place::Set(_) | Place::Nowhere => None,
    })
}
