//! Taints and tolerations.

use model::{Cause, Node, NodeRules, Taint, TaintEffect, Text, Tolerates, Toleration};

const POINTS_PER_SOFT_TAINT: i64 = 3000;

pub fn check(rules: &NodeRules, node: &Node) -> Option<Cause> {
    check_each(rules, node).next()
}

pub fn check_each(rules: &NodeRules, node: &Node) -> impl Iterator<Item = Cause> {
    let hard = node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
    hard.filter(|taint| !is_tolerated(taint, &rules.tolerations))
        .map(|taint| Cause::Taint(taint.key.clone()))
}

pub fn penalty(rules: &NodeRules, node: &Node) -> i64 {
    let soft = node.taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
    soft.filter(|taint| !is_tolerated(taint, &rules.tolerations)).count() as i64
        * POINTS_PER_SOFT_TAINT
}

/// Whether the rules tolerate the `NoSchedule` taint with this key, which the node controller may have yet to add.
pub fn would_tolerate(key: &'static str, rules: &NodeRules) -> bool {
    let (key, effect) = (Text::new_static(key), TaintEffect::NoSchedule);
    is_tolerated(&Taint { key, value: Text::default(), effect }, &rules.tolerations)
}

pub fn is_tolerated(taint: &Taint, tolerations: &[Toleration]) -> bool {
    // Kubernetes takes no plus sign and no leading zero here.
    let number =
        || taint.value.parse::<i64>().ok().filter(|number| number.to_string() == taint.value);
    tolerations.iter().any(|toleration| {
        (toleration.key.is_empty() || toleration.key == taint.key)
            && toleration.effect.is_none_or(|effect| effect == taint.effect)
            && match &toleration.values {
                Tolerates::Any => true,
                Tolerates::Equal(value) => *value == taint.value,
                Tolerates::Above(bound) => number().is_some_and(|number| number > *bound),
                Tolerates::Below(bound) => number().is_some_and(|number| number < *bound),
            }
    })
}

#[cfg(test)]
mod tests {
    use TaintEffect::*;
    use Tolerates::*;
    use model::Toleration;

    use super::*;

    fn tainted(effect: TaintEffect) -> Node {
        Node {
            taints: vec![Taint { key: "k".into(), value: "5".into(), effect }],
            ..Node::default()
        }
    }

    #[test]
    fn key_value_and_effect_must_all_be_covered() {
        let cases = [
            ("k", Equal("5".into()), Some(NoExecute), true),
            ("k", Equal("".into()), None, false),
            ("k", Any, Some(NoSchedule), false),
            ("", Any, None, true),
            ("other", Any, None, false),
            ("k", Above(4), None, true),
            ("k", Above(5), None, false),
            ("k", Below(6), None, true),
        ];
        for (key, values, effect, tolerated) in cases {
            let tolerations = vec![Toleration { key: key.into(), values, effect }];
            let rules = NodeRules { tolerations, ..NodeRules::default() };
            assert_eq!(check(&rules, &tainted(NoExecute)).is_none(), tolerated, "{rules:?}");
        }
    }

    #[test]
    fn a_soft_taint_costs_and_a_hard_one_bars() {
        let rules = &NodeRules::default();
        assert_eq!(check(rules, &tainted(NoSchedule)), Some(Cause::Taint("k".into())));
        assert_eq!(check(rules, &tainted(PreferNoSchedule)), None);
        assert_eq!(penalty(rules, &tainted(PreferNoSchedule)), POINTS_PER_SOFT_TAINT);
    }
}
