//! A Job of ten pods for each node, on a cluster in which one node looks healthy and rejects every pod.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::StreamExt;
use serde_json::{Value, json};
use weir_test::api::PODS;
use weir_test::control_plane::ControlPlane;
use weir_test::kubelet::{Defect, Kubelet, RUNS_FOR, with_lease};
use weir_test::objects::{node, pod, workload};
use weir_test::weir::Weir;
use weir_test::{checker, text};

const PODS_PER_NODE: usize = 10;
/// How long a scheduler may take to start and lose its first pod.
const FIRST_LOSS: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 20)]
    nodes: usize,

    /// How long each scheduler gets once it has lost a pod
    #[arg(long, default_value_t = 90)]
    seconds: u64,

    /// How often the schedulers take turns, each time with another node broken
    #[arg(long, default_value_t = 1)]
    runs: usize,
}

pub async fn run(args: Args) -> Result<()> {
    let pods = args.nodes * PODS_PER_NODE;
    println!("a Job of {pods} pods on {} nodes, one of which rejects everything", args.nodes);
    for run in 0..args.runs {
        // Its place in a scheduler's order decides how soon it is found out.
        let broken = format!("node-{}", (2 * run + 1) * args.nodes / (2 * args.runs));
        for contestant in ["weir", "kube-scheduler"] {
            heat(&args, contestant, &broken).await?;
        }
    }
    Ok(())
}

async fn heat(args: &Args, contestant: &str, broken: &str) -> Result<()> {
    let pods = args.nodes * PODS_PER_NODE;
    let control_plane = ControlPlane::start().await?;
    let api = &control_plane.api;
    let [own, other] = [broken; 2].map(str::to_owned);
    let kubelet = Kubelet::start_for(api, move |node| node == own).await?;
    let _healthy = Kubelet::start_for(api, move |node| node != other).await?;
    kubelet.set_defect(Some(Defect {
        node: broken.into(),
        resource: "pods",
        reason: "UnexpectedAdmissionError",
    }));
    let _controllers = control_plane.start_controller_manager()?;
    api.create_all(
        (0..args.nodes).flat_map(|at| with_lease(node(&format!("node-{at}"), PODS_PER_NODE))),
    )
    .await?;
    let job = workload("Job", pods, pod("job", 1).annotation(RUNS_FOR, 5));
    api.create(job.spec(json!({"backoffLimit": 100_000}))).await?;
    // The whole backlog is there first, which is the worst case for a scheduler that packs.
    weir_test::until("the Job's pods", async || {
        (api.list(PODS).await.ok()?.len() == pods).then_some(())
    })
    .await?;

    let mut events = api.watch::<Value>(PODS).await?;
    let _scheduler = match contestant {
        "weir" => Weir::start(&control_plane.kubeconfig(), "info", &[])?.process,
        _ => control_plane.start_kube_scheduler("weir")?,
    };
    let (started, mut tally) = (Instant::now(), Tally::default());
    let mut deadline = started + FIRST_LOSS;
    while tally.succeeded.len() < pods
        && let Ok(event) = tokio::time::timeout_at(deadline.into(), events.next()).await
    {
        let had_lost = !tally.lost.is_empty();
        tally.see(&event.context("the watch ended")??["object"], broken);
        if !had_lost && !tally.lost.is_empty() {
            deadline = Instant::now() + Duration::from_secs(args.seconds);
        }
    }
    println!(
        "  {contestant:14} {} pods lost to {broken}, {} of them bound before the first rejection; {} succeeded after {:.0} s",
        tally.lost.len(),
        tally.bound_before.len(),
        tally.succeeded.len(),
        started.elapsed().as_secs_f64(),
    );
    Ok(())
}

#[derive(Default)]
struct Tally {
    bound_before: HashSet<String>,
    lost: HashSet<String>,
    succeeded: HashSet<String>,
}

impl Tally {
    fn see(&mut self, pod: &Value, broken: &str) {
        let name = checker::name(pod).to_owned();
        match text(&pod["status"]["phase"]) {
            "Failed" => _ = self.lost.insert(name),
            "Succeeded" => _ = self.succeeded.insert(name),
            _ if pod["spec"]["nodeName"] == broken && self.lost.is_empty() => {
                _ = self.bound_before.insert(name)
            }
            _ => {}
        }
    }
}
