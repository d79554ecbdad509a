//! `weir simulate`: policies side by side, in virtual time.

mod input;
mod replay;

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cache::Cache;
use model::{Change, Policy, Text};
use planner::Method;
use serde_json::json;

use super::source::{self};
use super::{Format, note};
use crate::cli::simulation::{Contestant, Entrant, Outcome, Runtimes, Scenario, example, report};
use crate::config;
use crate::text::{duration, printable};

/// How long a run takes before it shows progress.
const QUIET_TIME: Duration = Duration::from_secs(2);
#[derive(clap::Args)]
pub struct Args {
    /// Nodes and jobs: CSV tables, SWF or `sacct -P` logs, manifests or a snapshot; a folder, or `-` for standard input [default: a bundled scenario]
    #[arg(short, long = "filename", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,

    /// Read the folders within a folder too
    #[arg(short = 'R', long)]
    recursive: bool,

    /// The schedulerName whose pods to replay; repeat it for several [default: the snapshot's, else weir]
    #[arg(long = "scheduler-name", value_name = "NAME", value_parser = super::scheduler_name)]
    scheduler_names: Vec<Text>,

    /// A config to try; repeat it to compare several [default: the snapshot's, else none]
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// Bring the arrivals this many times closer together
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = factor)]
    load: f64,

    /// What weir is told of how long pods run
    #[arg(long, value_enum, default_value = "exact")]
    runtimes: Runtimes,
    /// Replay the pods in the files that have finished, in place of those that run and wait
    #[arg(long, requires = "files")]
    history: bool,
    /// Make the GPUs devices that pods can share, and take the column gpu_milli as a part of one
    #[arg(long, requires = "files")]
    gpu_shares: bool,
    /// The output format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,

    /// Also write a page with plots to this file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,

    /// Then replay the first policy on weir's page [default: 127.0.0.1:9348, or a free port]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, value_parser = super::address)]
    serve: Option<Option<SocketAddr>>,

    /// How many seconds pass in each second of that replay
    #[arg(long, value_name = "FACTOR", default_value = "120", value_parser = factor)]
    speed: f64,
}

pub fn run(args: Args) -> Result<()> {
    let (changes, own_policy, now) = if args.files.is_empty() {
        (example::changes(), Policy::default(), None)
    } else {
        input::read(&args)?
    };
    let scenario = Scenario::new(changes, args.load, now);
    let nodes = scenario.setup.iter().filter(|change| matches!(change, Change::Node(_))).count();
    ensure!(nodes > 0, "the files have no nodes; add a table or manifests of them");
    ensure!(!scenario.arrivals.is_empty(), "the files have no pods that wait for weir");
    let contestants = contestants(&args, own_policy)?;
    warn_of_configs(&scenario, &contestants);
    let outcomes = race(&scenario, &contestants)?;
    let span = duration(scenario.arrivals.last().map_or(0, |pod| pod.created) - scenario.start);
    let summary =
        format!("{} pods arrive within {span} on {nodes} nodes.", scenario.arrivals.len());
    if let Some(path) = &args.report {
        std::fs::write(path, report::page(&summary, &outcomes))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    super::print(|out| match args.output {
        Format::Table => write_table(out, &summary, &outcomes),
        Format::Json => super::write_json(
            out,
            &json!({"pods": scenario.arrivals.len(), "nodes": nodes, "policies": outcomes}),
        ),
    })?;
    args.serve
        .map_or(Ok(()), |address| replay::serve(address, &scenario, &contestants[0], args.speed))
}

/// The schedulers to compare. Programs find a column by its position, so new kinds come last.
fn contestants(args: &Args, own_policy: Policy) -> Result<Vec<Contestant>> {
    let mut policies =
        Vec::from_iter(args.config.is_empty().then(|| ("weir".to_owned(), own_policy)));
    for path in &args.config {
        policies.push((path.display().to_string(), config::parse(&config::load(path)?)?));
    }
    let weirs = |ending: &'static str, runtimes| {
        policies.iter().map(move |(name, policy)| Contestant {
            name: format!("{name}{ending}"),
            entrant: Entrant::Weir(Box::new(policy.clone())),
            runtimes,
        })
    };
    let baselines = [
        ("one pod at a time", Method::OneAtATime, args.runtimes),
        ("greedy", Method::Greedy, args.runtimes),
        ("EASY", Method::Easy, Runtimes::Exact),
    ];
    let baselines = baselines.map(|(name, method, runtimes)| Contestant {
        name: name.into(),
        entrant: Entrant::Baseline(method),
        runtimes,
    });
    let others = match args.runtimes {
        Runtimes::Exact => weirs(", runtimes unknown", Runtimes::Unknown),
        Runtimes::Unknown => weirs(", runtimes exact", Runtimes::Exact),
    };
    let shows_both = args.files.is_empty() || args.report.is_some();

    Ok(weirs("", args.runtimes).chain(baselines).chain(others.filter(|_| shows_both)).collect())
}

fn warn_of_configs(scenario: &Scenario, contestants: &[Contestant]) {
    let (cache, mut warnings) = (Cache::from_iter(scenario.setup.iter().cloned()), BTreeSet::new());
    for contestant in contestants {
        if let Entrant::Weir(policy) = &contestant.entrant {
            warnings.extend(source::view(&cache, policy, scenario.start).warnings());
        }
    }
    warnings.iter().for_each(|text| note(text));
}

/// Replays the scenario for every contestant, each on a thread of its own, and shows the progress.
fn race(scenario: &Scenario, contestants: &[Contestant]) -> Result<Vec<Outcome>> {
    let percents: Vec<_> = contestants.iter().map(|_| AtomicU32::new(0)).collect();
    std::thread::scope(|scope| {
        let runs = contestants.iter().zip(&percents).map(|(contestant, percent)| {
            scope.spawn(move || {
                scenario.replay(contestant, |moment| {
                    percent.store((moment.progress * 100.0) as u32, Ordering::Relaxed)
                })
            })
        });
        let (runs, started, is_terminal) =
            (runs.collect::<Vec<_>>(), Instant::now(), std::io::stderr().is_terminal());
        let mut shown = None;
        while !runs.iter().all(|run| run.is_finished()) {
            std::thread::sleep(Duration::from_millis(20));
            let percent =
                percents.iter().map(|percent| percent.load(Ordering::Relaxed)).min().unwrap_or(0);
            let percent = if is_terminal { percent } else { percent / 10 * 10 };
            if started.elapsed() > QUIET_TIME && shown.replace(percent) != Some(percent) {
                eprint!("weir: simulating, {percent}%{}", if is_terminal { '\r' } else { '\n' });
            }
        }
        if is_terminal && shown.is_some() {
            eprint!("{:30}\r", "");
        }
        runs.into_iter().map(|run| run.join().ok().context("the simulation crashed")).collect()
    })
}

fn write_table(out: &mut dyn Write, summary: &str, outcomes: &[Outcome]) -> std::io::Result<()> {
    writeln!(out, "{summary}\n")?;
    let mut rows =
        Vec::from_iter(report::rows(outcomes).into_iter().map(|row| (row.label, row.cells)));
    rows.insert(0, (String::new(), outcomes.iter().map(|one| one.policy.clone()).collect()));
    let width = rows.iter().map(|(label, _)| label.len().min(100)).max().unwrap_or(0);
    for (label, cells) in &rows {
        write!(out, "{:width$}", printable(label))?;
        for (cell, one) in cells.iter().zip(outcomes) {
            write!(out, "   {:>1$}", printable(cell), one.policy.len().clamp(8, 100))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|factor| (1e-3..=1e9).contains(factor))
        .ok_or("expected a number from 0.001 on")
}
