//! Each way to declare a gang, by way of its example.

use serde_json::{Value, json};
use weir_test::kubelet::RUNS_FOR;
use weir_test::objects::*;
use weir_test::{account, items, until};

use crate::scene::{Scene, is_bound, several};

const VOLCANO_GROUPS: &str = "/apis/scheduling.volcano.sh/v1beta1/namespaces/default/podgroups";

fn example(name: &str) -> Vec<Object> {
    let text = std::fs::read_to_string(format!(
        "{}/../examples/gangs/{name}.yaml",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap();
    serde_saphyr::from_str_multiple::<Value, Vec<_>>(
        &text.replace("scheduling.k8s.io/v1alpha", "upstream.example.com/v1alpha"),
    )
    .unwrap()
    .into_iter()
    .map(Object)
    .collect()
}

/// A node for the pods of one example alone.
fn own_node(app: &str, index: usize, cpu: usize) -> Object {
    node(&format!("{app}-{index}"), cpu).label("for", app).label(ZONE, "a")
}

async fn phase_becomes(scene: &Scene, group: &str, phase: &str) {
    let has_it = async || {
        (scene.api.get(&format!("{VOLCANO_GROUPS}/{group}")).await.ok()?["status"]["phase"]
            == phase)
            .then_some(())
    };
    until(&format!("{group} to be {phase}"), has_it).await.unwrap();
}

/// Each waits whole while one CPU is missing. The CRDs are installed while weir runs.
#[tokio::test]
async fn every_example_waits_whole_and_starts_whole() {
    let (scene, proxy) = Scene::proxied([]).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    // This API server has no upstream groups, so CRDs stand in for them behind the proxy.
    proxy.detour("scheduling.k8s.io/v1alpha", "upstream.example.com/v1alpha");
    account::grant(&scene.api, &scene.control_plane.account, "upstream.example.com", "*")
        .await
        .unwrap();
    let kinds = [
        (COSCHEDULING, "PodGroup"),
        (VOLCANO, "PodGroup"),
        ("upstream.example.com/v1alpha2", "PodGroup"),
        ("upstream.example.com/v1alpha1", "Workload"),
    ];
    for (version, kind) in kinds {
        scene.api.install(crd(version, kind)).await.unwrap();
    }
    let examples = [
        ("job", 4),
        ("label", 4),
        ("coscheduling", 4),
        ("coscheduling-labels", 4),
        ("volcano", 4),
        ("poseidon", 3),
        ("upstream-podgroup", 4),
        ("upstream-workload", 4),
    ];
    for (app, minimum) in examples {
        scene.create([own_node(app, 0, minimum - 1)]).await;
        for mut object in example(app) {
            if let Some(spec) = object.0.pointer_mut("/spec/template/spec") {
                spec["nodeSelector"] = json!({"for": app});
                // This API server drops the upstream fields, so the proxy puts them back for weir.
                for field in ["schedulingGroup", "workloadRef"] {
                    if let Some(value) = spec.as_object_mut().unwrap().remove(field) {
                        spec["hostname"] = app.into();
                        proxy.garble(
                            &format!(r#""hostname":"{app}""#),
                            &format!(r#""{field}":{value}"#),
                        );
                    }
                }
            }
            scene.create([object]).await;
        }
        let says = format!("{} of {minimum} fit; the rest need 1 more cpu", minimum - 1);
        let have_said = async || {
            (scene.count(app, |pod| pod["status"].to_string().contains(&says)).await >= 3)
                .then_some(())
        };
        until(&format!("the pods of {app} to say {says}"), have_said).await.unwrap();
        assert_eq!(scene.count(app, is_bound).await, 0, "{app}");
        scene.create([own_node(app, 1, 1)]).await;
        scene.app_reaches(app, "Running", if app == "label" { 3 } else { minimum }).await;
    }
    phase_becomes(&scene, "volcano", "Running").await;
    scene.verify().await;
}

#[tokio::test]
async fn volcanos_phases_are_written_for_weirs_groups_only() {
    let mut scene = Scene::without_weir([node("n1", 4)]).await;
    scene.api.install(crd(VOLCANO, "PodGroup")).await.unwrap();
    let group = |name, cpu| {
        object(VOLCANO, "PodGroup", name)
            .spec(json!({"minMember": 2, "minResources": {"cpu": cpu}}))
    };
    let first = group("first", 3).label("weir/managed", "true");
    let second = group("second", 3).annotation("weir/managed", "true");
    scene.create([group("theirs", 1), first, second]).await;
    let flag = scene.configure("holds: {after: 1h}");
    scene.start_weir(None, &[&flag, "--scheduler-name=weir", "--scheduler-name=volcano"]);
    phase_becomes(&scene, "first", "Inqueue").await;

    // The first holds room for its pods to come, which operators give a name of their own choice.
    scene.create([pod("other", 2)]).await;
    scene.waits("other", "held for a job ahead in line").await;
    scene.delete("other").await;
    let groups = scene.api.get(VOLCANO_GROUPS).await.unwrap();
    assert!(items(&groups["items"]).iter().map(|group| group["status"]["phase"].as_str()).eq([
        Some("Inqueue"),
        None,
        None
    ]));
    let member =
        pod("member", 1).scheduler("volcano").annotation("scheduling.k8s.io/group-name", "first");
    scene.create(several(2, member.annotation(RUNS_FOR, 0.5))).await;
    phase_becomes(&scene, "first", "Completed").await;
    phase_becomes(&scene, "second", "Inqueue").await;

    scene.configure("gangs: {allVolcanoGroups: true}");
    phase_becomes(&scene, "theirs", "Inqueue").await;
    scene.verify().await;
}

#[tokio::test]
async fn kueues_annotations_keep_a_gang_in_one_rack() {
    let machine = |name, rack| node(name, 2).label("rack", rack);
    let scene = Scene::start([
        machine("a1", "a"),
        machine("b1", "b"),
        machine("b2", "b"),
        machine("c1", "c"),
    ])
    .await;
    let gang = |name, size, kind| {
        several(
            size,
            pod(name, 2)
                .gang(name, size)
                .annotation(&format!("kueue.x-k8s.io/podset-{kind}-topology"), "rack"),
        )
    };
    scene.create(gang("close", 2, "required")).await;
    assert_eq!(scene.app_reaches("close", "Running", 2).await, ["b1", "b2"]);
    scene.create(gang("strict", 2, "required")).await;
    scene.waits("strict-0", "1 of 2 fit; the rest need 2 more cpu in one rack").await;
    scene.create(gang("loose", 2, "preferred")).await;
    assert_eq!(scene.app_reaches("loose", "Running", 2).await, ["a1", "c1"]);
    scene.verify().await;
}

#[tokio::test]
async fn odd_objects() {
    let (mut scene, proxy) =
        Scene::configured("queues: [{name: rich, guarantee: {cpu: 100}}]", [node("n1", 8)]).await;
    let flag = scene.configure("queues: [{name: rich, guarantee: {cpu: 100}}]");
    let member = |name: &str| pod(name, 1).label("scheduling.x-k8s.io/pod-group", name);
    let group = |name: &str| object(COSCHEDULING, "PodGroup", name);
    let ordinary = async |scene: &Scene| {
        scene.create([pod("ordinary", 1)]).await;
        scene.runs("ordinary").await;
        scene.delete("ordinary").await;
    };
    scene.create([member("early")]).await;
    assert_eq!(scene.waits("early", "waits for its PodGroup").await["reason"], "WaitingForGang");
    ordinary(&scene).await;
    scene.api.install(crd(COSCHEDULING, "PodGroup")).await.unwrap();
    scene
        .create([group("early").spec(json!({"minMember": 1})), group("bare"), member("bare")])
        .await;
    scene.create([group("garbled").spec(json!({"minMember": "many"})), member("garbled")]).await;
    for name in ["early", "bare"] {
        scene.runs(name).await;
    }
    scene.waits("garbled", "spec.minMember").await;

    // A group goes while weir is asking for it, just before the bind.
    scene.create([group("brief")]).await;
    proxy.hold("podgroups/brief");
    scene.create([member("brief")]).await;
    until("the read", async || (proxy.requests("podgroups/brief") > 0).then_some(()))
        .await
        .unwrap();
    scene
        .api
        .delete(&format!("/apis/{COSCHEDULING}/namespaces/default/podgroups/brief"))
        .await
        .unwrap();
    // Once this runs, the watch of the groups has shown the deletion.
    scene.create([group("witness").spec(json!({"minMember": 1})), member("witness")]).await;
    scene.runs("witness").await;
    ordinary(&scene).await;
    proxy.release();
    scene.waits("brief", "waits for its PodGroup").await;
    scene.start_weir(Some(&proxy), &[&flag]);
    ordinary(&scene).await;

    let definition =
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/podgroups.scheduling.x-k8s.io";
    scene.api.delete(definition).await.unwrap();
    let is_gone = async || {
        let (status, _) = scene.api.send(http::Method::GET, definition, &Value::Null).await.ok()?;
        (status == 404).then_some(())
    };
    until("the CRD to go", is_gone).await.unwrap();
    scene.waits("garbled", "waits for its PodGroup").await;
    ordinary(&scene).await;
    scene.api.install(crd(COSCHEDULING, "PodGroup")).await.unwrap();
    scene.create([group("garbled")]).await;
    scene.runs("garbled").await;
    scene.verify().await;
}
