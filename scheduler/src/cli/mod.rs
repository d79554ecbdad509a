//! The command line: the `commands`, and what only they need.

pub mod commands;
mod explain;
mod reload;
pub mod simulation;
