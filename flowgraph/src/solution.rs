//! An optimal flow with the proof that it is one.

use crate::{ArcId, Network};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Solution {
    /// The flow on each arc, in the order in which the arcs were added.
    pub flows: Vec<i64>,
    /// The potential of each vertex, in the order in which the vertices were added.
    pub potentials: Vec<i64>,
    pub cost: i128,
    /// How many pivots this solve took.
    pub pivots: u64,
}

/// The first thing that keeps a solution from proving itself optimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("the solution belongs to a network of another size")]
    Size,
    #[error("the flow on arc {0} is out of bounds")]
    Bounds(usize),
    #[error("vertex {0} does not send its supply")]
    Conservation(usize),
    #[error("the flow on arc {0} does not agree with its reduced cost")]
    Slackness(usize),
    #[error("the stated cost is not the cost of the flow")]
    Cost,
}

impl Solution {
    pub fn flow(&self, arc: ArcId) -> i64 {
        self.flows[arc.index()]
    }

    /// Checks feasibility and complementary slackness, sharing nothing with the solver.
    pub fn verify(&self, network: &Network) -> Result<(), Violation> {
        let mut excesses: Vec<i128> = network.supplies().map(i128::from).collect();
        if self.flows.len() != network.arcs().len() || self.potentials.len() != excesses.len() {
            return Err(Violation::Size);
        }
        let mut cost = 0_i128;
        for (index, ((tail, head, arc), &flow)) in network.arcs().zip(&self.flows).enumerate() {
            if flow < arc.lower || arc.upper.is_some_and(|upper| flow > upper) {
                return Err(Violation::Bounds(index));
            }
            let reduced_cost = i128::from(arc.cost) + i128::from(self.potentials[tail])
                - i128::from(self.potentials[head]);
            if (reduced_cost > 0 && flow != arc.lower)
                || (reduced_cost < 0 && Some(flow) != arc.upper)
            {
                return Err(Violation::Slackness(index));
            }
            excesses[tail] -= i128::from(flow);
            excesses[head] += i128::from(flow);
            cost = cost.saturating_add(i128::from(flow) * i128::from(arc.cost));
        }
        match excesses.iter().position(|&excess| excess != 0) {
            Some(vertex) => Err(Violation::Conservation(vertex)),
            None if cost != self.cost => Err(Violation::Cost),
            None => Ok(()),
        }
    }
}
