//! Counts of things that come and go.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Deref;

/// A multiset, which dereferences to a map from each item to its count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Multiset<T>(BTreeMap<T, u32>);

impl<T> Multiset<T> {
    pub const EMPTY: Self = Self(BTreeMap::new());
}

impl<T: Ord + Clone> Multiset<T> {
    pub fn count<Q: Ord + ?Sized>(&self, item: &Q) -> u32
    where
        T: Borrow<Q>,
    {
        self.0.get(item).copied().unwrap_or(0)
    }

    /// Adds one occurrence of an item if `is_coming`, and otherwise removes one.
    pub fn tally(&mut self, item: &T, is_coming: bool) {
        match (self.0.get_mut(item), is_coming) {
            (Some(count), true) => *count += 1,
            (None, true) => _ = self.0.insert(item.clone(), 1),
            (Some(count @ 2..), false) => *count -= 1,
            (_, false) => _ = self.0.remove(item),
        }
    }
}

impl<T> Default for Multiset<T> {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl<T> Deref for Multiset<T> {
    type Target = BTreeMap<T, u32>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<'a, T: Ord + Clone> FromIterator<&'a T> for Multiset<T> {
    fn from_iter<I: IntoIterator<Item = &'a T>>(items: I) -> Self {
        let mut counts = Self::EMPTY;
        for item in items {
            counts.tally(item, true);
        }
        counts
    }
}
