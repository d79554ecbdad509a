//! Some devices with what is taken of them and of their counters. Every judgement of whether there is room
//! on a device is made here.

use model::{DeviceClass, DeviceId, Share};

use super::kind::part;
use super::pool::{Pool, PoolDevice};

#[derive(Default)]
pub struct Stock<'a> {
    pub items: Vec<Item<'a>>,
    /// What is left of the counters of the items' pools, one pool after the other.
    counters: Vec<i128>,
}

pub struct Item<'a> {
    pub device: &'a PoolDevice,
    first_counter: usize,
    /// How many allocations hold the whole device, and how many hold a share of it.
    wholes: u32,
    shares: u32,
    /// What the shares consume of each of the device's capacities, in the order of the capacities.
    consumed: Vec<u128>,
}

impl Item<'_> {
    pub fn is_idle(&self) -> bool {
        self.wholes + self.shares == 0
    }

    /// The least that is left of any capacity, in thousandths of it.
    pub fn free_part(&self) -> u64 {
        let parts =
            self.device.capacity.0.iter().zip(&self.consumed).filter(|(one, _)| one.value > 0);
        let parts = parts.map(|(one, &used)| part(one.value.saturating_sub(used), one.value));
        if self.wholes > 0 { 0 } else { parts.fold(DeviceClass::WHOLE, u64::min) }
    }

    /// Whether two devices have room for the same requests, now and after any further allocations.
    pub fn is_like(&self, other: &Self) -> bool {
        self.device.uses.is_empty()
            && other.device.uses.is_empty()
            && self.device.kind.capacity == other.device.kind.capacity
            && (self.wholes, self.shares, &self.consumed)
                == (other.wholes, other.shares, &other.consumed)
    }

    /// How many more copies of `share` fit into the device's capacities.
    pub fn copies(&self, share: &Share) -> u64 {
        let all = self.device.capacity.0.iter().enumerate().filter_map(|(at, one)| {
            let left = one.value.saturating_sub(self.consumed.get(at).copied().unwrap_or(0));
            left.checked_div(one.part_in(share))
        });
        all.fold(u32::MAX.into(), u128::min) as u64
    }
}

impl<'a> Stock<'a> {
    /// Adds the devices of a pool that `is_wanted` picks, and all that could use up their counters.
    pub(super) fn add(&mut self, pool: &'a Pool, is_wanted: impl Fn(&PoolDevice) -> bool) {
        let first_counter = self.counters.len();
        self.counters.extend(pool.counters.iter().map(|&all| signed(all)));
        self.items.reserve(pool.devices.len());
        let devices = pool.devices.iter().filter(|one| !one.uses.is_empty() || is_wanted(one));
        self.items.extend(devices.map(|device| Item {
            device,
            first_counter,
            wholes: 0,
            shares: 0,
            consumed: Vec::new(),
        }));
    }

    pub fn find(&self, device: &DeviceId) -> Option<usize> {
        self.items.iter().position(|item| item.device.id == *device)
    }

    /// Adds or removes one allocation of a device. A device consumes its counters once, however many shares it has.
    pub fn count(&mut self, at: usize, share: Option<&Share>, is_coming: bool) {
        let item = &mut self.items[at];
        let (was_idle, step) = (item.is_idle(), if is_coming { 1 } else { -1 });
        let results = if share.is_some() { &mut item.shares } else { &mut item.wholes };
        *results = results.saturating_add_signed(step);
        if let Some(share) = share {
            item.consumed.resize(item.device.capacity.0.len(), 0);
            for (used, one) in item.consumed.iter_mut().zip(&item.device.capacity.0) {
                *used = used.saturating_add_signed(i128::from(step) * signed(one.part_in(share)));
            }
        }
        for &(counter, amount) in item.device.uses.iter().filter(|_| was_idle != item.is_idle()) {
            self.counters[item.first_counter + counter] -= i128::from(step) * signed(amount);
        }
    }

    /// Whether a device has room for one more allocation: `share`, or the whole device if that is `None`.
    pub fn has_room(&self, at: usize, share: Option<&Share>) -> bool {
        let item = &self.items[at];
        let has_capacity = match share {
            Some(share) => item.wholes == 0 && item.copies(share) > 0,
            None => item.is_idle(),
        };
        has_capacity && self.has_counters(at)
    }

    pub fn has_counters(&self, at: usize) -> bool {
        let item = &self.items[at];
        !item.is_idle() || self.counters_of(item).all(|(left, amount)| left >= signed(amount))
    }

    /// Whether allocations take more of a device or of its counters than there is.
    pub fn is_overdrawn(&self, at: usize) -> bool {
        let item = &self.items[at];
        (item.wholes > 0 && item.wholes + item.shares > 1)
            || item
                .device
                .capacity
                .0
                .iter()
                .zip(&item.consumed)
                .any(|(one, &used)| used > one.value)
            || self.counters_of(item).any(|(left, _)| left < 0)
    }

    /// The weight of the idle partitions that would no longer fit beside this one.
    pub fn displaced(&self, at: usize) -> u64 {
        let own = &self.items[at];
        let is_displaced = |&(other_at, other): &(usize, &Item<'_>)| {
            let used = |counter| {
                own.device.uses.iter().find(|one| one.0 == counter).map_or(0, |one| one.1)
            };
            other.first_counter == own.first_counter
                && other.device.sets.iter().any(|set| own.device.sets.contains(set))
                && self.has_room(other_at, None)
                && other.device.uses.iter().any(|&(counter, amount)| {
                    self.counters[own.first_counter + counter]
                        < signed(amount) + signed(used(counter))
                })
        };
        let others = self
            .items
            .iter()
            .enumerate()
            .take_while(|_| own.is_idle() && !own.device.uses.is_empty());
        others.filter(is_displaced).map(|(_, other)| other.device.weight).sum()
    }

    /// What is left of each of a device's counters, and what it uses of that.
    fn counters_of(&self, item: &Item<'_>) -> impl Iterator<Item = (i128, u128)> {
        let uses = item.device.uses.iter();
        uses.map(|&(counter, amount)| (self.counters[item.first_counter + counter], amount))
    }
}

/// An amount as a signed number, capped so far below the limit that no sum of amounts overflows.
fn signed(amount: u128) -> i128 {
    amount.min(1 << 100) as i128
}
