//! What counts against a node, and for how long.

use serde_json::json;
use weir_test::api::NODES;
use weir_test::kubelet::LINGERS;
use weir_test::objects::*;

use crate::scene::{Scene, path};

#[tokio::test]
async fn foreign_pods_fill_a_node_and_then_make_room() {
    let machine = |name| node(name, 4).offers("memory", "4Gi").offers("pods", 2);
    let scene = Scene::start([
        machine("cpu"),
        machine("memory"),
        machine("pods"),
        pod("cpu-hog", 4).foreign_on("cpu").annotation(LINGERS, true),
        pod("memory-hog", 0).asks("memory", "4Gi").foreign_on("memory"),
        pod("slot-1", 0).foreign_on("pods"),
        pod("slot-2", 0).foreign_on("pods"),
    ])
    .await;
    let wanting = |name| pod(name, 3).asks("memory", "1Gi");
    scene.runs("memory-hog").await;
    scene.create([wanting("a")]).await;
    let message = "0/3 nodes are available: 1 with insufficient cpu, 1 with insufficient memory, 1 with too many pods.";
    scene.waits("a", message).await;

    // A terminating pod still counts, and a finished one does not.
    scene.api.delete(&path("cpu-hog")).await.unwrap();
    scene
        .api
        .patch(&path("memory-hog/status"), json!({"status": {"phase": "Succeeded"}}))
        .await
        .unwrap();
    assert_eq!(scene.runs("a").await, "memory");
    scene.create([wanting("b")]).await;
    scene.waits("b", "2 with insufficient cpu, 1 with too many pods").await;
    scene.delete("slot-1").await;
    assert_eq!(scene.runs("b").await, "pods");
    scene.create([wanting("c")]).await;
    scene.waits("c", "3 with insufficient cpu").await;
    scene.api.delete_now(&path("cpu-hog")).await.unwrap();
    assert_eq!(scene.runs("c").await, "cpu");
    scene.verify().await;
}

#[tokio::test]
async fn pod_footprint() {
    let container = |name, cpu| json!({"name": name, "image": "pause", "resources": {"requests": {"cpu": cpu}}});
    let sidecar = Object(container("side", 1)).with(json!({"restartPolicy": "Always"})).0;
    let scene = Scene::start([node("n1", 8)]).await;
    let cases = [(json!([sidecar, container("init", 5)]), 2), (json!([sidecar]), 5)];
    for (init, left) in cases {
        scene.create([pod("resident", 2).spec(json!({"initContainers": init}))]).await;
        scene.runs("resident").await;
        scene.create([pod("over", left + 1)]).await;
        scene.waits("over", "insufficient cpu").await;
        scene.create([pod("within", left)]).await;
        scene.runs("within").await;
        for name in ["over", "within", "resident"] {
            scene.delete(name).await;
        }
    }
    scene.verify().await;
}

#[tokio::test]
async fn every_kind_of_resource_is_counted() {
    let resources = [
        ("ephemeral-storage", "100Gi", "60Gi"),
        ("hugepages-2Mi", "6Mi", "4Mi"),
        ("nvidia.com/mig-1g.5gb", "7", "4"),
        ("amd.com/gpu", "3", "2"),
        ("rdma/hca_shared_devices_a", "1k", "501"),
    ];
    let machine =
        resources.iter().fold(node("n1", 8), |node, (name, all, _)| node.offers(name, all));
    let scene = Scene::start([machine]).await;
    for (at, (resource, _, most)) in resources.iter().enumerate() {
        let [first, second] = ["first", "second"].map(|name| format!("{name}-{at}"));
        scene.create([pod(&first, "100m").asks(resource, most)]).await;
        scene.runs(&first).await;
        scene.create([pod(&second, "100m").asks(resource, most)]).await;
        scene.waits(&second, &format!("1 with insufficient {resource}.")).await;
    }
    scene.verify().await;
}

#[tokio::test]
async fn overhead_pod_level_requests_and_a_resize_are_counted() {
    let sandbox = json!({"handler": "kata", "overhead": {"podFixed": {"cpu": "1"}}});
    let scene = Scene::start([
        node("n1", 8),
        object("node.k8s.io/v1", "RuntimeClass", "kata").with(sandbox),
    ])
    .await;
    let whole = pod("whole", 1)
        .spec(json!({"runtimeClassName": "kata", "resources": {"requests": {"cpu": 3}}}));
    scene.create([whole, pod("shrinking", 4)]).await;
    scene.runs("whole").await;
    scene.runs("shrinking").await;
    let holding = |cpu| {
        let status = json!({"name": "main", "resources": {"requests": {"cpu": cpu}}, "allocatedResources": {"cpu": cpu}});
        json!({"status": {"containerStatuses": [status]}})
    };
    scene.api.patch(&path("shrinking/status"), holding(4)).await.unwrap();
    let smaller =
        json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": 3}}}]}});
    scene.api.patch(&path("shrinking/resize"), smaller).await.unwrap();
    scene.create([pod("next", 1)]).await;
    scene.waits("next", "insufficient cpu").await;
    scene.api.patch(&path("shrinking/status"), holding(3)).await.unwrap();
    scene.runs("next").await;
    scene.verify().await;
}

#[tokio::test]
async fn a_node_that_comes_or_grows_takes_the_waiting_pods() {
    let scene = Scene::start([pod("a", 2), pod("b", 3)]).await;
    scene.waits("a", "no nodes").await;
    scene.create([node("n1", 2)]).await;
    scene.runs("a").await;
    scene.waits("b", "insufficient cpu").await;
    scene
        .api
        .patch(&format!("{NODES}/n1/status"), json!({"status": {"allocatable": {"cpu": 5}}}))
        .await
        .unwrap();
    scene.runs("b").await;
    scene.verify().await;
}
