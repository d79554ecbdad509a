//! Resources, node rules, priority and age.

use model::{Obstacle, Resources, TaintEffect};

use crate::build::*;

#[test]
fn a_flexible_pod_leaves_a_node_to_the_pod_that_needs_it() {
    for needed in ["n0", "n1"] {
        let outcome = check(nodes(2, 4, 1), [pod("any", 4), pod("picky", 4).only(HOST, &[needed])]);
        assert_eq!((outcome.placed(), by_flow(&outcome.plan)), (2, 2));
    }
}

#[test]
fn the_flow_shifts_a_whole_chain_of_pods() {
    let link = |at: usize| pod("link", 1).only(HOST, &[format!("n{at}"), format!("n{}", at + 1)]);
    for end in ["n0", "n40"] {
        let outcome =
            check(nodes(41, 1, 1), (0..40).map(link).chain([pod("end", 1).only(HOST, &[end])]));
        assert_eq!(
            (outcome.placed(), by_flow(&outcome.plan), outcome.plan.work.solves),
            (41, 41, 1)
        );
    }
}

#[test]
fn sizes_that_fit_only_by_count_are_not_overcommitted() {
    let outcome = check([node("n", 10)], [pod("a", 6), pod("b", 3), pod("c", 3)]);
    assert_eq!(outcome.placed(), 2);
}

#[test]
fn prices_steer_by_the_resources_that_do_not_flow() {
    let machine = |name: &str, cpu, memory| node(name, cpu).has("memory", memory).has(GPU, 8);
    let machines = (0..10)
        .flat_map(|at| [machine(&format!("c{at}"), 80, 20), machine(&format!("m{at}"), 20, 80)]);
    let job = |name, cpu, memory| pod(name, cpu).asks("memory", memory).asks(GPU, 1).times(80);
    let outcome = check(machines, [job("cpu", 9, 2), job("memory", 2, 9)].concat());
    assert_eq!((outcome.placed(), by_flow(&outcome.plan)), (160, 160));
}

#[test]
fn room_left_in_pieces_is_put_together() {
    let outcome = check(
        [node("a", 10), node("b", 8)],
        [pod("six", 6).times(1), pod("four", 4).times(3)].concat(),
    );
    assert_eq!(outcome.placed(), 4);
}

#[test]
fn pods_are_packed_and_kept_off_devices_that_they_would_idle() {
    let nodes = [node("big", 64), node("gpu", 4).has(GPU, 1), node("used", 64)];
    let outcome =
        check(nodes, [pod("old", 8).on("used").times(1), pod("new", 1).times(3)].concat());
    assert_eq!(outcome.nodes_of("new"), ["used"; 3]);
}

#[test]
fn a_pod_without_devices_leaves_free_ones_half_of_their_cpus() {
    for (cpus, expected) in [(8, "used"), (20, "empty")] {
        let nodes = [node("empty", 64).has(GPU, 8), node("used", 64).has(GPU, 8)];
        let outcome = check(nodes, [pod("old", 20).on("used"), pod("new", cpus)]);
        assert_eq!(outcome.nodes_of("new"), [expected]);
    }
}

#[test]
fn a_higher_priority_goes_first_even_if_fewer_pods_then_run() {
    let outcome = check(
        [node("n", 4)],
        [pod("low", 1).times(4), pod("high", 4).priority(1).times(1)].concat(),
    );
    assert_eq!((outcome.nodes_of("high"), outcome.placed()), (vec!["n"], 1));
}

#[test]
fn a_higher_priority_moves_aside_when_that_costs_it_nothing() {
    for needed in ["n0", "n1"] {
        let pods = [pod("high", 4).priority(9), pod("low", 4).only(HOST, &[needed])];
        assert_eq!(check(nodes(2, 4, 1), pods).placed(), 2);
    }
}

#[test]
fn among_equals_the_older_go_first_across_pod_sets() {
    let pods = ["x", "y", "y", "x", "y", "x"].map(|namespace| pod("p", 1).namespace(namespace));
    let plan = check([node("n", 3)], pods).plan;
    let mut ages: Vec<_> = plan.placements.iter().map(|placement| placement.pod.created).collect();
    ages.sort();
    assert_eq!(ages, [0, 1, 2]);
}

#[test]
fn a_pod_fits_beside_an_overcommitted_resource_that_it_does_not_ask_for() {
    let outcome = check([node("n", 4)], [pod("old", 1).asks(GPU, 2).on("n"), pod("new", 1)]);
    assert_eq!(outcome.placed(), 1);
}

#[test]
fn extreme_amounts_neither_overflow_nor_stop_other_pods() {
    let nodes = [node("vast", Resources::MOST).has("pods", Resources::MOST), node("full", 1)];
    let running = pod("old", u64::MAX).on("full").times(3);
    let pods = [
        pod("too-big", u64::MAX),
        pod("huge", Resources::MOST - 1),
        pod("tiny", 1),
        pod("none", 0),
    ];
    let outcome = check(nodes, running.into_iter().chain(pods));
    assert_eq!(outcome.placed(), 3);
}

#[test]
fn a_reason_counts_every_node_by_its_cause() {
    let mut cordoned = node("cordoned", 8);
    cordoned.0.unschedulable = true;
    let nodes = [
        node("small", 1).label("ok", "1"),
        node("taken", 2).label("ok", "1").has("pods", 1),
        node("tainted", 8).taint("gpu", TaintEffect::NoSchedule),
        node("unlabelled", 8),
        cordoned,
    ];
    assert_eq!(
        check(nodes, pod("p", 2).only("ok", &["1"]).times(2)).reason(),
        "0/5 nodes are available: 2 with insufficient cpu, 1 with too many pods, \
         1 not matching the pod's node affinity or selector, 1 with the untolerated taint gpu, \
         1 marked unschedulable."
    );
    assert_eq!(
        check([node("n", 1)], [pod("p", 1).asks(GPU, 1)]).reason(),
        "0/1 nodes are available: 1 with insufficient example.com/gpu."
    );
    assert_eq!(check([], [pod("p", 1)]).reason(), "The cluster has no nodes.");
}

#[test]
fn a_pod_with_an_obstacle_takes_no_room() {
    let gated = pod("gated", 1)
        .priority(1)
        .shape(|shape| shape.obstacle = Some(Obstacle::Gated(vec!["g".into()])));
    let outcome = check([node("n", 1)], [gated, pod("free", 1)]);
    assert_eq!(outcome.nodes_of("free"), ["n"]);
    assert_eq!(outcome.reason(), "The pod has scheduling gates: g.");
}

#[test]
fn many_pod_sets_on_nodes_that_all_differ_are_placed_through_a_bounded_network() {
    let nodes =
        (0..300).map(|at| node(&format!("n{at}"), 3000 + 7 * at).has("memory", 9000 - 11 * at));
    let pods = (0..1500).map(|at| pod("p", 100 + at * 37 % 997).asks("memory", 100 + at));
    let outcome = check(nodes, pods);
    assert_eq!(outcome.placed(), 1500);
    assert!(
        by_flow(&outcome.plan) > 1400 && outcome.plan.work.arcs < 60_000,
        "{:?}",
        outcome.plan.work
    );
}
