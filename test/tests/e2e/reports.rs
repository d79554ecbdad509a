//! Conditions, events, metrics and probes.

use serde_json::json;
use weir_test::objects::*;
use weir_test::proxy::{Fault, Proxy};
use weir_test::{items, text};

use crate::scene::{Scene, path, several};

/// For tests that count rounds: a pod that becomes due for a hold starts one.
const LATE_HOLDS: &str = "holds: {after: 1h}";

#[tokio::test]
async fn a_waiting_pod_says_why_in_its_condition_and_in_events() {
    let mut scene = Scene::without_weir([
        node("small", 1),
        node("tainted", 9).taint("gpu", "NoSchedule"),
        pod("p", 2),
    ])
    .await;
    let other =
        json!({"status": {"conditions": [{"type": "example.com/Checked", "status": "True"}]}});
    scene.api.patch(&path("p/status"), other).await.unwrap();
    scene.start_weir(None, &[]);

    let message =
        "0/2 nodes are available: 1 with insufficient cpu, 1 with the untolerated taint gpu.";
    let condition = scene.waits("p", message).await;
    assert_eq!(condition["reason"], "Unschedulable");
    assert!(condition["lastTransitionTime"].is_string());
    assert_eq!(items(&scene.pod("p").await["status"]["conditions"]).len(), 2);
    let event = scene.event("p", "FailedScheduling").await;
    assert_eq!(
        [&event["type"], &event["action"], &event["note"]].map(text),
        ["Warning", "Scheduling", message]
    );
    assert_eq!(event["regarding"]["uid"], scene.pod("p").await["metadata"]["uid"]);

    scene.create([node("large", 2)]).await;
    let event = scene.event("p", "Scheduled").await;
    let expected = ["Normal", "Binding", "Successfully assigned default/p to large"];
    assert_eq!([&event["type"], &event["action"], &event["note"]].map(text), expected);
    scene.verify().await;
}

/// Each later pod that gets its event shows that weir has been through the waiting one again.
#[tokio::test]
async fn quiet_at_rest() {
    let mut scene = Scene::without_weir([node("n1", 4)]).await;
    let (proxy, flag) =
        (Proxy::start(&scene.control_plane).await.unwrap(), scene.configure(LATE_HOLDS));
    scene.start_weir(Some(&proxy), &[&flag]).ready().await.unwrap();
    proxy.fail_next("huge/status", Fault::Status(500));
    scene
        .create([pod("huge", 64), pod("one", 1).gang("pair", 2), pod("other", 1).gang("pair", 2)])
        .await;
    scene.event("huge", "FailedScheduling").await;
    scene.event("one", "Scheduled").await;
    let of_gang =
        async |scene: &Scene| (proxy.requests("pods/one/"), scene.events("one").await.len());
    scene.create([node("n2", 4), pod("a", 1).selects(HOSTNAME, "n2")]).await;
    scene.event("a", "Scheduled").await;
    let before = of_gang(&scene).await;
    // A round is counted before its binds are sent, so that of `a` is in.
    let rounds = scene.weir().metric("weir_round_duration_seconds_count").await.unwrap();
    for beat in 0..20 {
        let ready =
            json!({"type": "Ready", "lastHeartbeatTime": format!("2026-01-01T00:00:{beat:02}Z")});
        scene
            .api
            .patch("/api/v1/nodes/n1/status", json!({"status": {"conditions": [ready]}}))
            .await
            .unwrap();
    }
    // This node comes after the heartbeats on their watch. It and its pod get a round each at most.
    scene.create([node("n3", 4), pod("c", 1).selects(HOSTNAME, "n3")]).await;
    scene.event("c", "Scheduled").await;
    assert!(
        scene.weir().metric("weir_round_duration_seconds_count").await.unwrap() <= rounds + 2.0
    );
    scene.start_weir(Some(&proxy), &[&flag]);
    scene.create([pod("b", 1)]).await;
    scene.event("b", "Scheduled").await;
    assert_eq!(of_gang(&scene).await, before);
    assert_eq!((proxy.requests("huge/status"), scene.events("huge").await.len()), (2, 1));
    assert_eq!(scene.events("huge").await[0].get("series"), None);
    // Each of the two processes publishes its settings, and stores nothing else.
    assert!(proxy.requests("POST /api/v1/namespaces/weir-system") <= 2);
    scene.verify().await;
}

/// Other tools parse these annotations, so they must stay as they are.
#[tokio::test]
async fn events_carry_annotations_and_a_repeat_raises_the_count() {
    let scene = Scene::start([node("n1", 1), pod("p", 2)]).await;
    let first = scene.event("p", "FailedScheduling").await;
    let expected = json!({"weir/cause": "InsufficientResource", "weir/starved-resource": "cpu"});
    assert_eq!(first["metadata"]["annotations"], expected);

    let cordon =
        |on: bool| scene.api.patch("/api/v1/nodes/n1", json!({"spec": {"unschedulable": on}}));
    for count in [2, 3] {
        cordon(true).await.unwrap();
        scene.waits("p", "marked unschedulable").await;
        cordon(false).await.unwrap();
        let repeated = async || {
            scene.events("p").await.into_iter().find(|event| {
                event["series"]["count"] == count
                    && event["metadata"]["name"] == first["metadata"]["name"]
            })
        };
        assert_eq!(weir_test::until("a repeat", repeated).await.unwrap()["note"], first["note"]);
    }
    assert_eq!(scene.events("p").await.len(), 2);

    scene.create([node("n2", 2)]).await;
    assert_eq!(
        scene.event("p", "Scheduled").await["metadata"]["annotations"],
        json!({"weir/node": "n2"})
    );
    scene.verify().await;
}

#[tokio::test]
async fn a_bad_annotation_keeps_its_pod_pending_until_it_is_mended() {
    let bandwidth = "kubernetes.io/ingress-bandwidth";
    let pods = [
        pod("slow", 1).annotation(bandwidth, "10Mbps"),
        pod("typo", 1).annotation("weir/typo", "1"),
    ];
    let scene = Scene::start(pods.into_iter().chain([node("n1", 4)])).await;
    let condition =
        scene.waits("slow", "ingress-bandwidth is \"10Mbps\", but it must be a quantity").await;
    assert_eq!(condition["reason"], "InvalidAnnotation");
    scene.waits("typo", "weir/typo is \"1\"").await;
    scene
        .api
        .patch(&path("slow"), json!({"metadata": {"annotations": {bandwidth: "10M"}}}))
        .await
        .unwrap();
    scene.runs("slow").await;
    scene.verify().await;
}

#[tokio::test]
async fn scheduling_needs_no_events_and_a_refused_condition_is_tried_again() {
    let mut scene = Scene::without_weir([node("n1", 1), pod("fits", 1), pod("huge", 9)]).await;
    let proxy = Proxy::start(&scene.control_plane).await.unwrap();
    proxy.hold("/api/v1/events");
    proxy.fail_next("huge/status", Fault::Status(403));
    scene.start_weir(Some(&proxy), &[]);
    scene.runs("fits").await;
    scene.waits("huge", "insufficient cpu").await;
    scene.verify().await;
}

#[tokio::test]
async fn the_longest_name_still_gets_its_event() {
    let name = format!("{}.{}", "a".repeat(229), "b".repeat(23));
    let scene = Scene::start([node("n1", 1), pod(&name, 1)]).await;
    scene.event(&name, "Scheduled").await;
    scene.verify().await;
}

/// Dashboards and probes rely on these names.
#[tokio::test]
async fn metrics_and_probes_are_served() {
    let gated = pod("gated", 1).spec(json!({"schedulingGates": [{"name": "example.com/wait"}]}));
    let (mut scene, _proxy) =
        Scene::configured(LATE_HOLDS, [node("n1", 2), pod("fits", 1), pod("huge", 9), gated]).await;
    scene.event("fits", "Scheduled").await;
    scene.event("huge", "FailedScheduling").await;
    let weir = scene.weir();
    for probe in ["/healthz", "/livez", "/readyz"] {
        assert_eq!(weir.get(probe).await.unwrap(), (200, "ok\n".into()));
    }
    let expected = [
        (r#"scheduler_pending_pods{queue="active"}"#, 0.0),
        (r#"scheduler_pending_pods{queue="backoff"}"#, 0.0),
        (r#"scheduler_pending_pods{queue="gated"}"#, 1.0),
        (r#"scheduler_pending_pods{queue="unschedulable"}"#, 1.0),
        (r#"scheduler_schedule_attempts_total{profile="weir",result="scheduled"}"#, 1.0),
        (r#"scheduler_schedule_attempts_total{profile="weir",result="unschedulable"}"#, 1.0),
        (r#"scheduler_schedule_attempts_total{profile="weir",result="error"}"#, 0.0),
        (r#"weir_binds_total{outcome="bound"}"#, 1.0),
        ("weir_bind_duration_seconds_count", 1.0),
        ("weir_round_duration_seconds_count", 1.0),
        ("weir_events_dropped_total", 0.0),
    ];
    for (series, value) in expected {
        weir.metric_becomes(series, value).await.unwrap();
    }
    scene.verify().await;
}

#[tokio::test]
async fn the_binds_that_followed_a_flow_are_counted() {
    let nodes = [node("n1", 8), node("n2", 8)];
    let mut scene = Scene::start(nodes.into_iter().chain(several(12, pod("batch", 1)))).await;
    scene.weir().metric_becomes("weir_flow_binds_total", 12.0).await.unwrap();
    // A single pod needs no flow.
    scene.create([pod("alone", 1)]).await;
    scene.event("alone", "Scheduled").await;
    assert_eq!(scene.weir().metric("weir_flow_binds_total").await.unwrap(), 12.0);
    scene.verify().await;
}
