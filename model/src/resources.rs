//! Amounts of resources, as integers: thousandths for cpu and for the devices of a class, whole units for all else.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{DeviceClass, Text};

/// What a pod asks for or a node offers. An absent resource is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources(Box<[(Text, u64)]>);

impl Resources {
    /// The slot that each pod takes on its node.
    pub const PODS: &str = "pods";

    /// The most that a node can offer. Requests saturate above it, so one that overflowed never fits.
    pub const MOST: u64 = i64::MAX as u64;

    pub fn get(&self, name: &str) -> u64 {
        self.0.iter().find(|(other, _)| other == name).map_or(0, |&(_, amount)| amount)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Subtracts other amounts, stopping at zero.
    pub fn minus(&self, other: &Self) -> Self {
        self.iter().map(|(name, own)| (name.clone(), own.saturating_sub(other.get(name)))).collect()
    }

    pub fn plus(&self, other: &Self) -> Self {
        let sum = |name: &Text| (name.clone(), self.get(name).saturating_add(other.get(name)));
        self.iter().chain(other.iter()).map(|(name, _)| sum(name)).collect()
    }

    pub fn times(&self, factor: u64) -> Self {
        self.iter().map(|(name, own)| (name.clone(), own.saturating_mul(factor))).collect()
    }

    /// The lesser amount of each resource.
    pub fn least(&self, other: &Self) -> Self {
        self.iter().map(|(name, own)| (name.clone(), own.min(other.get(name)))).collect()
    }

    /// The amount that stands for one of a resource, as Kubernetes counts it.
    pub fn unit(name: &str) -> u64 {
        if name == "cpu" || DeviceClass::is_resource(name) { 1000 } else { 1 }
    }

    /// The amounts above zero, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, u64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    /// Whether a resource is an extended one, such as a device, and not one that every node has.
    pub fn is_extended(name: &str) -> bool {
        name.contains('/')
    }
}

impl<N: Into<Text>> FromIterator<(N, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (N, u64)>>(amounts: I) -> Self {
        let mut all =
            Vec::from_iter(amounts.into_iter().map(|(name, amount)| (name.into(), amount)));
        // Of several amounts of one resource, the last counts.
        all.reverse();
        all.sort_by(|(name, _), (other, _)| Text::cmp(name, other));
        all.dedup_by(|(name, _), (other, _)| name == other);
        all.retain(|&(_, amount)| amount > 0);
        Self(all.into())
    }
}

/// Prints as `2 cpu, 4Gi memory`, without the one `pods` that every pod requests.
impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amounts =
            self.iter().filter(|&(name, amount)| (name.as_str(), amount) != (Self::PODS, 1));
        f.write_str(
            &amounts
                .map(|(name, amount)| format!("{} {name}", Amount(name, amount)))
                .collect::<Vec<_>>()
                .join(", "),
        )
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// A sum of requests, wide enough that taking one out again is always exact.
#[derive(Clone, Debug, Default)]
pub struct Usage(Vec<(Text, u128)>);

impl Usage {
    pub const NONE: Self = Self(Vec::new());

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The sums, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, u128)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    /// Amounts beyond 64 bits saturate.
    pub fn resources(&self) -> Resources {
        self.iter().map(|(name, sum)| (name.clone(), sum.try_into().unwrap_or(u64::MAX))).collect()
    }

    pub fn get(&self, name: &str) -> u128 {
        self.0.iter().find(|(other, _)| other == name).map_or(0, |&(_, amount)| amount)
    }

    pub fn add(&mut self, requests: &Resources) {
        self.add_times(requests, 1);
    }

    pub fn add_times(&mut self, requests: &Resources, times: u64) {
        let amounts = requests.iter().filter(|_| times > 0);
        self.add_each(amounts.map(|(name, amount)| (name, u128::from(amount) * u128::from(times))));
    }

    pub fn absorb(&mut self, other: &Self) {
        self.add_each(other.iter());
    }

    fn add_each<'a>(&mut self, amounts: impl Iterator<Item = (&'a Text, u128)>) {
        for (name, amount) in amounts {
            match self.0.iter_mut().find(|(other, _)| other == name) {
                Some((_, sum)) => *sum += amount,
                None => self.0.push((name.clone(), amount)),
            }
        }
    }

    /// Takes out requests that were added before.
    pub fn subtract(&mut self, requests: &Resources) {
        self.0.retain_mut(|(name, sum)| {
            *sum = sum.saturating_sub(requests.get(name).into());
            *sum > 0
        });
    }
}

/// An amount of a resource, which prints as a quantity. Bytes are rounded up to a tenth of their unit.
pub struct Amount<'a>(pub &'a str, pub u64);

impl fmt::Display for Amount<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(resource, amount) = *self;
        let is_bytes = matches!(resource, "memory" | "ephemeral-storage")
            || resource.starts_with("hugepages-");
        let units = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
        match units.into_iter().find(|(bits, _)| is_bytes && amount >> bits > 0) {
            Some((bits, unit)) => {
                let tenths = (u128::from(amount) * 10).div_ceil(1 << bits);
                write!(f, "{}{unit}", tenths as f64 / 10.0)
            }
            None if Resources::unit(resource) == 1 => write!(f, "{amount}"),
            None if amount % 1000 == 0 => write!(f, "{}", amount / 1000),
            None if resource != "cpu" => write!(f, "{}", amount as f64 / 1000.0),
            None => write!(f, "{amount}m"),
        }
    }
}

/// Thousandths of anything, which print as a quantity without rounding.
pub struct ExactQuantity(pub u128);

impl fmt::Display for ExactQuantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki"), (0, "")];
        match units.into_iter().find(|(bits, _)| self.0.is_multiple_of(1000 << bits)) {
            Some((bits, unit)) if self.0 > 0 => write!(f, "{}{unit}", (self.0 / 1000) >> bits),
            Some(_) => write!(f, "0"),
            None => write!(f, "{}m", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_sorted_by_name_and_the_last_of_a_name_counts() {
        let amounts = [("pods", 1), ("cpu", 1), ("memory", 5), ("cpu", 2), ("memory", 0)];
        let resources = Resources::from_iter(amounts);
        let kept = Vec::from_iter(resources.iter().map(|(name, amount)| (name.as_str(), amount)));
        assert_eq!(kept, [("cpu", 2), ("pods", 1)]);
    }
}
