//! weir as its chart installs it: two pods on the node `control`.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use weir_test::account::NAMESPACE;
use weir_test::api::Api;
use weir_test::process::{Process, free_port};
use weir_test::{checker, items, until};

use crate::cluster::{Cluster, output};

pub struct Weir {
    /// The leader's metrics and its JSON API.
    admin: Api,
    ui: Api,
    _forward: Process,
}

impl Weir {
    /// Installs or upgrades to the chart of a checkout and the image with a tag. Returns once one of its pods leads.
    pub async fn install(cluster: &Cluster, checkout: &str, tag: &str) -> Result<Self> {
        let values = json!({
            "image": {"repository": "localhost/weir", "tag": tag},
            "nodeSelector": {"kubernetes.io/hostname": "control"},
            "tolerations": [{"key": "control", "operator": "Exists"}],
            "config": {"usageHalfLife": "1h"},
        });
        let (chart, values) = (format!("{checkout}/deploy/chart"), format!("--set-json={values}"));
        let flags = [
            "--install",
            "--create-namespace",
            "--wait",
            "--timeout=3m",
            "--namespace",
            NAMESPACE,
            &values,
        ];
        output("helm", &[&["upgrade", "weir", &chart][..], &flags].concat()).await?;

        let own = cluster.within(NAMESPACE);
        let leader = async || {
            for pod in own.pods("Running").await.ok().filter(|pods| pods.len() == 2)? {
                let weir = Self::forward(cluster, checker::name(&pod)).await.ok()?;
                if weir.metric("weir_leader").await.ok()? == 1.0 {
                    return Some(weir);
                }
            }
            None
        };
        until("one of weir's pods to lead", leader).await
    }

    async fn forward(cluster: &Cluster, pod: &str) -> Result<Self> {
        let (admin, ui) = (free_port()?, free_port()?);
        let mut command = Command::new("kubectl");
        command.args([
            "port-forward",
            "--namespace",
            NAMESPACE,
            pod,
            &format!("{admin}:9347"),
            &format!("{ui}:9348"),
        ]);
        let mut forward = Process::start(command, cluster.state.join("port-forward.log"))?;
        let has_started = async || {
            (forward.log().contains("9348") || forward.exit_status().is_some()).then_some(())
        };
        until("the port forward", has_started).await?;
        Ok(Self { admin: Api::local(admin)?, ui: Api::local(ui)?, _forward: forward })
    }

    pub async fn metric(&self, series: &str) -> Result<f64> {
        weir_test::weir::metric(&self.admin, series).await
    }

    /// A node's episodes, the oldest first.
    pub async fn episodes(&self, node: &str) -> Result<Vec<Value>> {
        let history = self.ui.get("/api/v1/history").await?;
        let own = items(&history["nodes"]).iter().filter(|one| one["node"] == node);
        Ok(own.flat_map(|one| items(&one["episodes"])).cloned().collect())
    }

    /// Waits for a node's latest episode with a cause to have ended by the node's recovery.
    pub async fn recovery(&self, node: &str, cause: &str) -> Result<Value> {
        let latest = async || {
            let episode =
                self.episodes(node).await.ok()?.into_iter().rfind(|one| one["cause"] == cause);
            episode.filter(|episode| episode["type"] == "recovered")
        };
        until(&format!("{node} to recover from {cause}"), latest).await
    }

    /// Saves the logs. No pod may have failed a probe, crashed or lacked a permission.
    pub async fn verify(&self, cluster: &Cluster) -> Result<()> {
        let own = cluster.within(NAMESPACE);
        for pod in own.count_reaches("Running", 2).await? {
            let (name, status) = (checker::name(&pod), &pod["status"]["containerStatuses"][0]);
            let log = own.kubectl(&["logs", name]).await?;
            std::fs::write(cluster.state.join(format!("logs/{name}.log")), &log)?;
            ensure!(status["restartCount"] == 0 && status["ready"] == true, "{name}: {status}");
            ensure!(
                !log.contains("these permissions") && !log.contains("is forbidden: User"),
                "{log}"
            );
        }
        Ok(())
    }
}
