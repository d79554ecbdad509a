//! The rules between pods. Each comes down to counting some pods in each domain of some topology.
//!
//! A rule asks for the counters that it reads. A placed pod then counts in every counter whose subject
//! covers it, so the rules hold among the pods of one round just as against those already running.

pub mod affinity;
pub mod counter;
pub mod disks;
pub mod host_ports;
pub mod spread;
pub mod topology;

use affinity::RequiredAffinity;
use cache::{AffinityCounts, Subject, SubjectId};
use counter::{CounterId, Counters};
use model::{Cause, NodeId, PodConstraint, Shape};
use spread::Skew;
use topology::Division;

use crate::timeline::Stage;

/// What ties a pod to other pods.
#[derive(Default)]
pub struct Terms {
    /// Counters that must be zero in the pod's domain.
    pub apart: Vec<(CounterId, Cause)>,
    pub near: Option<RequiredAffinity>,
    pub skews: Vec<Skew>,
    pub preferred: Vec<Preference>,
}

/// So many points of penalty for each pod counted in the domain.
#[derive(Clone, Copy)]
pub struct Preference {
    pub counter: CounterId,
    /// Negative for pods that attract.
    pub points: i64,
    /// The penalty of a node outside every domain.
    pub outside: i64,
}

/// A pod as the rules between pods see it.
pub struct Described<'a> {
    pub shape: &'a Shape,
    /// The subjects that would count it.
    pub subjects: &'a [SubjectId],
    /// The constraints of other pods that select it.
    pub selected_by: &'a [(&'a PodConstraint, SubjectId)],
}

/// Where the rules ask for their counters.
pub struct Registry<'a> {
    pub counts: &'a AffinityCounts,
    pub counter: &'a mut dyn FnMut(Option<SubjectId>, Division) -> CounterId,
}

impl Registry<'_> {
    /// The counter of a subject over a division, and whether the pod itself would count in it.
    fn counter_of(
        &mut self,
        pod: &Described<'_>,
        subject: Subject,
        division: Division,
    ) -> (CounterId, bool) {
        let id = self.counts.id(&subject);
        ((self.counter)(id, division), id.is_some_and(|id| pod.subjects.contains(&id)))
    }
}

impl Terms {
    pub fn new(pod: &Described<'_>, registry: &mut Registry<'_>) -> Self {
        let mut terms = Self::default();
        host_ports::add_terms(pod, registry, &mut terms);
        disks::add_terms(pod, registry, &mut terms);
        affinity::add_terms(pod, registry, &mut terms);
        spread::add_terms(pod, registry, &mut terms);
        terms
    }

    pub fn is_empty(&self) -> bool {
        self.apart.is_empty()
            && self.near.is_none()
            && self.skews.is_empty()
            && self.preferred.is_empty()
    }

    /// The counters that the pod's hard rules read.
    pub fn required(&self) -> impl Iterator<Item = CounterId> {
        self.apart.iter().map(|&(id, _)| id).chain(self.followed())
    }

    /// The counters in which more pods could open a node to the pod: those of required affinity and spreads.
    pub fn followed(&self) -> impl Iterator<Item = CounterId> {
        let near = self.near.iter().flat_map(|near| &near.counters).copied();
        near.chain(self.skews.iter().map(|skew| skew.counter))
    }

    /// What bars a node, but for a skew that other placements could even out.
    pub fn objection(&self, counters: &Counters, node: NodeId, stage: Stage) -> Option<Cause> {
        let is_taken = |id: CounterId| counters[id].at(node, stage).is_some_and(|pods| pods > 0);
        if let Some((_, cause)) = self.apart.iter().find(|(id, _)| is_taken(*id)) {
            return Some(cause.clone());
        }
        let outside =
            self.skews.iter().find(|skew| counters[skew.counter].topology.domain(node).is_none());
        (outside.and_then(|skew| skew.check(counters, node, stage)))
            .or_else(|| self.near.as_ref()?.check(counters, node, stage))
    }
}
