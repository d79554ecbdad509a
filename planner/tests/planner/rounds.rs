//! Rounds that build on the last, and rounds that run out of budget.

use cache::PodState;
use fastrand::Rng;
use model::*;

use crate::build::*;
use crate::live::{FEW_ROUNDS, Live};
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
        let mut live = Live::new(&world);
        if !live.round().placements.is_empty() {
            continue;
        }
        live.add(random_jobs(rng, 2, coupled).into_iter().take(1));
        let (before, whole) = (live.world(), live.fresh_plan());
        assert_eq!(before.check_rules(&live.cache, &whole), Ok(()), "seed {seed}");
        let plan = live.try_round().unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        let outcome = |plan: &Plan| {
            let placed: Vec<_> = plan.placements.iter().map(|one| one.pod.uid.clone()).collect();
            (placed, victims(plan).count(), plan.hold_records.keys().cloned().collect::<Vec<_>>())
        };
        // A start can give other jobs the right to evict, which they use in the round after it.
        let late = if plan.placements.is_empty() {
            0
        } else {
            {
                let plans = live
                    .try_settle(FEW_ROUNDS)
                    .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
                plans.iter().flat_map(victims).count()
            }
        };
        if late == 0 {
            assert_eq!(outcome(&plan), outcome(&whole), "seed {seed}{}", before.show(&whole));
        }
        assert_eq!(outcome(&plan).0, outcome(&whole).0, "seed {seed}{}", before.show(&whole));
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
        let mut live = Live::new(&world);
        let plans = live.try_settle(200).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        for plan in plans.iter().filter(|plan| plan.is_unfinished) {
            assert!(plan.work.is_cut, "seed {seed}");
            unfinished += 1;
        }
        assert_eq!(live.fresh_plan().placements, [], "seed {seed}");
    }
    assert!(unfinished > 100, "{unfinished}");
}

/// Gangs that each select two nodes and need three, and behind them all, one gang that fits.
fn hopeless_gangs_before_a_last() -> World {
    let hopeless = (1..300).map(|at| {
        let member = pod(&format!("hopeless-{at}"), 4).only(HOST, &["n0".into(), format!("n{at}")]);
        member.priority(1).gang(3).times(3)
    });
    let last = pod("last", 4).only(HOST, &["n1", "n2"]).gang(2).times(2);
    let mut world = World::new(nodes(300, 4, 1), hopeless.chain([last]));
    world.policy.round_budget = Steps(Live::new(&world).round().work.steps / 20);
    world
}

#[test]
fn the_budget_bounds_a_round_that_places_nothing_and_the_next_resumes() {
    let world = hopeless_gangs_before_a_last();
    let plans = Live::new(&world).try_settle(300).unwrap_or_else(|fault| panic!("{fault}"));
    assert!(plans[0].is_unfinished && plans[0].placements.is_empty(), "{:?}", plans[0].work);
    // A round may finish the job that it is at, so it can overshoot a little.
    for plan in &plans {
        assert!(
            plan.work.steps <= 2 * world.policy.round_budget.0,
            "{:?} of {:?}",
            plan.work,
            world.policy.round_budget
        );
    }
    assert_eq!(plans.iter().map(|plan| count(plan, "last")).sum::<usize>(), 2);
}

#[test]
fn a_job_far_down_the_order_starts_though_those_ahead_are_woken_before_each_round() {
    let mut live = Live::new(&hopeless_gangs_before_a_last());
    let has_started = (0..300).any(|_| {
        live.add([pod("visitor", 4).on("n0")]);
        live.delete("visitor");
        count(&live.round(), "last") == 2
    });
    assert!(has_started);
}

#[test]
fn an_interrupted_gang_goes_before_a_higher_priority() {
    for is_interrupted in [false, true] {
        let mut live = Live::new(&World::new(nodes(4, 1, 1), [pod("gang", 1).gang(4).times(4)]));
        let withdrawn = live.settle().placements.split_off(2);
        for Placement { pod, .. } in &withdrawn {
            live.edit(|cache| cache.set_state(&pod.uid, PodState::Waiting));
        }
        live.add([pod("urgent", 1).priority(9).with(|pod| pod.never_preempts = true)]);
        if is_interrupted {
            live.planner.interrupt(withdrawn[0].pod.gang_key().unwrap());
        }
        let plan = live.settle();
        let expected = if is_interrupted { [2, 0] } else { [0, 1] };
        assert_eq!(["gang", "urgent"].map(|name| count(&plan, name)), expected);
    }
}

#[test]
fn every_waiting_pod_is_told_in_the_end_what_a_complete_plan_would_tell_it() {
    let mut explained = 0;
    for seed in seeds(150) {
        let rng = &mut Rng::with_seed(seed);
        let (mut live, coupled) = (Live::new(&random_world(rng, true)), rng.bool());
        for round in 0..4 {
            live.add(random_jobs(rng, round, coupled));
            for pod in live.world().scene.pods.into_iter().filter(|_| rng.u8(..4) == 0) {
                live.apply(Change::PodGone(pod.uid));
            }
            for turn in 0.. {
                live.settle();
                let Some(time) = live.planner.next_explanation() else { break };
                assert!(turn < 50 && time <= live.now + 1, "seed {seed}: turn {turn} at {time}");
                live.now = live.now.max(time);
                live.explain();
            }
            let (world, plan) = (live.world(), live.fresh_plan());
            for pod in world.scene.pods.iter().filter(|pod| pod.node.is_none()) {
                let (told, expected) =
                    (live.cache.reason(&pod.uid), reason_of(&live.cache, &plan, pod));
                assert!(
                    told.is_some() && told == expected,
                    "seed {seed}, round {round}: {} is told {told:?}, not {expected:?}{}",
                    pod.uid.0,
                    world.show(&plan)
                );
                explained += 1;
            }
            live.now += rng.i64(0..40);
        }
    }
    assert!(explained > 1000, "{explained}");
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
    let running =
        |at: usize| pod("old", 10).priority(i32::from(at > 0) * 9).on(&format!("n{}", at % 200));
    let hopeless = (0..350).map(|at| pod("hopeless", 11 + at).priority(5));
    let pods = (0..20_000).map(running).chain(hopeless).chain([pod("last", 10).priority(1)]);
    let mut world = World::new(nodes(200, 1000, 1), [pods.collect()]);
    world.policy.round_budget = Steps(Live::new(&world).round().work.steps / 4);
    let (mut live, mut rounds) = (Live::new(&world), 1);
    while victims(&live.round()).next().is_none() {
        assert!(live.is_due() && rounds < 9, "round {rounds}");
        rounds += 1;
    }
    assert!(rounds > 1, "the hopeless ones are too few to use up a round");
}

#[test]
fn labels_that_no_selector_tells_apart_make_no_pod_sets() {
    let arcs = |jobs: usize| {
        let member = |at: usize| pod("member", 1).label("app", &format!("job-{}", at % jobs));
        let picky = pod("picky", 1).apart("other", HOST).on("n0");
        let pods = (0..40).map(member).chain([picky]).collect();
        World::new(nodes(8, 8, 1), [pods]).plan().work.arcs
    };
    assert_eq!(arcs(40), arcs(1));
}
