//! Makes room for leftover pods by moving others of the same round and priority.
//!
//! The flow treats pods as divisible, so packing can leave the room that it counted on in pieces.
//! A waiting pod then pushes pods off a node; each of those takes free room elsewhere, or pushes off
//! others in its turn. A chain that does not end with every pod placed is undone.

use crate::ledger::{EntryId, Ledger};

/// How many times in a row a displaced pod may displace others.
const DEPTH: u32 = 1;
/// The budget, in nodes looked at: this many, and more for each node and each placement.
const BASE_BUDGET: usize = 20_000;
const BUDGET_PER_ITEM: usize = 200;

/// Returns how many more pods it placed. Only entries from `first` on may move.
pub fn repair(ledger: &mut Ledger<'_>, classes: &[usize], first: EntryId) -> usize {
    let is_plain = |class: usize| ledger.class(class).is_plain();
    let mut waiting: Vec<_> = classes.iter().copied().filter(|&class| is_plain(class)).collect();
    waiting.retain(|&class| ledger.left(class) > 0);
    if waiting.is_empty() || first == ledger.next_entry() {
        return 0;
    }
    let nodes = ledger.round.nodes.len();
    let mut movable = vec![Vec::new(); nodes];
    for id in first..ledger.next_entry() {
        if let Some((class, node)) = ledger.entry(id).filter(|&(class, _)| is_plain(class)) {
            movable[node].push((class, id));
        }
    }
    let mut budget = BASE_BUDGET + BUDGET_PER_ITEM * (nodes + ledger.next_entry() - first);
    let hosts = (0..nodes).filter(|&node| !movable[node].is_empty()).collect();
    let mut repair =
        Repair { ledger, movable, hosts, journal: Vec::new(), budget: 0, homeless: Vec::new() };

    let mut placed = 0;
    // Short chains are cheap, so they are all tried before any longer one.
    for depth in 0..=DEPTH {
        for (turn, &class) in waiting.iter().enumerate() {
            let turns = (waiting.len() - turn) * (DEPTH - depth + 1) as usize;
            while repair.ledger.left(class) > 0 && repair.has_room_in_sum(class) {
                repair.budget = (budget / turns).max(budget.min(4 * nodes));
                budget -= repair.budget;
                let mended = repair.displace(class, depth);
                budget += repair.budget;
                if !mended {
                    break;
                }
                placed += 1;
                repair.journal.clear();
                repair.homeless.clear();
            }
        }
    }
    placed
}

enum Move {
    Placed { class: usize, node: usize },
    Removed { class: usize, node: usize },
}

struct Repair<'a, 'b> {
    ledger: &'a mut Ledger<'b>,
    /// By node: class and entry.
    movable: Vec<Vec<(usize, EntryId)>>,
    /// The nodes that had movable pods at the start.
    hosts: Vec<usize>,
    journal: Vec<Move>,
    budget: usize,
    /// Classes that fit on no node outside the current chain.
    homeless: Vec<usize>,
}

impl Repair<'_, '_> {
    /// Moving pods around frees nothing, so the pieces must add up to one more pod.
    fn has_room_in_sum(&self, class: usize) -> bool {
        self.ledger.class(class).needs.iter().all(|&(resource, amount)| {
            let mut sum = 0_u64;
            (0..self.movable.len()).any(|node| {
                sum = sum.saturating_add(self.ledger.free(node)[resource]);
                sum >= amount
            })
        })
    }

    /// Places a pod of the class in the stead of others, and finds those new places.
    fn displace(&mut self, class: usize, depth: u32) -> bool {
        for index in 0..self.hosts.len() {
            let node = self.hosts[index];
            if !self.spend(1) {
                return false;
            }
            if self.ledger.round.penalty(class, node).is_none() {
                continue;
            }
            for evicted in self.evictions(class, node) {
                let mark = self.journal.len();
                evicted.iter().for_each(|&other| self.remove(other, node));
                if self.place(class, node)
                    && evicted.iter().all(|&other| self.rehouse(other, depth))
                {
                    return true;
                }
                self.undo(mark);
            }
        }
        false
    }

    /// The sets of classes worth pushing off a node: each single pod that is enough, else as many
    /// as it takes.
    fn evictions(&mut self, class: usize, node: usize) -> Vec<Vec<usize>> {
        self.spend(self.movable[node].len());
        let (ledger, demand) = (&*self.ledger, self.ledger.class(class));
        let mut residents: Vec<usize> = self.movable[node].iter().map(|pod| pod.0).collect();
        residents.retain(|&other| other != class);
        residents.sort_unstable();
        let mut free = ledger.free(node).to_vec();
        let lacks = |free: &[u64], other: Option<usize>| {
            let gain = |at| other.map_or(0, |other| ledger.class(other).need(at));
            demand.needs.iter().any(|&(at, amount)| amount > free[at] + gain(at))
        };
        let enough = residents.iter().filter(|&&other| !lacks(&free, Some(other)));
        let mut singles: Vec<_> = enough.map(|&other| vec![other]).collect();
        singles.dedup();
        if !singles.is_empty() {
            return singles;
        }
        let mut several = Vec::new();
        for other in residents {
            let needs = &ledger.class(other).needs;
            if needs.iter().any(|&(at, _)| demand.need(at) > free[at]) {
                needs.iter().for_each(|&(at, amount)| free[at] += amount);
                several.push(other);
            }
        }
        if lacks(&free, None) { Vec::new() } else { vec![several] }
    }

    fn rehouse(&mut self, class: usize, depth: u32) -> bool {
        let touched = self.journal.iter().filter_map(|step| match step {
            Move::Removed { node, .. } => Some(*node),
            Move::Placed { .. } => None,
        });
        let mut candidates: Vec<usize> = touched.collect();
        if !self.homeless.contains(&class) && self.spend(self.movable.len()) {
            let open = (0..self.movable.len()).filter(|&node| self.ledger.is_open(class, node));
            match open.min_by_key(|&node| self.ledger.penalty(class, node, |_| true)) {
                Some(node) => candidates.push(node),
                None => self.homeless.push(class),
            }
        }
        candidates.into_iter().any(|node| self.place(class, node))
            || (depth > 0 && self.displace(class, depth - 1))
    }

    fn place(&mut self, class: usize, node: usize) -> bool {
        let Some(id) = self.ledger.place(class, node) else { return false };
        self.movable[node].push((class, id));
        self.journal.push(Move::Placed { class, node });
        true
    }

    fn remove(&mut self, class: usize, node: usize) {
        if let Some(index) = self.movable[node].iter().rposition(|pod| pod.0 == class) {
            self.ledger.take_out(self.movable[node].remove(index).1);
            self.journal.push(Move::Removed { class, node });
        }
    }

    fn undo(&mut self, mark: usize) {
        for step in self.journal.split_off(mark).into_iter().rev() {
            match step {
                Move::Placed { class, node } => self.remove(class, node),
                Move::Removed { class, node } => _ = self.place(class, node),
            }
        }
        self.journal.truncate(mark);
    }

    fn spend(&mut self, work: usize) -> bool {
        self.budget = self.budget.saturating_sub(work);
        self.ledger.round.budget.spend(work);
        self.budget > 0 && self.ledger.round.budget.allows_sketching()
    }
}
