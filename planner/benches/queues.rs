//! The time to plan one backlog in one queue and in many.

mod common;

use std::time::Instant;

use cache::Cache;
use model::{Change, Pod, Policy};

const SHAPES_PER_QUEUE: usize = 5;

fn main() {
    let (nodes, pods, queues) =
        if common::is_full_size() { (5000, 100_000, 1000) } else { (20, 400, 10) };
    let shapes: Vec<_> =
        (0..50).map(|at| common::shape(1 + at % 10, [0, 0, 0, 1, 2][at as usize / 10])).collect();
    let cache = |namespaces: usize| -> Cache {
        let pod = |at: usize| {
            let team = at % queues;
            let shape = &shapes[(team * 7 + at / queues % SHAPES_PER_QUEUE * 11) % shapes.len()];
            Change::Pod(Pod {
                namespace: format!("team-{}", team % namespaces).into(),
                ..common::pod(at, shape)
            })
        };
        common::nodes(nodes).chain((0..pods).map(pod)).collect()
    };
    let caches = [cache(1), cache(queues)];
    let mut best = [(f64::MAX, 0); 2];
    for _ in 0..5 {
        for (cache, best) in caches.iter().zip(&mut best) {
            let started = Instant::now();
            let placed = planner::plan(cache, &Policy::default(), 0).placements.len();
            *best = (best.0.min(started.elapsed().as_secs_f64()), placed);
        }
    }
    assert!(
        best.iter().all(|&(_, placed)| 0 < placed && placed < pods),
        "the queues compete: {best:?}"
    );
    println!("{pods} pods in {} shapes on {nodes} nodes, the best of 5 runs:", shapes.len());
    for (queues, (seconds, placed)) in [1, queues].into_iter().zip(best) {
        println!(
            "{queues:6} queue(s): {:4.0} ms ({:.2} times), {placed} placed",
            seconds * 1e3,
            seconds / best[0].0
        );
    }
}
