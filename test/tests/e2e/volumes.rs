//! Volumes, with the real volume controller. The tests play the provisioner.

use serde_json::{Value, json};
use weir_test::objects::*;
use weir_test::storage::*;
use weir_test::{text, until};

use crate::rules::two_nodes;
use crate::scene::Scene;

fn claim_path(name: &str) -> String {
    format!("/api/v1/namespaces/default/persistentvolumeclaims/{name}")
}

async fn selected_node(scene: &Scene, claim: &str) -> String {
    let selected = async || {
        let claim = scene.api.get(&claim_path(claim)).await.ok()?;
        claim["metadata"]["annotations"][SELECTED_NODE].as_str().map(str::to_owned)
    };
    until(&format!("a node for {claim}"), selected).await.unwrap()
}

/// Makes a volume on the claim's selected node, and returns that node.
async fn provision(scene: &Scene, claim: &str) -> String {
    let node = selected_node(scene, claim).await;
    let uid = &scene.api.get(&claim_path(claim)).await.unwrap()["metadata"]["uid"];
    let volume = volume(claim, "dynamic", 1).reachable_from(node_term(HOSTNAME, &node));
    scene
        .create([
            volume.spec(json!({"claimRef": {"namespace": "default", "name": claim, "uid": uid}}))
        ])
        .await;
    node
}

#[tokio::test]
async fn late_volume() {
    let scene = Scene::start([node("n1", 4), node("n2", 4), class("dynamic", DRIVER)]).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    scene.create([pod("late", 3).mounts_claim("data")]).await;
    let condition = scene.waits("late", "The PersistentVolumeClaim data does not exist.").await;
    assert_eq!(condition["reason"], "WaitingForVolume");
    scene.create([claim("data", "dynamic", 1)]).await;
    let chosen = selected_node(&scene, "data").await;
    scene.waits("late", "waits for its volumes").await;
    assert_eq!(scene.pod("late").await["status"]["nominatedNodeName"], chosen);

    // The wait holds the pod's room, and holds up nobody else.
    scene.create([pod("other", 3)]).await;
    assert_ne!(scene.runs("other").await, chosen);
    assert_eq!(scene.pod("late").await["spec"]["nodeName"], Value::Null);
    provision(&scene, "data").await;
    assert_eq!(scene.runs("late").await, chosen);

    scene.create([pod("scratch", 1).mounts_ephemeral(claim("", "dynamic", 1))]).await;
    assert_eq!(provision(&scene, "scratch-v0").await, scene.runs("scratch").await);
    scene.verify().await;
}

#[tokio::test]
async fn a_provisioner_that_declines_gets_another_node() {
    let room = |name: &str, size| {
        capacity(
            name,
            "dynamic",
            json!({"nodeTopology": {"matchLabels": {HOSTNAME: name}}, "capacity": size}),
        )
    };
    let storage = [
        class("dynamic", DRIVER),
        capacity_driver(),
        room("tight", "5Gi"),
        room("wide", "5Gi"),
        claim("data", "dynamic", 1),
    ];
    let scene = Scene::start(two_nodes().into_iter().chain(storage)).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    scene.create([pod("p", 1).mounts_claim("data")]).await;
    assert_eq!(selected_node(&scene, "data").await, "tight");

    for (name, size) in [("tight", "0"), ("wide", "10Gi")] {
        let path =
            format!("/apis/storage.k8s.io/v1/namespaces/default/csistoragecapacities/{name}");
        scene.api.patch(&path, json!({"capacity": size})).await.unwrap();
    }
    // This fits only after the second change, so once it has a node, weir has seen the first.
    scene.create([claim("large", "dynamic", 9), pod("witness", 1).mounts_claim("large")]).await;
    assert_eq!(selected_node(&scene, "large").await, "wide");
    scene
        .api
        .patch(&claim_path("data"), json!({"metadata": {"annotations": {SELECTED_NODE: null}}}))
        .await
        .unwrap();
    assert!(
        text(&scene.event("p", "FailedScheduling").await["note"]).contains("turned its node down")
    );
    assert_eq!([provision(&scene, "data").await, scene.runs("p").await], ["wide"; 2]);
    scene.verify().await;
}

#[tokio::test]
async fn pods_of_one_round_each_get_the_smallest_volume_of_their_own() {
    let local =
        |name, size, node| volume(name, "local", size).reachable_from(node_term(HOSTNAME, node));
    let volumes = [
        local("tiny", 1, "tight"),
        local("small", 2, "tight"),
        local("large", 8, "wide"),
        local("medium", 4, "wide"),
    ];
    let mut scene = Scene::without_weir(
        two_nodes().into_iter().chain([class("local", NO_PROVISIONER)]).chain(volumes),
    )
    .await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let available = async || {
        let volumes = scene.api.list("/api/v1/persistentvolumes").await.ok()?;
        volumes.iter().all(|volume| volume["status"]["phase"] == "Available").then_some(())
    };
    until("the volumes", available).await.unwrap();
    let user = |name| [claim(name, "local", 2), pod(name, 1).mounts_claim(name)];
    scene.create([user("a"), user("b")].concat()).await;
    scene.start_weir(None, &[]);

    let mut given = Vec::new();
    for name in ["a", "b"] {
        let node = scene.runs(name).await;
        given.push(format!(
            "{} on {node}",
            text(&scene.api.get(&claim_path(name)).await.unwrap()["spec"]["volumeName"])
        ));
    }
    given.sort();
    assert_eq!(given, ["medium on wide", "small on tight"]);
    scene.create(user("c")).await;
    assert_eq!(scene.runs("c").await, "wide");
    scene.create(user("d")).await;
    scene.waits("d", "2 with no volume to bind or provision").await;
    scene.verify().await;
}

#[tokio::test]
async fn bound_volumes_restrict_by_zone_attach_limit_and_access_mode() {
    let bound = |name, mode| {
        [
            volume(name, "", 1).access(mode).label(ZONE, "b"),
            claim(name, "", 1).access(mode).bound_to(name),
        ]
    };
    let storage = [
        bound("solo", "ReadWriteOncePod"),
        bound("shared", "ReadWriteMany"),
        bound("third", "ReadWriteOnce"),
    ];
    let pods = [("solo-1", "solo"), ("shared-1", "shared"), ("shared-2", "shared")];
    let pods = pods.map(|(name, claim)| pod(name, 1).mounts_claim(claim));
    let objects = two_nodes()
        .into_iter()
        .chain([attach_limit("wide", 2)])
        .chain(storage.concat())
        .chain(pods);
    let scene = Scene::start(objects).await;
    for name in ["solo-1", "shared-1", "shared-2"] {
        assert_eq!(scene.runs(name).await, "wide");
    }
    scene.create([pod("solo-2", 1).mounts_claim("solo")]).await;
    assert_eq!(scene.waits("solo-2", "ReadWriteOncePod").await["reason"], "WaitingForVolume");
    scene.delete("solo-1").await;
    scene.runs("solo-2").await;
    scene.create([pod("third", 1).mounts_claim("third")]).await;
    scene
        .waits(
            "third",
            &format!("1 out of reach of the pod's volume, 1 at the attach limit of {DRIVER}"),
        )
        .await;
    scene.delete("solo-2").await;
    scene.runs("third").await;
    scene.verify().await;
}
