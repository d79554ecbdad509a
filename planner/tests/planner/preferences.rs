//! Preferences and the policy.

use model::{Advice, Owner, Policy, Spread, Strategy, TaintEffect};

use crate::build::*;

fn softly(spread: Spread) -> Spread {
    Spread { required: false, ..spread }
}

#[test]
fn the_least_preference_outranks_packing() {
    let nodes = [node("empty", 64).has(GPU, 8), node("tight", 1)];
    assert_eq!(check(nodes, [pod("p", 1).likes(1, HOST, "empty")]).nodes_of("p"), ["empty"]);
}

#[test]
fn the_heavier_preference_wins_until_its_nodes_are_full() {
    let pods = pod("p", 1).likes(10, HOST, "n1").likes(60, HOST, "n2").times(3);
    assert_eq!(check(nodes(3, 2, 1), pods).nodes_of("p"), ["n1", "n2", "n2"]);
}

#[test]
fn those_who_do_not_care_give_way_also_where_prices_decide() {
    let nodes = [node("liked", 8).has("memory", 8), node("other", 8).has("memory", 800)];
    let job = |name| pod(name, 1).asks("memory", 2);
    let outcome = check(
        nodes,
        [
            job("any").times(6),
            job("fond").likes(1, HOST, "liked").times(4),
            pod("light", 1).times(4),
        ]
        .concat(),
    );
    assert_eq!((outcome.placed(), outcome.nodes_of("fond")), (14, vec!["liked"; 4]));
}

#[test]
fn a_preference_leaves_no_pod_waiting() {
    for priority in [0, 1] {
        let fond = pod("fond", 4).likes(100, HOST, "n0").priority(priority);
        assert_eq!(check(nodes(2, 4, 1), [fond, pod("needy", 4).only(HOST, &["n0"])]).placed(), 2);
    }
}

#[test]
fn a_soft_taint_is_avoided_unless_tolerated_or_needed() {
    let soft = |name, cpu| node(name, cpu).taint(name, TaintEffect::PreferNoSchedule);
    assert_eq!(
        check([soft("a", 1), soft("b", 9)], [pod("p", 1).tolerates("b")]).nodes_of("p"),
        ["b"]
    );
    assert_eq!(
        check([soft("a", 1), node("b", 2)], pod("p", 1).times(3)).nodes_of("p"),
        ["a", "b", "b"]
    );
}

#[test]
fn soft_terms_act_in_both_directions() {
    let nodes = || [node("tight", 3), node("wide", 9)];
    let cases = [
        (pod("old", 1).on("wide"), pod("new", 1).leans(1, "old", HOST)),
        (pod("old", 1).on("tight"), pod("new", 1).leans(-1, "old", HOST)),
        (pod("old", 1).on("wide").leans(1, "new", HOST), pod("new", 1)),
        (pod("old", 1).on("wide").near("new", HOST), pod("new", 1)),
        (pod("old", 1).on("tight").leans(-1, "new", HOST), pod("new", 1)),
    ];
    for (old, new) in cases {
        assert_eq!(check(nodes(), [old, new]).nodes_of("new"), ["wide"]);
    }
}

#[test]
fn soft_terms_act_on_pods_of_the_same_round() {
    let nodes = || [node("tight", 4), node("wide", 9)];
    for (first, second) in [(1, 2), (2, 1)] {
        let outcome = check(nodes(), [pod("a", first), pod("b", second).leans(-5, "a", HOST)]);
        assert_ne!(outcome.nodes_of("a"), outcome.nodes_of("b"));
        let outcome = check(
            nodes(),
            [pod("a", first).likes(1, HOST, "wide"), pod("b", second).leans(5, "a", HOST)],
        );
        assert_eq!((outcome.nodes_of("a"), outcome.nodes_of("b")), (vec!["wide"], vec!["wide"]));
    }
}

#[test]
fn a_job_that_would_rather_spread_does_so_evenly() {
    for (key, expected) in [(ZONE, vec![10; 3]), (HOST, vec![5; 6])] {
        for pod in
            [pod("a", 1).spreads(softly(spread("a", key, 1))), pod("a", 1).leans(-50, "a", key)]
        {
            assert_eq!(check(nodes(6, 40, 3), pod.times(30)).counts("a", key), expected);
        }
    }
}

#[test]
fn a_soft_spread_fills_the_emptier_domain_first_and_never_blocks() {
    let new = pod("a", 1).spreads(softly(spread("a", ZONE, 1)));
    let outcome =
        check(nodes(2, 20, 2), [pod("a", 1).on("n0").times(4), new.clone().times(6)].concat());
    assert_eq!(outcome.counts("a", ZONE), [1, 5]);
    let uneven = [node("a", 1).label(ZONE, "a"), node("b", 9).label(ZONE, "b"), node("none", 2)];
    assert_eq!(check(uneven.clone(), new.clone().times(10)).nodes_of("a").last(), Some(&"b"));
    assert_eq!(check(uneven, new.times(12)).placed(), 12);
}

#[test]
fn a_job_that_would_rather_stay_together_does() {
    let zones = [
        node("a", 2).label(ZONE, "a"),
        node("b1", 4).label(ZONE, "b"),
        node("b2", 4).label(ZONE, "b"),
    ];
    assert_eq!(check(zones, pod("a", 1).leans(10, "a", ZONE).times(6)).counts("a", ZONE), [6]);
}

#[test]
fn a_preference_gets_the_slack_of_a_hard_spread() {
    let pods = pod("a", 1).spreads(spread("a", ZONE, 3)).likes(1, ZONE, "z1").times(5);
    assert_eq!(check(nodes(2, 9, 2), pods).counts("a", ZONE), [1, 4]);
}

#[test]
fn the_spread_strategy_levels_the_nodes() {
    let policy = Policy { strategy: Strategy::Spread, ..Policy::default() };
    let scene = Scene::new(
        nodes(4, 16, 1),
        [pod("old", 1).on("n0").times(3), pod("a", 1).times(13)].concat(),
    );
    assert_eq!(scene.plan(&policy).counts("a", HOST), [1, 4, 4, 4]);
    assert_eq!(scene.plan(&Policy::default()).counts("a", HOST), [13]);
}

#[test]
fn weights_say_which_resource_makes_a_node_full() {
    let nodes = ["a", "b"].map(|name| node(name, 10).has("memory", 10));
    let running = [pod("old", 6).on("a"), pod("old", 0).asks("memory", 6).on("b")];
    let scene = Scene::new(nodes, running.into_iter().chain([pod("p", 1).asks("memory", 1)]));
    let cases = [
        ("cpu", Strategy::Pack, "a"),
        ("memory", Strategy::Pack, "b"),
        ("cpu", Strategy::Spread, "b"),
    ];
    for (resource, strategy, expected) in cases {
        let policy =
            Policy { strategy, weights: [(resource.into(), 5)].into(), ..Policy::default() };
        assert_eq!(scene.plan(&policy).nodes_of("p"), [expected]);
    }
}

#[test]
fn a_shunned_node_comes_after_every_preference_and_before_waiting() {
    let cases = [
        (pod("a", 1).likes(100, HOST, "shunned"), 2, 0),
        (pod("a", 1).leans(100, "a", HOST), 3, 1),
        (pod("a", 1).near("a", HOST), 2, 0),
    ];
    for (mut pod, count, expected) in cases {
        pod.0.owner = Some(Owner::default().into());
        let scene = Scene::new([node("other", 2), node("shunned", 9)], pod.times(count));
        let mut cache = scene.cache();
        let advice = Advice { shunned: ["shunned".into()].into(), ..Advice::default() };
        cache.set_advice([(Owner::default().uid, advice.into())].into());
        let placements = planner::plan(&cache, &Policy::default(), 0).placements;
        let there = placements.iter().filter(|placement| placement.node == "shunned").count();
        assert_eq!((placements.len(), there), (count, expected));
    }
}
