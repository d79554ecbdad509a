//! How the nodes stand.

use std::collections::BTreeMap;

use cache::{Cache, NodeState};
use model::{Labels, Node, Resources, Text, Usage, WorkloadKey};
use serde::Serialize;

use super::View;
use super::gangs::HoldRow;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: Text,
    /// `open`, `held`, `avoided` or `closed`.
    pub state: &'static str,
    pub allocatable: Resources,
    pub used: Resources,
    /// The part of the node's free room that is kept for the jobs that hold it.
    pub held: Resources,
    pub held_for: Vec<WorkloadKey>,
    /// What keeps pods off the node.
    pub restrictions: Vec<String>,
    #[serde(skip)]
    pub labels: Labels,
}

/// A node's row with its free room, as JSON shows it.
#[derive(Serialize)]
pub struct FullNodeRow<'a> {
    #[serde(flatten)]
    node: &'a NodeRow,
    free: Resources,
}

impl NodeRow {
    /// The room that no pod uses. Some of it may be held.
    pub fn free(&self) -> Resources {
        self.allocatable.minus(&self.used)
    }

    pub fn full(&self) -> FullNodeRow<'_> {
        FullNodeRow { node: self, free: self.free() }
    }
}

impl View {
    pub fn node(&self, name: &str) -> Option<&NodeRow> {
        Some(&self.nodes[self.nodes.binary_search_by(|node| node.name.as_str().cmp(name)).ok()?])
    }

    /// The nodes in natural order, with `gpu-2` before `gpu-10`.
    pub fn sorted_nodes(&self) -> Vec<&NodeRow> {
        let mut nodes = Vec::from_iter(&self.nodes);
        nodes.sort_by(|a, b| alphanumeric_sort::compare_str(&a.name, &b.name));
        nodes
    }
}

/// The names of some nodes, each once, as people sort them.
pub fn in_order<'a>(nodes: impl Iterator<Item = &'a Text>) -> Vec<Text> {
    let mut nodes = Vec::from_iter(nodes.cloned());
    alphanumeric_sort::sort_str_slice(&mut nodes);
    nodes.dedup();
    nodes
}

/// The row of each node. `holds` must be the rows of the cache's holds, in the same order.
pub(super) fn rows(cache: &Cache, holds: &[HoldRow]) -> Vec<NodeRow> {
    let mut held = BTreeMap::<&Text, (Usage, Vec<WorkloadKey>)>::new();
    for (hold, row) in cache.holds().iter().zip(holds) {
        hold.room.iter().for_each(|(node, room)| held.entry(node).or_default().0.add(room));
        hold.nodes.iter().for_each(|node| held.entry(node).or_default().1.push(row.job.clone()));
    }
    let rows = cache.nodes().map(|(node, state)| {
        let (room, held_for) = held.remove(&node.name).unwrap_or_default();
        let is_closed = node.unschedulable || node.readiness.is_down() || state.is_unreadable();
        let is_avoided = !state.backoff.exclusions.is_empty() || !node.pressures.is_empty();
        let states =
            [(is_closed, "closed"), (is_avoided, "avoided"), (!held_for.is_empty(), "held")];
        let unused = |(name, amount): (&Text, u64)| (name.clone(), amount.min(state.free(name)));
        NodeRow {
            name: node.name.clone(),
            state: states.into_iter().find(|&(is_so, _)| is_so).map_or("open", |(_, name)| name),
            allocatable: node.allocatable.clone(),
            used: state.usage.resources(),
            held: room.resources().iter().map(unused).collect(),
            held_for,
            restrictions: restrictions(node, state),
            labels: node.labels.clone(),
        }
    });
    rows.collect()
}

/// What keeps pods off a node, as phrases that can follow "It is".
fn restrictions(node: &Node, state: &NodeState) -> Vec<String> {
    let exclusions = state.backoff.exclusions.iter().map(|exclusion| {
        format!("avoided for {}, after rejections with {}", exclusion.concern, exclusion.cause)
    });
    planner::restrictions(node, state).iter().map(ToString::to_string).chain(exclusions).collect()
}
