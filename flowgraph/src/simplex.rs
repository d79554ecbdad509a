//! The primal network simplex. The crate's documentation explains the method.

use crate::tree::{Link, Tree};
use crate::{ArcId, Error, Network, Solution};

const UNLIMITED: i64 = i64::MAX;

/// Where an arc stands. The value is the sign of the change that its flow could make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
enum State {
    AtLower = 1,
    InTree = 0,
    AtUpper = -1,
}

/// Solves one network, as often as its costs change.
///
/// The arrays hold the network's arcs, shifted to a lower bound of zero, and then one artificial
/// arc between each vertex and an extra root. Those form the first tree, and cost so much that
/// they keep flow only if the network is infeasible.
#[derive(Debug)]
pub struct Solver {
    network: Network,
    tail: Vec<u32>,
    head: Vec<u32>,
    capacity: Vec<i64>,
    cost: Vec<i64>,
    flow: Vec<i64>,
    /// Of the network's own arcs only: an artificial arc that left the tree never returns.
    state: Vec<State>,
    potential: Vec<i64>,
    tree: Tree,
    /// Where the search for an entering arc resumes.
    cursor: usize,
}

/// The arc of one side of a cycle that allows the least flow, named by the vertex below it.
#[derive(Clone, Copy)]
struct Bottleneck {
    vertex: usize,
    room: i64,
}

impl Solver {
    pub fn new(network: Network) -> Result<Self, Error> {
        let mut supplies: Vec<i128> = network.supplies().map(i128::from).collect();
        if supplies.iter().sum::<i128>() != 0 {
            return Err(Error::Infeasible);
        }
        // No arc of a tree solution carries more than all supplies and bounds together.
        let mut most_flow: i128 = supplies.iter().map(|supply| supply.abs()).sum();
        let (mut tail, mut head, mut capacity) = (Vec::new(), Vec::new(), Vec::new());
        for (from, to, arc) in network.arcs() {
            let lower = i128::from(arc.lower);
            let span = arc.upper.map(|upper| i128::from(upper) - lower);
            if span.is_some_and(|span| span < 0) {
                return Err(Error::Infeasible);
            }
            most_flow += 2 * lower.abs() + span.unwrap_or(0);
            supplies[from] -= lower;
            supplies[to] += lower;
            tail.push(from as u32);
            head.push(to as u32);
            capacity.push(span.map_or(UNLIMITED, |span| span as i64));
        }
        if most_flow >= i128::from(UNLIMITED) {
            return Err(Error::FlowOverflow);
        }

        let (arcs, root) = (tail.len(), supplies.len() as u32);
        let mut flow = vec![0; arcs];
        let mut links = Vec::new();
        for (vertex, supply) in (0..).zip(supplies) {
            let upward = supply >= 0;
            links.push(Link { parent: root, arc: tail.len() as u32, upward });
            tail.push(if upward { vertex } else { root });
            head.push(if upward { root } else { vertex });
            capacity.push(UNLIMITED);
            flow.push(supply.abs() as i64);
        }
        Ok(Self {
            network,
            cost: vec![0; tail.len()],
            tail,
            head,
            capacity,
            flow,
            state: vec![State::AtLower; arcs],
            potential: vec![0; links.len() + 1],
            tree: Tree::star(&links),
            cursor: 0,
        })
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Changes a cost. The next [`Solver::solve`] starts from the last flow.
    pub fn set_cost(&mut self, arc: ArcId, cost: i64) {
        self.network.set_cost(arc, cost);
    }

    pub fn solve(&mut self) -> Result<Solution, Error> {
        self.load_costs()?;
        let (pivots, bounded) = match self.optimize() {
            Some(pivots) => (pivots, true),
            None => {
                // A negative cycle matters only if some flow is feasible: look for one at no cost.
                self.cost[..self.state.len()].fill(0);
                (self.optimize().unwrap_or(0), false)
            }
        };
        if self.flow[self.state.len()..].iter().any(|&artificial| artificial > 0) {
            return Err(Error::Infeasible);
        }
        if !bounded {
            return Err(Error::Unbounded);
        }
        let solution = self.solution(pivots);
        debug_assert_eq!(solution.verify(&self.network), Ok(()));
        Ok(solution)
    }

    fn load_costs(&mut self) -> Result<(), Error> {
        let mut dearest = 0;
        for (cost, (_, _, arc)) in self.cost.iter_mut().zip(self.network.arcs()) {
            *cost = arc.cost;
            dearest = arc.cost.unsigned_abs().max(dearest);
        }
        // Dearer than any path. A potential stays below twice this, a reduced cost below five times.
        let artificial = (i128::from(dearest) + 1) * self.potential.len() as i128;
        if artificial > i128::from(i64::MAX / 5) {
            return Err(Error::CostOverflow);
        }
        self.cost[self.state.len()..].fill(artificial as i64);
        Ok(())
    }

    /// Pivots until the flow is optimal and counts the pivots. `None` if a cycle has no limit.
    fn optimize(&mut self) -> Option<u64> {
        self.tree.descend(self.tree.root(), |vertex, link| {
            let cost = self.cost[link.arc as usize];
            let step = if link.upward { -cost } else { cost };
            self.potential[vertex] = self.potential[link.parent as usize] + step;
        });
        let mut pivots = 0;
        while let Some(arc) = self.entering_arc() {
            self.pivot(arc)?;
            pivots += 1;
        }
        Some(pivots)
    }

    fn reduced_cost(&self, arc: usize) -> i64 {
        self.cost[arc] + self.potential[self.tail[arc] as usize]
            - self.potential[self.head[arc] as usize]
    }

    /// Block search: the worst arc of the next block that has one out of order.
    fn entering_arc(&mut self) -> Option<usize> {
        let arcs = self.state.len();
        let block = arcs.isqrt().max(16);
        let mut searched = 0;
        while searched < arcs {
            let range = self.cursor..arcs.min(self.cursor + block);
            searched += range.len();
            self.cursor = range.end % arcs;
            let (mut worst, mut entering) = (0, None);
            for arc in range {
                let gain = self.state[arc] as i64 * self.reduced_cost(arc);
                if gain < worst {
                    (worst, entering) = (gain, Some(arc));
                }
            }
            if entering.is_some() {
                return entering;
            }
        }
        None
    }

    /// Pushes flow around the cycle of `entering`: down the tree from the apex to `from`, across to
    /// `to`, and up again. `None` if nothing limits it.
    fn pivot(&mut self, entering: usize) -> Option<()> {
        let rising = self.state[entering] == State::AtLower;
        let (tail, head) = (self.tail[entering] as usize, self.head[entering] as usize);
        let (from, to) = if rising { (tail, head) } else { (head, tail) };

        let (apex, down, up) = self.bottlenecks(from, to);
        let across = self.capacity[entering];
        let amount = across.min(down.room).min(up.room);
        if amount == UNLIMITED {
            return None;
        }
        if amount > 0 {
            self.flow[entering] += if rising { amount } else { -amount };
            self.push_up(from, apex, -amount);
            self.push_up(to, apex, amount);
        }

        // The last blocking arc along the cycle leaves, which keeps the tree strongly feasible.
        if up.room == amount {
            self.exchange(entering, up.vertex, to, from);
        } else if across == amount {
            self.state[entering] = if rising { State::AtUpper } else { State::AtLower };
        } else {
            self.exchange(entering, down.vertex, from, to);
        }
        Some(())
    }

    /// The apex of the cycle, and the last tightest arc on the way down and on the way up.
    fn bottlenecks(&self, mut from: usize, mut to: usize) -> (usize, Bottleneck, Bottleneck) {
        let mut down = Bottleneck { vertex: from, room: UNLIMITED };
        let mut up = Bottleneck { vertex: to, room: UNLIMITED };
        while from != to {
            if self.tree.depth(from) >= self.tree.depth(to) {
                let link = self.tree.link(from);
                let room = self.room(link.arc as usize, !link.upward);
                if room < down.room {
                    down = Bottleneck { vertex: from, room };
                }
                from = link.parent as usize;
            } else {
                let link = self.tree.link(to);
                let room = self.room(link.arc as usize, link.upward);
                if room <= up.room {
                    up = Bottleneck { vertex: to, room };
                }
                to = link.parent as usize;
            }
        }
        (from, down, up)
    }

    fn room(&self, arc: usize, forward: bool) -> i64 {
        match (forward, self.capacity[arc]) {
            (false, _) => self.flow[arc],
            (true, UNLIMITED) => UNLIMITED,
            (true, capacity) => capacity - self.flow[arc],
        }
    }

    fn push_up(&mut self, mut vertex: usize, apex: usize, amount: i64) {
        while vertex != apex {
            let link = self.tree.link(vertex);
            self.flow[link.arc as usize] += if link.upward { amount } else { -amount };
            vertex = link.parent as usize;
        }
    }

    /// Takes the arc above `top` out of the tree, and joins its subtree back by `entering`, which
    /// runs between `inner`, inside the subtree, and `outer`.
    fn exchange(&mut self, entering: usize, top: usize, inner: usize, outer: usize) {
        let leaving = self.tree.link(top).arc as usize;
        if let Some(state) = self.state.get_mut(leaving) {
            *state = if self.flow[leaving] == 0 { State::AtLower } else { State::AtUpper };
        }
        self.state[entering] = State::InTree;

        let upward = self.tail[entering] as usize == inner;
        let reduced_cost = self.reduced_cost(entering);
        let shift = if upward { -reduced_cost } else { reduced_cost };
        self.tree.regraft(top, inner, Link { parent: outer as u32, arc: entering as u32, upward });
        self.tree.descend(inner, |vertex, _| self.potential[vertex] += shift);
    }

    fn solution(&self, pivots: u64) -> Solution {
        let arcs = self.network.arcs().zip(&self.flow);
        let flows: Vec<i64> = arcs.map(|((_, _, arc), flow)| arc.lower + flow).collect();
        let costs = flows.iter().zip(&self.cost);
        // The bounds checked on flows and costs keep this sum below 2^126.
        let cost = costs.map(|(&flow, &cost)| i128::from(flow) * i128::from(cost)).sum();
        Solution { flows, potentials: self.potential[..self.tree.root()].to_vec(), cost, pivots }
    }
}
