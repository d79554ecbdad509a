//! How much work a round may take. It is counted and not timed, so plans stay deterministic.
//!
//! A step is about one look at a node or an arc.

use std::cell::Cell;

pub struct Budget {
    allowed: u64,
    spent: Cell<u64>,
}

impl Budget {
    pub fn new(allowed: u64) -> Self {
        Self { allowed, spent: Cell::new(0) }
    }

    pub fn spend(&self, steps: usize) {
        self.spent.set(self.spent.get() + steps as u64);
    }

    pub fn spent(&self) -> u64 {
        self.spent.get()
    }

    /// If not, the sketch stays as it is, and the line finds the remaining places one by one.
    pub fn allows_sketching(&self) -> bool {
        self.spent() < self.allowed / 4 * 3
    }

    pub fn is_used_up(&self) -> bool {
        self.spent() >= self.allowed
    }
}
