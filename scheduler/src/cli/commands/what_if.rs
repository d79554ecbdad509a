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

/// Programs read this: fields may be added, and never changed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    pub pods: usize,
    pub placed: usize,
    /// Those that start once pods have been evicted.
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

/// The plan must have been committed.
pub fn verdicts(workloads: &[Workload], cache: &Cache, plan: &Plan) -> Vec<Verdict> {
    let verdict = |Workload { kind, namespace, name, uid, pods }: &Workload| {
        let (kind, namespace, name) = (kind.clone(), namespace.clone(), name.clone());
        (
            uid.clone(),
            Verdict {
                kind,
                namespace,
                name,
                pods: *pods,
                placed: 0,
                after_evictions: 0,
                nodes: BTreeSet::new(),
                reason: None,
            },
        )
    };
    let mut verdicts: BTreeMap<_, _> = workloads.iter().map(verdict).collect();
    let placed = plan.placements.iter().map(|one| (&one.pod, &one.node, true));
    let nominated = plan.nominees().map(|(pod, node)| (pod, node, false));
    for (pod, node, is_placed) in placed.chain(nominated) {
        if let Some(verdict) = pod.controller().and_then(|job| verdicts.get_mut(job)) {
            *if is_placed { &mut verdict.placed } else { &mut verdict.after_evictions } += 1;
            verdict.nodes.insert(node.clone());
        }
    }
    for (_, set) in cache.backlog().sets().filter(|_| !workloads.is_empty()) {
        for pod in set.pods() {
            if let Some(verdict) = pod
                .controller()
                .and_then(|job| verdicts.get_mut(job))
                .filter(|one| one.placed + one.after_evictions < one.pods)
            {
                verdict.reason = cache.reason(&pod.uid).map(ToString::to_string);
            }
        }
    }
    verdicts.into_values().collect()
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
