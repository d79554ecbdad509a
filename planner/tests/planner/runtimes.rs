//! Holds and backfill where runtimes are learned, false, or limited by a queue.

use model::*;

use crate::build::*;
use crate::world::*;

/// `old` runs on the one node. `big` needs all of it, and `small` comes after that.
fn contest(old: P, small: P) -> World {
    World::new(nodes(1, 4, 1), [vec![old.on("n0"), pod("big", 4), small.later(1)]])
}

#[test]
fn a_hold_starts_once_the_wait_outweighs_the_idle_room() {
    let world =
        |now| contest(pod("old", 1).runs_for(7000), pod("small", 1)).holding_when_it_pays().at(now);
    // Three quarters of the cluster would idle for the 4,000 s that are left.
    assert_eq!([2990, 3000].map(|now| world(now).plan().holds.len()), [0, 1]);
    let world = |now| {
        contest(pod("old", 1).of_job(), pod("small", 1))
            .knowing(pod("old", 1).of_job(), 3200)
            .holding_when_it_pays()
            .at(now)
    };
    // Where the 200 s that are left are an estimate, twenty times as much counts.
    assert_eq!([2990, 3000].map(|now| world(now).plan().holds.len()), [0, 1]);
}

#[test]
fn a_hold_goes_to_the_nodes_whose_pods_have_short_siblings() {
    let (train, sweep) = (pod("train", 4).of_job(), pod("sweep", 1).of_job());
    let running = [vec![train.clone().on("n0")], sweep.clone().on("n1").times(3)];
    let world = World::new(
        nodes(2, 4, 1),
        running.into_iter().chain([vec![pod("big", 4), pod("small", 1).later(1)]]),
    );
    let world = world.knowing(train, 90_000).knowing(sweep, 60).holding_when_it_pays().at(50);
    let plan = world.plan();
    assert_eq!((&plan.holds[0].nodes, plan.holds[0].expected_start), (&vec!["n1".into()], None));
}

#[test]
fn a_hold_moves_to_a_better_node() {
    let running =
        vec![pod("old", 2).on("n0").runs_for(900), pod("older", 2).on("n1").runs_for(5000)];
    let mut world = World::new(nodes(2, 4, 1), [running, vec![pod("big", 4)]]).at(30);
    assert_eq!(world.step().holds[0].nodes, ["n0"]);
    world.scene.pods[1].runtime = Some(100);
    world.wait(30);
    assert_eq!(world.step().holds[0].nodes, ["n1"]);
}

#[test]
fn an_estimate_lets_a_pod_backfill_only_if_it_is_likely_to_end_in_time() {
    let small = || pod("small", 1).of_job();
    let world = || contest(pod("old", 1).runs_for(500), small()).at(30);
    let worlds = [world(), world().knowing(small(), 100), world().knowing(small(), 900)];
    assert_eq!(worlds.map(|world| count(&world.plan(), "small")), [0, 1, 0]);
}

#[test]
fn a_stated_runtime_wins_until_its_job_has_overrun() {
    let small = || pod("small", 1).of_job().runs_for(5);
    let mut world = contest(pod("old", 1).runs_for(500), small()).knowing(small(), 900).at(30);
    let plan = world.plan();
    assert_eq!((count(&plan, "small"), plan.backfilled.len()), (1, 1));
    world.memory.runtimes.distrust(&small().0, 0);
    assert_eq!(count(&world.plan(), "small"), 0);
}

#[test]
fn the_limit_of_a_queue_stands_in_for_a_runtime() {
    let limited = Queue { default_runtime: Some(100), ..queue("short", []) };
    let world =
        contest(pod("old", 1).runs_for(500), pod("small", 1).queue("short")).queues([limited]);
    assert_eq!(count(&world.at(30).plan(), "small"), 1);
}

#[test]
fn a_restartable_pod_borrows_held_room_and_gives_it_back_when_the_hold_is_due() {
    let world = |retries| {
        contest(pod("old", 1).runs_for(500), pod("small", 1).restartable())
            .job("small", retries)
            .at(30)
    };
    assert_eq!(count(&world(Retries::InAll(0)).plan(), "small"), 0);

    let mut world = world(Retries::Unlimited);
    assert_eq!(count(&world.step(), "small"), 1);
    world.wait(400);
    assert_eq!(evicted(&world.step()), [""; 0]);
    world.wait(70);
    let plan = world.step();
    assert_eq!((evicted(&plan), plan.preemptions[0].borrowers.len()), (vec!["small"], 1));
    world.wait(1);
    assert_eq!(count(&world.step(), "big"), 1);
}
