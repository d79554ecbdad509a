//! Amounts of resources, as integers: millicores for cpu, whole units for all else.

use std::collections::BTreeMap;

use crate::Text;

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
        let sorted: BTreeMap<Text, u64> =
            amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect();
        Self(sorted.into_iter().filter(|&(_, amount)| amount > 0).collect())
    }
}

/// A sum of requests, wide enough that taking one out again is always exact.
#[derive(Clone, Debug, Default)]
pub struct Usage(Vec<(Text, u128)>);

impl Usage {
    pub fn get(&self, name: &str) -> u128 {
        self.0.iter().find(|(other, _)| other == name).map_or(0, |&(_, amount)| amount)
    }

    pub fn add(&mut self, requests: &Resources) {
        for (name, amount) in requests.iter() {
            match self.0.iter_mut().find(|(other, _)| other == name) {
                Some((_, sum)) => *sum += u128::from(amount),
                None => self.0.push((name.clone(), amount.into())),
            }
        }
    }

    /// Takes out requests that were added before.
    pub fn subtract(&mut self, requests: &Resources) {
        self.0.retain_mut(|(name, sum)| {
            *sum -= u128::from(requests.get(name));
            *sum > 0
        });
    }
}
