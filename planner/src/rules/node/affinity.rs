//! `nodeSelector` and node affinity, required and preferred.

use model::{Cause, Node, NodeRules, NodeTerm, Operator, Requirement};

/// The penalty of a node that matches none of the preferred terms.
const POINTS: u64 = 2000;

pub fn check(rules: &NodeRules, node: &Node) -> Option<Cause> {
    let any = |terms: &Vec<NodeTerm>| terms.iter().any(|term| term.matches(node));
    let allowed = rules.selector.matches(&node.labels) && rules.affinity.as_ref().is_none_or(any);
    (!allowed).then_some(Cause::NodeAffinity)
}

pub fn penalty(rules: &NodeRules, node: &Node) -> i64 {
    let weight = |(weight, _): &(u32, NodeTerm)| u64::from(*weight);
    let all: u64 = rules.preferred.iter().map(weight).sum();
    let missed = rules.preferred.iter().filter(|(_, term)| !term.matches(node));
    (POINTS * missed.map(weight).sum::<u64>()).div_ceil(all.max(1)) as i64
}

/// Whether the rules allow only nodes that they list by name or by hostname.
pub fn lists_its_nodes(rules: &NodeRules) -> bool {
    let is_list = |one: &Requirement| one.operator == Operator::In;
    let lists_hostnames =
        |labels: &[Requirement]| labels.iter().any(|one| one.key == Node::HOSTNAME && is_list(one));
    let lists =
        |term: &NodeTerm| lists_hostnames(&term.labels.0) || term.fields.iter().any(is_list);
    lists_hostnames(&rules.selector.0)
        || rules.affinity.as_ref().is_some_and(|terms| terms.iter().all(lists))
}

pub fn label_keys(rules: &NodeRules) -> impl Iterator<Item = &str> {
    on_labels(rules).map(|requirement| requirement.key.as_str())
}

pub fn on_labels(rules: &NodeRules) -> impl Iterator<Item = &Requirement> {
    terms(rules).flat_map(|term| &term.labels.0).chain(&rules.selector.0)
}

pub fn on_fields(rules: &NodeRules) -> impl Iterator<Item = &Requirement> {
    terms(rules).flat_map(|term| &term.fields)
}

fn terms(rules: &NodeRules) -> impl Iterator<Item = &NodeTerm> {
    rules.affinity.iter().flatten().chain(rules.preferred.iter().map(|(_, term)| term))
}

#[cfg(test)]
mod tests {
    use model::Selector;

    use super::*;

    fn node() -> Node {
        Node { name: "n1".into(), labels: [("zone", "a")].into_iter().collect(), ..Node::default() }
    }

    fn zone(value: &str) -> NodeTerm {
        NodeTerm { labels: Selector(vec![Requirement::equals("zone", value)]), fields: vec![] }
    }

    fn allows(selector: Selector, terms: Vec<NodeTerm>) -> bool {
        let rules = NodeRules { selector, affinity: Some(terms), ..NodeRules::default() };
        check(&rules, &node()).is_none()
    }

    #[test]
    fn the_selector_and_one_term_must_match() {
        assert!(allows(zone("a").labels, vec![zone("b"), zone("a")]));
        assert!(!allows(zone("b").labels, vec![zone("a")]));
        assert!(!allows(zone("a").labels, vec![zone("b")]));
    }

    #[test]
    fn empty_terms_match_nothing() {
        assert!(!allows(Selector::default(), vec![]));
        assert!(!allows(Selector::default(), vec![NodeTerm::default()]));
    }

    #[test]
    fn fields_know_one_name() {
        let field = |key, names: &[&str]| {
            let values = names.iter().map(|&name| name.into()).collect();
            let fields = vec![Requirement { values, ..Requirement::equals(key, "") }];
            allows(Selector::default(), vec![NodeTerm { fields, ..NodeTerm::default() }])
        };
        assert!(field("metadata.name", &["n1"]));
        assert!(!field("metadata.name", &["n2"]));
        assert!(!field("metadata.name", &["n1", "n2"]));
        assert!(!field("metadata.uid", &["n1"]));
    }

    #[test]
    fn preferences_cost_their_share_of_the_weight() {
        let preferred = vec![(30, zone("a")), (10, zone("b"))];
        assert_eq!(penalty(&NodeRules { preferred, ..NodeRules::default() }, &node()), 500);
    }
}
