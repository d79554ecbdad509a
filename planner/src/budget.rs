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

    /// The flow may take three quarters. Pods that it has no hint for by then are placed one by one.
    pub fn allows_flow(&self) -> bool {
        self.spent() < self.allowed / 4 * 3
    }

    /// What is left for serving jobs. They get a quarter even if the flow's last solve ran over.
    pub fn rest(&self) -> u64 {
        self.allowed.saturating_sub(self.spent()).max(self.allowed / 4)
    }
}
