//! What the benchmarks build their clusters from.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod devices;

use std::sync::Arc;

use cache::Cache;
use fastrand::Rng;
use model::{Change, Node, Plan, Pod, Policy, Resources, Shape, Text, Uid};
use planner::Planner;

pub const GPU: &str = "nvidia.com/gpu";

/// `cargo bench` passes this flag, and `cargo test` does not.
pub fn is_full_size() -> bool {
    std::env::args().any(|flag| flag == "--bench")
}

/// A cache and its planner, driven as the scheduler's loop drives them.
pub struct Driver {
    pub cache: Cache,
    pub planner: Planner,
    policy: Policy,
}

impl Driver {
    pub fn new(cache: Cache, policy: Policy, now: i64) -> Self {
        Self { planner: Planner::new(&cache, &policy, now), cache, policy }
    }

    /// Makes and commits one round, whether or not it is due.
    pub fn round(&mut self, now: i64) -> Plan {
        let plan = self.planner.plan(&self.cache, now, &mut |_| {});
        self.cache.commit(&plan, &self.policy, now);
        self.update(now);
        plan
    }

    /// Tells the planner what has changed in the cache, and makes rounds for as long as one is due.
    pub fn settle(&mut self, now: i64) -> Vec<Plan> {
        self.update(now);
        std::iter::from_fn(|| self.planner.is_due(now).then(|| self.round(now))).collect()
    }

    pub fn update(&mut self, now: i64) {
        let deltas = self.cache.take_deltas();
        self.planner.update(&self.cache, &deltas, now);
    }
}

/// Of 64 CPUs and 8 GPUs each.
pub fn nodes(count: usize) -> impl Iterator<Item = Change> {
    (0..count).map(|at| {
        let allocatable =
            [("cpu", 64_000), ("memory", 512 << 30), (GPU, 8), ("pods", 110)].into_iter().collect();
        Change::Node(Node { name: format!("n{at}").into(), allocatable, ..Node::default() })
    })
}

pub fn shape(cpus: u64, gpus: u64) -> Arc<Shape> {
    let requests = [("cpu", cpus * 1000), ("memory", cpus << 32), (GPU, gpus), ("pods", 1)];
    Arc::new(Shape { requests: requests.into_iter().collect(), ..Shape::default() })
}

pub fn pod(number: usize, shape: &Arc<Shape>) -> Pod {
    let name = Text::from(format!("p{number}"));
    Pod {
        uid: Uid(name.clone()),
        name,
        namespace: "default".into(),
        scheduler: Some("weir".into()),
        shape: shape.clone(),
        ..Pod::default()
    }
}

/// Whether a case is among those named on the command line, if any are.
pub fn is_chosen(name: &str) -> bool {
    let words: Vec<_> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-') && is_full_size()).collect();
    words.is_empty() || words.iter().any(|word| name.contains(word))
}

pub fn sized(millicores: u64, mebibytes: u64, gpus: u64, pods: u64) -> Resources {
    [("cpu", millicores), ("memory", mebibytes << 20), (GPU, gpus), ("pods", pods)]
        .into_iter()
        .collect()
}

pub fn asking(requests: Resources) -> Arc<Shape> {
    Arc::new(Shape { requests, ..Shape::default() })
}

/// Pods in 300 shapes, a tenth of them with GPUs, that ask for about all the CPUs of six kinds of empty node.
pub fn in_shapes(nodes: usize, pods: usize) -> Cache {
    let rng = &mut Rng::with_seed(1);
    let kinds =
        [(32, 128, 0), (64, 256, 0), (64, 512, 0), (96, 384, 0), (64, 256, 4), (96, 768, 8)];
    let nodes = (0..nodes).map(|at| {
        let (cpus, gibibytes, gpus) = kinds[at % kinds.len()];
        Change::Node(Node {
            name: format!("n{at}").into(),
            allocatable: sized(cpus * 1000, gibibytes << 10, gpus, 110),
            ..Node::default()
        })
    });
    let shapes: Vec<_> = (0..300)
        .map(|at| {
            asking(sized(rng.u64(1..=45) * 100, rng.u64(1..=64) << 8, u64::from(at % 15 == 0), 1))
        })
        .collect();
    nodes
        .chain((0..pods).map(|at| Change::Pod(pod(at, &shapes[rng.usize(..shapes.len())]))))
        .collect()
}

/// No two pods are alike, nor two nodes, which are partly full. The pods ask for a little more than is free.
pub fn all_different(nodes: usize, pods: usize) -> Cache {
    let (rng, mut changes) = (&mut Rng::with_seed(1), Vec::new());
    for at in 0..nodes {
        let (name, cpu, memory) =
            (Text::from(format!("n{at}")), rng.u64(16_000..96_000), rng.u64(64 << 10..384 << 10));
        let used = asking(sized(cpu * rng.u64(10..70) / 100, memory * rng.u64(10..70) / 100, 0, 1));
        changes.push(Change::Pod(Pod {
            node: Some(name.clone()),
            scheduler: None,
            ..pod(pods + at, &used)
        }));
        changes.push(Change::Node(Node {
            name,
            allocatable: sized(cpu, memory, 0, 110),
            ..Node::default()
        }));
    }
    changes.extend((0..pods).map(|at| {
        Change::Pod(pod(at, &asking(sized(rng.u64(100..17_000), rng.u64(256..68 << 10), 0, 1))))
    }));
    changes.into_iter().collect()
}
