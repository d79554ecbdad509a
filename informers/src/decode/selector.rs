//! Label selectors and node selectors.

use std::collections::BTreeMap;

use model::{NodeTerm, Operator, Requirement, Selector, Text};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
pub struct Expression {
    key: Text,
    operator: Operator,
    #[serde(default)]
    values: Vec<Text>,
}

impl From<Expression> for Requirement {
    fn from(Expression { key, operator, values }: Expression) -> Self {
        Self { key, operator, values }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    pub match_labels: BTreeMap<Text, Text>,
    pub match_expressions: Vec<Expression>,
}

impl From<LabelSelector> for Selector {
    fn from(selector: LabelSelector) -> Self {
        let labels = selector.match_labels.into_iter();
        let labels = labels.map(|(key, value)| Requirement::equals(key, value));
        Self(labels.chain(selector.match_expressions.into_iter().map(Into::into)).collect())
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    node_selector_terms: Vec<NodeSelectorTerm>,
}

impl NodeSelector {
    /// The terms as volumes use them: `matchFields` always passes, and an empty term never does.
    pub fn on_labels(self) -> Vec<Selector> {
        let terms = self.terms().into_iter().filter(|term| *term != NodeTerm::default());
        terms.map(|term| term.labels).collect()
    }

    pub fn terms(self) -> Vec<NodeTerm> {
        self.node_selector_terms.into_iter().map(Into::into).collect()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorTerm {
    match_expressions: Vec<Expression>,
    match_fields: Vec<Expression>,
}

impl From<NodeSelectorTerm> for NodeTerm {
    fn from(term: NodeSelectorTerm) -> Self {
        Self {
            labels: Selector(term.match_expressions.into_iter().map(Into::into).collect()),
            fields: term.match_fields.into_iter().map(Into::into).collect(),
        }
    }
}
