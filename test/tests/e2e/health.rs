//! Nodes that push back. Where pods are replaced, the test plays the Job controller, which would
//! otherwise wait ten seconds and more after each failure.

use serde_json::{Value, json};
use weir_test::api::{NODES, PODS};
use weir_test::kubelet::{Defect, HELD_FOR, Kubelet, RUNS_FOR};
use weir_test::objects::*;
use weir_test::{text, until};

use crate::rules::two_nodes;
use crate::scene::{Scene, is_bound, path, several, unscheduled};

pub fn broken_gpus(node: &str) -> Option<Defect> {
    Some(Defect { node: node.into(), resource: GPU, reason: "UnexpectedAdmissionError" })
}

#[tokio::test]
async fn two_schedulers() {
    let (mut scene, proxy) = Scene::proxied(["n1", "n2", "n3"].map(|name| node(name, 4))).await;
    let ours = |name| pod(name, 3).of_job("job");
    scene.create([ours("first")]).await;
    assert_eq!(scene.runs("first").await, "n1");
    // The other scheduler's pod lands on n2, and weir has not seen it yet.
    proxy.hold("schedulerName%21%3D");
    scene.create([pod("theirs", 3).foreign_on("n2"), ours("second")]).await;
    assert_eq!(scene.fate("second").await, "OutOfcpu on n2");
    scene.create([ours("replacement")]).await;
    assert_eq!(scene.runs("replacement").await, "n3");
    scene.weir().metric_becomes(r#"weir_rejections_total{fault="race"}"#, 1.0).await.unwrap();

    // The failed pod holds nothing, and the foreign one is counted.
    proxy.release();
    scene.create([pod("small", 1).selects(HOSTNAME, "n2")]).await;
    scene.runs("small").await;
    scene.create([pod("forced", 3).foreign_on("n1")]).await;
    scene.weir().metric_reaches(r#"weir_rejections_total{fault="predicted"}"#, 1.0).await.unwrap();
    assert!(scene.weir().api("history/n1").await.is_err());
    assert_eq!(scene.kubelet.take_complaints(), ["second: OutOfcpu", "forced: OutOfcpu"]);
    scene.verify().await;
}

#[tokio::test]
async fn slow_release() {
    let scene = Scene::start([node("n1", 6)]).await;
    let worker = |at: usize| {
        pod(&format!("p{at}"), 2).label("app", "job").of_job("job").annotation(RUNS_FOR, 1)
    };
    scene.create((0..3).map(|at| worker(at).annotation(HELD_FOR, 3))).await;
    until("three binds", async || (scene.count("job", is_bound).await == 3).then_some(()))
        .await
        .unwrap();
    scene.create((3..9).map(worker)).await;
    let (mut lost, query) = (0, "/api/v1/pods?fieldSelector=status.phase=Succeeded");
    let all_done = async || {
        for complaint in scene.kubelet.take_complaints() {
            assert!(complaint.ends_with("OutOfcpu"));
            scene.create([worker(9 + lost)]).await;
            lost += 1;
        }
        (scene.api.list(query).await.ok()?.len() == 9).then_some(())
    };
    until("nine pods to succeed", all_done).await.unwrap();
    // Without the pause, all six waiting pods would be lost, and their replacements after them.
    assert!((1..=4).contains(&lost), "{lost} pods lost");
    scene.verify().await;
}

#[tokio::test]
async fn black_hole() {
    let mut scene =
        Scene::start(["n1", "n2", "n3"].map(|name| node(name, 32).offers(GPU, 8))).await;
    scene.kubelet.set_defect(broken_gpus("n1"));
    let (mut running, mut names) = (0, (0..).map(|at| format!("p{at}")));
    while running < 12 {
        let name = names.next().unwrap();
        scene.create([pod(&name, 1).asks(GPU, 1).of_job("job")]).await;
        running += usize::from(scene.fate(&name).await.starts_with("Running"));
    }
    assert!((1..=2).contains(&scene.kubelet.take_complaints().len()));
    let event = scene.event("n1", "NodeAvoided").await;
    assert!(
        text(&event["note"]).starts_with("Node n1 is avoided for pods that request nvidia.com/gpu")
    );
    scene.weir().metric_becomes("weir_avoided_nodes", 1.0).await.unwrap();

    // A broken GPU does not stop other pods.
    scene.create([pod("cpu", 1).selects(HOSTNAME, "n1")]).await;
    scene.runs("cpu").await;
    scene.kubelet.set_defect(None);
    scene
        .create(
            ["a", "b", "c"].map(|name| {
                pod(name, 1).label("app", "later").asks(GPU, 1).selects(HOSTNAME, "n1")
            }),
        )
        .await;
    scene.app_reaches("later", "Running", 3).await;
    let episode = scene
        .episode("n1", json!({"cause": "UnexpectedAdmissionError", "type": "recovered"}))
        .await;
    assert!(["detected", "started", "remediated"].iter().all(|time| episode[time].is_string()));
    scene.event("n1", "NodeRecovered").await;
    assert_eq!(scene.api.get(&format!("{NODES}/n1")).await.unwrap()["spec"], json!({}));
    scene.verify().await;
}

#[tokio::test]
async fn a_node_with_a_lease_gets_one_pod_until_its_kubelet_answers() {
    let mut scene = Scene::without_weir([node("n1", 8), node("n2", 64)]).await;
    scene.kubelet = Kubelet::start_for(&scene.api, |node| node == "n2").await.unwrap();
    scene.create(several(8, pod("train", 1).of_job("job"))).await;
    scene.start_weir(None, &[]);
    let waits =
        |pod: &Value| unscheduled(pod).is_some_and(|one| one["reason"] == "WaitingForKubelet");
    until("seven pods to wait", async || (scene.count("train", waits).await == 7).then_some(()))
        .await
        .unwrap();

    let probe = scene.first_of("train", is_bound).await;
    let status = json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": "Pod was rejected: no"});
    scene.api.patch(&path(&format!("{probe}/status")), json!({"status": status})).await.unwrap();
    assert_eq!(scene.app_reaches("train", "Running", 7).await, ["n2"; 7]);
    scene.verify().await;
}

/// The node's fault bars it. The pod's fault does not, but the job goes elsewhere all the same.
#[tokio::test]
async fn binds_that_are_not_sent_yet_are_withdrawn() {
    for reason in ["UnexpectedAdmissionError", "TopologyAffinityError"] {
        let machines = [node("n1", 32).offers(GPU, 30), node("n2", 64).offers(GPU, 60)];
        let pods = (0..30).map(|at| pod(&format!("p{at}"), 1).asks(GPU, 1).of_job("job"));
        let mut scene = Scene::without_weir(machines.into_iter().chain(pods)).await;
        scene.kubelet.set_defect(Some(Defect { node: "n1".into(), resource: GPU, reason }));
        let proxy = weir_test::proxy::Proxy::start(&scene.control_plane).await.unwrap();
        // Without its Lease the node is not probed, so only the speed of the binds limits the loss.
        let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n1";
        scene.api.delete(lease).await.unwrap();
        // Slow replies keep the lane to n1 slow, however busy this machine is.
        proxy.hold("/binding");
        scene.start_weir(Some(&proxy), &[]);
        let in_phase = async |phase| {
            scene
                .api
                .list(&format!("{PODS}?fieldSelector=status.phase={phase}"))
                .await
                .unwrap()
                .len()
        };
        until("a pod to run", async || (in_phase("Running").await > 0).then_some(()))
            .await
            .unwrap();
        proxy.release();
        until("every pod's fate", async || (in_phase("Pending").await == 0).then_some(()))
            .await
            .unwrap();
        // All 30 were planned for n1. How many were sent in time depends on the clock.
        let lost = scene.kubelet.take_complaints().len();
        assert!((1..30).contains(&lost), "{lost} pods lost to {reason}");
        scene.verify().await;
    }
}

#[tokio::test]
async fn conditions_are_obeyed_without_their_taints() {
    let taint = "node.kubernetes.io/disk-pressure";
    let pressed = json!({"status": {"conditions": [{"type": "DiskPressure", "status": "True"}]}});
    let scene = Scene::start([node("n1", 8).with(pressed).taint(taint, "NoSchedule")]).await;
    scene
        .create([pod("plain", 1), pod("tolerant", 1).tolerates(taint), pod("best-effort", 0)])
        .await;
    scene.waits("tolerant", "1 under DiskPressure").await;
    scene.waits("plain", "untolerated taint").await;
    scene.api.patch(&format!("{NODES}/n1"), json!({"spec": {"taints": null}})).await.unwrap();
    scene.waits("plain", "1 under DiskPressure").await;

    scene.set_condition("n1", "MemoryPressure", "True").await;
    scene.set_condition("n1", "DiskPressure", "False").await;
    scene.runs("plain").await;
    scene.runs("tolerant").await;
    scene.waits("best-effort", "1 under MemoryPressure").await;
    scene.set_condition("n1", "Ready", "Unknown").await;
    scene.set_condition("n1", "MemoryPressure", "False").await;
    scene.waits("best-effort", "1 not ready").await;
    scene.set_condition("n1", "Ready", "True").await;
    scene.runs("best-effort").await;
    scene.episode("n1", json!({"cause": "NotReady", "type": "recovered"})).await;
    scene.verify().await;
}

#[tokio::test]
async fn an_annotated_eviction_names_the_offender_and_moves_its_replacement() {
    let [tight, wide] = two_nodes();
    let evicted = |name: &str, pod: &str, uid: &serde_json::Value| {
        let fields = json!({
            "involvedObject": {"kind": "Pod", "namespace": "default", "name": pod, "uid": uid},
            "reason": "Evicted",
            "type": "Warning",
            "message": "The node was low on resource: memory. ",
            "source": {"component": "kubelet", "host": "tight"},
        });
        object("v1", "Event", name).with(fields).annotation("starved_resource", "memory")
    };
    let old = evicted("from-before", "long-gone", &json!("1"));
    let mut scene = Scene::start([tight.offers("memory", "8Gi"), wide, old]).await;
    let worker = |name, job| pod(name, 1).asks("memory", "1Gi").of_job(job);
    scene.create([worker("hog", "train")]).await;
    assert_eq!(scene.runs("hog").await, "tight");

    let status = json!({"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory. "});
    scene.api.patch(&path("hog/status"), json!({"status": status})).await.unwrap();
    let event = evicted("eviction", "hog", &scene.pod("hog").await["metadata"]["uid"]);
    scene
        .create([event
            .annotation("offending_containers", "main")
            .annotation("offending_containers_usage", "9437184Ki")])
        .await;

    let advice = scene.event("train", "RequestTooLow").await;
    let note = "The memory request is too low: a pod was evicted from node tight after container main used 9216Mi.";
    assert_eq!([&advice["regarding"]["kind"], &advice["note"]].map(text), ["Job", note]);
    let offenders = json!([{"namespace": "default", "pod": "hog", "container": "main", "usedBytes": 9_u64 << 30}]);
    scene
        .episode(
            "tight",
            json!({"starvedResource": "memory", "podsLost": 1, "offenders": offenders}),
        )
        .await;
    scene.create([worker("replacement", "train"), worker("other", "other")]).await;
    assert_eq!([scene.runs("replacement").await, scene.runs("other").await], ["wide", "tight"]);
    scene
        .weir()
        .metric_becomes(r#"weir_kubelet_evictions_total{resource="memory"}"#, 1.0)
        .await
        .unwrap();
    scene.verify().await;
}
