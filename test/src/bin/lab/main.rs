//! The playground and the benchmarks. `test/lab` builds and runs this.

mod beside;
mod busy;
mod failover;
mod full;
mod gpu_cluster;
mod limits;
mod packing;
mod plan_cost;
mod playground;
mod portable;
mod queueing;
mod race;
mod rejections;
mod scale;
mod soak;

use clap::Parser;

#[derive(Parser)]
#[command(name = "test/lab", bin_name = "test/lab")]
enum Command {
    /// Start a control plane with simulated nodes and weir, to try kubectl against
    Playground(playground::Args),
    /// Race weir against kube-scheduler and the API server's ceiling
    Race(race::Args),
    /// Time how soon a full cluster with a backlog is refilled as pods end
    Busy(busy::Args),
    /// Compare `weir plan` with the linear bound on Alibaba's GPU traces
    Packing(packing::Args),
    /// Replay days of queueing, with and without runtimes, and with moves
    Queueing(queueing::Args),
    /// Set the time of the largest and the hardest rounds against the ceiling
    Limits,
    /// Measure `weir plan` on a cluster, and on one ten times as large
    Scale(scale::Args),
    /// The same on full clusters, for several kinds of backlog
    Full(full::Args),
    /// Count the pods that a Job loses to a node that rejects everything
    Rejections(rejections::Args),
    /// Measure how long scheduling stops when the leader does
    Failover(failover::Args),
    /// Mix faults under churn, and check the cluster after each
    Soak(soak::Args),
    /// Count overcommits and evictions beside kube-scheduler and DaemonSets, as nodes come and go
    Beside(beside::Args),
    /// Test the weir that is installed in any cluster
    Portable(portable::Args),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Playground(args) => playground::run(args).await,
        Command::Race(args) => race::run(args).await,
        Command::Busy(args) => busy::run(args).await,
        Command::Packing(args) => packing::run(args).await,
        Command::Queueing(args) => queueing::run(&args),
        Command::Limits => limits::run().await,
        Command::Scale(args) => scale::run(args),
        Command::Full(args) => full::run(args),
        Command::Rejections(args) => rejections::run(args).await,
        Command::Failover(args) => failover::run(args).await,
        Command::Soak(args) => soak::run(args).await,
        Command::Beside(args) => beside::run(args).await,
        Command::Portable(args) => portable::run(args).await,
    }
}
