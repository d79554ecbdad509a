//! `weir plan` on a manifest, against what the real API server and controllers make of it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use weir_test::api::PODS;
use weir_test::objects::*;
use weir_test::{items, text, until, until_within};

use crate::answers::ask;
use crate::scene::{Scene, is_bound, unscheduled};

/// Three pods of each kind, from one template.
fn manifests(pod: impl Fn(&str) -> Object) -> Vec<Object> {
    let [job, run] = ["job", "cron"].map(|name| workload("Job", 3, pod(name)));
    let cron = json!({"schedule": "* * * * *", "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": run.0["spec"]}});
    let mut controller =
        workload("ReplicationController", 3, pod("controller")).with(json!({"apiVersion": "v1"}));
    controller.0["spec"]["selector"] = json!({"app": "controller"});
    vec![
        object("batch/v1", "CronJob", "cron").spec(cron),
        job,
        workload("Job", 3, pod("indexed")).spec(json!({"completionMode": "Indexed"})),
        workload("Deployment", 3, pod("deployment")),
        workload("ReplicaSet", 3, pod("set")),
        workload("StatefulSet", 3, pod("stateful"))
            .spec(json!({"podManagementPolicy": "Parallel", "ordinals": {"start": 5}})),
        controller,
    ]
}

async fn planned(scene: &Scene, command: &[&str], manifest: &Object) -> Value {
    let path = scene.control_plane.file("manifest.json");
    std::fs::write(&path, manifest.0.to_string()).unwrap();
    ask(
        &scene.control_plane.kubeconfig(),
        &[command, &["--live", "-f", path.to_str().unwrap()]].concat(),
    )
    .await
}

fn name(manifest: &Object) -> &str {
    text(&manifest.0["metadata"]["name"])
}

fn apart(selector: Value, keys: &[&str]) -> Value {
    json!({"topologyKey": HOSTNAME, "labelSelector": selector, "matchLabelKeys": keys})
}

#[tokio::test]
async fn plan_does_to_each_kind_what_admission_and_its_controller_do() {
    let limits = json!({"limits": [{"type": "Container", "default": {"memory": "1Gi"}}]});
    let class = json!({"handler": "vm", "overhead": {"podFixed": {"cpu": "250m"}}, "scheduling": {"nodeSelector": {"vm": "yes"}}});
    let scene = Scene::start([
        node("n1", 64).label("vm", "yes"),
        node("n2", 64).label("vm", "yes"),
        node("n3", 64),
        object("v1", "LimitRange", "defaults").spec(limits),
        object("node.k8s.io/v1", "RuntimeClass", "vm").with(class),
    ])
    .await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let all = manifests(|name| {
        let term = apart(json!({}), &["group"]);
        pod(name, 1)
            .label("group", name)
            .spec(json!({"runtimeClassName": "vm"}))
            .requires("podAntiAffinity", term)
    });
    let outline = |job: &Value| {
        json!([
            job["kind"],
            job["pods"],
            job["placed"],
            job["nodes"],
            job["requests"],
            job["message"]
        ])
    };
    let mut expected = Vec::new();
    for manifest in &all {
        expected.push(outline(&planned(&scene, &["get", "jobs"], manifest).await["items"][0]));
    }
    let names = planned(&scene, &["plan"], &all[5]).await;
    assert_eq!(
        [&names["placements"][0]["pod"], &names["pending"][0]["pod"]],
        ["stateful-5", "stateful-7"]
    );
    scene.create(all.clone()).await;

    for (index, manifest) in all.iter().enumerate().rev() {
        let app = name(manifest);
        let query = format!("{PODS}?labelSelector=app={app}");
        let is_settled = |pod: &Value| is_bound(pod) || unscheduled(pod).is_some();
        let settled = async || {
            scene
                .api
                .list(&query)
                .await
                .ok()
                .filter(|pods| pods.len() == 3 && pods.iter().all(is_settled))
        };
        // A CronJob may have a minute to go.
        let pods = until_within(Duration::from_secs(150), app, settled).await.unwrap();
        let real =
            ask(&scene.control_plane.kubeconfig(), &["get", "jobs", "-l", &format!("app={app}")])
                .await;
        assert_eq!(outline(&real["items"][0]), expected[index], "{app}");
        assert_eq!(
            json!([real["items"][0]["placed"], real["items"][0]["requests"]["cpu"]]),
            json!([2, 3750])
        );

        // Only pods that have every label of the real ones repel each other here.
        let keys = BTreeSet::from_iter(
            pods[0]["metadata"]["labels"].as_object().unwrap().keys().filter(|key| *key != "group"),
        );
        let all_keys =
            Value::from_iter(keys.iter().map(|key| json!({"key": key, "operator": "Exists"})));
        let term = apart(json!({"matchExpressions": all_keys}), &[]);
        let twin = manifests(|name| {
            pod(name, 1).selects(HOSTNAME, "n3").requires("podAntiAffinity", term.clone())
        });
        let plan = planned(&scene, &["plan"], &twin[index].clone().namespace("other")).await;
        assert_eq!(plan["workloads"][0]["placed"], 1, "{app} with {keys:?}");
    }
    for subject in ["cronjob/cron", "deployment/deployment", "statefulset/stateful"] {
        assert_eq!(
            ask(&scene.control_plane.kubeconfig(), &["explain", subject]).await["pods"],
            json!({"total": 3, "waiting": 1})
        );
    }

    scene
        .api
        .patch("/apis/batch/v1/namespaces/default/jobs/job", json!({"spec": {"suspend": true}}))
        .await
        .unwrap();
    let is_suspended = async || {
        let jobs = ask(&scene.control_plane.kubeconfig(), &["get", "jobs", "job"]).await;
        items(&jobs["items"]).iter().all(|job| job["state"] == "suspended").then_some(())
    };
    until("the Job to be suspended", is_suspended).await.unwrap();
    assert_eq!(
        ask(&scene.control_plane.kubeconfig(), &["explain", "job/job"]).await["state"],
        "suspended"
    );
    scene.verify().await;
}
