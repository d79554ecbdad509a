//! A cluster to try things on.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use weir_test::control_plane::ControlPlane;
use weir_test::kubelet::{Kubelet, RUNS_FOR, with_lease};
use weir_test::objects::{GPU, ZONE, node};
use weir_test::process::tool;
use weir_test::weir::{Weir, binary};

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes; each has 32 CPUs, and every second one has 8 GPUs
    #[arg(long, default_value_t = 6)]
    nodes: usize,

    /// Further flags for `weir run`
    #[arg(last = true)]
    flags: Vec<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let control_plane = ControlPlane::start().await?;
    let _kubelet = Kubelet::start(&control_plane.api).await?;
    let _controllers = control_plane.start_controller_manager()?;
    let _kube_scheduler = control_plane.start_kube_scheduler("default-scheduler")?;
    let nodes = (0..args.nodes).map(|index| {
        let node = node(&format!("node-{index}"), 32).label(ZONE, ["a", "b", "c"][index % 3]);
        if index % 2 == 1 { node.offers(GPU, 8) } else { node }
    });
    control_plane.api.create_all(nodes.flat_map(with_lease)).await?;
    let flags: Vec<&str> = args.flags.iter().map(String::as_str).collect();
    let weir = Weir::start(&control_plane.weir_kubeconfig(), "debug", &flags)?;
    weir.ready().await?;

    let programs = [binary()?, tool("kubectl")?.get_program().into()];
    let folders = programs.iter().filter_map(|program| program.parent()?.canonicalize().ok());
    println!("export KUBECONFIG={}", control_plane.kubeconfig().display());
    println!("export PATH='{}':\"$PATH\"", std::env::join_paths(folders)?.display());
    eprintln!(
        "\nIn another terminal, run the two lines above. Then follow docs/tutorial.md, or try:\n\n  \
         kubectl create -f examples/job.yaml\n  weir get jobs\n\n\
         A pod runs until it is deleted, or for the seconds in its annotation {RUNS_FOR}.\n\
         The page is at http://127.0.0.1:{}/, metrics at http://127.0.0.1:{}/metrics,\n\
         and logs beside the kubeconfig. Ctrl-C ends it all.",
        weir.ui_port, weir.port,
    );
    tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };
    Ok(())
}
