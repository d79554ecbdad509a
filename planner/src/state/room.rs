//! The free room of the nodes in each stage. It takes memory only for the nodes that a round changes.

use model::NodeId;
use rustc_hash::FxHashMap;

use super::snapshot::Snapshot;
use crate::index::room::Need;
use crate::timeline::{ALWAYS, END, Sign, Stages, Timeline};

/// How many nodes make a page. A page of the index's table is copied when one of its rows first changes.
const PAGE: usize = 64;

pub struct Room<'a> {
    snapshot: &'a Snapshot<'a>,
    width: usize,
    table: &'a [u64],
    /// Rows of what is free in every stage.
    pages: Vec<Option<Box<[u64]>>>,
    timelines: FxHashMap<NodeId, NodeTimeline>,
}

/// The room of a node that differs between stages, or that has gained on the index.
struct NodeTimeline {
    /// The free room by column and stage. It is negative where the node is overcommitted, so that room which comes free
    /// makes up for that first.
    free: Vec<Timeline<i128>>,
    /// How many changes to the node are in effect. The timeline is dropped when the last is undone.
    changes: usize,
}

impl<'a> Room<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let (width, table) = (snapshot.nodes.resources.len(), snapshot.nodes.room.table());
        let pages = vec![None; snapshot.nodes.facts.len().div_ceil(PAGE)];
        Self { snapshot, width, table, pages, timelines: FxHashMap::default() }
    }

    /// What is free in every stage.
    pub fn row(&self, node: NodeId) -> &[u64] {
        match &self.pages[node.index() / PAGE] {
            Some(page) => &page[node.index() % PAGE * self.width..][..self.width],
            None => &self.table[node.index() * self.width..][..self.width],
        }
    }

    /// By column, what is free in all of some stages.
    pub fn free(&self, node: NodeId, stages: Stages) -> impl Fn(usize) -> u64 {
        let (row, timeline) =
            (self.row(node), (stages != ALWAYS).then(|| self.timelines.get(&node)).flatten());
        move |column| {
            timeline.map_or(row[column], |timeline| least(&timeline.free[column][stages.clone()]))
        }
    }

    /// The nodes that may have more room in some stage than the index says, in no order.
    pub fn with_timeline(&self) -> impl Iterator<Item = NodeId> {
        self.timelines.keys().copied()
    }

    /// Takes room that is free in all stages, or gives such room back.
    pub fn change_always(&mut self, node: NodeId, needs: &[Need], sign: Sign) {
        if self.timelines.contains_key(&node) {
            return self.change_timeline(node, needs, ALWAYS, sign);
        }
        let row = self.row_mut(node);
        for &(column, amount) in needs {
            row[column] = (i128::from(row[column]) + sign.of(amount)) as u64;
        }
    }

    /// Adds room in some stages, or takes it. [`Room::undo`] takes that back.
    pub fn change(&mut self, node: NodeId, needs: &[Need], stages: Stages, sign: Sign) {
        if !self.timelines.contains_key(&node) {
            let (state, resources) = (self.snapshot.state(node), &self.snapshot.nodes.resources);
            let free = self.row(node).iter().zip(resources).map(|(&free, resource)| {
                let excess = || {
                    state
                        .taken(&resource.name)
                        .saturating_sub(state.allocatable(&resource.name).into())
                };
                [if free > 0 { free.into() } else { -(excess() as i128) }; END]
            });
            self.timelines.insert(node, NodeTimeline { free: free.collect(), changes: 0 });
        }
        self.timelines.entry(node).and_modify(|timeline| timeline.changes += 1);
        self.change_timeline(node, needs, stages, sign);
    }

    pub fn undo(&mut self, node: NodeId, needs: &[Need], stages: Stages, sign: Sign) {
        self.change_timeline(node, needs, stages, sign.opposite());
        self.timelines.entry(node).and_modify(|timeline| timeline.changes -= 1);
        if self.timelines[&node].changes == 0 {
            self.timelines.remove(&node);
        }
    }

    fn change_timeline(&mut self, node: NodeId, needs: &[Need], stages: Stages, sign: Sign) {
        for &(column, amount) in needs {
            let Some(timeline) = self.timelines.get_mut(&node) else { return };
            timeline.free[column][stages.clone()]
                .iter_mut()
                .for_each(|free| *free += sign.of(amount));
            let always = least(&timeline.free[column]);
            if self.row(node)[column] != always {
                self.row_mut(node)[column] = always;
            }
        }
    }

    fn row_mut(&mut self, node: NodeId) -> &mut [u64] {
        let (page, length) = (node.index() / PAGE, PAGE * self.width);
        let copy = || self.table[page * length..self.table.len().min((page + 1) * length)].into();
        &mut self.pages[page].get_or_insert_with(copy)[node.index() % PAGE * self.width..]
            [..self.width]
    }
}

fn least(free: &[i128]) -> u64 {
    free.iter().min().map_or(0, |&least| least.clamp(0, u64::MAX.into()) as u64)
}
