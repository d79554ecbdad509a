//! The cases that need real kubelets. `test/real-nodes` builds their cluster, and runs this inside its namespaces.

mod capacity;
mod cluster;
mod devices;
mod pressure;
mod restarts;
mod simulated;
mod weir;
mod workloads;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use cluster::Cluster;
use weir::Weir;

#[derive(Parser)]
#[command(name = "test/real-nodes", bin_name = "test/real-nodes")]
struct Args {
    /// The folder with the cluster's kubeconfig and process ids
    #[arg(long, hide = true)]
    state: PathBuf,

    /// Install the old release first, and upgrade it under load
    #[arg(long, hide = true)]
    upgrade: bool,

    /// Run only these
    #[arg(value_enum)]
    cases: Vec<Case>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Case {
    Portable,
    Resources,
    MaxPods,
    Preemption,
    DiskPressure,
    Scratch,
    Memory,
    Gang,
    Claims,
    Simulated,
    Reboot,
    Relabel,
    BrokenDevice,
}

/// The cases of a stage run at once, and keep out of each other's way. The last leaves a node avoided.
const STAGES: [&[Case]; 6] = [
    &[Case::Portable],
    &[Case::Resources, Case::MaxPods, Case::Preemption],
    &[Case::DiskPressure, Case::Scratch, Case::Memory],
    &[Case::Gang, Case::Claims, Case::Simulated],
    &[Case::Reboot, Case::Relabel],
    &[Case::BrokenDevice],
];

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let cluster = Cluster::connect(args.state).await?;
    let weir = match args.upgrade {
        true => restarts::upgrade(&cluster).await?,
        false => Weir::install(&cluster, ".", "new").await?,
    };
    println!("passed  {}", if args.upgrade { "upgrade" } else { "install" });
    let mut failures = 0;
    for stage in STAGES {
        let cases = stage.iter().filter(|case| args.cases.is_empty() || args.cases.contains(case));
        let results =
            futures::future::join_all(cases.map(|case| case.passes(&cluster, &weir))).await;
        failures += results.into_iter().filter(|has_passed| !has_passed).count();
    }
    weir.verify(&cluster).await?;
    ensure!(failures == 0, "{failures} of the cases did not pass");
    Ok(())
}

impl Case {
    async fn passes(self, cluster: &Cluster, weir: &Weir) -> bool {
        let name =
            self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        let (started, own) = (Instant::now(), cluster.within(&name));
        let result = async {
            own.open().await?;
            self.run(&own, weir).await
        };
        let result = result.await;
        let pods = if result.is_err() { own.describe().await } else { String::new() };
        match result.and(own.clear().await) {
            Ok(()) => println!("passed  {name}, in {} s", started.elapsed().as_secs()),
            Err(error) => {
                println!("FAILED  {name}: {error:#}\n{pods}");
                return false;
            }
        }
        true
    }

    async fn run(self, cluster: &Cluster, weir: &Weir) -> Result<()> {
        match self {
            Self::Portable => workloads::portable(cluster).await,
            Self::Resources => capacity::resources(cluster, "n1").await,
            Self::MaxPods => capacity::max_pods(cluster, "n2").await,
            Self::Preemption => capacity::preemption(cluster, "n3").await,
            Self::DiskPressure => pressure::disk(cluster, weir, "n1").await,
            Self::Scratch => pressure::scratch(cluster, weir, "n2").await,
            Self::Memory => pressure::memory(cluster, weir, "n3").await,
            Self::Gang => workloads::gang(cluster).await,
            Self::Claims => devices::claims(cluster, "n2").await,
            Self::Simulated => simulated::compare(cluster, "n3").await,
            Self::Reboot => restarts::reboot(cluster, weir, "n2").await,
            Self::Relabel => restarts::relabel(cluster, weir, "n3").await,
            Self::BrokenDevice => devices::broken(cluster, weir, "n1").await,
        }
    }
}
