//! Gangs from start to mending.

use serde_json::json;
use weir_test::api::pod_path;

use weir_test::objects::*;
use weir_test::proxy::Fault;
use weir_test::until;

use crate::scene::{Scene, forbid, is_bound, path, several};

const GROUPS: &str = "/apis/scheduling.x-k8s.io/v1alpha1/namespaces/default/podgroups";

pub fn gang(name: &str, size: usize, cpu: usize) -> Vec<Object> {
    several(size, pod(name, cpu).gang(name, size))
}

async fn is_gone(scene: &Scene, name: &str) {
    until(&format!("{name} to go"), async || scene.api.get(&path(name)).await.err()).await.unwrap();
}

#[tokio::test]
async fn fits_only_in_sum_and_mixed_sizes() {
    let nodes = ["n1", "n2", "n3"].map(|name| node(name, 6));
    let (scene, _proxy) =
        Scene::configured("holds: {after: 0s}\nqueues: [{name: default, cap: {cpu: 18}}]", nodes)
            .await;
    scene.create(gang("first", 4, 4)).await;
    scene.waits("first-3", "3 of 4 fit").await;
    scene.create(gang("second", 3, 5)).await;
    scene.app_reaches("second", "Running", 3).await;
    assert_eq!(scene.count("first", is_bound).await, 0);

    scene.clear().await;
    scene.create([node("n4", 10)]).await;
    for sizes in [[5, 9], [9, 5]] {
        scene.create(sizes.map(|cpu| pod(&format!("p{cpu}"), cpu).gang("mixed", 2))).await;
        assert_eq!(scene.runs("p9").await, "n4");
        scene.runs("p5").await;
        scene.clear().await;
    }
    scene.verify().await;
}

#[tokio::test]
async fn growing_gang() {
    let mut scene = Scene::without_weir([node("n1", 5)]).await;
    scene.api.install(crd(COSCHEDULING, "PodGroup")).await.unwrap();
    let mut members = several(6, pod("member", 1).label("scheduling.x-k8s.io/pod-group", "g"));
    scene.create([object(COSCHEDULING, "PodGroup", "g").spec(json!({"minMember": 2}))]).await;
    scene.create(members.drain(..2)).await;
    let proxy = weir_test::proxy::Proxy::start(&scene.control_plane).await.unwrap();
    scene.start_weir(Some(&proxy), &[]);
    scene.app_reaches("member", "Running", 2).await;

    proxy.hold("podgroups?");
    scene.api.patch(&format!("{GROUPS}/g"), json!({"spec": {"minMember": 6}})).await.unwrap();
    scene.create(members).await;
    scene.waits("member-5", "5 of 6 fit").await;
    assert_eq!(scene.count("member", is_bound).await, 2);
    proxy.release();
    scene.create([node("n2", 1)]).await;
    scene.app_reaches("member", "Running", 6).await;
    scene.verify().await;
}

#[tokio::test]
async fn two_schedulers_and_a_gang() {
    for has_spare in [true, false] {
        let nodes =
            [node("n1", 4), node("n2", 4)].into_iter().chain(has_spare.then(|| node("n3", 5)));
        let (scene, proxy) =
            Scene::configured(if has_spare { "" } else { "gangs: {mendTimeout: 2s}" }, nodes).await;
        proxy.hold("schedulerName%21%3D");
        scene.create([pod("theirs", 3).foreign_on("n2")]).await;
        scene.runs("theirs").await;
        scene.create(gang("ours", 2, 3)).await;
        scene.app_reaches("ours", "Failed", 1).await;
        proxy.release();
        scene.create([pod("replacement", 3).gang("ours", 2)]).await;
        if has_spare {
            assert_eq!(scene.runs("replacement").await, "n3");
        } else {
            let failed = scene.pod("ours-1").await["status"]["reason"] == "OutOfcpu";
            let survivor = if failed { "ours-0" } else { "ours-1" };
            assert_eq!(
                scene.event(survivor, "GangIncomplete").await["metadata"]["annotations"]["weir/gang"],
                "ours"
            );
            scene.event(survivor, "GangReleased").await;
            is_gone(&scene, survivor).await;
        }
        assert_eq!(scene.kubelet.take_complaints().len(), 1);
        scene.verify().await;
    }
}

#[tokio::test]
async fn a_start_that_a_crash_cut_short_is_mended_first_or_else_released() {
    let config = "gangs: {mendTimeout: 2s}";
    let (mut scene, proxy) = Scene::configured("", [node("n1", 2)]).await;
    for is_mendable in [true, false] {
        let mut older = several(
            2,
            pod("a-older", 1).spec(json!({"schedulingGates": [{"name": "example.com/wait"}]})),
        );
        older.extend(gang("gang", 2, 1));
        (0..200).for_each(|_| proxy.fail_next("gang-1/binding", Fault::Status(429)));
        scene.start_weir(Some(&proxy), &[]);
        scene.create(older).await;
        scene.runs("gang-0").await;
        scene.weir().process.signal("KILL").unwrap();

        for name in ["a-older-0", "a-older-1"] {
            scene.api.patch(&path(name), json!({"spec": {"schedulingGates": null}})).await.unwrap();
        }
        scene.create((!is_mendable).then(|| pod("stranger", 1).foreign_on("n1"))).await;
        let flag = scene.configure(config);
        scene.start_weir(None, &[&flag]);
        if is_mendable {
            scene.runs("gang-1").await;
        } else {
            is_gone(&scene, "gang-0").await;
        }
        scene.clear().await;
    }
    scene.verify().await;
}

#[tokio::test]
async fn a_refused_bind_releases_a_new_gang_and_one_that_ran_is_left_alone() {
    let gated = pod("denied", 1)
        .gang("new", 2)
        .spec(json!({"schedulingGates": [{"name": "example.com/wait"}]}));
    let objects = [node("n1", 8), gated, pod("allowed", 1).gang("new", 2)]
        .into_iter()
        .chain(gang("ran", 2, 1));
    let (scene, _proxy) = Scene::configured("gangs: {mendTimeout: 2s}", objects).await;
    scene.app_reaches("ran", "Running", 2).await;
    scene.barrier().await;
    scene.delete("ran-1").await;
    forbid(&scene.api, "denied", &["pods/binding"], "request.name == 'denied'").await;
    scene.api.patch(&path("denied"), json!({"spec": {"schedulingGates": null}})).await.unwrap();
    scene.event("ran-0", "GangIncomplete").await;
    scene.event("allowed", "GangReleased").await;
    assert!(scene.pod("ran-0").await["metadata"]["deletionTimestamp"].is_null());
    scene.verify().await;
}

#[tokio::test]
async fn no_member_is_bound_before_all_have_their_volumes() {
    let class = object("storage.k8s.io/v1", "StorageClass", "slow").with(
        json!({"provisioner": "example.com/never", "volumeBindingMode": "WaitForFirstConsumer"}),
    );
    let claim = json!({"storageClassName": "slow", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mounts =
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    let objects = [node("n1", 2), class, object("v1", "PersistentVolumeClaim", "data").spec(claim)];
    let scene = Scene::start(objects.into_iter().chain([
        pod("plain", 1).gang("g", 2),
        pod("stateful", 1).gang("g", 2).spec(mounts.clone()),
    ]))
    .await;
    scene.waits("stateful", "waits for its volumes").await;
    scene.barrier().await;
    assert!(!is_bound(&scene.pod("plain").await));
    // Without that member the other is no gang, and gives its room back.
    scene.delete("stateful").await;
    scene.waits("plain", "needs 2 pods").await;

    // An extra member holds nobody up.
    scene.create([node("n2", 2), pod("extra", 1).gang("g", 2).spec(mounts)]).await;
    scene.waits("extra", "waits for its volumes").await;
    scene.create([pod("second", 1).gang("g", 2)]).await;
    scene.runs("plain").await;
    scene.verify().await;
}

/// `WEIR_CHURN` sets the number of groups.
#[tokio::test]
async fn churn() {
    let mut scene = Scene::without_weir((0..10).map(|at| node(&format!("n{at}"), 8))).await;
    scene.api.install(crd(COSCHEDULING, "PodGroup")).await.unwrap();
    scene.start_weir(None, &[]).ready().await.unwrap();
    let state = async |scene: &mut Scene| {
        let (_, metrics) = scene.weir().get("/metrics").await.unwrap();
        let tracked = metrics.lines().filter(|line| {
            line.starts_with("weir_tracked_objects") || line.starts_with("weir_gangs{")
        });
        // The usage counters appear with the first pod of a namespace, and do not depend on its gangs.
        let series = metrics.lines().filter(|line| !line.contains("weir_usage_"));
        (series.count(), tracked.map(str::to_owned).collect::<Vec<_>>())
    };
    let (before, mut memory) = (state(&mut scene).await, Vec::new());
    let batches: usize =
        std::env::var("WEIR_CHURN").map_or(300, |groups| groups.parse().unwrap()) / 50;
    for batch in 0..batches {
        let lives = (0..50).map(async |at| {
            let name = format!("g-{batch}-{at}");
            let member = pod(&name, 1).label("scheduling.x-k8s.io/pod-group", &name);
            let path = pod_path(&member.0);
            scene
                .create([
                    object(COSCHEDULING, "PodGroup", &name).spec(json!({"minMember": 1})),
                    member,
                ])
                .await;
            // Some go after their bind, and the others around it.
            if at % 2 == 0 {
                until("a bind", async || is_bound(&scene.pod(&name).await).then_some(()))
                    .await
                    .unwrap();
            }
            scene.api.delete_now(&path).await.unwrap();
            scene.api.delete(&format!("{GROUPS}/{name}")).await.unwrap();
        });
        futures::future::join_all(lives).await;
        memory.push(scene.weir().process.peak_mebibytes().unwrap());
    }
    until("weir to forget them", async || (state(&mut scene).await == before).then_some(()))
        .await
        .unwrap();
    println!(
        "peak MiB after each tenth: {:.1?}",
        memory.iter().step_by(batches.div_ceil(10)).chain(memory.last()).collect::<Vec<_>>()
    );
    scene.verify().await;
}
