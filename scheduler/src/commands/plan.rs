//! `weir plan`: one round on the objects in some files.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use informers::{Decoder, Reader};
use model::{Cluster, Notice, Plan, Preemption, Text};
use serde::Serialize;

use super::{Common, printable};

#[derive(clap::Args)]
pub struct Args {
    /// Nodes and pods, as `kubectl get -o yaml|json` writes them; a folder, or `-` for standard input
    #[arg(short, long = "filename", value_name = "FILE", required = true, num_args = 1..)]
    files: Vec<PathBuf>,

    /// The output format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,

    #[command(flatten)]
    common: Common,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

/// The JSON output. Programs read it: fields may be added, and never changed.
#[derive(Serialize)]
struct Output {
    placements: Vec<Placed>,
    pending: Vec<Pending>,
    evictions: Vec<Eviction>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Eviction {
    namespace: Text,
    pod: Text,
    node: Text,
    reason: Text,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Placed {
    namespace: Text,
    pod: Text,
    node: Text,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Pending {
    namespace: Text,
    pod: Text,
    reason: Text,
}

pub fn run(args: Args) -> Result<()> {
    let policy = args.common.policy()?;
    let mut reader = Reader::new(Decoder::new(&args.common.scheduler_names()));
    for path in &args.files {
        read(&mut reader, path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    let reading = reader.finish();
    for note in &reading.notes {
        eprintln!("weir: {}", printable(note));
    }

    let mut cluster: Cluster = reading.changes.into_iter().collect();
    let plan = planner::settled_plan(
        &mut cluster,
        &policy,
        jiff::Timestamp::now().as_second(),
        &mut |_| {},
    );
    let output = Output::new(cluster, plan);
    super::print(|out| match args.output {
        Format::Table => output.write_table(out),
        Format::Json => output.write_json(out),
    })
}

fn read(reader: &mut Reader, path: &Path) -> Result<()> {
    if path == Path::new("-") {
        return Ok(reader.read("standard input", io::stdin().lock())?);
    }
    if !path.is_dir() {
        return Ok(reader.read(&path.to_string_lossy(), File::open(path)?)?);
    }
    let files = path.read_dir()?.map(|entry| Ok(entry?.path()));
    let mut files = files.collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let is_one = |ending| file.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending));
        file.is_file() && ["yaml", "yml", "json"].into_iter().any(is_one)
    });
    anyhow::ensure!(!files.is_empty(), "the folder has no .yaml, .yml or .json file");
    files.sort();
    files.iter().try_for_each(|file| read(reader, file).context(file.display().to_string()))
}

impl Output {
    fn new(mut cluster: Cluster, plan: Plan) -> Self {
        let (mut placements, mut pending) = (Vec::new(), Vec::new());
        for placement in &plan.placements {
            cluster.reserve(placement);
            let model::Placement { pod, node, .. } = placement.clone();
            placements.push(Placed {
                namespace: pod.namespace.clone(),
                pod: pod.name.clone(),
                node,
            });
        }
        for (class, reason) in &plan.waiting {
            let reason = Text::from(reason.to_string());
            for pod in cluster.backlog().get(class).into_iter().flat_map(|queue| queue.pods()) {
                let own = plan.singled_out.get(&pod.uid).map(|reason| reason.to_string().into());
                let (namespace, pod) = (pod.namespace.clone(), pod.name.clone());
                pending.push(Pending {
                    namespace,
                    pod,
                    reason: own.unwrap_or_else(|| reason.clone()),
                });
            }
        }
        let mut evictions = Vec::new();
        for Preemption { job, guarantor, victims, .. } in plan.preemptions {
            for (pod, node) in victims {
                let notice = Notice::Preempted {
                    by: job.clone(),
                    guarantor: guarantor.clone(),
                    node: node.clone(),
                };
                let (namespace, pod) = (pod.namespace.clone(), pod.name.clone());
                evictions.push(Eviction {
                    namespace,
                    pod,
                    node,
                    reason: notice.to_string().into(),
                });
            }
        }
        evictions.sort();
        placements.sort();
        pending.sort();
        Self { placements, pending, evictions }
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        writeln!(out)
    }

    fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let placed = self.placements.iter().map(|row| [&*row.namespace, &row.pod, &row.node]);
        write_rows(out, ["NAMESPACE", "POD", "NODE"], placed)?;
        let pending = self.pending.iter().map(|row| [&*row.namespace, &row.pod, &row.reason]);
        write_rows(out, ["NAMESPACE", "POD", "WAITS BECAUSE"], pending)?;
        let evictions = self.evictions.iter().map(|row| [&*row.namespace, &row.pod, &row.reason]);
        write_rows(out, ["NAMESPACE", "POD", "WOULD BE EVICTED"], evictions)?;
        write!(out, "{} placed, {} pending", self.placements.len(), self.pending.len())?;
        match self.evictions.len() {
            0 => writeln!(out),
            evictions => writeln!(out, ", {evictions} evicted"),
        }
    }
}

fn write_rows<'a>(
    out: &mut dyn Write,
    header: [&'a str; 3],
    rows: impl ExactSizeIterator<Item = [&'a str; 3]> + Clone,
) -> io::Result<()> {
    if rows.len() == 0 {
        return Ok(());
    }
    let rows = std::iter::once(header).chain(rows);
    // No valid name is longer, and a format width has a limit.
    let width =
        |column: usize| rows.clone().map(|row| row[column].len().min(253)).max().unwrap_or(0);
    let (first, second) = (width(0), width(1));
    for [a, b, c] in rows.map(|row| row.map(printable)) {
        writeln!(out, "{a:first$}   {b:second$}   {c}")?;
    }
    writeln!(out)
}
