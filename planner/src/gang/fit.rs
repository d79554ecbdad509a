//! Fits some members onto some nodes: greedily, and where that fails by search.

use super::request::{Part, hardest_first};
use crate::board::finder::Finder;
use crate::board::{Board, Guest};

/// How often the part that found no room is moved to the front.
const MOST_ORDERS: usize = 4;
const MOST_SEARCHED_MEMBERS: u64 = 64;
/// In nodes looked at.
const SEARCH_BUDGET: usize = 50_000;

/// Nodes come with their tier. Leaves no trace if it fails.
pub fn seat_all(board: &mut Board<'_>, parts: &[Part<'_>], nodes: &[(u32, usize)]) -> bool {
    let mut order = parts.to_vec();
    hardest_first(board.round, &mut order);
    let members = order.clone();
    for _ in 0..MOST_ORDERS {
        let mut rest = order.clone();
        let seated = board.attempt(|board| {
            sweep(board, &mut rest, |_| nodes);
            rest.iter().all(|part| part.pods == 0)
        });
        match rest.iter().position(|part| part.pods > 0) {
            _ if seated => return true,
            Some(stuck @ 1..) => order[..=stuck].rotate_right(1),
            _ => break,
        }
    }
    // Like pods without rules between them fit greedily if they fit at all.
    let is_simple = parts.len() == 1 && board.ledger().class(parts[0].guest.class).is_plain();
    if is_simple || parts.iter().map(|part| part.pods).sum::<u64>() > MOST_SEARCHED_MEMBERS {
        return false;
    }
    let guests =
        members.iter().flat_map(|part| std::iter::repeat_n(part.guest, part.pods as usize));
    let is_useful = |&node: &usize| parts.iter().any(|part| board.room(part.guest, node) > 0);
    let nodes: Vec<usize> = nodes.iter().map(|&(_, node)| node).filter(is_useful).collect();
    let are_plain = parts.iter().all(|part| board.ledger().class(part.guest.class).is_plain());
    Search { nodes, are_plain, budget: SEARCH_BUDGET }.seat(board, &guests.collect::<Vec<_>>(), 0)
}

/// Seats as many of each part as it can, and counts them down.
pub fn sweep<'n>(
    board: &mut Board<'_>,
    parts: &mut [Part<'_>],
    nodes: impl Fn(&Part<'_>) -> &'n [(u32, usize)],
) {
    let mut is_first = true;
    loop {
        let mark = board.mark();
        // Only a follower can gain from other placements.
        for part in parts.iter_mut().filter(|part| is_first || part.key.shape.follows_others()) {
            let mut finder = Finder::new(part.pods);
            while part.pods > 0 && finder.seat(board, part.guest, nodes(part).iter().copied()) {
                part.pods -= 1;
            }
        }
        if board.mark() == mark {
            return;
        }
        is_first = false;
    }
}

/// Backtracking over all ways, within a budget.
struct Search {
    nodes: Vec<usize>,
    are_plain: bool,
    budget: usize,
}

impl Search {
    fn seat(&mut self, board: &mut Board<'_>, guests: &[Guest], first: usize) -> bool {
        let Some((&guest, rest)) = guests.split_first() else { return true };
        let (round, mut tried) = (board.round, Vec::new());
        // Like members are seated in the order of the nodes, unless their own order matters.
        let is_repeated =
            rest.first() == Some(&guest) && !round.classes[guest.class].key.shape.follows_others();
        let is_capped = board.queues.caps(guest.queue).next().is_some();
        for index in first..self.nodes.len() {
            let node = self.nodes[index];
            let Some(budget) = self.budget.checked_sub(1) else { return false };
            self.budget = budget;
            if !board.admits(guest, node) {
                continue;
            }
            if self.are_plain && !is_capped {
                let free: Vec<_> =
                    (0..round.resources.len()).map(|at| board.free(node, at)).collect();
                let kind = (round.groups[node], free);
                if tried.contains(&kind) {
                    continue;
                }
                tried.push(kind);
            }
            let next = if is_repeated { index } else { 0 };
            if board.attempt(|board| board.seat(guest, node) && self.seat(board, rest, next)) {
                return true;
            }
        }
        false
    }
}
