//! Finds the pod selectors that could match some labels, without trying each.

use std::collections::HashMap;

use crate::{Labels, Operator, PodSelector, Requirement, Text};

/// Selectors are known by number, and filed under the values of one label that they require.
#[derive(Debug, Default)]
pub struct SelectorIndex {
    anchored: HashMap<Text, HashMap<Text, Vec<usize>>>,
    others: Vec<usize>,
}

impl PodSelector {
    /// The last requirement that lists its values. As a rule that is the most telling one.
    pub fn anchor(&self) -> Option<&Requirement> {
        self.labels.as_ref()?.0.iter().rfind(|requirement| requirement.operator == Operator::In)
    }
}

impl SelectorIndex {
    /// Without a selector, it is a candidate for all labels.
    pub fn insert(&mut self, selector: Option<&PodSelector>, id: usize) {
        let Some(Requirement { key, values, .. }) = selector.and_then(PodSelector::anchor) else {
            return self.others.push(id);
        };
        for value in values {
            let ids =
                self.anchored.entry(key.clone()).or_default().entry(value.clone()).or_default();
            ids.extend((ids.last() != Some(&id)).then_some(id));
        }
    }

    /// Each once, in an order that depends on no hash.
    pub fn candidates(&self, labels: &Labels) -> impl Iterator<Item = usize> {
        let labels = labels.iter().filter(|_| !self.anchored.is_empty());
        let anchored = labels.filter_map(|(key, value)| self.anchored.get(key)?.get(value));
        anchored.flatten().chain(&self.others).copied()
    }
}
