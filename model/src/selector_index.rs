//! Finds the selectors that could match some labels, without trying each.

use std::collections::HashMap;

use crate::{Labels, Requirement, Selector, Text};

/// Selectors are known by number, and filed under the values of one label that they require.
#[derive(Debug, Default)]
pub struct SelectorIndex {
    anchored: HashMap<Text, HashMap<Text, Vec<usize>>>,
    others: Vec<usize>,
}

impl SelectorIndex {
    /// Without a selector, it is a candidate for all labels.
    pub fn insert(&mut self, selector: Option<&Selector>, id: usize) {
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

    /// Each once, in an order that depends on no hash.
    pub fn candidates(&self, labels: &Labels) -> impl Iterator<Item = usize> {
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
            let mut index = SelectorIndex::default();
            for job in 0..100 {
                let labels = labels(job);
                let all = labels.iter().map(|(key, value)| Requirement::equals(&**key, &**value));
                index.insert(Some(&Selector(all.collect())), job);
            }
            let candidates: Vec<_> = index.candidates(&labels(42)).collect();
            assert!(candidates.contains(&42) && candidates.len() <= 2, "{candidates:?}");
        }
    }
}
