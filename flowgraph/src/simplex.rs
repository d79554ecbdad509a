//! The primal network simplex. The crate's documentation explains the method.

use crate::tree::{Link, ROOT, Tree};
use crate::{ArcId, Error, Network, Solution};

/// The capacity of an arc without an upper bound. Even less any flow, it is more than any real capacity.
const UNLIMITED: u64 = u64::MAX;

/// How many jumps between runs are always allowed before the tree is renumbered, so that a small network is not
/// renumbered all the time.
const FEW_JUMPS: usize = 1000;

/// Solves one network, as often as its costs change.
///
/// The arrays hold the network's arcs, shifted to a lower bound of zero, and then one
/// artificial arc between each vertex and an extra root. Those form the first tree, and cost so much
/// that they keep flow only if the network is infeasible. One that has left the tree never returns.
#[derive(Debug)]
pub struct Solver {
    network: Network,
    arcs: Vec<Residual>,
    capacities: Vec<u64>,
    /// An arc outside the tree is empty, or else reversed and full.
    is_reversed: Vec<bool>,
    /// The present number of each of the network's vertices.
    vertex_places: Vec<u32>,
    /// The potential of each vertex. Only their differences mean anything, so they may wrap around.
    potentials: Vec<i64>,
    tree: Tree,
    /// Where the search for an entering arc resumes.
    cursor: usize,
    block: usize,
    /// How many runs of consecutive vertices have been walked since the tree was last renumbered.
    jumps: usize,
}

/// An arc, pointing the way in which it has room.
#[derive(Clone, Copy, Debug)]
struct Residual {
    tail: u32,
    head: u32,
    cost: i64,
}

/// The arc of one side of a cycle that allows the least flow, named by the vertex below it.
#[derive(Clone, Copy)]
struct Bottleneck {
    vertex: u32,
    room: u64,
}

impl Residual {
    fn reduced_cost(&self, potentials: &[i64]) -> i64 {
        self.cost
            .wrapping_add(potentials[self.tail as usize])
            .wrapping_sub(potentials[self.head as usize])
    }
}

impl Solver {
    pub fn new(network: Network) -> Result<Self, Error> {
        let mut supplies: Vec<i128> = network.supplies().map(i128::from).collect();
        if supplies.iter().sum::<i128>() != 0 {
            return Err(Error::Infeasible);
        }
        // No arc of a tree solution carries more than all supplies and bounds together.
        let mut most_flow: i128 = supplies.iter().map(|supply| supply.abs()).sum();
        let (own, all) = (network.arcs().len(), network.arcs().len() + supplies.len());
        let (mut arcs, mut capacities) = (Vec::with_capacity(all), Vec::with_capacity(all));
        for (tail, head, arc) in network.arcs() {
            let lower = i128::from(arc.lower);
            let span = arc.upper.map(|upper| i128::from(upper) - lower);
            if span.is_some_and(|span| span < 0) {
                return Err(Error::Infeasible);
            }
            most_flow += 2 * lower.abs() + span.unwrap_or(0);
            if lower != 0 {
                supplies[tail] -= lower;
                supplies[head] += lower;
            }
            arcs.push(Residual { tail: tail as u32 + 1, head: head as u32 + 1, cost: 0 });
            capacities.push(span.map_or(UNLIMITED, |span| span as u64));
        }
        if most_flow >= i128::from(i64::MAX) {
            return Err(Error::FlowOverflow);
        }

        lift_idle_bounds(&arcs, &supplies, &mut capacities);

        let links = supplies.iter().enumerate().map(|(index, &supply)| {
            let (arc, vertex, root, flow) =
                (own + index, index as u32 + 1, ROOT as u32, supply.unsigned_abs() as u64);
            let (tail, head, room_up, room_down) = if supply >= 0 {
                (vertex, root, UNLIMITED - flow, flow)
            } else {
                (root, vertex, flow, UNLIMITED - flow)
            };
            arcs.push(Residual { tail, head, cost: 0 });
            capacities.push(UNLIMITED);
            Link { parent: root, arc: arc as u32, room_up, room_down }
        });
        Ok(Self {
            tree: Tree::star(links),
            network,
            arcs,
            capacities,
            is_reversed: vec![false; all],
            vertex_places: (1..=supplies.len() as u32).collect(),
            potentials: vec![0; supplies.len() + 1],
            cursor: 0,
            jumps: 0,
            block: own.isqrt().max(16),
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
        let (pivots, own) = (self.optimize(), self.network.arcs().len());
        if pivots.is_none() {
            // A negative cycle matters only if some flow is feasible: look for one at no cost.
            self.arcs[..own].iter_mut().for_each(|arc| arc.cost = 0);
            self.optimize();
        }
        let flows = self.flows();
        if flows[own..].iter().any(|&artificial| artificial > 0) {
            return Err(Error::Infeasible);
        }
        let solution = self.solution(&flows, pivots.ok_or(Error::Unbounded)?);
        debug_assert_eq!(solution.verify(&self.network), Ok(()));
        Ok(solution)
    }

    fn load_costs(&mut self) -> Result<(), Error> {
        let mut dearest = 0;
        for (((_, _, arc), residual), &is_reversed) in
            self.network.arcs().zip(&mut self.arcs).zip(&self.is_reversed)
        {
            residual.cost = if is_reversed { arc.cost.wrapping_neg() } else { arc.cost };
            dearest = arc.cost.unsigned_abs().max(dearest);
        }
        // An artificial arc costs more than any path. A potential stays within twice that cost of the root's, and a
        // reduced cost below five times that cost.
        let artificial = (i128::from(dearest) + 1) * self.potentials.len() as i128;
        if artificial > i128::from(i64::MAX / 5) {
            return Err(Error::CostOverflow);
        }
        self.arcs[self.network.arcs().len()..]
            .iter_mut()
            .for_each(|arc| arc.cost = artificial as i64);
        Ok(())
    }

    /// Pivots until the flow is optimal and counts the pivots. `None` if a cycle has no limit.
    fn optimize(&mut self) -> Option<u64> {
        for vertex in self.tree.runs(ROOT, self.potentials.len()).flatten().skip(1) {
            let link = self.tree.vertices[vertex].link;
            let Residual { tail, cost, .. } = self.arcs[link.arc as usize];
            let step = if tail as usize == vertex { -cost } else { cost };
            self.potentials[vertex] = self.potentials[link.parent as usize].wrapping_add(step);
        }
        let mut pivots = 0;
        while let Some(arc) = self.entering_arc() {
            self.pivot(arc)?;
            pivots += 1;
            // By now, jumping between runs has cost about as much as renumbering does.
            if self.jumps > FEW_JUMPS + self.arcs.len() / 2 {
                self.renumber();
            }
        }
        Some(pivots)
    }

    /// Block search: the arc with the most negative reduced cost, in the next block that has a negative one.
    fn entering_arc(&mut self) -> Option<usize> {
        let (arcs, mut searched) = (&self.arcs[..self.network.arcs().len()], 0);
        while searched < arcs.len() {
            let block = self.cursor..arcs.len().min(self.cursor + self.block);
            (self.cursor, searched) =
                (if block.end == arcs.len() { 0 } else { block.end }, searched + block.len());
            let (mut worst, mut entering) = (0, 0);
            for (index, arc) in arcs[block.clone()].iter().enumerate() {
                let gain = arc.reduced_cost(&self.potentials);
                if gain < worst {
                    (worst, entering) = (gain, index);
                }
            }
            if worst < 0 {
                return Some(block.start + entering);
            }
        }
        None
    }

    /// Pushes flow around the cycle of `entering`: down the tree from the apex to its tail, across to
    /// its head, and up again. `None` if nothing limits it.
    fn pivot(&mut self, entering: usize) -> Option<()> {
        let (arc @ Residual { tail, head, cost }, across) =
            (self.arcs[entering], self.capacities[entering]);
        let (apex, down, up) = self.bottlenecks(tail, head);
        let amount = across.min(down.room).min(up.room);
        if amount > i64::MAX as u64 {
            return None;
        }
        if amount > 0 {
            self.push_up(tail, apex, amount.wrapping_neg());
            self.push_up(head, apex, amount);
        }

        // The last blocking arc along the cycle leaves, which keeps the tree strongly feasible.
        let (link, gain) =
            (Link { arc: entering as u32, ..Link::default() }, arc.reduced_cost(&self.potentials));
        if up.room == amount {
            self.exchange(
                up.vertex,
                head,
                Link { parent: tail, room_up: amount, room_down: across - amount, ..link },
                apex,
                gain,
            );
        } else if across == amount {
            self.arcs[entering] = Residual { tail: head, head: tail, cost: -cost };
            self.is_reversed[entering] ^= true;
        } else {
            self.exchange(
                down.vertex,
                tail,
                Link { parent: head, room_up: across - amount, room_down: amount, ..link },
                apex,
                -gain,
            );
        }
        Some(())
    }

    /// The apex of the cycle, and the last tightest arc on the way down and on the way up.
    fn bottlenecks(&self, mut from: u32, mut to: u32) -> (u32, Bottleneck, Bottleneck) {
        let (mut down, mut up) = (
            Bottleneck { vertex: from, room: UNLIMITED },
            Bottleneck { vertex: to, room: UNLIMITED },
        );
        while from != to {
            let [first, second] = [from, to].map(|vertex| &self.tree.vertices[vertex as usize]);
            if first.size < second.size {
                if first.link.room_down < down.room {
                    down = Bottleneck { vertex: from, room: first.link.room_down };
                }
                from = first.link.parent;
            } else {
                if second.link.room_up <= up.room {
                    up = Bottleneck { vertex: to, room: second.link.room_up };
                }
                to = second.link.parent;
            }
        }
        (from, down, up)
    }

    fn push_up(&mut self, mut vertex: u32, apex: u32, amount: u64) {
        while vertex != apex {
            let link = &mut self.tree.vertices[vertex as usize].link;
            (link.room_up, link.room_down) =
                (link.room_up.wrapping_sub(amount), link.room_down.wrapping_add(amount));
            vertex = link.parent;
        }
    }

    /// Takes the arc above `top` out of the tree, hangs its subtree by `link` from `inner`, and shifts
    /// the subtree's potentials against the others.
    fn exchange(&mut self, top: u32, inner: u32, link: Link, apex: u32, shift: i64) {
        let leaving = self.tree.vertices[top as usize].link;
        let arc = &mut self.arcs[leaving.arc as usize];
        if (if arc.tail == top { leaving.room_down } else { leaving.room_up }) > 0 {
            *arc = Residual { tail: arc.head, head: arc.tail, cost: -arc.cost };
            self.is_reversed[leaving.arc as usize] ^= true;
        }
        let (inside, all) = (self.tree.vertices[top as usize].size as usize, self.potentials.len());
        let (first, count, shift) = if 2 * inside <= all {
            (top as usize, inside, shift)
        } else {
            (self.tree.after(top as usize), all - inside, -shift)
        };
        for run in self.tree.runs(first, count) {
            self.potentials[run]
                .iter_mut()
                .for_each(|potential| *potential = potential.wrapping_add(shift));
            self.jumps += 1;
        }
        self.tree.regraft(top, inner, link, apex);
    }

    fn renumber(&mut self) {
        let runs = self.tree.runs(ROOT, self.potentials.len());
        self.potentials = runs.flat_map(|run| &self.potentials[run]).copied().collect();
        let numbers = self.tree.renumber();
        for arc in &mut self.arcs {
            (arc.tail, arc.head) = (numbers[arc.tail as usize], numbers[arc.head as usize]);
        }
        self.vertex_places.iter_mut().for_each(|place| *place = numbers[*place as usize]);
        self.jumps = 0;
    }

    fn flows(&self) -> Vec<u64> {
        let mut flows = vec![0; self.arcs.len()];
        for (vertex, link) in
            self.tree.vertices.iter().map(|vertex| vertex.link).enumerate().skip(1)
        {
            let is_upward = self.arcs[link.arc as usize].tail as usize == vertex;
            flows[link.arc as usize] = if is_upward { link.room_down } else { link.room_up };
        }
        for ((flow, capacity), _) in flows
            .iter_mut()
            .zip(&self.capacities)
            .zip(&self.is_reversed)
            .filter(|(_, is_reversed)| **is_reversed)
        {
            *flow = capacity - *flow;
        }
        flows
    }

    fn solution(&self, flows: &[u64], pivots: u64) -> Solution {
        let mut cost = 0;
        let flows = self.network.arcs().zip(flows).map(|((_, _, arc), &flow)| {
            let flow = arc.lower + flow as i64;
            // The bounds checked on flows and costs keep this sum below 2^126.
            cost += i128::from(flow) * i128::from(arc.cost);
            flow
        });
        let potentials = self
            .vertex_places
            .iter()
            .map(|&place| self.potentials[place as usize].wrapping_sub(self.potentials[ROOT]));
        Solution { flows: flows.collect(), potentials: potentials.collect(), cost, pivots }
    }
}

/// Removes the capacities that can never bind. A vertex that no arc enters sends just its supply, so a capacity of as
/// much is no limit. Left in place, it would keep a full arc out of the tree, and make moving that supply take many
/// pivots.
fn lift_idle_bounds(arcs: &[Residual], supplies: &[i128], capacities: &mut [u64]) {
    let mut is_source: Vec<bool> = supplies.iter().map(|&supply| supply > 0).collect();
    for arc in arcs {
        is_source[arc.head as usize - 1] = false;
    }
    for (arc, capacity) in arcs.iter().zip(capacities) {
        let tail = arc.tail as usize - 1;
        if is_source[tail] && i128::from(*capacity) >= supplies[tail] {
            *capacity = UNLIMITED;
        }
    }
}
