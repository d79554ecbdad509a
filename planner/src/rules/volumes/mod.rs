//! Volumes: a pod goes only where each of its claims has, or can get, a volume.

mod claims;
mod limits;
mod reach;
mod stock;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use cache::Storage;
pub use claims::Claims;
use model::{Cause, Claim, Mount, Node, Text, VolumeChoice};
use stock::Stock;

/// The volumes that assumed pods have been given, by earlier rounds and by this one.
pub struct Assumed<'a> {
    storage: &'a Storage,
    /// The available volumes and capacities, indexed when the first unbound claim needs them.
    stock: OnceCell<Stock<'a>>,
    /// By claim: the node that it was first wanted on, and the existing volume if it gets one.
    claims: BTreeMap<Text, (Text, Option<Text>)>,
    taken: BTreeSet<Text>,
    /// The ReadWriteOncePod claims of this round's pods.
    exclusive: BTreeSet<&'a Text>,
    on_nodes: BTreeMap<&'a Text, OnNode<'a>>,
}

/// What this round's pods attach to one node.
#[derive(Default)]
struct OnNode<'a> {
    mounts: BTreeSet<&'a Mount>,
    /// The driver of each unshared claim.
    unshared: Vec<Text>,
}

/// One pod's volumes, with what it takes to erase them.
pub struct Entry<'a> {
    pub choices: Vec<VolumeChoice>,
    /// The choices and mounts that no earlier pod had.
    new: Vec<VolumeChoice>,
    mounts: Vec<&'a Mount>,
    node: &'a Text,
    unshared_before: usize,
}

impl<'a> Assumed<'a> {
    pub fn new(storage: &'a Storage) -> Self {
        let (stock, claims, taken, exclusive, on_nodes) = Default::default();
        Self { storage, stock, claims, taken, exclusive, on_nodes }
    }

    /// How a pod's unbound claims would get their volumes on a node, or why it cannot go there.
    pub fn choose(&self, claims: &Claims<'_>, node: &Node) -> Result<Vec<VolumeChoice>, Cause> {
        if claims
            .exclusive
            .iter()
            .any(|&key| self.exclusive.contains(key) || self.storage.users(key) > 0)
        {
            return Err(Cause::ClaimInUse);
        }
        if !claims.bound.iter().all(|volume| reach::reaches(volume, node)) {
            return Err(Cause::VolumeReach);
        }
        let mut choices = Vec::new();
        for &(key, claim) in &claims.unbound {
            let volume = self.find(key, claim, node, &choices)?;
            choices.push(VolumeChoice { claim: key.clone(), volume });
        }
        limits::check(self, claims.mounts, &choices, &node.name)?;
        Ok(choices)
    }

    pub fn record(
        &mut self,
        claims: &Claims<'a>,
        node: &'a Text,
        choices: Vec<VolumeChoice>,
    ) -> Entry<'a> {
        let is_new = |choice: &&VolumeChoice| self.claim(&choice.claim).is_none();
        let new: Vec<_> = choices.iter().filter(is_new).cloned().collect();
        let (unshared, named): (Vec<_>, Vec<_>) = (claims.mounts.iter()).partition(
            |mount| matches!(mount, Mount::Claim { key, .. } if claims.unshared.contains(&key)),
        );
        let slots = unshared.into_iter().filter_map(|mount| limits::slot(self, mount, &choices));
        let drivers: Vec<_> = slots.map(|(driver, _)| driver.clone()).collect();
        for VolumeChoice { claim, volume } in &new {
            self.taken.extend(volume.clone());
            if !claims.unshared.contains(&claim) {
                self.claims.insert(claim.clone(), (node.clone(), volume.clone()));
            }
        }
        self.exclusive.extend(&claims.exclusive);
        let on_node = self.on_nodes.entry(node).or_default();
        let unshared_before = on_node.unshared.len();
        on_node.unshared.extend(drivers);
        let mounts = named.into_iter().filter(|&mount| on_node.mounts.insert(mount)).collect();
        Entry { choices, new, mounts, node, unshared_before }
    }

    /// Undoes the latest record.
    pub fn erase(&mut self, claims: &Claims<'a>, entry: &Entry<'a>) {
        for VolumeChoice { claim, volume } in &entry.new {
            self.claims.remove(claim);
            volume.iter().for_each(|volume| _ = self.taken.remove(volume));
        }
        claims.exclusive.iter().for_each(|key| _ = self.exclusive.remove(key));
        let on_node = self.on_nodes.entry(entry.node).or_default();
        entry.mounts.iter().for_each(|mount| _ = on_node.mounts.remove(mount));
        on_node.unshared.truncate(entry.unshared_before);
    }

    fn claim(&self, key: &Text) -> Option<&(Text, Option<Text>)> {
        self.storage.assumed_claim(key).or_else(|| self.claims.get(key))
    }

    /// An existing volume for a claim on a node, or `None` if one can be provisioned there.
    fn find(
        &self,
        key: &Text,
        claim: &Claim,
        node: &Node,
        chosen: &[VolumeChoice],
    ) -> Result<Option<Text>, Cause> {
        let stock = self.stock.get_or_init(|| Stock::new(self.storage));
        let (pinned, promised) = match self.claim(key) {
            Some((_, Some(volume))) => (None, Some(volume)),
            Some((node, None)) => (Some(node), None),
            None => (None, None),
        };
        if let Some(pinned) = claim.selected_node.as_ref().or(pinned) {
            if *pinned != node.name {
                return Err(Cause::NoVolume);
            }
        } else if let Some(name) = promised.or_else(|| stock.meant_for(key, claim)) {
            // The volume controller will bind the claim to this volume, whatever else could be provisioned.
            let volume =
                self.storage.volumes.get(name).filter(|volume| reach::reaches(volume, node));
            return volume.map(|_| Some(name.clone())).ok_or(Cause::VolumeReach);
        } else {
            let is_free = |name: &Text| {
                !self.taken.contains(name)
                    && !self.storage.is_assumed(name)
                    && chosen.iter().all(|choice| choice.volume.as_ref() != Some(name))
            };
            if let Some(name) = stock.smallest(claim, node, is_free) {
                return Ok(Some(name.clone()));
            }
        }
        stock.provisions(claim, node).map(|()| None)
    }
}

/// Whether the volumes of a pod that is assumed on a node still allow it there.
pub fn still_fit(storage: &Storage, mounts: &[Mount], node: &Node) -> bool {
    mounts.is_empty()
        || Claims::of(storage, mounts).is_ok_and(|claims| {
            claims.exclusive.iter().all(|key| storage.users(key) <= 1)
                && claims.bound.iter().all(|volume| reach::reaches(volume, node))
                && limits::are_kept(storage, mounts, &node.name)
        })
}
