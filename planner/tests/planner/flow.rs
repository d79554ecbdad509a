//! Backlogs that only the flow places in full.
//!
//! Each link of a chain may use two neighbouring nodes, and a younger pod is pinned to one end of
//! the chain. All fit only if every link leans away from that end. A scheduler that places one pod
//! at a time meets the same links whichever end it is, so it loses a pod for at least one of the two.

use model::*;

use crate::build::*;
use crate::live::Live;
use crate::world::*;

const LINKS: usize = 24;

/// A chain for each end. `link` is given each link and its position.
fn chains(link: impl Fn(P, usize) -> P) -> [World; 2] {
    [0, LINKS].map(|end| {
        let links = (0..LINKS).map(|at| {
            let hosts = [format!("n{at}"), format!("n{}", at + 1), "held".into()];
            link(pod("link", 1).only(HOST, &hosts), at).with(|pod| pod.created = 20)
        });
        let pinned = pod("pinned", 1).only(HOST, &[format!("n{end}")]).with(|pod| pod.created = 21);
        World::new(nodes(LINKS + 1, 1, 1), [links.collect(), vec![pinned]]).at(30)
    })
}

/// The whole chain and so many other pods start in one round, each where a flow sent it.
#[track_caller]
fn assert_the_flow_decides(world: &World, others: usize) {
    for plan in [world.plan(), Live::new(world).round()] {
        let pods = LINKS + 1 + others;
        assert_eq!((plan.placements.len(), by_flow(&plan)), (pods, pods), "{}", world.show(&plan));
    }
}

#[test]
fn the_flow_places_more_than_one_pod_at_a_time_can() {
    let worlds = chains(|link, _| link);
    worlds.iter().for_each(|world| assert_the_flow_decides(world, 0));
    let greedy = worlds.map(|world| planner::one_at_a_time(&world.cache(), &world.policy).len());
    assert!(greedy.iter().any(|&placed| placed <= LINKS), "{greedy:?}");
}

#[test]
fn the_flow_decides_for_several_queues() {
    for world in chains(|link, at| link.namespace(["ns", "a", "b"][at % 3])) {
        let queues = [queue("a", [guarantee("cpu", 4)]), Queue { weight: 2.0, ..queue("b", []) }];
        assert_the_flow_decides(&world.queues(queues), 0);
    }
}

#[test]
fn the_flow_decides_for_gangs() {
    for world in chains(|link, at| link.of_gang(&format!("g{}", at / 3), 3)) {
        assert_the_flow_decides(&world, 0);
    }
}

/// A flow that did not know the cap would give the chain's nodes to the older pods that it stops.
#[test]
fn the_flow_decides_under_a_cap() {
    for mut world in chains(|link, _| link) {
        world.scene.nodes.push(node("spare", 1).0);
        world.add(pod("capped", 1).namespace("capped").with(|pod| pod.created = -20).times(10));
        assert_the_flow_decides(&world.queues([queue("capped", [cap("cpu", 1)])]), 1);
    }
}

/// Every link may use the held node too, so a flow that did not know the hold would send some there.
#[test]
fn the_flow_decides_beside_held_room() {
    for mut world in chains(|link, _| link).into_iter().chain(chains(|link, _| link.runs_for(500)))
    {
        world.scene.nodes.push(node("held", 4).0);
        world.add([
            pod("running", 2).on("held").runs_for(100),
            pod("big", 4).with(|pod| pod.created = -30),
        ]);
        let plan = world.plan();
        assert_eq!(plan.holds[0].nodes, ["held"]);
        assert!(plan.placements.iter().all(|placement| placement.node != "held"));
        assert_the_flow_decides(&world, 0);
    }
}
