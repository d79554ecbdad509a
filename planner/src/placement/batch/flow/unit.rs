//! The unit in which classes flow, and how many units a pool holds.

use crate::placement::batch::demand::Batch;

use crate::placement::batch::pools::Pool;

/// A pod is at most this many units of flow, which leaves costs their precision.
const MOST_UNITS_PER_POD: u64 = 1024;

/// One unit of flow: an amount of one resource.
pub struct Unit {
    resource: usize,
    pub amount: u64,
    /// Every request is a whole number of units.
    exact: bool,
}

impl Unit {
    pub fn new(
        resource: usize,
        classes: impl Iterator<Item = usize>,
        batch: &Batch<'_, '_>,
    ) -> Self {
        let needs = classes.map(|class| batch.class(class).need(resource));
        let (divisor, largest) = needs.fold((0, 1), |(a, b), need| (gcd(a, need), need.max(b)));
        let amount = divisor.max(largest.div_ceil(MOST_UNITS_PER_POD));
        Self { resource, amount, exact: amount == divisor }
    }

    pub fn per_pod(&self, batch: &Batch<'_, '_>, class: usize) -> u64 {
        (batch.class(class).need(self.resource) / self.amount).max(1)
    }

    /// The most units that a pool's nodes could give to these classes. Each other resource caps it
    /// too, through the class that needs the least of it for a unit. For one size this is exact.
    pub fn capacity(&self, batch: &Batch<'_, '_>, pool: &Pool, classes: &[usize]) -> u64 {
        let needs = |class, other| {
            let demand = batch.class(class);
            (u128::from(demand.need(self.resource)), u128::from(demand.need(other)))
        };
        let thriftiest = |other| {
            let ratios = classes.iter().map(|&class| needs(class, other));
            ratios.max_by(|a, b| (a.0 * b.1).cmp(&(b.0 * a.1))).filter(|ratio| ratio.1 > 0)
        };
        let ratios: Vec<_> = (0..pool.total.len()).map(thriftiest).collect();
        let units = pool.kinds.iter().map(|&(node, count)| {
            let limits = batch.free(node).iter().zip(&ratios);
            let limits = limits.filter_map(|(&free, ratio)| {
                ratio.map(|(unit, other)| u128::from(free) * unit / other)
            });
            let (usable, amount) = (limits.min().unwrap_or(0), u128::from(self.amount));
            u128::from(count) * if self.exact { usable / amount } else { usable.div_ceil(amount) }
        });
        units.sum::<u128>().min(1 << 48) as u64
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
