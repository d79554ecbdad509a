//! Who is evicted, and who is not.

use model::*;

use crate::build::*;
use crate::world::*;

fn urgent(cpu: u64) -> Vec<P> {
    vec![pod("urgent", cpu).priority(9)]
}

fn on_one_node(cpu: u64, running: impl IntoIterator<Item = Vec<P>>, newcomer: Vec<P>) -> World {
    let running =
        running.into_iter().map(|pods| pods.into_iter().map(|pod| pod.on("n0")).collect());
    World::new(nodes(1, cpu, 1), running.chain([newcomer])).at(10)
}

#[test]
fn useless_eviction() {
    let pods = [
        pod("low", 1).on("n0").times(4),
        vec![pod("top", 4).priority(9).on("n1")],
        pod("mid", 4).priority(5).gang(2).times(2),
    ];
    assert_eq!(World::new(nodes(2, 4, 1), pods).plan().preemptions, []);
}

#[test]
fn fewest_victims() {
    let mut world = on_one_node(8, [pod("low", 1).gang(1).times(6)], urgent(3));
    assert_eq!(evicted(&world.step()), ["low"]);
    world.add([pod("low", 1).gang(1)]);
    let plan = world.step();
    assert_eq!((evicted(&plan).len(), plan.placements.len()), (0, 0));
    assert!(world.says(&plan, "urgent").ends_with("Pods are leaving to make room for it."));
    world.wait(30);
    let plan = world.step();
    assert_eq!((count(&plan, "urgent"), count(&plan, "low")), (1, 0));
}

#[test]
fn reclaim_settles() {
    let team = |name: &str| pod(name, 2).namespace(name);
    let world = on_one_node(14, [team("red").priority(5).times(7)], team("blue").times(7));
    let mut world = world.queues(["red", "blue"].map(|name| queue(name, [guarantee("cpu", 7)])));
    let mut evictions = 0;
    for _ in 0..20 {
        evictions += evicted(&world.step()).len();
        let replacements =
            world.wait(30).into_iter().map(|pod| team(&pod.name).priority(pod.priority));
        world.add(replacements.collect::<Vec<_>>());
    }
    assert_eq!((evictions, world.running("red"), world.running("blue")), (3, 4, 3));
}

/// A guarantee beats the outsider, who beats the greedy pod, which beats its own queue's modest one.
#[test]
fn no_three_pods_evict_each_other_in_a_circle() {
    let one = |name: &str| match name {
        "modest" => pod(name, 1).namespace("a").asks(GPU, 1),
        "greedy" => pod(name, 1).namespace("a").priority(1),
        _ => pod(name, 1).namespace("b").priority(2),
    };
    let one = |name: &str| one(name).with(|pod| pod.owner = Some(Default::default()));
    let pods = [vec![one("outsider").on("n0"), one("modest"), one("greedy")]];
    let mut world =
        World::new([node("n0", 1).has(GPU, 1)], pods).queues([queue("a", [guarantee(GPU, 1)])]);
    let mut evictions = 0;
    for _ in 0..12 {
        evictions += evicted(&world.step()).len();
        let replacements: Vec<_> = world.wait(1).iter().map(|pod| one(&pod.name)).collect();
        world.add(replacements);
    }
    assert_eq!((evictions, world.running("modest")), (1, 1));
}

#[test]
fn nothing_is_evicted_for_a_pod_that_its_own_queue_would_evict_at_once() {
    let modest = pod("modest", 1).namespace("a").asks(GPU, 1);
    let pods = vec![
        pod("outsider", 1).namespace("b").priority(2).on("n0"),
        modest,
        pod("greedy", 1).namespace("a").priority(1),
    ];
    let world =
        World::new([node("n0", 1).has(GPU, 1)], [pods]).queues([queue("a", [guarantee(GPU, 1)])]);
    let plan = world.plan();
    assert!(
        evicted(&plan).is_empty()
            && world.says(&plan, "modest").starts_with("OverQuota: If it started now")
    );
}

#[test]
fn a_gang_within_its_guarantee_is_not_evicted_by_way_of_its_launcher() {
    let gang = [pod("launcher", 1), pod("worker", 1).asks(GPU, 1)]
        .map(|pod| pod.namespace("a").of_gang("g", 2).on("n0"));
    let pods = [gang.to_vec(), vec![pod("urgent", 1).namespace("b").priority(9)]];
    let world =
        World::new([node("n0", 2).has(GPU, 1)], pods).queues([queue("a", [guarantee(GPU, 1)])]);
    assert_eq!(evicted(&world.plan()), [""; 0]);
}

#[test]
fn victims_are_of_the_lowest_priority_then_few_then_young() {
    let plan = |running: Vec<Vec<P>>| on_one_node(8, running, urgent(4)).plan();
    assert_eq!(
        evicted(&plan(vec![pod("lowest", 1).priority(-1).times(4), vec![pod("one", 4)]])),
        ["lowest"; 4]
    );
    assert_eq!(evicted(&plan(vec![pod("small", 1).times(4), vec![pod("one", 4)]])), ["one"]);
    assert_eq!(
        evicted(&plan(vec![vec![
            pod("old", 4),
            pod("young", 4).with(|pod| pod.started = Some(9))
        ]])),
        ["young"]
    );
    assert_eq!(
        evicted(&plan(vec![
            vec![pod("driver", 4).with(|pod| pod.leads = true)],
            pod("executor", 2).times(2)
        ])),
        ["executor"; 2]
    );
}

#[test]
fn a_gang_loses_its_extra_members_or_goes_whole() {
    let gang = ["n0", "n0", "n0", "n1"].map(|node| pod("member", 1).gang(3).on(node)).to_vec();
    let plan = |cpu| {
        World::new(
            [node("n0", 3), node("n1", 1).taint("t", TaintEffect::NoSchedule)],
            [gang.clone(), urgent(cpu)],
        )
        .plan()
    };
    assert_eq!([1, 2].map(|cpu| evicted(&plan(cpu)).len()), [1, 4]);
}

#[test]
fn a_gang_preempts_in_the_domain_that_costs_least() {
    let running = [("n0", 1), ("n2", 1), ("n1", 0), ("n3", 0)]
        .map(|(node, priority)| vec![pod(node, 4).priority(priority).on(node)]);
    let world = World::new(
        nodes(4, 4, 2),
        running.into_iter().chain([pod("gang", 4).priority(5).gang(2).within(ZONE).times(2)]),
    );
    assert_eq!(evicted(&world.plan()), ["n1", "n3"]);
}

#[test]
fn a_pod_in_the_way_from_another_node_is_found() {
    let rival = vec![pod("rival", 1).on("n1"), pod("bystander", 1).on("n1")];
    let newcomer = pod("urgent", 1).priority(9).only(HOST, &["n0"]).apart("rival", ZONE);
    assert_eq!(evicted(&World::new(nodes(2, 4, 1), [rival, vec![newcomer]]).plan()), ["rival"]);

    let running = ["n0", "n1", "n2"].map(|node| vec![pod("low", 1).on(node)]);
    let capped = World::new(nodes(3, 9, 1), running.into_iter().chain([urgent(2)]))
        .queues([queue("ns", [cap("cpu", 3)])]);
    assert_eq!(evicted(&capped.plan()), ["low"; 2]);
}

#[test]
fn two_newcomers_share_one_victims_room() {
    let plan =
        on_one_node(8, [pod("low", 4).times(2)], pod("urgent", 2).priority(9).times(2)).plan();
    assert_eq!((evicted(&plan).len(), plan.preemptions.len()), (1, 2));
}

#[test]
fn each_guard_stops_an_eviction() {
    let evicts = |edit: &dyn Fn(&mut World)| {
        let mut world = on_one_node(1, [vec![pod("low", 1)]], urgent(1));
        edit(&mut world);
        !world.plan().preemptions.is_empty()
    };
    assert!(evicts(&|_| {}));
    assert!(!evicts(&|world| world.policy.preemption.enabled = false));
    assert!(!evicts(&|world| world.scene.pods[1].never_preempts = true));
    assert!(!evicts(&|world| world.scene.pods[0].priority = 9));
    assert!(!evicts(&|world| world.policy.preemption.minimum_runtime = 11));
    assert!(evicts(&|world| world.policy.preemption.minimum_runtime = 10));
    assert!(!evicts(&|world| world.others.push(Change::BudgetsUnknown(true))));
    assert!(!evicts(&|world| world.memory.preemption_clock = 20_000));
    assert!(!evicts(&|world| _ = world
        .memory
        .preemptors
        .insert("00002".into(), Preemptor { attempts: 1, backs_off_until: Some(11) })));
    for allows_foreign in [false, true] {
        let foreign = |world: &mut World| {
            world.scene.pods[0].scheduler = None;
            world.policy.preemption.foreign_pods = allows_foreign;
        };
        assert_eq!(evicts(&foreign), allows_foreign);
    }
    for guaranteed in [0, 1] {
        let protected = |world: &mut World| {
            world.scene.pods[0].is_protected = true;
            world.policy.queues = vec![queue("ns", [guarantee("cpu", guaranteed)])];
        };
        assert_eq!(evicts(&protected), guaranteed == 0);
    }
}

#[test]
fn no_priority_takes_another_queues_guarantee() {
    let world = on_one_node(
        4,
        [pod("low", 1).namespace("other").times(4)],
        pod("urgent", 1).priority(9).times(4),
    );
    assert_eq!(evicted(&world.queues([queue("other", [guarantee("cpu", 3)])]).plan()), ["low"]);
}

#[test]
fn a_disruption_budget_counts_the_evictions_that_its_status_has_not() {
    let mut world = on_one_node(4, [pod("low", 1).times(4)], pod("urgent", 1).priority(9).times(4));
    let pods = Some(Selector(vec![Requirement::equals("app", "low")]));
    world.others.push(Change::Budget(
        "ns/b".into(),
        Some(DisruptionBudget {
            namespace: "ns".into(),
            pods,
            allowed: 2,
            healthy: 4,
            ..Default::default()
        }),
    ));
    assert_eq!(evicted(&world.step()).len(), 2);
    assert_eq!(evicted(&world.step()).len(), 0);
    world.wait(1);
    assert_eq!((evicted(&world.step()).len(), world.running("urgent")), (0, 2));
}

#[test]
fn a_pod_that_is_stuck_terminating_is_not_waited_for() {
    let stuck = pod("stuck", 1).terminating().with(|pod| pod.gone_by = Some(0));
    let mut world = on_one_node(2, [vec![stuck, pod("low", 1)]], urgent(1));
    // Nor does it count against a budget for good.
    let pods = Some(Selector::default());
    let budget = DisruptionBudget {
        namespace: "ns".into(),
        pods,
        allowed: 1,
        healthy: 0,
        ..Default::default()
    };
    world.others.push(Change::Budget("ns/b".into(), Some(budget)));
    assert_eq!((evicted(&world.plan()).len(), world.next_wake()), (0, Some(30)));
    assert_eq!(evicted(&world.at(300).plan()), ["low"]);
}

#[test]
fn a_gang_evicts_neither_its_own_members_nor_for_room_that_is_overcommitted() {
    let member = |name| pod(name, 1).of_gang("g", 3);
    let world = on_one_node(2, [member("worker").times(2)], vec![member("launcher").priority(9)]);
    assert_eq!(world.plan().preemptions, []);

    let low = ["n0", "n1"].map(|node| pod("low", 8).gang(2).on(node)).to_vec();
    let world = World::new(
        [node("n0", 8), node("n1", 7)],
        [low, pod("high", 8).priority(9).gang(2).times(2)],
    );
    assert_eq!(world.plan().preemptions, []);
}

#[test]
fn a_gang_defends_its_members_with_its_highest_priority() {
    let waiting = pod("huge", 99).of_gang("g", 2).priority(20);
    let world = on_one_node(
        2,
        [pod("low", 1).of_gang("g", 2).times(2)],
        [urgent(1), vec![waiting]].concat(),
    );
    assert_eq!(world.plan().preemptions, []);
}

#[test]
fn a_gang_with_a_spread_starts_on_the_room_made_for_it() {
    let low = ["n0", "n1"].map(|node| pod("low", 2).on(node)).to_vec();
    let gang = pod("gang", 1).priority(9).gang(4).spreads(spread("gang", ZONE, 1)).times(4);
    let mut world = World::new(nodes(2, 2, 2), [low, gang]);
    assert_eq!(evicted(&world.step()).len(), 2);
    world.wait(1);
    assert_eq!(count(&world.step(), "gang"), 4);
}

#[test]
fn an_executor_uses_the_room_held_for_it_before_it_evicts() {
    let group =
        Group { size: 1, resources: [("cpu", 9)].into_iter().collect(), ..Group::default() };
    let running = [vec![pod("driver", 1).of_group("g").priority(9)], pod("low", 1).times(8)];
    let world = on_one_node(13, running, vec![pod("executor", 8).of_group("g").priority(9)]);
    assert_eq!(evicted(&world.group("g", group).plan()).len(), 4);
}
