//! Rules between pods.

use serde_json::{Value, json};
use weir_test::objects::*;

use crate::rules::two_nodes;
use crate::scene::Scene;

const NEAR: &str = "podAffinity";
const AWAY: &str = "podAntiAffinity";

fn resident(app: &str, node: &str) -> Object {
    pod(app, 0).label("app", app).foreign_on(node)
}

fn host(app: &str) -> Value {
    term(app, HOSTNAME)
}

#[tokio::test]
async fn affinity_and_anti_affinity_in_each_mix_of_hard_and_soft() {
    let residents = [resident("on-tight", "tight"), resident("on-wide", "wide")];
    let scene = Scene::start(two_nodes().into_iter().chain(residents)).await;
    let (tight, wide) = (|| host("on-tight"), || host("on-wide"));
    let cases = [
        pod("hard-near", 1).requires(NEAR, wide()),
        pod("soft-near", 1).prefers(NEAR, 1, wide()),
        pod("hard-away", 1).requires(AWAY, tight()),
        pod("soft-away", 1).prefers(AWAY, 1, tight()),
        pod("hard-near-hard-away", 1).requires(NEAR, wide()).requires(AWAY, tight()),
        pod("hard-near-soft-away", 1).requires(NEAR, wide()).prefers(AWAY, 100, wide()),
        pod("soft-near-hard-away", 1).prefers(NEAR, 100, tight()).requires(AWAY, tight()),
        pod("soft-near-soft-away", 1).prefers(NEAR, 10, tight()).prefers(AWAY, 20, tight()),
    ];
    scene.create(cases.clone()).await;
    for Object(pod) in &cases {
        let name = weir_test::checker::name(pod);
        assert_eq!(scene.runs(name).await, "wide", "{name}");
    }
    scene.create([pod("torn", 1).requires(NEAR, wide()).requires(AWAY, wide())]).await;
    scene.waits("torn", "1 not matching the pod's affinity to other pods, 1 not matching the pod's anti-affinity").await;
    scene.verify().await;
}

#[tokio::test]
async fn a_running_pods_terms_act_on_newcomers() {
    let residents = [
        resident("a", "tight").requires(AWAY, host("barred")).prefers(AWAY, 1, host("shunned")),
        resident("b", "wide").requires(NEAR, host("needed")).prefers(NEAR, 1, host("liked")),
    ];
    let scene = Scene::start(two_nodes().into_iter().chain(residents)).await;
    for app in ["barred", "shunned", "needed", "liked", "other"] {
        scene.create([pod(app, 1).label("app", app)]).await;
        assert_eq!(scene.runs(app).await, if app == "other" { "tight" } else { "wide" }, "{app}");
    }
    scene.create([pod("cornered", 1).label("app", "barred").selects(HOSTNAME, "tight")]).await;
    scene.waits("cornered", "barred by another pod's anti-affinity").await;
    scene.delete("a").await;
    scene.runs("cornered").await;
    scene.verify().await;
}

#[tokio::test]
async fn a_pod_is_planned_again_when_its_companion_comes_or_is_relabelled() {
    let team =
        Object(host("cache")).with(json!({"namespaceSelector": {"matchLabels": {"team": "ml"}}})).0;
    let pods = [pod("local", 1).requires(NEAR, host("db")), pod("remote", 1).requires(NEAR, team)];
    let others = [object("v1", "Namespace", "other"), resident("cache", "wide").namespace("other")];
    let scene = Scene::start(two_nodes().into_iter().chain(others).chain(pods)).await;
    scene.waits("local", "affinity to other pods").await;
    scene.create([resident("db", "wide")]).await;
    assert_eq!(scene.runs("local").await, "wide");
    scene.waits("remote", "affinity to other pods").await;
    scene
        .api
        .patch("/api/v1/namespaces/other", json!({"metadata": {"labels": {"team": "ml"}}}))
        .await
        .unwrap();
    assert_eq!(scene.runs("remote").await, "wide");
    scene.verify().await;
}

#[tokio::test]
async fn the_rules_hold_against_binds_that_the_watch_has_not_shown() {
    let apart = |name| pod(name, 1).label("app", "x").requires(AWAY, host("x"));
    let listening =
        |name| pod(name, 1).container(json!({"ports": [{"containerPort": 80, "hostPort": 80}]}));
    let (scene, proxy) =
        Scene::proxied([apart("a1"), apart("a2"), listening("p1"), listening("p2")]).await;
    for name in ["a1", "a2", "p1", "p2"] {
        scene.event(name, "FailedScheduling").await;
    }
    proxy.hold("/pods?");
    let [tight, wide] = two_nodes();
    scene.create([tight]).await;
    assert_eq!([scene.runs("a1").await, scene.runs("p1").await], ["tight"; 2]);
    scene.create([wide]).await;
    assert_eq!([scene.runs("a2").await, scene.runs("p2").await], ["wide"; 2]);
    scene.verify().await;
}

#[tokio::test]
async fn deployments_spread_as_they_ask() {
    let nodes = (0..6).map(|at| node(&format!("n{at}"), 32).label(ZONE, ["a", "b", "c"][at / 2]));
    let scene = Scene::start(nodes).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let hard = pod("hard", 1).spreads(term("hard", ZONE), 1, "DoNotSchedule");
    let soft = pod("soft", 1).spreads(host("soft"), 1, "ScheduleAnyway");
    scene.create([workload("Deployment", 20, hard), workload("Deployment", 12, soft)]).await;
    scene.app_reaches("hard", "Running", 20).await;
    let nodes = scene.app_reaches("soft", "Running", 12).await;
    assert!(nodes.chunk_by(|a, b| a == b).all(|pods| pods.len() == 2), "{nodes:?}");
    scene.verify().await;
}

#[tokio::test]
async fn the_config_chooses_to_spread() {
    let mut scene = Scene::without_weir([node("n1", 8), node("n2", 8)]).await;
    let config = scene.control_plane.file("weir.yaml");
    std::fs::write(&config, "version: 1\nstrategy: spread\n").unwrap();
    scene.start_weir(None, &["--config", config.to_str().unwrap()]);
    scene.create(["a", "b", "c", "d"].map(|name| pod(name, 1).label("app", "x"))).await;
    assert_eq!(scene.app_reaches("x", "Running", 4).await, ["n1", "n1", "n2", "n2"]);
    scene.verify().await;
}
