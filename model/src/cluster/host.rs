//! A node with its pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Caution, Node, Obstacle, Pod, Text, Uid, Usage};

/// A node name with what is known under it.
#[derive(Debug, Default)]
pub struct Host {
    pub node: Option<Node>,
    pub usage: Usage,
    /// The part of that which is not bound yet.
    pub reserved: Usage,
    /// The part of the usage that [never ends](Pod::never_ends).
    pub lasting: Usage,
    /// The part that is of weir's pods which [select nodes](Pod::selected_keys).
    pub selective: Usage,
    pub caution: Caution,
    /// Until then, the node is still starting.
    pub has_been_ready: bool,
    /// In the order of the node's resources. Every round reads it, for every node.
    room: Vec<u64>,
    residents: BTreeMap<Uid, Arc<Pod>>,
    unreadable_residents: usize,
}

impl Host {
    /// The pods that hold room here, bound or not.
    pub fn residents(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.residents.values()
    }

    /// The room left of each resource that it has.
    pub fn room(&self) -> impl Iterator<Item = (&Text, u64)> {
        let names = self.node.iter().flat_map(|node| node.allocatable.iter().map(|(name, _)| name));
        names.zip(self.room.iter().copied())
    }

    pub fn free(&self, resource: &str) -> u64 {
        self.room().find(|(name, _)| *name == resource).map_or(0, |(_, amount)| amount)
    }

    /// What its pods use, and what only its kubelet counts.
    pub fn taken(&self, resource: &str) -> u128 {
        self.usage.get(resource) + u128::from(self.caution.hidden.get(resource))
    }

    /// Whether its room is unknown, because the node or a pod on it could not be decoded.
    pub fn is_unreadable(&self) -> bool {
        self.unreadable_residents > 0 || self.node.as_ref().is_some_and(|node| node.unreadable)
    }

    pub(super) fn measure_room(&mut self) {
        let mut room = std::mem::take(&mut self.room);
        room.clear();
        let allocatable = self.node.iter().flat_map(|node| node.allocatable.iter());
        room.extend(
            allocatable.map(|(name, all)| u128::from(all).saturating_sub(self.taken(name)) as u64),
        );
        self.room = room;
    }

    pub(super) fn count(&mut self, pod: &Arc<Pod>, is_coming: bool) {
        let step = if is_coming { Usage::add } else { Usage::subtract };
        step(&mut self.usage, &pod.shape.requests);
        if pod.node.is_none() {
            step(&mut self.reserved, &pod.shape.requests);
        }
        if pod.never_ends() {
            step(&mut self.lasting, &pod.shape.requests);
        }
        if pod.selected_keys().next().is_some() {
            step(&mut self.selective, &pod.shape.requests);
        }
        let unreadable = usize::from(matches!(pod.shape.obstacle, Some(Obstacle::Unreadable(_))));
        if is_coming {
            self.residents.insert(pod.uid.clone(), pod.clone());
            self.unreadable_residents += unreadable;
        } else {
            self.residents.remove(&pod.uid);
            self.unreadable_residents -= unreadable;
        }
    }
}
