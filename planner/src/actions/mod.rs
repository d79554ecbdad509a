//! What is done to a job. Each action is a function of the round and a job, with its own private state.
//!
//! `service` takes the jobs in order, and tries `allocate`, `backfill`, `preempt` and `reserve` on each until one
//! succeeds. `preempt` tries `moves` first, and `victims` spares those that later evictions make needless.
//! `pods_to_come` keeps room for members that do not exist yet.
//!
//! The jobs come from a `cursor` on each active size class, which stops as soon as the class's `floor` can get nothing.
//! Where there is room for more than one pod, `admission` first decides who may start, by `scarcity` within a queue,
//! and the flow turns that into placement `hints`. `rank` says what goes before fair shares, and `pace` when to leave
//! the rest to the next round.

pub mod admission;
pub mod allocate;
pub mod backfill;
pub mod cursor;
pub mod dry_run;
pub mod floor;
pub mod hints;
mod moves;
pub mod outcome;
mod pace;
mod pods_to_come;
mod preempt;
mod rank;
pub mod reserve;
mod scarcity;
pub mod service;
mod turn;
mod victims;
