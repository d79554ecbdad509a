//! Faults in the middle of a burst of single pods and gangs, with two replicas.

use std::time::Duration;

use serde_json::json;
use weir_test::control_plane::write_kubeconfig;
use weir_test::objects::*;
use weir_test::proxy::Fault;
use weir_test::rig::{GANG_SIZE, Rig, Trouble};
use weir_test::weir::Weir;
use weir_test::{account, items, text, until};

use crate::scene::{Scene, path, unscheduled};

const NODES: usize = 6;
/// As many as fill the nodes exactly, so that any pod counted wrongly shows.
const JOBS: usize = 12;

/// Each fault strikes when the first job, a gang, has some of its pods bound and not all.
async fn survives(troubles: &[Trouble]) {
    let mut rig = Rig::start(NODES, Duration::from_secs(4)).await.unwrap();
    let api = rig.control_plane.api.clone();
    for &trouble in troubles {
        if trouble == Trouble::Compaction {
            // The leader knows this pod, and only the relist will show that it is gone.
            api.create(pod("vanishing", 0).selects("no-node", "has-this")).await.unwrap();
            let is_known = async || {
                let pod = api.get(&path("vanishing")).await.ok()?;
                unscheduled(&pod).is_some().then_some(())
            };
            until("the leader to see a pod", is_known).await.unwrap();
        }
        let pods = rig.jobs(JOBS);
        let last = format!("{}/binding", text(&pods[GANG_SIZE - 1].0["metadata"]["name"]));
        (0..2).for_each(|_| rig.proxy.fail_next(&last, Fault::Status(429)));
        if matches!(
            trouble,
            Trouble::Throttling
                | Trouble::ServerErrors
                | Trouble::LostReplies
                | Trouble::HungWatches
        ) {
            rig.inflict(trouble).await.unwrap();
            api.create_all(pods).await.unwrap();
        } else {
            api.create_all(pods).await.unwrap();
            until("the gang's last bind", async || (rig.proxy.requests(&last) > 0).then_some(()))
                .await
                .unwrap();
            if trouble == Trouble::Compaction {
                rig.proxy.hold("watch=true");
                api.delete_now(&path("vanishing")).await.unwrap();
            }
            rig.inflict(trouble).await.unwrap();
        }
        rig.settle().await.unwrap_or_else(|error| panic!("after {trouble:?}: {error:#}"));
        api.delete_now("/api/v1/namespaces/default/pods").await.unwrap();
    }
}

#[tokio::test]
async fn the_leader_is_killed_stopped_and_frozen() {
    survives(&[Trouble::Kill, Trouble::Terminate, Trouble::Freeze]).await;
}

#[tokio::test]
async fn the_api_server_and_etcd_restart() {
    survives(&[Trouble::RestartApiServer, Trouble::RestartEtcd]).await;
}

#[tokio::test]
async fn requests_are_throttled_fail_and_lose_their_replies() {
    survives(&[
        Trouble::Compaction,
        Trouble::Throttling,
        Trouble::ServerErrors,
        Trouble::LostReplies,
    ])
    .await;
}

#[tokio::test]
async fn a_watch_hangs_silently() {
    survives(&[Trouble::HungWatches]).await;
}

/// The standby's watch has not shown the last leader's bind when it takes over.
#[tokio::test]
async fn a_new_leader_sees_the_old_ones_binds_before_it_plans() {
    let mut scene = Scene::start([node("n1", 1)]).await;
    scene.weir().metric_becomes("weir_leader", 1.0).await.unwrap();
    let proxy = weir_test::proxy::Proxy::start(&scene.control_plane).await.unwrap();
    scene.create([pod("waiting", 1).selects("open", "yes")]).await;
    let standby = Weir::start(&proxy.kubeconfig, "debug", &[]).unwrap();
    standby.ready().await.unwrap();
    assert_eq!(standby.metric("weir_leader").await.unwrap(), 0.0);
    proxy.hold("schedulerName%3Dweir");
    scene.create([pod("bound", 1)]).await;
    scene.runs("bound").await;
    scene.weir().process.signal("TERM").unwrap();
    until("the leader to end", async || scene.weir().process.exit_status()).await.unwrap();

    let lists = proxy.requests("schedulerName%3Dweir&limit");
    scene
        .api
        .patch("/api/v1/nodes/n1", json!({"metadata": {"labels": {"open": "yes"}}}))
        .await
        .unwrap();
    until("a fresh list", async || {
        (proxy.requests("schedulerName%3Dweir&limit") >= lists.max(2)).then_some(())
    })
    .await
    .unwrap();
    proxy.release();
    scene.waits("waiting", "insufficient cpu").await;
    assert_eq!(proxy.requests("/binding"), 0);
    scene.verify().await;
}

#[tokio::test]
async fn a_leader_that_cannot_renew_binds_nothing_and_binds_carry_a_timeout() {
    let mut scene = Scene::without_weir([node("n1", 4)]).await;
    let proxy = weir_test::proxy::Proxy::start(&scene.control_plane).await.unwrap();
    scene.start_weir(Some(&proxy), &["--lease-duration=3s"]).ready().await.unwrap();
    scene.weir().metric_becomes("weir_leader", 1.0).await.unwrap();
    proxy.hold("/leases");
    // Each try lasts a third of the lease.
    let tries = proxy.requests("/leases");
    until("the lease to run out", async || (proxy.requests("/leases") > tries + 3).then_some(()))
        .await
        .unwrap();
    scene.create([pod("late", 1)]).await;
    scene.weir().metric_reaches(r#"weir_binds_total{outcome="deferred"}"#, 1.0).await.unwrap();
    assert_eq!(proxy.requests("/binding"), 0);
    proxy.release();
    scene.runs("late").await;
    assert_eq!(proxy.requests("/binding"), proxy.requests("/binding?timeout="));
    scene.verify().await;
}

/// What weir says that it lacks is exactly what the manifest grants.
#[tokio::test]
async fn missing_permissions_are_named_and_the_manifest_grants_no_others() {
    let scene = Scene::without_weir([
        object("v1", "ServiceAccount", "nobody").namespace(account::NAMESPACE)
    ])
    .await;
    let kubeconfig: serde_json::Value =
        serde_json::from_slice(&std::fs::read(scene.control_plane.kubeconfig()).unwrap()).unwrap();
    let (path, token) =
        (scene.control_plane.file("nobody"), account::token(&scene.api, "nobody").await.unwrap());
    write_kubeconfig(&path, kubeconfig["clusters"][0]["cluster"].clone(), json!({"token": token}))
        .unwrap();
    let mut weir = Weir::start(&path, "info", &["--log-format=json"]).unwrap();
    assert_eq!(
        until("weir to end", async || weir.process.exit_status()).await.unwrap().code(),
        Some(1)
    );

    let lines: Vec<serde_json::Value> =
        weir.process.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let lists =
        lines.iter().filter_map(|line| text(&line["message"]).split_once("these permissions: "));
    let mut named: Vec<_> = lists
        .flat_map(|(_, list)| list.split(", "))
        .map(|one| one.trim_end_matches(" in weir-system").to_owned())
        .collect();
    let mut granted = Vec::new();
    for rule in account::manifest()
        .unwrap()
        .iter()
        .filter(|object| text(&object["kind"]).ends_with("Role"))
        .flat_map(|role| items(&role["rules"]))
    {
        for (group, resource) in items(&rule["apiGroups"]).iter().flat_map(|group| {
            items(&rule["resources"]).iter().map(move |resource| (text(group), text(resource)))
        }) {
            granted.extend(items(&rule["verbs"]).iter().map(|verb| {
                format!("{} {resource}.{group}", text(verb)).trim_end_matches('.').to_owned()
            }));
        }
    }
    named.sort();
    granted.sort();
    assert_eq!(named, granted);
    assert!(text(&lines[lines.len() - 1]["message"]).contains("list pods, watch pods"));
}
