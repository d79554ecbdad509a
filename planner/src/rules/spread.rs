//! Topology spread constraints.

use model::{Cause, Class, Text};

use crate::round::counters::{
    Counter, CounterId, Couplings, Division, Leaning, Registry, Scope, Subject,
};

/// For `maxSkew` pods in the domain, under `ScheduleAnyway`.
const POINTS: i64 = 1000;
/// A node without the label ranks behind any that has it, as in kube-scheduler.
const POINTS_OUTSIDE: i64 = 1 << 40;

/// A `DoNotSchedule` constraint.
pub struct Skew {
    pub counter: CounterId,
    pub max: u32,
    /// The pod counts towards its own constraint.
    pub own_kind: bool,
    min_domains: u32,
    key: Text,
}

impl Skew {
    /// With too few domains, the missing ones count as empty.
    pub fn lacks_domains(&self, counter: &Counter) -> bool {
        counter.topology.size < self.min_domains as usize
    }

    pub fn check(&self, counters: &[Counter], node: usize) -> Option<Cause> {
        let counter = &counters[self.counter];
        let Some(count) = counter.at(node) else {
            return Some(Cause::MissingTopologyLabel(self.key.clone()));
        };
        let least = if self.lacks_domains(counter) { 0 } else { counter.least() };
        (count + u32::from(self.own_kind) - least > self.max).then(|| Cause::Skew(self.key.clone()))
    }

    /// Of a node that lacks one of several keys: whether it is this one.
    pub fn misses_label(&self, node: &model::Node) -> Option<Cause> {
        node.labels.get(&self.key).is_none().then(|| Cause::MissingTopologyLabel(self.key.clone()))
    }
}

pub fn couple<'a>(class: &'a Class, registry: &mut Registry<'a>, couplings: &mut Couplings) {
    let (spreads, rules) = (&class.shape.spreads, &class.shape.node_rules);
    for spread in spreads {
        // A node counts only if it has the keys of all the constraints of this strength.
        let alike = spreads.iter().filter(|other| other.required == spread.required);
        let scope = Scope {
            keys: alike.map(|other| &other.term.topology_key).collect(),
            affinity: spread.honors_affinity.then_some(rules),
            taints: spread.honors_taints.then_some(rules),
        };
        let key = spread.term.topology_key.clone();
        let own_kind = registry.selects(&spread.term.pods, class);
        let division = Division::Scoped(key.clone(), scope);
        let counter = registry.counter(Subject::Members(spread.set()), division);
        if spread.required {
            let (max, min_domains) = (spread.max_skew, spread.min_domains);
            couplings.skews.push(Skew { counter, max, own_kind, min_domains, key });
        } else {
            let points = (POINTS / i64::from(spread.max_skew.max(1))).max(1);
            couplings.leanings.push(Leaning { counter, points, outside: POINTS_OUTSIDE });
        }
    }
}
