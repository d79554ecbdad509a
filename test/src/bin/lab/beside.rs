//! weir beside the real kube-scheduler and the real controllers, on nodes that come and go.
//!
//! A ReplicaSet of weir's always has a backlog. A DaemonSet of kube-scheduler's needs one CPU of every node.
//! Urgent pods of kube-scheduler's each need the rest of a node, and their victims stop at different times.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use weir_test::api::{Api, NODES, PODS, pod_path};
use weir_test::control_plane::ControlPlane;
use weir_test::kubelet::{Kubelet, LINGERS, RUNS_FOR};
use weir_test::objects::{node, pod, priority_class, workload};
use weir_test::weir::Weir;
use weir_test::{checker, items, text, until};

const CPUS: usize = 4;
const THEIRS: &str = "default-scheduler";
const TICK: Duration = Duration::from_millis(250);
/// In ticks, between urgent pods and between the replacements of a node.
const URGENT_GAP: usize = 12;
const NODE_GAP: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(2..))]
    nodes: u16,

    #[arg(long, default_value_t = 300)]
    seconds: u64,
}

pub async fn run(args: Args) -> Result<()> {
    let (control_plane, nodes) = (ControlPlane::start().await?, usize::from(args.nodes));
    let api = &control_plane.api;
    let kubelet = Kubelet::start(api).await?;
    let _others =
        (control_plane.start_controller_manager()?, control_plane.start_kube_scheduler(THEIRS)?);
    api.create_all([priority_class("urgent", 5), priority_class("agent", 9)]).await?;
    api.create_all((0..nodes).map(|at| node(&format!("node-{at}"), CPUS))).await?;
    api.create(workload("DaemonSet", 0, pod("agent", 1).scheduler(THEIRS).ranked("agent"))).await?;
    let agents = format!("{PODS}?fieldSelector=status.phase=Running");
    until("the DaemonSet", async || (api.list(&agents).await.ok()?.len() == nodes).then_some(()))
        .await?;
    let weir = Weir::start(&control_plane.weir_kubeconfig(), "info", &[])?;
    weir.ready().await?;
    api.create(workload(
        "ReplicaSet",
        nodes * (CPUS + 1),
        pod("filler", 1).annotation(LINGERS, true),
    ))
    .await?;

    let (started, mut rng, mut tally) =
        (Instant::now(), fastrand::Rng::with_seed(1), Tally::default());
    let (mut urgent, mut replaced) = (0, 0);
    for tick in (1..).take_while(|_| started.elapsed().as_secs() < args.seconds) {
        tokio::time::sleep(TICK).await;
        if tick % URGENT_GAP == 0 {
            let new = pod(&format!("urgent-{urgent}"), CPUS - 1).scheduler(THEIRS).ranked("urgent");
            api.create(new.annotation(RUNS_FOR, 2)).await?;
            urgent += 1;
        }
        // A node joins with a taint, and loses it a moment later.
        let newest = format!("node-{}", nodes + replaced);
        if tick % NODE_GAP == NODE_GAP / 2 {
            api.create(node(&newest, CPUS).taint("starting", "NoSchedule")).await?;
        } else if tick % NODE_GAP == 0 {
            api.patch(&format!("{NODES}/{newest}"), json!({"spec": {"taints": null}})).await?;
            api.delete(&format!("{NODES}/node-{replaced}")).await?;
            api.delete_now(&format!(
                "/api/v1/namespaces/default/pods?fieldSelector=spec.nodeName=node-{replaced}"
            ))
            .await?;
            replaced += 1;
        }
        tally.look(api, &mut rng).await?;
    }

    let (victims, rejected) = (tally.victims.len(), kubelet.take_complaints().len());
    let worst = tally.waits.values().max().map_or(0.0, Duration::as_secs_f64);
    println!(
        "{urgent} urgent pods, of which {} were bound; the worst wait was {worst:.1} s",
        tally.bound.len()
    );
    println!(
        "{victims} victims of kube-scheduler's, at most {} needed; {replaced} nodes replaced; {rejected} overcommits",
        urgent * (CPUS - 1)
    );
    ensure!(victims <= 2 * urgent * (CPUS - 1), "the schedulers evict in a loop");
    Ok(())
}

#[derive(Default)]
struct Tally {
    victims: HashSet<String>,
    /// Of the urgent pods.
    first_seen: HashMap<String, Instant>,
    waits: HashMap<String, Duration>,
    bound: HashSet<String>,
}

impl Tally {
    /// Also lets some of the terminating pods go.
    async fn look(&mut self, api: &Api, rng: &mut fastrand::Rng) -> Result<()> {
        for pod in api.list(PODS).await? {
            let name = checker::name(&pod).to_owned();
            if items(&pod["status"]["conditions"])
                .iter()
                .any(|one| text(&one["reason"]) == "PreemptionByScheduler")
            {
                self.victims.insert(name.clone());
            }
            if pod["metadata"]["deletionTimestamp"].is_string() && rng.u8(..4) == 0 {
                // It may have gone by itself meanwhile.
                _ = api.delete_now(&pod_path(&pod)).await;
            }
            if name.starts_with("urgent") && pod["spec"]["nodeName"].is_string() {
                self.bound.insert(name);
            } else if name.starts_with("urgent") {
                let since = *self.first_seen.entry(name.clone()).or_insert_with(Instant::now);
                self.waits.insert(name, since.elapsed());
            }
        }
        Ok(())
    }
}
