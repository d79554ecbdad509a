//! The places that the sketch found, handed out to whoever's turn it is.

use crate::board::{Board, Guest};
use crate::ledger::Ledger;
use crate::rules::retiring;

pub struct Slots {
    /// By class, in the order of the sketch.
    nodes: Vec<Vec<usize>>,
    /// By class, how many are used up.
    pub next: Vec<usize>,
}

#[derive(PartialEq)]
pub enum Outcome {
    Seated,
    /// The next place is no good for this guest now, and may be for another or later.
    Blocked,
    NoneLeft,
}

impl Slots {
    pub fn new(sketch: &Ledger<'_>) -> Self {
        let mut nodes = vec![Vec::new(); sketch.round.classes.len()];
        sketch.placements().for_each(|(class, node, _)| nodes[class].push(node));
        Self { next: vec![0; nodes.len()], nodes }
    }

    pub fn seat(&mut self, board: &mut Board<'_>, guest: Guest) -> Outcome {
        while let Some(&node) = self.nodes[guest.class].get(self.next[guest.class]) {
            let is_unsafe = guest.is_in_gang && retiring::is_candidate(board.round.nodes[node].0);
            let is_seated = !is_unsafe && board.seat(guest, node);
            if !is_seated && board.room(Guest { is_in_gang: false, ..guest }, node) > 0 {
                return Outcome::Blocked;
            }
            self.next[guest.class] += 1;
            if is_seated {
                return Outcome::Seated;
            }
        }
        Outcome::NoneLeft
    }
}
