//! Finds the selectors that could match some labels, without trying each.

use std::collections::HashMap;

use crate::{Labels, Requirement, Selector, Text};

/// Selectors are known by id, and filed under the values of one label that they require.
#[derive(Clone, Debug)]
pub struct SelectorIndex<Id> {
    anchored: HashMap<Text, HashMap<Text, Vec<Id>>>,
    others: Vec<Id>,
}

impl<Id> Default for SelectorIndex<Id> {
    fn default() -> Self {
        Self { anchored: HashMap::new(), others: Vec::new() }
    }
}

impl<Id: Copy + PartialEq> SelectorIndex<Id> {
    /// Without a selector, the id is a candidate for all labels.
    pub fn insert(&mut self, selector: Option<&Selector>, id: Id) {
        // Jobs share labels such as `role: worker`, and differ in the one that few others are filed under.
        let listings = selector.into_iter().flat_map(Selector::listings);
        let Some(Requirement { key, values, .. }) =
            listings.min_by_key(|one| self.filed_under(one))
        else {
            return self.others.push(id);
        };
        for value in values {
            let ids =
                self.anchored.entry(key.clone()).or_default().entry(value.clone()).or_default();
            ids.extend((ids.last() != Some(&id)).then_some(id));
        }
    }

    /// The selector must be the one that the id was inserted with.
    pub fn remove(&mut self, selector: Option<&Selector>, id: Id) {
        self.others.retain(|&other| other != id);
        for Requirement { key, values, .. } in selector.into_iter().flat_map(Selector::listings) {
            let Some(by_value) = self.anchored.get_mut(key) else { continue };
            for value in values {
                let Some(ids) = by_value.get_mut(value) else { continue };
                ids.retain(|&other| other != id);
                if ids.is_empty() {
                    by_value.remove(value);
                }
            }
            if by_value.is_empty() {
                self.anchored.remove(key);
            }
        }
    }

    /// The ids whose selectors could match the labels, each once, in an order that depends on no hash.
    pub fn candidates(&self, labels: &Labels) -> impl Iterator<Item = Id> {
        let labels = labels.iter().filter(|_| !self.anchored.is_empty());
        let anchored = labels.filter_map(|(key, value)| self.anchored.get(key)?.get(value));
        anchored.flatten().chain(&self.others).copied()
    }

    fn filed_under(&self, Requirement { key, values, .. }: &Requirement) -> usize {
        values.iter().filter_map(|value| self.anchored.get(key)?.get(value)).map(Vec::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_that_all_jobs_share_does_not_make_them_all_candidates() {
        for shared in ["a-role", "z-role"] {
            let labels = |job: usize| -> Labels {
                [(shared, "worker".to_owned()), ("job", job.to_string())].into_iter().collect()
            };
            let selector = |job| {
                let labels = labels(job);
                let all = labels.iter().map(|(key, value)| Requirement::equals(&**key, &**value));
                Selector(all.collect())
            };
            let mut index = SelectorIndex::default();
            (0..100).for_each(|job| index.insert(Some(&selector(job)), job));
            let candidates: Vec<_> = index.candidates(&labels(42)).collect();
            assert!(candidates.contains(&42) && candidates.len() <= 2, "{candidates:?}");

            (0..100).for_each(|job| index.remove(Some(&selector(job)), job));
            assert!(index.anchored.is_empty());
        }
    }
}
