//! The problem as it is built: a directed graph with supplies, bounds and costs.

use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};
use petgraph::visit::EdgeRef;

pub type VertexId = NodeIndex;
pub type ArcId = EdgeIndex;

/// The bounds of an arc and its cost per unit of flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arc {
    pub lower: i64,
    /// The arc's capacity. `None` means no limit.
    pub upper: Option<i64>,
    pub cost: i64,
}

impl Arc {
    pub fn bounded(capacity: i64, cost: i64) -> Self {
        Self { lower: 0, upper: Some(capacity), cost }
    }

    pub fn unbounded(cost: i64) -> Self {
        Self { lower: 0, upper: None, cost }
    }
}

/// A flow network. Parallel arcs and loops are allowed.
#[derive(Clone, Debug, Default)]
pub struct Network {
    graph: DiGraph<i64, Arc>,
}

impl Network {
    /// Adds a vertex that sends `supply` more than it receives.
    pub fn add_vertex(&mut self, supply: i64) -> VertexId {
        self.graph.add_node(supply)
    }

    pub fn add_arc(&mut self, tail: VertexId, head: VertexId, arc: Arc) -> ArcId {
        self.graph.add_edge(tail, head, arc)
    }

    pub fn set_supply(&mut self, vertex: VertexId, supply: i64) {
        self.graph[vertex] = supply;
    }

    pub fn set_cost(&mut self, arc: ArcId, cost: i64) {
        self.graph[arc].cost = cost;
    }

    /// The supplies, in the order that the vertices were added.
    pub fn supplies(&self) -> impl ExactSizeIterator<Item = i64> {
        self.graph.raw_nodes().iter().map(|vertex| vertex.weight)
    }

    /// The arcs with the indices of their tails and heads, in the order that they were added.
    pub fn arcs(&self) -> impl ExactSizeIterator<Item = (usize, usize, Arc)> {
        let arcs = self.graph.edge_references();
        arcs.map(|arc| (arc.source().index(), arc.target().index(), *arc.weight()))
    }
}
