//! Which devices a pod gets, given those that the transaction has given out and those that it sees become free.

use std::borrow::Cow;
use std::sync::Arc;

use cache::{DeviceNeed, PoolDevice, Stock};
use model::{
    Allocation, Cause, ClaimSpec, DeviceId, DeviceMiss, NodeId, Pod, Resources, Text, Uid,
};

use super::grants::{Grant, key_of};
use super::{Checkpoint, Transaction};
use crate::collections::sorted;
use crate::rules::devices::{Allocator, Pick, allocation, only, own_spec};
use crate::state::class::{Candidate, Class};
use crate::state::snapshot::Snapshot;
use crate::timeline::{AFTER_EVICTIONS, END, FIRST_HOLD, NOW, Sign, Stages};

/// So many selectors of waiting claims have a say in which devices others get.
const MOST_WANTED: usize = 32;

/// What a search has found for a pod.
struct Found<'a, 's> {
    /// For each claim of the pod, its allocation if it has one already.
    known: Vec<Option<&'s Arc<Allocation>>>,
    /// The devices for the claims that have no allocation yet.
    picks: Vec<Pick<'a, 's>>,
}

impl<'a> Transaction<'a> {
    /// The devices of all assumed pods, by their checkpoints and then in the order of their claims.
    pub fn allocations(&self) -> Vec<(Checkpoint, Arc<Allocation>)> {
        let mut all = Vec::from_iter(
            self.grants.named().flat_map(|(at, all)| all.iter().map(move |one| (at, one.clone()))),
        );
        for (id, node) in
            self.grants.nodes_with_counted().filter_map(|id| Some((id, self.snapshot.node(id)?)))
        {
            let nodes: Arc<[_]> = Arc::from([only(node)]);
            self.name_counted(id, |at, picks| {
                let nodes = picks.first().map(|_| Arc::clone(&nodes));
                all.push((
                    at,
                    Arc::new(Allocation {
                        devices: picks.iter().map(Pick::result).collect(),
                        nodes,
                    }),
                ));
            });
        }
        all.sort_by_key(|&(at, _)| at);
        all
    }

    /// Lets `work` take the last alternative of each request first.
    pub fn frugally<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.is_frugal = true;
        let result = work(self);
        self.is_frugal = false;
        result
    }

    /// How many alternatives a class would have to pass over on a node. `None` if it finds no devices there.
    pub fn device_rank(&self, class: &Class<'_>, node: NodeId) -> Option<usize> {
        let specs = self.open_specs(class, node);
        let found = self.find(class, node, self.stage..END, &specs, false).ok()?;
        Some(
            sorted(found.picks.iter().map(|one| (one.claim, &one.request.name, one.rank)))
                .iter()
                .map(|one| one.2)
                .sum(),
        )
    }

    pub fn nearest_device(&self, class: &Class<'_>, node: NodeId) -> Option<DeviceMiss> {
        let allocator = self.allocator(node, &(NOW..NOW + 1), &[])?;
        let claims = &self.snapshot.cache.devices().claims;
        self.open_specs(class, node).iter().find_map(|spec| allocator.nearest(spec, claims))
    }

    /// A node's devices, with all that is taken of them in any of `stages`, except by the claims in `excepted`.
    pub fn stock(&self, node: NodeId, stages: &Stages, excepted: &[&Text]) -> Option<Stock<'a>> {
        let devices = self.snapshot.cache.devices();
        let mut stock = devices.inventory.stock(self.snapshot.node(node)?);
        let holds = |key: &Text| !excepted.contains(&key) && !self.is_released(key, stages);
        for at in 0..stock.items.len() {
            let id = &stock.items[at].device.id;
            let holders = devices.claims.holders(id).iter().filter(|(key, _)| holds(key));
            holders.clone().for_each(|(_, share)| stock.count(at, share.as_ref(), true));
            let takers = self.grants.takers(id).iter();
            let takers =
                takers.filter(|one| one.stages.start < stages.end && stages.start < one.stages.end);
            // A claim counts once, however many pods have it.
            let is_first = |key: &Text, checkpoint| {
                !excepted.contains(&key)
                    && holders.clone().all(|holder| holder.0 != *key)
                    && takers
                        .clone()
                        .find(|other| other.claim == Some(key))
                        .is_some_and(|first| first.checkpoint == checkpoint)
            };
            for taker in takers
                .clone()
                .filter(|one| one.claim.is_none_or(|key| is_first(key, one.checkpoint)))
            {
                stock.count(at, taker.share.as_ref(), true);
            }
        }
        self.name_counted(node, |_, picks| {
            for pick in picks {
                stock.find(&pick.device.id).into_iter().for_each(|at| stock.count(at, None, true));
            }
        });
        Some(stock)
    }

    /// The devices that a pod would get on a node, for some stages.
    pub(super) fn grant(
        &self,
        Candidate { class, queue, .. }: Candidate<'_>,
        id: NodeId,
        stages: Stages,
    ) -> Option<Grant> {
        let is_charged = !self.snapshot.queues.all[queue].binding.is_empty();
        if self.is_counted(class, id, &stages) {
            let mut surplus = Resources::default();
            for spec in if is_charged { self.open_specs(class, id) } else { Vec::new() } {
                surplus = surplus.plus(&self.class_counts(&spec));
            }
            return Some(Grant { allocations: None, surplus });
        }
        let (inventory, node, specs) = (
            &self.snapshot.cache.devices().inventory,
            self.snapshot.node(id)?,
            self.open_specs(class, id),
        );
        let Found { known, picks } = self.find(class, id, stages, &specs, true).ok()?;
        let of_claim = |claim| {
            &picks[picks.partition_point(|one| one.claim < claim)
                ..picks.partition_point(|one| one.claim <= claim)]
        };
        let new = Vec::from_iter(
            (0..specs.len()).map(|claim| Arc::new(allocation(of_claim(claim), node))),
        );
        let surpluses = specs.iter().zip(&new).filter(|_| is_charged).map(|(spec, one)| {
            inventory.counts(Some(spec), one).charged.minus(&inventory.least(spec))
        });
        let (surplus, mut new) =
            (surpluses.reduce(|a, b| a.plus(&b)).unwrap_or_default(), new.into_iter());
        let allocations =
            known.into_iter().filter_map(|known| known.cloned().or_else(|| new.next()));
        Some(Grant { allocations: Some(allocations.collect()), surplus })
    }

    pub(super) fn device_objection(
        &self,
        class: &Class<'_>,
        node: NodeId,
        stages: Stages,
    ) -> Option<Cause> {
        if class.devices.is_empty() || self.is_counted(class, node, &stages) {
            return None;
        }
        self.find(class, node, stages, &self.open_specs(class, node), false).err()
    }

    /// At most how many pods of a class the devices of a node could serve.
    pub(super) fn device_copies(&self, class: &Class<'_>, node: NodeId, stages: Stages) -> u64 {
        if class.devices.iter().all(|need| key_of(need).is_some())
            || self.is_counted(class, node, &stages)
        {
            return u64::MAX;
        }
        let (Some(allocator), Some(node)) =
            (self.allocator(node, &stages, &[]), self.snapshot.node(node))
        else {
            return 0;
        };
        let specs = class.devices.iter().filter_map(|need| own_spec(need, node));
        specs.map(|spec| allocator.copies(&spec)).min().unwrap_or(u64::MAX)
    }

    /// Whether the devices of a running pod have been promised to others.
    pub(super) fn has_given_away_devices_of(&self, pod: &Pod, node: NodeId) -> bool {
        if pod.claims().is_empty() || self.grants.named().next().is_none() {
            return false;
        }
        let (claims, keys) =
            (&self.snapshot.cache.devices().claims, Vec::from_iter(pod.claim_keys()));
        (AFTER_EVICTIONS..self.stages_in_use).any(|stage| {
            let Some(mut stock) = self.stock(node, &(stage..stage + 1), &keys) else {
                return false;
            };
            !keys.iter().filter_map(|key| claims.allocation(key)).all(|one| take(&mut stock, one))
        })
    }

    /// Frees the devices of claims that are about to be deallocated, from the stage after evictions on. The claim
    /// controller acts a moment after a claim's last pod has gone, and nothing more must be evicted meanwhile.
    pub(super) fn expect_releases(&mut self) {
        for (name, room) in self.snapshot.cache.devices().releasing() {
            if let Some(node) = self.snapshot.node_id(name) {
                self.room.change(node, &self.columns(room), AFTER_EVICTIONS..END, Sign::Plus);
            }
        }
    }

    /// The claims of a class that have no devices yet, and that need some on a node.
    fn open_specs<'c>(&self, class: &Class<'c>, node: NodeId) -> Vec<Cow<'c, ClaimSpec>>
    where
        'a: 'c,
    {
        let specs = class.devices.iter().filter_map(|need| match key_of(need) {
            Some(key) if self.known(key).is_some() => None,
            Some(key) => Some(Cow::Borrowed(&*self.snapshot.cache.devices().claims.get(key)?.spec)),
            None => own_spec(need, self.snapshot.node(node)?),
        });
        specs.collect()
    }

    fn known(&self, claim: &Text) -> Option<&Arc<Allocation>> {
        self.snapshot
            .cache
            .devices()
            .claims
            .allocation(claim)
            .or_else(|| self.grants.allocation(claim))
    }

    /// Searches a node for the devices of a class. Only if `is_final` are the best ones chosen; otherwise any will do.
    fn find<'s>(
        &'s self,
        class: &Class<'_>,
        node: NodeId,
        stages: Stages,
        specs: &'s [Cow<'_, ClaimSpec>],
        is_final: bool,
    ) -> Result<Found<'a, 's>, Cause> {
        let known = Vec::from_iter(class.devices.iter().map(|need| self.known(key_of(need)?)));
        let keys = Vec::from_iter(class.devices.iter().filter_map(key_of));
        let mut allocator = self.allocator(node, &stages, &keys).ok_or(Cause::Unreadable)?;
        let is_usable = !class.devices.iter().any(|need| matches!(need, DeviceNeed::Blocked(_)))
            && known
                .iter()
                .flatten()
                .all(|one| one.reaches(allocator.node) && take(&mut allocator.stock, one));
        if is_final {
            self.sort(&mut allocator, &stages);
        }
        let specs = Vec::from_iter(specs.iter().map(|spec| &**spec));
        let picks = if is_usable { allocator.allocate(&specs) } else { Err(Cause::DeviceReach) };
        class.has_device_objection.set(class.has_device_objection.get() || picks.is_err());
        Ok(Found { known, picks: picks? })
    }

    fn allocator(&self, id: NodeId, stages: &Stages, excepted: &[&Text]) -> Option<Allocator<'a>> {
        let (snapshot, stock, node) =
            (self.snapshot, self.stock(id, stages, excepted)?, self.snapshot.node(id)?);
        let allocator =
            Allocator::new(&snapshot.cache.devices().inventory, node, stock, &snapshot.budget);
        Some(Allocator { is_frugal: self.is_frugal, ..allocator })
    }

    /// Orders devices for allocation. A preemptor takes idle devices first, so that fewer pods must leave. A holder
    /// takes those that are in use, so that others can have the idle ones meanwhile. A share goes to the fullest
    /// device, and a partition to where it displaces the least.
    fn sort(&self, Allocator { stock, order, .. }: &mut Allocator<'a>, stages: &Stages) {
        let is_in_use =
            |id: &DeviceId| !self.snapshot.cache.devices().claims.holders(id).is_empty();
        order.sort_by_cached_key(|&at| {
            let item = &stock.items[at];
            let is_worse =
                stages.start > NOW && is_in_use(&item.device.id) != (stages.start >= FIRST_HOLD);
            (is_worse, self.dearness(item.device), item.free_part(), stock.displaced(at))
        });
    }

    /// The sort key by which devices are given out. A device that must first be attached comes last, and before it
    /// those that many waiting claims or classes select.
    pub(super) fn dearness(&self, device: &PoolDevice) -> (bool, usize) {
        let wanted = self.snapshot.cache.devices().claims.wanted().take(MOST_WANTED);
        let wanted = wanted.filter(|one| one.0.matches(device) == Ok(true)).count();
        (!device.conditions.ready.is_empty(), wanted + device.kind.classes.len())
    }

    /// Whether a claim will have given up its devices by some stages.
    fn is_released(&self, key: &Text, stages: &Stages) -> bool {
        if stages.start == NOW && self.snapshot.supposition.gone.is_empty() {
            return false;
        }
        let (cache, claims) = (self.snapshot.cache, &self.snapshot.cache.devices().claims);
        let has_left = |uid: &Uid| match self.gone.get(uid) {
            Some(&stage) => stage <= stages.start,
            None => {
                stages.start > NOW && cache.pod(uid).is_none_or(|(_, state)| state.node().is_none())
            }
        };
        let consumers = claims.get(key).into_iter().flat_map(|claim| &claim.consumers);
        claims.ends_with_its_pods(key)
            && consumers.map(|(uid, _)| uid).chain(claims.placed_users(key)).all(has_left)
    }
}

/// At most how many pods of a class the devices of a node could serve if none were in use.
pub fn most_copies(snapshot: &Snapshot<'_>, class: &Class<'_>, id: NodeId) -> u64 {
    let Some(node) = snapshot.node(id).filter(|_| class.is_picky()) else { return u64::MAX };
    let inventory = &snapshot.cache.devices().inventory;
    let mut allocator = Allocator::new(inventory, node, inventory.stock(node), &snapshot.budget);
    let specs = Vec::from_iter(class.devices.iter().filter_map(|need| own_spec(need, node)));
    let copies = specs.iter().map(|spec| allocator.copies(spec)).min().unwrap_or(u64::MAX);
    let is_served = allocator.allocate(&Vec::from_iter(specs.iter().map(|spec| &**spec))).is_ok();
    // Other devices could change this verdict.
    class.has_device_objection.set(class.has_device_objection.get() || !is_served);
    if is_served { copies } else { 0 }
}

/// Counts an allocation in, if there is room for it. A device that is no longer on offer stays with its claim.
fn take(stock: &mut Stock<'_>, allocation: &Allocation) -> bool {
    allocation.held().all(|one| {
        let Some(at) = stock.find(&one.device) else { return true };
        let has_room = stock.has_room(at, one.share.as_ref());
        stock.count(at, one.share.as_ref(), true);
        has_room
    })
}
