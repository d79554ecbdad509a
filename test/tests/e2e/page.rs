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
/// The texts that someone would have to scroll sideways for.
const OFF_SCREEN: &str = "[...document.querySelectorAll('td, dd, p, a')]\
    .filter((one) => one.getBoundingClientRect().right > document.documentElement.clientWidth).map((one) => one.textContent)";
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
    let sections: [(&str, &[&str]); 14] = [
        ("", &["124", "3 nodes", "job has room held", "InsufficientResource (cpu)"]),
        ("waiting", &[MARKUP, "1 to 100 of 124", "unknown"]),
        ("jobs", &["default/train", "1 to 100 of 123"]),
        (
            "jobs/default/gang/train",
            &["0 of 3 pods placed", "1 of 121 waiting jobs", "Room is held on", "FailedScheduling"],
        ),
        ("jobs/default/pod/busy", &["running", "n2", "Likely end", "Scheduled"]),
        ("queues/default", &["capped at 900", "default/train"]),
        ("nodes/n2", &["default/busy", "default/train"]),
        ("timeline", &["n2", "default/train", "Its jobs end"]),
        ("usage", &["Pods started", "cpu hours a day", "Day, UTC"]),
        ("gangs", &["default/train", "0 of 3", "It was passed over"]),
        ("queues", &["default", "capped at 900"]),
        ("nodes", &["avoided", "held"]),
        ("history", &["n1", "UnexpectedAdmissionError", "still going on"]),
        ("nodes/n1", &["UnexpectedAdmissionError", "still going on"]),
    ];
    for (path, expected) in sections {
        browser.open(&format!("{site}/{path}")).await.unwrap();
        browser
            .shows(path, |words| expected.iter().all(|part| words.contains(part)))
            .await
            .unwrap();
        assert_eq!(browser.evaluate("document.images.length").await.unwrap(), 0);
        for (width, scheme) in [(390, "dark"), (1280, "light")] {
            browser.resize(width).await.unwrap();
            browser.prefer(scheme).await.unwrap();
            browser.screenshot(&format!("live-{}-{width}", path.replace('/', "-"))).await.unwrap();
            assert_eq!(browser.evaluate(OFF_SCREEN).await.unwrap(), json!([]), "{path} at {width}");
        }
    }
    browser.prefer("light").await.unwrap();
    let light = browser.evaluate(BACKGROUND).await.unwrap();
    browser.prefer("dark").await.unwrap();
    assert_ne!(browser.evaluate(BACKGROUND).await.unwrap(), light);

    // By keyboard alone: the third section, then the search.
    browser.open(&site).await.unwrap();
    browser.press(&[TAB, TAB, TAB, ENTER].concat()).await.unwrap();
    browser.shows("the waiting pods", |words| words.contains("1 to 100 of 124")).await.unwrap();
    until("the script", async || {
        (browser.evaluate("document.readyState").await.ok()? == "complete").then_some(())
    })
    .await
    .unwrap();
    browser.press("/late").await.unwrap();
    browser.shows("no match", |words| words.contains("Nothing matches")).await.unwrap();
    assert_eq!(
        browser.evaluate("location.pathname + location.search").await.unwrap(),
        "/search?q=late"
    );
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

    for (signal, is_stale) in [("STOP", true), ("CONT", false), ("TERM", true)] {
        weir.process.signal(signal).unwrap();
        browser.shows(signal, |words| words.contains("Not updating") == is_stale).await.unwrap();
    }
    scene.kubelet.take_complaints();
    scene.verify().await;
}

async fn html(scene: &mut Scene, path: &str) -> (u16, String) {
    Api::local(scene.weir().ui_port)
        .unwrap()
        .send(http::Method::GET, path, &json!(null))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_job_keeps_its_address_and_the_refresh_leaves_the_reader_alone() {
    let devices = |node: Object| {
        node.offers(GPU, 8).offers("a.example.com/nic", 99).offers("b.example.com/fpga", 99)
    };
    let nodes = ["a100-10", "a100-2", "a100-1"].map(|name| devices(node(name, 64)));
    let (mut scene, _proxy) = Scene::configured("holds: {after: 0s}", nodes).await;
    let full =
        |name| pod(name, 1).asks(GPU, 8).asks("a.example.com/nic", 2).asks("b.example.com/fpga", 2);
    scene.create(several(3, full("first").of_job("first"))).await;
    scene.app_reaches("first", "Running", 3).await;
    scene.create(several(2, full("whisper").gang("whisper", 2).of_job("whisper"))).await;
    scene.create([pod("other", 1).selects("no-node", "has-this")]).await;
    scene.waits("whisper-0", "Room is held").await;
    let browser = Browser::start(&scene.control_plane.file("")).await.unwrap();
    let site = format!("http://127.0.0.1:{}", scene.weir().ui_port);
    let shows = async |path: &str, parts: &[&str]| {
        browser.open(&format!("{site}{path}")).await.unwrap();
        browser.shows(path, |words| parts.iter().all(|part| words.contains(part))).await.unwrap()
    };

    shows("/", &["100%\nof 24 nvidia.com/gpu", "1\njob has room held"]).await;
    let nodes = shows("/nodes", &["a100-10"]).await;
    assert!(nodes.find("a100-2") < nodes.find("a100-10"), "{nodes}");
    for text in ["Whisper", "whisper%20", "job/whisper"] {
        shows(&format!("/search?q={text}"), &["Jobs\nJob", "Holds", "default/whisper"]).await;
        let words = shows(&format!("/waiting?q={text}"), &["default/whisper-0"]).await;
        assert!(!words.contains("NodeAffinity"), "{words}");
    }
    assert!(!shows("/gangs?q=absent", &["Nothing matches"]).await.contains("No room is held"));
    shows("/search?q=a100-2", &["Nodes\nNode"]).await;
    shows("/search?q=queue/def", &["Queues\nQueue"]).await;

    // The waits tick, and a new job overtakes the others, while a link has the focus and a name is selected.
    shows("/jobs", &["default/first"]).await;
    let link = r#"document.querySelector('a[href="/jobs/default/job/whisper"]')"#;
    browser
        .evaluate(&format!("({link}.focus(), getSelection().selectAllChildren({link}))"))
        .await
        .unwrap();
    scene.create([priority_class("high", 9), pod("newcomer", 999).ranked("high")]).await;
    browser.shows("the new job", |words| words.contains("default/newcomer")).await.unwrap();
    let reader = browser
        .evaluate(&format!("[document.activeElement === {link}, getSelection().toString()]"))
        .await;
    assert_eq!(reader.unwrap(), json!([true, "default/whisper"]));

    // A click that lasts through a refresh still arrives.
    browser.evaluate("getSelection().removeAllRanges()").await.unwrap();
    browser.press_on("a[href='/jobs/default/job/whisper']").await.unwrap();
    scene.delete("newcomer").await;
    let fetches = async || {
        browser.evaluate("performance.getEntriesByType('resource').length").await.unwrap().as_u64()
    };
    let before = fetches().await.unwrap();
    until("two refreshes", async || fetches().await.filter(|&count| count >= before + 2))
        .await
        .unwrap();
    browser.release().await.unwrap();
    browser
        .shows("the job", |words| {
            words.contains("Job default/whisper") && words.contains("Estimated start")
        })
        .await
        .unwrap();

    for name in ["first-0", "first-1", "first-2"] {
        scene.delete(name).await;
    }
    browser
        .shows("it running", |words| {
            words.contains("2 of 2 pods placed") && words.contains("Scheduled")
        })
        .await
        .unwrap();
    scene.clear().await;
    browser
        .shows("its end", |words| words.contains("ended") && words.contains("FailedScheduling"))
        .await
        .unwrap();
    assert_eq!(browser.complaints().await.unwrap(), [""; 0]);

    for (path, words) in
        [("/nodes/absent", "no node of this name"), ("/absent", "nothing at this address")]
    {
        let (status, page) = html(&mut scene, path).await;
        assert!(status == 404 && page.contains(words) && !page.contains("no trouble"), "{page}");
    }
    let standby = weir::Weir::start(&scene.control_plane.weir_kubeconfig(), "info", &[]).unwrap();
    standby.ready().await.unwrap();
    browser.open(&format!("http://127.0.0.1:{}/waiting", standby.ui_port)).await.unwrap();
    assert!(
        !browser
            .shows("the standby", |words| words.contains("stands by"))
            .await
            .unwrap()
            .contains("Nothing waits")
    );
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
            [
                MARKUP,
                "Stranded GPUs",
                "one pod at a time puts each pod",
                "Time since the first arrival",
            ]
            .iter()
            .all(|part| words.contains(part))
        })
        .await
        .unwrap();
    let counts = "[document.images.length, document.querySelectorAll('.plot path').length]";
    assert_eq!(browser.evaluate(counts).await.unwrap(), json!([0, 15]));
    assert!(
        browser.evaluate("document.querySelectorAll('td mark').length").await.unwrap().as_u64()
            > Some(10)
    );
    browser.screenshot("report").await.unwrap();
    browser.open(&format!("http://127.0.0.1:{port}/")).await.unwrap();
    browser
        .shows("the overview", |words| {
            words.contains("This is a simulation")
                && words.contains("40 nodes")
                && words.contains("+0s")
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
