//! The loop's side of the stored [`Memory`].

use model::Memory;

use super::{Engine, now};

/// Recent usage changes all the time, and is saved only after so many seconds.
const USAGE_INTERVAL: u64 = 30;

impl Engine {
    pub(super) fn remember(&mut self, stored: Memory) {
        self.cluster.memory.absorb(stored);
        self.keeper.review_all(&mut self.cluster, now());
        self.standings = planner::standings(&self.cluster, &self.policy);
        self.has_remembered = true;
        if let Some(store) = &self.memories {
            store.send_replace(self.cluster.memory.clone());
        }
        self.next_judgement = Some(0);
        self.outdate_plan();
    }

    pub(super) fn age_usage(&mut self) {
        if let Some(half_life) = self.policy.usage_half_life {
            let shares = self.standings.iter().map(|queue| (queue.path.clone(), queue.share));
            self.cluster.memory.usage.advance(&shares.collect(), half_life, now());
        }
    }

    pub(super) fn save_memory(&mut self, is_last: bool) {
        self.age_usage();
        let Some(memories) = self.memories.as_ref().filter(|_| self.has_remembered) else { return };
        let new = &self.cluster.memory;
        memories.send_if_modified(|old| {
            let is_due = (&old.holds, &old.stalls, &old.preemptors)
                != (&new.holds, &new.stalls, &new.preemptors)
                || (old.usage != new.usage
                    && (is_last || new.usage.time.abs_diff(old.usage.time) >= USAGE_INTERVAL));
            if is_due {
                *old = new.clone();
            }
            is_due
        });
    }
}
