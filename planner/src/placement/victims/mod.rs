//! Finds the cheapest pods whose leaving lets a job start. A preemption evicts them, and a hold
//! waits for them.
//!
//! `preemptible`, `movable` and `ending` say who may leave. `shortlist` picks the nodes that are worth a look,
//! `search` clears some of those for a whole job, and `node` one for one pod.

pub mod departures;
pub mod ending;
pub mod movable;
mod node;
pub mod preemptible;
pub mod search;
pub mod shortlist;
