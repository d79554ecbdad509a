//! The time of the largest and the hardest rounds. `--ceiling=RATE` sets them against the time that
//! the API server needs for their binds.

mod common;

use std::sync::Arc;
use std::time::Instant;

use cache::Cache;
use common::Driver;
use model::*;

const RESOURCES: [&str; 4] = ["cpu", "memory", common::GPU, "pods"];

fn main() {
    let part = if common::is_full_size() { 1 } else { 100 };
    let ceiling: Option<f64> =
        std::env::args().find_map(|flag| flag.strip_prefix("--ceiling=")?.parse().ok());
    let (nodes, policy) = (5000 / part, &Policy::default());
    let backlogs: [(&str, &dyn Fn() -> Cache); 6] = [
        ("1,500 jobs with rules", &|| coupled(nodes, 150_000 / part)),
        ("300 shapes", &|| common::in_shapes(nodes, 150_000 / part)),
        ("all differ", &|| common::all_different(nodes, 20_000 / part)),
        ("one for each node", &|| pinned(nodes)),
        ("an elastic gang", &|| elastic(nodes, 10_000 / part)),
        ("500 priorities", &|| with_priorities(common::in_shapes(nodes, 150_000 / part), 500)),
    ];
    for (name, build) in backlogs.into_iter().filter(|(name, _)| common::is_chosen(name)) {
        let cache = build();
        let (seconds, plan) = best(3, || planner::plan(&cache, policy, 0));
        let pods = cache.backlog().pod_count() - cache.backlog().gated_count();
        let share = ceiling.map(|rate| {
            format!(", {:.2}% of the ceiling's time", 100.0 * seconds * rate / pods as f64)
        });
        println!(
            "{name}: {pods} pods on {nodes} nodes in {seconds:.3} s{}; {:?}",
            share.unwrap_or_default(),
            plan.work
        );
        println!(
            "  weir                 {}",
            packing(plan.placements.iter().map(|one| &*one.pod).collect())
        );
        if matches!(name, "300 shapes" | "all differ") {
            println!("  best fit decreasing  {}", packing(best_fit_decreasing(&cache)));
        }
    }
    if common::is_chosen("one new pod") {
        let mut loops =
            [common::nodes(nodes).collect(), crowded(nodes, 150_000 / part, 50_000 / part)]
                .map(arrivals);
        let turns: Vec<_> =
            (0..300 / part).map(|_| loops.each_mut().map(|arrive| arrive())).collect();
        let [empty, crowded] = [0, 1].map(|at| {
            let mut times: Vec<_> = turns.iter().map(|turn| turn[at]).collect();
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        println!(
            "one new pod: {:.2} ms on {nodes} empty nodes, {:.2} ms in a crowd: {:.2} times",
            empty * 1e3,
            crowded * 1e3,
            crowded / empty
        );
    }
}

/// Jobs of 100 pods, in turn one to a host and spread over three zones.
fn coupled(nodes: usize, pods: usize) -> Cache {
    let jobs = (0..pods / 100).flat_map(|job| {
        let own = Labels::from_iter([("job", job.to_string()), ("role", "worker".into())]);
        let requirements = own.iter().map(|(key, value)| Requirement::equals(&**key, &**value));
        let labels = Some(Selector(requirements.collect()));
        let pods = Arc::new(PodSelector {
            labels,
            namespaces: vec!["default".into()],
            namespace_labels: None,
        });
        let term = |key: &str| Term { pods: pods.clone(), topology_key: key.into() };
        let mut shape = Shape { requests: common::sized(100, 128, 0, 1), ..Shape::default() };
        match job % 2 {
            0 => shape.anti_affinity.push(term(Node::HOSTNAME)),
            _ => shape.spreads.push(Spread {
                term: term("zone"),
                max_skew: 1,
                min_domains: 1,
                required: true,
                honors_affinity: true,
                honors_taints: false,
            }),
        }
        let (shape, labels) = (Arc::new(shape), own);
        (0..100).map(move |at| {
            Change::Pod(Pod { labels: labels.clone(), ..common::pod(job * 100 + at, &shape) })
        })
    });
    labelled(nodes).chain(jobs).collect()
}

/// In three zones, and in racks of 20.
fn labelled(nodes: usize) -> impl Iterator<Item = Change> {
    common::nodes(nodes).enumerate().map(|(at, mut change)| {
        if let Change::Node(node) = &mut change {
            let (zone, rack) = (["a", "b", "c"][at % 3], (at / 20).to_string());
            let labels = [(Node::HOSTNAME, node.name.as_str()), ("zone", zone), ("rack", &rack)];
            node.labels = labels.into_iter().collect();
        }
        change
    })
}

/// Each pod selects a node of its own.
fn pinned(nodes: usize) -> Cache {
    let pods = (0..nodes).map(|at| {
        let mut shape = Shape::clone(&common::shape(1, 0));
        shape.node_rules.selector.0.push(Requirement::equals(Node::HOSTNAME, format!("n{at}")));
        Change::Pod(common::pod(at, &Arc::new(shape)))
    });
    labelled(nodes).chain(pods).collect()
}

/// Its minimum is one pod, and it would like to keep to a rack.
fn elastic(nodes: usize, pods: usize) -> Cache {
    let topology =
        TopologyConstraint { preferred: vec!["rack".into()], ..TopologyConstraint::default() };
    let member = Membership { minimum: Minimum::Count(1), topology, ..Membership::default() };
    let (gang, shape) = (Some(Arc::new(member)), common::shape(8, 1));
    let pods =
        (0..pods).map(|at| Change::Pod(Pod { gang: gang.clone(), ..common::pod(at, &shape) }));
    labelled(nodes).chain(pods).collect()
}

/// Running pods of 300 shapes, and as many shapes of pods that have long waited for more than is free. Room is held for some.
fn crowded(nodes: usize, running: usize, waiting: usize) -> Cache {
    let rng = &mut fastrand::Rng::with_seed(1);
    let small: Vec<_> = (0..300)
        .map(|_| common::asking(common::sized(rng.u64(1000..2000), rng.u64(1024..8192), 0, 1)))
        .collect();
    let large: Vec<_> =
        (0..300).map(|at| common::asking(common::sized(40_000 + at * 50, 8192, 0, 1))).collect();
    let placed = (0..running).map(|at| Pod {
        node: Some(format!("n{}", at % nodes).into()),
        ..common::pod(at, &small[rng.usize(..300)])
    });
    let stuck = (0..waiting).map(|at| common::pod(running + at, &large[at % 300]));
    common::nodes(nodes).chain(placed.chain(stuck).map(Change::Pod)).collect()
}

/// Each call lets a pod arrive and plans it, as the scheduler's loop does, and returns the seconds.
fn arrivals(cache: Cache) -> impl FnMut() -> f64 {
    const NOW: i64 = 1000;
    let (mut driver, shape) = (Driver::new(cache, Policy::default(), NOW), common::shape(1, 0));
    driver.settle(NOW);
    move || {
        let pod = Pod { created: NOW, ..common::pod(driver.cache.pod_count(), &shape) };
        let started = Instant::now();
        driver.cache.apply(Change::Pod(pod));
        let plans = driver.settle(NOW);
        let seconds = started.elapsed().as_secs_f64();
        let placed = plans.iter().flat_map(|plan| &plan.placements);
        assert_eq!(placed.count(), 1, "only the new pod fits");
        seconds
    }
}

fn best(tries: usize, mut plan: impl FnMut() -> Plan) -> (f64, Plan) {
    let timed = (0..tries).map(|_| {
        let started = Instant::now();
        let plan = plan();
        (started.elapsed().as_secs_f64(), plan)
    });
    timed.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

fn packing(pods: Vec<&Pod>) -> String {
    let [cpu, memory, gpus, _] =
        RESOURCES.map(|name| pods.iter().map(|pod| pod.shape.requests.get(name)).sum::<u64>());
    format!("places {} pods, {} CPUs, {} GiB and {gpus} GPUs", pods.len(), cpu / 1000, memory >> 30)
}

/// Each shape gets a priority of its own, and some get two.
fn with_priorities(mut cache: Cache, priorities: usize) -> Cache {
    let sets = cache.backlog().sets().enumerate();
    let pods = sets.flat_map(|(number, (_, set))| {
        set.pods().enumerate().map(move |(at, pod)| Pod {
            priority: ((2 * number + at % 2) * 7 % priorities) as i32,
            ..Pod::clone(pod)
        })
    });
    pods.collect::<Vec<_>>().into_iter().for_each(|pod| cache.apply(Change::Pod(pod)));
    cache.take_deltas();
    cache
}

/// The largest pod first, onto the node with the least room left. Sizes are sums of parts of the largest node.
fn best_fit_decreasing(cache: &Cache) -> Vec<&Pod> {
    let mut rooms: Vec<_> =
        cache.nodes().map(|(_, state)| RESOURCES.map(|name| state.free(name))).collect();
    let largest = RESOURCES
        .map(|name| cache.nodes().map(|(node, _)| node.allocatable.get(name)).fold(1, u64::max));
    let size =
        |amounts: &[u64; 4]| (0..3).map(|at| amounts[at] as f64 / largest[at] as f64).sum::<f64>();
    let pods = cache.backlog().sets().flat_map(|(_, set)| set.pods());
    let mut pods: Vec<_> =
        pods.map(|pod| (RESOURCES.map(|name| pod.shape.requests.get(name)), &**pod)).collect();
    pods.sort_by(|a, b| size(&b.0).total_cmp(&size(&a.0)));
    pods.retain(|(needs, _)| {
        let open = rooms.iter_mut().filter(|room| (0..4).all(|at| needs[at] <= room[at]));
        let tightest = open.map(|room| (size(room), room)).min_by(|a, b| a.0.total_cmp(&b.0));
        tightest.map(|(_, room)| (0..4).for_each(|at| room[at] -= needs[at])).is_some()
    });
    pods.into_iter().map(|(_, pod)| pod).collect()
}
