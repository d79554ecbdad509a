//! The queue of binds, with a lane for each node.
//!
//! A lane sends one bind at a time. So when a kubelet starts to reject pods, the others planned for
//! it have not been sent yet, and can still go elsewhere.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use model::{Text, Uid};

/// Members of a gang that has begun to bind first, then the highest priority, then as planned.
pub type Turn = (Reverse<bool>, Reverse<i32>, u64);

#[derive(Default)]
pub struct Lanes {
    lanes: HashMap<Text, Lane>,
    /// The first bind of each lane that is not busy.
    heads: BTreeMap<Turn, Uid>,
    count: usize,
}

#[derive(Default)]
struct Lane {
    queue: BTreeMap<Turn, Uid>,
    is_busy: bool,
}

impl Lanes {
    pub fn count(&self) -> usize {
        self.count
    }

    /// The next bind that may be sent.
    pub fn first(&self) -> Option<&Uid> {
        self.heads.values().next()
    }

    pub fn insert(&mut self, node: &Text, turn: Turn, uid: Uid) {
        self.edit(node, |lane| _ = lane.queue.insert(turn, uid));
    }

    pub fn remove(&mut self, node: &Text, turn: Turn) {
        self.edit(node, |lane| _ = lane.queue.remove(&turn));
    }

    pub fn set_busy(&mut self, node: &Text, is_busy: bool) {
        self.edit(node, |lane| lane.is_busy = is_busy);
    }

    fn edit(&mut self, node: &Text, edit: impl FnOnce(&mut Lane)) {
        let lane = self.lanes.entry(node.clone()).or_default();
        if let Some(turn) = lane.queue.keys().next() {
            self.heads.remove(turn);
        }
        self.count -= lane.queue.len();
        edit(lane);
        self.count += lane.queue.len();
        match lane.queue.first_key_value() {
            _ if lane.is_busy => {}
            Some((&turn, uid)) => _ = self.heads.insert(turn, uid.clone()),
            None => _ = self.lanes.remove(node),
        }
    }
}
