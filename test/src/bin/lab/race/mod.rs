//! The races. Nodes and pods exist first; then one contestant starts, on a control plane of its own.
//!
//! The rate runs from the first bind to the last, as a separate watch sees them. The *ceiling*
//! decides nothing: it posts ready-made bindings over many connections and keeps one pod watch open.

mod claims;
mod crowded;
mod judge;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, stream};
use judge::{Binds, Trickle};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use weir_test::api::{Api, NODES, PODS};
use weir_test::checker;
use weir_test::control_plane::ControlPlane;
use weir_test::devices::ALL_CLAIMS;
use weir_test::objects::{COSCHEDULING, HOSTNAME, Object, ZONE, crd, node, object, pod, term};
use weir_test::process::Process;
use weir_test::weir::Weir;

const JOB_SIZE: usize = 100;
const GANG_SIZE: usize = 8;
const CONNECTIONS: usize = 32;

#[derive(clap::Args)]
pub struct Args {
    /// The races to run
    #[arg(value_enum, default_values = ["uniform", "constrained", "idle", "singles", "gangs", "claims"])]
    races: Vec<Race>,

    /// Who runs
    #[arg(long, value_enum, value_delimiter = ',', default_value = "ceiling,weir,kube-scheduler")]
    contestants: Vec<Contestant>,

    /// The size, in percent of the full one
    #[arg(long, default_value_t = 100)]
    percent: usize,

    /// How often the contestants take turns
    #[arg(long, default_value_t = 1)]
    runs: usize,

    /// Add so many milliseconds to each request of the contestants, as the way to a managed API server does
    #[arg(long, value_name = "MS", default_value_t = 0)]
    delay: u64,

    /// Give the pods environment variables until each is about 15 kB as the API server returns it
    #[arg(long)]
    large_pods: bool,

    /// How many connections the ceiling uses; of several, the best counts
    #[arg(long, value_delimiter = ',', default_values_t = [CONNECTIONS])]
    connections: Vec<usize>,
}

/// What one heat measured.
struct Figures {
    /// Pods a second.
    rate: f64,
    /// Seconds from the start.
    first_bind: f64,
    cpu_seconds: f64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Race {
    /// 10,000 like pods on 5,000 nodes
    Uniform,
    /// 50 jobs of 100 pods on 2,000 nodes, in turn one to a host and spread over zones
    Constrained,
    /// One pod at a time on 2,000 nodes
    Idle,
    /// The same for weir alone on 5,000 nodes: with 150,000 pods running and 50,000 waiting, and empty
    Crowded,
    /// 8,000 like pods on 2,000 nodes, for comparison with the next
    Singles,
    /// The same pods as 1,000 gangs of 8, each with a PodGroup; kube-scheduler has no gangs
    Gangs,
    /// 10,000 pods with a claim for one GPU each, on 1,250 nodes of 8; the ceiling makes the same writes
    Claims,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Contestant {
    Ceiling,
    Weir,
    KubeScheduler,
}

pub async fn run(args: Args) -> Result<()> {
    for &race in &args.races {
        let (nodes, pods) = race.size(args.percent);
        println!("\n{}: {nodes} nodes, {pods} pods", label(race));
        if race == Race::Crowded {
            crowded::run(nodes, pods).await?;
            continue;
        }
        let is_for_gangs = matches!(race, Race::Singles | Race::Gangs);
        let takes_part = |contestant: &&Contestant| match contestant {
            Contestant::Ceiling => race != Race::Idle,
            Contestant::Weir => true,
            Contestant::KubeScheduler => !is_for_gangs,
        };
        let mut heats = BTreeMap::<_, Vec<Figures>>::new();
        for _ in 0..args.runs {
            for &contestant in args.contestants.iter().filter(takes_part) {
                let tries =
                    if contestant == Contestant::Ceiling { &args.connections[..] } else { &[0] };
                for &connections in tries {
                    let figures = heat(&args, race, (contestant, connections)).await?;
                    heats.entry((contestant, connections)).or_default().extend(figures);
                }
            }
        }
        summarise(&heats);
    }
    Ok(())
}

/// Prints the medians of each contestant. A ceiling comes once for each number of connections.
fn summarise(heats: &BTreeMap<(Contestant, usize), Vec<Figures>>) {
    let middle = |all: &[Figures], figure: fn(&Figures) -> f64| {
        median(&mut Vec::from_iter(all.iter().map(figure)))
    };
    let ceilings = heats.iter().filter(|((who, _), _)| *who == Contestant::Ceiling);
    let ceiling = ceilings.filter_map(|(_, all)| middle(all, |one| one.rate)).reduce(f64::max);
    for (&(contestant, connections), all) in heats {
        let Some(rate) = middle(all, |one| one.rate) else { continue };
        let share =
            ceiling.map(|ceiling| format!(", {:.0}% of the ceiling", 100.0 * rate / ceiling));
        let more = match (middle(all, |one| one.first_bind), middle(all, |one| one.cpu_seconds)) {
            (Some(first), Some(cpu)) if contestant != Contestant::Ceiling => {
                format!("first bind after {first:.2} s, {cpu:.2} CPU-s")
            }
            _ => format!("{connections} connections"),
        };
        println!(
            "  median of {}: {rate:.0} pods/s{}, {more}",
            label(contestant),
            share.unwrap_or_default()
        );
    }
}

/// Runs one contestant and prints its figures. Returns them, if the race has a rate.
async fn heat(
    args: &Args,
    race: Race,
    entrant @ (contestant, _): (Contestant, usize),
) -> Result<Option<Figures>> {
    let (nodes, pods) = race.size(args.percent);
    let control_plane = ControlPlane::start().await?;
    let api = &control_plane.api;
    api.create_all((0..nodes).map(racing_node)).await?;
    if race == Race::Gangs {
        api.install(crd(COSCHEDULING, "PodGroup")).await?;
        let group = |at| {
            object(COSCHEDULING, "PodGroup", &format!("gang-{at}"))
                .spec(json!({"minMember": GANG_SIZE}))
        };
        api.create_all((0..pods / GANG_SIZE).map(group)).await?;
    }
    let _delay = match args.delay {
        0 => None,
        delay => Some(control_plane.delay(Duration::from_millis(delay)).await?),
    };
    let (measured, figures) = if race == Race::Idle {
        (None, trickle(&control_plane, contestant, pods).await?.1)
    } else {
        let sized = |pod| if args.large_pods { enlarged(pod) } else { pod };
        api.create_all((0..pods).map(|index| sized(race.pod(index)))).await?;
        if race == Race::Claims {
            claims::create(api, nodes, pods).await?;
        }
        let bytes = api.get("/api/v1/namespaces/default/pods/pod-0").await?.to_string().len();
        let (measured, figures) = burst(&control_plane, race, entrant, nodes, pods).await?;
        let words =
            format!("{:5.0} pods/s of {:.1} kB, {figures}", measured.rate, bytes as f64 / 1000.0);
        (Some(measured), words)
    };
    let mut violations = checker::violations(&api.list(NODES).await?, &api.list(PODS).await?);
    violations.extend(weir_test::devices::violations(api).await?);
    println!("  {:14} {figures}, {} violations", label(contestant), violations.len());
    // kube-scheduler 1.34 can give a device out twice under load. That is a result, and no fault of the race.
    let is_result = (race, contestant) == (Race::Claims, Contestant::KubeScheduler);
    ensure!(violations.is_empty() || is_result, "{}", violations.join("\n"));
    Ok(measured)
}

/// Operators' pods are large mostly through their environment, and the managed fields that list it.
fn enlarged(pod: Object) -> Object {
    let variable = |at| json!({"name": format!("SETTING_NUMBER_{at}"), "value": format!("/some/path/or/address/{at:040}")});
    pod.container(json!({"env": Value::from_iter((0..82).map(variable))}))
}

/// Leaves the figures sorted.
pub fn median(figures: &mut [f64]) -> Option<f64> {
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied()
}

/// The time that all cores have been idle, in seconds. Linux only.
fn idle_seconds() -> Result<f64> {
    let uptime = std::fs::read_to_string("/proc/uptime")?;
    Ok(uptime.split_whitespace().nth(1).context("odd uptime")?.parse()?)
}

/// The ceiling's rate in the uniform race.
pub async fn ceiling_rate() -> Result<f64> {
    let (control_plane, (nodes, pods)) = (ControlPlane::start().await?, Race::Uniform.size(100));
    control_plane.api.create_all((0..nodes).map(racing_node)).await?;
    control_plane.api.create_all((0..pods).map(|index| Race::Uniform.pod(index))).await?;
    Ok(burst(&control_plane, Race::Uniform, (Contestant::Ceiling, CONNECTIONS), nodes, pods)
        .await?
        .0
        .rate)
}

/// weir's median in the idle race, in milliseconds, and the figures in words.
pub async fn idle_latency(percent: usize) -> Result<(f64, String)> {
    let (control_plane, (nodes, pods)) = (ControlPlane::start().await?, Race::Idle.size(percent));
    control_plane.api.create_all((0..nodes).map(racing_node)).await?;
    trickle(&control_plane, Contestant::Weir, pods).await
}

impl Race {
    fn size(self, percent: usize) -> (usize, usize) {
        let scaled =
            |count: usize| (count * percent / 100).next_multiple_of(JOB_SIZE).max(JOB_SIZE);
        match self {
            Self::Uniform => (scaled(5000), scaled(10_000)),
            Self::Constrained => (scaled(2000), scaled(5000)),
            Self::Claims => (scaled(10_000).div_ceil(claims::GPUS_PER_NODE), scaled(10_000)),
            Self::Idle => (scaled(2000), scaled(300)),
            Self::Crowded => (scaled(5000), scaled(300)),
            Self::Singles | Self::Gangs => (scaled(2000), scaled(8000).next_multiple_of(GANG_SIZE)),
        }
    }

    pub fn pod(self, index: usize) -> Object {
        let pod = pod(&format!("pod-{index}"), "100m").asks("memory", "128Mi").scheduler("racer");
        let job = format!("job-{}", index / JOB_SIZE);
        match (self, index / JOB_SIZE % 2) {
            (Self::Constrained, 0) => {
                pod.label("app", &job).requires("podAntiAffinity", term(&job, HOSTNAME))
            }
            (Self::Constrained, _) => {
                pod.label("app", &job).spreads(term(&job, ZONE), 1, "DoNotSchedule")
            }
            (Self::Gangs, _) => {
                pod.label("scheduling.x-k8s.io/pod-group", &format!("gang-{}", index / GANG_SIZE))
            }
            (Self::Claims, _) => pod.uses_claim(&format!("pod-{index}")),
            _ => pod,
        }
    }
}

pub fn racing_node(index: usize) -> Object {
    node(&format!("node-{index}"), 32).label(ZONE, ["a", "b", "c"][index % 3])
}

pub fn label(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn start(control_plane: &ControlPlane, contestant: Contestant) -> Result<Option<Process>> {
    Ok(match contestant {
        Contestant::Ceiling => None,
        Contestant::KubeScheduler => Some(control_plane.start_kube_scheduler("racer")?),
        Contestant::Weir => Some(
            Weir::start(&control_plane.kubeconfig(), "info", &["--scheduler-name=racer"])?.process,
        ),
    })
}

/// The median in milliseconds, and the figures in words.
async fn trickle(
    control_plane: &ControlPlane,
    contestant: Contestant,
    pods: usize,
) -> Result<(f64, String)> {
    let _process = start(control_plane, contestant)?;
    let mut trickle = Trickle::new(&control_plane.api).await?;
    for _ in 0..pods {
        trickle.add_pod().await?;
    }
    trickle.figures()
}

/// The figures, and those but the rate in words.
async fn burst(
    control_plane: &ControlPlane,
    race: Race,
    (contestant, connections): (Contestant, usize),
    nodes: usize,
    pods: usize,
) -> Result<(Figures, String)> {
    let mut binds = Binds::watch(&control_plane.api, PODS).await?;
    let statuses = if race == Race::Claims {
        claims::statuses(&control_plane.api, nodes).await?
    } else {
        Vec::new()
    };
    let started = Instant::now();
    let process = start(control_plane, contestant)?;
    let mut tasks = JoinSet::new();
    if contestant == Contestant::Ceiling {
        tasks.spawn(ceiling(
            Api::connect(&control_plane.kubeconfig()).await?,
            (nodes, pods),
            connections,
            statuses,
        ));
    }
    let (first, idle) = (binds.reach(1).await?, idle_seconds()?);
    let seconds = (binds.reach(pods).await? - first).as_secs_f64();
    let (rate, idle) = ((pods - 1) as f64 / seconds, (idle_seconds()? - idle) / seconds);
    let wait = (first - started).as_secs_f64();
    let mut figures = format!("{idle:.2} cores idle, first bind after {wait:.2} s");
    let cpu_seconds = process.as_ref().map_or(Ok(0.0), Process::cpu_seconds)?;
    if let Some(process) = process {
        figures += &format!(", {cpu_seconds:.2} CPU-s, {:.0} MiB", process.peak_mebibytes()?);
    }
    Ok((Figures { rate, first_bind: wait, cpu_seconds }, figures))
}

/// `statuses` has that of each pod's claim, if they have any.
async fn ceiling(
    api: Api,
    (nodes, pods): (usize, usize),
    connections: usize,
    statuses: Vec<Value>,
) -> Result<()> {
    let watch = api.watch::<IgnoredAny>(PODS).await?.try_for_each(async |_| Ok(()));
    let binds = stream::iter(0..pods).map(Ok).try_for_each_concurrent(connections, |index| {
        let (api, status) = (api.clone(), statuses.get(index).cloned());
        async move {
            if let Some(status) = status {
                claims::write(&api, index, status).await?;
            }
            let target = json!({"kind": "Node", "name": format!("node-{}", index % nodes)});
            let binding = json!({"metadata": {"name": format!("pod-{index}")}, "target": target});
            let path = format!("/api/v1/namespaces/default/pods/pod-{index}/binding");
            api.call(http::Method::POST, &path, &binding).await.map(drop)
        }
    });
    let claims = api.watch::<IgnoredAny>(ALL_CLAIMS).await?.try_for_each(async |_| Ok(()));
    futures::try_join!(watch, claims, binds).map(drop)
}
