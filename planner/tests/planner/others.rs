//! Beside other schedulers and controllers: claimants, stuck pods, budgets, fragile Jobs and autoscalers.

use model::*;

use crate::build::*;
use crate::live::Live;
use crate::world::*;

fn foreign(pod: P) -> P {
    pod.with(|pod| pod.scheduler = None)
}

fn nominee(cpu: u64) -> P {
    foreign(pod("urgent", cpu)).priority(5).with(|pod| pod.nominated = Some("n0".into()))
}

fn pinned(pod: P) -> P {
    pod.with(|pod| pod.only_node = Some("n0".into()))
}

fn started(pods: Vec<P>, name: &str) -> usize {
    count(&Live::new(&World::new(nodes(1, 4, 1), [pods])).settle(), name)
}

#[test]
fn a_nominee_of_another_scheduler_keeps_its_room_from_pods_that_do_not_outrank_it() {
    let beside = |priority| {
        started([vec![nominee(3)], pod("own", 1).priority(priority).times(4)].concat(), "own")
    };
    assert_eq!([0, 5, 6].map(beside), [1, 1, 4]);
    assert_eq!(started(vec![nominee(1).listens(80), pod("own", 1).listens(80)], "own"), 0);
}

#[test]
fn a_pod_that_can_run_nowhere_else_keeps_its_room_only_if_it_would_fit() {
    let beside = |running| {
        let pods =
            vec![pod("running", running).on("n0"), pinned(foreign(pod("agent", 2))), pod("own", 1)];
        started(pods, "own")
    };
    assert_eq!([1, 2, 3].map(beside), [1, 0, 1]);
}

#[test]
fn weirs_own_daemon_goes_before_older_pods() {
    let owner = Owner { kind: "DaemonSet".into(), ..Owner::default() };
    let daemon = pinned(pod("agent", 2)).later(9).with(|pod| pod.owner = Some(owner.into())).shape(
        |shape| {
            let fields = vec![Requirement::equals("metadata.name", "n0")];
            shape.node_rules.affinity = Some(vec![NodeTerm { fields, ..NodeTerm::default() }]);
        },
    );
    assert_eq!(started([pod("own", 1).times(4), vec![daemon]].concat(), "agent"), 1);
}

#[test]
fn the_room_of_a_claimant_is_used_once_its_claim_ends() {
    let mut live = Live::new(&World::new(nodes(1, 4, 1), [vec![nominee(4), pod("own", 1)]]));
    let plan = live.explain();
    assert!(
        plan.reasons.values().all(|reason| reason.causes() == ["NodeClaimed"])
            && plan.placements.is_empty()
    );
    live.edit(|cache| cache.lapse_claim(&Uid("00001".into())));
    assert_eq!(count(&live.settle(), "own"), 1);
}

#[test]
fn a_stuck_pod_stops_counting_against_its_cap() {
    let lost = pod("lost", 4).on("n0").terminating().with(|pod| pod.gone_by = Some(30));
    let mut world = World::new(nodes(2, 4, 1), [vec![lost, pod("again", 4)]])
        .queues([queue("ns", [cap("cpu", 4)])]);
    world.policy.holds.enabled = false;
    let mut live = Live::new(&world);
    for (now, started) in [(0, 0), (329, 0), (330, 1)] {
        live.now = now;
        assert_eq!(count(&live.settle(), "again"), started, "at {now}");
    }
}

#[test]
fn a_budget_that_blocks_a_preemption_is_named_and_may_exempt_a_pod_that_is_not_ready() {
    let world = |exempts_unready| {
        let mut world = World::new(
            nodes(2, 4, 1),
            [vec![
                pod("ready", 4).on("n0"),
                pod("broken", 4).on("n1"),
                pod("urgent", 4).priority(1),
            ]],
        );
        world.scene.pods[1].is_ready = false;
        let (namespace, name, pods) = ("ns".into(), "web".into(), Some(Selector(vec![])));
        let budget =
            DisruptionBudget { namespace, name, pods, allowed: 0, healthy: 1, exempts_unready };
        world.others.push(Change::Budget("ns/web".into(), Some(budget)));
        world
    };
    assert_eq!(evicted(&world(true).plan()), ["broken"]);
    let mut live = Live::new(&world(false));
    assert_eq!(evicted(&live.settle()), [""; 0]);
    let said = Vec::from_iter(live.explain().reasons.values().map(Reason::to_string));
    assert!(said[0].contains("PodDisruptionBudget ns/web"), "{said:?}");
}

/// Each node has four pods of one Job. Those of `fragile` are the younger, and so the cheaper.
fn two_jobs(retries: u32, sturdy: P) -> World {
    let fragile = pod("fragile", 1).of_job().on("n0");
    let sturdy = sturdy.of_job().on("n1").with(|pod| pod.started = Some(-500));
    let world = World::new(
        nodes(2, 4, 1),
        [fragile.times(4), sturdy.times(4), vec![pod("urgent", 3).priority(5)]],
    );
    world.job("fragile", Retries::InAll(retries)).job("sturdy", Retries::Unlimited)
}

#[test]
fn a_victim_whose_job_would_fail_is_the_last_choice_at_its_priority() {
    let victims = |world: World| {
        let plan = world.plan();
        (
            evicted(&plan).join(" "),
            plan.preemptions[0].notices().all(|(_, notice)| notice.to_string().contains("fails")),
        )
    };
    assert_eq!(victims(two_jobs(3, pod("sturdy", 1))), ("fragile fragile fragile".into(), false));
    assert_eq!(victims(two_jobs(2, pod("sturdy", 1))), ("sturdy sturdy sturdy".into(), false));
    assert_eq!(
        victims(two_jobs(2, pod("sturdy", 1).priority(1))),
        ("fragile fragile fragile".into(), true)
    );
}

#[test]
fn the_victims_of_several_jobs_count_against_one_jobs_retries_together() {
    let mut world = two_jobs(2, pod("sturdy", 1));
    world.scene.pods.pop();
    world.add(pod("urgent", 1).priority(5).times(4));
    assert_eq!(evicted(&world.plan()), ["fragile", "fragile", "sturdy", "sturdy"]);
}

#[test]
fn a_gang_that_autoscalers_overlook_is_told_so() {
    let is_told = |world: World, name| {
        world.says(&world.plan(), name).contains("No autoscaler will add a node")
    };
    let rack = |size| {
        World::new(nodes(2, 4, 2), [pod("gang", 4).gang(size).within(ZONE).times(size as usize)])
    };
    assert_eq!([2, 3].map(|size| is_told(rack(size), "gang")), [true, false]);
    let group =
        Group { size: 1, resources: [("cpu", 9)].into_iter().collect(), ..Group::default() };
    assert!(is_told(
        World::new(nodes(1, 4, 1), [vec![pod("driver", 1).of_group("spark")]])
            .group("spark", group),
        "driver"
    ));
}
