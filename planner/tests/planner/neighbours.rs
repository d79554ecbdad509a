//! Hard rules between pods.

use model::{Change, Placement, Policy, Spread, TaintEffect};

use crate::build::*;

/// All placed, all by the flow, in one solve.
#[track_caller]
fn assert_one_solve(outcome: &Outcome, pods: usize) {
    let plan = &outcome.plan;
    assert_eq!((outcome.placed(), by_flow(plan), plan.work.solves), (pods, pods, 1));
}

#[test]
fn a_thousand_pods_one_to_a_host_are_one_solve() {
    assert_one_solve(&check(nodes(1000, 8, 3), pod("a", 1).apart("a", HOST).times(1000)), 1000);
    assert_one_solve(&check(nodes(200, 8, 3), pod("a", 1).listens(80).times(200)), 200);
}

#[test]
fn spreads_are_one_solve() {
    let over = |key| pod("a", 1).spreads(spread("a", key, 1));
    assert_one_solve(&check(nodes(12, 20, 3), over(ZONE).times(100)), 100);
    assert_one_solve(&check(nodes(12, 20, 3), over(HOST).times(100)), 100);
    assert_one_solve(
        &check(nodes(12, 20, 3), over(ZONE).spreads(spread("a", HOST, 1)).times(96)),
        96,
    );
    assert_one_solve(&check(nodes(12, 20, 3), pod("a", 1).apart("a", ZONE).times(3)), 3);
}

#[test]
fn the_flow_keeps_a_scarce_zone_for_the_pods_that_must_spread() {
    let nodes = [node("a", 4).label(ZONE, "a"), node("b", 12).label(ZONE, "b")];
    let pods = [pod("plain", 2).times(4), pod("a", 1).spreads(spread("a", ZONE, 1)).times(8)];
    assert_eq!(check(nodes, pods.concat()).placed(), 12);
}

#[test]
fn a_full_or_tainted_domain_holds_the_minimum() {
    let nodes = || {
        [
            node("a", 9).label(ZONE, "a"),
            node("b", 9).label(ZONE, "b").taint("t", TaintEffect::NoSchedule),
        ]
    };
    let pods = |spread| pod("a", 1).spreads(spread).times(5);
    let outcome = check(nodes(), pods(spread("a", ZONE, 2)));
    assert_eq!(outcome.placed(), 2);
    assert!(outcome.reason().contains("1 exceeding the topology spread's skew over zone"));
    let honoring = Spread { honors_taints: true, ..spread("a", ZONE, 2) };
    assert_eq!(check(nodes(), pods(honoring.clone())).placed(), 5);
    assert_eq!(check(nodes(), pods(Spread { min_domains: 2, ..honoring })).placed(), 2);
}

#[test]
fn a_terminating_pod_counts_for_affinity_but_not_for_spread() {
    let old = || pod("a", 1).on("n0").terminating();
    let new = || pod("a", 1).only(HOST, &["n0"]);
    let all_nodes = Spread { honors_affinity: false, ..spread("a", HOST, 1) };
    assert_eq!(check(nodes(2, 4, 1), [old(), new().spreads(all_nodes)]).placed(), 1);
    assert_eq!(check(nodes(2, 4, 1), [old(), new().apart("a", HOST)]).placed(), 0);
}

#[test]
fn a_node_without_the_key_fails_affinity_and_spread_but_passes_anti_affinity() {
    let bare = || [node("n", 9)];
    assert_eq!(check(bare(), pod("a", 1).apart("a", ZONE).times(3)).placed(), 3);
    assert_eq!(check(bare(), [pod("a", 1).near("a", ZONE)]).placed(), 0);
    let both = pod("a", 1).spreads(spread("a", HOST, 1)).spreads(spread("a", ZONE, 1));
    assert!(check(bare(), [both]).reason().contains("1 without the topology spread label zone"));
}

#[test]
fn anti_affinity_binds_the_pods_that_it_names() {
    let outcome = check(nodes(2, 4, 1), [pod("old", 1).apart("new", ZONE).on("n0"), pod("new", 1)]);
    assert_eq!(
        outcome.reason(),
        "0/2 nodes are available: 2 barred by another pod's anti-affinity."
    );
    let outcome = check(nodes(2, 4, 1), [pod("a", 1).apart("b", HOST), pod("b", 1)]);
    assert_ne!(outcome.nodes_of("a"), outcome.nodes_of("b"));
    let elsewhere = pod("new", 1).namespace("other");
    assert_eq!(
        check(nodes(2, 4, 1), [pod("old", 1).apart("new", ZONE).on("n0"), elsewhere]).placed(),
        1
    );
}

#[test]
fn a_companion_must_match_all_terms() {
    let outcome = check(
        nodes(1, 9, 1),
        [pod("a", 1).on("n0"), pod("b", 1).on("n0"), pod("c", 1).near("a", HOST).near("b", HOST)],
    );
    assert_eq!(outcome.placed(), 0);
}

#[test]
fn groups_start_where_all_of_each_fits() {
    let zones = [
        node("a", 2).label(ZONE, "a"),
        node("b", 6).label(ZONE, "b"),
        node("c", 7).label(ZONE, "c"),
    ];
    let group = |name| pod(name, 1).near(name, ZONE).times(6);
    assert_eq!(check(zones, [group("x"), group("y")].concat()).placed(), 12);
}

#[test]
fn a_pod_follows_another_of_the_same_round_whatever_their_priorities() {
    for priority in [-1, 0, 1] {
        let pods = [pod("follower", 3).near("leader", HOST).priority(priority), pod("leader", 1)];
        assert_eq!(check([node("tight", 1), node("wide", 4)], pods).placed(), 2);
    }
}

#[test]
fn an_assumed_pod_fits_no_more_once_its_companion_has_left() {
    let scene = Scene::new(nodes(2, 1, 1), [pod("db", 1).on("n0"), pod("app", 1).near("db", ZONE)]);
    let mut cache = scene.cache();
    let placement @ Placement { pod, node, .. } =
        &planner::plan(&cache, &Policy::default(), 0).placements[0];
    cache.assume(placement);
    assert!(planner::still_fits(&cache, pod, node));
    cache.apply(Change::PodGone(scene.pods[0].uid.clone()));
    assert!(!planner::still_fits(&cache, pod, node));
}
