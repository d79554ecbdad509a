//! Greedy seats, one pod at a time, for what the flow's sketch does not provide.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::board::{Board, Guest};
use crate::score::{self, Score};

const MOST_KEPT: usize = 1024;

/// Remembers the best few nodes for one kind of guest, and looks at all again when those are full.
pub struct Finder {
    best: BinaryHeap<Reverse<(u32, Score)>>,
    keeps: usize,
}

impl Finder {
    pub fn new(pods: u64) -> Self {
        Self { best: BinaryHeap::new(), keeps: pods.clamp(8, MOST_KEPT as u64) as usize }
    }

    /// Seats a guest on the best of some nodes. Each comes with a tier that outranks its score.
    pub fn seat(
        &mut self,
        board: &mut Board<'_>,
        guest: Guest,
        nodes: impl Iterator<Item = (u32, usize)>,
    ) -> bool {
        if self.seat_on_known(board, guest) {
            return true;
        }
        let mut open: Vec<_> =
            nodes.filter_map(|(tier, node)| rate(board, guest, tier, node)).collect();
        if open.len() > self.keeps {
            open.select_nth_unstable_by_key(self.keeps, |rating| rating.0);
            open.truncate(self.keeps);
            open.shrink_to_fit();
        }
        self.best = open.into();
        // The lanes of many queues share a finder, so it may be asked far more often than it was told.
        self.keeps = (self.keeps * 2).min(MOST_KEPT);
        self.seat_on_known(board, guest)
    }

    fn seat_on_known(&mut self, board: &mut Board<'_>, guest: Guest) -> bool {
        while let Some(old @ Reverse((tier, Score { node, .. }))) = self.best.pop() {
            match rate(board, guest, tier, node) {
                Some(new) if new.0 > old.0 => self.best.push(new),
                Some(_) if board.seat(guest, node) => {
                    self.best.extend(rate(board, guest, tier, node));
                    return true;
                }
                _ => {}
            }
        }
        false
    }
}

fn rate(board: &Board<'_>, guest: Guest, tier: u32, node: usize) -> Option<Reverse<(u32, Score)>> {
    board
        .admits(guest, node)
        .then(|| Reverse((tier, score::lone_score(board.ledger(), guest.class, node))))
}
