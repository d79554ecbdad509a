//! `weir run`: connect, serve the probes, and schedule until told to stop.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use informers::Informers;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tracing::info;
use tracing_subscriber::EnvFilter;

use super::Common;
use crate::api::Api;
use crate::engine::Engine;
use crate::health::History;
use crate::health::store::Store;
use crate::http::{admin, ui};
use crate::metrics::Metrics;

const USUAL_UI_ADDRESS: &str = "127.0.0.1:9348";
const OWN_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
const LAST_SAVE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Where to serve /metrics, /healthz, /livez and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9347", value_parser = address)]
    listen: SocketAddr,

    /// Where to serve /api/v1/, which has no authentication [default: 127.0.0.1:9348, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    ui_listen: Option<SocketAddr>,

    /// Where to store the node history [default: the pod's own namespace, else kube-system]
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,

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
    let listener = listen(args.listen).await?;
    let ui_listener = match args.ui_listen {
        Some(address) => listen(address).await?,
        None => match TcpListener::bind(USUAL_UI_ADDRESS).await {
            Ok(listener) => listener,
            Err(_) => listen(([127, 0, 0, 1], 0).into()).await?,
        },
    };
    let own_namespace = || namespace(std::fs::read_to_string(OWN_NAMESPACE).ok()?.trim()).ok();
    let namespace = args.namespace.or_else(own_namespace).unwrap_or("kube-system".into());
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop =
        async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };

    let metrics = Arc::new(Metrics::new(&names)?);
    let (listen, ui) = (listener.local_addr()?, ui_listener.local_addr()?);
    info!(%listen, %ui, namespace, names = %names.join(","), "starting");
    let (probes, history) = (Arc::new(admin::Probes::default()), Arc::new(History::default()));
    let admin =
        tokio::spawn(admin::serve(listener, metrics.clone(), probes.clone(), history.clone()));
    let ui = tokio::spawn(ui::serve(ui_listener, history.clone()));

    let store = Store::new(
        api.clone(),
        history.clone(),
        metrics.clone(),
        &namespace,
        &args.common.scheduler_names[0],
    );
    let ((deliveries, stored), (stop_store, store_stops)) = (mpsc::channel(2), oneshot::channel());
    let mut store = tokio::spawn(store.run(deliveries, store_stops));
    let informers = Informers::start(api.client(), &names);
    let mut engine = Engine::new(api, informers, policy, metrics, probes, history);
    tokio::select! {
        failure = engine.run(stored) => return failure.map(|never| match never {}),
        ended = admin => anyhow::bail!("the metrics server stopped: {ended:?}"),
        ended = ui => anyhow::bail!("the server of /api/v1/ stopped: {ended:?}"),
        ended = &mut store => anyhow::bail!("the history store stopped: {ended:?}"),
        () = stop() => info!("stopping once the binds in flight are done"),
    }
    drop(stop_store);
    let finish = async { tokio::join!(engine.drain(), tokio::time::timeout(LAST_SAVE, store)) };
    tokio::select! {
        _ = finish => Ok(()),
        () = stop() => Ok(()),
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// The name goes into paths.
fn namespace(name: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if name.is_empty() || name.len() > 63 || !name.chars().all(is_allowed) {
        return Err("a namespace has 1 to 63 lowercase letters, digits or '-'");
    }
    Ok(name.into())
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
