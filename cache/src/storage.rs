//! The storage objects, and which pods use them.

use std::collections::{BTreeMap, BTreeSet};

use model::{
    Attachment, Capacity, Claim, ClaimState, Mount, Multiset, Pod, Selector, StorageChange,
    StorageClass, Text, Traits, Uid, Volume, VolumeChoice,
};

/// One mount of a waiting pod, as far as it bears on where the pod may go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum VolumeNeed {
    Named(Mount),
    /// A claim that only this pod uses, and that nothing ties to a volume or a node yet. Its name
    /// makes no difference, so pods that each have such a claim are alike.
    Unshared(Traits, Selector),
}

/// The storage objects, keyed by name or by `namespace/name`, and the indexes over them.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub claims: BTreeMap<Text, Claim>,
    pub volumes: BTreeMap<Text, Volume>,
    pub classes: BTreeMap<Text, StorageClass>,
    pub limits: BTreeMap<Text, BTreeMap<Text, usize>>,
    pub drivers: BTreeMap<Text, model::Driver>,
    pub capacities: BTreeMap<Text, Capacity>,
    /// The volumes that any claim may take, by size.
    available: BTreeSet<(u64, Text)>,
    /// By claim, the volumes that name it.
    prebound: Tallies<Text>,
    /// The node and the volume choices of each assumed pod that has any.
    assumed: BTreeMap<Uid, (Text, Vec<VolumeChoice>)>,
    /// The volume choices of assumed pods, by claim: the node, and the existing volume if the claim gets one.
    assumed_claims: Tallies<(Text, Option<Text>)>,
    assumed_volumes: Multiset<Text>,
    attachments: BTreeMap<Text, Attachment>,
    attached: Tallies<Text>,
    mounted: Tallies<Mount>,
    /// By claim, how many placed pods use it.
    users: Multiset<Text>,
    /// By claim, all pods that name it, placed or not.
    claimants: Tallies<Uid>,
    /// By volume, the claims that are bound to it.
    bound_claims: Tallies<Text>,
}

/// What a change of a storage object affects: some claims, and perhaps the storage that is on offer.
#[derive(Default)]
pub(crate) struct Impact {
    pub claims: Vec<Text>,
    pub changes_supply: bool,
}

impl Storage {
    /// The volumes that any claim may take, the smallest first.
    pub fn available(&self) -> impl Iterator<Item = (&Text, &Volume)> {
        self.available.iter().filter_map(|(_, name)| self.volumes.get_key_value(name))
    }

    /// The volumes that someone has set aside for a claim.
    pub fn prebound(&self, claim: &str) -> impl Iterator<Item = (&Text, &Volume)> + use<'_> {
        self.prebound.get(claim).filter_map(|name| self.volumes.get_key_value(name))
    }

    /// The node of an assumed pod that uses an unbound claim, and the existing volume if it gets one.
    pub fn assumed_claim(&self, claim: &str) -> Option<&(Text, Option<Text>)> {
        self.assumed_claims.get(claim).next()
    }

    pub fn is_assumed(&self, volume: &str) -> bool {
        self.assumed_volumes.contains_key(volume)
    }

    /// The volumes that VolumeAttachments hold on a node.
    pub fn attached(&self, node: &str) -> impl ExactSizeIterator<Item = &Text> + use<'_> {
        self.attached.get(node)
    }

    /// The distinct mounts of the pods on a node.
    pub fn mounted(&self, node: &str) -> impl ExactSizeIterator<Item = &Mount> + use<'_> {
        self.mounted.get(node)
    }

    /// How many pods on a node have a mount.
    pub fn mounters(&self, node: &str, mount: &Mount) -> u32 {
        self.mounted.0.get(node).map_or(0, |mounts| mounts.count(mount))
    }

    /// How many placed pods use a claim.
    pub fn users(&self, claim: &str) -> u32 {
        self.users.count(claim)
    }

    pub(crate) fn claimants(&self, claim: &str) -> impl ExactSizeIterator<Item = &Uid> + use<'_> {
        self.claimants.get(claim)
    }

    pub(crate) fn needs(&self, pod: &Pod) -> Vec<VolumeNeed> {
        let need = |mount: &Mount| match self.unshared(mount) {
            Some(claim) => VolumeNeed::Unshared(claim.wants.clone(), claim.selector.clone()),
            None => VolumeNeed::Named(mount.clone()),
        };
        pod.mounts.iter().map(need).collect()
    }

    fn unshared(&self, mount: &Mount) -> Option<&Claim> {
        let Mount::Claim { key, owner } = mount else { return None };
        self.claims.get(key).filter(|claim| {
            claim.state == ClaimState::Unbound
                && claim.selected_node.is_none()
                && (owner.is_none() || claim.controller == *owner)
                && self
                    .classes
                    .get(&claim.wants.class)
                    .is_some_and(|class| class.waits_for_consumer)
                && self.claimants(key).len() == 1
                && self.prebound.get(key).len() == 0
        })
    }

    pub(crate) fn apply(&mut self, key: Text, change: StorageChange) -> Impact {
        let supply = |changes_supply| Impact { claims: Vec::new(), changes_supply };
        match change {
            StorageChange::Claim(claim) => self.put_claim(key, claim),
            StorageChange::Volume(volume) => self.put_volume(key, volume),
            StorageChange::Class(class) => {
                if !crate::put(&mut self.classes, key.clone(), class) {
                    return Impact::default();
                }
                let claims = self.claims.iter().filter(|(_, claim)| claim.wants.class == key);
                Impact { claims: claims.map(|(key, _)| key.clone()).collect(), ..supply(true) }
            }
            StorageChange::Limits(limits) => supply(crate::put(&mut self.limits, key, limits)),
            StorageChange::Driver(new) => supply(crate::put(&mut self.drivers, key, new)),
            StorageChange::Capacity(new) => supply(crate::put(&mut self.capacities, key, new)),
            StorageChange::Attachment(new) => {
                let old = self.attachments.remove(&key);
                old.iter().for_each(|old| self.attached.tally(&old.node, &old.volume, false));
                new.iter().for_each(|new| self.attached.tally(&new.node, &new.volume, true));
                let frees_slot = old.is_some() && old != new;
                self.attachments.extend(new.map(|new| (key, new)));
                supply(frees_slot)
            }
        }
    }

    fn put_claim(&mut self, key: Text, new: Option<Claim>) -> Impact {
        let old = self.claims.remove(&key);
        for (claim, is_coming) in [(&old, false), (&new, true)] {
            if let Some(Claim { state: ClaimState::Bound(volume), .. }) = claim {
                self.bound_claims.tally(volume, &key, is_coming);
            }
        }
        let claims = Vec::from_iter((old != new).then(|| key.clone()));
        self.claims.extend(new.map(|new| (key, new)));
        Impact { claims, changes_supply: false }
    }

    fn put_volume(&mut self, name: Text, new: Option<Volume>) -> Impact {
        if self.volumes.get(&name) == new.as_ref() {
            return Impact::default();
        }
        let claims = self.bound_claims.get(&name).cloned().collect();
        let (old, mut impact) =
            (self.volumes.remove(&name), Impact { claims, ..Impact::default() });
        for (volume, is_coming) in [(&old, false), (&new, true)] {
            let Some(volume) = volume.as_ref().filter(|one| !one.is_deleting) else { continue };
            let entry = (volume.offers.bytes, name.clone());
            match &volume.claim {
                Some((claim, _)) => {
                    self.prebound.tally(claim, &name, is_coming);
                    impact.claims.push(claim.clone());
                }
                None if is_coming && volume.is_available => {
                    impact.changes_supply = self.available.insert(entry)
                }
                None => _ = self.available.remove(&entry),
            }
        }
        self.volumes.extend(new.map(|new| (name, new)));
        impact
    }

    /// Counts a pod in or out as one that names its claims.
    pub(crate) fn count_claimant(&mut self, pod: &Pod, is_coming: bool) {
        claims(pod).for_each(|key| self.claimants.tally(key, &pod.uid, is_coming));
    }

    /// Counts a placed pod in or out.
    pub(crate) fn count_user(&mut self, pod: &Pod, node: &Text, is_coming: bool) {
        pod.mounts.iter().for_each(|mount| self.mounted.tally(node, mount, is_coming));
        claims(pod).for_each(|key| self.users.tally(key, is_coming));
    }

    pub(crate) fn assume(&mut self, pod: &Uid, node: &Text, choices: &[VolumeChoice]) {
        if !choices.is_empty() {
            self.count_assumed(node, choices, true);
            self.assumed.insert(pod.clone(), (node.clone(), choices.to_vec()));
        }
    }

    /// Lets go of the volume choices of a pod that is no longer assumed.
    pub(crate) fn forget(&mut self, pod: &Uid) {
        if let Some((node, choices)) = self.assumed.remove(pod) {
            self.count_assumed(&node, &choices, false);
        }
    }

    fn count_assumed(&mut self, node: &Text, choices: &[VolumeChoice], is_coming: bool) {
        for VolumeChoice { claim, volume } in choices {
            self.assumed_claims.tally(claim, &(node.clone(), volume.clone()), is_coming);
            volume.iter().for_each(|volume| self.assumed_volumes.tally(volume, is_coming));
        }
    }
}

/// The keys of the claims that a pod mounts.
pub(crate) fn claims(pod: &Pod) -> impl Iterator<Item = &Text> {
    pod.mounts.iter().filter_map(|mount| match mount {
        Mount::Claim { key, .. } => Some(key),
        Mount::Inline(_) => None,
    })
}

/// A multiset for each key, as a sorted list: most have one item, and a tree's least node is large.
#[derive(Clone, Debug)]
struct Tallies<T>(BTreeMap<Text, Tally<T>>);

#[derive(Clone, Debug)]
struct Tally<T>(Vec<(T, u32)>);

impl<T: Ord> Tally<T> {
    fn count(&self, item: &T) -> u32 {
        self.0.binary_search_by(|(other, _)| other.cmp(item)).map_or(0, |at| self.0[at].1)
    }
}

impl<T> Default for Tallies<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord + Clone> Tallies<T> {
    /// The distinct items under a key, in order.
    fn get(&self, key: &str) -> impl ExactSizeIterator<Item = &T> + use<'_, T> {
        self.0.get(key).map_or(&[][..], |tally| &tally.0).iter().map(|(item, _)| item)
    }

    fn tally(&mut self, key: &Text, item: &T, is_coming: bool) {
        let Tally(items) =
            self.0.entry(key.clone()).or_insert_with(|| Tally(Vec::with_capacity(1)));
        match (items.binary_search_by(|(other, _)| other.cmp(item)), is_coming) {
            (Ok(at), true) => items[at].1 += 1,
            (Err(at), true) => items.insert(at, (item.clone(), 1)),
            (Ok(at), false) if items[at].1 > 1 => items[at].1 -= 1,
            (Ok(at), false) => _ = items.remove(at),
            (Err(_), false) => {}
        }
        if items.is_empty() {
            self.0.remove(key);
        }
    }
}
