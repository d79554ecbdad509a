//! Dynamic Resource Allocation.
//!
//! The cache turns devices into one more resource for each class: a node has as many allocatable as it can
//! reach, and a pod requests as many as its claims take. So flows, queues and preemption count them like any
//! other. Those counts never promise less than there is. Which devices a claim gets, and whether there are any
//! for it, is up to the planner's rule.

mod claims;
mod inventory;
mod kind;
mod pods;
mod pool;
mod stock;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use claims::Claims;
use claims::User;
pub use inventory::Inventory;
use model::{
    Allocation, DeviceChange, DeviceChoice, DeviceClaim, DeviceClass, DeviceId, Node, Pod, Reach,
    Resources, Text, Uid, Usage,
};
pub use pods::DeviceNeed;
pub use pool::PoolDevice;
pub use stock::Stock;

use crate::pods::Entry;
use crate::{Cache, Delta, PodState};

#[derive(Clone, Debug, Default)]
pub struct Devices {
    pub inventory: Inventory,
    pub claims: Claims,
    /// The claims that are reserved for a pod of weir's which holds no room.
    stranded: BTreeSet<Text>,
    /// The claims that hold devices of a node and that no pod names, each with that node.
    unused: BTreeMap<Text, Text>,
    /// By node, the room of the unused claims that the claim controller is about to deallocate.
    releasing: BTreeMap<Text, Resources>,
}

impl Devices {
    pub fn stranded(&self) -> impl Iterator<Item = &Text> {
        self.stranded.iter()
    }

    pub fn releasing(&self) -> &BTreeMap<Text, Resources> {
        &self.releasing
    }

    /// Whether the claims that `counts` picks take more of a device or of its counters than there is.
    pub fn is_overdrawn(&self, device: &DeviceId, counts: impl Fn(&Text) -> bool) -> bool {
        let holders = |id| self.claims.holders(id).iter().filter(|(key, _)| counts(key));
        let mut stock = self.inventory.stock_around(device);
        let Some(own) = stock.find(device) else {
            return holders(device).count() > 1
                && holders(device).any(|(_, share)| share.is_none());
        };
        for at in 0..stock.items.len() {
            let device = stock.items[at].device;
            holders(&device.id).for_each(|(_, share)| stock.count(at, share.as_ref(), true));
        }
        stock.is_overdrawn(own)
    }

    /// A node with its devices among what it has allocatable.
    pub(crate) fn equipped(&self, node: Node) -> Node {
        if self.inventory.classes().is_empty()
            && !node.allocatable.iter().any(|(name, _)| DeviceClass::is_resource(name))
        {
            return node;
        }
        let is_advertised = |name: &Text| {
            !DeviceClass::is_resource(name)
                && !node.backed.contains(name)
                && node.allocatable.get(name) > 0
        };
        let counted = self.inventory.allocatable(&node);
        let counted = || counted.iter().filter(|(name, _)| !is_advertised(name));
        let all = node.allocatable.iter().filter(|(name, _)| is_advertised(name)).chain(counted());
        let allocatable = all.map(|(name, amount)| (name.clone(), amount)).collect();
        let backed = counted()
            .map(|(name, _)| name)
            .filter(|name| !DeviceClass::is_resource(name))
            .cloned()
            .collect();
        Node { allocatable, backed, ..node }
    }

    /// The node of each device of an allocation. `None` for one that is not local.
    fn nodes_of<'a>(
        &'a self,
        allocation: &'a Allocation,
    ) -> impl Iterator<Item = Option<&'a Text>> {
        let devices = allocation.held().filter_map(|one| self.inventory.device(&one.device));
        devices.map(|device| if let Reach::Node(name) = &device.reach { Some(name) } else { None })
    }
}

impl Cache {
    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    /// Keeps the assumed devices of a claim taken until the watch shows a version after this one.
    pub fn note_claim_write(&mut self, key: &str, version: &Text) {
        self.devices.claims.note_write(key, version);
    }

    /// Whether a pod is weir's and holds no room, so that no claim should be reserved for it.
    pub fn is_unplaced(&self, uid: &Uid) -> bool {
        self.pod(uid).is_some_and(|(_, state)| state.node().is_none())
    }

    pub(crate) fn assume_devices(&mut self, choices: &[DeviceChoice]) {
        choices.iter().for_each(|choice| self.devices.claims.assume(choice));
    }

    pub(crate) fn put_device(&mut self, key: Text, change: DeviceChange) {
        let inventory = &mut self.devices.inventory;
        match change {
            DeviceChange::Claim(claim) => self.put_claim(&key, claim),
            DeviceChange::Slice(slice) => {
                let concerned = inventory.put_slice(&key, slice);
                self.equip(concerned.nodes);
                let holders =
                    concerned.devices.iter().flat_map(|id| self.devices.claims.holders(id));
                for key in BTreeSet::from_iter(holders.map(|(key, _)| key.clone())) {
                    self.review_users(&key);
                }
                if concerned.has_other_kinds {
                    self.recount_all_devices();
                }
            }
            DeviceChange::Class(class) => {
                if inventory.put_class(key, class) {
                    self.equip([None].into());
                    self.recount_all_devices();
                }
            }
            DeviceChange::TaintRule(rule) => {
                let is_news = crate::put(&mut inventory.taint_rules, key, rule);
                self.deltas.extend(is_news.then_some(Delta::DeviceSupply));
            }
        }
    }

    fn put_claim(&mut self, key: &Text, new: Option<DeviceClaim>) {
        let is_stored = |claims: &Claims, key: &Text| {
            claims.get(key).is_some_and(|claim| claim.allocation.is_some())
        };
        let was_stored = is_stored(&self.devices.claims, key);
        let freed = self.devices.claims.put(key, new);
        self.note_freed(freed);
        self.review_users(key);
        let Devices { claims, .. } = &self.devices;
        let new = claims.allocation(key).filter(|_| !was_stored && is_stored(claims, key));
        let overdrawn = new
            .into_iter()
            .flat_map(|new| new.held())
            .filter(|one| self.devices.is_overdrawn(&one.device, |key| is_stored(claims, key)));
        self.deltas.extend(overdrawn.map(|one| Delta::DeviceOverlap(one.device.clone())));
    }

    fn review_users(&mut self, key: &Text) {
        self.review_claim(key);
        for uid in Vec::from_iter(self.devices.claims.users(key).cloned()) {
            self.recount_devices(&uid);
            self.deltas.extend(self.pod_set_of(&uid).map(Delta::PodSetGrew));
        }
    }

    fn note_freed(&mut self, freed: Option<Arc<Allocation>>) {
        let Some(freed) = freed else { return };
        for node in BTreeSet::from_iter(self.devices.nodes_of(&freed)) {
            let id = node.map(|name| self.nodes.ids.get(name).copied());
            self.deltas
                .extend(id.map_or(Some(Delta::DeviceSupply), |id| id.map(Delta::NodeDevices)));
        }
    }

    /// Replaces a pod's old version by its new one among the users of its claims. Returns the claims and the pods that
    /// this may affect, for [`Self::settle_devices`].
    pub(crate) fn count_device_users(
        &mut self,
        old: Option<&Entry>,
        new: Option<&(Arc<Pod>, PodState)>,
    ) -> (BTreeSet<Text>, BTreeSet<Uid>) {
        let [old, new] =
            [old.map(|old| (&old.pod, &old.state)), new.map(|(pod, state)| (pod, state))].map(
                |one| {
                    let (pod, state) = one.filter(|(pod, _)| !pod.claims().is_empty())?;
                    Some((User::new(pod, state.node().is_none()), Vec::from_iter(pod.claim_keys())))
                },
            );
        let (mut claims, mut others) = (BTreeSet::new(), BTreeSet::new());
        for (one, is_coming) in [(&old, false), (&new, true)].into_iter().filter(|_| old != new) {
            let Some((user, keys)) = one else { continue };
            for &key in keys {
                others.extend(self.devices.claims.count_user(key, user, is_coming));
                claims.insert(key.clone());
            }
        }
        for key in &claims {
            let freed = self.devices.claims.tidy(key);
            self.note_freed(freed);
        }
        (claims, others)
    }

    pub(crate) fn settle_devices(&mut self, (claims, pods): (BTreeSet<Text>, BTreeSet<Uid>)) {
        claims.iter().for_each(|key| self.review_claim(key));
        pods.iter().for_each(|uid| self.recount_devices(uid));
    }

    fn review_claim(&mut self, key: &Text) {
        let mut consumers =
            self.devices.claims.get(key).into_iter().flat_map(|claim| &claim.consumers);
        if consumers.any(|(uid, _)| self.is_unplaced(uid)) {
            self.devices.stranded.insert(key.clone());
        } else {
            self.devices.stranded.remove(key);
        }
        let claims = &self.devices.claims;
        let unused = claims.allocation(key).filter(|_| claims.users(key).next().is_none());
        let new = unused.and_then(|one| self.devices.nodes_of(one).flatten().next().cloned());
        let old = self.devices.unused.remove(key);
        self.devices.unused.extend(new.clone().map(|node| (key.clone(), node)));
        BTreeSet::from_iter(old.into_iter().chain(new))
            .iter()
            .for_each(|node| self.count_unused_devices(node));
    }

    /// Recounts the devices of a node that are held by claims which no pod names. The devices of a pod that has ended
    /// stay allocated for a moment, and no job should be tried on them.
    pub(crate) fn count_unused_devices(&mut self, name: &Text) {
        let (Devices { inventory, claims, unused, releasing, .. }, mut sums) =
            (&mut self.devices, [Usage::NONE; 2]);
        let id = self.nodes.ids.get(name).copied();
        for device in id
            .and_then(|id| self.nodes.states[id].node.as_ref())
            .into_iter()
            .flat_map(|node| inventory.devices(node))
        {
            for (key, share) in
                claims.holders(&device.id).iter().filter(|(key, _)| unused.get(key) == Some(name))
            {
                let room = device.kind.counts(share.as_ref()).room;
                sums[..1 + usize::from(claims.ends_with_its_pods(key))]
                    .iter_mut()
                    .for_each(|sum| sum.add(&room));
            }
        }
        let [all, ending] = sums.map(|sum| sum.resources());
        let is_news =
            crate::put(releasing, name.clone(), Some(ending).filter(|one| !one.is_empty()));
        if let Some(id) = id.filter(|&id| is_news || self.nodes.states[id].unused_devices != all) {
            self.nodes.states[id].unused_devices = all;
            self.deltas.push(Delta::NodeDevices(id));
        }
    }

    fn recount_all_devices(&mut self) {
        let concerned = self
            .pods
            .values()
            .filter(|entry| entry.pod.node.is_none() || entry.pod.devices.is_some());
        let uids = BTreeSet::from_iter(concerned.map(|entry| entry.pod.uid.clone()));
        uids.iter().for_each(|uid| self.recount_devices(uid));
    }

    fn recount_devices(&mut self, uid: &Uid) {
        let Some((pod, state)) = self.pod(uid) else { return };
        let new = self.devices.counted(self.devices.with_own_claim(pod.clone()), state);
        if Arc::ptr_eq(&new, pod) {
            self.regroup(uid);
        } else {
            self.replace(uid, Some((new, state.clone())));
        }
    }

    /// Recounts the devices in the allocatable resources of some nodes. A `None` among the names stands for all nodes.
    fn equip(&mut self, names: BTreeSet<Option<Text>>) {
        self.deltas.extend((!names.is_empty()).then_some(Delta::DeviceSupply));
        let nodes: Vec<Node> = if names.contains(&None) {
            self.nodes().map(|(node, _)| node.clone()).collect()
        } else {
            names.iter().flatten().filter_map(|name| self.node_state(name)?.node.clone()).collect()
        };
        nodes.into_iter().for_each(|node| self.put_node(&node.name.clone(), Some(node)));
    }
}
