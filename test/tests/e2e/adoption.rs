//! The chart's admission policies, which give weir the pods of a labelled namespace.

use http::Method;
use serde_json::{Value, json};
use weir_test::api::collection;
use weir_test::control_plane::ControlPlane;
use weir_test::objects::*;
use weir_test::process::tool;
use weir_test::until;

use crate::scene::Scene;
use crate::shipping::{ROOT, output};

const LABEL: &str = "weir/scheduler-name";
const DEFAULT: &str = "default-scheduler";

/// The spec that an object would be stored with.
async fn admitted(scene: &Scene, Object(object): Object) -> Value {
    let reply =
        scene.api.call(Method::POST, &format!("{}?dryRun=All", collection(&object)), &object).await;
    serde_json::from_str::<Value>(&reply.unwrap()).unwrap()["spec"].take()
}

#[tokio::test]
async fn a_labelled_namespace_goes_to_weir_without_a_change_to_its_manifests() {
    let control_plane = ControlPlane::with_features(&["MutatingAdmissionPolicy"]).await.unwrap();
    let namespaces = ["ml", "own"].map(|name| object("v1", "Namespace", name).label(LABEL, "weir"));
    let mut scene = Scene::on(control_plane, namespaces.into_iter().chain([node("n1", 8)])).await;
    scene.start_weir(None, &[]).ready().await.unwrap();
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let mut helm = tool("helm").unwrap();
    helm.env("KUBECONFIG", scene.control_plane.kubeconfig())
        .env("HOME", scene.control_plane.file("home"));
    output(helm.args([
        "install",
        "second",
        "deploy/chart",
        "--namespace=own",
        "--set=adoption.enabled=true,replicas=0",
    ]));

    let plain = || pod("p", 1).scheduler(DEFAULT).namespace("ml");
    let job = |pod: Object| workload("Job", 2, pod).namespace("ml");
    let is_in_force = async || {
        let has_policy = admitted(&scene, job(plain())).await["podFailurePolicy"].is_object();
        (has_policy && admitted(&scene, plain()).await["schedulerName"] == "weir").then_some(())
    };
    until("the policies", is_in_force).await.unwrap();

    let daemon = json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "u"}]}});
    let left_alone = [
        plain().namespace("default"),
        plain().namespace("own"),
        plain().scheduler("volcano"),
        plain().with(daemon),
        plain().spec(json!({"nodeName": "n1"})),
    ];
    for pod in left_alone {
        assert_eq!(
            admitted(&scene, pod.clone()).await["schedulerName"],
            pod.0["spec"]["schedulerName"],
            "{}",
            pod.0
        );
    }
    let own_policy =
        json!({"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [3]}}]});
    let left_alone = [
        job(plain()).namespace("default"),
        job(plain().scheduler("volcano")),
        job(plain()).spec(json!({"template": {"spec": {"restartPolicy": "OnFailure"}}})),
        job(plain()).spec(json!({"podFailurePolicy": own_policy})),
    ];
    for job in left_alone {
        assert_eq!(
            admitted(&scene, job.clone()).await["podFailurePolicy"],
            job.0["spec"]["podFailurePolicy"],
            "{}",
            job.0
        );
    }

    // No kube-scheduler runs here. The Job has no retry to spare, and still outlives a preemption.
    scene.create([job(pod("batch", 4).scheduler(DEFAULT)).spec(json!({"backoffLimit": 0}))]).await;
    scene.app_reaches("batch", "Running", 2).await;
    scene.create([priority_class("high", 100), pod("urgent", 8).ranked("high")]).await;
    scene.runs("urgent").await;
    scene.delete("urgent").await;
    scene.app_reaches("batch", "Running", 2).await;
    scene.verify().await;
}

#[test]
fn the_chart_says_so_where_the_api_is_not_served() {
    let mut helm = tool("helm").unwrap();
    let refusal = helm
        .current_dir(ROOT)
        .args(["template", "deploy/chart", "--set=adoption.enabled=true"])
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&refusal.stderr)
            .contains("needs the API of MutatingAdmissionPolicy")
    );
}
