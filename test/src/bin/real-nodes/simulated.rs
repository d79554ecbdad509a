//! The simulated kubelet of the other tests must say what a real one says, in every field that weir reads.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_test::api::NODES;
use weir_test::kubelet::{Kubelet, RUNS_FOR};
use weir_test::objects::{Object, node};
use weir_test::text;

use crate::cluster::{Cluster, FOREVER, condition, pod};

const SIMULATED: &str = "simulated";

pub async fn compare(cluster: &Cluster, real: &str) -> Result<()> {
    let _kubelet = Kubelet::start_for(&cluster.api, |node| node == SIMULATED).await?;
    cluster.api.create(node(SIMULATED, 2).taint(SIMULATED, "NoSchedule")).await?;
    let lives = futures::future::try_join(lives(cluster, real), lives(cluster, SIMULATED)).await;
    cluster.clear().await?;
    cluster.api.delete(&format!("{NODES}/{SIMULATED}")).await?;
    let (real, simulated) = lives?;
    let pairs = real.iter().zip(&simulated).filter(|(real, simulated)| real != simulated);
    let differences: String = pairs
        .map(|(real, simulated)| format!("\n     real: {real}\nsimulated: {simulated}"))
        .collect();
    ensure!(differences.is_empty(), "{differences}");
    Ok(())
}

/// What a node's kubelet says of a pod that runs, succeeds, is too large, is on the wrong node, and is deleted.
async fn lives(cluster: &Cluster, node: &str) -> Result<Vec<Value>> {
    let live = async |pod: Object, phase| {
        let name = format!("{}-{node}", weir_test::checker::name(&pod.0));
        cluster.create([pod.foreign_on(node).with(json!({"metadata": {"name": name}}))]).await?;
        cluster.reaches(&name, phase).await.map(|pod| as_weir_reads(&pod))
    };
    let kept = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    let mut lives = vec![
        live(pod("running", FOREVER).with(kept), "Running").await?,
        live(pod("short", "true").annotation(RUNS_FOR, 0), "Succeeded").await?,
        live(pod("large", FOREVER).asks("cpu", 10_000), "Failed").await?,
        live(pod("astray", FOREVER).selects("no-node", "has-this"), "Failed").await?,
    ];
    let name = format!("running-{node}");
    let path = cluster.path(&format!("pods/{name}"));
    cluster.api.delete(&path).await?;
    let deleted = cluster.reaches(&name, "Failed").await;
    cluster.api.patch(&path, json!({"metadata": {"finalizers": null}})).await?;
    lives.push(as_weir_reads(&deleted?));
    Ok(lives)
}

fn as_weir_reads(pod: &Value) -> Value {
    let (status, container) = (&pod["status"], &pod["status"]["containerStatuses"][0]);
    json!({
        "phase": status["phase"],
        "reason": status["reason"],
        "message": text(&status["message"]).replace(|one: char| one.is_ascii_digit(), ""),
        "hasStartTime": status["startTime"].is_string(),
        "isReady": condition(pod, "Ready")["status"] == "True",
        "hasEnded": container["state"]["terminated"]["finishedAt"].is_string(),
        "requests": container["resources"]["requests"],
        "allocated": container["allocatedResources"],
    })
}
