//! Devices as resources: what one counts for in quotas and in the room of its node.

use model::{Capacities, DeviceClass, DeviceRequest, Resources, Share, Text};

const WHOLE: u64 = DeviceClass::WHOLE;

/// Devices that count alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceKind {
    /// The DeviceClasses that select such a device, in order. It counts for each of them.
    pub classes: Vec<Text>,
    /// What one such device counts for when taken entirely: its part of a whole device under each class, and one of
    /// each extended resource that those classes serve.
    pub whole: Resources,
    /// The capacities of a shareable device. `None` if the device cannot be shared.
    pub capacity: Option<Capacities>,
}

/// What some devices count for.
#[derive(Default)]
pub struct Counts {
    pub charged: Resources,
    /// What the devices take of their node's room. It is at most `charged`, and small enough that the shares of a
    /// device never add up to more than the device.
    pub room: Resources,
}

impl Counts {
    pub fn plus(&self, other: &Self) -> Self {
        Self { charged: self.charged.plus(&other.charged), room: self.room.plus(&other.room) }
    }
}

impl DeviceKind {
    pub fn is_of(&self, class: &Text) -> bool {
        self.classes.contains(class)
    }

    /// A share is charged for its largest part of any capacity, and takes the room of its mean part.
    /// An extended resource has no fractions, so a share is charged one of it.
    pub fn counts(&self, share: Option<&Share>) -> Counts {
        let Some((share, Capacities(all))) = share.zip(self.capacity.as_ref()) else {
            return Counts { charged: self.whole.clone(), room: self.whole.clone() };
        };
        let parts = || all.iter().map(|one| part(one.part_in(share), one.value));
        let (most, mean) = (parts().max().unwrap_or(0), mean(parts()));
        let scaled = |part: u64, least: u64| {
            let amounts = self.whole.iter();
            amounts.map(|(name, all)| (name.clone(), (all * part / WHOLE).max(least))).collect()
        };
        Counts { charged: scaled(most, 1), room: scaled(mean, 0) }
    }

    /// The room that a device of this kind would take for a request. `None` if it cannot serve the request.
    pub(super) fn room_for(&self, request: &DeviceRequest) -> Option<Resources> {
        self.is_of(&request.class).then_some(())?;
        match &self.capacity {
            Some(capacity) => Some(self.counts(Some(&capacity.share(request)?)).room),
            None => Some(self.whole.clone()),
        }
    }

    /// How many requests that name no capacity a device of this kind can serve, up to a thousand.
    pub(super) fn default_shares(&self) -> u64 {
        let Some(Capacities(all)) = &self.capacity else { return 1 };
        let fitting =
            all.iter().filter_map(|one| one.value.checked_div(one.default.unwrap_or(one.value)));
        fitting.fold(WHOLE.into(), u128::min).max(1) as u64
    }
}

/// The fraction `amount / all`, in thousandths and rounded down.
pub(super) fn part(amount: u128, all: u128) -> u64 {
    amount.min(all).saturating_mul(WHOLE.into()).checked_div(all).unwrap_or(0) as u64
}

pub(super) fn mean(parts: impl ExactSizeIterator<Item = u64>) -> u64 {
    let count = parts.len().max(1) as u64;
    parts.sum::<u64>() / count
}
