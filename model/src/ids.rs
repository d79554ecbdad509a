//! Typed ids. Each stays with its object for as long as the cache knows that object.

index_vec::define_index_type! {
    /// Dense, so that tables by node are arrays. The id of a deleted node is given out again.
    pub struct NodeId = u32;
}

slotmap::new_key_type! {
    /// Of some waiting pods that are alike. It is never given out again.
    pub struct PodSetId;
}
