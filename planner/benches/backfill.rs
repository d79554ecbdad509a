//! Small jobs and large gangs in virtual time: without holds, with holds alone, and with backfill.

mod common;

use std::collections::BTreeSet;
use std::sync::Arc;

use cache::Cache;
use common::{Driver, GPU};
use model::{Change, GangKey, GroupKey, HoldPolicy, Membership, Minimum, Pod, Policy};

const NODES: usize = 16;
const HOUR: i64 = 3600;

/// Pods of 1 or 2 GPUs that run from 2 to 60 minutes ask for 75% of the cluster. Every two hours a
/// gang asks for half to all of the nodes, for 20 to 40 minutes.
fn arrivals(hours: i64) -> Vec<Pod> {
    let (mut rng, mut pods) = (fastrand::Rng::with_seed(1), Vec::new());
    let shapes = [1, 2, 8].map(|gpus| common::shape(4 * gpus, gpus));
    let mut gpu_seconds = 0;
    while gpu_seconds < NODES as i64 * 6 * hours * HOUR {
        let (size, runtime) = (rng.usize(..2), (120.0 * 30_f64.powf(rng.f64())) as i64);
        gpu_seconds += (size as i64 + 1) * runtime;
        pods.push(Pod {
            created: rng.i64(0..hours * HOUR),
            runtime: Some(runtime),
            ..common::pod(pods.len(), &shapes[size])
        });
    }
    for created in (HOUR..hours * HOUR).step_by(2 * HOUR as usize) {
        let (size, runtime) = (rng.usize(NODES / 2..=NODES), Some(rng.i64(1200..2400)));
        let gang =
            GangKey::of(GroupKey { name: created.to_string().into(), ..GroupKey::default() });
        let gang = Some(Arc::new(Membership {
            gang,
            minimum: Minimum::Count(size as u32),
            ..Membership::default()
        }));
        for _ in 0..size {
            pods.push(Pod {
                created,
                runtime,
                gang: gang.clone(),
                ..common::pod(pods.len(), &shapes[2])
            });
        }
    }
    pods.sort_by_key(|pod| pod.created);
    pods
}

/// The part of the GPUs used while jobs arrive, and the waits of the gangs' and the others' pods.
fn replay(pods: &[Pod], holds: HoldPolicy, until: i64) -> (f64, [Vec<i64>; 2]) {
    let policy = Policy { holds, ..Policy::default() };
    let mut driver = Driver::new(Cache::from_iter(common::nodes(NODES)), policy, 0);
    let (mut coming, mut ends, mut wake) = (pods.iter().peekable(), BTreeSet::new(), None);
    let (mut gpu_seconds, mut waits) = (0, [Vec::new(), Vec::new()]);
    while let Some(now) =
        [coming.peek().map(|pod| pod.created), ends.first().map(|(end, _)| *end), wake]
            .into_iter()
            .flatten()
            .min()
    {
        while let Some(pod) = coming.next_if(|pod| pod.created <= now) {
            driver.cache.apply(Change::Pod(pod.clone()));
        }
        for (_, uid) in ends.extract_if(.., |(end, _)| *end <= now) {
            driver.cache.apply(Change::PodGone(uid));
        }
        for placement in driver.settle(now).into_iter().flat_map(|plan| plan.placements) {
            let pod =
                Pod { node: Some(placement.node), started: Some(now), ..(*placement.pod).clone() };
            let end = now + pod.runtime.unwrap_or(0);
            gpu_seconds += pod.shape.requests.get(GPU) as i64 * (end.min(until) - now).max(0);
            waits[usize::from(pod.gang.is_none())].push(now - pod.created);
            ends.insert((end, pod.uid.clone()));
            driver.cache.apply(Change::Pod(pod));
        }
        driver.update(now);
        wake = if driver.planner.is_due(now) { Some(now) } else { driver.planner.next_wake() };
    }
    assert_eq!(waits[0].len() + waits[1].len(), pods.len(), "every job runs in the end");
    (gpu_seconds as f64 / (NODES as i64 * 8 * until) as f64, waits)
}

fn main() {
    let hours = if common::is_full_size() { 72 } else { 2 };
    let (pods, usual) = (arrivals(hours), HoldPolicy::default());
    println!(
        "{} pods in {hours} hours on {NODES} nodes of 8 GPUs; waits in minutes, median and worst",
        pods.len()
    );
    let policies = [
        ("no holds", HoldPolicy { enabled: false, ..usual }),
        ("holds alone", HoldPolicy { backfill: false, ..usual }),
        ("with backfill", usual),
    ];
    for (name, holds) in policies {
        let (used, waits) = replay(&pods, holds, hours * HOUR);
        let [gangs, small] = waits.map(|mut waits| {
            waits.sort_unstable();
            format!("{:5} {:5}", waits[waits.len() / 2] / 60, waits[waits.len() - 1] / 60)
        });
        println!(
            "{name:14} {:.1}% of the GPUs used; gangs {gangs}; small jobs {small}",
            used * 100.0
        );
    }
}
