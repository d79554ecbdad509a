//! Where an unbound claim can get a volume: among those that exist, or from a provisioner.

use std::collections::BTreeMap;

use cache::Storage;
use model::{Capacity, Cause, Claim, Node, Operator, Selector, Text, Traits, Volume};

use super::reach;

type Named<'a> = (&'a Text, &'a Volume);

pub struct Stock<'a> {
    storage: &'a Storage,
    /// The available volumes by storage class, the smallest first.
    available: BTreeMap<&'a Text, ByNode<'a, Named<'a>>>,

    /// The published capacities by storage class.
    capacities: BTreeMap<&'a Text, ByNode<'a, &'a Capacity>>,
}

impl<'a> Stock<'a> {
    pub fn new(storage: &'a Storage) -> Self {
        let mut stock = Self { storage, available: BTreeMap::new(), capacities: BTreeMap::new() };
        for named @ (_, volume) in storage.available() {
            stock
                .available
                .entry(&volume.offers.class)
                .or_default()
                .add(volume.nodes.as_deref(), named);
        }
        for capacity in storage.capacities.values() {
            let of_class = stock.capacities.entry(&capacity.class).or_default();
            of_class.add(Some(std::slice::from_ref(&capacity.nodes)), capacity);
        }
        stock
    }

    /// The volume that someone has set aside for a claim.
    pub fn meant_for(&self, key: &Text, claim: &Claim) -> Option<&'a Text> {
        let mut volumes = self.storage.prebound(key);
        let is_it = |volume: &Volume| {
            volume.is_meant_for(key, claim) && serves(&volume.offers, &claim.wants)
        };
        volumes.find(|(_, volume)| is_it(volume)).map(|(name, _)| name)
    }

    /// The smallest available volume that suits a claim on a node.
    pub fn smallest(
        &self,
        claim: &Claim,
        node: &Node,
        is_free: impl Fn(&Text) -> bool,
    ) -> Option<&'a Text> {
        let suits = |&&(name, volume): &&Named<'a>| {
            serves(&volume.offers, &claim.wants)
                && claim
                    .wants
                    .access_modes
                    .iter()
                    .all(|mode| volume.offers.access_modes.contains(mode))
                && is_free(name)
                && claim.selector.matches(&volume.labels)
                && reach::reaches(volume, node)
        };
        let lists = self.available.get(&claim.wants.class)?.near(node);
        let firsts = lists.filter_map(|volumes| volumes.iter().find(suits));
        firsts.min_by_key(|(_, volume)| volume.offers.bytes).map(|&(name, _)| name)
    }

    /// Whether a claim's class can make a volume for a node. As in kube-scheduler, a published
    /// capacity bounds each volume and is not used up: only the driver knows what one takes from it.
    pub fn provisions(&self, claim: &Claim, node: &Node) -> Result<(), Cause> {
        let class = self.storage.classes.get(&claim.wants.class);
        let class = class.filter(|class| reach::is_selected(&class.nodes, node));
        let driver = class.and_then(|class| class.provisioner.as_ref()).ok_or(Cause::NoVolume)?;
        if self.storage.drivers.get(driver).is_none_or(|driver| !driver.publishes_capacity) {
            return Ok(());
        }
        let lists =
            self.capacities.get(&claim.wants.class).into_iter().flat_map(|all| all.near(node));
        let covers = |capacity: &&Capacity| {
            capacity.bytes >= claim.wants.bytes && capacity.nodes.matches(&node.labels)
        };
        if lists.flatten().any(covers) { Ok(()) } else { Err(Cause::StorageCapacity) }
    }
}

fn serves(offers: &Traits, wants: &Traits) -> bool {
    offers.bytes >= wants.bytes
        && (&offers.class, &offers.attributes_class) == (&wants.class, &wants.attributes_class)
        && offers.is_block == wants.is_block
}

/// Things that select nodes, filed under a label that they require. With a local volume on each of
/// 5,000 nodes, a node then looks at its own alone.
struct ByNode<'a, T> {
    by_label: BTreeMap<&'a Text, BTreeMap<&'a Text, Vec<T>>>,
    others: Vec<T>,
}

impl<T> Default for ByNode<'_, T> {
    fn default() -> Self {
        Self { by_label: BTreeMap::new(), others: Vec::new() }
    }
}

impl<'a, T: Copy> ByNode<'a, T> {
    fn add(&mut self, selectors: Option<&'a [Selector]>, item: T) {
        let Some(selectors) = selectors else { return self.others.push(item) };
        for Selector(requirements) in selectors {
            match requirements.iter().find(|requirement| requirement.operator == Operator::In) {
                Some(required) => {
                    let by_value = self.by_label.entry(&required.key).or_default();
                    required
                        .values
                        .iter()
                        .for_each(|value| by_value.entry(value).or_default().push(item));
                }
                None => self.others.push(item),
            }
        }
    }

    /// The lists that together hold every item that may select a node. Each is in the order of insertion.
    fn near(&self, node: &Node) -> impl Iterator<Item = &Vec<T>> {
        let filed =
            self.by_label.iter().filter_map(|(key, by_value)| by_value.get(node.labels.get(key)?));
        filed.chain([&self.others])
    }
}
