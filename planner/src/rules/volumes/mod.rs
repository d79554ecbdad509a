//! Volumes: a pod goes only where each of its claims has, or can get, a volume.

mod claims;
mod limits;
mod reach;
mod stock;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub use claims::Claims;
use model::{Cause, Claim, Mount, Node, Storage, Text, VolumeChoice};
use stock::Stock;

/// The volumes' part of the ledger: what reserved pods and this round's have been given.
#[derive(Clone)]
pub struct Books<'a> {
    storage: &'a Storage,
    /// Built when the first unbound claim needs it.
    stock: Rc<OnceCell<Stock<'a>>>,
    /// By claim: the node that it was first wanted on, and the existing volume if it gets one.
    promised: BTreeMap<Text, (&'a Text, Option<Text>)>,
    taken: BTreeSet<Text>,
    /// The ReadWriteOncePod claims of this round's pods.
    held: BTreeSet<&'a Text>,
    /// By node, the mounts of this round's pods.
    mounted: BTreeMap<&'a Text, BTreeSet<&'a Mount>>,
}

/// One pod's volumes.
#[derive(Clone)]
pub struct Entry<'a> {
    pub choices: Vec<VolumeChoice>,
    /// The choices and mounts that no earlier pod had.
    new: Vec<VolumeChoice>,
    node: &'a Text,
    mounts: Vec<&'a Mount>,
}

impl<'a> Books<'a> {
    pub fn new(storage: &'a Storage) -> Self {
        let mut books = Self {
            storage,
            stock: Rc::default(),
            promised: BTreeMap::new(),
            taken: BTreeSet::new(),
            held: BTreeSet::new(),
            mounted: BTreeMap::new(),
        };
        storage.promises.values().for_each(|(node, choices)| books.promise(node, choices));
        books
    }

    /// How a pod's unbound claims would get their volumes on a node, or why it cannot go there.
    pub fn choose(&self, claims: &Claims<'a>, node: &Node) -> Result<Vec<VolumeChoice>, Cause> {
        if claims
            .exclusive
            .iter()
            .any(|&key| self.held.contains(key) || self.storage.users(key) > 0)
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
        let new = choices
            .iter()
            .filter(|choice| !self.promised.contains_key(&choice.claim))
            .cloned()
            .collect();
        self.promise(node, &choices);
        self.held.extend(&claims.exclusive);
        let mounted = self.mounted.entry(node).or_default();
        let mounts = claims.mounts.iter().filter(|&mount| mounted.insert(mount)).collect();
        Entry { choices, new, node, mounts }
    }

    /// Undoes the latest record.
    pub fn erase(&mut self, claims: &Claims<'a>, entry: &Entry<'a>) {
        for VolumeChoice { claim, volume } in &entry.new {
            self.promised.remove(claim);
            volume.iter().for_each(|volume| _ = self.taken.remove(volume));
        }
        claims.exclusive.iter().for_each(|key| _ = self.held.remove(key));
        let mounted = self.mounted.entry(entry.node).or_default();
        entry.mounts.iter().for_each(|mount| _ = mounted.remove(mount));
    }

    fn promise(&mut self, node: &'a Text, choices: &[VolumeChoice]) {
        for VolumeChoice { claim, volume } in choices {
            self.promised.entry(claim.clone()).or_insert((node, volume.clone()));
            self.taken.extend(volume.clone());
        }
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
        let (pinned, promised) = match self.promised.get(key) {
            Some((_, Some(volume))) => (None, Some(volume)),
            Some((node, None)) => (Some(*node), None),
            None => (None, None),
        };
        if let Some(pinned) = claim.selected_node.as_ref().or(pinned) {
            if *pinned != node.name {
                return Err(Cause::NoVolume);
            }
        } else if let Some(name) = promised.or_else(|| stock.meant_for(key, claim)) {
            // The controller will bind the two whatever else is provisioned.
            let volume =
                self.storage.volumes.get(name).filter(|volume| reach::reaches(volume, node));
            return volume.map(|_| Some(name.clone())).ok_or(Cause::VolumeReach);
        } else {
            let is_free = |name: &Text| {
                !self.taken.contains(name)
                    && chosen.iter().all(|choice| choice.volume.as_ref() != Some(name))
            };
            if let Some(name) = stock.smallest(claim, node, is_free) {
                return Ok(Some(name.clone()));
            }
        }
        stock.provisions(claim, node).map(|()| None)
    }
}

/// Whether the volumes of a pod that is reserved on a node still allow it there.
pub fn still_fit(storage: &Storage, mounts: &[Mount], node: &Node) -> bool {
    mounts.is_empty()
        || Claims::of(storage, mounts).is_ok_and(|claims| {
            claims.exclusive.iter().all(|key| storage.users(key) <= 1)
                && claims.bound.iter().all(|volume| reach::reaches(volume, node))
                && limits::are_kept(storage, mounts, &node.name)
        })
}
