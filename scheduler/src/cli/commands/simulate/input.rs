//! Reads the nodes and jobs to replay, from tables, logs and manifests.

use super::Args;
use crate::cli::commands::files::files_in;
use crate::cli::commands::source::World;
use crate::cli::commands::{Common, note};
use crate::cli::simulation::trace::Trace;
use crate::cli::simulation::{Scenario, history, logs, shares};
use anyhow::{Context, Result, ensure};
use informers::Reader;
use model::{Change, Policy};
use std::path::Path;

const MOST_CSV_BYTES: u64 = 1 << 30;

/// The cluster, and the policy and the time of a snapshot among the files.
pub fn read(args: &Args) -> Result<(Vec<Change>, Policy, Option<i64>)> {
    let (mut reader, mut trace) = (Reader::with_history("default"), Trace::default());
    for path in &args.files {
        for file in files_in(path, &["csv", "tsv", "swf", "yaml", "yml", "json"], args.recursive)? {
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
