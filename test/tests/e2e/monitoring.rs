//! The metrics, the alerts and the dashboard, against a real Prometheus.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use weir_test::api::Api;
use weir_test::objects::*;
use weir_test::process::{Process, free_port, tool};
use weir_test::{items, text, until};

use crate::scene::Scene;
use crate::shipping::{ROOT, output};

async fn query(prometheus: &Api, expression: &str) -> Option<Value> {
    let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
    Some(
        prometheus.get(&format!("/api/v1/query?query={encoded}")).await.ok()?["data"]["result"]
            .take(),
    )
}

#[test]
fn the_alerts_pass_their_unit_tests() {
    output(tool("promtool").unwrap().args(["test", "rules", "deploy/alerts.test.yaml"]));
}

#[tokio::test]
async fn prometheus_scrapes_weir_and_answers_every_query_of_the_dashboard() {
    let objects = [node("n1", 2), pod("fits", 1), pod("huge", 9)];
    let (mut scene, _proxy) = Scene::configured(
        "queues: [{name: default, guarantee: {cpu: 1}, cap: {cpu: 20}}]",
        objects,
    )
    .await;
    let (port, target) = (free_port().unwrap(), format!("127.0.0.1:{}", scene.weir().port));
    let alerts = format!("{ROOT}/deploy/chart/files/alerts.yaml");
    let config = json!({
        "global": {"scrape_interval": "500ms"},
        "rule_files": [alerts],
        "scrape_configs": [{"job_name": "weir", "static_configs": [{"targets": [target]}]}],
    });
    std::fs::write(scene.control_plane.file("prometheus.yml"), config.to_string()).unwrap();
    let mut command = tool("prometheus").unwrap();
    command
        .current_dir(scene.control_plane.file(""))
        .arg(format!("--web.listen-address=127.0.0.1:{port}"));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=samples"]);
    let _server = Process::start(command, scene.control_plane.file("prometheus.log")).unwrap();
    let prometheus = Api::local(port).unwrap();

    let waiting = async || {
        (query(&prometheus, r#"weir_waiting_pods{reason="Unschedulable"}"#).await?[0]["value"][1]
            == "1")
            .then_some(())
    };
    until("Prometheus to count the waiting pod", waiting).await.unwrap();
    let dashboard: Value =
        serde_json::from_str(include_str!("../../../deploy/dashboard.json")).unwrap();
    for target in items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])) {
        let expression = text(&target["expr"]).replace("$__rate_interval", "1m");
        until(&expression, async || {
            query(&prometheus, &expression).await.filter(|series| !items(series).is_empty())
        })
        .await
        .unwrap();
    }

    let (_, metrics) = scene.weir().get("/metrics").await.unwrap();
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words
            .filter(|word| word.starts_with("weir_") || word.starts_with("scheduler_"))
            .map(Into::into)
            .collect()
    };
    assert!(names(&std::fs::read_to_string(alerts).unwrap()).is_subset(&names(&metrics)));
    let families: String =
        metrics.lines().filter(|line| line.starts_with("# TYPE")).collect::<Vec<_>>().join("\n");
    let undocumented = &names(&families) - &names(include_str!("../../../docs/reference.md"));
    assert_eq!(undocumented, BTreeSet::new());
    std::fs::write(scene.control_plane.file("metrics"), metrics).unwrap();
    let scraped = std::fs::File::open(scene.control_plane.file("metrics")).unwrap();
    output(tool("promtool").unwrap().args(["check", "metrics"]).stdin(scraped));
    scene.verify().await;
}
