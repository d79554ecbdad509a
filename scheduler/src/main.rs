//! weir, a batch scheduler for Kubernetes.

mod api;
mod binder;
mod commands;
mod config;
mod engine;
mod health;
mod http;
mod metrics;
mod reporter;

use std::process::ExitCode;

use clap::Parser;

/// A batch scheduler for Kubernetes that places the whole backlog at once.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Schedule the pods that say `schedulerName: weir`
    Run(commands::run::Args),
    /// Show where the pending pods in some files would go, and change nothing
    Plan(commands::plan::Args),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(args) => commands::run::run(args),
        Command::Plan(args) => commands::plan::run(args),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("weir: {}", commands::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
