//! The drivers of test/nodes/drivers.py.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::time::Instant;
use weir_test::devices::{self, class, exactly, selector, template};
use weir_test::objects::{HOSTNAME, node_term, workload};
use weir_test::{checker, text, until, until_within};

use crate::cluster::{Cluster, FOREVER, GPU, condition, pod, pod_for};
use crate::weir::Weir;

const DRIVER: &str = "dra.example.com";
const JOB_SIZE: usize = 8;
const FIRST_BACKOFF: Duration = Duration::from_secs(15);

/// Three pods that take any device leave the rare one to a fourth. Each container lists what the driver prepared for it.
pub async fn claims(cluster: &Cluster, node: &str) -> Result<()> {
    let mut rare = exactly(DRIVER, 1);
    rare["requests"][0]["exactly"]["selectors"] =
        json!([selector(&format!("device.attributes['{DRIVER}'].rare"))]);
    cluster.api.create(class(DRIVER)).await?;
    cluster.create([template("any", exactly(DRIVER, 1)), template("rare", rare)]).await?;
    let user = |name: &str, template| {
        let mount = json!({"name": "devices", "mountPath": "/devices", "subPath": name});
        pod(name, "ls /devices; sleep inf")
            .uses_template(template)
            .spec(json!({"volumes": [{"name": "devices", "hostPath": {"path": "/run/devices"}}]}))
            .container(json!({"volumeMounts": [mount], "resources": {"claims": [{"name": "own"}]}}))
            .selects(HOSTNAME, node)
            .gang("users", 4)
    };
    cluster
        .create([user("a", "any"), user("b", "any"), user("c", "any"), user("picky", "rare")])
        .await?;

    for pod in cluster.count_reaches("Running", 4).await? {
        let (name, claim) = (
            checker::name(&pod),
            text(&pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"]),
        );
        let claim = cluster
            .api
            .get(&format!(
                "/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims/{claim}",
                cluster.namespace
            ))
            .await?;
        let allocated = text(&devices::results(&claim).first().context("no allocation")?["device"]);
        let seen = until("the log", async || {
            cluster.kubectl(&["logs", name]).await.ok().filter(|log| !log.is_empty())
        })
        .await?;
        ensure!(seen.trim() == allocated, "{name} got {allocated} and sees {seen}");
        ensure!((name == "picky") == (allocated == format!("{node}-2")), "{name} got {allocated}");
    }
    let violations = devices::violations(&cluster.api).await?;
    ensure!(violations.is_empty(), "{violations:?}");
    cluster.clear().await?;
    cluster.on(node, "test -z \"$(ls /run/devices)\"").await.context("a device is still prepared")
}

/// A node's plugin reports healthy GPUs and fails to allocate any.
pub async fn broken(cluster: &Cluster, weir: &Weir, node: &str) -> Result<()> {
    let lost = losses(cluster, node, "weir", "an unproven node", Kubelet::Slow).await?;
    ensure!((1..=2).contains(&lost), "{lost} pods were lost");
    cluster.event(node, "NodeAvoided").await?;
    // A broken GPU stops no other pod.
    cluster.runs(pod_for(node, "cpu")).await?;
    let episode = mend(cluster, weir, node).await?;
    ensure!(
        episode["podsLost"] == lost && text(&episode["evidence"]).contains("does not answer"),
        "{episode}"
    );
    cluster.event(node, "NodeRecovered").await?;

    // The rest is only measured. A proven node gets its binds at full speed, so there the kubelet's own speed decides.
    losses(cluster, node, "weir", "a proven node", Kubelet::Prompt).await?;
    mend(cluster, weir, node).await?;
    losses(cluster, node, "weir", "a proven node", Kubelet::Slow).await?;
    losses(cluster, node, "default-scheduler", "that node", Kubelet::Prompt).await.map(drop)
}

#[derive(Debug, PartialEq)]
enum Kubelet {
    Prompt,
    /// It is frozen until the scheduler has done all that it will without an answer.
    Slow,
}

/// Returns the episode, which a probe pod ends.
async fn mend(cluster: &Cluster, weir: &Weir, node: &str) -> Result<Value> {
    cluster.on(node, "rm /run/broken").await?;
    cluster.runs(pod_for(node, "probe").asks(GPU, 1)).await?;
    cluster.clear().await?;
    weir.recovery(node, "UnexpectedAdmissionError").await
}

/// Breaks a node's GPUs, and counts the pods that a Job loses to it within one back-off of the first.
async fn losses(
    cluster: &Cluster,
    node: &str,
    scheduler: &str,
    to: &str,
    kubelet: Kubelet,
) -> Result<usize> {
    cluster.on(node, "touch /run/broken").await?;
    if kubelet == Kubelet::Slow {
        cluster.on(node, "kill -STOP $(cat /run/kubelet.pid)").await?;
    }
    // Both schedulers heed this preference, so neither is spared by its way of packing or spreading.
    let worker = pod("train", FOREVER)
        .asks(GPU, 1)
        .scheduler(scheduler)
        .prefers_nodes(100, node_term(HOSTNAME, node));
    cluster.create([workload("Job", JOB_SIZE, worker).spec(json!({"backoffLimit": 1000}))]).await?;
    if kubelet == Kubelet::Slow {
        let is_decided = |pod: &&Value| !condition(pod, "PodScheduled").is_null();
        let are_decided = async || {
            (cluster.pods("").await.ok()?.iter().filter(is_decided).count() == JOB_SIZE)
                .then_some(())
        };
        until("the scheduler to bind or explain each pod", are_decided).await?;
        cluster.on(node, "kill -CONT $(cat /run/kubelet.pid)").await?;
    }
    let failed = async || cluster.pods("Failed").await.ok().map(|pods| pods.len());
    until("a rejection", async || failed().await.filter(|&count| count > 0)).await?;
    let (end, mut lost) = (Instant::now() + FIRST_BACKOFF, 0);
    let count = async || {
        lost = failed().await?;
        (Instant::now() >= end).then_some(())
    };
    until_within(2 * FIRST_BACKOFF, "the back-off to end", count).await?;
    let running = cluster.pods("Running").await?.len();
    println!(
        "        {kubelet:?} kubelet: {scheduler} lost {lost} of {JOB_SIZE} pods to {to}, and {running} ran after {FIRST_BACKOFF:?}"
    );
    cluster.clear().await?;
    Ok(lost)
}
