//! A cordoned node takes only pods that tolerate the cordon's taint, which may not be set yet.

use model::{Cause, Node, NodeRules, Taint};

use super::taints;

pub fn check(rules: &NodeRules, node: &Node) -> Option<Cause> {
    (node.unschedulable && !taints::would_tolerate(Taint::CORDON, rules))
        .then_some(Cause::Unschedulable)
}

#[cfg(test)]
mod tests {
    use model::{Tolerates, Toleration};

    use super::*;

    #[test]
    fn a_cordon_yields_to_its_toleration() {
        let node = Node { unschedulable: true, ..Node::default() };
        let mut rules = NodeRules::default();
        assert_eq!(check(&rules, &node), Some(Cause::Unschedulable));
        rules.tolerations.push(Toleration {
            key: Taint::CORDON.into(),
            values: Tolerates::Any,
            effect: None,
        });
        assert_eq!(check(&rules, &node), None);
    }
}
