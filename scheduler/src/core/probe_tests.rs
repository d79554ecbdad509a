//! Tests of probe pods on unproven nodes. The tests play the kubelets.

use std::sync::Arc;
use std::time::Duration;

use model::{
    Change, Failure, GangKey, GroupKey, GroupKind, Membership, Minimum, Node, Owner, Pod, Policy,
    Pressure, Uid,
};

use super::Input;
use super::binder::probes::PATIENCE;
use super::harness::{Harness, node, pod, replicas};

/// Nodes with a Lease and so many GPUs, named `n0`, `n1` and so on. Packing favours the smallest.
fn cluster(gpus: &[u64]) -> Harness {
    let nodes = Vec::from_iter(
        gpus.iter().enumerate().map(|(at, &gpus)| node(&format!("n{at}"), gpus, &[])),
    );
    let mut weir = Harness::new(Policy::default(), nodes.clone());
    weir.apply(nodes.into_iter().map(|node| Change::NodeLease(node.name, true)));
    weir
}

fn job(name: &str, pods: usize, gpus: u64) -> impl Iterator<Item = Pod> + use<> {
    let owner = Some(Arc::new(Owner { uid: Uid(name.into()), ..Owner::default() }));
    replicas(pods, Pod { owner, ..pod(name, gpus) })
}

fn gang(name: &str, pods: usize, minimum: u32) -> impl Iterator<Item = Pod> + use<> {
    let group = GroupKey { kind: GroupKind::Label, namespace: "default".into(), name: name.into() };
    let membership = Membership {
        gang: GangKey::of(group),
        minimum: Minimum::Count(minimum),
        ..Membership::default()
    };
    replicas(pods, Pod { gang: Some(Arc::new(membership)), ..pod(name, 1) })
}

fn unanswered(weir: &Harness, node: &str) -> Vec<Pod> {
    let mut pods = weir.pods("");
    pods.retain(|pod| pod.node.as_deref() == Some(node) && !pod.admitted);
    pods
}

/// Admits the pods that are bound to a node and unanswered, and returns how many there were.
fn admit(weir: &mut Harness, node: &str) -> usize {
    let pods = unanswered(weir.run(), node);
    weir.add(pods.iter().map(|pod| Pod { admitted: true, ..pod.clone() })).run();
    pods.len()
}

fn reject(weir: &mut Harness, node: &str, reason: &str) -> usize {
    let pods = unanswered(weir.run(), node);
    let failure = |pod: &Pod| Failure {
        uid: pod.uid.clone(),
        node: node.into(),
        reason: reason.into(),
        message: "Pod was rejected: no".into(),
        starvation: None,
    };
    weir.apply(pods.iter().map(failure).map(Change::PodFailed)).run();
    pods.len()
}

/// How many of three new pods `n0` gets before it has answered. It then admits all.
fn first_wave(weir: &mut Harness, name: &str, gpus: u64) -> usize {
    let first = admit(weir.add(job(name, 3, gpus)), "n0");
    assert_eq!(first + admit(weir, "n0"), 3);
    first
}

#[test]
fn a_node_proves_itself_when_new_for_each_device_after_a_reboot_after_trouble_and_after_a_while() {
    let (mut weir, n0) = (cluster(&[99]), node("n0", 99, &[]));
    assert_eq!([first_wave(&mut weir, "a", 0), first_wave(&mut weir, "b", 0)], [1, 3]);
    assert_eq!([first_wave(&mut weir, "c", 1), first_wave(&mut weir, "d", 1)], [1, 3]);

    let rebooted = Node { boot_id: "2".into(), ..n0 };
    weir.apply([Change::Node(rebooted.clone())]);
    assert_eq!([first_wave(&mut weir, "e", 1), first_wave(&mut weir, "f", 0)], [1, 3]);

    weir.apply([Change::Node(Node { pressures: vec![Pressure::Disk], ..rebooted.clone() })]);
    weir.apply([Change::Node(rebooted)]);
    assert_eq!(first_wave(&mut weir, "g", 1), 1);
    assert_eq!(first_wave(weir.wait(Duration::from_secs(500)), "h", 1), 3);
    assert_eq!(first_wave(weir.wait(Duration::from_secs(700)), "i", 1), 1);
    assert_eq!((weir.conditions_written, weir.core.binder().size()), (0, 0));
}

#[test]
fn running_pods_are_proof_after_a_restart_and_a_node_without_a_lease_needs_none() {
    let mut weir = cluster(&[99]);
    first_wave(&mut weir, "a", 0);
    let now = weir.restart([Change::NodeLease("n0".into(), true)]).now();
    weir.core.handle(Input::NodeHistory([].into()), now);
    assert_eq!([first_wave(&mut weir, "b", 0), first_wave(&mut weir, "c", 1)], [3, 1]);

    weir.wait(Duration::from_secs(700)).apply([Change::NodeLease("n0".into(), false)]);
    assert_eq!(first_wave(&mut weir, "d", 1), 3);
}

#[test]
fn a_job_loses_at_most_two_pods_to_a_node_that_rejects_everything_however_slowly() {
    for (reason, loss) in [("UnexpectedAdmissionError", 1), ("TopologyAffinityError", 2)] {
        let mut weir = cluster(&[8, 16]);
        weir.add(job("train", 8, 1));
        let lost: usize =
            (0..3).map(|_| reject(weir.wait(Duration::from_secs(4)), "n0", reason)).sum();
        assert_eq!((lost, admit(&mut weir, "n1") + admit(&mut weir, "n1")), (loss, 8 - loss));
    }
}

#[test]
fn a_silent_kubelet_holds_pods_up_for_a_bounded_time_and_they_say_so() {
    let mut weir = cluster(&[8]);
    weir.add(job("train", 4, 1)).wait(PATIENCE / 2);
    let reasons = Vec::from_iter(weir.conditions("train").iter().map(|one| one.reason.to_string()));
    assert_eq!((weir.bound("train"), reasons), (1, vec!["WaitingForKubelet".into(); 3]));

    // The next probe pod does not start the others' wait anew.
    let probe = unanswered(&weir, "n0").remove(0);
    assert_eq!(weir.apply([Change::PodGone(probe.uid)]).run().bound("train"), 1);
    assert_eq!(weir.wait(PATIENCE / 2).bound("train"), 3);
    assert_eq!(weir.wait(PATIENCE / 2).add(job("later", 2, 1)).run().bound("later"), 2);
    assert_eq!(weir.conditions_written, 3);
}

#[test]
fn a_gang_binds_whole_and_prefers_proven_nodes() {
    let mut weir = cluster(&[8]);
    assert_eq!(admit(weir.add(gang("whole", 4, 4)), "n0"), 4);
    let mut weir = cluster(&[8]);
    assert_eq!(admit(weir.add(gang("elastic", 4, 1)), "n0"), 1);

    // The gang is planned alone, and then among enough other pods that the flow plans it.
    for others in [0, 60] {
        let mut weir = cluster(&[4, 16]);
        admit(weir.add([pod("large", 5)]), "n1");
        weir.add(gang("picky", 4, 4).chain(job("other", others, 0))).run();
        assert!(weir.pods("picky").iter().all(|pod| pod.node.as_deref() == Some("n1")), "{others}");
        weir.add(gang("rest", 11, 11)).run();
        assert_eq!(weir.bound("rest"), 11);
    }
}
