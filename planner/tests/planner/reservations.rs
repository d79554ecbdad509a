//! Reservations of nodes.

use model::*;

use crate::build::*;
use crate::live::Live;
use crate::world::*;

/// The one node is reserved from 100 to 200.
fn reserved(owner: Option<&str>, pods: Vec<P>) -> World {
    let mut world = World::new(nodes(1, 8, 1), [pods]).queues([queue("team", [])]);
    let nodes = Selector(vec![Requirement::equals(HOST, "n0")]);
    let queue = owner.map(Text::from);
    world.policy.reservations.push(NodeReservation {
        name: "demo".into(),
        nodes,
        from: 100,
        to: 200,
        queue,
    });
    world
}

#[test]
fn only_its_queue_and_work_that_ends_in_time_may_use_a_reserved_node() {
    let pods = vec![
        pod("short", 1).runs_for(100),
        pod("long", 1).runs_for(101),
        pod("unknown", 1),
        pod("own", 1).queue("team"),
    ];
    let started = |owner, now| {
        let plan = reserved(owner, pods.clone()).at(now).plan();
        ["short", "long", "unknown", "own"].map(|name| count(&plan, name))
    };
    assert_eq!(
        [0, 150, 200].map(|now| started(Some("team"), now)),
        [[1, 0, 0, 1], [0, 0, 0, 1], [1; 4]]
    );
    assert_eq!([0, 150].map(|now| started(None, now)), [[1, 0, 0, 0], [0; 4]]);
}

#[test]
fn a_gang_must_end_in_time_as_a_whole() {
    let gang = |last| [50, last].map(|seconds| pod("gang", 1).gang(2).runs_for(seconds)).to_vec();
    assert_eq!([90, 110].map(|last| count(&reserved(None, gang(last)).plan(), "gang")), [2, 0]);
}

#[test]
fn a_pod_is_told_of_a_reservation_and_starts_when_it_is_over() {
    let world = reserved(None, vec![pod("unknown", 1)]);
    assert!(world.says(&world.plan(), "unknown").contains("demo"));
    let mut live = Live::new(&world);
    for (now, started) in [(0, 0), (199, 0), (200, 1)] {
        live.now = now;
        assert_eq!(live.settle().placements.len(), started, "at {now}");
    }
}

#[test]
fn nothing_is_evicted_for_a_pod_that_a_reservation_keeps_off() {
    let plan =
        reserved(None, vec![pod("low", 8).on("n0"), pod("high", 8).priority(1)]).at(50).plan();
    assert_eq!((evicted(&plan), &plan.holds), (vec![], &vec![]));
}
