//! Holds, backfill, moves and runtime limits.

use std::time::Duration;

use serde_json::json;
use weir_test::api::NODES;
use weir_test::kubelet::RUNS_FOR;
use weir_test::objects::*;
use weir_test::{items, text, until, until_within};

use crate::answers::{ask, explains};
use crate::gangs::gang;
use crate::scene::{Scene, is_bound, several};

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

fn gpu_node(at: usize) -> Object {
    node(&format!("n{at:02}"), 64).offers(GPU, 8)
}

fn gpu_pod(name: &str, gpus: usize) -> Object {
    pod(name, 1).asks(GPU, gpus)
}

/// A Job whose pods each need a whole node, and start together.
fn whole_nodes(name: &str, count: usize) -> Object {
    workload("Job", count, gpu_pod(name, 8).annotation("weir/gang-minimum", "all"))
}

#[tokio::test]
async fn big_gang() {
    let nodes = (0..4).map(|at| node(&format!("n{at}"), 4));
    let (scene, _proxy) = Scene::configured("holds: {after: 2s}", nodes).await;
    let small = |at: usize| {
        pod(&format!("small-{at}"), 1)
            .label("app", "small")
            .annotation(RUNS_FOR, 2.0 + (at % 7) as f64 / 4.0)
    };
    scene.create((0..24).map(small)).await;
    scene.runs("small-15").await;
    scene.create(gang("gang", 4, 4)).await;
    let mut created = 24;
    let starts = async || {
        // There are always small pods waiting.
        for _ in scene.count("small", |pod| !is_bound(pod)).await..8 {
            scene.create([small(created)]).await;
            created += 1;
        }
        (scene.count("gang", is_bound).await == 4).then_some(())
    };
    until("the gang to start", starts).await.unwrap();
    let tells_of_hold = async || {
        let events = scene.events("gang-0").await;
        events.iter().any(|event| text(&event["note"]).contains("Room is held")).then_some(())
    };
    until("the event of the hold", tells_of_hold).await.unwrap();
    scene.verify().await;
}

#[tokio::test]
async fn a_hold_survives_a_restart_and_short_work_backfills() {
    let lasts = |pod: Object, seconds: u32| pod.spec(json!({"activeDeadlineSeconds": seconds}));
    let running = [
        lasts(pod("soon", 2), 3600).selects(HOSTNAME, "n1"),
        lasts(pod("late", 2), 9000).selects(HOSTNAME, "n2"),
    ];
    let config = "holds: {after: 0s}";
    let (mut scene, proxy) =
        Scene::configured(config, [node("n1", 4), node("n2", 4)].into_iter().chain(running)).await;
    scene.runs("soon").await;
    scene.runs("late").await;
    scene.create([pod("big", 4)]).await;
    let held = scene.waits("big", "and it should start by").await;
    assert_eq!(held["reason"], "Unschedulable");
    let saved = async || {
        scene
            .api
            .get("/api/v1/namespaces/weir-system/configmaps/weir-memory")
            .await
            .ok()
            .filter(|map| map["data"].to_string().contains("n1"))
    };
    until("the hold to be saved", saved).await.unwrap();

    let flag = scene.configure(config);
    scene.start_weir(Some(&proxy), &[&flag]);
    let there = |name| pod(name, 1).selects(HOSTNAME, "n1");
    scene
        .create([
            there("unknown"),
            there("long").annotation("weir/runtime", "2h"),
            there("short").annotation("weir/runtime", "30m"),
        ])
        .await;
    scene.runs("short").await;
    for name in ["unknown", "long"] {
        scene.waits(name, "held for a job ahead in line").await;
    }
    assert_eq!(scene.waits("big", "").await["message"], held["message"]);
    scene.delete("short").await;
    scene.delete("soon").await;
    assert_eq!(scene.runs("big").await, "n1");
    scene.verify().await;
}

#[tokio::test]
async fn hold_on_long_job() {
    let mut scene = Scene::start((0..24).map(gpu_node)).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    scene.create([whole_nodes("train", 18)]).await;
    let training = scene.app_reaches("train", "Running", 18).await;
    // Pods of three runtimes never leave a node together, and more of them always wait.
    let sweep = |seconds: f64| {
        let pod = gpu_pod(&format!("sweep{}", seconds as u32), 2).annotation(RUNS_FOR, seconds);
        workload("Job", 16, pod.label("kind", "sweep")).spec(json!({"completions": 10_000}))
    };
    scene.create([2.3, 3.1, 4.7].map(sweep)).await;
    let weir = &*scene.weir();
    weir.metric_reaches(r#"weir_binds_total{outcome="bound"}"#, 18.0 + 48.0).await.unwrap();

    scene.create([whole_nodes("pair", 2)]).await;
    let starts = async || {
        let holds = scene.weir().api("holds").await.ok()?;
        let mut held = items(&holds["items"]).iter().flat_map(|hold| items(&hold["nodes"]));
        assert!(held.all(|node| !training.iter().any(|name| node == name)), "{holds}");
        (scene.count("pair", is_bound).await == 2).then_some(())
    };
    until_within(Duration::from_secs(180), "the pair to start", starts).await.unwrap();
    scene.verify().await;
}

#[tokio::test]
async fn gang_waits_for_itself() {
    let nodes = (0..6).map(|at| gpu_node(at).label("rack", "a"));
    let (mut scene, _proxy) = Scene::configured("holds: {after: 0s}", nodes).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let in_one_rack =
        json!({"template": {"metadata": {"annotations": {REQUIRED_TOPOLOGY: "rack"}}}});
    scene.create([whole_nodes("train", 6).spec(in_one_rack)]).await;
    scene.app_reaches("train", "Running", 6).await;

    scene
        .api
        .patch(&format!("{NODES}/n00"), json!({"spec": {"unschedulable": true}}))
        .await
        .unwrap();
    scene.delete(&scene.first_of("train", |pod| pod["spec"]["nodeName"] == "n00").await).await;
    let replacement = scene.first_of("train", |pod| !is_bound(pod)).await;
    let said = scene.waits(&replacement, "cannot fit these nodes").await;
    assert!(!text(&said["message"]).contains("Room is held"), "{said}");
    let admin = &scene.control_plane.kubeconfig();
    explains(admin, "job/train", "/forecast/neverFits", json!(true)).await;
    assert_eq!(scene.weir().api("holds").await.unwrap()["total"], 0);
    scene.verify().await;
}

#[tokio::test]
async fn overrun() {
    let (scene, _proxy) = Scene::configured("holds: {after: 0s}", (0..2).map(gpu_node)).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let stating = |name, gpus, runtime| gpu_pod(name, gpus).annotation("weir/runtime", runtime);
    scene
        .create([stating("soon", 6, "1h").selects(HOSTNAME, "n00"), stating("late", 8, "2h")])
        .await;
    scene.runs("soon").await;
    scene.runs("late").await;
    scene.create([workload("Job", 1, gpu_pod("big", 8))]).await;
    scene.waits(&scene.first_of("big", |_| true).await, "Room is held").await;

    scene.create([workload("Job", 6, stating("liar", 2, "1s"))]).await;
    let liar = scene.first_of("liar", is_bound).await;
    scene.event(&liar, "RuntimeOverrun").await;
    explains(&scene.control_plane.kubeconfig(), "job/big", "/overruns/0/pod", json!(liar)).await;

    // The rest of its Job may not backfill any more, so the hold loses nothing else.
    scene.delete(&liar).await;
    scene.delete("soon").await;
    assert_eq!(scene.app_reaches("big", "Running", 1).await, ["n00"]);
    scene.verify().await;
}

/// A cluster of one node with 4 CPUs, and a Volcano group that asks for all of those.
async fn with_group(members: usize) -> Scene {
    let mut scene = Scene::without_weir([node("n1", 4)]).await;
    scene.api.install(crd(VOLCANO, "PodGroup")).await.unwrap();
    let spec = json!({"minMember": members, "minResources": {"cpu": 4}});
    scene.create([object(VOLCANO, "PodGroup", "group").spec(spec)]).await;
    scene.start_weir(None, &[]).ready().await.unwrap();
    scene
}

fn members(count: usize) -> Object {
    workload("Job", count, pod("member", 1).annotation("scheduling.k8s.io/group-name", "group"))
}

#[tokio::test]
async fn suspended_group() {
    let scene = with_group(2).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    scene.create([pod("blocker", 4)]).await;
    scene.runs("blocker").await;
    scene.create([members(2)]).await;
    scene.waits(&scene.first_of("member", |_| true).await, "Gang group").await;
    scene.api.patch(&format!("{JOBS}/member"), json!({"spec": {"suspend": true}})).await.unwrap();
    scene.app_reaches("member", "Pending", 0).await;

    scene.delete("blocker").await;
    scene.create([pod("other", 4)]).await;
    scene.runs("other").await;
    scene.verify().await;
}

#[tokio::test]
async fn surplus() {
    let scene = with_group(1).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    scene.create([members(1)]).await;
    scene.app_reaches("member", "Running", 1).await;
    scene
        .create([
            pod("unknown", 1),
            workload("Job", 1, pod("short", 1).annotation("weir/runtime", "5s")),
        ])
        .await;
    scene.app_reaches("short", "Running", 1).await;
    scene.waits("unknown", "held for a job ahead in line").await;
    scene.verify().await;
}

#[tokio::test]
async fn a_whole_node_job_starts_by_moves() {
    let mut scene = Scene::start((0..2).map(gpu_node)).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    scene
        .create([
            gpu_pod("fixed", 4).selects(HOSTNAME, "n01"),
            gpu_pod("brief", 4).selects(HOSTNAME, "n01"),
        ])
        .await;
    scene.runs("brief").await;
    let ignores = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
    let sweep = workload("Job", 2, gpu_pod("sweep", 2).annotation("weir/restartable", "true"));
    scene
        .create([sweep.spec(json!({"backoffLimit": 0, "podFailurePolicy": {"rules": [ignores]}}))])
        .await;
    assert_eq!(scene.app_reaches("sweep", "Running", 2).await, ["n00"; 2]);
    let moved = scene.first_of("sweep", is_bound).await;
    scene.delete("brief").await;

    let manifest = scene.control_plane.file("big.json");
    std::fs::write(&manifest, whole_nodes("big", 1).0.to_string()).unwrap();
    let plan = ask(
        &scene.control_plane.kubeconfig(),
        &["plan", "--live", "-f", manifest.to_str().unwrap()],
    )
    .await;
    assert_eq!(items(&plan["moves"]).len(), 2, "{plan}");

    scene.create([whole_nodes("big", 1)]).await;
    assert_eq!(scene.app_reaches("big", "Running", 1).await, ["n00"]);
    scene.create([gpu_pod("intruder", 1)]).await;
    assert_eq!(scene.app_reaches("sweep", "Running", 2).await, ["n01"; 2]);
    assert!(text(&scene.event(&moved, "Moved").await["note"]).contains("n01"));
    scene.weir().metric_becomes(r#"weir_preemptions_total{cause="move"}"#, 1.0).await.unwrap();
    scene.verify().await;
}

#[tokio::test]
async fn a_queues_limit_ends_a_pod_after_a_warning() {
    let (scene, _proxy) =
        Scene::configured("queues: [{name: short, maxRuntime: 2s}]", [node("n1", 2)]).await;
    scene
        .create([
            pod("free", 1).annotation("weir/runtime", "1s"),
            pod("limited", 1).label("weir/queue", "short"),
            pod("next", 1),
        ])
        .await;
    scene.event("limited", "RuntimeLimitNear").await;
    scene.event("limited", "RuntimeLimitReached").await;
    scene.runs("next").await;
    scene.runs("free").await;
    scene.verify().await;
}

#[tokio::test]
async fn learned_runtimes_survive_a_restart_and_give_every_waiting_pod_a_forecast() {
    let mut scene = Scene::start([node("n1", 1)]).await;
    scene.create([pod("nightly-1", 1).of_job("nightly-1").annotation(RUNS_FOR, 2)]).await;
    scene.runs("nightly-1").await;
    scene.create([pod("blocker", 1)]).await;
    scene.runs("blocker").await;
    scene.weir().process.signal("TERM").unwrap();
    until("weir to end", async || scene.weir().process.exit_status()).await.unwrap();
    let memory = async |scene: &Scene| {
        let map =
            scene.api.get("/api/v1/namespaces/weir-system/configmaps/weir-memory").await.unwrap();
        serde_json::from_str::<serde_json::Value>(text(&map["data"]["memory.json"])).unwrap()
    };
    let learned = memory(&scene).await["runtimes"].clone();
    assert!(learned.to_string().contains("seconds"), "{learned}");

    scene.start_weir(None, &[]).ready().await.unwrap();
    scene.create(several(3, pod("waiting", 1))).await;
    let weir = &*scene.weir();
    let are_told = async || {
        let waiting = weir.api("waiting").await.ok()?;
        let told = items(&waiting["items"]).iter().filter(|row| row["forecast"]["likely"].is_i64());
        (told.count() == 3).then_some(())
    };
    until("three forecasts", are_told).await.unwrap();
    scene.weir().process.signal("TERM").unwrap();
    until("weir to end", async || scene.weir().process.exit_status()).await.unwrap();
    assert_eq!(memory(&scene).await["runtimes"], learned);
    scene.verify().await;
}
