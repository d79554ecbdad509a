//! The storage objects, and which placed pods use them.

use std::collections::BTreeMap;

use crate::{
    Attachment, Capacity, Claim, Mount, Multiset, Pod, StorageClass, Text, Uid, Volume,
    VolumeChoice,
};

/// The new state of a storage object. `None` if it is gone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StorageChange {
    Claim(Option<Claim>),
    Volume(Option<Volume>),
    Class(Option<StorageClass>),
    /// Of a node: how many volumes each driver can attach.
    Limits(Option<BTreeMap<Text, usize>>),
    /// Of a driver: whether it publishes its capacity.
    Driver(Option<bool>),
    Capacity(Option<Capacity>),
    Attachment(Option<Attachment>),
}

/// Objects are keyed by name, or by `namespace/name`.
#[derive(Debug, Default)]
pub struct Storage {
    pub claims: BTreeMap<Text, Claim>,
    pub volumes: BTreeMap<Text, Volume>,
    pub classes: BTreeMap<Text, StorageClass>,
    pub limits: BTreeMap<Text, BTreeMap<Text, usize>>,
    pub publishes_capacity: BTreeMap<Text, bool>,
    pub capacities: BTreeMap<Text, Capacity>,
    /// The node and the volume choices of each reserved pod that has any.
    pub promises: BTreeMap<Uid, (Text, Vec<VolumeChoice>)>,
    attachments: BTreeMap<Text, Attachment>,
    attached: Tallies<Text>,
    mounted: Tallies<Mount>,
    /// By claim, the nodes of the pods that use it.
    users: Tallies<Text>,
}

impl Storage {
    /// The volumes that VolumeAttachments hold on a node.
    pub fn attached(&self, node: &str) -> impl ExactSizeIterator<Item = &Text> {
        self.attached.get(node).map(|(volume, _)| volume)
    }

    /// The distinct mounts of the pods on a node.
    pub fn mounted(&self, node: &str) -> impl ExactSizeIterator<Item = &Mount> {
        self.mounted.get(node).map(|(mount, _)| mount)
    }

    /// How many pods on a node have a mount.
    pub fn mounters(&self, node: &str, mount: &Mount) -> usize {
        self.mounted.0.get(node).map_or(0, |mounts| mounts.count(mount) as usize)
    }

    /// How many placed pods use a claim.
    pub fn users(&self, claim: &str) -> usize {
        self.users.get(claim).map(|(_, &pods)| pods as usize).sum()
    }

    pub(super) fn apply(&mut self, key: Text, change: StorageChange) {
        match change {
            StorageChange::Claim(claim) => _ = put(&mut self.claims, key, claim),
            StorageChange::Volume(volume) => _ = put(&mut self.volumes, key, volume),
            StorageChange::Class(class) => _ = put(&mut self.classes, key, class),
            StorageChange::Limits(limits) => _ = put(&mut self.limits, key, limits),
            StorageChange::Driver(publishes) => {
                _ = put(&mut self.publishes_capacity, key, publishes)
            }
            StorageChange::Capacity(capacity) => _ = put(&mut self.capacities, key, capacity),
            StorageChange::Attachment(attachment) => {
                if let Some(new) = &attachment {
                    self.attached.count(&new.node, &new.volume, true);
                }
                if let Some(old) = put(&mut self.attachments, key, attachment) {
                    self.attached.count(&old.node, &old.volume, false);
                }
            }
        }
    }

    /// Counts a placed pod in or out.
    pub(super) fn count(&mut self, pod: &Pod, node: &Text, is_coming: bool) {
        for mount in &pod.shape.mounts {
            self.mounted.count(node, mount, is_coming);
            if let Mount::Claim { key, .. } = mount {
                self.users.count(key, node, is_coming);
            }
        }
    }
}

fn put<T>(objects: &mut BTreeMap<Text, T>, key: Text, object: Option<T>) -> Option<T> {
    match object {
        Some(object) => objects.insert(key, object),
        None => objects.remove(&key),
    }
}

/// A multiset for each key.
#[derive(Debug)]
struct Tallies<T>(BTreeMap<Text, Multiset<T>>);

impl<T> Default for Tallies<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord + Clone> Tallies<T> {
    fn get(&self, key: &str) -> std::collections::btree_map::Iter<'_, T, u32> {
        self.0.get(key).map(|items| items.iter()).unwrap_or_default()
    }

    fn count(&mut self, key: &Text, item: &T, is_coming: bool) {
        let items = self.0.entry(key.clone()).or_default();
        items.tally(item, is_coming);
        if items.is_empty() {
            self.0.remove(key);
        }
    }
}
