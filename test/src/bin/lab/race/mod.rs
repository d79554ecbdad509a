//! The races. Nodes and pods exist first; then one contestant starts, on a control plane of its own.
//!
//! The rate runs from the first bind to the last, as a separate watch sees them. The *ceiling*
//! decides nothing: it posts ready-made bindings over 32 connections and keeps one pod watch open.

mod claims;
mod crowded;
mod judge;

use std::collections::BTreeMap;
use std::time::Instant;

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
        let mut rates = BTreeMap::<Contestant, Vec<f64>>::new();
        for _ in 0..args.runs {
            for &contestant in args.contestants.iter().filter(takes_part) {
                let rate = heat(race, contestant, nodes, pods).await?;
                rates.entry(contestant).or_default().extend(rate);
            }
        }
        let medians: BTreeMap<_, _> =
            rates.into_iter().filter_map(|(who, mut all)| Some((who, median(&mut all)?))).collect();
        if let Some(ceiling) = medians.get(&Contestant::Ceiling) {
            for (&contestant, rate) in &medians {
                let (name, share) = (label(contestant), 100.0 * rate / ceiling);
                println!("  median of {name}: {rate:.0} pods/s, {share:.0}% of the ceiling");
            }
        }
    }
    Ok(())
}

/// Runs one contestant and prints its figures. Returns its rate, if the race has one.
async fn heat(
    race: Race,
    contestant: Contestant,
    nodes: usize,
    pods: usize,
) -> Result<Option<f64>> {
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
    let (rate, figures) = if race == Race::Idle {
        (None, trickle(&control_plane, contestant, pods).await?.1)
    } else {
        api.create_all((0..pods).map(|index| race.pod(index))).await?;
        if race == Race::Claims {
            claims::create(api, nodes, pods).await?;
        }
        let (rate, figures) = burst(&control_plane, race, contestant, nodes, pods).await?;
        (Some(rate), format!("{rate:5.0} pods/s, {figures}"))
    };
    let mut violations = checker::violations(&api.list(NODES).await?, &api.list(PODS).await?);
    violations.extend(weir_test::devices::violations(api).await?);
    println!("  {:14} {figures}, {} violations", label(contestant), violations.len());
    // kube-scheduler 1.34 can give a device out twice under load. That is a result, and no fault of the race.
    let is_result = (race, contestant) == (Race::Claims, Contestant::KubeScheduler);
    ensure!(violations.is_empty() || is_result, "{}", violations.join("\n"));
    Ok(rate)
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
    Ok(burst(&control_plane, Race::Uniform, Contestant::Ceiling, nodes, pods).await?.0)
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

/// The rate, and the other figures in words.
async fn burst(
    control_plane: &ControlPlane,
    race: Race,
    contestant: Contestant,
    nodes: usize,
    pods: usize,
) -> Result<(f64, String)> {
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
            nodes,
            pods,
            statuses,
        ));
    }
    let (first, idle) = (binds.reach(1).await?, idle_seconds()?);
    let seconds = (binds.reach(pods).await? - first).as_secs_f64();
    let (rate, idle) = ((pods - 1) as f64 / seconds, (idle_seconds()? - idle) / seconds);
    let wait = (first - started).as_secs_f64();
    let mut figures = format!("{idle:.2} cores idle, first bind after {wait:.2} s");
    if let Some(process) = process {
        figures +=
            &format!(", {:.2} CPU-s, {:.0} MiB", process.cpu_seconds()?, process.peak_mebibytes()?);
    }
    Ok((rate, figures))
}

/// `statuses` has that of each pod's claim, if they have any.
async fn ceiling(api: Api, nodes: usize, pods: usize, statuses: Vec<Value>) -> Result<()> {
    let watch = api.watch::<IgnoredAny>(PODS).await?.try_for_each(async |_| Ok(()));
    let binds = stream::iter(0..pods).map(Ok).try_for_each_concurrent(32, |index| {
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
