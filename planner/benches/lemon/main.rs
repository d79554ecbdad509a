//! `flowgraph` against LEMON's network simplex and cost scaling, on the same DIMACS files.

#[path = "../common/mod.rs"]
mod common;

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use cache::Cache;
use fastrand::Rng;
use flowgraph::{Arc, ArcId, Network, Solver, dimacs};
use model::Policy;

/// Each solver repeats a network for about so many seconds, and its best time counts.
const SECONDS_EACH: f64 = 1.0;

fn main() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (lemon, file) = (folder.join("lemon"), folder.join("network.dimacs"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/lemon/solve.cpp");
    let built = Command::new("g++")
        .args(["-std=c++17", "-O3", "-DNDEBUG", source, "-llemon", "-o"])
        .arg(&lemon)
        .status();
    assert!(built.is_ok_and(|status| status.success()), "g++ or LEMON is missing: run test/tools");

    let (sizes, part): (&[usize], _) =
        if common::is_full_size() { (&[10_000, 100_000, 1_000_000], 1) } else { (&[1000], 100) };
    let mut networks = vec![
        (
            "planner, 300 shapes".to_owned(),
            of_planner(&common::in_shapes(5000 / part, 150_000 / part)),
        ),
        (
            "planner, all differ".to_owned(),
            of_planner(&common::all_different(5000 / part, 20_000 / part)),
        ),
    ];
    for (name, generate) in [
        ("dense transport", dense as fn(usize) -> Network),
        ("sparse transport", sparse),
        ("grid", grid),
    ] {
        networks.extend(sizes.iter().map(|&arcs| (name.to_owned(), generate(arcs))));
    }
    networks.retain(|(name, _)| common::is_chosen(name));

    println!(
        "{:20} {:>8} {:>9} {:>10} {:>10} {:>10} {:>6}",
        "network", "vertices", "arcs", "flowgraph", "simplex", "scaling", "ratio"
    );
    let mut ratios = Vec::new();
    for (name, network) in networks {
        dimacs::write(&network, BufWriter::new(File::create(&file).unwrap())).unwrap();
        let network = dimacs::read(BufReader::new(File::open(&file).unwrap())).unwrap();
        let (own, optimum) = best(|| {
            let (network, started) = (network.clone(), Instant::now());
            let cost = Solver::new(network).unwrap().solve().unwrap().cost;
            (started.elapsed().as_secs_f64(), cost as u64)
        });
        let [simplex, scaling] = ["simplex", "scaling"].map(|method| {
            let (seconds, cost) = best(|| {
                let output = Command::new(&lemon)
                    .arg(method)
                    .stdin(File::open(&file).unwrap())
                    .output()
                    .unwrap();
                let words = String::from_utf8(output.stdout).unwrap();
                let (seconds, cost) = words.trim().split_once(' ').unwrap();
                (seconds.parse().unwrap(), cost.parse().unwrap())
            });
            assert_eq!(cost, optimum, "{name}, {method}");
            seconds
        });
        let ratio = own / simplex.min(scaling);
        ratios.push(ratio);
        let (vertices, arcs, [own, simplex, scaling]) = (
            network.supplies().len(),
            network.arcs().len(),
            [own, simplex, scaling].map(|seconds| seconds * 1e3),
        );
        println!(
            "{name:20} {vertices:8} {arcs:9} {own:7.1} ms {simplex:7.1} ms {scaling:7.1} ms {ratio:6.2}"
        );
    }
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!(
        "Against the faster of the two: {mean:.2} in the geometric mean, {:.2} at worst",
        ratios.iter().copied().fold(0.0, f64::max)
    );
}

fn best(mut solve: impl FnMut() -> (f64, u64)) -> (f64, u64) {
    let (started, mut best) = (Instant::now(), solve());
    while common::is_full_size() && started.elapsed().as_secs_f64() < SECONDS_EACH {
        best.0 = best.0.min(solve().0);
    }
    best
}

fn of_planner(cache: &Cache) -> Network {
    let mut network = planner::draw(cache, &Policy::default()).network;
    // The planner uses all of 64 bits, and cost scaling needs a few for itself.
    let costs: Vec<i64> = network.arcs().map(|(.., arc)| arc.cost >> 8).collect();
    costs.into_iter().enumerate().for_each(|(arc, cost)| network.set_cost(ArcId::new(arc), cost));
    network
}

fn dense(arcs: usize) -> Network {
    transport(arcs.isqrt(), arcs.isqrt())
}

fn sparse(arcs: usize) -> Network {
    transport(arcs / 16, 16)
}

/// Each source has an arc to the sink that wants its supply, and arcs to random others.
fn transport(sources: usize, degree: usize) -> Network {
    let (mut network, rng) = (Network::default(), &mut Rng::with_seed(1));
    let supplies: Vec<i64> = (0..sources).map(|_| rng.i64(1..=1000)).collect();
    let [sources, sinks] = [1, -1].map(|sign| {
        supplies.iter().map(|supply| network.add_vertex(sign * supply)).collect::<Vec<_>>()
    });
    for (at, &source) in sources.iter().enumerate() {
        for turn in 0..degree {
            let sink = if degree == sinks.len() {
                turn
            } else if turn == 0 {
                at
            } else {
                rng.usize(..sinks.len())
            };
            network.add_arc(source, sinks[sink], Arc::bounded(1000, rng.i64(1..=10_000)));
        }
    }
    network
}

/// A square whose left side supplies its right. A row can always carry its own supply.
fn grid(arcs: usize) -> Network {
    let (mut network, rng, side) = (Network::default(), &mut Rng::with_seed(1), (arcs / 4).isqrt());
    let supply =
        |at: usize| 300 * (i64::from(at.is_multiple_of(side)) - i64::from(at % side == side - 1));
    let vertices: Vec<_> = (0..side * side).map(|at| network.add_vertex(supply(at))).collect();
    for at in 0..side * side {
        let neighbours = [
            (at % side + 1 < side).then_some(at + 1),
            Some(at + side).filter(|&below| below < side * side),
        ];
        for other in neighbours.into_iter().flatten() {
            for (tail, head) in [(at, other), (other, at)] {
                network.add_arc(
                    vertices[tail],
                    vertices[head],
                    Arc::bounded(rng.i64(300..=1000), rng.i64(1..=10_000)),
                );
            }
        }
    }
    network
}
