//! `weir run`: connect, serve the probes, and schedule until told to stop.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use informers::Informers;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;
use tracing_subscriber::EnvFilter;

use super::Common;
use crate::api::Api;
use crate::engine::Engine;
use crate::http;
use crate::metrics::Metrics;

#[derive(clap::Args)]
pub struct Args {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Where to serve /metrics, /healthz, /livez and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9347", value_parser = address)]
    listen: SocketAddr,

    /// Allow the name `default-scheduler`; kube-scheduler must not be running
    #[arg(long)]
    replace_default_scheduler: bool,

    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> Result<()> {
    // kube logs each failed request itself; weir says it once, in its own words.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,kube=off".into());
    let colored = std::io::stderr().is_terminal();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
    logs.with_writer(std::io::stderr).with_ansi(colored).init();

    // The engine runs on this thread and all I/O on the workers, so planning stalls no request.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    runtime.worker_threads((cores - 1).clamp(1, 4)).enable_all().build()?.block_on(schedule(args))
}

async fn schedule(args: Args) -> Result<()> {
    let names = args.common.scheduler_names();
    ensure!(
        args.replace_default_scheduler || !names.contains(&"default-scheduler".into()),
        "the name default-scheduler would race kube-scheduler for its pods; \
         if that is not running, add --replace-default-scheduler"
    );
    let policy = args.common.policy()?;
    let api = Api::connect(args.kubeconfig.as_deref()).await?;
    let listener = TcpListener::bind(args.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}", args.listen))?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop =
        async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };

    let metrics = Arc::new(Metrics::new(&names)?);
    info!(listen = %listener.local_addr()?, names = %names.join(","), "starting");
    let probes = Arc::new(http::Probes::default());
    let server = tokio::spawn(http::serve(listener, metrics.clone(), probes.clone()));
    let informers = Informers::start(api.client(), &names);
    let mut engine = Engine::new(api, informers, policy, metrics, probes);
    tokio::select! {
        failure = engine.run() => return failure.map(|never| match never {}),
        ended = server => anyhow::bail!("the HTTP server stopped: {ended:?}"),
        () = stop() => info!("stopping once the binds in flight are done"),
    }
    tokio::select! {
        () = engine.drain() => Ok(()),
        () = stop() => Ok(()),
    }
}

/// Also takes `localhost:9347`, and `:9347` for every interface, as Kubernetes components do.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    text.parse().map_err(|_| "expected an address and a port, such as 127.0.0.1:9347")
}
