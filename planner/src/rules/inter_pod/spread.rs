//! Topology spread constraints.

use cache::Subject;
use model::{Cause, Node, NodeId, NodeRules, Text};

use super::counter::{Counter, CounterId, Counters};
use super::topology::{Division, Scope};
use super::{Described, Preference, Registry, Terms};
use crate::timeline::Stage;

/// The penalty for `maxSkew` pods in the domain, under `ScheduleAnyway`.
const POINTS: i64 = 1000;
/// The penalty of a node without the topology label. It ranks behind any node that has it, as in kube-scheduler.
const POINTS_OUTSIDE: i64 = 1 << 40;

/// A `DoNotSchedule` constraint.
pub struct Skew {
    pub counter: CounterId,
    pub max: u32,
    /// The pod counts towards its own constraint.
    pub selects_itself: bool,
    min_domains: u32,
    key: Text,
}

impl Skew {
    /// Whether there are fewer domains than `minDomains`. The missing ones then count as empty.
    pub fn lacks_domains(&self, counter: &Counter) -> bool {
        counter.topology.size() < self.min_domains as usize
    }

    pub fn check(&self, counters: &Counters, node: NodeId, stage: Stage) -> Option<Cause> {
        let counter = &counters[self.counter];
        let Some(count) = counter.at(node, stage) else {
            return Some(Cause::MissingTopologyLabel(self.key.clone()));
        };
        let least = if self.lacks_domains(counter) { 0 } else { counter.least(stage) };
        let skew = i64::from(count - least) + i64::from(self.selects_itself);
        (skew > self.max.into()).then(|| Cause::Skew(self.key.clone()))
    }

    /// The cause for a node that lacks this constraint's label, rather than another constraint's.
    pub fn misses_label(&self, node: &Node) -> Option<Cause> {
        node.labels.get(&self.key).is_none().then(|| Cause::MissingTopologyLabel(self.key.clone()))
    }
}

pub(super) fn add_terms(pod: &Described<'_>, registry: &mut Registry<'_>, terms: &mut Terms) {
    let (spreads, rules) = (&pod.shape.spreads, &pod.shape.node_rules);
    for spread in spreads {
        // A node counts only if it has the keys of all the constraints of this strength.
        let alike = spreads.iter().filter(|other| other.required == spread.required);
        let scope = Scope {
            keys: alike.map(|other| other.term.topology_key.clone()).collect(),
            affinity: spread.honors_affinity.then(|| NodeRules {
                selector: rules.selector.clone(),
                affinity: rules.affinity.clone(),
                ..NodeRules::default()
            }),
            taints: (spread.honors_taints).then(|| NodeRules {
                tolerations: rules.tolerations.clone(),
                ..NodeRules::default()
            }),
        };
        let key = spread.term.topology_key.clone();
        let division = Division::Scoped(key.clone(), Box::new(scope));
        let (counter, selects_itself) =
            registry.counter_of(pod, Subject::Matching(spread.query()), division);
        if spread.required {
            let (max, min_domains) = (spread.max_skew, spread.min_domains);
            terms.skews.push(Skew { counter, max, selects_itself, min_domains, key });
        } else {
            let points = (POINTS / i64::from(spread.max_skew.max(1))).max(1);
            terms.preferred.push(Preference { counter, points, outside: POINTS_OUTSIDE });
        }
    }
}
