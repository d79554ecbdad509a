//! Jobs that really run.

use anyhow::{Result, ensure};
use weir_test::objects::{HOSTNAME, term, workload};
use weir_test::{checker, text, until};

use crate::cluster::{Cluster, IMAGE, output, pod};

pub async fn portable(cluster: &Cluster) -> Result<()> {
    let kubeconfig = format!("--kubeconfig={}", cluster.state.join("admin.kubeconfig").display());
    let report =
        output("lab", &["portable", &kubeconfig, "--image", IMAGE, "--allow-node-changes"]).await?;
    ensure!(report.matches("passed").count() == 7, "{report}");
    Ok(())
}

/// Three members, one to a node, each serve their name and fetch those of all.
pub async fn gang(cluster: &Cluster) -> Result<()> {
    let member = pod("ring", "mkdir /www; hostname >/www/index.html; httpd -f -h /www")
        .annotation("weir/gang-minimum", "all")
        .requires("podAntiAffinity", term("ring", HOSTNAME));
    cluster.create([workload("Job", 3, member)]).await?;
    let members = cluster.count_reaches("Running", 3).await?;
    let urls = Vec::from_iter(
        members.iter().map(|pod| format!("http://{}/", text(&pod["status"]["podIP"]))),
    );
    let names = Vec::from_iter(members.iter().map(checker::name));
    for name in &names {
        let fetch = ["exec", name, "--", "wget", "-q", "-O", "-", &urls[0], &urls[1], &urls[2]];
        let heard = until(&format!("{name} to reach its peers"), async || {
            cluster.kubectl(&fetch).await.ok()
        })
        .await?;
        ensure!(heard.lines().eq(names.iter().copied()), "{name} heard {heard}");
    }
    Ok(())
}
