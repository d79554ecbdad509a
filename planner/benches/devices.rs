//! What claims cost the planner, and how well it packs shares of GPUs.
//!
//! `cargo bench -p planner --bench devices -- FOLDER [SEEDS]` also replays Alibaba's GPU traces in that folder, by
//! the method of Weng et al. (USENIX ATC 2023). Nothing ends, and a pod that finds no place is dropped.

mod common;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use cache::Cache;
use common::{Driver, devices};
use fastrand::Rng;
use model::{Change, DeviceChange, DeviceClass, Node, Operator, Policy, Requirement, Shape, Text};

const TRACES: [&str; 4] = ["default", "gpuspec33", "cpu250", "gpushare100"];
const LOAD_PERCENT: u64 = 130;

type Row = BTreeMap<String, String>;

fn main() {
    compare_costs(if common::is_full_size() { 1250 } else { 10 });
    let words = Vec::from_iter(
        std::env::args().skip(1).filter(|word| !word.starts_with('-') && common::is_full_size()),
    );
    let Some(folder) = words.first().map(Path::new) else {
        let row = |cells: [(&str, &str); 4]| {
            Row::from(cells.map(|(column, cell)| (column.into(), cell.into())))
        };
        let node =
            row([("cpu_milli", "8000"), ("memory_mib", "99"), ("gpu", "2"), ("model", "T4")]);
        let pod = |part| {
            row([("cpu_milli", "500"), ("memory_mib", "1"), ("num_gpu", "1"), ("gpu_milli", part)])
        };
        return compare_packing("made up", &vec![node; 8], &["250", "500", "1000"].map(pod), 2);
    };
    let read = |name: &str| -> Vec<Row> {
        let mut reader = csv::Reader::from_path(folder.join(name)).expect(name);
        reader.deserialize().collect::<Result<_, _>>().expect(name)
    };
    let mut nodes = read("openb_node_list_all_node.csv");
    for trace in &TRACES[..3] {
        place_whole_gpus(trace, &nodes, &read(&format!("openb_pod_list_{trace}.csv")));
    }
    nodes.retain(|node| number(node, "gpu") > 0);
    let seeds = words.get(1).map_or(10, |word| word.parse().expect("a number of seeds"));
    for trace in TRACES {
        compare_packing(trace, &nodes, &read(&format!("openb_pod_list_{trace}.csv")), seeds);
    }
}

fn compare_costs(nodes: usize) {
    let pods = |gpus| {
        let shape = common::shape(1, gpus);
        (0..8 * nodes).map(move |at| common::pod(at, &shape))
    };
    let plain: Cache = common::nodes(nodes).chain(pods(1).map(Change::Pod)).collect();
    let machines = (0..nodes).flat_map(|at| {
        let (name, allocatable) =
            (Text::from(format!("n{at}")), common::sized(64_000, 512 << 10, 0, 110));
        [
            devices::published(devices::slice(&name, 8, false)),
            Change::Node(Node { name, allocatable, ..Node::default() }),
        ]
    });
    let claims = pods(0).flat_map(|pod| devices::claiming(pod, devices::request(1, None)));
    let claiming: Cache =
        [devices::class(None)].into_iter().chain(machines).chain(claims).collect();
    let mut best = [f64::MAX; 2];
    for _ in 0..9 {
        for (cache, best) in [&plain, &claiming].into_iter().zip(&mut best) {
            let started = Instant::now();
            let plan = planner::plan(cache, &Policy::default(), 0);
            *best = best.min(started.elapsed().as_secs_f64() * 1e3);
            assert_eq!(plan.placements.len(), 8 * nodes);
        }
    }
    let [plain, claiming] = best;
    println!("{} pods of one GPU on {nodes} nodes, the best of 9 runs:", 8 * nodes);
    println!(
        "  {plain:.1} ms with an extended resource, {claiming:.1} ms with claims ({:.2} times)",
        claiming / plain
    );
}

fn compare_packing(title: &str, nodes: &[Row], trace: &[Row], seeds: u64) {
    let run = |seed| {
        let pods = inflate(nodes, trace, &mut Rng::with_seed(seed));
        [1, pods.len()].map(|at_once| allocated(nodes, &pods, at_once))
    };
    let halves = std::thread::scope(|scope| {
        let half = |first| scope.spawn(move || Vec::from_iter((first..=seeds).step_by(2).map(run)));
        [half(1), half(2)].map(|thread| thread.join().expect("no run fails"))
    });
    let [singly, together] =
        [0, 1].map(|at| halves.iter().flatten().map(|run| run[at]).sum::<f64>() / seeds as f64);
    assert!(singly > 50.0 && together <= 100.0);
    println!(
        "{title:12} {singly:.2}% of the GPUs pod by pod, {together:.2}% as one backlog, the mean of {seeds} seeds"
    );
}

/// As `test/lab packing --one-by-one` does it, without a control plane.
fn place_whole_gpus(title: &str, nodes: &[Row], trace: &[Row]) {
    let (limit, mut asked) = (nodes.iter().map(|node| number(node, "gpu")).sum::<u64>() * 98, 0);
    let within = trace.iter().take_while(|pod| {
        asked += 100 * number(pod, "num_gpu");
        asked <= limit
    });
    let gpus = replay(nodes, &Vec::from_iter(within), 1, false).used().get(common::GPU);
    println!("{title:12} {gpus} whole GPUs pod by pod");
}

/// The trace in a random order, and then random copies of its pods.
fn inflate<'a>(nodes: &[Row], trace: &'a [Row], rng: &mut Rng) -> Vec<&'a Row> {
    let mut pods = Vec::from_iter(trace);
    rng.shuffle(&mut pods);
    let (limit, mut asked) =
        (nodes.iter().map(|node| number(node, "gpu")).sum::<u64>() * 10 * LOAD_PERCENT, 0);
    let copies = std::iter::repeat_with(|| &trace[rng.usize(..trace.len())]);
    let within = pods.into_iter().chain(copies).take_while(|pod| {
        asked += number(pod, "num_gpu") * number(pod, "gpu_milli");
        asked <= limit
    });
    within.collect()
}

/// In percent, if so many pods come at once.
fn allocated(nodes: &[Row], pods: &[&Row], at_once: usize) -> f64 {
    let (cache, resource) =
        (replay(nodes, pods, at_once, true), DeviceClass::resource(devices::CLASS));
    100.0 * cache.used().get(&resource) as f64 / cache.capacity().get(&resource) as f64
}

fn replay(nodes: &[Row], pods: &[&Row], at_once: usize, has_shares: bool) -> Cache {
    let size = |row: &Row, gpus, pods| {
        common::sized(
            number(row, "cpu_milli"),
            number(row, "memory_mib"),
            number(row, gpus) * u64::from(!has_shares),
            pods,
        )
    };
    let machines = nodes.iter().enumerate().flat_map(|(at, row)| {
        let (name, labels) =
            (Text::from(format!("n{at}")), [("model", &*row["model"])].into_iter().collect());
        let slice = devices::published(devices::slice(
            &name,
            number(row, "gpu") * u64::from(has_shares),
            true,
        ));
        [
            slice,
            Change::Node(Node {
                name,
                labels,
                allocatable: size(row, "gpu", 110),
                ..Node::default()
            }),
        ]
    });
    let mut driver = Driver::new(
        [devices::class(None)].into_iter().chain(machines).collect(),
        Policy::default(),
        0,
    );
    for batch in Vec::from_iter(pods.iter().enumerate()).chunks(at_once) {
        for &(at, row) in batch {
            let mut shape = Shape { requests: size(row, "num_gpu", 1), ..Shape::default() };
            let models = row.get("gpu_spec").filter(|models| !models.is_empty());
            shape.node_rules.selector.0.extend(models.map(|models| Requirement {
                key: "model".into(),
                operator: Operator::In,
                values: models.split('|').map(Into::into).collect(),
            }));
            let pod = common::pod(at, &Arc::new(shape));
            let changes = match number(row, "num_gpu") {
                count if count == 0 || !has_shares => vec![Change::Pod(pod)],
                count => devices::claiming(
                    pod,
                    devices::request(count, Some(number(row, "gpu_milli").into())),
                )
                .into(),
            };
            changes.into_iter().for_each(|change| driver.cache.apply(change));
        }
        driver.settle(0);
        for pod in
            Vec::from_iter(driver.cache.backlog().sets().flat_map(|(_, set)| set.pods()).cloned())
        {
            driver.cache.apply(Change::PodGone(pod.uid.clone()));
            driver.cache.apply(Change::Device(pod.name.clone(), DeviceChange::Claim(None)));
        }
    }
    driver.cache
}

fn number(row: &Row, column: &str) -> u64 {
    row[column].parse().expect(column)
}
