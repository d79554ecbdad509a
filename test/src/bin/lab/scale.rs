//! How the time and the memory of `weir plan` grow, on the pods and nodes of the races. Linux only.

use anyhow::Result;

use crate::plan_cost;
use crate::race::{Race, racing_node};

const PODS_PER_NODE: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    /// The nodes of the smaller cluster
    #[arg(long, default_value_t = 500)]
    nodes: usize,

    /// The quickest of so many counts
    #[arg(long, default_value_t = 5)]
    tries: usize,
}

pub fn run(args: Args) -> Result<()> {
    for (name, race) in [("plain", Race::Uniform), ("constrained", Race::Constrained)] {
        let [small, large] =
            [measure(race, args.nodes, args.tries)?, measure(race, 10 * args.nodes, args.tries)?];
        for (nodes, (seconds, mebibytes)) in [(args.nodes, small), (10 * args.nodes, large)] {
            println!(
                "{name:12} {nodes:5} nodes, {:6} pods: {seconds:6.3} s, {mebibytes:4.0} MiB",
                nodes * PODS_PER_NODE
            );
        }
        println!(
            "{name:12} {:.1} times the time, {:.1} times the memory",
            large.0 / small.0,
            large.1 / small.1
        );
    }
    Ok(())
}

/// The least seconds and the least peak memory of the tries.
fn measure(race: Race, nodes: usize, tries: usize) -> Result<(f64, f64)> {
    let pods = (0..nodes * PODS_PER_NODE).map(|index| race.pod(index));
    let (cost, _) = plan_cost::measure((0..nodes).map(racing_node).chain(pods), None, tries)?;
    Ok((cost.seconds, cost.mebibytes))
}
