//! `weir get`, `weir usage` and `weir config check` against a live cluster.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};
use weir_test::objects::*;
use weir_test::process::{Process, tool};
use weir_test::{items, until, weir};

use crate::answers::{ask, run, tenant};
use crate::scene::{Scene, several};
use crate::shipping::output;

/// Without what the passing of time changes.
fn timeless(list: &Value) -> Vec<Value> {
    let mut rows = items(&list["items"]).to_vec();
    for row in rows.iter_mut().filter_map(Value::as_object_mut) {
        row.retain(|field, _| !matches!(field.as_str(), "waited" | "forecast" | "likelyEnd"));
    }
    rows
}

fn watch(scene: &Scene, kubeconfig: &Path, log: &str, flags: &[&str]) -> Process {
    let mut command = Command::new(weir::binary().unwrap());
    command.args(["get", "jobs", "--watch"]).args(flags).env("KUBECONFIG", kubeconfig);
    Process::start(command, scene.control_plane.file(log)).unwrap()
}

async fn prints(process: &Process, parts: &[&str]) {
    let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
    let printed =
        until(&parts.join(" "), async || process.log().lines().any(has_all).then_some(())).await;
    printed.unwrap_or_else(|error| panic!("{error}\n{}", process.log()));
}

#[tokio::test]
async fn the_commands_and_the_api_list_the_same_and_a_watch_follows_a_job_to_its_end() {
    let config = |paused| {
        format!(
            "holds: {{after: 0s}}\nqueues: [{{name: default, splitBy: {{label: user}}}}, {{name: idle, paused: {paused}}}]"
        )
    };
    let (mut scene, _proxy) =
        Scene::configured(&config(true), [node("n1", 8), node("n2", 8)]).await;
    let (admin, tenant) = (&scene.control_plane.kubeconfig(), &tenant(&scene).await);
    scene.create([pod("busy", 6).label("user", "u1").annotation("weir/runtime", "1h")]).await;
    scene.runs("busy").await;
    scene
        .create(several(2, pod("train", 8).label("user", "u2").gang("train", 2).of_job("train")))
        .await;
    scene.create([pod("parked", 0).label("weir/queue", "idle")]).await;
    let said = scene.waits("train-0", "Room is held").await;
    assert_eq!(scene.waits("parked", "Queue idle is paused").await["reason"], "QueuePaused");

    for list in ["jobs", "nodes", "queues"] {
        let weir = &*scene.weir();
        let both = async || {
            let mut both = [ask(admin, &["get", list]).await, weir.api(list).await.unwrap()]
                .map(|list| timeless(&list));
            both.iter_mut().for_each(|rows| rows.sort_by_key(|row| row["path"].to_string()));
            both
        };
        if until(list, async || {
            Some(both().await).filter(|[one, other]| one == other && one.len() > 1)
        })
        .await
        .is_err()
        {
            panic!("{:#}", json!(both().await));
        }
    }
    let jobs = ask(admin, &["get", "jobs"]).await;
    assert_eq!(
        (&jobs["items"][0]["queue"], &jobs["items"][0]["place"]),
        (&json!("default/u2"), &json!(1))
    );
    let own = ask(tenant, &["get", "jobs", "train"]).await;
    assert_eq!(
        (&own["items"][0]["message"], &own["items"][0]["queue"]),
        (&said["message"], &Value::Null)
    );
    assert_eq!(
        ask(tenant, &["get", "jobs", "busy"]).await["items"][0]["nodes"],
        jobs["items"][2]["nodes"]
    );
    assert!(run(tenant, &["get", "jobs", "-A"]).await.unwrap_err().contains("cannot list pods"));

    let plugins = scene.control_plane.file("");
    std::os::unix::fs::symlink(weir::binary().unwrap(), plugins.join("kubectl-weir")).unwrap();
    let kubectl = |args: &[&str]| {
        output(tool("kubectl").unwrap().env("PATH", &plugins).env("KUBECONFIG", admin).args(args))
    };
    assert!(kubectl(&["weir", "get", "jobs", "-n", "default"]).contains("job/train"));
    assert!(kubectl(&["weir", "get", "--help"]).contains("Usage: kubectl weir get"));
    let path = scene.control_plane.file("proposal.yaml");
    std::fs::write(&path, "version: 1\nqueues: [{name: a, guarantee: {cpu: 17}}]").unwrap();
    assert!(
        kubectl(&["weir", "config", "check", "--live", path.to_str().unwrap()])
            .contains("the nodes have 16")
    );

    let watches = [
        watch(&scene, admin, "admin.log", &["-o", "json"]),
        watch(&scene, tenant, "tenant.log", &[]),
    ];
    for watch in &watches {
        prints(watch, &["train", "waiting"]).await;
    }
    scene.delete("busy").await;
    scene.configure(&config(false));
    for watch in &watches {
        for parts in [["train", "running"], ["busy", "gone"], ["parked", "running"]] {
            prints(watch, &parts).await;
        }
    }
    scene.verify().await;
}

/// Those that are stored for a value.
async fn gpu_seconds(kubeconfig: &Path, value: &str) -> (f64, Value) {
    let report = ask(kubeconfig, &["usage", "--by", "value"]).await;
    let row = items(&report["items"])
        .iter()
        .find(|row| row["value"] == value)
        .cloned()
        .unwrap_or_default();
    (row["hours"][GPU].as_f64().unwrap_or(0.0) * 3600.0, row)
}

#[tokio::test]
async fn usage_outlives_a_stop_and_a_crash_and_is_never_counted_twice() {
    let mut scene =
        Scene::without_weir([node("n1", 8).offers(GPU, 8), priority_class("high", 9)]).await;
    let flag = scene.configure("queues: [{name: default, splitBy: {label: user}}]");
    let admin = &scene.control_plane.kubeconfig();
    scene.start_weir(None, &[&flag]).ready().await.unwrap();
    scene.create([pod("victim", 1).asks(GPU, 8).label("user", "u2")]).await;
    scene.runs("victim").await;
    let created = Instant::now();
    scene.create([pod("long", 1).asks(GPU, 8).label("user", "u1").ranked("high")]).await;
    scene.runs("long").await;
    let running = Instant::now();
    let series = r#"weir_usage_resource_seconds_total{pod_namespace="default",queue="default",resource="nvidia.com/gpu",value="u1"}"#;
    scene.weir().metric_reaches(series, 40.0).await.unwrap();

    for (signal, is_first) in [("TERM", true), ("KILL", false), ("TERM", false)] {
        let (stopped, weir) = (running.elapsed().as_secs_f64(), scene.weir());
        weir.process.signal(signal).unwrap();
        until("weir to end", async || weir.process.exit_status()).await.unwrap();
        // Seconds are whole, so each end of a stretch may be off by one.
        let (counted, _) = gpu_seconds(admin, "u1").await;
        assert!(
            counted <= 8.0 * (created.elapsed().as_secs_f64() + 1.0),
            "{counted} after {:?}",
            created.elapsed()
        );
        assert!(signal == "KILL" || counted >= 8.0 * (stopped - 2.0), "{counted} after {stopped}");
        scene.start_weir(None, &[&flag]).ready().await.unwrap();
        if is_first {
            scene.weir().metric_reaches(series, 40.0).await.unwrap();
        }
    }
    let [(_, long), (_, victim)] = [gpu_seconds(admin, "u1").await, gpu_seconds(admin, "u2").await];
    assert_eq!([&long["podsStarted"], &long["podsPreempted"], &victim["podsPreempted"]], [1, 0, 1]);

    let weir = &*scene.weir();
    until("the API to have the stored usage", async || {
        weir.api("usage?by=value")
            .await
            .ok()
            .filter(|report| report["total"] == 2 && report["items"][0]["podsStarted"] == 1)
    })
    .await
    .unwrap();
    let path = scene.control_plane.file("snapshot.json");
    std::fs::write(&path, run(admin, &["snapshot"]).await.unwrap()).unwrap();
    let report = ask(admin, &["usage", "-f", path.to_str().unwrap()]).await;
    assert_eq!(report["items"][0]["podsStarted"], 2);
    scene.verify().await;
}
