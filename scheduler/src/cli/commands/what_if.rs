//! Changes to a cluster that `weir plan` can try, and what becomes of new workloads.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use cache::Cache;
use informers::Workload;
use model::{Change, DeviceChange, Node, Plan, Text};
use serde::Serialize;

use super::note;

const MOST_NEW_NODES: u32 = 10_000;

#[derive(clap::Args)]
pub struct Changes {
    /// Add empty copies of a node; repeat it for several kinds
    #[arg(long, value_name = "NODE=COUNT", value_parser = copies)]
    add_nodes: Vec<(Text, u32)>,

    /// Cordon a node, and plan the replacements of weir's pods on it; repeat it for several
    #[arg(long, value_name = "NODE")]
    drain: Vec<Text>,
}

/// What a plan does with one new workload. Programs read this as JSON: fields may be added, and never changed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    pub pods: usize,
    pub placed: usize,
    /// How many of the workload's pods start once victims have been evicted.
    pub after_evictions: usize,
    pub nodes: BTreeSet<Text>,
    pub reason: Option<String>,
}

impl Changes {
    pub fn apply(&self, changes: &mut Vec<Change>) -> Result<()> {
        let find = |changes: &[Change], name: &Text| {
            let found = changes.iter().find_map(|change| match change {
                Change::Node(node) if node.name == *name => Some(node.clone()),
                _ => None,
            });
            found.with_context(|| format!("there is no node {name}"))
        };
        let mut counts = std::collections::BTreeMap::<&Text, u32>::new();
        for (name, count) in &self.add_nodes {
            *counts.entry(name).or_default() += count;
        }
        for (name, count) in counts {
            let node = find(changes, name)?;
            let slices = changes.iter().filter_map(|change| match change {
                Change::Device(name, DeviceChange::Slice(slice)) => Some((name, slice.as_ref()?)),
                _ => None,
            });
            changes.extend(Change::copies(&node, count, slices));
        }
        for name in &self.drain {
            let (node, mut lost, mut drained) = (find(changes, name)?, 0, Vec::new());
            changes.push(Change::Node(Node { unschedulable: true, ..node }));
            for change in changes.iter_mut() {
                let Change::Pod(pod) = change else { continue };
                if pod.node.as_ref() != Some(name) || pod.belongs_to_node() {
                    continue;
                }
                drained.push(pod.uid.clone());
                if pod.scheduler.is_some() && pod.owner.is_some() && !pod.terminating {
                    *pod = pod.replacement();
                } else {
                    lost += usize::from(!pod.terminating);
                    *change = Change::Nothing;
                }
            }
            for change in changes.iter_mut() {
                if let Change::Device(_, DeviceChange::Claim(Some(claim))) = change {
                    drained.iter().for_each(|pod| claim.release(pod));
                }
            }
            if lost > 0 {
                note(&format!(
                    "{lost} pod(s) on {name} have no controller or are another scheduler's, and are not placed again"
                ));
            }
        }
        Ok(())
    }
}

/// The verdict on each workload, from a committed plan. Only weir's pods count, unless a workload has none.
pub fn verdicts(workloads: &[Workload], cache: &Cache, plan: &Plan) -> Vec<Verdict> {
    let nominated = BTreeMap::from_iter(plan.nominees().map(|(pod, node)| (&pod.uid, node)));
    let verdict = |Workload { kind, namespace, name, pods }: &Workload| {
        let own = Vec::from_iter(
            pods.iter().filter_map(|uid| cache.pod(uid)).filter(|(pod, _)| pod.scheduler.is_some()),
        );
        let placed = Vec::from_iter(own.iter().filter_map(|(_, state)| state.node()));
        let later = Vec::from_iter(pods.iter().filter_map(|uid| nominated.get(uid).copied()));
        let waiting = pods.iter().filter(|uid| !nominated.contains_key(uid));
        Verdict {
            kind: kind.clone(),
            namespace: namespace.clone(),
            name: name.clone(),
            pods: if own.is_empty() { pods.len() } else { own.len() },
            placed: placed.len(),
            after_evictions: later.len(),
            nodes: placed.into_iter().chain(later).cloned().collect(),
            reason: waiting.rev().find_map(|uid| cache.reason(uid)).map(ToString::to_string),
        }
    };
    let mut verdicts = Vec::from_iter(workloads.iter().map(verdict));
    verdicts
        .sort_by(|a, b| (&a.kind, &a.namespace, &a.name).cmp(&(&b.kind, &b.namespace, &b.name)));
    verdicts
}

impl Verdict {
    pub fn in_words(&self) -> String {
        let Self { pods, placed, after_evictions, nodes, reason, .. } = self;
        let starts = match (*placed, *after_evictions) {
            (0, 0) if reason.is_none() && *pods > 0 => {
                return "is not for weir: its pods name another scheduler".into();
            }
            (0, 0) => "would wait".into(),
            (placed, 0) if placed == *pods => {
                format!("would start now, on {} node(s)", nodes.len())
            }
            (placed, 0) => format!("would start {placed} of {pods} pods now"),
            (placed, later) => format!(
                "would start {} of {pods} pods, {later} of them after evictions",
                placed + later
            ),
        };
        reason.as_ref().map_or(starts.clone(), |reason| format!("{starts}. {reason}"))
    }
}

fn copies(text: &str) -> Result<(Text, u32), String> {
    let parsed =
        text.rsplit_once('=').and_then(|(name, count)| Some((name.into(), count.parse().ok()?)));
    parsed
        .filter(|(_, count)| *count <= MOST_NEW_NODES)
        .ok_or(format!("expected a node and a number up to {MOST_NEW_NODES}, such as gpu-1=4"))
}
