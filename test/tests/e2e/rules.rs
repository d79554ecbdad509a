//! Rules about nodes.

use serde_json::json;
use weir_test::api::NODES;
use weir_test::objects::*;

use crate::scene::{Scene, path};

/// Packing alone would always pick `tight`.
pub fn two_nodes() -> [Object; 2] {
    [node("tight", 16).label(ZONE, "a"), node("wide", 64).label(ZONE, "b")]
}

#[tokio::test]
async fn node_selectors_and_node_affinity() {
    let scene = Scene::start(two_nodes()).await;
    let either =
        json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a", "b"]}]});
    scene
        .create([
            pod("plain", 1),
            pod("selector", 1).selects(ZONE, "b"),
            pod("required", 1).requires_nodes(node_term(ZONE, "b")),
            pod("preferred", 1).prefers_nodes(1, node_term(ZONE, "b")),
            pod("both", 1).requires_nodes(either).prefers_nodes(1, node_term(ZONE, "b")),
            pod("torn", 1)
                .requires_nodes(node_term(ZONE, "b"))
                .prefers_nodes(100, node_term(ZONE, "a")),
            pod("unmatched-selector", 1).selects(ZONE, "c"),
            pod("unmatched-affinity", 1).requires_nodes(node_term(ZONE, "c")),
        ])
        .await;
    assert_eq!(scene.runs("plain").await, "tight");
    for name in ["selector", "required", "preferred", "both", "torn"] {
        assert_eq!(scene.runs(name).await, "wide", "{name}");
    }
    scene.create([node("spare", 4)]).await;
    for name in ["unmatched-selector", "unmatched-affinity"] {
        scene.waits(name, "not matching the pod's node affinity or selector").await;
    }
    scene
        .api
        .patch(&format!("{NODES}/spare"), json!({"metadata": {"labels": {ZONE: "c"}}}))
        .await
        .unwrap();
    assert_eq!(
        [scene.runs("unmatched-selector").await, scene.runs("unmatched-affinity").await],
        ["spare"; 2]
    );
    scene.verify().await;
}

#[tokio::test]
async fn taints_and_cordons() {
    let pressure = "node.kubernetes.io/memory-pressure";
    let cordoned = node("cordoned", 4).spec(json!({"unschedulable": true}));
    let scene = Scene::start([node("pressed", 4).taint(pressure, "NoSchedule"), cordoned]).await;
    scene
        .create([
            pod("right", 1).tolerates(pressure),
            pod("wrong", 1).tolerates("other"),
            pod("none", 1),
        ])
        .await;
    assert_eq!(scene.runs("right").await, "pressed");
    for name in ["wrong", "none"] {
        scene
            .waits(
                name,
                &format!("1 with the untolerated taint {pressure}, 1 marked unschedulable"),
            )
            .await;
    }

    let mut tolerations = scene.pod("wrong").await["spec"]["tolerations"].take();
    tolerations.as_array_mut().unwrap().push(json!({"key": pressure, "operator": "Exists"}));
    scene.api.patch(&path("wrong"), json!({"spec": {"tolerations": tolerations}})).await.unwrap();
    assert_eq!(scene.runs("wrong").await, "pressed");
    scene
        .api
        .patch(&format!("{NODES}/cordoned"), json!({"spec": {"unschedulable": false}}))
        .await
        .unwrap();
    assert_eq!(scene.runs("none").await, "cordoned");
    scene.verify().await;
}

#[tokio::test]
async fn a_tolerated_soft_taint_wins_over_an_untolerated_one() {
    let [tight, wide] = two_nodes();
    let scene = Scene::start([
        tight.taint("one", "PreferNoSchedule"),
        wide.taint("two", "PreferNoSchedule"),
    ])
    .await;
    scene.create([pod("tolerant", 1).tolerates("two"), pod("intolerant", 1)]).await;
    assert_eq!([scene.runs("tolerant").await, scene.runs("intolerant").await], ["wide", "tight"]);
    scene.verify().await;
}

#[tokio::test]
async fn gated_pods_and_pods_without_their_resource_claims_wait() {
    let gated = pod("gated", 1).spec(json!({"schedulingGates": [{"name": "example.com/wait"}]}));
    let claiming = pod("claiming", 1)
        .spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}));
    let scene = Scene::start([node("n1", 4), gated, claiming]).await;
    assert_eq!(
        scene.waits("claiming", "The ResourceClaim gpu does not exist.").await["reason"],
        "WaitingForDevices"
    );
    assert_eq!(scene.waits("gated", "").await["reason"], "SchedulingGated");
    scene.api.patch(&path("gated"), json!({"spec": {"schedulingGates": null}})).await.unwrap();
    scene.runs("gated").await;
    scene.verify().await;
}

#[tokio::test]
async fn the_higher_priority_gets_the_room() {
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 100}));
    let scene = Scene::start([class, pod("early", 2)]).await;
    // Admission learns of the class a moment later.
    let urgent = pod("urgent", 2).spec(json!({"priorityClassName": "high"}));
    weir_test::until("the class", async || scene.api.create(urgent.clone()).await.ok())
        .await
        .unwrap();
    scene.waits("urgent", "no nodes").await;
    scene.create([node("n1", 2)]).await;
    scene.runs("urgent").await;
    scene.waits("early", "insufficient cpu").await;
    scene.verify().await;
}
