//! Classes: the waiting pods that may go to the same places, whatever their queue and gang.

use std::cell::Cell;
use std::cmp::Ordering;
use std::rc::Rc;

use cache::{DeviceNeed, SubjectId};
use model::{Advice, Shape, Strategy, TopologyConstraint};

use super::filter::NodeFilter;
use crate::index::nodes::UNOFFERED;
use crate::index::queues::QueueId;
use crate::index::room::{Need, covers};
use crate::rules::inter_pod::Terms;
use crate::rules::inter_pod::counter::Counter;
use crate::rules::volumes::Claims;
use crate::timeline::End;

/// A pod that asks for a place, as far as the answer depends on it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate<'a> {
    pub class: &'a Class<'a>,
    pub queue: QueueId,
    pub is_in_gang: bool,
    pub ends: End,
    /// The pod's topology constraint. It shares a domain with the members of its gang that have the same one.
    pub topology: Option<&'a TopologyConstraint>,
    /// The index of the candidate's pod set in the round, or of its class in a batch.
    pub set: usize,
}

pub struct Class<'a> {
    pub id: usize,
    pub priority: i32,
    pub strategy: Strategy,
    pub shape: &'a Shape,
    pub advice: Option<&'a Advice>,
    /// What one pod requests, by column, in the order of the shape's requests.
    pub needs: Vec<Need>,
    /// A pod's part of the largest node, summed over the resources, in millionths.
    pub size: u64,
    pub filter: Rc<NodeFilter<'a>>,
    pub terms: Terms,
    /// The subjects that count the class's pods.
    pub subjects: Vec<SubjectId>,
    pub claims: Claims<'a>,
    /// Whether volumes have kept the class off a node that had the room.
    pub has_volume_objection: Cell<bool>,
    pub devices: &'a [DeviceNeed],
    /// Whether devices have kept the class off a node that had the room.
    pub has_device_objection: Cell<bool>,
    /// The class has resource claims, and any devices of their DeviceClasses will do, in the number that it requests.
    pub is_flexible: bool,
    pub has_alternatives: bool,
}

impl Class<'_> {
    /// Whether only resources and node rules decide where the class fits, and no rule of another pod counts it.
    pub fn is_plain(&self) -> bool {
        self.terms.is_empty()
            && self.subjects.is_empty()
            && self.claims.mounts.is_empty()
            && self.devices.is_empty()
            && self.advice.is_none()
    }

    /// Whether the class's claims ask more of devices than that they be of some DeviceClass.
    pub fn is_picky(&self) -> bool {
        !self.devices.is_empty() && !self.is_flexible
    }

    /// Whether the class can prefer one of two nodes that have the same room and profile.
    pub fn has_preferences(&self) -> bool {
        !self.terms.preferred.is_empty() || self.advice.is_some() || self.has_alternatives
    }

    pub fn counts_in(&self, counter: &Counter) -> bool {
        counter.subject.is_some_and(|subject| self.subjects.contains(&subject))
    }

    pub fn need(&self, column: usize) -> u64 {
        self.needs.iter().find(|need| need.0 == column).map_or(0, |need| need.1)
    }

    pub fn fits(&self, free: &[u64]) -> bool {
        covers(free, &self.needs)
    }

    /// How many pods some free room holds, which is given by column.
    pub fn copies(&self, free: impl Fn(usize) -> u64) -> u64 {
        self.needs
            .iter()
            .map(|&(column, amount)| free(column) / amount)
            .fold(u32::MAX.into(), u64::min)
    }

    /// The column of the resource under most pressure among those that the class needs.
    pub fn scarcest(&self, pressures: &[f64]) -> usize {
        let columns = self.needs.iter().map(|need| need.0);
        columns.max_by(|&a, &b| pressures[a].total_cmp(&pressures[b])).unwrap_or(UNOFFERED)
    }
}

impl PartialEq for Class<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Class<'_> {}

impl Ord for Class<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id.cmp(&other.id)
    }
}

impl PartialOrd for Class<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
