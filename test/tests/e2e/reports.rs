//! Conditions, events, metrics and probes.

use serde_json::json;
use weir_test::objects::*;
use weir_test::proxy::Fault;
use weir_test::{items, text};

use crate::scene::{Scene, path};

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

#[tokio::test]
async fn a_cause_is_written_once_even_across_a_restart() {
    let (mut scene, proxy) = Scene::proxied([node("n1", 4)]).await;
    proxy.fail_next("huge/status", Fault::Status(500));
    scene.create([pod("huge", 64)]).await;
    scene.event("huge", "FailedScheduling").await;
    scene.create([node("n2", 4), pod("a", 1).selects(HOSTNAME, "n2")]).await;
    scene.event("a", "Scheduled").await;
    scene.start_weir(Some(&proxy), &[]);
    scene.create([pod("b", 1)]).await;
    scene.event("b", "Scheduled").await;
    assert_eq!((proxy.requests("huge/status"), scene.events("huge").await.len()), (2, 1));
    scene.verify().await;
}

#[tokio::test]
async fn the_longest_name_still_gets_its_event() {
    let name = format!("{}.{}", "a".repeat(229), "b".repeat(23));
    let scene = Scene::start([node("n1", 1), pod(&name, 1)]).await;
    assert_eq!(scene.event(&name, "Scheduled").await["regarding"]["name"], *name);
    scene.verify().await;
}

/// Dashboards and probes rely on these names.
#[tokio::test]
async fn metrics_and_probes_are_served() {
    let gated = pod("gated", 1).spec(json!({"schedulingGates": [{"name": "example.com/wait"}]}));
    let mut scene = Scene::start([node("n1", 2), pod("fits", 1), pod("huge", 9), gated]).await;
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
        assert_eq!(weir.metric(series).await.unwrap(), value, "{series}");
    }
    scene.verify().await;
}
