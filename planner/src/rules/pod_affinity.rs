//! Affinity and anti-affinity between pods: a pod's own terms, and those of others that name it.

use std::collections::BTreeSet;

use model::{Cause, Class, Mark, Term};

use crate::round::counters::{Counter, CounterId, Couplings, Division, Leaning, Registry, Subject};

/// For each pod that the heaviest preference finds in the domain.
const POINTS: i64 = 2000;

/// Required affinity.
pub struct Near {
    /// The same pods, over the topology of each term.
    pub counters: Vec<CounterId>,
    /// The pod is one of those that it wants to be near.
    own_kind: bool,
}

impl Near {
    pub fn check(&self, counters: &[Counter], node: usize) -> Option<Cause> {
        let mut counters = self.counters.iter().map(|&id| &counters[id]);
        // The first pod of a group has nobody to be near, and may start anywhere.
        let least =
            u32::from(!(self.own_kind && counters.clone().all(|counter| counter.total == 0)));
        let met = counters.all(|counter| counter.at(node).is_some_and(|count| count >= least));
        (!met).then_some(Cause::PodAffinity)
    }
}

/// `marks` are those that may name the class.
pub fn couple(
    class: &Class,
    marks: &BTreeSet<&Mark>,
    registry: &mut Registry<'_>,
    couplings: &mut Couplings,
) {
    let over = |term: &Term| Division::Label(term.topology_key.clone());
    let shape = &class.shape;
    if let Some(set) = shape.companions() {
        let own_kind = registry.contains(&set, class);
        let counter = |term| registry.counter(Subject::Members(set.clone()), over(term));
        let counters = shape.affinity.iter().map(counter).collect();
        couplings.near = Some(Near { counters, own_kind });
    }
    for term in &shape.anti_affinity {
        let counter = registry.counter(Subject::Members(term.set()), over(term));
        couplings.apart.push((counter, Cause::PodAntiAffinity));
    }

    let mut wishes = Vec::new();
    for (weight, term) in &shape.preferred {
        wishes.push((*weight, registry.counter(Subject::Members(term.set()), over(term))));
    }
    for &mark in marks {
        let Some(term) = mark.term().filter(|term| registry.selects(&term.pods, class)) else {
            continue;
        };
        let counter = registry.counter(Subject::Bearers(mark.clone()), over(term));
        match mark {
            Mark::Draws(weight, _) => wishes.push((*weight, counter)),
            _ => couplings.apart.push((counter, Cause::ResidentAntiAffinity)),
        }
    }
    let heaviest = wishes.iter().map(|(weight, _)| i64::from(weight.abs())).fold(1, i64::max);
    couplings.leanings.extend(wishes.into_iter().map(|(weight, counter)| Leaning {
        counter,
        points: -i64::from(weight) * POINTS / heaviest,
        outside: 0,
    }));
}
