//! What answers questions about a plan: why a pod waits, when it will start, what the flow looks like,
//! and what a simple scheduler would have done.

pub mod baseline;
pub mod drawing;
pub mod explain;
pub mod forecast;
