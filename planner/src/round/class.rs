//! A round's classes of pods.

use std::sync::Arc;

use model::{Class, Cohort, Pod};

use super::UNOFFERED;
use super::counters::Couplings;
use crate::rules::volumes::Claims;

/// The waiting pods that may go to the same places, whatever their queue and gang. In a round,
/// *class* means one of these.
pub struct Demand<'a> {
    /// That of one of its pods.
    pub key: &'a Class,
    pub count: u64,
    /// How many of them the flow steers.
    pub sketched: u64,
    pub(super) cohorts: Vec<&'a Cohort>,
    /// Resource and amount, in the order of the shape's requests.
    pub needs: Vec<(usize, u64)>,
    /// What placing one pod gains: half for being a pod, half for its size.
    pub worth: u64,
    pub couplings: Couplings,
    pub claims: Claims<'a>,
    pub(super) node_rules: usize,
}

impl Demand<'_> {
    /// Those that the flow steers, roughly the oldest first.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.cohorts.iter().flat_map(|cohort| cohort.pods())
    }

    /// Whether only resources and node rules decide where it fits.
    pub fn is_plain(&self) -> bool {
        self.couplings.is_empty() && self.claims.mounts.is_empty() && self.key.advice.is_none()
    }

    /// Whether it can prefer one node of a pool to another.
    pub fn has_tastes(&self) -> bool {
        !self.couplings.leanings.is_empty() || self.key.advice.is_some()
    }

    pub fn need(&self, resource: usize) -> u64 {
        self.needs.iter().find(|need| need.0 == resource).map_or(0, |need| need.1)
    }

    pub fn fits(&self, free: &[u64]) -> bool {
        self.needs.iter().all(|&(resource, amount)| amount <= free[resource])
    }

    /// How many pods some free room holds.
    pub fn copies(&self, free: &[u64]) -> u64 {
        let copies = self.needs.iter().map(|&(resource, amount)| free[resource] / amount);
        copies.fold(u32::MAX.into(), u64::min)
    }

    /// The resource under most pressure among those that it needs.
    pub fn scarcest(&self, pressures: &[f64]) -> usize {
        let resources = self.needs.iter().map(|need| need.0);
        resources.max_by(|&a, &b| pressures[a].total_cmp(&pressures[b])).unwrap_or(UNOFFERED)
    }
}
