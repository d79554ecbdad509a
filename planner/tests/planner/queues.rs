//! Shares, guarantees and caps.

use model::*;

use crate::build::*;
use crate::world::*;

fn team(name: &str, cpu: u64, pods: usize) -> Vec<P> {
    pod(name, cpu).namespace(name).times(pods)
}

fn counts<const N: usize>(world: &World, names: [&str; N]) -> [usize; N] {
    let plan = world.plan();
    names.map(|name| count(&plan, name))
}

#[test]
fn namespaces_share_equally_whatever_their_pods_and_what_runs_counts() {
    let mut world = World::new(nodes(4, 8, 1), [team("a", 1, 500), team("b", 4, 9)]);
    assert_eq!(counts(&world, ["a", "b"]), [16, 4]);
    world.add(["n0", "n1"].map(|node| pod("old", 8).namespace("a").on(node)));
    assert_eq!(counts(&world, ["a", "b"]), [0, 4]);
}

#[test]
fn shares_are_fair_on_the_nodes_that_both_need() {
    let picky = |name| team(name, 1, 8).into_iter().map(|pod| pod.only(HOST, &["n0"])).collect();
    assert_eq!(counts(&World::new(nodes(9, 8, 1), [picky("a"), picky("b")]), ["a", "b"]), [4, 4]);
}

/// The example of Ghodsi et al., "Dominant Resource Fairness" (NSDI 2011).
#[test]
fn the_dominant_resource_decides() {
    let asks = |name, cpu, memory| pod(name, cpu).asks("memory", memory).namespace(name).times(9);
    let world = World::new([node("n", 9).has("memory", 18)], [asks("a", 1, 4), asks("b", 3, 1)]);
    assert_eq!(counts(&world, ["a", "b"]), [3, 2]);
}

#[test]
fn weights_apply_down_the_tree() {
    let child = |name| Queue { parent: Some(0), ..queue(name, []) };
    let tree = [
        Queue { weight: 3.0, ..queue("lab", []) },
        child("a"),
        Queue { weight: 2.0, ..child("b") },
    ];
    let world =
        World::new(nodes(2, 12, 1), ["a", "b", "c"].map(|name| team(name, 1, 30))).queues(tree);
    assert_eq!(counts(&world, ["a", "b", "c"]), [6, 12, 6]);
    let cache = world.cache();
    let statuses = planner::Planner::new(&cache, &world.policy, 0).queue_statuses(&cache);
    assert!(statuses.iter().map(|queue| (&*queue.path, queue.fair_share)).eq([
        ("lab", 0.75),
        ("lab/a", 0.25),
        ("lab/b", 0.5),
        ("c", 0.25)
    ]));
}

#[test]
fn priority_outranks_the_share_and_a_guarantee_outranks_both() {
    let urgent = team("a", 1, 9).into_iter().map(|pod| pod.priority(9)).collect();
    let world = World::new(nodes(1, 8, 1), [urgent, team("b", 1, 9)]);
    assert_eq!(counts(&world, ["a", "b"]), [8, 0]);
    assert_eq!(counts(&world.queues([queue("b", [guarantee("cpu", 3)])]), ["a", "b"]), [5, 3]);
}

#[test]
fn an_idle_guarantee_is_lent_and_recent_usage_counts_if_asked() {
    let mut world = World::new(nodes(1, 8, 1), [team("a", 1, 9), team("b", 1, 9)])
        .queues([queue("idle", [guarantee("cpu", 100)])]);
    world.memory.usage.shares.insert("a".into(), 0.5);
    assert_eq!(counts(&world, ["a", "b"]), [4, 4]);
    world.policy.usage_half_life = Some(3600);
    assert_eq!(counts(&world, ["a", "b"]), [2, 6]);
}

#[test]
fn a_cap_stops_only_what_it_names_and_buys_no_nodes() {
    let world = World::new(
        [node("n", 32).has(GPU, 8)],
        [pod("gpu", 1).asks(GPU, 2).times(2), pod("cpu", 1).times(9)],
    );
    let world = world.queues([queue("ns", [cap(GPU, 3)])]);
    assert_eq!(counts(&world, ["gpu", "cpu"]), [1, 9]);
    assert_eq!(
        world.says(&world.plan(), "gpu"),
        "OverQuota: Queue ns is capped at 3 example.com/gpu, which leaves no room for 2 more."
    );
}

#[test]
fn a_gang_over_a_parents_cap_takes_none_of_it() {
    let tree = [queue("lab", [cap("cpu", 3)]), Queue { parent: Some(0), ..queue("ns", []) }];
    let world =
        World::new(nodes(1, 9, 1), [pod("gang", 1).gang(4).times(4), pod("single", 1).times(4)])
            .queues(tree);
    assert_eq!(counts(&world, ["gang", "single"]), [0, 3]);
    assert!(world.says(&world.plan(), "gang").starts_with("OverQuota: Queue lab is capped"));
}

#[test]
fn a_cap_for_one_model_sends_flexible_pods_to_the_others() {
    let machines = [node("a100", 9).has(GPU, 4).label("model", "A100"), node("t4", 99).has(GPU, 2)];
    let flexible = pod("flexible", 1).asks(GPU, 1);
    let pods = [
        vec![flexible.clone().on("a100")],
        flexible.times(5),
        vec![pod("picky", 1).asks(GPU, 1).only("model", &["A100"])],
    ];
    let world = World::new(machines, pods).queues([queue(
        "ns",
        [Quota { nodes: Some(("model".into(), "A100".into())), ..cap(GPU, 1) }],
    )]);
    let plan = world.plan();
    assert_eq!(nodes_of(&plan, "flexible"), ["t4", "t4"]);
    assert!(world.says(&plan, "picky").starts_with(
        "OverQuota: Queue ns is capped at 1 example.com/gpu on nodes with model=A100"
    ));
    assert!(world.says(&plan, "flexible").starts_with("Unschedulable"));
}

#[test]
fn a_pod_cannot_name_a_queue_that_is_unknown_or_not_its_own() {
    let private =
        Queue { namespaces: Some(vec!["owner".into()]), ..queue("private", [cap("cpu", 1)]) };
    let volcanos_default =
        pod("default", 1).with(|pod| pod.queue = QueueName::Borrowed("default".into()));
    let pods = [
        vec![pod("thief", 1).queue("private"), pod("typo", 1).queue("privat"), volcanos_default],
        team("owner", 1, 2),
    ];
    let world = World::new(nodes(1, 9, 1), pods).queues([private]);
    assert_eq!(counts(&world, ["owner", "default"]), [1, 1]);
    assert_eq!(
        world.says(&world.plan(), "thief"),
        "InvalidQueue: Queue private does not admit this namespace."
    );
    assert!(
        world
            .says(&world.plan(), "typo")
            .starts_with("InvalidQueue: The pod names the queue \"privat\"")
    );
}
