//! The first flow network of a round, with its solution, for people to look at.

use std::collections::BTreeMap;

use model::{Amount, Cluster, Policy};

use crate::Terms;
use crate::ledger::Ledger;
use crate::line::Backlog;
use crate::queues::Queues;
use crate::round::Round;
use crate::sketch::flow::{Flow, Vertex};
use crate::sketch::pools::pools;

#[derive(Default)]
pub struct Drawing {
    /// The label of each vertex, as lines.
    pub vertices: Vec<Vec<String>>,
    /// Tail, head, flow and capacity. Parallel arcs, which differ in cost, are summed.
    pub arcs: Vec<(usize, usize, i64, i64)>,
    pub network: flowgraph::Network,
}

/// The network over all priorities, solved before any prices are set.
pub fn draw(cluster: &Cluster, policy: &Policy) -> Drawing {
    let (queues, nobody) = (Queues::new(cluster, policy), Terms::default());
    let backlog = Backlog::new(cluster, policy, &queues, &nobody, &mut BTreeMap::new());
    let (round, _) = Round::new(cluster, policy, &backlog.wants(), backlog.resources());
    let (ledger, classes) = (Ledger::for_sketch(&round), Vec::from_iter(0..round.classes.len()));
    let pools = pools(&ledger, &classes);
    let Some(mut flow) = Flow::new(&ledger, &classes, &pools) else { return Drawing::default() };

    let label = |vertex: &Vertex| match *vertex {
        Vertex::Sink => vec!["sink".into()],
        Vertex::Domain => vec!["domain".into()],
        Vertex::Class(class) => {
            let demand = &round.classes[class];
            let example = demand
                .pods()
                .next()
                .map(|pod| format!("{}/{}", pod.namespace, pod.name))
                .unwrap_or_default();
            let requests = demand
                .key
                .shape
                .requests
                .iter()
                .map(|(name, amount)| format!("{} {name}", Amount(name, amount)));
            [format!("{} pod(s) like {example}", demand.sketched)]
                .into_iter()
                .chain(requests)
                .collect()
        }
        Vertex::Pool { pool, resource, unit } => {
            let (nodes, name) = (&pools[pool].nodes, &round.resources[resource].name);
            vec![
                format!("{} node(s) like {}", nodes.len(), round.nodes[nodes[0]].0.name),
                format!("in units of {} {name}", Amount(name, unit)),
            ]
        }
    };
    let vertices = flow.vertices.iter().map(label).collect();
    let mut arcs = BTreeMap::<_, (i64, i64)>::new();
    for (ends, units, capacity) in flow.solved_arcs() {
        let sums = arcs.entry(ends).or_default();
        *sums = (sums.0 + units, sums.1 + capacity);
    }
    Drawing {
        vertices,
        network: flow.network().clone(),
        arcs: arcs
            .into_iter()
            .map(|((tail, head), (units, capacity))| (tail, head, units, capacity))
            .collect(),
    }
}
