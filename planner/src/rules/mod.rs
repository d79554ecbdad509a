//! The placement rules, a file each. Resources are counted by the transaction itself.
//!
//! Preferences are points of penalty, in the proportions of kube-scheduler's default weights.

pub mod claimants;
pub mod devices;
pub mod inter_pod;
pub mod node;
pub mod recheck;
pub mod volumes;
