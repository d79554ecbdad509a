//! Places a whole backlog at once. No I/O, no clock, no hash order: the same input, the same plan.
//!
//! A [`Planner`] never changes the cache. It keeps an `index` that follows the cache's deltas, and knows
//! which waiting jobs a change could have helped. A `round` serves just those:
//!
//! 1. `state` lays a transaction over the cache. It checks all the `rules`, and its `timeline` knows the
//!    room that is reserved for jobs that wait.
//! 2. `actions` takes each `job` in the `order` of guarantees, priorities and fair shares, and allocates,
//!    backfills, preempts or reserves for it. `placement` says where: through a min-cost flow for the
//!    pods that were admitted together, and by a search for a gang's domain or for victims.
//! 3. `look_ahead` has the round made again if it would bring on further evictions.
//! 4. `reasons` says why pods wait, for the jobs that the round was asked to explain.
//!
//! `inspect` and `queue_status` answer questions. Each module imports only those before it in this order:
//! `budget`, `rules`, `index`, `state`, `job`, `placement`, `order`, `round`, `reasons`, `actions`, `look_ahead`,
//! `planner`, `inspect`.

mod actions;
mod budget;
mod collections;
mod index;
mod inspect;
mod job;
mod look_ahead;
mod order;
mod placement;
mod planner;
mod queue_status;
mod reasons;
mod round;
mod rules;
mod state;
mod timeline;

pub use actions::service::PHASES;
pub use inspect::baseline::{Baseline, Method, one_at_a_time};
pub use inspect::drawing::{Drawing, draw};
pub use inspect::explain::{Diagnosis, diagnose, restrictions};
pub use inspect::forecast::{forecast, likely_ends};
pub use planner::{Planner, plan};
pub use rules::recheck::{are_still_offered, clashes, still_fits};
