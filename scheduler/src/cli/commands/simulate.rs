//! `weir simulate`: policies side by side, in virtual time.

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cache::Cache;
use informers::Reader;
use model::{Change, Policy, Text};
use planner::Method;
use serde_json::json;
use tokio::sync::watch;

use super::source::{self, World};
use super::{Common, Format, note};
use crate::cli::simulation::trace::Trace;
use crate::cli::simulation::{
    Contestant, Entrant, Outcome, Runtimes, Scenario, example, history, logs, report, shares,
};
use crate::config;
use crate::observe::forecasts::Forecasts;
use crate::observe::http::site::Site;
use crate::observe::http::ui;
use crate::observe::view::View;
use crate::text::{duration, printable};

const MOST_CSV_BYTES: u64 = 1 << 30;
/// How long a run takes before it shows progress.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// In real time, between the forecasts of a replay on the page.
const FORECAST_GAP: Duration = Duration::from_millis(500);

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
        read(&args)?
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
    args.serve.map_or(Ok(()), |address| serve(address, &scenario, &contestants[0], args.speed))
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

/// The cluster, and the policy and the time of a snapshot among the files.
fn read(args: &Args) -> Result<(Vec<Change>, Policy, Option<i64>)> {
    let (mut reader, mut trace) = (Reader::with_history("default"), Trace::default());
    for path in &args.files {
        for file in
            source::files_in(path, &["csv", "tsv", "swf", "yaml", "yml", "json"], args.recursive)?
        {
            read_file(&file, &mut reader, &mut trace)
                .with_context(|| format!("cannot read {}", file.display()))?;
        }
    }
    let is_snapshot = reader.snapshot().is_some();
    let World { mut changes, policy, context, finished, .. } = World::new(
        reader,
        &Common { scheduler_names: args.scheduler_names.clone(), config: None },
    )?;
    trace.add_logged_jobs(&changes)?;
    trace.notes.iter().for_each(|text| note(text));

    let waits = |change: &Change| matches!(change, Change::Pod(pod) if pod.node.is_none() && pod.scheduler.is_some());
    let mut start = is_snapshot.then_some(context.time);
    ensure!(
        !(args.history && finished.is_empty()),
        "the files have no finished pod that says when it started and ended"
    );
    if args.history || !(finished.is_empty() || changes.iter().chain(&trace.changes).any(waits)) {
        note(&format!("replaying {} finished pod(s)", finished.len()));
        (changes, start) = (history::rewind(changes, finished), None);
    } else if !finished.is_empty() {
        note(&format!("left out {} finished pod(s), which --history replays", finished.len()));
    }
    // A table counts its times from the start of the other files.
    let origin = start.or_else(|| Scenario::stated_start(&changes)).unwrap_or(0);
    let parts = std::mem::take(&mut trace.gpu_parts);
    changes.extend(trace.into_changes(origin));
    if args.gpu_shares {
        shares::apply(&mut changes, &parts)?;
    }
    Ok((changes, policy, start))
}

/// Reads a file as manifests or as a table, going by its extension, or without a known one by its first line.
fn read_file(file: &Path, reader: &mut Reader, trace: &mut Trace) -> Result<()> {
    let ends_in = |endings: &[&str]| {
        file.extension().is_some_and(|own| endings.iter().any(|one| own.eq_ignore_ascii_case(one)))
    };
    let name = file.to_string_lossy();
    if ends_in(&["yaml", "yml", "json"]) {
        return Ok(reader.read(&name, informers::open(file, informers::MOST_BYTES)?)?);
    }
    let (name, text) = match &*name {
        "-" => ("standard input", informers::read_text(std::io::stdin().lock(), MOST_CSV_BYTES)?),
        name => {
            (name, informers::read_text(informers::open(file, MOST_CSV_BYTES)?, MOST_CSV_BYTES)?)
        }
    };
    // A table's first line has no colon, brace or dash where a manifest's has.
    let is_manifest =
        text.trim_start().lines().next().unwrap_or_default().contains([':', '{', '[', '#', '-']);
    if ends_in(&["csv", "tsv", "txt", "swf"]) || !is_manifest || logs::is_swf(&text) {
        trace.read(&text)
    } else {
        Ok(reader.read(name, text.as_bytes())?)
    }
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

fn serve(
    address: Option<SocketAddr>,
    scenario: &Scenario,
    contestant: &Contestant,
    speed: f64,
) -> Result<()> {
    let (publisher, views) = watch::channel(Arc::new(View::default()));
    let (address, ends) = ui::serve(address, Site::of_replay(views))?;
    note(&format!("replaying on http://{address}/ until Ctrl-C"));
    let (started, span) =
        (Instant::now(), scenario.arrivals.last().map_or(0, |pod| pod.created) - scenario.start);
    // The plots reach back over the whole run.
    let sample_gap = (span / 500).max(1);
    let mut forecasts = (started, Arc::default());
    scenario.replay(contestant, |mut moment| {
        let time = moment.time;
        let elapsed = time - scenario.start;
        std::thread::sleep(
            Duration::try_from_secs_f64(elapsed as f64 / speed)
                .unwrap_or(Duration::MAX)
                .saturating_sub(started.elapsed()),
        );
        let Some(core) = moment.explained() else { return };
        let mut view = View::of_core(core, time).after(&publisher.borrow(), sample_gap);
        if forecasts.0.elapsed() >= FORECAST_GAP {
            forecasts =
                (Instant::now(), Arc::new(Forecasts::fixed(core.cache(), core.policy(), time)));
        }
        view.caveat = Some(format!(
            "This is a simulation, {} in, at {speed} times real time.",
            duration(elapsed)
        ));
        (view.fixed_time, view.origin) = (Some(time), Some(scenario.start));
        view.forecasts = forecasts.1.clone();
        publisher.send_replace(Arc::new(view));
    });
    note("the replay is over, and the page shows its end");
    bail!("the page's server stopped: {:?}", ends.blocking_recv())
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|factor| (1e-3..=1e9).contains(factor))
        .ok_or("expected a number from 0.001 on")
}
