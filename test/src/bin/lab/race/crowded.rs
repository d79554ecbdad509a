//! One new pod behind a large backlog, against one on an empty cluster.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use weir_test::api::Api;
use weir_test::control_plane::ControlPlane;
use weir_test::objects::pod;
use weir_test::process::tool;
use weir_test::until_within;
use weir_test::weir::{Weir, binary};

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
    read(&sides[0].2, &sides[0].3).await?;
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

/// Times the page and `weir get` on the crowded cluster, and the same list by kubectl.
async fn read(weir: &Weir, control_plane: &ControlPlane) -> Result<()> {
    let page = Api::local(weir.ui_port)?;
    for path in [
        "/jobs",
        "/jobs",
        "/search?q=waiting-77",
        "/jobs/kube-public/pod/waiting-77",
        "/timeline",
        "/nodes",
        "/",
    ] {
        let started = Instant::now();
        page.call(http::Method::GET, path, &json!(null)).await?;
        println!("  {:6.2} s  {path}", started.elapsed().as_secs_f64());
    }
    let mut commands = vec![(tool("kubectl")?, "get pods -A".to_owned())];
    for list in ["jobs -A", "nodes", "queues"] {
        commands.push((Command::new(binary()?), format!("get {list} --scheduler-name=racer")));
    }
    for (mut command, args) in commands {
        command.args(args.split(' ')).env("KUBECONFIG", control_plane.kubeconfig());
        command.env("KUBECACHEDIR", control_plane.file("cache"));
        let started = Instant::now();
        let output = tokio::task::spawn_blocking(move || command.output()).await??;
        ensure!(output.status.success(), "{args}: {}", String::from_utf8_lossy(&output.stderr));
        let lines = output.stdout.iter().filter(|&&byte| byte == b'\n').count();
        println!("  {:6.2} s  {args}, {lines} lines", started.elapsed().as_secs_f64());
    }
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
