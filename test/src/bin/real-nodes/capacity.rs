//! weir and the kubelet agree on a node's room, to the last unit and the last second.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_test::api::NODES;
use weir_test::objects::{HOSTNAME, priority_class};
use weir_test::{checker, until};

use crate::cluster::{Cluster, pod, pod_for};

/// kube-scheduler's pod takes a third of each resource, weir's take exactly the rest, and one unit more waits.
pub async fn resources(cluster: &Cluster, node: &str) -> Result<()> {
    let allocatable = checker::amounts(
        &cluster.api.get(&format!("{NODES}/{node}")).await?["status"]["allocatable"],
    );
    // Amounts are in thousandths.
    let units = [("cpu", 1), ("memory", 1000), ("ephemeral-storage", 1000)];
    let asking = |name: &str, amount: &dyn Fn(i128) -> i128| {
        units.iter().fold(pod_for(node, name), |pod, &(resource, unit)| {
            pod.asks(resource, format!("{}m", amount(allocatable[resource] / unit) * unit))
        })
    };
    cluster.runs(asking("theirs", &|all| all / 3).scheduler("default-scheduler")).await?;
    cluster
        .create([asking("first", &|all| all / 3), asking("rest", &|all| all - all / 3 * 2)])
        .await?;
    cluster.count_reaches("Running", 3).await?;
    for (resource, unit) in units {
        cluster
            .create([pod_for(node, resource).asks("cpu", 0).asks(resource, format!("{unit}m"))])
            .await?;
        cluster.waits(resource, &format!("insufficient {resource}")).await?;
    }
    cluster.api.delete(&cluster.path("pods/theirs")).await?;
    for (resource, _) in units {
        cluster.reaches(resource, "Running").await?;
    }
    Ok(())
}

/// A node takes 12 pods, whoever schedules them.
pub async fn max_pods(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.runs(pod_for(node, "theirs").scheduler("default-scheduler")).await?;
    cluster.create((0..12).map(|at| pod_for(node, &format!("ours-{at}")))).await?;
    cluster.count_reaches("Running", 12).await?;
    let last = cluster.count_reaches("Pending", 1).await?.remove(0);
    cluster.waits(checker::name(&last), "too many pods").await?;
    cluster.api.delete(&cluster.path("pods/theirs")).await?;
    cluster.reaches(checker::name(&last), "Running").await.map(drop)
}

/// The victim works on for five seconds after SIGTERM. A bind before its end would be rejected.
pub async fn preemption(cluster: &Cluster, node: &str) -> Result<()> {
    cluster.api.create(priority_class("urgent", 1000)).await?;
    let whole =
        cluster.api.get(&format!("{NODES}/{node}")).await?["status"]["allocatable"]["cpu"].take();
    let whole = weir_test::text(&whole);
    let script = "trap 'sleep 5; exit 0' TERM; sleep inf & wait";
    // The finalizer keeps the victim's last status to be read.
    let patient = json!({"metadata": {"finalizers": ["example.com/keep"]}, "spec": {"terminationGracePeriodSeconds": 60}});
    cluster
        .runs(pod("victim", script).selects(HOSTNAME, node).asks("cpu", whole).with(patient))
        .await?;
    let newcomer =
        cluster.runs(pod_for(node, "newcomer").asks("cpu", whole).ranked("urgent")).await;

    let path = cluster.path("pods/victim");
    let victim = cluster.api.get(&path).await?;
    cluster.api.patch(&path, json!({"metadata": {"finalizers": Value::Null}})).await?;
    let (bound, end) = (
        newcomer?["status"]["startTime"].take(),
        &victim["status"]["containerStatuses"][0]["state"]["terminated"],
    );
    ensure!(end["exitCode"] == 0, "the victim did not get its grace period: {end}");
    ensure!(
        bound.as_str() >= end["finishedAt"].as_str(),
        "the newcomer started at {bound}, before {end}"
    );
    cluster.event("victim", "Preempted").await?;
    until("the victim to go", async || cluster.api.get(&path).await.err()).await.map(drop)
}
