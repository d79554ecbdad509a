//! Beside the real kube-scheduler and the real controllers, and what autoscalers are shown.

use serde_json::{Value, json};
use weir_test::api::{NODES, PODS};
use weir_test::kubelet::LINGERS;
use weir_test::objects::*;
use weir_test::{items, text, until};

use crate::gangs::gang;
use crate::scene::{Scene, is_bound, is_terminating, path, several};

const THEIRS: &str = "default-scheduler";
const AUTOSCALING: &str = "autoscaling.x-k8s.io/v1";
const REQUESTS: &str = "/apis/autoscaling.x-k8s.io/v1/provisioningrequests";

#[tokio::test]
async fn refill() {
    let scene = Scene::start([node("n1", 4), priority_class("urgent", 9)]).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let _rival = scene.control_plane.start_kube_scheduler(THEIRS).unwrap();
    scene.create([workload("ReplicaSet", 2, pod("set", 2).annotation(LINGERS, true))]).await;
    scene.app_reaches("set", "Running", 2).await;
    scene.create([pod("urgent", 4).scheduler(THEIRS).ranked("urgent")]).await;
    let is_nominated =
        async || scene.pod("urgent").await["status"]["nominatedNodeName"].as_str().map(drop);
    until("the nomination", is_nominated).await.unwrap();

    scene.api.delete_now(&path(&scene.first_of("set", is_terminating).await)).await.unwrap();
    scene
        .waits(&scene.first_of("set", |pod| !is_bound(pod)).await, "kept for a nominated pod")
        .await;
    scene.api.delete_now(&path(&scene.first_of("set", is_terminating).await)).await.unwrap();
    scene.runs("urgent").await;
    assert_eq!(scene.count("set", is_bound).await, 0);
    scene.verify().await;
}

#[tokio::test]
async fn daemon_race() {
    let names = ["n1", "n2", "n3"];
    let scene = Scene::start(names.map(|name| node(name, 4).taint("starting", "NoSchedule"))).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    scene.create(several(16, pod("backlog", 1))).await;
    // The pods of this DaemonSet wait for a kube-scheduler that starts only after weir has had its turn.
    scene
        .create([workload("DaemonSet", 0, pod("agent", 2).scheduler(THEIRS).tolerates("starting"))])
        .await;
    scene.app_reaches("agent", "Pending", 3).await;
    scene.barrier().await;
    for name in names {
        scene
            .api
            .patch(&format!("{NODES}/{name}"), json!({"spec": {"taints": null}}))
            .await
            .unwrap();
    }
    scene.app_reaches("backlog", "Running", 6).await;
    let _rival = scene.control_plane.start_kube_scheduler(THEIRS).unwrap();
    assert_eq!(scene.app_reaches("agent", "Running", 3).await, names);
    scene.verify().await;
}

#[tokio::test]
async fn idle_nomination() {
    let classes = [priority_class("usual", 5)];
    let running = [
        pod("leaving", 4).ranked("usual").annotation(LINGERS, true),
        pod("low", 1).selects(HOSTNAME, "small"),
    ];
    let scene =
        Scene::start([node("n1", 4), node("small", 1)].into_iter().chain(classes).chain(running))
            .await;
    scene.runs("leaving").await;
    scene.runs("low").await;
    scene
        .api
        .call(http::Method::DELETE, &path("leaving"), &json!({"gracePeriodSeconds": 3600}))
        .await
        .unwrap();
    scene.create([pod("next", 4).ranked("usual")]).await;
    assert_eq!(scene.waits("next", "Pods are leaving").await["reason"], "Unschedulable");
    scene.barrier().await;
    assert_eq!(scene.pod("next").await["status"]["nominatedNodeName"], Value::Null);
    scene.api.delete_now(&path("leaving")).await.unwrap();
    scene.runs("next").await;
    scene.verify().await;
}

#[tokio::test]
async fn driver_and_rack_need_nodes() {
    let machine = |name, zone| node(name, 4).label(ZONE, zone);
    let (mut scene, _proxy) = Scene::configured("", [machine("a1", "a"), machine("b1", "b")]).await;
    scene.api.install(crd(VOLCANO, "PodGroup")).await.unwrap();
    let group = object(VOLCANO, "PodGroup", "spark")
        .spec(json!({"minMember": 1, "minResources": {"cpu": 20}}));
    scene
        .create([group, pod("driver", 1).annotation("scheduling.k8s.io/group-name", "spark")])
        .await;
    scene
        .create(gang("rack", 2, 4).into_iter().map(|pod| pod.annotation(REQUIRED_TOPOLOGY, ZONE)))
        .await;
    for name in ["driver", "rack-0"] {
        scene.waits(name, "No autoscaler will add a node").await;
    }

    scene.api.install(crd(AUTOSCALING, "ProvisioningRequest")).await.unwrap();
    let flag = scene.configure("gangs: {provisioningRequests: true}");
    scene.start_weir(None, &[&flag]);
    let mut asked = Vec::new();
    for name in ["driver", "rack-0"] {
        let said = scene.waits(name, "requested with the ProvisioningRequest").await;
        let requests = scene.api.list(REQUESTS).await.unwrap();
        let request = requests
            .iter()
            .find(|one| text(&said["message"]).contains(text(&one["metadata"]["name"])))
            .unwrap();
        let last = items(&request["spec"]["podSets"]).last().unwrap();
        let template = format!(
            "/api/v1/namespaces/default/podtemplates/{}",
            text(&last["podTemplateRef"]["name"])
        );
        let spec = &scene.api.get(&template).await.unwrap()["template"]["spec"];
        asked.push(json!([
            last["count"],
            spec["containers"][0]["resources"]["requests"]["cpu"],
            spec["affinity"]["podAffinity"][REQUIRED][0]["topologyKey"]
        ]));
    }
    assert_eq!(asked, [json!([19, "1", null]), json!([2, "4", ZONE])]);

    scene.create([machine("a2", "a")]).await;
    scene.app_reaches("rack", "Running", 2).await;
    until("its request to go", async || {
        (scene.api.list(REQUESTS).await.ok()?.len() == 1).then_some(())
    })
    .await
    .unwrap();
    scene.verify().await;
}

#[tokio::test]
async fn unready_victim() {
    let scene = Scene::start(
        ["n1", "n2", "n3"]
            .map(|name| node(name, 2))
            .into_iter()
            .chain([priority_class("urgent", 9)]),
    )
    .await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let spec = json!({"minAvailable": 3, "selector": {"matchLabels": {"app": "web"}}, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    scene
        .create(
            several(3, pod("web", 2)).into_iter().chain([object(
                "policy/v1",
                "PodDisruptionBudget",
                "web",
            )
            .spec(spec)]),
        )
        .await;
    scene.app_reaches("web", "Running", 3).await;
    scene.barrier().await;
    scene.create([pod("urgent", 2).ranked("urgent")]).await;
    scene.waits("urgent", "PodDisruptionBudget default/web").await;

    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    scene.api.patch(&path("web-1/status"), unready).await.unwrap();
    scene.event("web-1", "Preempted").await;
    scene.runs("urgent").await;
    assert_eq!(scene.count("web", is_bound).await, 2);
    scene.verify().await;
}

#[tokio::test]
async fn dead_job() {
    let scene = Scene::start([node("n1", 8), node("n2", 8), priority_class("urgent", 9)]).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let ignores = json!({"podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}});
    for (name, host, policy) in [("sturdy", "n1", ignores), ("fragile", "n2", json!({}))] {
        scene.create([workload("Job", 8, pod(name, 1).selects(HOSTNAME, host)).spec(policy)]).await;
        scene.app_reaches(name, "Running", 8).await;
    }
    scene.create([pod("first", 8).ranked("urgent")]).await;
    assert_eq!(scene.runs("first").await, "n1");

    let victim =
        scene.api.list(&format!("{PODS}?labelSelector=app=fragile")).await.unwrap().remove(0);
    scene.create([pod("second", 8).ranked("urgent")]).await;
    assert!(
        text(&scene.event(text(&victim["metadata"]["name"]), "Preempted").await["note"])
            .contains("and fails")
    );
    let has_failed = async |name: &str| {
        let job =
            scene.api.get(&format!("/apis/batch/v1/namespaces/default/jobs/{name}")).await.unwrap();
        job["status"]["conditions"].to_string().contains("BackoffLimitExceeded")
    };
    until("the warning to come true", async || has_failed("fragile").await.then_some(()))
        .await
        .unwrap();
    assert!(!has_failed("sturdy").await);
    scene.verify().await;
}
