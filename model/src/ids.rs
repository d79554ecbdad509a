//! Typed ids. Each stays with its object for as long as the cache knows that object.

use serde::{Deserialize, Serialize};

use crate::Text;

index_vec::define_index_type! {
    /// Dense, so that tables by node are arrays. The id of a deleted node is given out again.
    pub struct NodeId = u32;
}

slotmap::new_key_type! {
    /// Of some waiting pods that are alike. It is never given out again.
    pub struct PodSetId;
}

/// A pod's identity. Names are reused; UIDs are not.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uid(pub Text);
