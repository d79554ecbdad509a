//! Makes room for leftover pods by moving others of the same round and priority.
//!
//! The flow treats pods as divisible, so packing can leave the room that it counted on in pieces.
//! A waiting pod then pushes pods off a node; each of those takes free room elsewhere, or pushes off
//! others in its turn. A chain that does not end with every pod placed is undone.

use crate::collections::sorted;
use crate::placement::batch::demand::Batch;
use crate::state::transaction::Checkpoint;
use model::NodeId;
use rustc_hash::FxHashMap;

/// How many times in a row a displaced pod may displace others.
const DEPTH: u32 = 1;
/// The budget, in nodes looked at: this many, and more for each node and each placement.
const BASE_BUDGET: usize = 20_000;
const BUDGET_PER_ITEM: usize = 200;

/// Places waiting pods of `classes` by moving others, and returns how many. Only pods placed since the checkpoint
/// `first` may move.
pub fn repair(batch: &mut Batch<'_, '_>, classes: &[usize], first: Checkpoint) -> usize {
    let is_plain = |class: usize| batch.class(class).is_plain();
    let mut waiting: Vec<_> = classes.iter().copied().filter(|&class| is_plain(class)).collect();
    waiting.retain(|&class| batch.left(class) > 0);
    if waiting.is_empty() || first == batch.checkpoint() {
        return 0;
    }
    let (nodes, placements, mut movable) =
        (batch.nodes.len(), batch.placements(first), FxHashMap::<_, Vec<_>>::default());
    let mut budget = BASE_BUDGET + BUDGET_PER_ITEM * (nodes + placements.len());
    for (class, node) in placements.into_iter().filter(|&(class, _)| is_plain(class)) {
        movable.entry(node).or_default().push(class);
    }
    let occupied = sorted(movable.keys().copied());
    let mut repair = Repair {
        batch,
        movable,
        occupied,
        journal: Vec::new(),
        budget: 0,
        unplaceable: Vec::new(),
    };

    let mut placed = 0;
    // Short chains are cheap, so they are all tried before any longer one.
    for depth in 0..=DEPTH {
        for (turn, &class) in waiting.iter().enumerate() {
            let turns = (waiting.len() - turn) * (DEPTH - depth + 1) as usize;
            while repair.batch.left(class) > 0 && repair.has_room_in_sum(class) {
                repair.budget = (budget / turns).max(budget.min(4 * nodes));
                budget -= repair.budget;
                let is_placed = repair.displace(class, depth);
                budget += repair.budget;
                if !is_placed {
                    break;
                }
                placed += 1;
                repair.journal.clear();
                repair.unplaceable.clear();
            }
        }
    }
    placed
}

enum Move {
    Placed { class: usize, node: NodeId },
    Removed { class: usize, node: NodeId },
}

struct Repair<'r, 't, 'a> {
    batch: &'r mut Batch<'t, 'a>,
    /// By node, the class of each pod that may be moved.
    movable: FxHashMap<NodeId, Vec<usize>>,
    /// The nodes that had movable pods at the start.
    occupied: Vec<NodeId>,
    /// The moves of the current chain.
    journal: Vec<Move>,
    budget: usize,
    /// Classes that fit on no node outside the current chain.
    unplaceable: Vec<usize>,
}

impl Repair<'_, '_, '_> {
    /// Whether all nodes together have the room for one more pod of a class. Moving pods frees nothing, so they must.
    fn has_room_in_sum(&self, class: usize) -> bool {
        self.batch.class(class).needs.iter().all(|&(resource, amount)| {
            let mut sum = 0_u64;
            self.batch.nodes.iter().any(|&node| {
                sum = sum.saturating_add(self.batch.free(node)[resource]);
                sum >= amount
            })
        })
    }

    /// Places a pod of the class by pushing other pods off a node, and finds new nodes for them.
    fn displace(&mut self, class: usize, depth: u32) -> bool {
        for index in 0..self.occupied.len() {
            let node = self.occupied[index];
            if !self.spend(1) {
                return false;
            }
            if !self.batch.class(class).filter.admits(node) {
                continue;
            }
            for displaced in self.displacements(class, node) {
                let (moves, checkpoint) = (self.journal.len(), self.batch.checkpoint());
                displaced.iter().for_each(|&other| self.remove(other, node));
                if self.place(class, node)
                    && displaced.iter().all(|&other| self.place_elsewhere(other, depth))
                {
                    return true;
                }
                self.undo(moves);
                self.batch.rollback(checkpoint);
            }
        }
        false
    }

    /// The sets of classes worth pushing off a node: each single pod that is enough, else as many
    /// as it takes.
    fn displacements(&mut self, class: usize, node: NodeId) -> Vec<Vec<usize>> {
        self.spend(self.movable[&node].len());
        let (batch, demand) = (&*self.batch, self.batch.class(class));
        let mut others: Vec<usize> = self.movable[&node].clone();
        others.retain(|&other| other != class);
        others.sort_unstable();
        let mut free = batch.free(node).to_vec();
        let lacks = |free: &[u64], other: Option<usize>| {
            let gain = |at| other.map_or(0, |other| batch.class(other).need(at));
            demand.needs.iter().any(|&(at, amount)| amount > free[at] + gain(at))
        };
        let enough = others.iter().filter(|&&other| !lacks(&free, Some(other)));
        let mut singles: Vec<_> = enough.map(|&other| vec![other]).collect();
        singles.dedup();
        if !singles.is_empty() {
            return singles;
        }
        let mut several = Vec::new();
        for other in others {
            let needs = &batch.class(other).needs;
            if needs.iter().any(|&(at, _)| demand.need(at) > free[at]) {
                needs.iter().for_each(|&(at, amount)| free[at] += amount);
                several.push(other);
            }
        }
        if lacks(&free, None) { Vec::new() } else { vec![several] }
    }

    fn place_elsewhere(&mut self, class: usize, depth: u32) -> bool {
        let touched = self.journal.iter().filter_map(|segment| match segment {
            Move::Removed { node, .. } => Some(*node),
            Move::Placed { .. } => None,
        });
        let mut candidates: Vec<NodeId> = touched.collect();
        if !self.unplaceable.contains(&class) && self.spend(self.batch.nodes.len()) {
            let open =
                self.batch.nodes.iter().copied().filter(|&node| self.batch.is_open(class, node));
            match open.min_by_key(|&node| self.batch.penalty(class, node, |_| true)) {
                Some(node) => candidates.push(node),
                None => self.unplaceable.push(class),
            }
        }
        candidates.into_iter().any(|node| self.place(class, node))
            || (depth > 0 && self.displace(class, depth - 1))
    }

    fn place(&mut self, class: usize, node: NodeId) -> bool {
        let is_placed = self.batch.place(class, node);
        if is_placed {
            self.movable.entry(node).or_default().push(class);
            self.journal.push(Move::Placed { class, node });
        }
        is_placed
    }

    fn remove(&mut self, class: usize, node: NodeId) {
        self.forget(class, node);
        self.batch.release(class, node);
        self.journal.push(Move::Removed { class, node });
    }

    fn forget(&mut self, class: usize, node: NodeId) {
        let classes = self.movable.entry(node).or_default();
        classes
            .iter()
            .position(|&other| other == class)
            .into_iter()
            .for_each(|at| _ = classes.swap_remove(at));
    }

    /// Restores `movable` to its state after the first `moves` entries of the journal.
    fn undo(&mut self, moves: usize) {
        for undone in self.journal.split_off(moves).into_iter().rev() {
            match undone {
                Move::Placed { class, node } => self.forget(class, node),
                Move::Removed { class, node } => self.movable.entry(node).or_default().push(class),
            }
        }
    }

    fn spend(&mut self, work: usize) -> bool {
        self.budget = self.budget.saturating_sub(work);
        self.batch.snapshot.budget.spend(work);
        self.budget > 0 && self.batch.snapshot.budget.allows_flow()
    }
}
