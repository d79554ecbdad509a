//! Resource claims, with the real claim controller.

use serde_json::{Value, json};
use weir_test::claim_watch::ClaimWatch;
use weir_test::control_plane::ControlPlane;
use weir_test::devices::*;
use weir_test::kubelet::RUNS_FOR;
use weir_test::objects::{Object, node, pod, priority_class, workload};
use weir_test::{items, until};

use crate::scene::{FORBIDDEN, Scene, forbid, is_bound, several};

const GPU: &str = "gpu.example.com";

/// Nodes with so many GPUs each, and the template `one`.
fn cluster(nodes: usize, gpus: usize) -> Vec<Object> {
    let nodes = (1..=nodes)
        .map(|at| format!("n{at}"))
        .flat_map(|name| [node(&name, 32), slice(GPU, &name, gpus)]);
    nodes.chain([class(GPU), template("one", exactly(GPU, 1))]).collect()
}

/// With every feature of DRA on, and weir running.
async fn with_features(objects: impl IntoIterator<Item = Object>) -> Scene {
    let mut scene = Scene::on(ControlPlane::with_features(&FEATURES).await.unwrap(), objects).await;
    scene.start_weir(None, &[]).ready().await.unwrap();
    scene
}

async fn stored(scene: &Scene, claim: &str) -> Value {
    scene.api.get(&format!("{CLAIMS}/{claim}")).await.unwrap()
}

#[tokio::test]
async fn a_job_fills_the_cluster_again_and_again_and_no_device_is_given_out_twice() {
    let scene = Scene::start(cluster(3, 4)).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    scene
        .create([workload(
            "Job",
            36,
            pod("short", 1).uses_template("one").annotation(RUNS_FOR, 0.5),
        )])
        .await;
    scene.app_reaches("short", "Succeeded", 36).await;
    scene.create(several(13, pod("long", 1).uses_template("one"))).await;
    scene.app_reaches("long", "Running", 12).await;
    let last = scene.first_of("long", |pod| !is_bound(pod)).await;
    scene
        .waits(&last, "3 with insufficient gpu.example.com.deviceclass.resource.k8s.io/devices")
        .await;
    scene.verify().await;
}

#[tokio::test]
async fn an_allocation_is_written_as_kube_scheduler_writes_it() {
    let opaque = |level: u8| json!({"driver": GPU, "parameters": {"level": level}});
    let mut objects = cluster(1, 4);
    objects.retain(|one| one.0["kind"] != "DeviceClass");
    objects.push(class(GPU).spec(json!({"config": [{"opaque": opaque(1)}]})));
    let mut scene = Scene::without_weir(objects).await;
    let _rival = scene.control_plane.start_kube_scheduler("default-scheduler").unwrap();
    scene.start_weir(None, &[]);
    let alternative = |name, count| json!({"name": name, "deviceClassName": GPU, "count": count});
    let config = [("gpu/many", 2), ("gpu/few", 3)]
        .map(|(request, level)| json!({"requests": [request], "opaque": opaque(level)}));
    let devices = json!({"requests": [{"name": "gpu", "firstAvailable": [alternative("many", 5), alternative("few", 2)]}], "config": config});

    let mut written = Vec::new();
    for scheduler in ["weir", "default-scheduler"] {
        scene
            .create([
                claim(scheduler, devices.clone()),
                pod(scheduler, 1).scheduler(scheduler).uses_claim(scheduler),
            ])
            .await;
        scene.runs(scheduler).await;
        let mut claim = stored(&scene, scheduler).await;
        let allocation = &mut claim["status"]["allocation"];
        allocation["devices"]["results"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(|result| _ = result["device"].take());
        written.push((allocation.take(), claim["metadata"]["finalizers"].take()));
    }
    assert_eq!(written[0], written[1]);
    scene.verify().await;
}

#[tokio::test]
async fn a_gang_shares_one_claim() {
    let scene = Scene::start(cluster(2, 1)).await;
    scene.create([claim("shared", exactly(GPU, 1))]).await;
    scene.create(several(6, pod("member", 1).gang("g", 6).uses_claim("shared"))).await;
    scene.app_reaches("member", "Running", 6).await;
    assert_eq!(items(&stored(&scene, "shared").await["status"]["reservedFor"]).len(), 6);
    scene.verify().await;
}

#[tokio::test]
async fn no_member_is_bound_until_all_claims_are_written_and_a_refusal_leaks_nothing() {
    let scene = Scene::start(cluster(1, 2)).await;
    let refused =
        "object.kind == 'Binding' ? object.metadata.name == 'doomed' : object.metadata.name == 'b'";
    forbid(&scene.api, "doomed", &["pods/binding", "resourceclaims/status"], refused).await;
    scene.create(["a", "b", "doomed"].map(|name| claim(name, exactly(GPU, 1)))).await;
    scene
        .create(
            ["a", "b"].map(|name| pod(name, 1).label("app", "gang").gang("g", 2).uses_claim(name)),
        )
        .await;
    scene.waits("b", FORBIDDEN).await;
    assert_eq!(scene.count("gang", is_bound).await, 0);
    scene.create([pod("doomed", 1).uses_claim("doomed")]).await;
    scene.waits("doomed", FORBIDDEN).await;

    // No claim controller runs, so the devices come free only if weir undoes its writes.
    scene.create([priority_class("urgent", 9), claim("both", exactly(GPU, 2))]).await;
    scene.create([pod("both", 1).ranked("urgent").uses_claim("both")]).await;
    scene.runs("both").await;
    scene.verify().await;
}

#[tokio::test]
async fn what_a_dead_leader_left_half_done_is_undone() {
    let mut scene = Scene::without_weir(cluster(2, 1)).await;
    let finalizers = json!({"metadata": {"finalizers": [FINALIZER]}});
    let pod = pod("a", 1).uses_claim("a").selects("kubernetes.io/hostname", "n2");
    scene.create([claim("a", exactly(GPU, 1)).with(finalizers), pod]).await;
    let results = json!([{"request": "main", "driver": GPU, "pool": "n1", "device": "d0"}]);
    let consumer =
        json!({"resource": "pods", "name": "a", "uid": scene.pod("a").await["metadata"]["uid"]});
    let status =
        json!({"allocation": {"devices": {"results": results}}, "reservedFor": [consumer]});
    scene.api.patch(&format!("{CLAIMS}/a/status"), json!({"status": status})).await.unwrap();
    scene.start_weir(None, &[]);
    assert_eq!(scene.runs("a").await, "n2");
    scene.verify().await;
}

#[tokio::test]
async fn an_urgent_pod_gets_the_device_of_one_victim() {
    let scene = Scene::start(cluster(1, 3)).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    scene.create([priority_class("urgent", 9)]).await;
    scene.create(several(3, pod("low", 1).uses_template("one"))).await;
    scene.app_reaches("low", "Running", 3).await;
    scene.create([pod("urgent", 1).ranked("urgent").uses_template("one")]).await;
    scene.runs("urgent").await;
    assert_eq!(scene.count("low", is_bound).await, 2);
    scene.verify().await;
}

#[tokio::test]
async fn weir_yields_a_device_that_another_scheduler_took_first() {
    let (mut scene, proxy) = Scene::proxied(cluster(1, 2)).await;
    let finalizers = json!({"metadata": {"finalizers": [FINALIZER]}});
    scene
        .create([claim("own", exactly(GPU, 1)).with(finalizers), claim("theirs", exactly(GPU, 1))])
        .await;
    scene.create([pod("a", 1).uses_claim("own").selects("open", "yes")]).await;
    scene.waits("a", "selector").await;

    proxy.hold("/v1/resourceclaims?");
    let results_of_theirs =
        json!([{"request": "main", "driver": GPU, "pool": "n1", "device": "d0"}]);
    let status = json!({"status": {"allocation": {"devices": {"results": results_of_theirs}}}});
    scene.api.patch(&format!("{CLAIMS}/theirs/status"), status).await.unwrap();
    scene
        .api
        .patch("/api/v1/nodes/n1", json!({"metadata": {"labels": {"open": "yes"}}}))
        .await
        .unwrap();
    let device = async || Some(results(&stored(&scene, "own").await).first()?["device"].clone());
    assert_eq!(until("the first allocation", &device).await.unwrap(), "d0");
    assert!(!is_bound(&scene.pod("a").await));
    proxy.release();
    scene.runs("a").await;
    assert_eq!(device().await.unwrap(), "d1");
    scene.weir().metric_becomes("weir_device_overlaps_total", 1.0).await.unwrap();
    scene.verify().await;
}

#[tokio::test]
async fn a_device_that_is_taken_again_after_the_bind_is_reported() {
    let scene = Scene::start(cluster(1, 1)).await;
    scene.create(["own", "theirs"].map(|name| claim(name, exactly(GPU, 1)))).await;
    scene.create([pod("a", 1).uses_claim("own"), pod("b", 1).scheduler("other")]).await;
    scene.runs("a").await;
    let status = allocated(GPU, "n1", [0], &scene.pod("b").await);
    scene.api.patch(&format!("{CLAIMS}/theirs/status"), status).await.unwrap();
    let event = scene.event("a", "DeviceOverlap").await;
    assert_eq!(event["metadata"]["annotations"]["weir/device"], "gpu.example.com/n1/d0");
    assert_eq!(overlaps(&scene.api).await.unwrap().len(), 1);
}

#[tokio::test]
async fn the_watch_on_claims_sees_an_overlap_that_is_undone_at_once() {
    let control_plane = ControlPlane::start().await.unwrap();
    let api = &control_plane.api;
    let claims = ["a", "b"].map(|name| claim(name, exactly(GPU, 1)));
    api.create_all(cluster(1, 1).into_iter().chain(claims)).await.unwrap();
    let watch = ClaimWatch::start(api).await.unwrap();
    let status = allocated(GPU, "n1", [0], &json!({"metadata": {"name": "pod", "uid": "1"}}));
    for name in ["a", "b"] {
        api.patch(&format!("{CLAIMS}/{name}/status"), status.clone()).await.unwrap();
    }
    api.delete(&format!("{CLAIMS}/b")).await.unwrap();
    let found = until("the overlap", async || watch.overlaps().pop()).await.unwrap();
    assert!(found.ends_with("is allocated twice"), "{found}");
    assert_eq!(overlaps(api).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn devices_serve_an_extended_resource_where_no_plugin_does() {
    let (resource, plugin) = ("example.com/gpu", node("plugin", 32));
    let class = class(GPU).spec(json!({"extendedResourceName": resource}));
    let scene =
        with_features([node("n1", 32), slice(GPU, "n1", 3), class, plugin.offers(resource, 1)])
            .await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let setup = json!({"name": "setup", "image": "none", "resources": {"limits": {resource: 2}}});
    scene.create([pod("two", 1).asks(resource, 2).spec(json!({"initContainers": [setup]}))]).await;
    assert_eq!(scene.runs("two").await, "n1");
    let status = scene.pod("two").await["status"]["extendedResourceClaimStatus"].take();
    let requests = items(&status["requestMappings"]).iter().map(|one| &one["requestName"]);
    assert_eq!(Vec::from_iter(requests), ["container-1-request-0"; 2]);
    assert_eq!(
        results(&stored(&scene, status["resourceClaimName"].as_str().unwrap()).await).len(),
        2
    );

    scene.create(several(2, pod("one", 1).asks(resource, 1))).await;
    scene.app_reaches("one", "Running", 2).await;
    assert_eq!(
        scene.count("one", |pod| pod["status"]["extendedResourceClaimStatus"].is_null()).await,
        1
    );
    scene.create([pod("last", 1).asks(resource, 1)]).await;
    scene.waits("last", "2 with insufficient example.com/gpu").await;
    scene.delete("two").await;
    assert_eq!(scene.runs("last").await, "n1");
    scene.verify().await;
}

#[tokio::test]
async fn a_pod_that_ends_up_with_a_plugin_keeps_no_claim_from_an_earlier_attempt() {
    let resource = "example.com/gpu";
    let class = class(GPU).spec(json!({"extendedResourceName": resource}));
    let scene = with_features([node("n1", 32), slice(GPU, "n1", 1), class]).await;
    forbid(&scene.api, "a", &["pods/binding"], "object.target.name != 'plugin'").await;
    scene.create([pod("a", 1).asks(resource, 1)]).await;
    let names_claim =
        async || scene.pod("a").await["status"]["extendedResourceClaimStatus"].is_object();
    until("the first attempt", async || names_claim().await.then_some(())).await.unwrap();
    scene.api.patch("/api/v1/nodes/n1", json!({"spec": {"unschedulable": true}})).await.unwrap();
    scene.create([node("plugin", 32).offers(resource, 1)]).await;
    assert_eq!(scene.runs("a").await, "plugin");
    assert!(!names_claim().await);
    assert!(scene.api.list(CLAIMS).await.unwrap().iter().all(|claim| results(claim).is_empty()));
    scene.verify().await;
}

#[tokio::test]
async fn shares_are_rounded_up_and_fill_a_device() {
    let scene =
        with_features([node("n1", 32), class(GPU), slice(GPU, "n1", 1).shareable("80Gi")]).await;
    for name in ["a", "b", "c"] {
        scene.create([claim(name, share(GPU, "26000Mi")), pod(name, 1).uses_claim(name)]).await;
        scene.runs(name).await;
        assert_eq!(
            results(&stored(&scene, name).await)[0]["consumedCapacity"],
            json!({"memory": "26Gi"})
        );
    }
    scene.create([claim("d", share(GPU, "2049Mi")), pod("d", 1).uses_claim("d")]).await;
    scene.waits("d", "insufficient").await;
    scene.verify().await;
}

#[tokio::test]
async fn a_taint_rule_bars_a_device_and_a_toleration_is_copied() {
    let taint =
        json!({"deviceSelector": {"driver": GPU}, "taint": {"key": "xid", "effect": "NoSchedule"}});
    let rule = weir_test::objects::object("resource.k8s.io/v1alpha3", "DeviceTaintRule", "all")
        .spec(taint);
    let scene = with_features(cluster(1, 2).into_iter().chain([rule])).await;
    let (mut tolerant, tolerations) =
        (exactly(GPU, 1), json!([{"key": "xid", "operator": "Exists"}]));
    tolerant["requests"][0]["exactly"]["tolerations"] = tolerations.clone();
    scene.create([claim("plain", exactly(GPU, 1)), claim("tolerant", tolerant)]).await;
    scene.create(["plain", "tolerant"].map(|name| pod(name, 1).uses_claim(name))).await;
    scene.runs("tolerant").await;
    assert_eq!(results(&stored(&scene, "tolerant").await)[0]["tolerations"], tolerations);
    scene.waits("plain", "without matching free devices").await;
    scene.api.delete("/apis/resource.k8s.io/v1alpha3/devicetaintrules/all").await.unwrap();
    scene.runs("plain").await;
    scene.verify().await;
}

#[tokio::test]
async fn a_pod_is_bound_once_its_device_is_attached_and_tries_again_if_that_fails() {
    let fields = json!({"bindsToNode": true, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]});
    let fabric =
        pool(GPU, "fabric", [json!({})]).spec(json!({"allNodes": true})).each_device(fields);
    let scene =
        with_features([node("n1", 32), class(GPU), fabric, claim("a", exactly(GPU, 1))]).await;
    scene.create([pod("a", 1).uses_claim("a")]).await;
    scene.waits("a", "waits for its devices").await;
    let allocation = stored(&scene, "a").await["status"]["allocation"].take();
    assert!(
        allocation["allocationTimestamp"].is_string() && allocation["nodeSelector"].is_object()
    );

    let report = async |condition: &str| {
        let condition = json!({"type": condition, "status": "True", "reason": "Test", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let device =
            json!({"driver": GPU, "pool": "fabric", "device": "d0", "conditions": [condition]});
        scene
            .api
            .patch(&format!("{CLAIMS}/a/status"), json!({"status": {"devices": [device]}}))
            .await
            .unwrap();
    };
    report("Broken").await;
    scene.waits("a", "their driver reports Broken").await;
    let is_anew = async || {
        let claim = stored(&scene, "a").await;
        (claim["status"]["devices"].is_null() && !results(&claim).is_empty()).then_some(())
    };
    until("the second allocation", is_anew).await.unwrap();
    assert!(!is_bound(&scene.pod("a").await));
    report("Attached").await;
    scene.runs("a").await;
    scene.verify().await;
}

#[tokio::test]
async fn a_claim_that_was_stored_with_spaces_is_allocated_all_the_same() {
    let scene = Scene::start(cluster(1, 1)).await;
    let mut devices = exactly(GPU, 1);
    devices["config"] = json!([{"opaque": {"driver": GPU, "parameters": {"level": 1}}}]);
    let file = scene.control_plane.file("claim.json");
    std::fs::write(&file, format!("{:#}", claim("a", devices).0)).unwrap();
    let mut kubectl = weir_test::process::tool("kubectl").unwrap();
    kubectl
        .args(["create", "--raw", CLAIMS, "-f"])
        .arg(file)
        .env("KUBECONFIG", scene.control_plane.kubeconfig());
    assert!(kubectl.output().unwrap().status.success());
    let patch = json!({"metadata": {"labels": {"a": "b"}}});
    assert!(
        scene.api.patch(&format!("{CLAIMS}/a"), patch).await.is_err(),
        "JSON is no longer refused"
    );

    scene.create([pod("a", 1).uses_claim("a")]).await;
    scene.runs("a").await;
    scene.verify().await;
}
