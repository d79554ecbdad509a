//! `weir simulate`: policies side by side, in virtual time.

use std::io::{IsTerminal, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use informers::Reader;
use model::{Change, Policy};
use serde_json::json;
use tokio::sync::watch;

use super::source::{self, World};
use super::{Common, Format, note};
use crate::cli::simulation::trace::Trace;
use crate::cli::simulation::{Contestant, Outcome, Scenario, example, report};
use crate::config;
use crate::observe::http::site::Site;
use crate::observe::http::ui;
use crate::observe::view::View;
use crate::text::{duration, printable};

const MOST_CSV_BYTES: u64 = 1 << 30;
/// How long a run takes before it shows progress.
const QUIET_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Nodes and jobs: CSV tables, manifests or a snapshot; a folder, or `-` for standard input [default: a bundled scenario]
    #[arg(short, long = "filename", value_name = "FILE", num_args = 1..)]
    files: Vec<PathBuf>,

    /// A config to try; repeat it to compare several [default: the snapshot's, else none]
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// Bring the arrivals this many times closer together
    #[arg(long, value_name = "FACTOR", default_value = "1", value_parser = factor)]
    load: f64,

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
        read(&args.files)?
    };
    let scenario = Scenario::new(changes, args.load, now);
    let nodes = scenario.setup.iter().filter(|change| matches!(change, Change::Node(_))).count();
    ensure!(nodes > 0, "the files have no nodes; add a table or manifests of them");
    ensure!(!scenario.arrivals.is_empty(), "the files have no pods that wait for weir");
    let mut contestants = Vec::from_iter(
        args.config
            .is_empty()
            .then(|| Contestant { name: "weir".into(), policy: Some(own_policy) }),
    );
    for path in &args.config {
        contestants.push(Contestant {
            name: path.display().to_string(),
            policy: Some(config::parse(&config::load(path)?)?),
        });
    }
    contestants.push(Contestant { name: "one pod at a time".into(), policy: None });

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

/// The cluster, and the policy and the time of a snapshot among the files.
fn read(paths: &[PathBuf]) -> Result<(Vec<Change>, Policy, Option<i64>)> {
    let (mut reader, mut trace) = (Reader::new("default"), Trace::default());
    for path in paths {
        for file in source::files_in(path, &["csv", "tsv", "yaml", "yml", "json"])? {
            let mut read_one = || -> Result<()> {
                let is_table = file.extension().is_some_and(|ending| {
                    ["csv", "tsv", "txt"].iter().any(|one| ending.eq_ignore_ascii_case(one))
                });
                if file == Path::new("-") {
                    // A table's first line has no colon, brace or dash where a manifest's has.
                    let text = informers::read_text(std::io::stdin().lock(), MOST_CSV_BYTES)?;
                    let is_table = !text
                        .trim_start()
                        .lines()
                        .next()
                        .unwrap_or_default()
                        .contains([':', '{', '[', '#', '-']);
                    return if is_table {
                        trace.read(&text)
                    } else {
                        Ok(reader.read("standard input", text.as_bytes())?)
                    };
                }
                let input = informers::open(
                    &file,
                    if is_table { MOST_CSV_BYTES } else { informers::MOST_BYTES },
                )?;
                if is_table {
                    trace.read(&informers::read_text(input, MOST_CSV_BYTES)?)
                } else {
                    Ok(reader.read(&file.to_string_lossy(), input)?)
                }
            };
            read_one().with_context(|| format!("cannot read {}", file.display()))?;
        }
    }
    let is_snapshot = reader.snapshot().is_some();
    let World { mut changes, policy, context, .. } = World::new(reader, &Common::default())?;
    trace.notes.iter().for_each(|text| note(text));
    let start = is_snapshot.then_some(context.time);
    // A table counts its times from the start of the other files.
    let origin = start.or_else(|| Scenario::stated_start(&changes)).unwrap_or(0);
    changes.extend(trace.into_changes(origin));
    Ok((changes, policy, start))
}

/// Each contestant has a thread.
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
    let mut rows = report::rows(outcomes);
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
    let (address, ends) = ui::serve(address, Site { views, history: Arc::default() })?;
    note(&format!("replaying on http://{address}/ until Ctrl-C"));
    let (started, span) =
        (Instant::now(), scenario.arrivals.last().map_or(0, |pod| pod.created) - scenario.start);
    // The plots reach back over the whole run.
    let sample_gap = (span / 500).max(1);
    scenario.replay(contestant, |mut moment| {
        let time = moment.time;
        let elapsed = time - scenario.start;
        std::thread::sleep(
            Duration::try_from_secs_f64(elapsed as f64 / speed)
                .unwrap_or(Duration::MAX)
                .saturating_sub(started.elapsed()),
        );
        let (cache, queues) = moment.explained();
        let view = View::new(cache, queues, time, &publisher.borrow(), sample_gap);
        let caveat = Some(format!(
            "This is a simulation, {} in, at {speed} times real time.",
            duration(elapsed)
        ));
        publisher.send_replace(Arc::new(View { caveat, virtual_time: Some(time), ..view }));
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
