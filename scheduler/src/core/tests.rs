//! What a change must and must not set off: withdrawn binds, rounds, evictions and conditions.

use std::sync::Arc;
use std::time::Duration;

use model::{
    Change, Claim, ClaimState, DisruptionBudget, GangKey, Group, GroupKey, GroupKind, Membership,
    Minimum, Mount, Node, Pod, PodSelector, Policy, Queue, Quota, Requirement, Selector, Shape,
    Spread, StorageChange, StorageClass, Taint, TaintEffect, Term, Uid, Volume,
};

use super::Failure;
use super::harness::{GPU, Harness, node, pod, refusal, replicas, running};

fn cluster(nodes: impl IntoIterator<Item = Node>) -> Harness {
    Harness::new(Policy::default(), nodes)
}

fn shaped(mut pod: Pod, edit: impl FnOnce(&mut Shape)) -> Pod {
    edit(Arc::make_mut(&mut pod.shape));
    pod
}

fn selecting(key: &str, value: &str, pod: Pod) -> Pod {
    shaped(pod, |shape| shape.node_rules.selector = Selector(vec![Requirement::equals(key, value)]))
}

fn of_app(app: &str, pod: Pod) -> Pod {
    Pod { labels: [("app", app)].into_iter().collect(), ..pod }
}

fn term(app: &str, topology_key: &str) -> Term {
    let labels = Some(Selector(vec![Requirement::equals("app", app)]));
    let pods = PodSelector { labels, namespaces: vec!["default".into()], namespace_labels: None };
    Term { pods: Arc::new(pods), topology_key: topology_key.into() }
}

fn member(gang: GangKey, minimum: Minimum, pod: Pod) -> Pod {
    Pod { gang: Some(Arc::new(Membership { gang, minimum, ..Membership::default() })), ..pod }
}

fn gone(pod: &str) -> Change {
    Change::PodGone(Uid(pod.into()))
}

/// A gang of 96 with a hard zone spread needs every GPU, and half of it is bound. A pod of a higher
/// priority that may not preempt waits for a GPU. The bind of `unrelated` to `spare` is in flight.
fn half_bound_gang() -> Harness {
    let zones = ["a", "b", "c"].into_iter().cycle();
    let nodes = (0..12).zip(zones).map(|(at, zone)| node(&format!("n{at}"), 8, &[("zone", zone)]));
    let mut weir = cluster(nodes.chain([node("spare", 0, &[("zone", "a")])]));
    weir.delayed.insert("unrelated".into());
    weir.add([selecting(Node::HOSTNAME, "spare", pod("unrelated", 0))]);
    let spread = Spread {
        term: term("gang", "zone"),
        max_skew: 1,
        min_domains: 1,
        required: true,
        honors_affinity: true,
        honors_taints: false,
    };
    let worker = shaped(of_app("gang", pod("worker", 1)), |shape| shape.spreads.push(spread));
    weir.add(replicas(96, member(GangKey::default(), Minimum::Count(96), worker)));
    weir.add([Pod { priority: 10, never_preempts: true, ..pod("rival", 1) }]);
    (0..4).for_each(|_| weir.answer());
    assert_eq!((weir.bound("worker"), weir.placements), (48, 97));
    weir
}

#[test]
fn a_binding_gang_is_not_split_by_the_refusal_of_an_unrelated_bind() {
    let mut weir = half_bound_gang();
    weir.failing.insert("unrelated".into(), refusal(403));
    weir.delayed.clear();
    weir.run();
    assert_eq!((weir.bound("worker"), weir.placements), (96, 97));
}

#[test]
fn a_binding_gang_is_not_split_by_an_unrelated_label() {
    let mut weir = half_bound_gang();
    weir.apply([Change::Node(node("spare", 0, &[("zone", "a"), ("team", "x")]))]).run();
    assert_eq!((weir.bound("worker"), weir.placements), (96, 97));
}

#[test]
fn a_binding_gang_whose_binds_are_withdrawn_is_completed_before_a_higher_priority() {
    let mut weir = half_bound_gang();
    weir.apply([Change::Node(node("spare", 0, &[("zone", "b")]))]).run();
    assert_eq!((weir.bound("worker"), weir.node_of("rival")), (96, None));
}

#[test]
fn a_refused_bind_withdraws_the_binds_that_counted_on_its_pod() {
    let mut weir = cluster([node("n1", 8, &[])]);
    weir.failing.insert("leader".into(), refusal(403));
    weir.add([of_app("leader", pod("leader", 1))]);
    let affinity = term("leader", Node::HOSTNAME);
    weir.add([shaped(pod("follower", 1), |shape| shape.affinity.push(affinity)), pod("other", 1)]);
    weir.run();
    assert_eq!((weir.bound("follower"), weir.bound("other"), weir.placements), (0, 1, 3));
}

#[test]
fn a_label_that_nothing_selects_withdraws_no_bind() {
    let nodes = |labels| (0..43).map(move |at| node(&format!("n{at}"), 0, labels));
    let mut weir = cluster(nodes(&[]));
    weir.add(replicas(4000, pod("plain", 0)));
    for node in nodes(&[("team", "x")]) {
        weir.apply([Change::Node(node)]).answer();
    }
    assert_eq!((weir.run().bound("plain"), weir.placements), (4000, 4000));
}

#[test]
fn a_label_that_a_hard_rule_reads_withdraws_the_unsent_binds_under_that_rule() {
    let names = || (0..40).map(|at| format!("n{at}"));
    let mut weir = cluster(names().map(|name| node(&name, 0, &[("rack", &name)])));
    let apart = |shape: &mut Shape| shape.anti_affinity.push(term("web", "rack"));
    let sent =
        weir.add(replicas(40, shaped(of_app("web", pod("web", 0)), apart))).binds_in_flight();
    weir.apply(names().map(|name| Change::Node(node(&name, 0, &[("rack", "one")])))).run();
    assert!(sent < 40 && weir.bound("web") == sent, "{sent} sent, {} bound", weir.bound("web"));
}

/// The one GPU node is full, and a pod with a bound claim waits for it. Foreign pods run on a node
/// without GPUs. Returns how many rounds 50 changes then cause.
fn rounds_for(change: impl Fn(Pod) -> Change) -> usize {
    let mut weir = cluster([node("gpu", 8, &[]), node("cpu", 0, &[])]);
    let claim = Claim { state: ClaimState::Bound("pv".into()), ..Claim::default() };
    let pods = Some(Selector::default());
    let budget = DisruptionBudget {
        namespace: "other".into(),
        pods,
        allowed: 0,
        healthy: 0,
        ..Default::default()
    };
    weir.apply([
        Change::Storage("pv".into(), StorageChange::Volume(Some(Volume::default()))),
        Change::Storage("default/data".into(), StorageChange::Claim(Some(claim))),
        Change::Budget("other/budget".into(), Some(budget)),
    ]);
    let foreign = Pod { namespace: "other".into(), scheduler: None, ..running("web", 0, "cpu") };
    let mount = Mount::Claim { key: "default/data".into(), owner: None };
    let waiting = Pod { mounts: [mount].into(), ..pod("waiting", 8) };
    let waiting = shaped(waiting, |shape| shape.has_volumes = true);
    weir.add(replicas(50, foreign.clone()).chain([running("busy", 8, "gpu"), waiting]));
    let before = weir.run().rounds;
    replicas(50, foreign).for_each(|pod| _ = weir.apply([change(pod)]).run());
    let rounds = weir.rounds - before;
    assert_eq!(weir.apply([gone("busy")]).run().node_of("waiting"), Some("gpu"));
    rounds
}

#[test]
fn claims_in_another_namespace_start_no_round() {
    let claim = || StorageChange::Claim(Some(Claim::default()));
    assert_eq!(rounds_for(|pod| Change::Storage(format!("other/{}", pod.name).into(), claim())), 0);
}

#[test]
fn foreign_pods_that_turn_ready_under_a_budget_start_no_round() {
    assert_eq!(rounds_for(|pod| Change::Pod(Pod { is_ready: true, ..pod })), 0);
}

#[test]
fn pods_that_end_on_a_node_that_no_waiting_pod_could_use_start_no_round() {
    assert_eq!(rounds_for(|pod| Change::PodGone(pod.uid)), 0);
}

#[test]
fn a_victim_whose_bind_is_in_doubt_delays_only_its_own_preemption() {
    let mut weir = cluster([node("n1", 8, &[]), node("n2", 8, &[])]);
    weir.failing.insert("doubtful".into(), Failure::Unclear { words: "500".into() });
    weir.add([running("low", 8, "n2"), pod("doubtful", 8)]).run();
    let urgent = |name, node| selecting(Node::HOSTNAME, node, Pod { priority: 10, ..pod(name, 8) });
    weir.add([urgent("a", "n1"), urgent("b", "n2")]).run();
    assert_eq!(weir.deleted, ["low"]);
    assert_eq!((weir.node_of("a"), weir.node_of("b")), (None, Some("n2")));
    assert_eq!(weir.wait(Duration::from_secs(36)).node_of("a"), Some("n1"));
    assert_eq!(weir.deleted, ["low"]);
}

#[test]
fn the_room_that_a_moved_hold_leaves_is_used_at_once() {
    let mut weir = cluster([node("n1", 8, &[]), node("n2", 8, &[])]);
    let lasting = |seconds, pod| Pod { runtime: Some(seconds), ..pod };
    weir.add([lasting(100, running("short", 4, "n1")), lasting(200, running("long", 8, "n2"))]);
    weir.add([pod("large", 8)]).wait(Duration::from_secs(31));
    assert_eq!(weir.add([pod("small", 1)]).run().node_of("small"), None);
    weir.add([lasting(1000, Pod { priority: 10, ..pod("urgent", 1) })]).run();
    assert_eq!((weir.node_of("urgent"), weir.node_of("small")), (Some("n1"), Some("n1")));
}

#[test]
fn a_preemption_on_a_node_that_lost_a_gpu_evicts_for_the_deficit_too() {
    let mut weir = cluster([node("n1", 8, &[])]);
    weir.add(replicas(8, running("low", 1, "n1"))).apply([Change::Node(node("n1", 7, &[]))]);
    weir.add([Pod { priority: 10, ..pod("urgent", 1) }]).run();
    assert_eq!((weir.deleted.len(), weir.node_of("urgent")), (2, Some("n1")));
}

#[test]
fn a_fresh_read_of_a_group_with_a_lower_minimum_wakes_the_pods_that_wait_for_it() {
    // Only a gang that is about to bind reads its group, so this one has a second gang.
    let key = GroupKey { kind: GroupKind::Workload, namespace: "default".into(), name: "w".into() };
    let group = |generation, workers| Group {
        generation,
        path: "/w".into(),
        roles: [("server".into(), 1), ("worker".into(), workers)].into(),
        ..Group::default()
    };
    let pods = |name: &str| {
        let gang = GangKey { group: key.clone(), instance: name.into() };
        replicas(2, member(gang, Minimum::Of(name.into()), pod(name, 1)))
    };
    let mut weir = cluster([node("n1", 8, &[])]);
    weir.apply([Change::Group(key.clone(), Some(Box::new(group(1, 3))))]);
    assert_eq!(weir.add(pods("worker")).run().bound("worker"), 0);
    weir.groups.insert("/w".into(), group(2, 2));
    weir.add(pods("server")).run();
    assert_eq!((weir.bound("server"), weir.bound("worker")), (2, 2));
}

#[test]
fn a_pod_that_yields_to_a_waiting_pod_starts_once_that_is_deleted() {
    let quotas = vec![Quota { resource: GPU.into(), guarantee: 3, ..Quota::default() }];
    let queue = Queue { name: "default".into(), weight: 1.0, quotas, ..Queue::default() };
    let policy = Policy { queues: vec![queue], ..Policy::default() };
    let mut weir = Harness::new(policy, [node("n1", 4, &[])]);
    // `urgent` could evict `borrower`, but `guaranteed` would then evict `urgent`.
    let urgent = Pod { namespace: "other".into(), priority: 10, ..pod("urgent", 4) };
    weir.add([running("borrower", 4, "n1"), pod("guaranteed", 3), urgent]).run();
    assert_eq!((weir.deleted.len(), &*weir.conditions("urgent")[0].reason), (0, "OverQuota"));
    assert_eq!(weir.apply([gone("guaranteed")]).run().node_of("urgent"), Some("n1"));
}

#[test]
fn the_binds_of_a_round_are_sent_in_the_same_pass() {
    let mut weir = cluster([node("n1", 1, &[]), node("n2", 1, &[])]);
    weir.add(replicas(50, pod("job", 1)));
    assert_eq!((weir.rounds, weir.binds_in_flight()), (1, 2));
}

#[test]
fn only_the_binds_that_followed_a_flow_are_counted_as_such() {
    let mut weir = cluster((0..8).map(|at| node(&format!("n{at}"), 8, &[])));
    assert_eq!((weir.add([pod("alone", 1)]).run().bound("alone"), weir.flow_binds), (1, 0));
    weir.failing.insert("batch-0".into(), refusal(403));
    weir.add(replicas(40, pod("batch", 1))).run();
    assert_eq!((weir.bound("batch"), weir.flow_binds), (39, 39));
}

#[test]
fn a_pod_that_a_new_claim_moves_to_another_pod_set_gets_the_reason_of_that_set() {
    let mut weir = cluster([node("n1", 0, &[])]);
    let class =
        StorageClass { provisioner: Some("csi".into()), waits_for_consumer: true, nodes: None };
    let claim = |name| {
        let claim = Claim { state: ClaimState::Unbound, ..Claim::default() };
        Change::Storage(format!("default/{name}").into(), StorageChange::Claim(Some(claim)))
    };
    weir.apply([Change::Storage("".into(), StorageChange::Class(Some(class))), claim("early")]);
    weir.add(["early", "late"].map(|name| {
        let mounts = [Mount::Claim { key: format!("default/{name}").into(), owner: None }].into();
        shaped(Pod { mounts, ..pod(name, 1) }, |shape| shape.has_volumes = true)
    }));
    assert_eq!(weir.run().conditions("late")[0].reason, "WaitingForVolume");
    assert_eq!(weir.apply([claim("late")]).run().conditions("late")[0].reason, "Unschedulable");
}

#[test]
fn first_conditions_are_written_while_binds_stay_queued() {
    let mut weir = cluster([node("n1", 0, &[])]);
    weir.delayed.extend(replicas(100, pod("slow", 0)).map(|pod| pod.name));
    weir.add(replicas(100, pod("slow", 0)).chain([pod("large-a", 8)])).run();
    weir.add([pod("large-b", 9)]).wait(Duration::from_millis(100));
    assert_eq!((weir.bound("slow"), weir.conditions("large").len()), (0, 2));
}

/// Binds a pod and ends it, 20 times a second.
fn churn(weir: &mut Harness, seconds: u32) {
    for _ in 0..20 * seconds {
        assert_eq!(weir.add([pod("brief", 0)]).run().bound("brief"), 1);
        weir.apply([gone("brief")]).wait(Duration::from_millis(50));
    }
}

#[test]
fn first_conditions_and_new_reason_codes_are_written_at_once_under_churn() {
    let mut weir = cluster([node("n1", 0, &[])]);
    let gang = member(GangKey::default(), Minimum::Count(100), pod("worker", 1));
    for (pods, code) in [(0..99, "WaitingForGang"), (99..100, "Unschedulable")] {
        churn(&mut weir, 1);
        weir.add(replicas(pods.end, gang.clone()).skip(pods.start)).run();
        let has_code = weir.conditions("worker").into_iter().filter(|one| one.reason == code);
        assert_eq!(has_code.count(), pods.end);
    }
}

#[test]
fn first_conditions_are_written_while_every_pass_has_a_round() {
    let mut weir = cluster([node("n1", 1, &[])]);
    weir.add(replicas(20, pod("large", 8)));
    for brief in replicas(30, pod("brief", 0)) {
        weir.add([brief]).answer();
    }
    assert_eq!(weir.conditions("large").len(), 20);
}

#[test]
fn reworded_conditions_trickle_until_a_second_after_the_last_bind() {
    let mut weir = cluster([node("n1", 0, &[])]);
    weir.add(replicas(100, pod("waiting", 1)));
    churn(&mut weir, 1);
    let taint = Taint { key: "repair".into(), value: "".into(), effect: TaintEffect::NoSchedule };
    weir.apply([Change::Node(Node { taints: vec![taint], ..node("n2", 8, &[]) })]);
    churn(&mut weir, 2);
    // The reasons are counted anew within a second, and then ten conditions a second are written.
    assert!((109..=121).contains(&weir.conditions_written), "{}", weir.conditions_written);
    weir.wait(Duration::from_millis(1100));
    assert!(weir.conditions("waiting").iter().all(|one| one.message.contains("repair")));
    assert_eq!(weir.conditions_written, 200);
}

#[test]
fn a_preempted_pod_of_another_scheduler_is_charged_to_no_account() {
    let mut policy = Policy::default();
    policy.preemption.foreign_pods = true;
    let mut weir = Harness::new(policy, [node("n1", 8, &[])]);
    let foreign = Pod { namespace: "other".into(), scheduler: None, ..running("web", 8, "n1") };
    weir.add([foreign, Pod { priority: 10, ..pod("urgent", 8) }]).run();
    assert_eq!(weir.deleted, ["web"]);
    let now = weir.now();
    let used = weir.core.take_usage(now);
    let namespaces =
        used.days.values().flat_map(|day| day.keys()).map(|account| &account.namespace);
    assert_eq!(Vec::from_iter(namespaces), ["default"]);
}
