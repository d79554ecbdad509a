//! `weir plan`: one round on a cluster as it is, or as it could be.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use cache::Cache;
use model::{Allocated, Change, DeviceChoice, ExactQuantity, Placement, Plan, Pod, Policy, Text};
use planner::Drawing;
use serde::Serialize;

use super::source::{self, Source, World};
use super::what_if::{self, Verdict};
use super::{Format, note, table};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    what_if: what_if::Changes,

    /// The output format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,

    /// Also write the round's flow network to this file, for Graphviz
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
}

/// The JSON output. Programs read it: fields may be added, and never changed.
#[derive(Default, Serialize)]
struct Output {
    placements: Vec<Placed>,
    pending: Vec<Row>,
    evictions: Vec<Row>,
    workloads: Vec<Verdict>,
    /// The pods that would be placed if the new workloads were not there.
    displaced: Vec<Row>,
    /// The evictions whose replacements have room on another node.
    moves: Vec<Move>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Placed {
    #[serde(flatten)]
    pod: Row,
    devices: Vec<Device>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Device {
    claim: Text,
    request: Text,
    driver: Text,
    pool: Text,
    device: Text,
    #[serde(rename = "consumedCapacity", skip_serializing_if = "Option::is_none")]
    consumed_capacity: Option<BTreeMap<Text, String>>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Move {
    #[serde(flatten)]
    pod: Row,
    to: Text,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    namespace: Text,
    pod: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Text>,
}

pub fn run(args: Args) -> Result<()> {
    let World { mut changes, policy, context, workloads, .. } =
        args.source.load(args.source.session()?.as_ref(), None)?;
    args.what_if.apply(&mut changes)?;
    let new: BTreeSet<_> = workloads.iter().flat_map(|workload| &workload.pods).collect();
    let without = (!new.is_empty()).then(|| {
        let is_old =
            |change: &&Change| !matches!(change, Change::Pod(pod) if new.contains(&pod.uid));
        planner::plan(
            &World::cache(&context, &policy, changes.iter().filter(is_old).cloned()),
            &policy,
            context.time,
        )
    });
    let mut cache = World::cache(&context, &policy, changes);
    if policy != Policy::default() {
        source::view(&cache, &policy, context.time).warnings().iter().for_each(|text| note(text));
    }
    if let Some(path) = &args.dot {
        let text = dot(&planner::draw(&cache, &policy));
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let plan = planner::plan(&cache, &policy, context.time);
    cache.commit(&plan, &policy, context.time);
    let output = Output {
        workloads: what_if::verdicts(&workloads, &cache, &plan),
        ..Output::new(&cache, &plan, without)
    };
    // Freeing a large cluster piece by piece takes longer than planning it.
    std::mem::forget((cache, plan));
    super::print(|out| match args.output {
        Format::Table => output.write_table(out),
        Format::Json => super::write_json(out, &output),
    })
}

impl Row {
    fn new(pod: &Pod, node: Option<&Text>, reason: Option<Text>) -> Self {
        Self {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            node: node.cloned(),
            reason,
        }
    }
}

impl Placed {
    fn new(placement: &Placement) -> Self {
        let devices = placement.devices.iter().flat_map(|DeviceChoice { claim, allocation }| {
            allocation.devices.iter().map(|Allocated { request, device, share, .. }| Device {
                claim: claim.split_once('/').unwrap_or_default().1.into(),
                request: request.clone(),
                driver: device.driver.clone(),
                pool: device.pool.clone(),
                device: device.name.clone(),
                consumed_capacity: share.as_ref().map(|share| {
                    share
                        .iter()
                        .map(|(name, amount)| (name.clone(), ExactQuantity(*amount).to_string()))
                        .collect()
                }),
            })
        });
        Self {
            pod: Row::new(&placement.pod, Some(&placement.node), None),
            devices: devices.collect(),
        }
    }
}

impl Output {
    /// Describes a plan, which must have been committed to `cache`.
    fn new(cache: &Cache, plan: &Plan, without_workloads: Option<Plan>) -> Self {
        let mut output = Self::default();
        output.placements.extend(plan.placements.iter().map(Placed::new));
        output.placements.sort();
        for (_, set) in cache.backlog().sets() {
            let reason = set.reason.as_ref().map(|reason| Text::from(reason.to_string()));
            for pod in set.pods() {
                let own = cache.backlog().pod_reasons().get(&pod.uid);
                let own = own.map(|reason| reason.to_string().into());
                output.pending.push(Row::new(pod, None, own.or_else(|| reason.clone())));
            }
        }
        for preemption in &plan.preemptions {
            for ((pod, notice), (_, node)) in preemption.notices().zip(&preemption.victims) {
                output.evictions.push(Row::new(pod, Some(node), Some(notice.to_string().into())));
                let target = preemption.moves.get(&pod.uid);
                output.moves.extend(
                    target.map(|to| Move {
                        pod: Row::new(pod, Some(node), None),
                        to: to.node.clone(),
                    }),
                );
            }
        }
        output.moves.sort();
        let would_run = without_workloads.into_iter().flat_map(|plan| plan.placements);
        let displaced = would_run
            .filter(|one| cache.pod(&one.pod.uid).is_some_and(|(_, state)| state.node().is_none()));
        output.displaced.extend(displaced.map(|one| Row::new(&one.pod, Some(&one.node), None)));
        [&mut output.pending, &mut output.evictions, &mut output.displaced]
            .into_iter()
            .for_each(|rows| rows.sort());
        output
    }

    fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let tables = [
            ("NODE", Vec::from_iter(self.placements.iter().map(|one| &one.pod))),
            ("WAITS BECAUSE", self.pending.iter().collect()),
            ("WOULD BE EVICTED", self.evictions.iter().collect()),
            ("WOULD LOSE ITS PLACE ON", self.displaced.iter().collect()),
        ];
        for (heading, rows) in tables {
            let rows = rows.iter().map(|row| {
                [
                    &*row.namespace,
                    &row.pod,
                    row.reason.as_deref().or(row.node.as_deref()).unwrap_or_default(),
                ]
            });
            table::write(out, ["NAMESPACE", "POD", heading], rows)?;
        }
        for verdict in &self.workloads {
            let Verdict { kind, namespace, name, .. } = verdict;
            writeln!(
                out,
                "{}",
                printable(&format!("{kind} {namespace}/{name} {}", verdict.in_words()))
            )?;
        }
        write!(out, "{} placed, {} pending", self.placements.len(), self.pending.len())?;
        let counts =
            [(self.evictions.len() - self.moves.len(), "evicted"), (self.moves.len(), "moved")];
        for (pods, fate) in counts.into_iter().filter(|&(pods, _)| pods > 0) {
            write!(out, ", {pods} {fate}")?;
        }
        writeln!(out)
    }
}

/// The flow network in Graphviz's DOT language. Each arc shows its flow and its capacity.
fn dot(Drawing { vertices, arcs, .. }: &Drawing) -> String {
    let mut text = String::from("digraph round {\n  rankdir=LR;\n  node [shape=box];\n");
    for (vertex, lines) in vertices.iter().enumerate() {
        let escaped = |line: &String| {
            printable(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
        };
        text += &format!(
            "  {vertex} [label=\"{}\"];\n",
            lines.iter().map(escaped).collect::<Vec<_>>().join("\\n")
        );
    }
    for (tail, head, flow, capacity) in arcs {
        let style = if *flow > 0 { "bold" } else { "dotted" };
        text += &format!("  {tail} -> {head} [label=\"{flow}/{capacity}\", style={style}];\n");
    }
    text + "}\n"
}
