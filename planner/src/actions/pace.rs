//! Keeps a round within its budget, without letting any job starve.
//!
//! The first half of the budget goes to the jobs in order. The second goes only to those that the
//! unfinished rounds before this one have not tried. So the head of the order is always served, and
//! the tail is reached however often the head is activated again.

use crate::budget::Budget;
use crate::round::{Agenda, Round};

pub struct Pace<'a> {
    agenda: &'a Agenda,
    budget: &'a Budget,
    half: u64,
    limit: u64,
    /// The round has served a job that the unfinished rounds before it had not. Until then it does not stop.
    has_advanced: bool,
    /// The round has left out a job that the unfinished rounds before it had not tried either.
    pub has_stopped: bool,
}

impl<'a> Pace<'a> {
    /// Shares out what is left of the budget.
    pub fn new(round: &Round<'a>) -> Self {
        let budget = &round.snapshot.budget;
        let (half, limit) =
            (budget.spent() + budget.rest() / 2, budget.spent().saturating_add(budget.rest()));
        Self { agenda: round.agenda, budget, half, limit, has_advanced: false, has_stopped: false }
    }

    /// Whether to leave a job or a size class to the next round. `tried` is the number of the round that last tried it.
    pub fn postpones(&mut self, tried: u64) -> bool {
        if !self.is_pressed() {
            return false;
        }
        self.has_stopped |=
            self.is_new(tried) && self.has_advanced && self.budget.spent() >= self.limit;
        self.has_stopped || !self.is_new(tried)
    }

    /// Whether the first half of the budget is gone.
    pub fn is_pressed(&self) -> bool {
        self.agenda.may_stop && self.budget.spent() >= self.half
    }

    pub fn note_served(&mut self, tried: u64) {
        self.has_advanced |= self.is_new(tried);
    }

    /// Whether searches for victims and holds may go on. A round that must serve every job cannot stop when its budget
    /// is used up, and gives up those searches instead.
    pub fn allows_searches(&self) -> bool {
        self.agenda.may_stop || self.budget.spent() < self.limit
    }

    fn is_new(&self, tried: u64) -> bool {
        self.agenda.resumes.is_none_or(|first| tried < first)
    }
}
