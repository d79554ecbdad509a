//! Queues, the config file, and preemption.

use serde_json::{Value, json};
use weir_test::api::{PODS, pod_path};
use weir_test::kubelet::LINGERS;
use weir_test::objects::*;
use weir_test::{items, text, until};

use crate::scene::{Scene, is_bound, is_terminating, path, several};

fn classes() -> [Object; 2] {
    [("mid", 5), ("top", 9)].map(|(name, value)| {
        object("scheduling.k8s.io/v1", "PriorityClass", name).with(json!({"value": value}))
    })
}

fn ranked(pod: Object, class: &str) -> Object {
    pod.spec(json!({"priorityClassName": class}))
}

async fn victims(scene: &Scene) -> Vec<Value> {
    scene.api.list(PODS).await.unwrap().into_iter().filter(is_terminating).collect()
}

async fn victims_become(scene: &Scene, count: usize) -> Vec<Value> {
    let are_there = async || Some(victims(scene).await).filter(|victims| victims.len() >= count);
    until(&format!("{count} victims"), are_there).await.unwrap();
    scene.barrier().await;
    let victims = victims(scene).await;
    assert_eq!(victims.len(), count);
    victims
}

async fn stop(scene: &Scene, victims: &[Value]) {
    for victim in victims {
        scene.api.delete_now(&pod_path(victim)).await.unwrap();
    }
}

#[tokio::test]
async fn queue_cap() {
    let machine = node("n1", 32).offers(GPU, 8).offers("ephemeral-storage", "100Gi");
    let (scene, _proxy) =
        Scene::configured("queues: [{name: default, cap: {nvidia.com/gpu: 3}}]", [machine]).await;
    scene.create(several(2, pod("gpu", 1).asks(GPU, 2))).await;
    scene.create(several(2, pod("disk", 1).asks("ephemeral-storage", "60Gi"))).await;
    scene.waits("gpu-1", "capped at 3 nvidia.com/gpu").await;
    scene.waits("disk-1", "insufficient ephemeral-storage").await;
    scene.runs("gpu-0").await;
    scene.runs("disk-0").await;
    scene.verify().await;
}

#[tokio::test]
async fn why_waiting() {
    let (mut scene, _proxy) =
        Scene::configured("queues: [{name: small, cap: {cpu: 1}}]", [node("n1", 4), node("n2", 4)])
            .await;
    scene.create([pod("capped", 2).label("weir/queue", "small")]).await;
    assert_eq!(
        scene.waits("capped", "Queue small is capped at 1 cpu").await["reason"],
        "OverQuota"
    );
    let annotations =
        json!({"weir/cause": "QueueCap", "weir/queue": "small", "weir/starved-resource": "cpu"});
    assert_eq!(
        scene.event("capped", "FailedScheduling").await["metadata"]["annotations"],
        annotations
    );

    scene.create(several(3, pod("gang", 4).gang("gang", 3))).await;
    for name in ["gang-0", "gang-1", "gang-2"] {
        assert_eq!(
            scene.waits(name, "2 of 3 fit; the rest need 4 more cpu").await["reason"],
            "Unschedulable"
        );
        assert!(scene.pod(name).await["status"]["nominatedNodeName"].is_null());
    }
    // The figures follow the cluster. A stranger starts no round, so weir must see it before n3.
    scene.create([pod("stranger", 1).foreign_on("n1")]).await;
    scene.weir().metric_becomes(r#"weir_tracked_objects{kind="pods"}"#, 5.0).await.unwrap();
    scene.create([node("n3", 1)]).await;
    scene.waits("gang-0", "1 of 3 fit; the rest need 8 more cpu").await;
    scene.create([node("n4", 8)]).await;
    scene.app_reaches("gang", "Running", 3).await;
    scene.verify().await;
}

#[tokio::test]
async fn namespaces_share_and_recent_usage_survives_a_restart() {
    let team = |name: &str, pods| several(pods, pod(name, 1).namespace(name));
    let namespaces = ["a", "b"].map(|name| object("v1", "Namespace", name));
    let (mut scene, _proxy) = Scene::configured(
        "usageHalfLife: 1h",
        namespaces.into_iter().chain(team("a", 12)).chain(team("b", 6)),
    )
    .await;
    scene.create([node("n1", 8)]).await;
    for name in ["a", "b"] {
        scene.app_reaches(name, "Running", 4).await;
    }
    for (series, value) in [
        ("share_ratio{queue=\"a\"}", 0.5),
        ("used{queue=\"b\",resource=\"cpu\"}", 4.0),
        ("waiting{queue=\"a\",resource=\"pods\"}", 8.0),
    ] {
        let weir = &*scene.weir();
        until(series, async || {
            (weir.metric(&format!("weir_queue_{series}")).await.ok()? == value).then_some(())
        })
        .await
        .unwrap();
    }

    // Usage is counted by the second.
    let now = || k8s_openapi::jiff::Timestamp::now().as_second();
    let counted = now() + 2;
    until("time to pass", async || (now() >= counted).then_some(())).await.unwrap();
    scene.weir().process.signal("TERM").unwrap();
    until("weir to end", async || scene.weir().process.exit_status()).await.unwrap();
    let store = "/api/v1/namespaces/weir-system/configmaps/weir-memory";
    let mut memory: Value =
        serde_json::from_str(text(&scene.api.get(store).await.unwrap()["data"]["memory.json"]))
            .unwrap();
    assert!(memory["usage"]["shares"]["a"].as_f64() > Some(0.0), "{memory}");

    // As if that had gone on for hours, with b idle.
    memory["usage"]["shares"] = json!({"a": 0.9});
    scene.api.patch(store, json!({"data": {"memory.json": memory.to_string()}})).await.unwrap();
    scene.create([node("n2", 2)]).await;
    let flag = scene.configure("usageHalfLife: 1h");
    scene.start_weir(None, &[&flag]);
    scene.app_reaches("b", "Running", 6).await;
    scene.verify().await;
}

#[tokio::test]
async fn the_config_is_reloaded_and_a_bad_one_is_refused() {
    let (mut scene, _proxy) = Scene::configured("queues: [{name: other}]", [node("n1", 8)]).await;
    let names = [("weir/queue", "own"), ("kai.scheduler/queue", "kai")];
    scene.create(names.map(|(label, name)| pod(name, 1).label(label, "team"))).await;
    assert_eq!(
        scene.waits("own", "the queue \"team\", which weir's config lacks").await["reason"],
        "InvalidQueue"
    );
    scene.configure("queues: [{name: team, namespaces: [elsewhere]}]");
    scene.waits("kai", "does not admit this namespace").await;

    // As the kubelet swaps the file of a mounted ConfigMap.
    let file = |name| scene.control_plane.file(name);
    std::fs::write(file("next.yaml"), "version: 1\nqueues: [{name: team, cap: {cpu: 2}}]").unwrap();
    std::os::unix::fs::symlink(file("next.yaml"), file("link")).unwrap();
    std::fs::rename(file("link"), file("config.yaml")).unwrap();
    scene.runs("own").await;
    scene.runs("kai").await;

    scene.configure("queues:\n- name: team\n  capp: {cpu: 9}");
    let weir = &*scene.weir();
    until("the refusal", async || weir.process.log().contains("did you mean `cap`?").then_some(()))
        .await
        .unwrap();
    assert!(weir.process.log().contains("line 4"));
    weir.metric_becomes("weir_config_valid", 0.0).await.unwrap();
    scene.create([pod("third", 1).annotation("scheduling.volcano.sh/queue-name", "team")]).await;
    scene.waits("third", "capped at 2 cpu").await;
    scene.verify().await;
}

#[tokio::test]
async fn useless_eviction() {
    let (scene, proxy) =
        Scene::proxied(classes().into_iter().chain([node("n1", 4), node("n2", 4)])).await;
    scene.create(several(4, pod("low", 1).selects(HOSTNAME, "n1"))).await;
    scene.create([ranked(pod("top", 4), "top").selects(HOSTNAME, "n2")]).await;
    scene.app_reaches("low", "Running", 4).await;
    scene.runs("top").await;
    scene.create(several(2, ranked(pod("gang", 4), "mid").gang("gang", 2))).await;
    scene.waits("gang-1", "0 of 2 fit").await;
    assert_eq!(proxy.requests("DELETE"), 0);

    // With room for the other half, the same evictions are of use.
    scene.create([node("n3", 4)]).await;
    assert_eq!(scene.app_reaches("gang", "Running", 2).await, ["n1", "n3"]);
    scene.verify().await;
}

#[tokio::test]
async fn fewest_victims() {
    let (mut scene, proxy) = Scene::proxied(classes().into_iter().chain([node("n1", 8)])).await;
    let low = |name| pod(name, 1).gang("low", 1).annotation(LINGERS, "");
    scene.create(several(6, low("low"))).await;
    scene.app_reaches("low", "Running", 6).await;
    scene.create([ranked(pod("urgent", 3), "top")]).await;
    let victim = victims_become(&scene, 1).await.remove(0);
    let condition = items(&victim["status"]["conditions"])
        .iter()
        .find(|one| one["type"] == "DisruptionTarget")
        .unwrap();
    let said = ["status", "reason", "message"].map(|field| text(&condition[field]));
    assert_eq!(
        said,
        ["True", "PreemptionByScheduler", "weir: preempting to accommodate a higher priority pod"]
    );
    assert_eq!(victim["metadata"]["deletionGracePeriodSeconds"], 30);
    let event = scene.event(text(&victim["metadata"]["name"]), "Preempted").await;
    assert_eq!(
        event["note"],
        "Preempted on node n1 by pod default/urgent, which has a higher priority."
    );
    scene.waits("urgent", "Pods are leaving to make room").await;
    assert_eq!(scene.pod("urgent").await["status"]["nominatedNodeName"], "n1");

    scene.start_weir(Some(&proxy), &[]);
    scene.create([low("replacement")]).await;
    scene.waits("replacement", "held for a job ahead in line").await;
    stop(&scene, &[victim]).await;
    scene.runs("urgent").await;
    scene.waits("replacement", "insufficient cpu").await;
    assert_eq!(proxy.requests("DELETE"), 1);
    scene.verify().await;
}

#[tokio::test]
async fn reclaim_settles() {
    let config = "queues: [{name: red, guarantee: {cpu: 7}}, {name: blue, guarantee: {cpu: 7}}]";
    let (mut scene, proxy) =
        Scene::configured(config, classes().into_iter().chain([node("n1", 14)])).await;
    let team = |name, queue, pods| {
        several(pods, pod(name, 2).label("weir/queue", queue).annotation(LINGERS, ""))
    };
    scene.create(team("red", "red", 7)).await;
    scene.app_reaches("red", "Running", 7).await;
    scene.create(team("blue", "blue", 7)).await;
    let victims = victims_become(&scene, 3).await;
    scene.create(team("again", "red", 3)).await;
    stop(&scene, &victims).await;
    scene.app_reaches("blue", "Running", 3).await;
    for _ in 0..3 {
        scene.barrier().await;
    }
    assert_eq!(
        (
            scene.count("red", is_bound).await,
            scene.count("again", is_bound).await,
            proxy.requests("DELETE")
        ),
        (4, 0, 3)
    );
    scene.weir().metric_becomes(r#"weir_preemptions_total{cause="guarantee"}"#, 3.0).await.unwrap();
    scene.verify().await;
}

#[tokio::test]
async fn a_disruption_budget_is_never_broken() {
    let scene = Scene::start(classes().into_iter().chain([node("n1", 4)])).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let budget = json!({"minAvailable": 3, "selector": {"matchLabels": {"app": "low"}}});
    scene.create([object("policy/v1", "PodDisruptionBudget", "low").spec(budget)]).await;
    scene.create(several(4, pod("low", 1).annotation(LINGERS, ""))).await;
    scene.app_reaches("low", "Running", 4).await;
    scene.create(several(3, ranked(pod("urgent", 1), "top"))).await;
    stop(&scene, &victims_become(&scene, 1).await).await;
    scene.app_reaches("urgent", "Running", 1).await;
    scene.barrier().await;
    assert_eq!(scene.count("low", |pod| !is_terminating(pod)).await, 3);
    scene.verify().await;
}

#[tokio::test]
async fn a_job_whose_room_another_scheduler_takes_backs_off() {
    let (scene, proxy) = Scene::proxied(classes().into_iter().chain([node("n1", 3)])).await;
    scene.create(several(2, pod("low", 1).annotation(LINGERS, ""))).await;
    scene.app_reaches("low", "Running", 2).await;
    scene.create([ranked(pod("urgent", 2), "top")]).await;
    let first = victims_become(&scene, 1).await;
    scene.waits("urgent", "Pods are leaving").await;
    let started = std::time::Instant::now();
    scene.create([pod("stranger", 1).foreign_on("n1")]).await;
    let is_cleared = async || {
        scene.api.get(&path("urgent")).await.ok()?["status"]["nominatedNodeName"]
            .is_null()
            .then_some(())
    };
    until("the nomination to go", is_cleared).await.unwrap();
    stop(&scene, &first).await;
    stop(&scene, &victims_become(&scene, 1).await).await;
    assert!(started.elapsed().as_secs() >= 14);
    scene.runs("urgent").await;
    assert_eq!(proxy.requests("DELETE"), 2);
    scene.verify().await;
}
