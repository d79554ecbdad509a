//! Days of queueing through `weir simulate`, on nodes of 8 GPUs with one queue and one priority.
//!
//! The workloads are jobs from the model of Lublin and Feitelson (JPDC 2003), jobs of Microsoft's Philly
//! trace (Jeon et al., USENIX ATC '19), and a generated mix of small jobs and large gangs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use weir_test::objects::GPU;
use weir_test::{items, text, weir};

const HOUR: u64 = 3600;
const MIX_NODES: u64 = 16;

const RESTARTABLE: &str = "version: 1\nqueues: [{name: default, restartable: true}]";
const NO_BACKFILL: &str = "\nholds: {backfill: false}";

#[derive(clap::Args)]
pub struct Args {
    /// The folder with lublin-1500.swf and philly-10000.csv
    traces: PathBuf,

    /// For how long the jobs of the mix arrive
    #[arg(long, default_value_t = 72, value_parser = clap::value_parser!(u64).range(2..=1000))]
    mix_hours: u64,
}

/// Times are in minutes.
#[derive(Deserialize)]
struct PhillyJob {
    num_gpu: u64,
    submit_time: u64,
    duration: u64,
}

pub fn run(args: &Args) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = |name: &str, text: &str| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).map(|()| path)
    };
    let philly: Vec<PhillyJob> = crate::packing::read(&args.traces.join("philly-10000.csv"))?;
    let philly = philly.iter().map(|job| [60 * job.submit_time, 60 * job.duration, job.num_gpu]);
    let workloads = [
        ("Lublin", 32, args.traces.join("lublin-1500.swf")),
        ("Philly", 96, file("philly.csv", &table(philly))?),
        ("mix", MIX_NODES, file("mix.csv", &table(mix(args.mix_hours)))?),
    ];
    let default = file("default.yaml", "version: 1")?;
    let runs = [
        ("exact runtimes", "exact", default.clone()),
        ("no runtimes", "unknown", default),
        (
            "no runtimes, no backfill",
            "unknown",
            file("plain.yaml", &format!("version: 1{NO_BACKFILL}"))?,
        ),
        (
            "the same with moves",
            "unknown",
            file("moves.yaml", &format!("{RESTARTABLE}{NO_BACKFILL}"))?,
        ),
        ("no runtimes, restartable", "unknown", file("restartable.yaml", RESTARTABLE)?),
    ];

    for (name, nodes, jobs) in workloads {
        let nodes = file("nodes.csv", &format!("name,count,cpu,gpus\nnode,{nodes},64,8\n"))?;
        println!(
            "\n{name}: use; waits of jobs in minutes (mean, median) and hours (worst); evictions (moves), GPU-hours lost"
        );
        for (at, (title, runtimes, config)) in runs.iter().enumerate() {
            let started = Instant::now();
            let outcome = simulate(&nodes, &jobs, runtimes, config)?;
            let (seconds, policies) =
                (started.elapsed().as_secs_f64(), items(&outcome["policies"]));
            for baseline in policies.iter().skip(2).filter(|_| at == 0) {
                println!("  {:26}{}", text(&baseline["policy"]), figures(baseline));
            }
            println!(
                "  {title:26}{}  {seconds:4.1} s  {}",
                figures(&policies[0]),
                policies[0]["forecasts"]
            );
        }
    }
    Ok(())
}

/// Of jobs that each have an arrival, a runtime and GPUs. One of more than 8 is a gang of whole nodes.
fn table(jobs: impl IntoIterator<Item = [u64; 3]>) -> String {
    let rows = jobs.into_iter().enumerate().map(|(at, [arrival, runtime, gpus])| {
        format!("{at},{arrival},{runtime},{},{}\n", gpus.div_ceil(8), gpus.min(8))
    });
    rows.fold("name,arrival,runtime,pods,gpus\n".to_owned(), |table, row| table + &row)
}

/// Pods of 1 or 2 GPUs that run from 2 to 60 minutes ask for 75% of the cluster. Every two hours a
/// gang asks for half to all of the nodes, for 20 to 40 minutes.
fn mix(hours: u64) -> Vec<[u64; 3]> {
    let (mut rng, mut jobs, mut gpu_seconds) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
    while gpu_seconds < MIX_NODES * 6 * hours * HOUR {
        let (gpus, runtime) = (rng.u64(1..=2), (120.0 * 30_f64.powf(rng.f64())) as u64);
        gpu_seconds += gpus * runtime;
        jobs.push([rng.u64(0..hours * HOUR), runtime, gpus]);
    }
    for arrival in (HOUR..hours * HOUR).step_by(2 * HOUR as usize) {
        let nodes = rng.u64(MIX_NODES / 2..=MIX_NODES);
        jobs.push([arrival, rng.u64(1200..2400), 8 * nodes]);
    }
    jobs
}

fn simulate(nodes: &Path, jobs: &Path, runtimes: &str, config: &Path) -> Result<Value> {
    let mut command = Command::new(weir::binary()?);
    command.args(["simulate", "-o", "json", "--runtimes", runtimes, "--config"]).arg(config);
    let output = command.arg("-f").args([nodes, jobs]).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn figures(outcome: &Value) -> String {
    let number = |value: &Value| value.as_f64().unwrap_or(f64::NAN);
    let [mean, median, worst] =
        ["mean", "median", "worst"].map(|name| number(&outcome["jobWaits"][name]) / 60.0);
    let [evictions, moves, lost] =
        ["evictions", "moves", "lostHours"].map(|name| number(&outcome[name]));
    let used = 100.0 * number(&outcome["utilisation"][GPU]);
    format!(
        "{used:5.1}% {mean:5.0} {median:5.0} {:6.1}  {evictions:5} ({moves:4}) {lost:6.0}",
        worst / 60.0
    )
}
