//! What the planner spends on a full cluster with a deep backlog of jobs that all differ: for one
//! pod's end and the refill of its room, and while a large gang waits for its victims.

mod common;

use std::sync::Arc;
use std::time::Instant;

use cache::Cache;
use common::{Driver, GPU};
use model::*;

/// Every job has then waited long enough for a hold.
const START: i64 = 1000;
const ENDS_PER_SECOND: usize = 20;
const NAMESPACES: usize = 20;
const JOB_SIZE: usize = 4;
const RACK: &str = "rack";
/// The most that an end may cost at ten times the nodes and the backlog, as a multiple.
const TARGET: f64 = 2.0;

#[derive(Clone, Copy, PartialEq)]
enum Backlog {
    Singles,
    Gangs,
    GangsInARack,
    GangsUnderQuotas,
    GangsOneToAHost,
}

fn main() {
    let (nodes, ends, gang) =
        if common::is_full_size() { (10_000, 400, 2048) } else { (48, 64, 32) };
    let backlogs = [
        ("single pods", Backlog::Singles),
        ("gangs, holds off", Backlog::Gangs),
        ("gangs in a rack", Backlog::GangsInARack),
        ("gangs under quotas", Backlog::GangsUnderQuotas),
        ("gangs one to a host", Backlog::GangsOneToAHost),
    ];
    println!(
        "One pod's end and refill, the mean of {ends}; the target is a ratio of at most {TARGET}"
    );
    println!("{:20} {nodes:>8} nodes {:>8} nodes {:>6}", "", 10 * nodes, "ratio");
    for (name, backlog) in backlogs.into_iter().filter(|(name, _)| common::is_chosen(name)) {
        // One cluster is dropped before the next is built, to bound the memory.
        let [small, large] = [nodes, 10 * nodes].map(|nodes| refill(backlog, nodes, ends));
        let ratio = large.seconds / small.seconds;
        println!(
            "{name:20} {:11.1} µs {:11.1} µs {ratio:6.2} {}; {} and {} steps",
            small.seconds * 1e6,
            large.seconds * 1e6,
            if ratio <= TARGET { "met" } else { "missed" },
            small.steps,
            large.steps
        );
    }
    if common::is_chosen("nominated gang") {
        nominated_gang(gang);
    }
}

/// For each end.
struct Cost {
    seconds: f64,
    steps: u64,
}

/// Running pods end node after node.
fn refill(backlog: Backlog, nodes: usize, ends: usize) -> Cost {
    let waiting = (0..nodes).flat_map(|number| job(backlog, number, 2 * nodes + number * JOB_SIZE));
    let mut driver = Driver::new(full_cluster(nodes, waiting), policy(backlog, nodes), START);
    assert!(
        driver.settle(START).iter().all(|plan| plan.placements.is_empty()),
        "the cluster is full"
    );

    let (mut placed, mut steps, started) = (0, 0, Instant::now());
    for end in 0..ends {
        driver.cache.apply(Change::PodGone(Uid(format!("p{end}").into())));
        for plan in driver.settle(START + (end / ENDS_PER_SECOND) as i64) {
            (placed, steps) = (placed + plan.placements.len(), steps + plan.work.steps);
        }
    }
    let seconds = started.elapsed().as_secs_f64() / ends as f64;
    assert!(2 * placed >= ends, "{placed} pods refill the room of {ends}");
    Cost { seconds, steps: steps / ends as u64 }
}

/// A gang needs every node of the cluster, and its victims leave one by one.
fn nominated_gang(size: usize) {
    let (gang, shape) =
        (Some(membership("large", "default".into(), size, None)), common::shape(8, 8));
    let members = (0..size).map(|at| Pod {
        gang: gang.clone(),
        priority: 1,
        ..common::pod(2 * size + at, &shape)
    });
    let mut driver = Driver::new(full_cluster(size, members), Policy::default(), START);
    let plans = driver.settle(START);
    let victims: Vec<_> = plans.iter().flat_map(Plan::victims).map(|(pod, _)| &pod.uid).collect();
    assert_eq!(victims.len(), 2 * size);

    let rounds = (0..5).map(|_| {
        let started = Instant::now();
        let plan = driver.round(START);
        let seconds = started.elapsed().as_secs_f64();
        assert_eq!((plan.nominees().count(), plan.victims().count()), (size, 0));
        seconds
    });
    let round = rounds.fold(f64::MAX, f64::min);

    let (leaving, started) = (size.min(200), Instant::now());
    for &uid in &victims[..leaving] {
        driver.cache.apply(Change::PodGone(uid.clone()));
        driver.settle(START);
    }
    let each = started.elapsed().as_secs_f64() / leaving as f64;
    victims[leaving..].iter().for_each(|&uid| driver.cache.apply(Change::PodGone(uid.clone())));
    assert_eq!(driver.settle(START).iter().flat_map(|plan| &plan.placements).count(), size);
    println!(
        "While a nominated gang of {size} waits: {:.3} ms for a round, {:.3} ms for each victim that leaves",
        round * 1e3,
        each * 1e3
    );
}

/// Nodes of 8 GPUs in racks of 16, each with two running pods of 4 GPUs, which are numbered first.
fn full_cluster(nodes: usize, waiting: impl Iterator<Item = Pod>) -> Cache {
    let name = |at: usize| Text::from(format!("n{at:06}"));
    let machines = (0..nodes).map(|at| {
        let labels = [(Node::HOSTNAME, name(at)), (RACK, (at / 16).to_string().into())];
        let allocatable = common::sized(96_000, 768 << 10, 8, 110);
        Change::Node(Node {
            name: name(at),
            labels: labels.into_iter().collect(),
            allocatable,
            ..Node::default()
        })
    });
    let shape = common::asking(common::sized(16_000, 64 << 10, 4, 1));
    let running = (0..2 * nodes).map(|at| Pod {
        namespace: namespace(at),
        node: Some(name(at / 2)),
        started: Some(0),
        ..common::pod(at, &shape)
    });
    // Collecting the pods as changes would hold each of them twice.
    let mut cache: Cache = machines.collect();
    for pod in running.chain(waiting) {
        cache.apply(Change::Pod(pod));
        cache.take_deltas();
    }
    cache
}

/// Its pods share one shape, with a memory request that no other job has.
fn job(backlog: Backlog, number: usize, first_pod: usize) -> impl Iterator<Item = Pod> {
    let (name, namespace) = (format!("job-{number}"), namespace(number));
    // The requests differ by kibibytes, so that they have the same spread in a backlog of any size.
    let memory = (64 << 30) + (number as u64) * 1024;
    let requests =
        [("cpu", 16_000), ("memory", memory), (GPU, 4), ("pods", 1)].into_iter().collect();
    let mut shape = Shape { requests, ..Shape::default() };
    if backlog == Backlog::GangsOneToAHost {
        let labels = Some(Selector(vec![Requirement::equals("job", &name)]));
        let pods =
            PodSelector { labels, namespaces: vec![namespace.clone()], namespace_labels: None };
        shape.anti_affinity.push(Term { pods: pods.into(), topology_key: Node::HOSTNAME.into() });
    }
    let within = (backlog == Backlog::GangsInARack).then(|| RACK.into());
    let gang = (backlog != Backlog::Singles)
        .then(|| membership(&name, namespace.clone(), JOB_SIZE, within));
    let (shape, labels) = (Arc::new(shape), Labels::from_iter([("job", name)]));
    (first_pod..first_pod + JOB_SIZE).map(move |at| Pod {
        namespace: namespace.clone(),
        created: number as i64 % (START / 2),
        labels: labels.clone(),
        gang: gang.clone(),
        ..common::pod(at, &shape)
    })
}

fn membership(name: &str, namespace: Text, size: usize, within: Option<Text>) -> Arc<Membership> {
    Arc::new(Membership {
        gang: GangKey::of(GroupKey { kind: GroupKind::Label, namespace, name: name.into() }),
        minimum: Minimum::Count(size as u32),
        topology: TopologyConstraint { required: within, ..TopologyConstraint::default() },
        ..Membership::default()
    })
}

fn namespace(number: usize) -> Text {
    format!("team-{}", number % NAMESPACES).into()
}

/// Under quotas each team is guaranteed half of its equal part, and capped at two jobs beyond that part.
fn policy(backlog: Backlog, nodes: usize) -> Policy {
    let part = (8 * nodes / NAMESPACES) as u64;
    let cap = Some(part + 2 * 4 * JOB_SIZE as u64);
    let quotas = vec![Quota { resource: GPU.into(), nodes: None, guarantee: part / 2, cap }];
    let queue =
        |at| Queue { name: namespace(at), weight: 1.0, quotas: quotas.clone(), ..Queue::default() };
    Policy {
        holds: HoldPolicy { enabled: backlog != Backlog::Gangs, ..HoldPolicy::default() },
        queues: (0..NAMESPACES)
            .filter(|_| backlog == Backlog::GangsUnderQuotas)
            .map(queue)
            .collect(),
        ..Policy::default()
    }
}
