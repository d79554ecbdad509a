//! How many pods of one subject each domain has. It takes memory only for the domains that have any.

use std::cell::Cell;
use std::cmp::Ordering;
use std::sync::Arc;

use cache::SubjectId;
use index_vec::IndexVec;
use model::NodeId;
use rustc_hash::FxHashMap;

use super::topology::{DomainId, Topology};
use crate::timeline::{NOW, Sign, Stage, Stages, Timeline};

index_vec::define_index_type! {
    pub struct CounterId = u32;
}

pub type Counters = IndexVec<CounterId, Counter>;

pub struct Counter {
    /// The pods that are counted. `None` if the cache has no such subject, so that every count is zero.
    pub subject: Option<SubjectId>,
    pub topology: Arc<Topology>,
    counts: FxHashMap<DomainId, Timeline<i32>>,
    total: Timeline<i32>,
    /// The least count and how many domains have it, in the stages for which that has been asked.
    least: Timeline<Cell<Option<(i32, u32)>>>,
}

impl Counter {
    pub fn new(
        subject: Option<SubjectId>,
        topology: Arc<Topology>,
        per_node: impl Iterator<Item = (NodeId, u32)>,
    ) -> Self {
        let (counts, total, least) = Default::default();
        let mut counter = Self { subject, topology, counts, total, least };
        for (node, pods) in per_node {
            if let Some(domain) = counter.topology.domain(node) {
                let counts = counter.counts.entry(domain).or_default();
                counts.iter_mut().chain(&mut counter.total).for_each(|count| *count += pods as i32);
            }
        }
        counter
    }

    /// The count in a node's domain. `None` if it is in none.
    pub fn at(&self, node: NodeId, stage: Stage) -> Option<i32> {
        self.topology.domain(node).map(|domain| self.within(domain, stage))
    }

    pub fn within(&self, domain: DomainId, stage: Stage) -> i32 {
        self.counts.get(&domain).map_or(0, |counts| counts[stage])
    }

    pub fn total(&self, stage: Stage) -> i32 {
        self.total[stage]
    }

    pub fn least(&self, stage: Stage) -> i32 {
        if self.counts.len() < self.topology.size() {
            return 0;
        }
        let (least, domains) = self.least[stage].get().unwrap_or_else(|| {
            let counts = || self.counts.values().map(|counts| counts[stage]);
            let least = counts().min().unwrap_or(0);
            (least, counts().filter(|&count| count == least).count() as u32)
        });
        self.least[stage].set(Some((least, domains)));
        least
    }

    /// Whether two counters now have the same counts over the same domains.
    pub fn is_twin(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.topology, &other.topology)
            && self.total[NOW] == other.total[NOW]
            && self.counts.iter().all(|(&domain, counts)| counts[NOW] == other.within(domain, NOW))
    }

    pub fn count(&mut self, node: NodeId, stages: Stages, sign: Sign) {
        let Some(domain) = self.topology.domain(node) else { return };
        let (counts, change) = (self.counts.entry(domain).or_default(), sign.of(1) as i32);
        for stage in stages {
            let (old, new) = (counts[stage], counts[stage] + change);
            counts[stage] = new;
            self.total[stage] += change;
            let least = self.least[stage].get_mut();
            *least = least.and_then(|(least, domains)| match new.cmp(&least) {
                Ordering::Less => Some((new, 1)),
                Ordering::Equal => Some((least, domains + 1)),
                Ordering::Greater if old > least => Some((least, domains)),
                Ordering::Greater => (domains > 1).then(|| (least, domains - 1)),
            });
        }
        if *counts == Timeline::<i32>::default() {
            self.counts.remove(&domain);
            self.least = Default::default();
        }
    }
}
