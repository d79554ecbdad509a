//! The queue of binds, which is made of a queue for each node.
//!
//! A node gets one bind at a time, or a few if the API server is far away. So when a kubelet starts to reject pods, the
//! others planned for it have not been sent yet, and can still go elsewhere. A node with many binds starts early, or it
//! would still be getting them one by one when all the others are done.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use model::{Text, Uid};

use super::window::LARGEST;

/// Members of a gang that has begun to bind first, then the highest priority, then as planned.
pub type Position = (Reverse<bool>, Reverse<i32>, u64);

/// The order of the nodes: see [`NodeQueue::head`].
type Place = (Reverse<bool>, Reverse<i32>, i64, u64);

#[derive(Default)]
pub struct BindQueue {
    nodes: HashMap<Text, NodeQueue>,
    /// The first bind of each node that is not busy.
    heads: BTreeMap<Place, Uid>,
    count: usize,
    /// How many of the calls in flight may be about one node.
    pub per_node: usize,
}

#[derive(Default)]
struct NodeQueue {
    binds: BTreeMap<Position, Uid>,
    in_flight: usize,
}

impl NodeQueue {
    /// Its first bind, and where that stands among the other nodes'. Each bind behind it moves it up by
    /// the largest window, in which the node may get only one turn. Its own sequence number breaks ties.
    fn head(&self) -> Option<(Place, &Uid)> {
        let (&(urgency, priority, sequence), uid) = self.binds.first_key_value()?;
        let lead = ((self.binds.len() - 1) * LARGEST) as i64;
        Some(((urgency, priority, sequence as i64 - lead, sequence), uid))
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

    pub fn note_sent(&mut self, node: &Text) {
        self.edit(node, |queue| queue.in_flight += 1);
    }

    pub fn note_answered(&mut self, node: &Text) {
        self.edit(node, |queue| queue.in_flight = queue.in_flight.saturating_sub(1));
    }

    fn edit(&mut self, node: &Text, edit: impl FnOnce(&mut NodeQueue)) {
        let queue = self.nodes.entry(node.clone()).or_default();
        if let Some((place, _)) = queue.head() {
            self.heads.remove(&place);
        }
        self.count -= queue.binds.len();
        edit(queue);
        self.count += queue.binds.len();
        match queue.head() {
            _ if queue.in_flight >= self.per_node.max(1) => {}
            None if queue.in_flight > 0 => {}
            Some((place, uid)) => _ = self.heads.insert(place, uid.clone()),
            None => _ = self.nodes.remove(node),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many round trips it takes to send a bind to each of these nodes, planned in this order.
    fn round_trips(planned: impl Iterator<Item = usize>, window: usize, per_node: usize) -> usize {
        let (mut queue, mut nodes) =
            (BindQueue { per_node, ..BindQueue::default() }, HashMap::new());
        for (at, node) in (0..).zip(planned) {
            let node = Text::from(node.to_string());
            let (position, uid) = ((Reverse(false), Reverse(0), at), Uid(at.to_string().into()));
            nodes.insert(uid.clone(), (node.clone(), position));
            queue.insert(&node, position, uid);
        }
        let mut trips = 0;
        while queue.count() > 0 {
            let send = || {
                let (node, position) = &nodes[queue.first()?];
                queue.remove(node, *position);
                queue.note_sent(node);
                Some(node)
            };
            for node in Vec::from_iter(std::iter::from_fn(send).take(window)) {
                queue.note_answered(node);
            }
            trips += 1;
        }
        trips
    }

    #[test]
    fn a_node_with_many_binds_that_were_planned_last_leaves_no_tail() {
        let trips = round_trips((0..40 * 32).map(|at| at.min(40 * 32 - 30)), 32, 1);
        assert!(trips <= 41, "{trips}");
    }

    #[test]
    fn nodes_that_were_filled_one_after_another_keep_a_large_window_full_to_the_end() {
        let trips = round_trips((0..40 * LARGEST).map(|at| at / 110), LARGEST, 5);
        assert!(trips <= 43, "{trips}");
    }

    #[test]
    fn a_node_has_no_more_binds_in_flight_than_its_limit() {
        let (mut queue, node) =
            (BindQueue { per_node: 3, ..BindQueue::default() }, &Text::from("n"));
        let position = |at| (Reverse(false), Reverse(0), at);
        for at in 0..5 {
            queue.insert(node, position(at), Uid::default());
            assert_eq!(queue.first().is_some(), at < 3);
            if at < 3 {
                queue.remove(node, position(at));
                queue.note_sent(node);
            }
        }
        queue.note_answered(node);
        assert!(queue.first().is_some());
    }
}
