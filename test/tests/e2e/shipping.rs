//! The chart, the plain manifest and the workflow.

use std::process::Command;

use serde_json::{Value, json};
use weir_test::objects::{crd, object};
use weir_test::process::tool;
use weir_test::weir::Weir;
use weir_test::{account, items, text};

use crate::scene::Scene;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.current_dir(ROOT).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {stdout}{stderr}");
    stdout
}

#[test]
fn the_manifest_is_the_chart_and_the_linters_pass() {
    let helm = std::path::PathBuf::from(tool("helm").unwrap().get_program());
    let path = format!("{}:{}", helm.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let rendered = output(Command::new(format!("{ROOT}/deploy/render")).env("PATH", path));
    assert_eq!(
        rendered,
        include_str!("../../../deploy/weir.yaml"),
        "run deploy/render >deploy/weir.yaml"
    );
    assert!(
        rendered.contains(concat!("\"weir:", env!("CARGO_PKG_VERSION"), "\"")),
        "the chart's appVersion is not weir's"
    );
    output(tool("helm").unwrap().args(["lint", "--strict", "deploy/chart"]));
    output(tool("actionlint").unwrap().arg(".github/workflows/kind.yaml"));
}

#[tokio::test]
async fn the_chart_installs_and_weir_runs_as_it_says() {
    let scene = Scene::without_weir([object("v1", "Namespace", "batch")
        .label("pod-security.kubernetes.io/enforce", "restricted")])
    .await;
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        scene.api.install(crd("monitoring.coreos.com/v1", kind)).await.unwrap();
    }
    let mut helm = tool("helm").unwrap();
    helm.env("KUBECONFIG", scene.control_plane.kubeconfig())
        .env("HOME", scene.control_plane.file("home"));
    let values = "serviceMonitor.enabled=true,prometheusRule.enabled=true,schedulerNames={My.Batch,volcano},config.strategy=spread";
    output(helm.args(["install", "second", "deploy/chart", "--namespace=batch", "--set", values]));

    // Its pod passes the restricted standard.
    let deployment =
        scene.api.get("/apis/apps/v1/namespaces/batch/deployments/second").await.unwrap();
    let spec = &deployment["spec"]["template"]["spec"];
    scene.create([object("v1", "Pod", "weir").namespace("batch").spec(spec.clone())]).await;

    let config = scene.control_plane.file("config.yaml");
    std::fs::write(&config, text(&scene.api.get("/api/v1/namespaces/batch/configmaps/second").await.unwrap()["data"]["config.yaml"])).unwrap();
    let flags = items(&spec["containers"][0]["args"])[1..]
        .iter()
        .map(|flag| text(flag).replace("/etc/weir/config.yaml", config.to_str().unwrap()));
    let flags: Vec<String> = flags.filter(|flag| !flag.starts_with("--listen")).collect();
    let weir = Weir::start(
        &scene.control_plane.kubeconfig(),
        "info",
        &Vec::from_iter(flags.iter().map(String::as_str)),
    )
    .unwrap();
    weir.metric_reaches("weir_leader", 1.0).await.unwrap();
    let leases = scene.api.list(account::LEASE.trim_end_matches("/weir-leader")).await.unwrap();
    let role = scene
        .api
        .get("/apis/rbac.authorization.k8s.io/v1/namespaces/batch/roles/second")
        .await
        .unwrap();
    assert_eq!(role["rules"][2]["resourceNames"], json!([leases[0]["metadata"]["name"]]));

    // The API server says which FlowSchema a request went through.
    let schema = scene
        .api
        .get("/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/weir-lease")
        .await
        .unwrap();
    let request = http::Request::get(account::LEASE).body(Vec::new().into()).unwrap();
    let reply = scene.control_plane.account.client.send(request).await.unwrap();
    assert_eq!(
        Value::from(reply.headers()["x-kubernetes-pf-flowschema-uid"].to_str().unwrap()),
        schema["metadata"]["uid"]
    );
}
