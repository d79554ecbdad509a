//! Affinity and anti-affinity between pods: a pod's own terms, and those of others that select it.

use cache::Subject;
use model::{Cause, NodeId, PodConstraint, Term};

use super::counter::{CounterId, Counters};
use super::topology::Division;
use super::{Described, Preference, Registry, Terms};
use crate::timeline::Stage;

/// The points for each pod that the heaviest preferred term finds in the domain.
const POINTS: i64 = 2000;

pub struct RequiredAffinity {
    /// A counter for each term. All count the same pods, each over its term's topology.
    pub counters: Vec<CounterId>,
    /// The pod matches its own affinity terms.
    selects_itself: bool,
}

impl RequiredAffinity {
    pub fn check(&self, counters: &Counters, node: NodeId, stage: Stage) -> Option<Cause> {
        let mut counters = self.counters.iter().map(|&id| &counters[id]);
        // The first pod of a group has nobody to be near, and may start anywhere.
        let is_first =
            self.selects_itself && counters.clone().all(|counter| counter.total(stage) == 0);
        let is_met = counters
            .all(|counter| counter.at(node, stage).is_some_and(|count| is_first || count > 0));
        (!is_met).then_some(Cause::PodAffinity)
    }
}

pub(super) fn add_terms(pod: &Described<'_>, registry: &mut Registry<'_>, terms: &mut Terms) {
    let mut counter_of = |query, term: &Term| {
        registry.counter_of(pod, Subject::Matching(query), Division::by(&term.topology_key))
    };
    if let Some(query) = pod.shape.affinity_query() {
        let found = pod.shape.affinity.iter().map(|term| counter_of(query.clone(), term));
        let (counters, selects_itself): (Vec<_>, Vec<_>) = found.unzip();
        terms.near = Some(RequiredAffinity { counters, selects_itself: selects_itself[0] });
    }
    for term in &pod.shape.anti_affinity {
        terms.apart.push((counter_of(term.query(), term).0, Cause::PodAntiAffinity));
    }

    let own = pod.shape.preferred.iter();
    let mut weights: Vec<_> =
        own.map(|(weight, term)| (*weight, counter_of(term.query(), term).0)).collect();
    for &(constraint, subject) in pod.selected_by {
        let Some(term) = constraint.term() else { continue };
        let counter = (registry.counter)(Some(subject), Division::by(&term.topology_key));
        match constraint {
            PodConstraint::Preference(weight, _) => weights.push((*weight, counter)),
            _ => terms.apart.push((counter, Cause::ExistingAntiAffinity)),
        }
    }
    let heaviest = weights.iter().map(|(weight, _)| i64::from(weight.abs())).fold(1, i64::max);
    terms.preferred.extend(weights.into_iter().map(|(weight, counter)| Preference {
        counter,
        points: -i64::from(weight) * POINTS / heaviest,
        outside: 0,
    }));
}
