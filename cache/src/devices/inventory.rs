//! The devices that drivers offer, with the classes and the taint rules that describe them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::{
    Allocation, ClaimSpec, Device, DeviceClass, DeviceId, DeviceRequest, DeviceSelector,
    DeviceSlice, DeviceTaintRule, Multiset, Node, Resources, Taint, Text, Usage,
};
use rustc_hash::FxHashMap;

use super::kind::{Counts, DeviceKind};
use super::pool::{Pool, PoolDevice};
use super::stock::Stock;

/// The driver, and the pool's name.
type PoolKey = (Text, Text);

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    classes: BTreeMap<Text, DeviceClass>,
    /// The class that serves each extended resource.
    extended: BTreeMap<Text, Text>,
    pub(super) taint_rules: BTreeMap<Text, DeviceTaintRule>,
    /// The pool of each slice.
    slices: BTreeMap<Text, PoolKey>,
    pools: FxHashMap<PoolKey, Pool>,
    /// The pools by each node that their slices name. `None` stands for slices that name no one node.
    by_node: FxHashMap<Option<Text>, BTreeSet<PoolKey>>,
    /// How many devices of each kind all pools have together.
    kinds: Multiset<Arc<DeviceKind>>,
}

/// The nodes and devices that a change of a ResourceSlice affects.
#[derive(Default)]
pub(super) struct Concerned {
    /// The names of the nodes. A `None` among them stands for all nodes.
    pub nodes: BTreeSet<Option<Text>>,
    pub devices: BTreeSet<DeviceId>,
    pub has_other_kinds: bool,
}

impl Inventory {
    pub fn classes(&self) -> &BTreeMap<Text, DeviceClass> {
        &self.classes
    }

    pub fn kinds(&self) -> impl Iterator<Item = &DeviceKind> {
        self.kinds.keys().map(|kind| &**kind)
    }

    /// The class whose devices serve an extended resource.
    pub fn class_serving(&self, resource: &str) -> Option<Text> {
        let implicit = resource.strip_prefix(DeviceClass::IMPLICIT_PREFIX);
        implicit.map(Text::from).or_else(|| self.extended.get(resource).cloned())
    }

    /// The devices that can be used from a node, whether or not they are free.
    pub fn devices<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a PoolDevice> {
        let pools = self.pools_of(node).filter(|pool| pool.is_sound);
        pools.flat_map(|pool| &pool.devices).filter(|device| device.reach.includes(node))
    }

    /// The devices that can be used from a node, as a stock with nothing taken. It includes partitions that only other
    /// nodes reach, since those use up the same counters.
    pub fn stock(&self, node: &Node) -> Stock<'_> {
        let mut stock = Stock::default();
        for pool in self.pools_of(node).filter(|pool| pool.is_sound) {
            stock.add(pool, |device| device.reach.includes(node));
        }
        stock
    }

    /// A stock of one device and the partitions in its pool, with nothing taken.
    pub(super) fn stock_around(&self, id: &DeviceId) -> Stock<'_> {
        let mut stock = Stock::default();
        self.pool(id).into_iter().for_each(|pool| stock.add(pool, |device| device.id == *id));
        stock
    }

    /// Whether all the devices of a node are on offer. They are not while a driver is changing a pool.
    pub fn is_complete(&self, node: &Node) -> bool {
        let is_near = |slice: &DeviceSlice| {
            slice.node.as_ref() == Some(&node.name)
                || slice.devices.iter().any(|device| device.reach.includes(node))
        };
        self.pools_of(node).all(|pool| pool.is_sound || !pool.slices.values().any(is_near))
    }

    /// Looks a device up, even if its pool is incomplete and so not on offer.
    pub fn device(&self, id: &DeviceId) -> Option<&PoolDevice> {
        self.pool(id)?.devices.iter().find(|device| device.id.name == id.name)
    }

    pub fn is_on_offer(&self, id: &DeviceId) -> bool {
        self.pool(id).is_some_and(|pool| pool.is_sound)
    }

    /// All ResourceSlices, in the order of their names.
    pub fn slices(&self) -> impl Iterator<Item = (&Text, &DeviceSlice)> {
        self.slices
            .iter()
            .filter_map(|(name, pool)| Some((name, self.pools.get(pool)?.slices.get(name)?)))
    }

    /// Whether some devices can be used from more than one node.
    pub fn has_remote_devices(&self) -> bool {
        self.by_node.contains_key(&None)
    }

    pub fn taints<'a>(&'a self, device: &'a Device) -> impl Iterator<Item = &'a Taint> {
        let rules = self.taint_rules.values().filter(|DeviceTaintRule { pattern, .. }| {
            let DeviceId { driver, pool, name } = &device.id;
            let parts = [(&pattern.driver, driver), (&pattern.pool, pool), (&pattern.name, name)];
            parts.iter().all(|(pattern, own)| pattern.is_empty() || pattern == own)
        });
        device.taints.iter().chain(rules.map(|rule| &rule.taint))
    }

    /// The room that any allocation of a claim takes at least.
    pub fn least(&self, spec: &ClaimSpec) -> Resources {
        let of_request = |alternatives: &Vec<DeviceRequest>| {
            alternatives.iter().map(|one| self.least_of(one)).reduce(|a, b| a.least(&b))
        };
        spec.requests.iter().filter_map(of_request).reduce(|a, b| a.plus(&b)).unwrap_or_default()
    }

    fn least_of(&self, request: &DeviceRequest) -> Resources {
        let count = if request.is_admin { 0 } else { request.count.unwrap_or(1) as u64 };
        let one = match &request.resource {
            Some(name) if !name.starts_with(DeviceClass::IMPLICIT_PREFIX) => {
                Some([(name.clone(), 1)].into_iter().collect())
            }
            _ => self.kinds().filter_map(|kind| kind.room_for(request)).reduce(|a, b| a.least(&b)),
        };
        let whole =
            || [(DeviceClass::resource(&request.class), DeviceClass::WHOLE)].into_iter().collect();
        one.unwrap_or_else(whole).times(count)
    }

    /// What the devices of an allocation count for. A device that no slice lists any more counts as the least that its
    /// request could take.
    pub fn counts(&self, spec: Option<&ClaimSpec>, allocation: &Allocation) -> Counts {
        let each = allocation.held().filter_map(|one| match self.device(&one.device) {
            Some(device) => Some(device.kind.counts(one.share.as_ref())),
            None => {
                let request =
                    DeviceRequest { count: Some(1), ..spec?.request(&one.request)?.clone() };
                let room = self.least_of(&request);
                Some(Counts { charged: room.clone(), room })
            }
        });
        each.reduce(|a, b| a.plus(&b)).unwrap_or_default()
    }

    /// What the devices of a node add up to. All partitions of a counter set are one whole device.
    pub(super) fn allocatable(&self, node: &Node) -> Resources {
        let mut sum = Usage::default();
        for pool in self.pools_of(node).filter(|pool| pool.is_sound) {
            let mut sets = BTreeSet::new();
            for device in
                pool.devices.iter().filter(|one| !one.is_unsupported && one.reach.includes(node))
            {
                let amounts = device.kind.whole.iter().map(|(name, _)| {
                    let amount = match DeviceClass::is_resource(name) {
                        true if device.uses.is_empty() => DeviceClass::WHOLE,
                        true => {
                            DeviceClass::WHOLE
                                * device
                                    .sets
                                    .iter()
                                    .filter(|set| sets.insert((name, set.start)))
                                    .count() as u64
                        }
                        false => device.kind.default_shares(),
                    };
                    (name.clone(), amount)
                });
                sum.add(&amounts.collect());
            }
        }
        sum.resources()
    }

    /// Stores or deletes a DeviceClass, and returns whether that changed anything.
    pub(super) fn put_class(&mut self, name: Text, new: Option<DeviceClass>) -> bool {
        if !crate::put(&mut self.classes, name, new) {
            return false;
        }
        // Of the classes that name one resource, the newest serves it, and then the first by name.
        let mut by_age = Vec::from_iter(self.classes.iter().rev());
        by_age.sort_by_key(|(_, class)| class.created);
        let served = by_age
            .into_iter()
            .filter_map(|(name, class)| Some((class.extended_resource.clone()?, name.clone())));
        self.extended = served.collect();
        Vec::from_iter(self.pools.keys().cloned())
            .into_iter()
            .for_each(|key| self.edit_pool(key, &mut Concerned::default(), |_| {}));
        true
    }

    pub(super) fn put_slice(&mut self, name: &Text, new: Option<DeviceSlice>) -> Concerned {
        let (old, mut concerned) = (self.slices.get(name).cloned(), Concerned::default());
        if old.as_ref().and_then(|key| self.pools.get(key)?.slices.get(name)) == new.as_ref() {
            return concerned;
        }
        let kinds = Vec::from_iter(self.kinds.keys().cloned());
        if let Some(key) = self.slices.remove(name) {
            self.edit_pool(key, &mut concerned, |slices| _ = slices.remove(name));
        }
        if let Some(new) = new {
            let key = (new.driver.clone(), new.pool.clone());
            self.slices.insert(name.clone(), key.clone());
            self.edit_pool(key, &mut concerned, |slices| _ = slices.insert(name.clone(), new));
        }
        Concerned { has_other_kinds: self.kinds.keys().ne(&kinds), ..concerned }
    }

    fn kind_of(&self, device: &Device, weight: u64) -> DeviceKind {
        let selects =
            |class: &DeviceClass| DeviceSelector::all_match(&class.selectors, device) == Ok(true);
        let classes = self.classes.iter().filter(|(_, class)| selects(class));
        let classes = Vec::from_iter(classes.map(|(name, _)| name.clone()));
        let extended = self.extended.iter().filter(|(_, class)| classes.contains(class));
        let own = classes.iter().map(|class| (DeviceClass::resource(class), weight));
        let whole = own.chain(extended.map(|(name, _)| (name.clone(), 1))).collect();
        DeviceKind {
            classes,
            whole,
            capacity: device.is_shareable.then(|| device.capacity.clone()),
        }
    }

    fn edit_pool(
        &mut self,
        key: PoolKey,
        concerned: &mut Concerned,
        edit: impl FnOnce(&mut BTreeMap<Text, DeviceSlice>),
    ) {
        let mut pool = self.pools.remove(&key).unwrap_or_default();
        let before = pool.nodes();
        edit(&mut pool.slices);
        concerned.devices.extend(pool.devices.iter().map(|device| device.id.clone()));
        pool.devices.iter().for_each(|device| self.kinds.tally(&device.kind, false));
        pool.review(|device, weight| {
            let kind = self.kind_of(device, weight);
            let kind = self
                .kinds
                .get_key_value(&kind)
                .map_or_else(|| Arc::new(kind.clone()), |known| known.0.clone());
            self.kinds.tally(&kind, true);
            kind
        });
        concerned.devices.extend(pool.devices.iter().map(|device| device.id.clone()));
        let after = pool.nodes();
        for node in before.difference(&after) {
            if self
                .by_node
                .get_mut(node)
                .is_some_and(|pools| pools.remove(&key) && pools.is_empty())
            {
                self.by_node.remove(node);
            }
        }
        after
            .iter()
            .for_each(|node| _ = self.by_node.entry(node.clone()).or_default().insert(key.clone()));
        self.pools.extend((!pool.slices.is_empty()).then_some((key, pool)));
        concerned.nodes.extend(before.into_iter().chain(after));
    }

    fn pool(&self, id: &DeviceId) -> Option<&Pool> {
        self.pools.get(&(id.driver.clone(), id.pool.clone()))
    }

    fn pools_of<'a>(&'a self, node: &Node) -> impl Iterator<Item = &'a Pool> + use<'a> {
        let [own, remote] = [Some(node.name.clone()), None].map(|node| self.by_node.get(&node));
        let remote = remote
            .into_iter()
            .flatten()
            .filter(move |key| own.is_none_or(|own| !own.contains(*key)));
        own.into_iter().flatten().chain(remote).filter_map(|key| self.pools.get(key))
    }
}
