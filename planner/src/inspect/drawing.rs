//! The first flow network of a round, with its solution, for people to look at.

use std::collections::BTreeMap;

use cache::Cache;
use model::{Amount, Policy};

use crate::actions::dry_run;
use crate::actions::hints::Hints;
use crate::index::Index;
use crate::placement::batch::demand::Batch;
use crate::placement::batch::flow::{Flow, Vertex};
use crate::placement::batch::pools::pools;
use crate::round::{Agenda, Round};
use crate::state::snapshot::Snapshot;

#[derive(Default)]
pub struct Drawing {
    /// The label of each vertex, as lines.
    pub vertices: Vec<Vec<String>>,
    /// Tail, head, flow and capacity. Parallel arcs, which differ in cost, are summed.
    pub arcs: Vec<(usize, usize, i64, i64)>,
    pub network: flowgraph::Network,
}

/// The network of the admitted pods of all priorities, solved before any prices are set.
pub fn draw(cache: &Cache, policy: &Policy) -> Drawing {
    let (index, agenda) = (Index::new(cache, policy, 0), Agenda::default());
    let snapshot = Snapshot::new(cache, policy, &index, 0);
    let mut round = Round::new(&snapshot, &agenda);
    let tasks = Vec::from_iter(index.jobs.all.keys().filter_map(|job| round.enter(job)));
    let demands = dry_run::admit(&mut round, &tasks, &mut Hints::default()).first;
    let classes = Vec::from_iter(0..demands.len());
    let batch = Batch::new(&mut round.transaction, demands);
    let pools = pools(&batch, &classes);
    let Some(mut flow) = Flow::new(&batch, &classes, &pools) else { return Drawing::default() };

    let label = |vertex: &Vertex| match *vertex {
        Vertex::Sink => vec!["sink".into()],
        Vertex::Domain => vec!["domain".into()],
        Vertex::Class(class) => {
            let demand = &batch.demands[class];
            let example = demand
                .pods
                .first()
                .map(|pod| format!("{}/{}", pod.namespace, pod.name))
                .unwrap_or_default();
            let requests = demand
                .class
                .shape
                .requests
                .iter()
                .map(|(name, amount)| format!("{} {name}", Amount(name, amount)));
            [format!("{} pod(s) like {example}", demand.pods.len())]
                .into_iter()
                .chain(requests)
                .collect()
        }
        Vertex::Pool { pool, resource, unit } => {
            let (nodes, name) = (&pools[pool].nodes, &snapshot.nodes.resources[resource].name);
            vec![
                format!("{} node(s) like {}", nodes.len(), snapshot.state(nodes[0]).name),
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
