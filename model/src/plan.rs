//! What one round of planning decided.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Class, Pod, Reason, Text, VolumeChoice};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// In an order in which each is valid after those before it.
    pub placements: Vec<Placement>,
    /// Why the remaining pods of each class wait.
    pub waiting: BTreeMap<Class, Reason>,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub pod: Arc<Pod>,
    pub node: Text,
    pub volumes: Vec<VolumeChoice>,
}

/// What a plan took to make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub solves: u64,
    /// The arcs of the largest network.
    pub arcs: usize,
    /// Placements that followed a flow, as against those of the greedy finish.
    pub steered: usize,
}
