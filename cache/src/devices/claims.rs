//! The resource claims: which devices they hold, which pods name them, and which of those counts the devices.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::{
    Allocated, Allocation, DeviceChoice, DeviceClaim, DeviceId, DeviceSelector, GangKey, Multiset,
    Pod, Share, Text, Uid,
};
use rustc_hash::FxHashMap;

/// A pod that names a claim. Pods that hold room sort first, and waiting pods sort by gang.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct User {
    waits: bool,
    gang: Option<GangKey>,
    uid: Uid,
}

impl User {
    pub fn new(pod: &Pod, waits: bool) -> Self {
        Self { waits, gang: pod.gang_key().filter(|_| waits).cloned(), uid: pod.uid.clone() }
    }
}

/// An allocation that a plan has made, and that the watch does not show yet.
#[derive(Clone, Debug)]
struct Assumed {
    allocation: Arc<Allocation>,
    /// The version of the claim that a write was based on. The write may have stored the allocation.
    written_at: Option<Text>,
}

/// A claim, with its share of a device unless it has the whole.
pub type Holder = (Text, Option<Share>);

/// The resource claims and what is derived from them. A claim's key is `namespace/name`.
#[derive(Clone, Debug, Default)]
pub struct Claims {
    all: FxHashMap<Text, DeviceClaim>,
    assumed: FxHashMap<Text, Assumed>,
    holders: FxHashMap<DeviceId, Vec<Holder>>,
    users: FxHashMap<Text, BTreeSet<User>>,
    /// The device selectors of the claims that are not allocated.
    selectors: Multiset<DeviceSelector>,
}

impl Claims {
    pub fn get(&self, key: &str) -> Option<&DeviceClaim> {
        self.all.get(key)
    }

    /// A claim's allocation: the one stored in the API server, or else the one that a plan has assumed.
    pub fn allocation(&self, key: &str) -> Option<&Arc<Allocation>> {
        let stored = self.all.get(key).and_then(|claim| claim.allocation.as_ref());
        stored.or_else(|| Some(&self.assumed.get(key)?.allocation))
    }

    pub fn holders(&self, device: &DeviceId) -> &[Holder] {
        self.holders.get(device).map_or(&[], Vec::as_slice)
    }

    /// The pods that name a claim and hold room.
    pub fn placed_users(&self, key: &str) -> impl Iterator<Item = &Uid> + use<'_> {
        self.users
            .get(key)
            .into_iter()
            .flatten()
            .take_while(|user| !user.waits)
            .map(|user| &user.uid)
    }

    /// What the claims that still wait for devices select.
    pub fn wanted(&self) -> impl Iterator<Item = &DeviceSelector> {
        self.selectors.keys()
    }

    pub(super) fn users(&self, key: &str) -> impl Iterator<Item = &Uid> + use<'_> {
        self.users.get(key).into_iter().flatten().map(|user| &user.uid)
    }

    /// Whether a claim will hold no devices once its pods are gone, because it has none or the claim controller will
    /// deallocate it.
    pub fn ends_with_its_pods(&self, key: &str) -> bool {
        self.get(key).is_none_or(|claim| {
            claim.allocation.is_none() || (claim.has_finalizer() && !claim.consumers.is_empty())
        })
    }

    /// Whether the devices of a shared claim are added to this pod's requests. Once a user of the claim is placed, one
    /// placed pod counts them for all. Until then any user could start first, so each single pod counts them, and one
    /// member of each gang.
    pub(super) fn is_counted_by(&self, key: &str, user: &User) -> bool {
        match self.placed_users(key).next() {
            Some(first) => *first == user.uid,
            None => {
                user.gang.is_none()
                    || self.peers(key, user).next().is_none_or(|first| *first == user.uid)
            }
        }
    }

    /// The users of a claim in the same position as `user`: placed like it, or waiting in the same gang.
    fn peers<'a>(&'a self, key: &str, user: &'a User) -> impl Iterator<Item = &'a Uid> + use<'a> {
        let from = self
            .users
            .get(key)
            .map(|all| all.range(User { uid: Uid::default(), ..user.clone() }..));
        from.into_iter()
            .flatten()
            .take_while(|other| (other.waits, &other.gang) == (user.waits, &user.gang))
            .map(|other| &other.uid)
    }

    /// Adds or removes a user of a claim. Returns the users that may have begun or ceased to count its devices.
    pub(super) fn count_user(&mut self, key: &Text, user: &User, is_coming: bool) -> Vec<Uid> {
        let was_placed = self.placed_users(key).next().is_some();
        let users = self.users.entry(key.clone()).or_default();
        _ = if is_coming { users.insert(user.clone()) } else { users.remove(user) };
        let count = users.len();
        if count == 0 {
            self.users.remove(key);
        }
        if count <= 2 || was_placed != self.placed_users(key).next().is_some() {
            return self.users(key).cloned().collect();
        }
        self.peers(key, user).take(2).cloned().collect()
    }

    /// Stores or deletes a claim. Returns the allocation that the claim has given up, if any, as [`Self::tidy`] does.
    pub(super) fn put(&mut self, key: &Text, new: Option<DeviceClaim>) -> Option<Arc<Allocation>> {
        self.edit(key, |claims| {
            for (claim, is_coming) in
                [(claims.all.remove(key).as_ref(), false), (new.as_ref(), true)]
            {
                let requests = claim
                    .filter(|claim| claim.allocation.is_none())
                    .into_iter()
                    .flat_map(|claim| claim.spec.alternatives());
                requests
                    .flat_map(|request| &request.selectors)
                    .for_each(|one| claims.selectors.tally(one, is_coming));
            }
            claims.all.extend(new.map(|new| (key.clone(), new)));
            claims.drop_outdated(key);
        })
    }

    pub(super) fn tidy(&mut self, key: &Text) -> Option<Arc<Allocation>> {
        self.assumed.get(key)?;
        self.edit(key, |claims| claims.drop_outdated(key))
    }

    pub(super) fn assume(&mut self, DeviceChoice { claim, allocation }: &DeviceChoice) {
        if self.allocation(claim).is_none() {
            let assumed = Assumed { allocation: allocation.clone(), written_at: None };
            self.edit(claim, |claims| _ = claims.assumed.insert(claim.clone(), assumed));
        }
    }

    pub(super) fn note_write(&mut self, key: &str, version: &Text) {
        self.assumed
            .get_mut(key)
            .into_iter()
            .for_each(|one| one.written_at = Some(version.clone()));
    }

    /// Drops a claim's assumed allocation, unless a pod is placed with it or the watch has yet to show its write. A
    /// stored allocation always replaces it.
    fn drop_outdated(&mut self, key: &Text) {
        let Some(assumed) = self.assumed.get(key) else { return };
        let claim = self.all.get(key);
        let is_written =
            claim.is_some_and(|claim| assumed.written_at.as_ref() == Some(&claim.resource_version));
        let lasts = claim.is_none_or(|claim| claim.allocation.is_none())
            && (is_written || self.placed_users(key).next().is_some());
        if !lasts {
            self.assumed.remove(key);
        }
    }

    /// Applies `edit` to one claim and keeps `holders` in step. Returns the old allocation if the devices changed.
    fn edit(&mut self, key: &Text, edit: impl FnOnce(&mut Self)) -> Option<Arc<Allocation>> {
        let old = self.allocation(key).cloned();
        edit(self);
        let new = self.allocation(key).cloned();
        if old.as_ref().map(|old| &old.devices) == new.as_ref().map(|new| &new.devices) {
            return None;
        }
        for Allocated { device, .. } in old.iter().flat_map(|old| old.held()) {
            self.holders
                .get_mut(device)
                .into_iter()
                .for_each(|all| all.retain(|other| other.0 != *key));
            if self.holders(device).is_empty() {
                self.holders.remove(device);
            }
        }
        for Allocated { device, share, .. } in new.iter().flat_map(|new| new.held()) {
            self.holders.entry(device.clone()).or_default().push((key.clone(), share.clone()));
        }
        old
    }
}
