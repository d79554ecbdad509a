//! Hashed collections that keep the order of insertion, so that the hash shows in no plan.

use std::hash::Hash;

pub type IndexMap<K, V> = indexmap::IndexMap<K, V, rustc_hash::FxBuildHasher>;
pub type IndexSet<T> = indexmap::IndexSet<T, rustc_hash::FxBuildHasher>;

/// Gives equal keys equal numbers, in the order in which they first appear.
pub fn number<K: Hash + Eq, C: FromIterator<usize>>(keys: impl Iterator<Item = K>) -> C {
    let mut seen = IndexSet::default();
    keys.map(|key| seen.insert_full(key).0).collect()
}

/// Each item once, in order.
pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_unstable();
    items.dedup();
    items
}
