//! Moves of restartable pods, which make room for a job that fits only in sum.

use model::*;

use crate::build::*;
use crate::live::Live;
use crate::world::*;

/// Two half-full nodes, and a pod that needs a whole one.
fn fragmented(small: P) -> World {
    let pods = vec![small.on("n0"), pod("fixed", 2).on("n1"), pod("big", 4)];
    World::new(nodes(2, 4, 1), [pods]).job("small", Retries::Unlimited)
}

fn small() -> P {
    pod("small", 2).restartable()
}

fn targets(plan: &Plan) -> Vec<&str> {
    plan.preemptions.iter().flat_map(|one| one.moves.values()).map(|to| to.node.as_str()).collect()
}

#[test]
fn a_pod_is_moved_and_its_new_room_is_kept_for_its_replacement() {
    let mut live = Live::new(&fragmented(small()));
    let plan = live.settle();
    assert_eq!((evicted(&plan), targets(&plan)), (vec!["small"], vec!["n1"]));
    live.add([pod("intruder", 2)]);
    live.delete("small");
    let plan = live.settle();
    assert_eq!((nodes_of(&plan, "big"), count(&plan, "intruder")), (vec!["n0"], 0));
    live.now += 10;
    live.add([small()]);
    assert_eq!(nodes_of(&live.settle(), "small"), ["n1"]);
}

#[test]
fn room_that_no_replacement_takes_is_given_up() {
    let mut live = Live::new(&fragmented(small()));
    live.settle();
    live.delete("small");
    live.add([pod("other", 2)]);
    live.settle();
    live.now += 120;
    assert_eq!(nodes_of(&live.settle(), "other"), ["n1"]);
}

#[test]
fn the_fewest_pods_are_moved() {
    let tiny = || pod("tiny", 1).restartable().on("n0");
    let pods = vec![tiny(), tiny(), small().on("n1"), pod("fixed", 2).on("n2"), pod("big", 4)];
    let world = World::new(nodes(3, 4, 1), [pods])
        .job("small", Retries::Unlimited)
        .job("tiny", Retries::Unlimited);
    assert_eq!(evicted(&world.plan()), ["small"]);
}

#[test]
fn a_queue_can_make_its_pods_restartable_and_a_pod_can_opt_out() {
    let moves = |says| {
        let all = Queue { is_restartable: Some(true), ..queue("ns", []) };
        targets(&fragmented(small().with(|pod| pod.is_restartable = says)).queues([all]).plan())
            .len()
    };
    assert_eq!([None, Some(false)].map(moves), [1, 0]);
}

#[test]
fn whatever_limits_preemption_or_would_lose_the_pod_stops_a_move() {
    let budget = DisruptionBudget {
        namespace: "ns".into(),
        pods: Some(Selector(vec![])),
        allowed: 0,
        healthy: 2,
        ..Default::default()
    };
    let edited = |edit: &dyn Fn(&mut World)| {
        let mut world = fragmented(small());
        edit(&mut world);
        world
    };
    let worlds = [
        ("not declared", fragmented(small().with(|pod| pod.is_restartable = None))),
        ("no controller", fragmented(small().with(|pod| pod.owner = None))),
        ("its Job would fail", fragmented(small()).job("small", Retries::InAll(0))),
        ("protected", fragmented(small().with(|pod| pod.is_protected = true))),
        ("in a gang", fragmented(small().gang(1))),
        ("foreign", fragmented(small().with(|pod| pod.scheduler = None))),
        ("tied to its node", fragmented(small().only(HOST, &["n0"]))),
        ("its rule bars the other node", fragmented(small().apart("fixed", HOST))),
        ("a higher priority", fragmented(small().priority(1))),
        (
            "a budget",
            edited(&|world| {
                world.others.push(Change::Budget("ns/all".into(), Some(budget.clone())))
            }),
        ),
        ("preemption is off", edited(&|world| world.policy.preemption.enabled = false)),
        ("too young", edited(&|world| world.policy.preemption.minimum_runtime = 60)),
        ("the job never preempts", edited(&|world| world.scene.pods[2].never_preempts = true)),
        (
            "moved before",
            edited(&|world| _ = world.memory.moved.insert(world.scene.pods[0].uid.clone())),
        ),
    ];
    for (case, world) in worlds {
        assert_eq!(evicted(&world.plan()), [""; 0], "{case}");
    }
}

#[test]
fn no_pod_is_moved_unless_all_fit_elsewhere_at_once() {
    let pods =
        vec![small().on("n0"), pod("fixed", 3).on("n1"), pod("fixed", 3).on("n2"), pod("big", 4)];
    let world = World::new(nodes(3, 4, 1), [pods]).job("small", Retries::Unlimited);
    assert_eq!(evicted(&world.plan()), [""; 0]);
}
