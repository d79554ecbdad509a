//! The free room of every node, with a tree that finds the nodes that have some without a look at the others.

use model::NodeId;

const FAN_OUT: usize = 16;

/// Which column of a row of resources, and how much of it.
pub type Need = (usize, u64);

pub fn covers(row: &[u64], needs: &[Need]) -> bool {
    needs.iter().all(|&(column, amount)| amount <= row[column])
}

pub struct RoomTree {
    width: usize,
    /// The first level has a row for each node. A row of any other has the maxima of some rows below it.
    levels: Vec<Vec<u64>>,
}

impl RoomTree {
    pub fn new(width: usize, rows: Vec<u64>) -> Self {
        let mut tree = Self { width, levels: vec![rows] };
        while let below @ 2.. = tree.rows(tree.levels.len() - 1) {
            tree.levels.push(vec![0; below.div_ceil(FAN_OUT) * width]);
            (0..below.div_ceil(FAN_OUT)).for_each(|at| tree.sum_up(tree.levels.len() - 1, at));
        }
        tree
    }

    /// The rows of all nodes, one after the other.
    pub fn table(&self) -> &[u64] {
        &self.levels[0]
    }

    pub fn node(&self, node: NodeId) -> &[u64] {
        self.row(0, node.index())
    }

    pub fn set(&mut self, node: NodeId, row: &[u64]) {
        let mut at = node.index();
        let Some(old) = self.levels[0].get_mut(at * self.width..(at + 1) * self.width) else {
            return;
        };
        if old != row {
            old.copy_from_slice(row);
            for level in 1..self.levels.len() {
                at /= FAN_OUT;
                self.sum_up(level, at);
            }
        }
    }

    /// The nodes whose free room covers some needs, in order.
    pub fn covering<'a>(&'a self, needs: &'a [Need]) -> impl Iterator<Item = NodeId> + 'a {
        let top = self.levels.len() - 1;
        let mut stack = vec![(top, 0..self.rows(top))];
        std::iter::from_fn(move || {
            loop {
                let (level, rows) = stack.last_mut()?;
                match (*level, rows.find(|&at| covers(self.row(*level, at), needs))) {
                    (_, None) => _ = stack.pop(),
                    (0, Some(at)) => return Some(NodeId::new(at)),
                    (level, Some(at)) => stack.push((level - 1, self.below(level, at))),
                }
            }
        })
    }

    fn rows(&self, level: usize) -> usize {
        self.levels[level].len() / self.width
    }

    fn row(&self, level: usize, at: usize) -> &[u64] {
        &self.levels[level][at * self.width..][..self.width]
    }

    fn below(&self, level: usize, at: usize) -> std::ops::Range<usize> {
        at * FAN_OUT..self.rows(level - 1).min((at + 1) * FAN_OUT)
    }

    fn sum_up(&mut self, level: usize, at: usize) {
        for column in 0..self.width {
            let most = self.below(level, at).map(|below| self.row(level - 1, below)[column]).max();
            self.levels[level][at * self.width + column] = most.unwrap_or(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_finds_what_a_scan_would() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for nodes in [0, 1, 16, 17, 700] {
            let mut tree = RoomTree::new(2, vec![0; 2 * nodes]);
            for _ in 0..200 {
                tree.set(NodeId::new(rng.usize(..=nodes)), &[rng.u64(..4), rng.u64(..4)]);
                let needs = [(0, rng.u64(..4)), (1, rng.u64(..4))];
                let scan = (0..nodes).filter(|&at| covers(tree.row(0, at), &needs));
                assert!(tree.covering(&needs).eq(scan.map(NodeId::new)));
            }
        }
    }
}
