//! Moves: when it is worth looking for restartable pods to move, and the room for their replacements.

use model::{Multiset, Resources};

use crate::index::jobs::Wait;
use crate::index::queues::ROOT;
use crate::index::size_class::SizeClassId;
use crate::round::Round;
use crate::state::snapshot::Snapshot;

/// Once failed searches for moves have taken this many steps, a round leaves further searches to the next round.
const MOST_STEPS: u64 = 2_000_000;
/// How many searches for moves may fail for one size class in a round. A failed search looks at every node, and the
/// next job of the class will hardly fare better.
const MOST_FAILURES_PER_CLASS: u32 = 2;

/// The searches for moves that have failed in a round.
#[derive(Default)]
pub struct Failures {
    steps: u64,
    classes: Multiset<Option<SizeClassId>>,
}

impl Failures {
    /// Whether to search for moves for a job that requests `total`. Moves add no room, so the cluster as a whole must
    /// have that much free.
    pub fn allow(
        &self,
        snapshot: &Snapshot<'_>,
        class: Option<SizeClassId>,
        total: &Resources,
        wait: &mut Wait,
    ) -> bool {
        let is_possible = !snapshot.index.running.with_restartables.is_empty()
            && snapshot.cache.has_free(total, 1)
            && self.classes.count(&class) < MOST_FAILURES_PER_CLASS;
        if is_possible && self.steps >= MOST_STEPS {
            wait.retry_at(snapshot.now + 1);
        }
        is_possible && self.steps < MOST_STEPS
    }

    pub fn add(&mut self, class: Option<SizeClassId>, steps: u64) {
        self.steps += steps;
        self.classes.tally(&class, true);
    }
}

/// Withholds the new room of the pods that earlier rounds have moved, until their replacements exist.
pub fn keep_room(round: &mut Round<'_>) {
    let snapshot = round.snapshot;
    for kept in snapshot.cache.memory.moves.values().filter(|kept| kept.until > snapshot.now) {
        let Some(node) = snapshot.node_id(&kept.node) else { continue };
        let free = |name| snapshot.nodes.column(name).map_or(0, round.transaction.free(node));
        let amounts = kept
            .requests
            .iter()
            .map(|(name, &amount)| (name.clone(), amount.min(free(name))))
            .collect();
        let queue = snapshot.queues.all.position(|queue| queue.path == kept.queue);
        round.transaction.withhold(queue.unwrap_or(ROOT), node, amounts);
    }
}
