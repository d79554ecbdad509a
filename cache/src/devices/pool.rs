//! A pool: the slices that a driver publishes under one name, and the devices that they add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, Range};
use std::sync::Arc;

use model::{Device, DeviceClass, DeviceSlice, Text};

use super::kind::{DeviceKind, mean, part};

#[derive(Clone, Debug, Default)]
pub(super) struct Pool {
    pub slices: BTreeMap<Text, DeviceSlice>,
    /// The devices of the pool's newest generation.
    pub devices: Vec<PoolDevice>,
    /// The values of the counters of all the pool's counter sets, one set after the other.
    pub counters: Vec<u128>,
    /// Whether the newest generation has all its slices, repeats no name and uses no unknown counter. Only then are the
    /// pool's devices on offer.
    pub is_sound: bool,
}

#[derive(Clone, Debug)]
pub struct PoolDevice {
    device: Arc<Device>,
    pub kind: Arc<DeviceKind>,
    /// The device's size in thousandths of a whole device. For a partition, its mean part of the counters.
    pub weight: u64,
    /// The counters that the device consumes: each one's index in the pool's counters, and the amount.
    pub(super) uses: Vec<(usize, u128)>,
    /// The index ranges, in the pool's counters, of the counter sets that the device consumes from.
    pub(super) sets: Vec<Range<usize>>,
}

impl Deref for PoolDevice {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

impl Pool {
    /// Derives the pool's devices, counters and soundness from its slices. `kind_of` is given a device and its weight.
    pub fn review(&mut self, mut kind_of: impl FnMut(&Device, u64) -> Arc<DeviceKind>) {
        let generation = self.slices.values().map(|slice| slice.generation).max();
        let newest = Vec::from_iter(
            self.slices.values().filter(|slice| Some(slice.generation) == generation),
        );
        let mut is_sound = newest.iter().all(|slice| slice.slice_count == newest.len());
        let (mut sets, mut counters) = (BTreeMap::new(), Vec::new());
        for (name, set) in newest.iter().flat_map(|slice| &slice.counter_sets) {
            is_sound &= sets.insert(name, (counters.len(), set)).is_none();
            counters.extend(set.values());
        }
        let (mut names, mut devices) = (BTreeSet::new(), Vec::new());
        for device in newest.iter().flat_map(|slice| &slice.devices) {
            is_sound &= names.insert(&device.id.name);
            let (mut uses, mut places, mut weight) = (Vec::new(), Vec::new(), 0);
            for (name, used) in &device.counters {
                let known =
                    sets.get(name).filter(|(_, set)| used.keys().all(|one| set.contains_key(one)));
                is_sound &= known.is_some();
                let Some(&(first, set)) = known else { continue };
                let amounts = || set.keys().map(|name| used.get(name).copied().unwrap_or(0));
                uses.extend((first..).zip(amounts()).filter(|&(_, amount)| amount > 0));
                places.push(first..first + set.len());
                weight += mean(amounts().zip(set.values()).map(|(amount, &all)| part(amount, all)));
            }
            let weight = if uses.is_empty() { DeviceClass::WHOLE } else { weight.max(1) };
            let (device, kind) = (device.clone(), kind_of(device, weight));
            devices.push(PoolDevice { device, kind, weight, uses, sets: places });
        }
        (self.devices, self.counters, self.is_sound) = (devices, counters, is_sound);
    }

    /// The nodes that its slices name. `None` stands for a slice that names no one node.
    pub fn nodes(&self) -> BTreeSet<Option<Text>> {
        let with_devices =
            self.slices.values().filter(|one| one.node.is_some() || !one.devices.is_empty());
        with_devices.map(|slice| slice.node.clone()).collect()
    }
}
