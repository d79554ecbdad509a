//! Rounds that build on the last, and rounds that run out of budget.

use fastrand::Rng;
use model::*;
use planner::Recall;

use crate::build::*;
use crate::world::*;
use crate::world_properties::{random_jobs, random_world, seeds};

#[test]
fn a_round_for_arrivals_alone_does_what_a_whole_one_would() {
    let (mut cheaper, mut holds) = (0, 0);
    for seed in seeds(600) {
        let rng = &mut Rng::with_seed(seed);
        let (mut world, coupled) = (random_world(rng, false), rng.bool());
        world.add(random_jobs(rng, 0, coupled));
        world.step();
        world.add(random_jobs(rng, 1, coupled));
        world.now += 40;
        world.step();
        let last = world.step();
        let known = world.scene.pods.len();
        world.add(random_jobs(rng, 2, coupled).into_iter().take(1));
        if !last.placements.is_empty() {
            continue;
        }
        let recall = Recall { plan: &last, arrivals: &[world.scene.pods[known].uid.clone()] };
        let plan = planner::next_plan(
            &mut world.cluster(),
            &world.policy,
            world.now,
            Some(recall),
            &mut |_| {},
        );
        assert_eq!(world.verdict(&plan), Ok(()), "seed {seed}");
        let outcome = |plan: &Plan| {
            let placed: Vec<_> = plan.placements.iter().map(|one| one.pod.uid.clone()).collect();
            (placed, victims(plan).count(), plan.hold_records.keys().cloned().collect::<Vec<_>>())
        };
        let whole = world.plan();
        assert_eq!(outcome(&plan), outcome(&whole), "seed {seed}{}", world.show(&whole));
        (cheaper, holds) =
            (cheaper + usize::from(plan.work.steps < whole.work.steps), holds + plan.holds.len());
    }
    assert!(cheaper > 300 && holds > 100, "{cheaper}, {holds}");
}

#[test]
fn plans_past_the_budget_are_valid_and_finish_in_later_rounds() {
    let mut unfinished = 0;
    for seed in seeds(300) {
        let rng = &mut Rng::with_seed(seed);
        let (mut world, coupled) = (random_world(rng, false), rng.bool());
        world.policy.round_budget = Steps(rng.u64(..400));
        world.policy.preemption.enabled = false;
        world.add(random_jobs(rng, 0, coupled));
        // A plan that may not stop gives every pod a place or a reason.
        world.plan();
        loop {
            let plan = planner::next_plan(
                &mut world.cluster(),
                &world.policy,
                world.now,
                None,
                &mut |_| {},
            );
            assert_eq!(world.verdict(&plan), Ok(()), "seed {seed}");
            world.enact(&plan);
            if !plan.is_unfinished {
                break;
            }
            assert!(plan.work.is_cut && !plan.placements.is_empty(), "seed {seed}");
            unfinished += 1;
        }
        world.policy.round_budget = Steps::default();
        assert_eq!(world.plan().placements, [], "seed {seed}");
    }
    assert!(unfinished > 100, "{unfinished}");
}

#[test]
fn a_pod_that_could_run_anywhere_keeps_off_the_nodes_that_others_select() {
    let nodes = [node("a", 8).label("model", "a"), node("b", 8).label("model", "b")];
    let choosy = pod("choosy", 1).with(|pod| {
        std::sync::Arc::make_mut(&mut pod.shape)
            .node_rules
            .selector
            .0
            .push(Requirement::equals("model", "a"));
    });
    for free in [1, 2] {
        let mut world = World::new(nodes.clone(), [vec![choosy.clone()]]);
        world.step();
        world.add(pod("free", 1).times(free));
        assert_eq!(nodes_of(&world.plan(), "free"), vec!["b"; free]);
    }
}

#[test]
fn jobs_that_no_eviction_helps_do_not_starve_one_behind_them() {
    let resident =
        |at: usize| pod("old", 10).priority(i32::from(at > 0) * 9).on(&format!("n{}", at % 200));
    let hopeless = (0..350).map(|at| pod("hopeless", 11 + at).priority(5));
    let pods = (0..20_000).map(resident).chain(hopeless).chain([pod("last", 10).priority(1)]);
    let world = World::new(nodes(200, 1000, 1), [pods.collect()]);
    let (mut cluster, mut rounds) = (world.cluster(), 0);
    loop {
        let plan = planner::next_plan(&mut cluster, &world.policy, 0, None, &mut |_| {});
        rounds += 1;
        if victims(&plan).next().is_some() {
            break;
        }
        assert!(plan.wake == Some(1) && rounds < 9, "round {rounds}: {:?}", plan.wake);
    }
    assert!(rounds > 1, "the hopeless ones are too few to use up a round");
}

#[test]
fn labels_that_no_selector_tells_apart_make_no_classes() {
    let arcs = |jobs: usize| {
        let member = |at: usize| pod("member", 1).label("app", &format!("job-{}", at % jobs));
        let picky = pod("picky", 1).apart("other", HOST).on("n0");
        let pods = (0..40).map(member).chain([picky]).collect();
        World::new(nodes(8, 8, 1), [pods]).plan().work.arcs
    };
    assert_eq!(arcs(40), arcs(1));
}
