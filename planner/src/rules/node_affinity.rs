//! `nodeSelector` and node affinity, required and preferred.

use model::{
    Cause, Node, NodeRules, NodeTerm, Operator, Requirement, Selector, SelectorIndex, Text,
};

use crate::IndexMap;

/// For a node that matches none of the preferred terms.
const POINTS: u64 = 2000;

pub fn check(rules: &NodeRules, node: &Node) -> Option<Cause> {
    let any = |terms: &Vec<NodeTerm>| terms.iter().any(|term| matches(term, node));
    let allowed = rules.selector.matches(&node.labels) && rules.affinity.as_ref().is_none_or(any);
    (!allowed).then_some(Cause::NodeAffinity)
}

pub fn penalty(rules: &NodeRules, node: &Node) -> i64 {
    let weight = |(weight, _): &(u32, NodeTerm)| u64::from(*weight);
    let all: u64 = rules.preferred.iter().map(weight).sum();
    let missed = rules.preferred.iter().filter(|(_, term)| !matches(term, node));
    (POINTS * missed.map(weight).sum::<u64>()).div_ceil(all.max(1)) as i64
}

pub fn label_keys(rules: &NodeRules) -> impl Iterator<Item = &str> {
    let keys = terms(rules).flat_map(|term| term.labels.keys());
    keys.chain(rules.selector.keys()).map(|key| key.as_str())
}

pub fn names_nodes(rules: &NodeRules) -> bool {
    terms(rules).any(|term| !term.fields.is_empty())
}

/// Finds the sets of rules that may allow a node. Where each pod names its own node, they are few of many.
#[derive(Default)]
pub struct Index<'a> {
    by_labels: SelectorIndex,
    by_name: IndexMap<&'a Text, Vec<usize>>,
}

impl<'a> Index<'a> {
    pub fn new(rule_sets: impl Iterator<Item = &'a NodeRules>) -> Self {
        let mut index = Self::default();
        for (set, NodeRules { selector, affinity, .. }) in rule_sets.enumerate() {
            if affinity.is_none() {
                index.by_labels.insert(Some(selector), set);
            }
            for NodeTerm { labels, fields } in affinity.iter().flatten() {
                let naming = fields.iter().find(|field| field.operator == Operator::In);
                if let Some(name) = naming.and_then(|field| field.values.first()) {
                    index.by_name.entry(name).or_default().push(set);
                } else {
                    let both = Selector([&selector.0[..], &labels.0].concat());
                    index.by_labels.insert(Some(&both), set);
                }
            }
        }
        index
    }

    /// Each once, in order.
    pub fn candidates(&self, node: &Node) -> Vec<usize> {
        let named = self.by_name.get(&node.name).into_iter().flatten().copied();
        let mut sets: Vec<_> = self.by_labels.candidates(&node.labels).chain(named).collect();
        sets.sort();
        sets.dedup();
        sets
    }
}

fn terms(rules: &NodeRules) -> impl Iterator<Item = &NodeTerm> {
    rules.affinity.iter().flatten().chain(rules.preferred.iter().map(|(_, term)| term))
}

/// An empty term matches no node.
fn matches(term: &NodeTerm, node: &Node) -> bool {
    let matches_field = |field: &Requirement| {
        field.key == "metadata.name"
            && matches!(field.operator, Operator::In | Operator::NotIn)
            && field.values.len() == 1
            && field.allows(Some(&node.name))
    };
    !(term.labels.0.is_empty() && term.fields.is_empty())
        && term.labels.matches(&node.labels)
        && term.fields.iter().all(matches_field)
}

#[cfg(test)]
mod tests {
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
    fn the_index_finds_all_rules_that_allow_a_node_and_none_that_name_another() {
        let name = |operator, name: &str| NodeTerm {
            fields: vec![Requirement { operator, ..Requirement::equals("metadata.name", name) }],
            ..NodeTerm::default()
        };
        let cases = [
            (Selector::default(), None, true),
            (zone("a").labels, None, true),
            (zone("b").labels, None, false),
            (Selector::default(), Some(vec![zone("b"), zone("a"), name(Operator::In, "n1")]), true),
            (Selector::default(), Some(vec![zone("b"), name(Operator::In, "n2")]), false),
            (zone("a").labels, Some(vec![name(Operator::In, "n1")]), true),
            (zone("a").labels, Some(vec![name(Operator::NotIn, "n2")]), true),
            (zone("b").labels, Some(vec![name(Operator::NotIn, "n2")]), false),
        ];
        let sets = cases.map(|(selector, affinity, allows)| {
            let rules = NodeRules { selector, affinity, ..NodeRules::default() };
            assert_eq!(check(&rules, &node()).is_none(), allows);
            rules
        });
        assert_eq!(Index::new(sets.iter()).candidates(&node()), [0, 1, 3, 5, 6]);
    }

    #[test]
    fn preferences_cost_their_share_of_the_weight() {
        let preferred = vec![(30, zone("a")), (10, zone("b"))];
        assert_eq!(penalty(&NodeRules { preferred, ..NodeRules::default() }, &node()), 500);
    }
}
