//! Packing quality on Alibaba's cluster-trace-gpu-v2023 (Weng et al., USENIX ATC '23).
//!
//! The backlog is a trace's pods, in file order, while their GPUs sum to at most 98% of the cluster's.
//! A fraction of a GPU takes a whole one, and `gpu_spec` is a required node affinity.

mod bound;
mod one_by_one;
mod trace;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weir_test::{checker, items, text, weir};

use self::bound::bound;
use self::one_by_one::{Outcome, Scheduler};
use self::trace::{Machine, Task};

const LOAD_PERCENT: u64 = 98;

#[derive(clap::Args)]
pub struct Args {
    /// The folder with openb_node_list_all_node.csv and the openb_pod_list_*.csv files
    traces: PathBuf,

    /// The pod lists to use
    #[arg(long, value_delimiter = ',', default_value = "default,gpuspec33,cpu250")]
    trace: Vec<String>,

    /// Also plan this many seeded random samples of each trace, each on a random part of the nodes
    #[arg(long, default_value_t = 0)]
    samples: u64,

    /// Create the pods one by one on a control plane instead, for these schedulers
    #[arg(long, value_enum, value_delimiter = ',', num_args = 0.., require_equals = true, default_missing_value = "weir,least-allocated,most-allocated")]
    one_by_one: Vec<Scheduler>,
}

pub async fn run(args: Args) -> Result<()> {
    let all_machines: Vec<Machine> = read(&args.traces.join("openb_node_list_all_node.csv"))?;
    println!(
        "{:12} {:>5} {:>5}  {:14}  {:>22}  {:>22}  {:>7}",
        "trace",
        "nodes",
        "pods",
        "scheduler",
        "pods placed / bound",
        "GPUs placed / bound",
        "seconds"
    );
    for trace in &args.trace {
        let all_tasks: Vec<Task> = read(&args.traces.join(format!("openb_pod_list_{trace}.csv")))?;
        compare(trace, &all_machines, &all_tasks, &args.one_by_one).await?;
        for seed in 1..=args.samples {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut machines, mut tasks) = (all_machines.clone(), all_tasks.clone());
            rng.shuffle(&mut machines);
            rng.shuffle(&mut tasks);
            machines.truncate(machines.len() * rng.usize(20..=100) / 100);
            compare(&format!("  sample {seed}"), &machines, &tasks, &args.one_by_one).await?;
        }
    }
    Ok(())
}

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let rows = csv::Reader::from_path(path).and_then(|reader| reader.into_deserialize().collect());
    rows.with_context(|| format!("cannot read {}", path.display()))
}

async fn compare(
    title: &str,
    machines: &[Machine],
    tasks: &[Task],
    one_by_one: &[Scheduler],
) -> Result<()> {
    let (limit, mut gpus) =
        (machines.iter().map(|machine| machine.gpu).sum::<u64>() * LOAD_PERCENT, 0);
    let within = tasks.iter().take_while(|task| {
        gpus += task.num_gpu;
        gpus * 100 <= limit
    });
    let tasks = &tasks[..within.count()];
    let nodes: Vec<Value> =
        machines.iter().enumerate().map(|(at, machine)| machine.node(at).0).collect();
    let pods: Vec<Value> = tasks.iter().enumerate().map(|(at, task)| task.pod(at).0).collect();
    let bounds = [bound(machines, tasks, |_| 1)?, bound(machines, tasks, |task| task.num_gpu)?];

    let schedulers = if one_by_one.is_empty() {
        vec![None]
    } else {
        one_by_one.iter().copied().map(Some).collect()
    };
    for scheduler in schedulers {
        let (placements, seconds) = match scheduler {
            Some(scheduler) => one_by_one::place(scheduler, &nodes, &pods).await?,
            None => plan(&nodes, &pods)?,
        };
        let (mut pods, mut placed) = (pods.clone(), [0, 0]);
        for (pod, task) in pods.iter_mut().zip(tasks) {
            if let Some(node) = placements.get(checker::name(pod)) {
                pod["spec"]["nodeName"] = node.clone();
                placed = [placed[0] + 1, placed[1] + task.num_gpu];
            }
        }
        let violations = checker::violations(&nodes, &pods);
        ensure!(violations.is_empty(), "{}", violations.join("\n"));
        let [by_pods, by_gpus] = [0, 1].map(|at| {
            format!(
                "{} / {} {:6.2}%",
                placed[at],
                bounds[at],
                100.0 * placed[at] as f64 / bounds[at] as f64
            )
        });
        let name = scheduler.map_or("weir plan".into(), |scheduler| format!("{scheduler:?}"));
        println!(
            "{title:12} {:5} {:5}  {name:14}  {by_pods:>22}  {by_gpus:>22}  {seconds:7.2}",
            nodes.len(),
            pods.len()
        );
    }
    Ok(())
}

fn plan(nodes: &[Value], pods: &[Value]) -> Result<Outcome> {
    let file = tempfile::NamedTempFile::new()?;
    let objects: Vec<&Value> = nodes.iter().chain(pods).collect();
    std::fs::write(&file, json!({"kind": "List", "items": objects}).to_string())?;
    let started = Instant::now();
    let output = Command::new(weir::binary()?)
        .args(["plan", "-o", "json", "-f"])
        .arg(file.path())
        .output()?;
    let seconds = started.elapsed().as_secs_f64();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "weir plan failed");
    let plan: Value = serde_json::from_slice(&output.stdout)?;
    Ok((
        items(&plan["placements"])
            .iter()
            .map(|row| (text(&row["pod"]).into(), row["node"].clone()))
            .collect(),
        seconds,
    ))
}
