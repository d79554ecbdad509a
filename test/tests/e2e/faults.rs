//! Slow watches, failed binds and odd objects, through the proxy.

use serde_json::json;
use weir_test::api::NODES;
use weir_test::objects::*;
use weir_test::proxy::{Fault, Proxy};
use weir_test::until;

use crate::scene::{FORBIDDEN, POLICIES, Scene, forbid};

const BOUND: &str = r#"weir_binds_total{outcome="bound"}"#;
const UNSCHEDULABLE: &str = r#"scheduler_pending_pods{queue="unschedulable"}"#;
const INFORMERS: usize = 16;
const OWN_PODS: &str = "schedulerName%3Dweir";

/// Three binds are done but unseen when the limit rises. Exactly one more pod fits.
#[tokio::test]
async fn bind_in_flight() {
    let capped = |cpu| format!("queues: [{{name: default, cap: {{cpu: {cpu}}}}}]");
    for limit in ["node", "queue"] {
        let names = ["a", "b", "c", "d", "e"];
        let (mut scene, proxy) = Scene::configured(
            &capped(if limit == "queue" { 6 } else { 99 }),
            names.map(|name| pod(name, 2)),
        )
        .await;
        for name in names {
            scene.event(name, "FailedScheduling").await;
        }
        proxy.hold(OWN_PODS);
        scene.create([node("n1", if limit == "node" { 6 } else { 99 })]).await;
        scene.weir().metric_reaches(BOUND, 3.0).await.unwrap();
        if limit == "node" {
            let patch = json!({"status": {"allocatable": {"cpu": 8}}});
            scene.api.patch(&format!("{NODES}/n1/status"), patch).await.unwrap();
        } else {
            scene.configure(&capped(8));
        }
        scene.runs("d").await;
        scene.weir().metric_becomes(UNSCHEDULABLE, 1.0).await.unwrap();

        proxy.release();
        scene
            .waits("e", if limit == "node" { "insufficient cpu" } else { "capped at 8 cpu" })
            .await;
        // Once the watch has caught up, no pod is counted twice: the room of one is room for one.
        scene.delete("a").await;
        scene.runs("e").await;
        assert_eq!(proxy.requests("/binding"), 5);
        scene.verify().await;
    }
}

#[tokio::test]
async fn lost_bind() {
    let (scene, proxy) = Scene::proxied([node("n1", 4), node("n2", 4)]).await;
    for fault in [Fault::Status(500), Fault::Status(429), Fault::Status(409), Fault::LoseReply] {
        let before = proxy.requests("/binding");
        proxy.fail_next("first/binding", fault);
        scene.create([pod("first", 4)]).await;
        until("a bind", async || (proxy.requests("/binding") > before).then_some(()))
            .await
            .unwrap();
        scene.create([pod("second", 4)]).await;
        assert_ne!(scene.runs("first").await, scene.runs("second").await, "{fault:?}");
        scene.delete("first").await;
        scene.delete("second").await;
        assert!(proxy.requests("/binding") - before <= 3, "the retries stop after {fault:?}");
    }
    scene.verify().await;
}

/// The reply is lost, the retry meets its own first attempt, and the watch says nothing yet.
#[tokio::test]
async fn a_conflict_with_an_earlier_attempt_keeps_the_room() {
    let (mut scene, proxy) = Scene::proxied([pod("first", 4), pod("second", 4)]).await;
    scene.event("first", "FailedScheduling").await;
    proxy.hold(OWN_PODS);
    proxy.fail_next("first/binding", Fault::LoseReply);
    scene.create([node("n1", 4)]).await;
    scene.weir().metric_reaches(r#"weir_binds_total{outcome="conflict"}"#, 1.0).await.unwrap();
    scene.create([node("n2", 8)]).await;
    assert_eq!((scene.runs("first").await, scene.runs("second").await), ("n1".into(), "n2".into()));
    assert_eq!(proxy.requests("first/binding"), 2);
    scene.verify().await;
}

#[tokio::test]
async fn watch_order() {
    let residents = [pod("on-n1", 4).foreign_on("n1"), pod("on-n2", 4).foreign_on("n2")];
    let mut scene =
        Scene::without_weir([node("n1", 4), node("n2", 4)].into_iter().chain(residents)).await;
    scene.create([pod("waiting", 4)]).await;
    let proxy = Proxy::start(&scene.control_plane).await.unwrap();

    // Whichever list comes last, nothing is planned before it.
    for late in ["/nodes", "schedulerName%21%3D"] {
        let watches = proxy.requests("watch=true");
        proxy.hold(late);
        let weir = scene.start_weir(Some(&proxy), &[]);
        until("the other lists", async || {
            (proxy.requests("watch=true") >= watches + INFORMERS - 1).then_some(())
        })
        .await
        .unwrap();
        assert_eq!(weir.get("/readyz").await.unwrap().0, 503);
        assert_eq!(weir.metric("weir_round_duration_seconds_count").await.unwrap(), 0.0);
        proxy.release();
        weir.ready().await.unwrap();
        scene.waits("waiting", "2 with insufficient cpu").await;
    }

    // A Node that is deleted and created again still has its pod.
    scene.api.delete(&format!("{NODES}/n2")).await.unwrap();
    scene.create([node("n2", 4).label("new", "yes"), pod("probe", 1).selects("new", "yes")]).await;
    scene.waits("probe", "1 with insufficient cpu, 1 not matching").await;

    // A deletion that the watch missed is found by the relist.
    proxy.hold("watch=true");
    scene.delete("on-n1").await;
    proxy.expire_watches();
    proxy.hold("nothing");
    assert_eq!(scene.runs("waiting").await, "n1");
    assert_eq!(proxy.requests("/binding"), 1);
    scene.verify().await;
}

#[tokio::test]
async fn a_reused_name_is_not_bound_in_the_place_of_the_old_pod() {
    let (mut scene, proxy) = Scene::proxied([pod("same", 1)]).await;
    scene.event("same", "FailedScheduling").await;
    proxy.hold(OWN_PODS);
    scene.delete("same").await;
    scene.create([pod("same", 8), node("small", 2)]).await;
    scene.weir().metric_reaches(r#"weir_binds_total{outcome="conflict"}"#, 1.0).await.unwrap();
    proxy.release();
    scene.waits("same", "insufficient cpu").await;
    scene.create([pod("next", 2)]).await;
    scene.runs("next").await;
    scene.verify().await;
}

#[tokio::test]
async fn objects_that_cannot_be_decoded_stop_nothing_else() {
    let objects = [
        node("odd", "7777m"),
        node("with-odd-pod", 9),
        node("fine", 2),
        pod("odd-resident", "7777m").foreign_on("with-odd-pod"),
        pod("odd-listed", "7777m"),
    ];
    let mut scene = Scene::without_weir(objects).await;
    let proxy = Proxy::start(&scene.control_plane).await.unwrap();
    proxy.garble("7777m", "plenty");
    scene.start_weir(Some(&proxy), &[]).ready().await.unwrap();
    scene.create([pod("odd-watched", "7777m"), pod("a", 2), pod("b", 3)]).await;
    assert_eq!(scene.runs("a").await, "fine");
    for name in ["odd-listed", "odd-watched"] {
        let condition =
            scene.waits(name, "resources.requests.cpu: \"plenty\" is not a quantity").await;
        assert_eq!(condition["reason"], "SchedulerError");
    }
    scene.waits("b", "2 with a Node or Pod object that cannot be read").await;
    scene.delete("odd-resident").await;
    assert_eq!(scene.runs("b").await, "with-odd-pod");
    scene.verify().await;
}

#[tokio::test]
async fn a_refused_pod_gives_up_its_room_and_quotes_the_server() {
    let scene = Scene::start([pod("banned", 4)]).await;
    forbid(&scene.api, "banned", &["pods/binding"], "request.name == 'banned'").await;
    scene.create([node("n1", 4)]).await;
    assert_eq!(scene.waits("banned", FORBIDDEN).await["reason"], "SchedulerError");
    scene.create([pod("next", 4)]).await;
    scene.runs("next").await;
    scene
        .api
        .delete(&format!("/apis/{POLICIES}/validatingadmissionpolicybindings/forbid"))
        .await
        .unwrap();
    scene.delete("next").await;
    scene.runs("banned").await;
    scene.verify().await;
}

#[tokio::test]
async fn planning_goes_on_and_sigterm_waits_while_a_bind_is_in_flight() {
    let (mut scene, proxy) = Scene::proxied([node("n1", 4)]).await;
    proxy.hold("slow/binding");
    scene.create([pod("slow", 1)]).await;
    scene.runs("slow").await;
    scene.create([pod("quick", 1)]).await;
    scene.runs("quick").await;

    let weir = scene.weir();
    weir.process.signal("TERM").unwrap();
    until("weir to drain", async || (weir.get("/readyz").await.ok()?.0 == 503).then_some(()))
        .await
        .unwrap();
    assert_eq!(weir.process.exit_status(), None);
    proxy.release();
    assert!(until("weir to end", async || weir.process.exit_status()).await.unwrap().success());
    // It stayed for the reply. The event is no proof, since weir gives that only a second.
    let log = weir.process.log();
    assert!(log.lines().any(|line| line.contains(" bound ") && line.contains("pod=slow")), "{log}");
    scene.verify().await;
}
