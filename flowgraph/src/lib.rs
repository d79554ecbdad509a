//! Minimum-cost flow, in integers. Knows nothing of Kubernetes.
//!
//! # The problem
//!
//! Each vertex `v` has a supply `b(v)`, negative for a demand. Each arc `a` has bounds
//! `l(a) <= u(a)` and a cost `c(a)` per unit. A flow `x` is *feasible* if every arc is within its
//! bounds and each vertex sends `b(v)` more than it receives. We want the cheapest feasible flow.
//!
//! Give each vertex a *potential* `p(v)`, and call `c(a) + p(tail) - p(head)` the *reduced cost* of
//! an arc. A feasible flow is optimal exactly when there are potentials under which arcs of positive
//! reduced cost are at their lower bound and arcs of negative reduced cost at their upper bound.
//! Every [`Solution`] carries such potentials, and [`Solution::verify`] checks them in linear time.
//!
//! # The method
//!
//! [`Solver`] is the primal network simplex (Ahuja, Magnanti and Orlin, *Network Flows*, chapter 11).
//! It keeps a spanning tree outside of which every arc is at a bound, and potentials that make the
//! reduced cost of tree arcs zero. A pivot takes an arc that breaks the condition above, pushes flow
//! around the cycle that it closes in the tree, and swaps it for an arc that reached a bound. Trees
//! stay *strongly feasible* (any vertex can send flow to the root), which rules out cycling.
//!
//! A pivot takes `O(n + sqrt(m))` as a rule, most of it to shift the potentials on the smaller side of
//! the leaving arc. The tree keeps those side by side in memory, which makes that a vector addition.
//! The number of pivots has no polynomial bound under this rule; in practice it is a small multiple
//! of `n`. A change of costs leaves the tree feasible, so solving again takes only the pivots that
//! the change calls for.
//!
//! ```
//! use flowgraph::{Arc, Network, Solver};
//!
//! let mut network = Network::default();
//! let (from, to) = (network.add_vertex(3), network.add_vertex(-3));
//! network.add_arc(from, to, Arc::bounded(2, 1));
//! let detour = network.add_arc(from, to, Arc::unbounded(5));
//!
//! let mut solver = Solver::new(network)?;
//! assert_eq!(solver.solve()?.cost, 7);
//! solver.set_cost(detour, 0);
//! assert_eq!(solver.solve()?.flow(detour), 3);
//! # Ok::<(), flowgraph::Error>(())
//! ```

pub mod dimacs;
mod network;
mod simplex;
mod solution;
mod tree;

pub use network::{Arc, ArcId, Network, VertexId};
pub use simplex::Solver;
pub use solution::{Solution, Violation};

/// Why a network has no optimal flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("no flow meets every supply and bound")]
    Infeasible,
    #[error("a cycle of negative cost has no capacity limit")]
    Unbounded,
    #[error("supplies and capacities could overflow 64 bits")]
    FlowOverflow,
    #[error("costs could overflow 64 bits")]
    CostOverflow,
}
