//! Seeded random clusters with gangs, queues and priorities. [`World::verdict`] checks that no plan
//! starts or leaves part of a gang, exceeds a cap, or evicts a pod for nothing.

use fastrand::Rng;
use model::*;

use crate::build::*;
use crate::judge;
use crate::properties::{pick, random_node, random_pod};
use crate::world::*;

pub const TEAMS: [&str; 3] = ["a", "b", "c"];

/// `WEIR_SEEDS` multiplies how many are tried.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("WEIR_SEEDS").map_or(1, |times| times.parse().unwrap())
}

fn random_queues(rng: &mut Rng, with_guarantees: bool) -> Vec<Queue> {
    let mut quotas = || {
        let on_some = Quota { nodes: Some((ZONE.into(), "z0".into())), ..cap(GPU, rng.u64(..5)) };
        let all = [
            cap("cpu", rng.u64(5..40)),
            on_some,
            guarantee("memory", rng.u64(..60) * u64::from(with_guarantees)),
        ];
        all.into_iter().filter(|_| rng.u8(..3) == 0).collect::<Vec<_>>()
    };
    let mut queues = vec![queue("top", quotas())];
    queues.extend(
        TEAMS.map(|name| Queue { parent: (name != "c").then_some(0), ..queue(name, quotas()) }),
    );
    queues
}

pub fn random_jobs(rng: &mut Rng, round: usize, coupled: bool) -> Vec<P> {
    let mut pods = Vec::new();
    for job in 0..rng.usize(1..6) {
        let (team, priority, runtime) =
            (pick(rng, &TEAMS), pick(rng, &[0, 0, 1, 2]), rng.bool().then(|| rng.i64(1..200)));
        let mut members: Vec<P> = (0..rng.u8(1..3))
            .flat_map(|_| random_pod(rng, coupled).times(rng.usize(1..4)))
            .collect();
        let (minimum, is_gang, is_tied) = (
            rng.usize(1..=members.len()).max(rng.usize(..=members.len())),
            rng.bool(),
            rng.u8(..3) == 0,
        );
        for member in &mut members {
            *member = member
                .clone()
                .namespace("ns")
                .queue(team)
                .priority(priority)
                .with(|pod| pod.runtime = runtime);
            if is_gang {
                *member = member.clone().of_gang(&format!("g{round}-{job}"), minimum as u32);
                *member = if is_tied { member.clone().within(ZONE) } else { member.clone() };
            }
        }
        pods.extend(members);
    }
    pods
}

pub fn random_world(rng: &mut Rng, with_guarantees: bool) -> World {
    let nodes: Vec<_> = (0..rng.usize(1..7)).map(|index| random_node(rng, index)).collect();
    let mut world = World::new(nodes, []).queues(random_queues(rng, with_guarantees));
    world.policy.holds.enabled = rng.bool();
    world
}

#[test]
fn no_plan_splits_a_gang_exceeds_a_cap_or_evicts_for_nothing() {
    let (mut gang_pods, mut evictions, mut holds) = (0, 0, 0);
    for seed in seeds(500) {
        let rng = &mut Rng::with_seed(seed);
        let (mut world, coupled) = (random_world(rng, true), rng.bool());
        for round in 0..6 {
            world.add(random_jobs(rng, round, coupled));
            let plan = planner::plan(&world.cache(), &world.policy, world.now);
            assert_eq!(
                world.verdict(&plan),
                Ok(()),
                "seed {seed}, round {round}{}",
                world.show(&plan)
            );
            gang_pods += plan.placements.iter().filter(|one| one.pod.gang.is_some()).count();
            (evictions, holds) = (evictions + victims(&plan).count(), holds + plan.holds.len());
            world.enact(&plan);
            world.wait(rng.i64(0..40));
        }
    }
    assert!(
        gang_pods > 1000 && evictions > 500 && holds > 500,
        "all are common: {gang_pods}, {evictions}, {holds}"
    );
}

/// Returns how many preemptions there were.
fn check_that_it_settles(seed: u64) -> usize {
    let (rng, mut preemptions) = (&mut Rng::with_seed(seed), 0);
    let mut world = random_world(rng, seed.is_multiple_of(2));
    for round in 0..4 {
        world.add(random_jobs(rng, round, false));
        let plan = world.plan();
        let before = world.show(&plan);
        let cache = world.cache();
        world.enact(&plan);
        preemptions += plan.preemptions.len();
        // The waiting members of an evicted gang are a new job, and so is one that had to yield.
        let is_new = |pod: &Pod| {
            reason_of(&cache, &plan, pod) == Some(&Reason::Yielding)
                || victims(&plan)
                    .any(|victim| pod.gang.is_some() && victim.gang_key() == pod.gang_key())
        };
        let has_new_job = |next: &Plan| {
            let nominees =
                next.preemptions.iter().flat_map(|one| &one.nominees).map(|(pod, _)| pod);
            next.placements.iter().map(|one| &one.pod).chain(nominees).any(|pod| is_new(pod))
        };
        let replan = |world: &World| {
            let next = world.plan();
            let is_calm = victims(&next).next().is_none() || has_new_job(&next);
            assert!(is_calm, "seed {seed}, round {round}{before}\nthen{}", world.show(&next));
            next
        };
        replan(&world);
        world.wait(0);
        let next = replan(&world);
        for Preemption { job, nominees, victims, .. } in &plan.preemptions {
            let is_of_job = |pod: &Pod| {
                pod.uid == nominees[0].0.uid
                    || pod.gang_key().is_some_and(|key| JobRef::Gang(key.clone()) == *job)
            };
            let starts = next.placements.iter().any(|one| is_of_job(&one.pod));
            assert!(
                starts || (victims.is_empty() && has_new_job(&next)),
                "seed {seed}, round {round}: {} waits on{before}\nthen{}",
                job.id(),
                world.show(&next)
            );
        }
        world.enact(&next);
    }
    preemptions
}

#[test]
fn planning_again_evicts_nothing_and_the_newcomers_get_their_room() {
    // In these, a pod would start only to be evicted, or leftover room would bring on more evictions.
    let hard =
        [870, 1806, 2264, 2268, 2328, 2778, 2830, 3858, 4271, 4922, 6540, 7226, 8488, 9220, 13146];
    let preemptions: usize = seeds(700).chain(hard).map(check_that_it_settles).sum();
    assert!(preemptions > 200, "{preemptions}");
}

/// Whether some pods fit together, by trying every way.
fn fit<'a>(scene: &'a Scene, pods: &'a [Pod], placed: &mut judge::Placed<'a>) -> bool {
    let Some((pod, rest)) = pods.split_first() else { return true };
    scene.nodes.iter().any(|node| {
        judge::allows(scene, placed, pod, node) && {
            placed.push((pod, node));
            let fits = fit(scene, rest, placed);
            placed.pop();
            fits
        }
    })
}

#[test]
fn a_gang_starts_exactly_when_exhaustive_search_finds_a_way() {
    let mut outcomes = [0, 0];
    for seed in seeds(1500) {
        let rng = &mut Rng::with_seed(seed);
        let (nodes, size): (Vec<_>, _) =
            ((0..4).map(|index| random_node(rng, index)).collect(), rng.u32(2..7));
        let member =
            |_| vec![random_pod(rng, false).namespace("ns").priority(0).of_gang("g", size)];
        let world = World::new(nodes, (0..size).map(member));
        let fits = fit(&world.scene, &world.scene.pods, &mut Vec::new());
        assert_eq!(!world.plan().placements.is_empty(), fits, "seed {seed}");
        outcomes[usize::from(fits)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 200), "{outcomes:?}");
}

#[test]
fn no_set_of_gangs_deadlocks() {
    for seed in seeds(150) {
        let rng = &mut Rng::with_seed(seed);
        let mut world = World::new(nodes(rng.usize(2..6), 8, 2), []);
        for gang in 0..rng.u8(2..12) {
            let (cpu, priority) = (rng.u64(1..=8), rng.i32(0..2));
            let size = rng.usize(1..=world.scene.nodes.len() * (8 / cpu as usize));
            let member = pod("p", cpu)
                .namespace(pick(rng, &TEAMS))
                .priority(priority)
                .runs_for(rng.i64(5..90));
            world.add(member.of_gang(&format!("g{gang}"), size as u32).times(size));
            world.step();
            world.wait(rng.i64(0..20));
        }
        while !world.scene.pods.is_empty() {
            world.step();
            assert!(
                world.scene.pods.iter().any(|pod| pod.node.is_some()),
                "seed {seed}: nothing runs at {}",
                world.now
            );
            world.wait(15);
        }
    }
}
