//! The queue of binds, with a lane for each node.
//!
//! A lane sends one bind at a time. So when a kubelet starts to reject pods, the others planned for
//! it have not been sent yet, and can still go elsewhere. A long lane starts early, or it would
//! still be sending one by one when all the others are done.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use model::{Text, Uid};

use super::IN_FLIGHT;

/// Members of a gang that has begun to bind first, then the highest priority, then as planned.
pub type Turn = (Reverse<bool>, Reverse<i32>, u64);

#[derive(Default)]
pub struct Lanes {
    lanes: HashMap<Text, Lane>,
    /// The first bind of each lane that is not busy.
    heads: BTreeMap<(Turn, u64), Uid>,
    count: usize,
}

#[derive(Default)]
struct Lane {
    queue: BTreeMap<Turn, Uid>,
    is_busy: bool,
}

impl Lane {
    /// Its first bind, and where that stands among the other lanes'. Each bind behind it moves it
    /// up by as many turns as pass while one is in flight. Its own turn breaks ties.
    fn head(&self) -> Option<((Turn, u64), &Uid)> {
        let (&(urgency, priority, turn), uid) = self.queue.first_key_value()?;
        let lead = ((self.queue.len() - 1) * IN_FLIGHT) as u64;
        Some((((urgency, priority, turn.saturating_sub(lead)), turn), uid))
    }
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
        if let Some((place, _)) = lane.head() {
            self.heads.remove(&place);
        }
        self.count -= lane.queue.len();
        edit(lane);
        self.count += lane.queue.len();
        match lane.head() {
            _ if lane.is_busy => {}
            Some((place, uid)) => _ = self.heads.insert(place, uid.clone()),
            None => _ = self.lanes.remove(node),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_lane_that_was_planned_last_leaves_no_tail() {
        let (mut lanes, mut nodes) = (Lanes::default(), HashMap::new());
        for at in 0..40 * IN_FLIGHT as u64 {
            let node = Text::from(at.min(40 * IN_FLIGHT as u64 - 30).to_string());
            let (turn, uid) = ((Reverse(false), Reverse(0), at), Uid(at.to_string().into()));
            nodes.insert(uid.clone(), (node.clone(), turn));
            lanes.insert(&node, turn, uid);
        }
        let mut waves = 0;
        while lanes.count() > 0 {
            let send = || {
                let (node, turn) = &nodes[lanes.first()?];
                lanes.remove(node, *turn);
                lanes.set_busy(node, true);
                Some(node)
            };
            for node in Vec::from_iter(std::iter::from_fn(send).take(IN_FLIGHT)) {
                lanes.set_busy(node, false);
            }
            waves += 1;
        }
        assert!(waves <= 41, "{waves}");
    }
}
