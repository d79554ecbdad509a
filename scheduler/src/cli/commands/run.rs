//! `weir run`: connect, serve the probes, win the lease, and schedule until told to stop.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use informers::Informers;
use model::Memory;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tracing::{error, info};

use super::{Common, address, exit_code, namespace};
use crate::apiserver::api::{Api, Purpose};
use crate::apiserver::driver::{Driver, Shared, Stored};
use crate::apiserver::election::{Election, Role};
use crate::apiserver::mandate::Mandate;
use crate::apiserver::store::Home;
use crate::apiserver::store::history::Store;
use crate::apiserver::store::settings::{self, Settings};
use crate::apiserver::store::{memory, usage};
use crate::apiserver::{contact, permissions};
use crate::cli::reload;
use crate::observe::http::site::Site;
use crate::observe::http::{admin, ui};
use crate::observe::logging;
use crate::observe::metrics::Metrics;
use crate::observe::view::View;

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

    /// Where to serve the page and /api/v1/, which have no authentication [default: 127.0.0.1:9348, or a free port]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    ui_listen: Option<SocketAddr>,

    /// Where to keep the lease and the stored state [default: the pod's own namespace, else kube-system]
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,

    /// Allow the name `default-scheduler`; kube-scheduler must not be running
    #[arg(long)]
    replace_default_scheduler: bool,

    /// Whether replicas elect a leader; without that, run only one
    #[arg(long, value_name = "BOOL", default_value = "true", num_args = 0..=1, default_missing_value = "true", action = clap::ArgAction::Set)]
    leader_elect: bool,

    /// How long a standby waits for a leader that has stopped renewing
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = lease_duration)]
    lease_duration: Duration,

    /// The format of the log
    #[arg(long, value_enum, default_value = "text")]
    log_format: logging::Format,

    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> ExitCode {
    let format = args.log_format;
    logging::start(format);
    // The driver runs on this thread and all I/O on the workers, so planning stalls no request.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = runtime.worker_threads((cores - 1).clamp(1, 4)).enable_all().build();
    match (runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(schedule(args))), format)
    {
        (Err(cause), logging::Format::Json) => {
            error!("{cause:#}");
            ExitCode::FAILURE
        }
        (outcome, _) => exit_code(outcome),
    }
}

async fn schedule(args: Args) -> Result<()> {
    let settings = args.common.over(Settings::default())?;
    let names = settings.scheduler_names.clone();
    ensure!(
        args.replace_default_scheduler || !names.contains(&"default-scheduler".into()),
        "the name default-scheduler would race kube-scheduler for its pods; \
         if that is not running, add --replace-default-scheduler"
    );
    let (policy, policies) = watch::channel(settings.policy()?);
    let (settings, to_publish) = watch::channel(settings);
    let mandate = args.leader_elect.then(Mandate::default);
    let api = Api::connect(args.kubeconfig.as_deref(), None, Purpose::Schedule)
        .await?
        .under(mandate.clone());
    let own_namespace = || namespace(std::fs::read_to_string(OWN_NAMESPACE).ok()?.trim()).ok();
    let namespace = args.namespace.clone().or_else(own_namespace).unwrap_or("kube-system".into());
    let home = Home::new(namespace, &args.common.first_name());
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop =
        async || tokio::select! { _ = terminate.recv() => (), _ = interrupt.recv() => () };

    // The background services. None ends while all is well, so the first that does stops weir.
    let mut services = JoinSet::<Result<()>>::new();
    let shared = Shared {
        metrics: Arc::new(Metrics::new(&names)?),
        probes: Arc::default(),
        history: Arc::default(),
        journal: Arc::default(),
        ledgers: watch::Sender::default(),
        views: watch::Sender::new(Arc::new(View::of_standby())),
    };
    let (listen, ui) = serve(&args, &shared, &mut services).await?;
    info!(version = env!("CARGO_PKG_VERSION"), %listen, %ui, namespace = home.namespace, names = names.join(","), "starting");
    let reloading =
        reload::follow(args.common.config.clone(), policy, settings, shared.metrics.clone());
    services.spawn(async { match reloading.await {} });
    let (checker, place, elects) = (api.clone(), home.clone(), args.leader_elect);
    services.spawn(async move {
        permissions::check(&checker, &place, elects).await?;
        std::future::pending().await
    });

    let (leads, is_leading) = watch::channel(false);
    let contact = contact::watch(api.clone(), mandate.clone(), is_leading, shared.metrics.clone());
    services.spawn(async { match contact.await {} });
    services.spawn(api.clone().await_expiry());

    let (resign, resigns) = oneshot::channel();
    let (mut role, mut election) = elect(&args, &home, mandate, resigns)?;
    let has_waited = tokio::select! {
        role = role.wait_for(|role| *role != Role::Undecided) => role.is_ok_and(|role| *role == Role::Standby),
        () = stop() => return Ok(()),
    };
    let (memories, to_save) = watch::channel(Memory::default());
    let (usage, used) = mpsc::channel(16);
    let mut driver = Driver::new(
        api.clone(),
        Informers::start(api.client(), &names),
        policies,
        memories,
        usage,
        shared.clone(),
    );
    let (mut stores, (stop_history, history_stops)) = (JoinSet::new(), oneshot::channel());
    let lead = async {
        driver.stand_by(role, has_waited).await?;
        leads.send_replace(true);
        shared.metrics.leader.set(1);
        let ((to_history, history), (to_memory, memory)) = (mpsc::channel(2), mpsc::channel(2));
        let store = Store::new(api.clone(), shared.history.clone(), shared.metrics.clone(), &home);
        stores.spawn(store.run(to_history, history_stops));
        stores.spawn(memory::keep(api.clone(), home.clone(), to_memory, to_save));
        stores.spawn(usage::keep(api.clone(), home.clone(), used, shared.ledgers.clone()));
        tokio::select! {
            failure = driver.run(Stored { history, memory }) => failure,
            never = settings::publish(&api, &home, to_publish) => match never {},
        }
    };
    tokio::select! {
        failure = lead => return failure.map(|never| match never {}),
        Some(ended) = services.join_next() => return ended?,
        ended = &mut election => return ended.context("the election stopped")?,
        () = stop() => info!("stopping once the binds in flight are done"),
    }

    drop(stop_history);
    let finish = async {
        let (is_settled, _) =
            tokio::join!(driver.drain(), tokio::time::timeout(LAST_SAVE, stores.join_all()));
        _ = resign.send(is_settled);
        _ = tokio::join!(election, driver.flush());
    };
    tokio::select! {
        () = finish => Ok(()),
        () = stop() => Ok(()),
    }
}

/// Starts both HTTP servers, and returns the addresses of the probes and of the page.
async fn serve(
    args: &Args,
    shared: &Shared,
    services: &mut JoinSet<Result<()>>,
) -> Result<(SocketAddr, SocketAddr)> {
    let listener = TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    let site = Site {
        views: shared.views.subscribe(),
        history: shared.history.clone(),
        journal: shared.journal.clone(),
        ledgers: shared.ledgers.subscribe(),
        probes: Some(shared.probes.clone()),
    };
    let (listen, (ui, page)) = (listener.local_addr()?, ui::serve(args.ui_listen, site)?);
    let admin = admin::serve(
        listener,
        shared.metrics.clone(),
        shared.probes.clone(),
        shared.history.clone(),
    );
    services.spawn(async { match admin.await {} });
    services.spawn(async { bail!("the page's server stopped: {:?}", page.await) });
    Ok((listen, ui))
}

/// Starts the election, and returns channels for this replica's role and for the election's outcome. The election has a
/// thread and connections of its own, so that no burst of work delays a renewal.
fn elect(
    args: &Args,
    home: &Home,
    mandate: Option<Mandate>,
    resigns: oneshot::Receiver<bool>,
) -> Result<(watch::Receiver<Role>, oneshot::Receiver<Result<()>>)> {
    let ((role, roles), (ended, ends)) = (watch::channel(Role::Undecided), oneshot::channel());
    let (kubeconfig, home, duration) = (args.kubeconfig.clone(), home.clone(), args.lease_duration);
    let campaign = async move {
        let Some(mandate) = mandate else {
            role.send_replace(Role::Leader);
            _ = resigns.await;
            return Ok(());
        };
        let api = Api::connect(kubeconfig.as_deref(), None, Purpose::Schedule).await?;
        Election::new(api, &home, duration, mandate).run(role, resigns).await
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::Builder::new()
        .name("election".into())
        .spawn(move || _ = ended.send(runtime.block_on(campaign)))?;
    Ok((roles, ends))
}

fn lease_duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = informers::parse_duration(text).filter(|seconds| (2..=3600).contains(seconds));
    seconds
        .map(|seconds| Duration::from_secs(seconds as u64))
        .ok_or("expected a duration from 2s to 1h")
}
