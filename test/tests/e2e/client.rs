//! weir as a client of the API server and as a server of its own, under the conditions of real clusters.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use weir_test::control_plane::write_kubeconfig;
use weir_test::objects::*;
use weir_test::process::Process;
use weir_test::proxy::Fault;
use weir_test::{items, text, until, weir};

use crate::answers::{ask, run};
use crate::scene::{Scene, several};

#[tokio::test]
async fn a_weir_without_its_api_server_says_so() {
    let (mut scene, proxy) = Scene::proxied([node("n1", 1)]).await;
    let weir = &*scene.weir();
    for (is_cut_off, value) in [(true, 0.0), (false, 1.0)] {
        if is_cut_off {
            proxy.hold("/")
        } else {
            proxy.release()
        }
        for gauge in ["weir_leader", "weir_api_server_reachable"] {
            weir.metric_becomes(gauge, value).await.unwrap();
        }
        let is_told = async || {
            (weir.get("/").await.is_ok()
                && weir.api("overview").await.ok()?["caveat"].is_string() == is_cut_off)
                .then_some(())
        };
        until("the page's caveat", is_told).await.unwrap();
    }
    scene.verify().await;
}

#[tokio::test]
async fn silent_clients_are_dropped_and_the_probes_go_on() {
    let mut scene = Scene::start([node("n1", 1)]).await;
    let weir = &*scene.weir();
    let log = weir.process.log();
    let address =
        log.split_once("listen=").and_then(|(_, rest)| rest.split_whitespace().next()).unwrap();
    let mut clients = Vec::from_iter((0..600).map(|_| TcpStream::connect(address).unwrap()));
    assert_eq!(weir.get("/livez").await.unwrap().0, 200);
    let files = std::fs::read_dir(format!("/proc/{}/fd", weir.process.id())).unwrap().count();
    assert!(files < 300, "{files}");
    let last = clients.last_mut().unwrap();
    last.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    last.read_to_end(&mut Vec::new()).unwrap();
    scene.verify().await;
}

/// In a network namespace of its own, where every interface is loopback.
#[tokio::test]
async fn a_port_alone_means_both_families() {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), Command::new("unshare"));
    let script = r#"ip link set lo up
        echo "name,count,cpu\nn,1,1" > nodes.csv; echo "name,arrival,runtime\nj,0,1" > jobs.csv
        "$0" simulate -f nodes.csv jobs.csv --serve :9348 & trap 'kill $!' EXIT
        for host in 127.0.0.1 '[::1]'; do curl -fsg --noproxy '*' --retry 60 --retry-delay 1 --retry-connrefused -o /dev/null "http://$host:9348/" || exit; done"#;
    command.args(["-rn", "sh", "-c", script]).arg(weir::binary().unwrap()).current_dir(&folder);
    let mut process = Process::start(command, folder.path().join("log")).unwrap();
    let status = until("both answers", async || process.exit_status()).await.unwrap();
    assert!(status.success(), "{}", process.log());
}

#[tokio::test]
async fn events_are_never_listed_in_full_and_an_expired_watch_of_them_is_no_trouble() {
    let (mut scene, proxy) = Scene::proxied([node("n1", 1)]).await;
    let watches = || proxy.requests("reason%3DEvicted");
    until("the watch", async || (watches() > 0).then_some(())).await.unwrap();
    let before = watches();
    let is_renewed = async || {
        proxy.expire_watches();
        (watches() > before).then_some(())
    };
    until("the next watch", is_renewed).await.unwrap();
    assert_eq!(
        proxy.requests("/events?&fieldSelector") + proxy.requests("/events?fieldSelector"),
        0
    );
    assert!(!scene.weir().process.log().contains("cannot watch events"));
    scene.verify().await;
}

#[tokio::test]
async fn a_command_gets_a_large_list_compressed() {
    let large = pod("large", 1).annotation("example.com/notes", "words ".repeat(20_000));
    let scene = Scene::without_weir(several(50, large)).await;
    let relay = scene.control_plane.delay(Duration::ZERO).await.unwrap();
    let jobs = ask(&scene.control_plane.kubeconfig(), &["get", "jobs"]).await;
    assert_eq!(items(&jobs["items"]).len(), 50);
    assert!(relay.bytes() < 1_000_000, "{} bytes for 6 MB of pods", relay.bytes());
}

#[tokio::test]
async fn what_kubectl_accepts_works_or_is_named() {
    let (scene, proxy) = Scene::proxied([node("n1", 1)]).await;
    proxy.fail_next("/api/v1/nodes?limit=500", Fault::Status(429));
    assert!(run(&proxy.kubeconfig, &["snapshot"]).await.unwrap().contains("n1"));

    let file = |name| scene.control_plane.file(name);
    let admin: Value =
        serde_json::from_slice(&std::fs::read(scene.control_plane.kubeconfig()).unwrap()).unwrap();
    let snapshot_as = async |user: Value| {
        write_kubeconfig(&file("other"), admin["clusters"][0]["cluster"].clone(), user).unwrap();
        run(&file("other"), &["snapshot"]).await
    };
    let token = text(&admin["users"][0]["user"]["token"]);
    for (saved, beside) in [(format!("{token}\n"), Value::Null), (token.into(), json!("stale"))] {
        std::fs::write(file("token"), saved).unwrap();
        snapshot_as(json!({"tokenFile": file("token"), "token": beside})).await.unwrap();
    }

    // The proxy's port is bound and not listening, so nothing could get through it.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let mut command = Command::new(weir::binary().unwrap());
    command.arg("snapshot").env_clear().env("KUBECONFIG", scene.control_plane.kubeconfig());
    let output = command
        .env("HTTPS_PROXY", format!("http://{}", closed.local_addr().unwrap()))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let script = "openssl req -new -newkey rsa:2048 -nodes -subj /CN=old -keyout old.key -out old.csr && { openssl req -x509 -x509v1 -config /dev/null -subj /CN=old -key old.key -out old.crt || openssl x509 -req -in old.csr -signkey old.key -out old.crt; }";
    assert!(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(file(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    let message =
        snapshot_as(json!({"client-certificate": file("old.crt"), "client-key": file("old.key")}))
            .await
            .unwrap_err();
    assert!(message.contains("X.509 version 1"), "{message}");
    scene.verify().await;
}
