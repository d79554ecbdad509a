//! Seeded clusters in which pods with all kinds of claims come, go and preempt. The judge has arithmetic of its own.

#[path = "../../benches/common/devices.rs"]
mod build;

use std::collections::BTreeMap;
use std::sync::Arc;

use cache::Cache;
use fastrand::Rng;
use model::{
    Allocation, Change, DeviceCapacity, DeviceChange, DeviceClaim, DeviceId, GangKey, GroupKey,
    Membership, Minimum, Node, Placement, Pod, Policy, Shape, Taint, TaintEffect, Text, Uid,
};
use planner::Planner;

const EXTENDED: &str = "example.com/gpu";
/// Of the one counter of a node with partitions. The device with the number n uses n + 1.
const COUNTER: u128 = 5;

#[test]
fn no_device_is_given_out_twice_and_no_pod_waits_that_a_fresh_planner_would_start() {
    let (mut placed, mut evicted) = (0, 0);
    for seed in 0..100 {
        let (rng, policy) = (&mut Rng::with_seed(seed), Policy::default());
        let mut cache: Cache = [build::class(rng.bool().then(|| EXTENDED.into()))]
            .into_iter()
            .chain((0..4).flat_map(|at| node(at, rng)))
            .collect();
        let mut planner = Planner::new(&cache, &policy, 0);
        let (mut stored, mut wanted) =
            (BTreeMap::<Text, (Uid, Arc<Allocation>)>::new(), BTreeMap::new());
        for step in 0..30 {
            let mut running = Vec::from_iter(
                cache.pods().filter(|pod| pod.node.is_some()).map(|pod| pod.uid.clone()),
            );
            running.sort();
            let unused = stored
                .iter()
                .find(|(_, (pod, _))| cache.pod(pod).is_none())
                .map(|(key, _)| key.clone());
            match (rng.u8(..4), rng.choice(running), unused) {
                (0, Some(uid), _) => cache.apply(Change::PodGone(uid)),
                (0..3, _, Some(key)) => {
                    stored.remove(&key);
                    cache.apply(Change::Device(key, DeviceChange::Claim(None)));
                }
                _ => job(step, rng, &mut wanted).into_iter().for_each(|change| cache.apply(change)),
            }
            loop {
                let deltas = cache.take_deltas();
                planner.update(&cache, &deltas, step);
                if !planner.is_due(step) {
                    break;
                }
                let plan = planner.plan(&cache, step, &mut |_| {});
                cache.commit(&plan, &policy, step);
                for placement @ Placement { pod, devices, node, .. } in &plan.placements {
                    let own =
                        Vec::from_iter(devices.iter().flat_map(|one| &one.allocation.devices));
                    assert_eq!(own.len(), wanted[&pod.name], "seed {seed}");
                    assert!(
                        own.iter().all(|one| one.device.pool == *node
                            && (node != "tainted" || one.device.name != "0")),
                        "seed {seed}"
                    );
                    stored.extend(
                        devices.iter().map(|one| {
                            (one.claim.clone(), (pod.uid.clone(), one.allocation.clone()))
                        }),
                    );
                    bind(&mut cache, placement);
                }
                plan.victims().for_each(|(pod, _)| cache.apply(Change::PodGone(pod.uid.clone())));
                (placed, evicted) =
                    (placed + plan.placements.len(), evicted + plan.victims().count());
                judge(stored.values().map(|(_, one)| &**one), seed);
            }
            assert_eq!(
                planner::plan(&cache, &policy, step).placements,
                [],
                "seed {seed}, step {step}"
            );
        }
    }
    assert!(placed > 1000 && evicted > 30, "{placed} placed, {evicted} evicted");
}

fn node(number: usize, rng: &mut Rng) -> [Change; 2] {
    let name = Text::from(["plain", "shared", "tainted", "partitioned"][number]);
    let mut slice = build::slice(&name, rng.u64(1..5), name == "shared");
    let counters = |amount| [("units".into(), amount)].into();
    for (at, device) in (0..).zip(slice.devices.iter_mut().map(Arc::make_mut)) {
        let taint =
            Taint { key: "worn".into(), value: Text::default(), effect: TaintEffect::NoSchedule };
        // A share that takes unequal parts of two capacities is charged more than the room that it takes.
        device.capacity.0.push(DeviceCapacity {
            name: "spare".into(),
            value: build::WHOLE,
            ..DeviceCapacity::default()
        });
        device.taints.extend((name == "tainted" && at == 0).then_some(taint));
        device.counters.extend((name == "partitioned").then(|| ("card".into(), counters(at + 1))));
    }
    slice.counter_sets.push(("card".into(), counters(COUNTER)));
    // Without the odd nodes, the counts alone decide.
    slice.devices.retain(|_| number == 0 || rng.u8(..3) > 0);
    [
        build::published(slice),
        Change::Node(Node {
            name,
            allocatable: [("pods", 6)].into_iter().collect(),
            ..Node::default()
        }),
    ]
}

/// Notes how many devices each pod wants.
fn job(number: i64, rng: &mut Rng, wanted: &mut BTreeMap<Text, usize>) -> Vec<Change> {
    let (size, priority, count, kind) = (rng.u32(1..3), rng.i32(0..3), rng.u64(1..3), rng.u8(..4));
    let gang = GangKey::of(GroupKey { name: number.to_string().into(), ..GroupKey::default() });
    let gang = (size > 1).then(|| {
        Arc::new(Membership { gang, minimum: Minimum::Count(size), ..Membership::default() })
    });
    let members = (0..size).flat_map(|at| {
        let name = Text::from(format!("p{number}-{at}"));
        wanted.insert(name.clone(), count as usize);
        let requests =
            [("pods", 1), (EXTENDED, if kind == 0 { count } else { 0 })].into_iter().collect();
        let (shape, scheduler) =
            (Arc::new(Shape { requests, ..Shape::default() }), Some("weir".into()));
        let pod = Pod {
            uid: Uid(name.clone()),
            name,
            priority,
            shape,
            scheduler,
            gang: gang.clone(),
            ..Pod::default()
        };
        match kind {
            0 => vec![Change::Pod(pod)],
            _ => {
                let mut request = build::request(count, (kind == 1).then(|| rng.u128(1..10) * 100));
                request.capacity.extend((kind == 1).then(|| ("spare".into(), 100)));
                build::claiming(pod, request).into()
            }
        }
    });
    members.collect()
}

fn bind(cache: &mut Cache, Placement { pod, node, devices, .. }: &Placement) {
    for one in devices {
        let claim = DeviceClaim {
            allocation: Some(one.allocation.clone()),
            finalizers: vec![DeviceClaim::FINALIZER.into()],
            consumers: vec![(pod.uid.clone(), Text::default())],
            ..cache.devices().claims.get(&one.claim).cloned().unwrap_or_default()
        };
        cache.apply(Change::Device(one.claim.clone(), DeviceChange::Claim(Some(claim))));
    }
    cache.apply(Change::Pod(Pod { node: Some(node.clone()), ..Pod::clone(pod) }));
}

fn judge<'a>(allocations: impl Iterator<Item = &'a Allocation>, seed: u64) {
    let mut used = BTreeMap::<&DeviceId, u128>::new();
    for one in allocations.flat_map(|all| &all.devices) {
        *used.entry(&one.device).or_default() +=
            one.share.as_ref().map_or(build::WHOLE, |share| share[0].1);
    }
    let partitions = used.keys().filter(|id| id.pool == "partitioned");
    assert!(
        partitions.map(|id| id.name.parse::<u128>().unwrap() + 1).sum::<u128>() <= COUNTER,
        "seed {seed}"
    );
    assert!(used.values().all(|&amount| amount <= build::WHOLE), "seed {seed}: {used:?}");
}
