//! Real pressure on small nodes, and the evictions that it causes. A kubelet has figures for a pod
//! only after some seconds, so the pods here wait before they cause any.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_test::api::NODES;
use weir_test::objects::HOSTNAME;
use weir_test::{items, text, until};

use crate::cluster::{Cluster, condition, output, pod, pod_for};
use crate::weir::Weir;

const DISK: &str = "DiskPressure";

/// Something outside any pod fills the disk. The evicted pod is not to blame, and the condition counts without its taint.
pub async fn disk(cluster: &Cluster, weir: &Weir, node: &str) -> Result<()> {
    cluster
        .runs(
            pod("bystander", "echo a line; sleep 20; echo warm; sleep inf").selects(HOSTNAME, node),
        )
        .await?;
    let is_warm = async || {
        cluster.kubectl(&["logs", "bystander"]).await.ok().filter(|log| log.contains("warm"))
    };
    until("the kubelet to have figures", is_warm).await?;
    cluster.on(node, "fallocate -l 250M /var/lib/filler").await?;
    evicted(cluster, "bystander", "ephemeral-storage").await?;
    cluster
        .node_becomes(node, "its taint", |node| !items(&node["spec"]["taints"]).is_empty())
        .await?;

    // The controller manager would put the taint back at once.
    let controllers = cluster.process_id("kube-controller-manager")?;
    output("kill", &["-STOP", &controllers]).await?;
    let waits = async {
        cluster.api.patch(&format!("{NODES}/{node}"), json!({"spec": {"taints": null}})).await?;
        cluster.create([pod_for(node, "patient")]).await?;
        cluster.waits("patient", "1 under DiskPressure").await
    };
    let waits = waits.await;
    output("kill", &["-CONT", &controllers]).await?;
    cluster.on(node, "rm /var/lib/filler && node import").await?;
    waits?;
    nobody_is_blamed(cluster, weir, node, "bystander", "patient").await
}

/// The kubelet's figure for a container leaves out its volumes, so weir has no true one to quote.
pub async fn scratch(cluster: &Cluster, weir: &Weir, node: &str) -> Result<()> {
    let writer = pod(
        "writer",
        "echo a line; sleep 20; dd if=/dev/zero of=/scratch/data bs=1M count=240; sleep inf",
    )
    .spec(json!({"volumes": [{"name": "scratch", "emptyDir": {}}]}))
    .container(json!({"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}));
    cluster.runs(writer.selects(HOSTNAME, node)).await?;
    evicted(cluster, "writer", "ephemeral-storage").await?;
    cluster.node_becomes(node, DISK, |node| condition(node, DISK)["status"] == "True").await?;
    cluster.create([pod_for(node, "next")]).await?;
    nobody_is_blamed(cluster, weir, node, "writer", "next").await
}

/// A pod that asks for 32Mi takes 300Mi, and later more than its node can spare.
pub async fn memory(cluster: &Cluster, weir: &Weir, node: &str) -> Result<()> {
    let take = |size| format!("dd if=/dev/zero bs={size}M count=1 | sleep inf");
    let hog = pod("hog", &format!("{} & sleep 25; {}", take(300), take(650)));
    cluster.runs(hog.asks("memory", "32Mi").selects(HOSTNAME, node)).await?;
    let annotations = evicted(cluster, "hog", "memory").await?;
    let used = weir_test::checker::thousandths(text(&annotations["offending_containers_usage"]))
        as u64
        / 1000;

    let advice = cluster.event("hog", "RequestTooLow").await?;
    let quotes_kubelet =
        text(&advice["message"]).ends_with(&format!("main used {}Mi.", used.div_ceil(1 << 20)));
    ensure!(used >= 300 << 20 && quotes_kubelet, "{used} bytes, and {advice}");
    let episode = weir.recovery(node, "MemoryPressure").await?;
    let offender = json!({"namespace": cluster.namespace, "pod": "hog", "container": "main", "usedBytes": used});
    ensure!(episode["podsLost"] == 1 && episode["offenders"] == json!([offender]), "{episode}");
    Ok(())
}

/// Returns the annotations of the kubelet's event, which names the pod's container whether or not that is to blame.
async fn evicted(cluster: &Cluster, pod: &str, resource: &str) -> Result<Value> {
    let annotations = cluster.event(pod, "Evicted").await?["metadata"]["annotations"].take();
    let names_container = annotations["offending_containers"] == "main";
    ensure!(annotations["starved_resource"] == resource && names_container, "{annotations}");
    cluster.reaches(pod, "Failed").await?;
    Ok(annotations)
}

/// `next` is a pod that waits for the node.
async fn nobody_is_blamed(
    cluster: &Cluster,
    weir: &Weir,
    node: &str,
    evicted: &str,
    next: &str,
) -> Result<()> {
    let episode = weir.recovery(node, DISK).await?;
    cluster.on(node, "node import").await?;
    cluster.reaches(next, "Running").await?;
    ensure!(episode["podsLost"] == 1 && episode["offenders"] == json!([]), "{episode}");
    // Advice would have been written before this later event.
    cluster.event(next, "Scheduled").await?;
    let advice = cluster.events(evicted, "RequestTooLow").await?;
    ensure!(advice.is_empty(), "{advice:?}");
    Ok(())
}
