//! Seeded random clusters. The judge checks that no plan overcommits or breaks a rule, that each is
//! maximal, and that no pod waits for one of lower priority.

use fastrand::Rng;
use std::collections::BTreeMap;

use cache::{Cache, PodState};
use model::{
    Change, Node, Placement, Plan, Pod, Policy, Reason, Spread, Strategy, TaintEffect, Uid,
};

use crate::build::*;
use crate::judge;

pub const APPS: [&str; 4] = ["a", "b", "c", "d"];

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn random_node(rng: &mut Rng, index: usize) -> N {
    let mut node = node(&format!("n{index}"), rng.u64(..24)).has("memory", rng.u64(..64));
    node = node.has("pods", rng.u64(1..12)).has(GPU, pick(rng, &[0, 0, 2, 8]));
    node.0.unschedulable = rng.u8(..15) == 0;
    if rng.u8(..8) > 0 {
        node = node.label(ZONE, pick(rng, &["z0", "z1", "z2"]));
    }
    if rng.u8(..5) == 0 {
        node =
            node.taint("t", pick(rng, &[TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule]));
    }
    node
}

pub fn random_pod(rng: &mut Rng, coupled: bool) -> P {
    let own = pick(rng, &APPS);
    let mut pod =
        pod(own, rng.u64(..7)).asks("memory", rng.u64(..16)).asks(GPU, pick(rng, &[0, 0, 1, 2]));
    pod = pod
        .priority(pick(rng, &[0, 0, 0, 1, -7]))
        .namespace(pick(rng, &["ns", "ns", "ns", "other"]));
    for _ in 0..rng.u8(..3) {
        let (app, key) =
            (if rng.bool() { own } else { pick(rng, &APPS) }, pick(rng, &[HOST, ZONE]));
        pod = match rng.u8(..if coupled { 9 } else { 3 }) {
            0 => pod.only(ZONE, &[pick(rng, &["z0", "z1"]), "z2"]),
            1 => pod.tolerates("t"),
            2 => pod.likes(rng.u32(1..=100), ZONE, "z1"),
            3 => pod.listens(rng.u16(80..82)),
            4 => pod.near(app, key),
            5 => pod.apart(app, key),
            6 => pod.leans(rng.i32(-100..=100), app, key),
            _ => pod.spreads(Spread {
                min_domains: rng.u32(1..4),
                required: rng.u8(..4) > 0,
                honors_affinity: rng.bool(),
                honors_taints: rng.bool(),
                ..spread(app, key, rng.u32(1..3))
            }),
        };
    }
    pod
}

fn random_scene(seed: u64) -> (Scene, Policy) {
    let rng = &mut Rng::with_seed(seed);
    let nodes: Vec<_> = (0..rng.usize(1..12)).map(|index| random_node(rng, index)).collect();
    let (coupled, mut pods) = (rng.bool(), Vec::new());
    for _ in 0..rng.u8(..6) {
        let running = random_pod(rng, coupled).on(&format!("n{}", rng.usize(..=nodes.len())));
        pods.push(if rng.u8(..5) == 0 { running.terminating() } else { running });
    }
    for _ in 0..rng.u8(1..9) {
        pods.extend(random_pod(rng, coupled).times(rng.usize(1..7)));
    }
    let strategy = pick(rng, &[Strategy::Pack, Strategy::Pack, Strategy::Spread]);
    (Scene::new(nodes, pods), Policy { strategy, ..without_evictions() })
}

#[test]
fn every_plan_is_valid_and_maximal() {
    let (mut placed, mut waiting) = (0, 0);
    for seed in 0..3000 {
        let (scene, policy) = random_scene(seed);
        let cache = scene.cache();
        let plan = planner::plan(&cache, &policy, 0);
        assert_eq!(judge::verdict(&scene, &cache, &plan), Ok(()), "seed {seed}");
        placed += plan.placements.len();
        waiting += plan.reasons.len();
    }
    assert!(placed > 10_000 && waiting > 3000, "both outcomes are common: {placed}, {waiting}");
}

/// The ids of pod sets depend on a cache's history, so two caches' plans compare by each pod's reason.
fn without_ids(cache: &Cache, plan: Plan) -> (Plan, BTreeMap<Uid, Reason>) {
    let reason = |pod: &Pod| Some((pod.uid.clone(), reason_of(cache, &plan, pod)?.clone()));
    let reasons = cache.pods().filter_map(|pod| reason(pod)).collect();
    (Plan { reasons: BTreeMap::new(), ..plan }, reasons)
}

#[test]
fn the_plan_depends_on_the_state_and_not_on_how_it_came_about() {
    for seed in 0..400 {
        let (scene, policy) = random_scene(seed);
        let expected = without_ids(&scene.cache(), scene.plan(&policy).plan);

        let rng = &mut Rng::with_seed(seed);
        let mut changes = scene.changes();
        rng.shuffle(&mut changes);
        let mut cache: Cache = changes.iter().cloned().collect();
        for pod in &scene.pods {
            match rng.u8(..4) {
                0 => cache.apply(Change::Pod(Pod { node: Some("n0".into()), ..pod.clone() })),
                1 => _ = cache.set_state(&pod.uid, PodState::Assumed("n1".into())),
                2 => cache.apply(Change::PodGone(pod.uid.clone())),
                _ => {}
            }
            cache.set_state(&pod.uid, PodState::Waiting);
        }
        cache.apply(Change::NodeGone("n0".into()));
        rng.shuffle(&mut changes);
        changes.into_iter().for_each(|change| cache.apply(change));
        assert_eq!(without_ids(&cache, planner::plan(&cache, &policy, 0)), expected, "seed {seed}");
    }
}

#[test]
fn an_assumed_plan_passes_the_recheck_and_leaves_nothing_for_the_next() {
    for seed in 0..400 {
        let (scene, policy) = random_scene(seed);
        let mut cache = scene.cache();
        let first = planner::plan(&cache, &policy, 0);
        for placement in &first.placements {
            cache.set_state(&placement.pod.uid, PodState::Assumed(placement.node.clone()));
        }
        let still_fits =
            |Placement { pod, node, .. }: &Placement| planner::still_fits(&cache, pod, node);
        assert!(first.placements.iter().all(still_fits), "seed {seed}");
        let second = planner::plan(&cache, &policy, 0);
        assert_eq!((second.placements, second.reasons), (vec![], first.reasons), "seed {seed}");
    }
}

/// The most pods of each priority that can be placed, the highest first.
fn exhaustive<'a>(
    scene: &'a Scene,
    pods: &'a [Pod],
    placed: &mut Vec<(&'a Pod, &'a Node)>,
) -> [usize; 3] {
    let Some((pod, rest)) = pods.split_first() else {
        return by_priority(placed.iter().map(|p| p.0));
    };
    let mut best = exhaustive(scene, rest, placed);
    for node in &scene.nodes {
        if judge::allows(scene, placed, pod, node) {
            placed.push((pod, node));
            best = best.max(exhaustive(scene, rest, placed));
            placed.pop();
        }
    }
    best
}

fn by_priority<'a>(pods: impl Iterator<Item = &'a Pod>) -> [usize; 3] {
    let mut counts = [0; 3];
    pods.for_each(|pod| counts[2 - pod.priority as usize] += 1);
    counts
}

#[test]
fn pods_of_one_size_are_placed_as_well_as_by_exhaustive_search() {
    let (mut placed, mut flowed) = (0, 0);
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let (cpu, memory, priorities) = (rng.u64(1..5), rng.u64(..5), rng.i32(1..=3));
        let machine = |at| {
            node(&format!("n{at}"), rng.u64(..10))
                .has("memory", rng.u64(..12))
                .has("pods", rng.u64(1..4))
        };
        let nodes: Vec<_> = (0..4).map(machine).collect();
        let pod = |_| {
            let hosts: Vec<_> =
                ["n0", "n1", "n2", "n3"].into_iter().filter(|_| rng.bool()).collect();
            let pod = pod("p", cpu)
                .asks("memory", memory)
                .only(HOST, &hosts)
                .priority(rng.i32(0..priorities));
            if rng.u8(..4) == 0 { pod.likes(9, HOST, "n1") } else { pod }
        };
        let scene = Scene::new(nodes, (0..7).map(pod));
        let plan = scene.plan(&Policy::default()).plan;
        let found = by_priority(plan.placements.iter().map(|placement| &*placement.pod));
        assert_eq!(found, exhaustive(&scene, &scene.pods, &mut Vec::new()), "seed {seed}");
        (placed, flowed) = (placed + plan.placements.len(), flowed + by_flow(&plan));
    }
    // The flow is left out only where no kind of pod has room for more than one.
    assert!(flowed > placed * 9 / 10, "{flowed} of {placed}");
}
