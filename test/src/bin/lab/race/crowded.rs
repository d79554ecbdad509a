//! One new pod behind a large backlog, against one on an empty cluster.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use weir_test::control_plane::ControlPlane;
use weir_test::objects::pod;
use weir_test::until_within;
use weir_test::weir::Weir;

use super::judge::Trickle;
use super::racing_node;

const REST: Duration = Duration::from_secs(10);

/// Two clusters take turns with each new pod, so that both meet the same noise.
pub async fn run(nodes: usize, pods: usize) -> Result<()> {
    let crowds = [(30 * nodes, 10 * nodes), (0, 0)];
    let mut sides = Vec::new();
    for (running, waiting) in crowds {
        let control_plane = ControlPlane::start().await?;
        let weir = settle_crowd(&control_plane, nodes, running, waiting).await?;
        let before = weir.process.cpu_seconds()?;
        tokio::time::sleep(REST).await;
        let at_rest = weir.process.cpu_seconds()? - before;
        sides.push((Trickle::new(&control_plane.api).await?, at_rest, weir, control_plane));
    }
    for _ in 0..pods {
        for (trickle, ..) in &mut sides {
            trickle.add_pod().await?;
        }
    }
    let mut medians = Vec::new();
    for ((trickle, at_rest, weir, _), (running, waiting)) in sides.iter().zip(crowds) {
        let (median, figures) = trickle.figures()?;
        println!(
            "  {running:6} running, {waiting:5} waiting: {figures}, {at_rest:.2} CPU-s in {REST:?} at rest, {:.0} MiB",
            weir.process.peak_mebibytes()?
        );
        medians.push(median);
    }
    println!("  {:.2} times", medians[0] / medians[1]);
    Ok(())
}

/// Thirty running pods to a node leave it 2 of its CPUs, and the waiting ones ask for more, in 300 shapes.
async fn settle_crowd(
    control_plane: &ControlPlane,
    nodes: usize,
    running: usize,
    waiting: usize,
) -> Result<Weir> {
    let api = &control_plane.api;
    let member =
        |name: String, cpu: String| pod(&name, cpu).namespace("kube-public").scheduler("racer");
    let resident = |at| {
        member(format!("running-{at}"), "1".into())
            .spec(json!({"nodeName": format!("node-{}", at % nodes)}))
    };
    let misfit = |at| member(format!("waiting-{at}"), format!("{}m", 8000 + at % 300 * 50));
    api.create_all((0..nodes).map(racing_node)).await?;
    api.create_all((0..running).map(resident).chain((0..waiting).map(misfit))).await?;

    let weir = Weir::start(&control_plane.kubeconfig(), "info", &["--scheduler-name=racer"])?;
    // Each waiting pod gets its condition and its event first.
    let has_reported = async || {
        let series = r#"scheduler_schedule_attempts_total{profile="racer",result="unschedulable"}"#;
        let (before, reported) =
            (weir.process.cpu_seconds().ok()?, weir.metric(series).await.ok()?);
        tokio::time::sleep(Duration::from_secs(3)).await;
        (reported >= waiting as f64 && weir.process.cpu_seconds().ok()? - before < 0.02)
            .then_some(())
    };
    until_within(Duration::from_secs(1800), "weir to come to rest", has_reported).await?;
    Ok(weir)
}
