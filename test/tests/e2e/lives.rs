//! A gang through its life, with the real controllers.

use serde_json::{Value, json};
use weir_test::api::PODS;
use weir_test::kubelet::LINGERS;
use weir_test::objects::*;
use weir_test::until;

use crate::gangs::gang;
use crate::scene::{Scene, is_bound, is_terminating, path, several};

const JOBS: &str = "/apis/batch/v1/namespaces/default/jobs";

fn waits(pod: &Value) -> bool {
    !is_bound(pod)
}

#[tokio::test]
async fn finished_and_gone() {
    let mut scene = Scene::without_weir([node("n1", 4)]).await;
    scene.api.install(crd(COSCHEDULING, "PodGroup")).await.unwrap();
    let member = |name| pod(name, 1).label("scheduling.x-k8s.io/pod-group", "g");
    scene.create([object(COSCHEDULING, "PodGroup", "g").spec(json!({"minMember": 4}))]).await;
    scene.create(several(4, member("member"))).await;
    scene.start_weir(None, &[]);
    scene.app_reaches("member", "Running", 4).await;
    scene.end("member-0", "Succeeded").await;
    scene.delete("member-0").await;
    let is_saved = async || {
        let map =
            scene.api.get("/api/v1/namespaces/weir-system/configmaps/weir-memory").await.ok()?;
        map["data"].to_string().contains("member-0").then_some(())
    };
    until("the member to be remembered", is_saved).await.unwrap();

    scene.start_weir(None, &[]);
    scene.end("member-1", "Failed").await;
    scene.create([member("retry")]).await;
    scene.runs("retry").await;
    scene.verify().await;
}

#[tokio::test]
async fn failed_index() {
    let scene = Scene::start([node("n1", 4)]).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let policy =
        json!({"rules": [{"action": "FailIndex", "onPodConditions": [{"type": "Hopeless"}]}]});
    let indexed =
        json!({"completionMode": "Indexed", "backoffLimitPerIndex": 1, "podFailurePolicy": policy});
    scene
        .create([
            workload("Job", 4, pod("job", 1).annotation("weir/gang-minimum", "all")).spec(indexed)
        ])
        .await;
    scene.app_reaches("job", "Running", 4).await;
    let runs = |pod: &Value| pod["status"]["phase"] == "Running";
    let hopeless = json!({"status": {"phase": "Failed", "conditions": [{"type": "Hopeless", "status": "True"}]}});
    scene
        .api
        .patch(&path(&format!("{}/status", scene.first_of("job", runs).await)), hopeless)
        .await
        .unwrap();
    scene.end(&scene.first_of("job", runs).await, "Failed").await;
    scene.app_reaches("job", "Running", 3).await;
    scene.verify().await;
}

#[tokio::test]
async fn restart() {
    let scene = Scene::start([node("n1", 4)]).await;
    scene.create(gang("old", 4, 1).into_iter().map(|pod| pod.annotation(LINGERS, true))).await;
    scene.app_reaches("old", "Running", 4).await;
    for at in 0..4 {
        scene.api.delete(&path(&format!("old-{at}"))).await.unwrap();
    }
    scene.end("old-0", "Succeeded").await;
    scene.end("old-1", "Succeeded").await;
    scene.create(several(4, pod("new", 1).gang("old", 4))).await;
    scene.waits("new-3", "2 of 4 fit").await;
    assert_eq!(scene.count("new", is_bound).await, 0);
    scene.api.delete_now("/api/v1/namespaces/default/pods?labelSelector=app=old").await.unwrap();
    scene.app_reaches("new", "Running", 4).await;
    scene.verify().await;
}

#[tokio::test]
async fn second_run() {
    let scene = Scene::start([node("n1", 3)]).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let template = workload("Job", 3, pod("report", 1).gang("report", 3));
    let job = json!({"spec": template.0["spec"]});
    // A run that was started by hand, and then the scheduled ones.
    scene.create([template]).await;
    scene.app_reaches("report", "Running", 3).await;
    for pod in scene.api.list(PODS).await.unwrap() {
        scene.end(weir_test::checker::name(&pod), "Succeeded").await;
    }
    scene.create([pod("blocker", 1)]).await;
    scene.runs("blocker").await;
    scene
        .create([object("batch/v1", "CronJob", "report")
            .spec(json!({"schedule": "* * * * *", "jobTemplate": job}))])
        .await;
    scene.waits(&scene.first_of("report", waits).await, "2 of 3 fit").await;
    assert_eq!(scene.count("report", is_bound).await, 3);
    scene.verify().await;
}

#[tokio::test]
async fn rollout() {
    let scene = Scene::start([node("n1", 32)]).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let deployments =
        [pod("own", 1).annotation("weir/gang-minimum", 4), pod("shared", 1).gang("shared", 4)];
    scene.create(deployments.map(|pod| workload("Deployment", 4, pod))).await;
    for name in ["own", "shared"] {
        scene.app_reaches(name, "Running", 4).await;
        let update = json!({"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}});
        scene
            .api
            .patch(&format!("/apis/apps/v1/namespaces/default/deployments/{name}"), update)
            .await
            .unwrap();
    }
    scene
        .waits(
            &scene.first_of("own", waits).await,
            "A rollout needs the strategy Recreate, or the label weir/gang",
        )
        .await;
    let is_new = |pod: &Value| pod["metadata"]["labels"]["version"] == "2" && is_bound(pod);
    until("the other to roll", async || (scene.count("shared", is_new).await == 4).then_some(()))
        .await
        .unwrap();
    scene.verify().await;
}

#[tokio::test]
async fn scaled_down() {
    let (scene, _proxy) = Scene::configured("gangs: {mendTimeout: 1s}", [node("n1", 4)]).await;
    let owner = json!({"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "ray", "uid": "ray", "controller": true});
    let member =
        |name| pod(name, 1).gang("ray", 4).with(json!({"metadata": {"ownerReferences": [owner]}}));
    scene
        .create(
            [member("head").label("ray.io/node-type", "head")]
                .into_iter()
                .chain(several(3, member("worker"))),
        )
        .await;
    scene.app_reaches("worker", "Running", 3).await;
    scene.runs("head").await;
    scene.delete("worker-0").await;
    scene.delete("worker-1").await;
    scene.create([member("later")]).await;
    scene.runs("later").await;
    assert!(scene.events("head").await.iter().all(|event| event["reason"] != "GangIncomplete"));
    scene.verify().await;
}

#[tokio::test]
async fn a_job_that_declares_its_gang_itself_fails_whole_and_gets_its_room_back() {
    let scene = Scene::start([node("n1", 2)]).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let job = |name, pods, key| workload("Job", pods, pod(name, 1)).annotation(key, pods);
    scene.create([job("large", 4, "scheduling.volcano.sh/group-min-member")]).await;
    scene.waits(&scene.first_of("large", waits).await, "2 of 4 fit").await;
    scene.api.delete(&format!("{JOBS}/large?propagationPolicy=Background")).await.unwrap();

    scene.create([job("train", 2, "weir/gang-minimum")]).await;
    scene.app_reaches("train", "Running", 2).await;
    scene.create([pod("backlog", 1)]).await;
    scene.waits("backlog", "").await;
    for _ in 0..2 {
        scene
            .end(
                &scene
                    .first_of("train", |pod| {
                        pod["status"]["phase"] == "Running" && !is_terminating(pod)
                    })
                    .await,
                "Failed",
            )
            .await;
    }
    scene.app_reaches("train", "Running", 2).await;
    scene.waits("backlog", "").await;
    scene.verify().await;
}
