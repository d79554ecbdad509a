//! Node conditions. Their taints come late, and can be removed or tolerated; the kubelet rejects
//! by the conditions themselves.

use model::{Cause, Node, NodeRules, Pressure, Readiness};

use super::taints::would_tolerate;

pub fn check(rules: &NodeRules, node: &Node) -> Option<Cause> {
    let taint = match node.readiness {
        Readiness::Unstated | Readiness::Ready => None,
        Readiness::NotReady => Some("node.kubernetes.io/not-ready"),
        Readiness::Unreachable => Some("node.kubernetes.io/unreachable"),
    };
    if taint.is_some_and(|taint| !would_tolerate(taint, rules)) {
        return Some(Cause::NotReady);
    }
    let rejects = |pressure: &Pressure| match pressure {
        _ if rules.is_critical => false,
        Pressure::Disk | Pressure::Pid => true,
        Pressure::Memory => {
            rules.is_best_effort && !would_tolerate("node.kubernetes.io/memory-pressure", rules)
        }
    };
    node.pressures.iter().copied().find(rejects).map(Cause::Pressure)
}

#[cfg(test)]
mod tests {
    use model::{TaintEffect, Tolerates, Toleration};

    use super::*;

    fn tolerating(key: &str, effect: Option<TaintEffect>) -> NodeRules {
        let tolerations = vec![Toleration { key: key.into(), values: Tolerates::Any, effect }];
        NodeRules { tolerations, ..NodeRules::default() }
    }

    #[test]
    fn pressure_stops_the_pods_that_the_kubelet_would_reject() {
        let best_effort = |rules| NodeRules { is_best_effort: true, ..rules };
        let critical = NodeRules { is_critical: true, ..NodeRules::default() };
        let cases = [
            (NodeRules::default(), [false, false, true]),
            (tolerating("", None), [false, false, true]),
            (best_effort(NodeRules::default()), [false, false, false]),
            (best_effort(tolerating("", None)), [false, false, true]),
            (best_effort(critical), [true, true, true]),
        ];
        for (rules, expected) in cases {
            let passes = |pressure| {
                check(&rules, &Node { pressures: vec![pressure], ..Node::default() }).is_none()
            };
            assert_eq!(Pressure::ALL.map(passes), expected, "{rules:?}");
        }
    }

    #[test]
    fn a_node_that_is_not_ready_takes_only_pods_that_would_tolerate_its_taint() {
        let check =
            |rules: &NodeRules, readiness| check(rules, &Node { readiness, ..Node::default() });
        let not_ready = |effect| tolerating("node.kubernetes.io/not-ready", Some(effect));
        assert_eq!(check(&not_ready(TaintEffect::NoSchedule), Readiness::NotReady), None);
        assert_eq!(
            check(&not_ready(TaintEffect::NoSchedule), Readiness::Unreachable),
            Some(Cause::NotReady)
        );
        // Every pod gets this toleration by default.
        assert_eq!(
            check(&not_ready(TaintEffect::NoExecute), Readiness::NotReady),
            Some(Cause::NotReady)
        );
    }
}
