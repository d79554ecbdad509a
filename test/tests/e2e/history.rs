//! The node history: stored, restored and served.

use std::io::{Read, Write};

use serde_json::{Value, json};
use weir_test::api::NODES;
use weir_test::objects::*;
use weir_test::proxy::{Fault, Proxy};
use weir_test::{items, text, until};

use crate::health::broken_gpus;
use crate::scene::Scene;

const STORE: &str = "/api/v1/namespaces/weir-system/configmaps";

async fn shards(scene: &Scene) -> Vec<Value> {
    scene.api.list(&format!("{STORE}?labelSelector=weir/store%3Dnode-history")).await.unwrap()
}

async fn saved(scene: &Scene, words: &str) {
    let has_them = |shard: &Value| text(&shard["data"]["history.json"]).contains(words);
    until(&format!("{words} to be saved"), async || {
        shards(scene).await.iter().any(has_them).then_some(())
    })
    .await
    .unwrap();
}

#[tokio::test]
async fn history_and_back_offs_survive_a_restart() {
    let mut scene = Scene::start(["n1", "n2", "n3"].map(|name| node(name, 8).offers(GPU, 8))).await;
    scene.kubelet.set_defect(broken_gpus("n1"));
    scene.set_condition("n3", "PIDPressure", "True").await;
    scene.create([pod("lost", 1).asks(GPU, 1)]).await;
    let before = scene.episode("n1", json!({"podsLost": 1, "type": null})).await;
    saved(&scene, "UnexpectedAdmissionError").await;
    saved(&scene, "PIDPressure").await;

    scene.weir().process.signal("KILL").unwrap();
    scene.api.delete(&format!("{NODES}/n3")).await.unwrap();
    scene.start_weir(None, &[]).ready().await.unwrap();
    // The failed pod is still there, and is not counted again.
    assert_eq!(scene.episode("n1", json!({})).await, before);
    scene.episode("n3", json!({"type": "machineDeletion"})).await;
    assert_eq!(scene.weir().api("history/n1").await.unwrap()["avoided"], true);
    scene.weir().metric_becomes("weir_avoided_nodes", 1.0).await.unwrap();

    // What has not been saved yet is saved on the way out.
    scene
        .api
        .patch(&format!("{NODES}/n1"), json!({"spec": {"unschedulable": true}}))
        .await
        .unwrap();
    scene.episode("n1", json!({"type": "external"})).await;
    scene.weir().process.signal("TERM").unwrap();
    saved(&scene, "external").await;
    scene.kubelet.take_complaints();
    scene.verify().await;
}

#[tokio::test]
async fn damaged_and_newer_data_is_reported_and_kept() {
    // These are the shards of n1 and n2.
    let stored = [("18", "{\"version\": 2}"), ("44", "{\"vers")];
    let shard = |(number, text): (&str, &str)| {
        let shard = object("v1", "ConfigMap", &format!("weir-node-history-{number}"))
            .namespace("weir-system");
        shard.label("weir/store", "node-history").with(json!({"data": {"history.json": text}}))
    };
    let nodes = ["n1", "n2", "n3"];
    let mut scene =
        Scene::start(nodes.map(|name| node(name, 8)).into_iter().chain(stored.map(shard))).await;
    // A replica can be ready before it leads, and only a leader reads the history.
    let weir = &*scene.weir();
    weir.metric_becomes("weir_unreadable_history_shards", 2.0).await.unwrap();
    let is_logged = async || weir.process.log().contains("it has version 2").then_some(());
    until("the newer shard to be logged", is_logged).await.unwrap();
    scene.create([pod("p", 1)]).await;
    scene.runs("p").await;
    for name in nodes {
        scene.set_condition(name, "DiskPressure", "True").await;
    }
    scene.episode("n3", json!({"cause": "DiskPressure"})).await;
    let weir = scene.weir();
    weir.process.signal("TERM").unwrap();
    until("weir to end", async || weir.process.exit_status()).await.unwrap();
    assert_eq!(shards(&scene).await.len(), 3);
    for (number, text) in stored {
        let kept = scene.api.get(&format!("{STORE}/weir-node-history-{number}")).await.unwrap();
        assert_eq!(kept["data"]["history.json"], text);
    }
    scene.verify().await;
}

#[tokio::test]
async fn history_that_is_read_late_is_not_overwritten() {
    let mut scene = Scene::start([node("n1", 8)]).await;
    scene.set_condition("n1", "DiskPressure", "True").await;
    scene.set_condition("n1", "DiskPressure", "False").await;
    saved(&scene, "recovered").await;
    let proxy = Proxy::start(&scene.control_plane).await.unwrap();
    proxy.fail_next("node-history", Fault::Status(500));
    scene.start_weir(Some(&proxy), &[]).ready().await.unwrap();
    scene.set_condition("n1", "PIDPressure", "True").await;
    saved(&scene, "PIDPressure").await;
    assert!(text(&shards(&scene).await[0]["data"]["history.json"]).contains("DiskPressure"));
    scene.verify().await;
}

#[tokio::test]
async fn a_mass_failure_is_saved_in_batches_and_ranked() {
    let pressed = json!({"status": {"conditions": [{"type": "DiskPressure", "status": "True"}]}});
    let mut scene = Scene::without_weir([]).await;
    scene
        .api
        .create_all((0..500).map(|at| node(&format!("n{at}"), 8).with(pressed.clone())))
        .await
        .unwrap();
    let proxy = Proxy::start(&scene.control_plane).await.unwrap();
    scene.start_weir(Some(&proxy), &[]).ready().await.unwrap();
    scene.set_condition("n77", "PIDPressure", "True").await;
    saved(&scene, "PIDPressure").await;
    let all_saved = async || {
        (json!(shards(&scene).await).to_string().matches("DiskPressure").count() == 500)
            .then_some(())
    };
    until("every node to be saved", all_saved).await.unwrap();
    // One for each shard, one more for n77, and the settings.
    assert!(proxy.requests("POST /api/v1/namespaces/weir-system") + proxy.requests("PATCH") <= 66);

    let weir = scene.weir();
    let page = weir.api("history?limit=3").await.unwrap();
    assert_eq!((&page["total"], items(&page["nodes"]).len()), (&json!(500), 3));
    assert_eq!(
        (&page["nodes"][0]["node"], &page["nodes"][0]["recentEpisodes"]),
        (&json!("n77"), &json!(2))
    );
    assert_eq!(weir.api("history?offset=1").await.unwrap()["nodes"][0], page["nodes"][1]);
    weir.metric_becomes(r#"weir_node_recent_episodes{node="n77"}"#, 2.0).await.unwrap();
    assert_eq!(weir.get("/metrics").await.unwrap().1.matches("{node=").count(), 10);

    let mut socket = std::net::TcpStream::connect(("127.0.0.1", weir.ui_port)).unwrap();
    socket.write_all(b"GET /api/v1/history HTTP/1.0\r\nHost: example.com\r\n\r\n").unwrap();
    let mut reply = String::new();
    socket.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.0 403"), "{reply}");
    scene.verify().await;
}
