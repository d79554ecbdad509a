//! Kubelets that start again and judge their running pods anew, and an upgrade of weir itself.

use std::cell::Cell;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_test::account::NAMESPACE;
use weir_test::api::NODES;
use weir_test::{text, until};

use crate::cluster::{Cluster, GPU, pod, pod_for};
use crate::weir::Weir;

/// The kubelet comes back before its device plugin, and fails a pod that had been running.
pub async fn reboot(cluster: &Cluster, weir: &Weir, node: &str) -> Result<()> {
    let survivor = pod_for(node, "trainer").asks(GPU, 1).spec(json!({"restartPolicy": "Always"}));
    cluster.runs(survivor).await?;
    let boot = |node: &Value| node["status"]["nodeInfo"]["bootID"].clone();
    let before = boot(&cluster.offers_gpus(node).await?);
    cluster.on(node, "node reboot").await?;
    let failed = cluster.reaches("trainer", "Failed").await;
    cluster.on(node, "node start-drivers").await?;
    cluster.node_becomes(node, "a new boot", |node| boot(node) != before).await?;
    cluster.offers_gpus(node).await?;
    cluster.runs(pod_for(node, "after-reboot").asks(GPU, 1)).await?;
    is_not_blamed(weir, node, &failed?, "UnexpectedAdmissionError").await
}

/// A label that a running pod selects is removed, which only a kubelet that starts minds.
pub async fn relabel(cluster: &Cluster, weir: &Weir, node: &str) -> Result<()> {
    let label = async |value: Value| {
        cluster
            .api
            .patch(&format!("{NODES}/{node}"), json!({"metadata": {"labels": {"pool": value}}}))
            .await
    };
    label(json!("old")).await?;
    cluster.runs(pod_for(node, "choosy").selects("pool", "old")).await?;
    label(Value::Null).await?;
    cluster.on(node, "node restart-kubelet").await?;
    let failed = cluster.reaches("choosy", "Failed").await?;
    cluster.runs(pod_for(node, "after-restart")).await?;
    is_not_blamed(weir, node, &failed, "NodeAffinity").await
}

/// weir has bound a pod since the failure, so it has seen that.
async fn is_not_blamed(weir: &Weir, node: &str, failed: &Value, reason: &str) -> Result<()> {
    ensure!(failed["status"]["reason"] == reason, "{}", failed["status"]);
    let episodes = weir.episodes(node).await?;
    ensure!(episodes.iter().all(|episode| episode["cause"] != reason), "{episodes:?}");
    Ok(())
}

/// The old release learns of a node's fault and of a queue's usage. Short pods keep coming while the new one replaces it.
pub async fn upgrade(cluster: &Cluster) -> Result<Weir> {
    let old = Weir::install(cluster, "target/real-nodes/old", "old").await?;
    let own = cluster.within("upgrade");
    own.open().await?;
    own.on("n3", "touch /run/broken").await?;
    own.create([pod_for("n3", "lost").asks(GPU, 1)]).await?;
    own.reaches("lost", "Failed").await?;
    own.on("n3", "rm /run/broken").await?;
    own.runs(pod_for("n3", "probe").asks(GPU, 8)).await?;
    let episode = old.recovery("n3", "UnexpectedAdmissionError").await?;
    let usage = async |queue: &str| {
        let stored = cluster
            .api
            .get(&cluster.within(NAMESPACE).path("configmaps/weir-memory"))
            .await
            .ok()?;
        let usage =
            serde_json::from_str::<Value>(text(stored["data"].as_object()?.values().next()?))
                .ok()?["usage"]
                .take();
        Some(usage).filter(|usage| usage.to_string().contains(queue))
    };
    until("the old release to store usage", async || usage("upgrade").await).await?;
    own.clear().await?;

    let (load, is_done) = (cluster.within("load"), Cell::new(false));
    load.open().await?;
    let install = async {
        let new = Weir::install(cluster, ".", "new").await;
        is_done.set(true);
        new
    };
    let stream = async {
        let mut made = 0;
        while !is_done.get() {
            load.create((made..made + 3).map(|at| pod(&format!("short-{at}"), "true"))).await?;
            made += 3;
            let has_room =
                async || (load.pods("Succeeded").await.ok()?.len() + 3 >= made).then_some(());
            until("the load to move on", has_room).await?;
        }
        load.count_reaches("Succeeded", made).await
    };
    let (new, pods) = futures::try_join!(install, stream)?;
    println!("        all {} pods that came during the upgrade have succeeded", pods.len());

    let kept = new.episodes("n3").await?;
    ensure!(kept == [episode], "{kept:?}");
    load.runs(pod("last", "sleep inf")).await?;
    let after = until("the new release to store usage", async || usage("load").await).await?;
    ensure!(after.to_string().contains("upgrade"), "the usage is now {after}");
    load.clear().await?;
    Ok(new)
}
