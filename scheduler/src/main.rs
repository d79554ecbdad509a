//! weir, a batch scheduler for Kubernetes.
//!
//! `core` decides and does no I/O. `apiserver` drives it against a cluster, and `observe` shows what
//! it does. `cli` has the commands, of which `simulate` drives the core in virtual time. Each of these
//! four uses only those before it, in the order `core`, `observe`, `apiserver`, `cli`.

mod apiserver;
mod cli;
mod config;
mod core;
#[cfg(test)]
mod fuzz;
mod observe;
mod text;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use cli::commands;

/// Decoding allocates on one thread what the core frees on another, at which glibc's allocator is slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A batch scheduler for Kubernetes that places the whole backlog at once.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Schedule the pods that say `schedulerName: weir`
    Run(commands::run::Args),
    /// List jobs, nodes or queues
    Get(commands::get::Args),
    /// Say why a pod, job or gang waits, or how a node or a queue stands
    Explain(commands::explain::Args),
    /// Show where pending pods and new workloads would go, and change nothing
    Plan(commands::plan::Args),
    /// Show who has used the cluster
    Usage(commands::usage::Args),
    /// Work with the config file
    #[command(subcommand)]
    Config(commands::config_check::Command),
    /// Print all that a plan of the live cluster depends on, without its secrets
    Snapshot(commands::snapshot::Args),
    /// Replay jobs in virtual time, and compare policies
    Simulate(commands::simulate::Args),
    /// Print the script that completes weir's commands in a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let outcome = match parse() {
        Command::Run(args) => return commands::run::run(args),
        Command::Explain(args) => commands::explain::run(args),
        Command::Get(args) => commands::get::run(args),
        Command::Usage(args) => commands::usage::run(args),
        Command::Config(command) => commands::config_check::run(command),
        Command::Plan(args) => commands::plan::run(args),
        Command::Snapshot(args) => commands::snapshot::run(args),
        Command::Simulate(args) => commands::simulate::run(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "weir", &mut script);
            commands::print(|out| out.write_all(&script))
        }
    };
    commands::exit_code(outcome)
}

/// Parses the command line. kubectl runs the binary as a plugin under the name `kubectl-weir`, which the help reflects.
fn parse() -> Command {
    let path = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    let name = if path.ends_with("kubectl-weir") { "kubectl weir" } else { "weir" };
    let matches = Command::command().bin_name(name).get_matches();
    Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}
