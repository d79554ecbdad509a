//! The queue of binds, which is made of a queue for each node.
//!
//! A node gets one bind at a time. So when a kubelet starts to reject pods, the others planned for
//! it have not been sent yet, and can still go elsewhere. A node with many binds starts early, or it
//! would still be getting them one by one when all the others are done.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use model::{Text, Uid};

use super::window::AT_SERVER;

/// Members of a gang that has begun to bind first, then the highest priority, then as planned.
pub type Position = (Reverse<bool>, Reverse<i32>, u64);

#[derive(Default)]
pub struct BindQueue {
    nodes: HashMap<Text, NodeQueue>,
    /// The first bind of each node that is not busy.
    heads: BTreeMap<(Position, u64), Uid>,
    count: usize,
    /// How many calls are in flight at once, as far as that is known.
    pub window: usize,
}

#[derive(Default)]
struct NodeQueue {
    binds: BTreeMap<Position, Uid>,
    is_busy: bool,
    /// The size of the window when this queue last changed.
    window: usize,
}

impl NodeQueue {
    /// Its first bind, and where that stands among the other nodes'. Each bind behind it moves it
    /// up by as many binds as are sent while one is in flight. Its own sequence number breaks ties.
    fn head(&self) -> Option<((Position, u64), &Uid)> {
        let (&(urgency, priority, sequence), uid) = self.binds.first_key_value()?;
        let lead = ((self.binds.len() - 1) * self.window) as u64;
        Some((((urgency, priority, sequence.saturating_sub(lead)), sequence), uid))
    }
}

impl BindQueue {
    pub fn count(&self) -> usize {
        self.count
    }

    /// The next bind that may be sent.
    pub fn first(&self) -> Option<&Uid> {
        self.heads.values().next()
    }

    pub fn insert(&mut self, node: &Text, position: Position, uid: Uid) {
        self.edit(node, |queue| _ = queue.binds.insert(position, uid));
    }

    pub fn remove(&mut self, node: &Text, position: Position) {
        self.edit(node, |queue| _ = queue.binds.remove(&position));
    }

    pub fn set_busy(&mut self, node: &Text, is_busy: bool) {
        self.edit(node, |queue| queue.is_busy = is_busy);
    }

    fn edit(&mut self, node: &Text, edit: impl FnOnce(&mut NodeQueue)) {
        let queue = self.nodes.entry(node.clone()).or_default();
        if let Some((place, _)) = queue.head() {
            self.heads.remove(&place);
        }
        self.count -= queue.binds.len();
        edit(queue);
        queue.window = self.window.max(AT_SERVER);
        self.count += queue.binds.len();
        match queue.head() {
            _ if queue.is_busy => {}
            Some((place, uid)) => _ = self.heads.insert(place, uid.clone()),
            None => _ = self.nodes.remove(node),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_with_many_binds_that_were_planned_last_leaves_no_tail() {
        let (mut queue, mut nodes) = (BindQueue::default(), HashMap::new());
        for at in 0..40 * AT_SERVER as u64 {
            let node = Text::from(at.min(40 * AT_SERVER as u64 - 30).to_string());
            let (position, uid) = ((Reverse(false), Reverse(0), at), Uid(at.to_string().into()));
            nodes.insert(uid.clone(), (node.clone(), position));
            queue.insert(&node, position, uid);
        }
        let mut waves = 0;
        while queue.count() > 0 {
            let send = || {
                let (node, position) = &nodes[queue.first()?];
                queue.remove(node, *position);
                queue.set_busy(node, true);
                Some(node)
            };
            for node in Vec::from_iter(std::iter::from_fn(send).take(AT_SERVER)) {
                queue.set_busy(node, false);
            }
            waves += 1;
        }
        assert!(waves <= 41, "{waves}");
    }
}
