//! Builds the network from the offers, and solves it under given prices.

use std::collections::BTreeMap;

use flowgraph::{Arc, ArcId, Network, Solver, VertexId};
use model::Strategy;

use super::cost;
use super::offers::offers;
use super::unit::Unit;
use super::waits::{Source, Wait, waits};
use crate::budget::Budget;
use crate::placement::batch::demand::Batch;
use crate::placement::batch::pools::Pool;
use crate::placement::score;
use model::NodeId;

/// The number of routes to aim for. With many classes, each therefore gets arcs to only some of the pools.
const ENOUGH_ROUTES: usize = 40_000;
const FEWEST_ROUTES_PER_CLASS: usize = 6;
/// In how many segments a pool fills under the spread strategy.
const SPREAD_SEGMENTS: u64 = 16;

/// An arc by which a class reaches a pool.
pub struct Route {
    pub class: usize,
    pub pool: usize,
    arc: ArcId,
    units_per_pod: f64,
    /// The route's cost for each pod, before prices.
    points: f64,
}

/// What a vertex stands for.
pub enum Vertex {
    Sink,
    Class(usize),
    Domain,
    Pool { pool: usize, resource: usize, unit: u64 },
}

pub struct Flow {
    pub routes: Vec<Route>,
    pub vertices: Vec<Vertex>,
    solver: Solver,
    /// The factor from points for a unit of flow to the solver's integer costs.
    scale: f64,
    /// The most points that a unit of flow costs on any route. It is more than waiting costs, so no route needs more.
    dearest: f64,
}

impl Flow {
    /// Builds the network for some classes. `None` if no pool has room for any of them.
    pub fn new(batch: &Batch<'_, '_>, classes: &[usize], pools: &[Pool]) -> Option<Self> {
        let most = (ENOUGH_ROUTES / classes.len().max(1)).max(FEWEST_ROUTES_PER_CLASS);
        let source = |&class: &usize| {
            let offers = offers(batch, class, pools, most);
            let offered: u64 = offers.offers.iter().map(|offer| offer.pods()).sum();
            let pods = offered.min(batch.left(class));
            (pods > 0).then_some(Source { class, pods, offers })
        };
        let sources: Vec<Source<'_>> = classes.iter().filter_map(source).collect();
        if sources.is_empty() {
            return None;
        }

        let total = |resource| pools.iter().map(|pool| pool.total[resource]).sum();
        let room: Vec<f64> = (0..batch.width()).map(total).collect();
        let wanted = sources.iter().map(|source| (source.class, source.pods));
        let pressures = batch.pressures(wanted, &room);
        let mut tiers = BTreeMap::<_, Vec<(&Source<'_>, Vec<Wait>)>>::new();
        for (source, waits) in sources.iter().zip(waits(batch, &sources)) {
            let class = batch.class(source.class);
            tiers
                .entry((class.scarcest(&pressures), class.strategy))
                .or_default()
                .push((source, waits));
        }

        let mut builder = Builder::new(batch, pools);
        for ((resource, strategy), tier) in tiers {
            builder.add_tier(resource, strategy, &tier);
        }
        builder.finish()
    }

    pub fn network(&self) -> &Network {
        self.solver.network()
    }

    /// The pods on each route. The network always has a solution, since any pod can wait; should the
    /// solver still refuse it, the caller places without a flow.
    pub fn solve(&mut self, budget: &Budget, price: impl Fn(&Route) -> f64) -> Option<Vec<f64>> {
        for route in &self.routes {
            let points = (route.points + price(route)) / route.units_per_pod;
            self.solver.set_cost(route.arc, (points.min(self.dearest) * self.scale) as i64);
        }
        let solution = self.solver.solve();
        debug_assert!(solution.is_ok(), "{solution:?}");
        let solution = solution.ok()?;
        let arcs = solution.flows.len();
        budget.spend(4 * arcs + solution.pivots as usize * arcs.isqrt());
        let pods = |route: &Route| solution.flow(route.arc) as f64 / route.units_per_pod;
        Some(self.routes.iter().map(pods).collect())
    }

    /// The ends, flow and capacity of each arc, solved without prices.
    pub fn solved_arcs(&mut self) -> Vec<((usize, usize), i64, i64)> {
        self.solve(&Budget::new(0), |_| 0.0);
        let Ok(solution) = self.solver.solve() else { return Vec::new() };
        let arcs = self.solver.network().arcs().enumerate();
        arcs.map(|(id, (tail, head, arc))| {
            ((tail, head), solution.flow(ArcId::new(id)), arc.upper.unwrap_or(0))
        })
        .collect()
    }
}

struct Builder<'a, 't, 'round> {
    batch: &'a Batch<'t, 'round>,
    pools: &'a [Pool],
    network: Network,
    vertices: Vec<Vertex>,
    sink: VertexId,
    supply: i64,
    routes: Vec<Route>,
    /// The arcs that prices do not touch, with their points for a unit.
    fixed: Vec<(ArcId, f64)>,
}

impl<'a, 't, 'round> Builder<'a, 't, 'round> {
    fn new(batch: &'a Batch<'t, 'round>, pools: &'a [Pool]) -> Self {
        let mut network = Network::default();
        let sink = network.add_vertex(0);
        let (vertices, routes, fixed) = (vec![Vertex::Sink], Vec::new(), Vec::new());
        Self { batch, pools, network, vertices, sink, supply: 0, routes, fixed }
    }

    fn add_vertex(&mut self, vertex: Vertex, supply: i64) -> VertexId {
        self.vertices.push(vertex);
        self.network.add_vertex(supply)
    }

    /// Adds the classes that flow in one resource with one strategy, and their vertices of the pools.
    fn add_tier(&mut self, resource: usize, strategy: Strategy, tier: &[(&Source<'_>, Vec<Wait>)]) {
        let batch = self.batch;
        let unit = Unit::new(resource, tier.iter().map(|(source, _)| source.class), batch);
        let mut classes = BTreeMap::<usize, Vec<usize>>::new();
        for (source, _) in tier {
            for offer in &source.offers.offers {
                classes.entry(offer.pool).or_default().push(source.class);
            }
        }
        let units_of = |source: &Source<'_>| source.pods * unit.per_pod(batch, source.class);
        let supply: u64 = tier.iter().map(|(source, _)| units_of(source)).sum();
        let pods: u64 = tier.iter().map(|(source, _)| source.pods).sum();
        let capacities: Vec<u64> = (classes.iter())
            .map(|(&pool, classes)| unit.capacity(batch, &self.pools[pool], classes))
            .collect();
        let load = supply as f64 / capacities.iter().map(|&units| units as f64).sum::<f64>();

        let per_unit = |resource| {
            let need = |source: &Source<'_>| batch.class(source.class).need(resource) as f64;
            let needs = tier.iter().map(|(source, _)| source.pods as f64 * need(source));
            needs.sum::<f64>() / supply as f64
        };
        let per_unit: Vec<f64> = (0..batch.width()).map(per_unit).collect();

        let mut vertices = BTreeMap::new();
        for (&pool, capacity) in classes.keys().zip(capacities) {
            let vertex = self.add_vertex(Vertex::Pool { pool, resource, unit: unit.amount }, 0);
            vertices.insert(pool, vertex);
            let nodes = &self.pools[pool].nodes;
            let segments = match strategy {
                Strategy::Pack => vec![(capacity, 0.0)],
                Strategy::Spread => {
                    // A segment is at least a pod on each node.
                    let size = supply.div_ceil(pods) * nodes.len() as u64;
                    let size = size.max((capacity as f64 * load / 4.0) as u64);
                    spread_segments(batch, nodes, capacity, size, &per_unit)
                }
            };
            for (units, points) in segments {
                let points = points * pods as f64 / supply as f64;
                self.add_fixed(vertex, self.sink, units.min(supply), points);
            }
        }
        for (source, waits) in tier {
            self.add_class(source, waits, unit.per_pod(batch, source.class), &vertices);
        }
    }

    fn add_class(
        &mut self,
        source: &Source<'_>,
        waits: &[Wait],
        units: u64,
        pools: &BTreeMap<usize, VertexId>,
    ) {
        let supply = (source.pods * units) as i64;
        let class = self.add_vertex(Vertex::Class(source.class), supply);
        self.supply += supply;
        for wait in waits {
            self.add_fixed(class, self.sink, wait.pods * units, wait.points / units as f64);
        }
        let mut domains = BTreeMap::new();
        for offer in &source.offers.offers {
            let node = self.pools[offer.pool].nodes[0];
            let from = source.offers.convex.as_ref().map_or(class, |convex| {
                // Nodes outside the rule's scope have no room, but may share a pool with others.
                let mut members = self.pools[offer.pool].nodes.iter().copied();
                let node = members
                    .find(|&node| convex.counter.topology.domain(node).is_some())
                    .unwrap_or(node);
                *domains.entry(convex.counter.topology.domain(node)).or_insert_with(|| {
                    let domain = self.add_vertex(Vertex::Domain, 0);
                    for segment in convex.segments(node, source.pods) {
                        let points = segment.points as f64 / units as f64;
                        self.add_fixed(class, domain, segment.pods * units, points);
                    }
                    domain
                })
            });
            for segment in &offer.segments {
                let capacity = (segment.pods.min(source.pods) * units) as i64;
                self.routes.push(Route {
                    class: source.class,
                    pool: offer.pool,
                    arc: self.network.add_arc(from, pools[&offer.pool], Arc::bounded(capacity, 0)),
                    units_per_pod: units as f64,
                    points: segment.points as f64 + offer.misfit * cost::PACKING * 0.99,
                });
            }
        }
    }

    fn add_fixed(&mut self, from: VertexId, to: VertexId, units: u64, points: f64) {
        self.fixed.push((self.network.add_arc(from, to, Arc::bounded(units as i64, 0)), points));
    }

    /// Scales the costs to use all the precision that the solver has for a network of this size.
    fn finish(mut self) -> Option<Flow> {
        self.network.set_supply(self.sink, -self.supply);
        let dearest = 2.0 * self.fixed.iter().map(|&(_, points)| points).fold(1.0, f64::max);
        let scale = (1_u64 << 60) as f64 / (self.network.supplies().len() + 1) as f64 / dearest;
        for (arc, points) in self.fixed {
            self.network.set_cost(arc, (points * scale) as i64);
        }
        Some(Flow {
            routes: self.routes,
            vertices: self.vertices,
            solver: Solver::new(self.network).ok()?,
            scale,
            dearest,
        })
    }
}

/// The arcs from a pool to the sink under the spread strategy, each as its units and its points for a pod. The points
/// rise as the pool fills with units that each take `per_unit`.
fn spread_segments(
    batch: &Batch<'_, '_>,
    nodes: &[NodeId],
    capacity: u64,
    size: u64,
    per_unit: &[f64],
) -> Vec<(u64, f64)> {
    let (mut segments, mut given) = (Vec::new(), 0);
    while given < capacity {
        let is_last = segments.len() as u64 + 1 == SPREAD_SEGMENTS;
        let units = if is_last { capacity - given } else { size.min(capacity - given) };
        let more = |at: usize| per_unit[at] * given as f64 / nodes.len() as f64;
        let fullness: f64 =
            nodes.iter().map(|&node| score::fullness(batch.transaction, node, more)).sum();
        segments.push((units, fullness / nodes.len() as f64 * cost::PACKING / 2.0));
        given += units;
    }
    segments
}
