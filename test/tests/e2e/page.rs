//! The page and the simulation's report, in a real browser.

use std::process::Command;

use serde_json::json;
use weir_test::api::Api;
use weir_test::browser::{Browser, ENTER, TAB};
use weir_test::kubelet::Defect;
use weir_test::objects::*;
use weir_test::process::{Process, free_port};
use weir_test::{items, text, until, weir};

use crate::scene::{Scene, several};

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const BACKGROUND: &str = "getComputedStyle(document.body).backgroundColor";

#[tokio::test]
async fn the_page_shows_the_cluster_live_and_keeps_text_as_text() {
    let nodes = ["n1", "n2", "n3"].map(|name| node(name, 8).offers(GPU, 8));
    let (mut scene, _proxy) =
        Scene::configured("holds: {after: 0s}\nqueues: [{name: default, cap: {cpu: 900}}]", nodes)
            .await;
    scene.kubelet.set_defect(Some(Defect {
        node: "n1".into(),
        resource: GPU,
        reason: "UnexpectedAdmissionError",
    }));
    scene.create([pod("lost", 1).asks(GPU, 1).selects(HOSTNAME, "n1")]).await;
    scene.episode("n1", json!({"podsLost": 1})).await;
    scene.create([pod("busy", 6).selects(HOSTNAME, "n2").annotation("weir/runtime", "1h")]).await;
    scene.runs("busy").await;
    scene.create(several(3, pod("train", 8).gang("train", 3))).await;
    scene.create([pod("odd", 1).annotation("weir/runtime", MARKUP)]).await;
    scene.api.create_all(several(120, pod("huge", 64))).await.unwrap();

    let browser = Browser::start(&scene.control_plane.file("")).await.unwrap();
    let site = format!("http://127.0.0.1:{}", scene.weir().ui_port);
    let sections: [(&str, &[&str]); 7] = [
        ("", &["124", "3 nodes", "InsufficientResource (cpu)"]),
        ("waiting", &[MARKUP, "1 to 100 of 124"]),
        ("gangs", &["default/train", "0 of 3", "It was passed over"]),
        ("queues", &["default", "capped at 900"]),
        ("nodes", &["avoided", "held"]),
        ("history", &["n1", "UnexpectedAdmissionError"]),
        ("nodes/n1", &["UnexpectedAdmissionError", "open"]),
    ];
    for (path, expected) in sections {
        browser.open(&format!("{site}/{path}")).await.unwrap();
        browser
            .shows(path, |words| expected.iter().all(|part| words.contains(part)))
            .await
            .unwrap();
        assert_eq!(browser.evaluate("document.images.length").await.unwrap(), 0);
        browser.screenshot(&format!("live-{}", path.replace('/', "-"))).await.unwrap();
    }
    browser.prefer("light").await.unwrap();
    let light = browser.evaluate(BACKGROUND).await.unwrap();
    browser.prefer("dark").await.unwrap();
    assert_ne!(browser.evaluate(BACKGROUND).await.unwrap(), light);

    // By keyboard alone: the second section, then its search.
    browser.open(&site).await.unwrap();
    browser.press(&[TAB, TAB, ENTER].concat()).await.unwrap();
    browser.shows("the waiting pods", |words| words.contains("1 to 100 of 124")).await.unwrap();
    until("the script", async || {
        (browser.evaluate("document.readyState").await.ok()? == "complete").then_some(())
    })
    .await
    .unwrap();
    browser.press("/late").await.unwrap();
    browser.shows("no match", |words| words.contains("Nothing matches")).await.unwrap();
    assert_eq!(browser.evaluate("location.search").await.unwrap(), "?q=late");
    scene.create([pod("latecomer", 64)]).await;
    browser.shows("the new pod", |words| words.contains("default/latecomer")).await.unwrap();
    browser.open(&format!("{site}/waiting?q=%22%3E{}", MARKUP.replace(' ', "%20"))).await.unwrap();
    assert_eq!(browser.evaluate("document.images.length").await.unwrap(), 0);
    assert_eq!(browser.complaints().await.unwrap(), [""; 0]);

    let weir = scene.weir();
    let page = weir.api("waiting?q=huge-11&limit=4&offset=8").await.unwrap();
    assert_eq!((&page["total"], items(&page["items"]).len()), (&json!(11), 3));
    assert_eq!(page["items"][0]["reason"], "Unschedulable");
    assert_eq!(weir.api("overview").await.unwrap()["capacity"][GPU], 24);
    for (list, field, value) in [
        ("nodes", "state", "avoided"),
        ("gangs", "state", "waiting"),
        ("holds", "name", "train"),
        ("queues", "path", "default"),
        ("causes", "reason", "Unschedulable"),
    ] {
        assert_eq!(weir.api(list).await.unwrap()["items"][0][field], value, "{list}");
    }
    let (status, _) = Api::local(weir.ui_port)
        .unwrap()
        .send(http::Method::POST, "/waiting", &json!({}))
        .await
        .unwrap();
    assert_eq!((status, weir.get("/waiting").await.unwrap().0), (405, 404));

    weir.process.signal("TERM").unwrap();
    browser.shows("that it is stale", |words| words.contains("Not updating")).await.unwrap();
    scene.kubelet.take_complaints();
    scene.verify().await;
}

#[tokio::test]
async fn a_simulation_has_a_report_and_a_page_without_a_cluster() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port().unwrap());
    let (config, report) =
        (folder.path().join(format!("{MARKUP}.yaml")), folder.path().join("report.html"));
    std::fs::write(&config, "version: 1").unwrap();
    let mut command = Command::new(weir::binary().unwrap());
    command
        .args(["simulate", "--speed=1e9", &format!("--serve=127.0.0.1:{port}")])
        .arg("--config")
        .arg(config)
        .arg("--report")
        .arg(&report);
    let simulation = Process::start(command, folder.path().join("log")).unwrap();
    let browser = Browser::start(folder.path()).await.unwrap();
    let is_over = async || simulation.log().contains("the replay is over").then_some(());
    weir_test::until_within(std::time::Duration::from_secs(600), "the replay", is_over)
        .await
        .unwrap();

    browser.open(&format!("file://{}", report.display())).await.unwrap();
    browser
        .shows("the report", |words| {
            [MARKUP, "one pod at a time", "Stranded GPUs"].iter().all(|part| words.contains(part))
        })
        .await
        .unwrap();
    let counts = "[document.images.length, document.querySelectorAll('.plot path').length]";
    assert_eq!(browser.evaluate(counts).await.unwrap(), json!([0, 15]));
    browser.screenshot("report").await.unwrap();
    browser.open(&format!("http://127.0.0.1:{port}/")).await.unwrap();
    browser
        .shows("the overview", |words| {
            words.contains("This is a simulation") && words.contains("40 nodes")
        })
        .await
        .unwrap();
    assert!(
        text(
            &browser
                .evaluate("document.querySelector('.plot path').getAttribute('d')")
                .await
                .unwrap()
        )
        .len()
            > 1000
    );
    assert_eq!(browser.complaints().await.unwrap(), [""; 0]);
}
