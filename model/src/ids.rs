//! Typed ids. Each stays with its object for as long as the cache knows that object.

use serde::{Deserialize, Serialize};

use crate::Text;

index_vec::define_index_type! {
    /// A node's id. Ids are dense, so that tables by node are arrays, and that of a deleted node is reused.
    pub struct NodeId = u32;
}

slotmap::new_key_type! {
    /// The id of a pod set: waiting pods that no rule can tell apart. It is never reused.
    pub struct PodSetId;
}

/// A pod's identity. Names are reused; UIDs are not.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uid(pub Text);
