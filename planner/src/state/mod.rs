//! The state of one round: a snapshot of the cluster that it only reads, and a transaction over that.

pub mod class;
mod counters;
pub mod disruptions;
pub mod filter;
pub mod mix;
pub mod quota;
mod room;
pub mod snapshot;
pub mod transaction;
