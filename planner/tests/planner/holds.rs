//! Holds and backfill.

use model::*;

use crate::build::*;
use crate::live::Live;
use crate::world::*;

/// Two nodes of 4 CPUs with 2 free on each. That on n0 frees at 100, the other at 500.
fn half_full(waiting: impl IntoIterator<Item = Vec<P>>) -> World {
    let running =
        vec![pod("soon", 2).on("n0").runs_for(100), pod("late", 2).on("n1").runs_for(500)];
    World::new(nodes(2, 4, 1), [running].into_iter().chain(waiting))
}

fn later(pod: P) -> Vec<P> {
    vec![pod.with(|pod| pod.created = 20)]
}

#[test]
fn a_job_that_is_passed_over_gets_the_nodes_that_free_soonest() {
    let world = half_full([vec![pod("big", 4)], later(pod("small", 2)), later(pod("small", 2))]);
    assert_eq!((count(&world.plan(), "small"), world.next_wake()), (2, Some(30)));

    let world = world.at(30);
    let plan = world.plan();
    assert_eq!(
        (nodes_of(&plan, "small"), &plan.holds[0].nodes, plan.holds[0].expected_start),
        (vec!["n1"], &vec!["n0".into()], Some(100))
    );
    assert!(world.says(&plan, "big").ends_with(
        "Room is held for it on 1 node(s), and it should start by 1970-01-01T00:02:00Z."
    ));
    assert!(world.says(&plan, "small").contains("1 held for a job ahead in line"));
}

#[test]
fn a_changed_hold_is_explained_in_the_next_second() {
    let mut live = Live::new(&half_full([vec![pod("big", 4)]]).at(30));
    let said = |plan: Plan| String::from_iter(plan.pod_reasons.values().map(Reason::to_string));
    assert!(said(live.explain()).ends_with("start by 1970-01-01T00:02:00Z."));

    live.apply(Change::NodeGone("n0".into()));
    live.settle();
    assert_eq!(live.planner.next_explanation(), Some(31));
    live.now = 31;
    assert!(said(live.explain()).ends_with("start by 1970-01-01T00:09:00Z."));
}

#[test]
fn only_work_that_ends_in_time_uses_held_room() {
    let small = |name, seconds: Option<i64>| {
        later(pod(name, 1).only(HOST, &["n0"]).with(|pod| pod.runtime = seconds))
    };
    let mut world = half_full([
        vec![pod("big", 4)],
        small("a-unknown", None),
        small("b-long", Some(70)),
        small("c-short", Some(69)),
    ])
    .at(30);
    assert_eq!(
        ["a-unknown", "b-long", "c-short"].map(|name| count(&world.plan(), name)),
        [0, 0, 1]
    );
    world.policy.holds.backfill = false;
    assert_eq!(world.plan().placements.len(), 0);
}

#[test]
fn a_short_gang_backfills_and_a_higher_priority_takes_held_room() {
    let gang = pod("gang", 1).gang(3).runs_for(10).with(|pod| pod.created = 20).times(3);
    assert_eq!(count(&half_full([vec![pod("big", 4)], gang]).at(30).plan(), "gang"), 3);
    let urgent = || later(pod("urgent", 2).priority(1));
    assert_eq!(
        count(&half_full([vec![pod("big", 4)], urgent(), urgent()]).at(30).plan(), "urgent"),
        2
    );
}

#[test]
fn no_hold_is_for_a_job_that_cannot_fit_or_waits_on_pods_that_never_end() {
    assert_eq!(
        half_full([vec![pod("huge", 5)], pod("wide", 4).gang(3).times(3)]).at(99).plan().holds,
        []
    );
    let mut world = half_full([vec![pod("big", 4)]]).at(30);
    world.scene.pods[0].owner =
        Some(Owner { kind: "ReplicaSet".into(), ..Owner::default() }.into());
    assert_eq!(world.plan().holds[0].nodes, ["n1"]);
}

#[test]
fn a_small_first_hold_leaves_a_large_gang_its_hold() {
    let running = (0..8).map(|at| pod("running", 4).on(&format!("n{at}"))).collect();
    let gang = pod("gang", 4).gang(6).with(|pod| pod.created = 10).times(6);
    let world =
        World::new(nodes(8, 4, 1), [running, vec![pod("small", 2)], gang, later(pod("tiny", 1))]);
    let held = Vec::from_iter(world.at(60).plan().holds.iter().map(|hold| hold.nodes.len()));
    assert_eq!(held, [1, 6]);
}

#[test]
fn no_new_hold_goes_before_a_gang_that_waits_for_earlier_holds_to_end() {
    let running = (0..8).map(|at| pod("running", 4).on(&format!("n{at}"))).collect();
    let gang = pod("gang", 4).gang(8).with(|pod| pod.created = 10).times(8);
    let waiting = [vec![pod("early", 2)], gang, later(pod("late", 3)), later(pod("tiny", 1))];
    let world = World::new(nodes(8, 4, 1), [running].into_iter().chain(waiting));
    assert_eq!(world.at(60).plan().holds.len(), 1);
}

#[test]
fn holds_behind_the_first_are_capped() {
    let mut world = half_full([vec![pod("first", 4), pod("second", 3)]]).at(30);
    assert_eq!(world.plan().holds.len(), 1);
    world.policy.holds.further_percent = 50;
    assert_eq!(world.plan().holds.len(), 2);
}

#[test]
fn a_hold_without_progress_lapses_and_never_returns_to_the_pods_that_failed_it() {
    let running = vec![pod("unknown", 2).on("n0")];
    let mut world = World::new(
        nodes(1, 4, 1),
        [running, vec![pod("big", 4)], later(pod("small", 1).runs_for(5))],
    )
    .at(30);
    let plan = world.step();
    assert_eq!((count(&plan, "small"), plan.holds[0].expected_start), (0, None));
    world.wait(899);
    assert_eq!(world.step().holds.len(), 1);
    world.wait(1);
    assert_eq!(count(&world.step(), "small"), 1);
    world.wait(899);
    world.scene.nodes.push(node("n1", 4).0);
    world.add([pod("other", 3).on("n1").with(|pod| pod.started = Some(-9000))]);
    assert_eq!(world.step().holds.len(), 0);
    world.wait(1);
    assert_eq!(world.step().holds[0].nodes, ["n1"]);
}

#[test]
fn part_of_a_cap_is_held_like_room() {
    let running = pod("old", 2).on("n0").runs_for(100).times(1);
    let world = World::new(nodes(2, 40, 1), [running, vec![pod("big", 4)], later(pod("small", 1))]);
    let world = world.queues([queue("ns", [cap("cpu", 4)])]).at(30);
    let plan = world.plan();
    assert!(
        world.says(&plan, "small").ends_with("what is left is kept for a job ahead of this one.")
    );
    assert_eq!(plan.holds[0].expected_start, Some(100));
}

#[test]
fn big_gang() {
    for (states_runtime, forgets) in [(true, false), (false, false), (true, true), (false, true)] {
        let small = |at: i64| pod("small", 1).runs_for(20).with(move |pod| pod.started = Some(-at));
        let full = (0..16).map(|at| vec![small(at).on(&format!("n{}", at % 4))]);
        let mut world = World::new(nodes(4, 4, 1), full.chain([pod("gang", 4).gang(4).times(4)]));
        while world.running("gang") == 0 {
            assert!(world.now <= 30 + 20, "it starts within the wait for a hold and one runtime");
            world.wait(1);
            world.add(pod("small", 1).runs_for(20).times(2));
            if forgets {
                world.memory = Memory::default();
            }
            let runtimes: Vec<_> = world.scene.pods.iter().map(|pod| pod.runtime).collect();
            world
                .scene
                .pods
                .iter_mut()
                .for_each(|pod| pod.runtime = pod.runtime.filter(|_| states_runtime));
            world.step();
            world
                .scene
                .pods
                .iter_mut()
                .zip(runtimes)
                .for_each(|(pod, runtime)| pod.runtime = runtime);
        }
        assert!(world.now > 30);
    }
}

#[test]
fn pods_that_no_hold_can_help_keep_none_from_others() {
    let hopeless =
        (0..6).map(|at| vec![pod(&format!("a{at}"), 1).near(&format!("nobody-{at}"), ZONE)]);
    assert_eq!(half_full(hopeless.chain([vec![pod("big", 4)]])).at(30).plan().holds.len(), 1);
}

#[test]
fn the_first_hold_stays_when_a_gang_must_be_mended() {
    let mut world = half_full([vec![pod("big", 4)]]).at(30);
    world.step();
    world.add([pod("member", 1).gang(2).on("n1"), pod("member", 3).gang(2)]);
    assert_eq!(world.plan().holds.len(), 2);
}

#[test]
fn backfill_on_one_held_node_leaves_the_cap_that_an_earlier_hold_needs() {
    let running =
        vec![pod("soon", 4).on("n0").runs_for(100), pod("late", 2).on("n1").runs_for(900)];
    let running = running.into_iter().map(|pod| pod.namespace("other")).collect();
    for (seconds, placed) in [(50, 1), (500, 0)] {
        let second = pod("second", 4).namespace("other").with(|pod| pod.created = 1);
        let waiting = [vec![pod("first", 4), second], later(pod("small", 1).runs_for(seconds))];
        let mut world =
            World::new(nodes(2, 4, 1), [Vec::clone(&running)].into_iter().chain(waiting))
                .queues([queue("ns", [cap("cpu", 4)])])
                .at(31);
        world.policy.holds.further_percent = 100;
        world.scene.pods.last_mut().unwrap().priority = -1;
        let plan = world.plan();
        assert_eq!((plan.holds.len(), count(&plan, "small")), (2, placed), "{seconds} s");
    }
}

#[test]
fn only_one_hold_is_first_and_uncapped() {
    let mut world = half_full([vec![pod("big", 4)]]).at(30);
    world.policy.preemption.enabled = false;
    world.step();
    world.add([pod("urgent", 4).priority(1)]);
    world.wait(30);
    let plan = world.plan();
    assert_eq!(plan.holds.len(), 1);
    assert!(world.says(&plan, "urgent").contains("Room is held"));
}

#[test]
fn a_gang_never_waits_for_its_own_member() {
    let member = || pod("gang", 4).gang(3).within(ZONE);
    let pods = [vec![member().on("n0"), member().on("n1")], vec![member()]];
    let world = World::new(nodes(2, 4, 1), pods).at(60);
    let plan = world.plan();
    assert_eq!(plan.holds, []);
    assert!(
        world.says(&plan, "gang").contains("cannot fit these nodes"),
        "{}",
        world.says(&plan, "gang")
    );
}

#[test]
fn backfill_takes_the_job_that_has_waited_longest_for_its_runtime() {
    let small = |name, created, seconds| {
        vec![pod(name, 2).only(HOST, &["n0"]).later(created).runs_for(seconds)]
    };
    let world =
        half_full([vec![pod("big", 4)], small("older", 10, 60), small("shorter", 20, 5)]).at(30);
    assert_eq!(["older", "shorter"].map(|name| count(&world.plan(), name)), [0, 1]);
}

/// A driver runs, and its group asks for all of the one node.
fn with_surplus(waiting: Vec<P>) -> World {
    let group =
        Group { size: 1, resources: [("cpu", 8)].into_iter().collect(), ..Group::default() };
    World::new(nodes(1, 8, 1), [vec![pod("driver", 1).of_group("spark").on("n0")], waiting])
        .group("spark", group)
}

#[test]
fn short_work_may_use_the_surplus_of_a_group() {
    let waiting =
        vec![pod("brief", 1).runs_for(30), pod("short", 1).runs_for(600), pod("unknown", 1)];
    let started = |now| {
        let plan = with_surplus(waiting.clone()).at(now).plan();
        ["brief", "short", "unknown"].map(|name| count(&plan, name))
    };
    assert_eq!([0, 60, 900].map(started), [[1, 0, 0], [1, 1, 0], [1, 1, 1]]);
}

#[test]
fn a_node_is_called_held_only_if_the_hold_has_what_the_pod_lacks() {
    let gpus = |name, count| pod(name, 0).asks("example.com/gpu", count);
    let pods = [
        vec![gpus("trains", 2).on("n0").runs_for(100), pod("serves", 3).on("n0")],
        vec![gpus("big", 4)],
        later(gpus("small", 3)),
        later(pod("web", 2)),
    ];
    let world = World::new(vec![node("n0", 4).has("example.com/gpu", 4)], pods).at(30);
    let plan = world.plan();
    assert_eq!(plan.holds[0].nodes, ["n0"]);
    assert!(world.says(&plan, "small").contains("1 held for a job ahead in line"));
    assert!(world.says(&plan, "web").contains("1 with insufficient cpu"));
}
