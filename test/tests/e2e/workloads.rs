//! Pods from the real controllers, and life beside kube-scheduler.

use serde_json::{Value, json};
use weir_test::api::{NODES, PODS};
use weir_test::kubelet::RUNS_FOR;
use weir_test::objects::*;
use weir_test::{account, checker, until};

use crate::scene::{Scene, unscheduled};

#[tokio::test]
async fn a_pod_a_deployment_a_replica_set_and_a_job_run() {
    let scene = Scene::start([node("n1", 4), node("n2", 4)]).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    scene.create([pod("bare", 1)]).await;
    scene.runs("bare").await;
    scene
        .create([
            workload("Deployment", 3, pod("web", 1)),
            workload("ReplicaSet", 2, pod("set", 1)),
        ])
        .await;
    scene.app_reaches("web", "Running", 3).await;
    scene.app_reaches("set", "Running", 2).await;
    // Two CPUs are left, so the Job's pods must take turns.
    scene.create([workload("Job", 9, pod("job", 1).annotation(RUNS_FOR, 0.1))]).await;
    scene.app_reaches("job", "Succeeded", 9).await;
    scene.verify().await;
}

#[tokio::test]
async fn only_pods_that_name_weir_are_touched() {
    let mut scene = Scene::without_weir([node("n1", 4)]).await;
    // Its lease has another name than the manifest allows.
    account::grant(&scene.api, &scene.control_plane.account, "coordination.k8s.io", "leases")
        .await
        .unwrap();
    scene.start_weir(None, &["--scheduler-name=one", "--scheduler-name=two"]);
    let theirs = ["weir", "default-scheduler"];
    scene.create(theirs.map(|name| pod(name, 1).scheduler(name))).await;
    scene.create(["one", "two"].map(|name| pod(name, 2).scheduler(name))).await;
    scene.event("one", "Scheduled").await;
    scene.event("two", "Scheduled").await;
    for name in theirs {
        let pod = scene.pod(name).await;
        assert_eq!((&pod["spec"]["nodeName"], unscheduled(&pod)), (&Value::Null, None));
        assert!(scene.events(name).await.is_empty());
    }
    scene.verify().await;
}

#[tokio::test]
async fn weir_and_kube_scheduler_count_each_others_pods() {
    let scene = Scene::start([node("n1", 4), node("n2", 4)]).await;
    let _rival = scene.control_plane.start_kube_scheduler("default-scheduler").unwrap();
    scene.create([pod("theirs", 3).label("app", "theirs").scheduler("default-scheduler")]).await;
    let taken = scene.runs("theirs").await;
    // Once this runs, weir has seen the other scheduler's pod.
    scene.create([pod("witness", 0).requires("podAffinity", term("theirs", HOSTNAME))]).await;
    scene.runs("witness").await;
    scene.create([pod("ours", 3)]).await;
    assert_ne!(scene.runs("ours").await, taken);
    scene.create([pod("ours-too", 3)]).await;
    scene.waits("ours-too", "2 with insufficient cpu").await;
    scene.delete("theirs").await;
    assert_eq!(scene.runs("ours-too").await, taken);
    scene.create([pod("theirs-too", 3).scheduler("default-scheduler")]).await;
    scene.waits("theirs-too", "2 Insufficient cpu").await;
    scene.verify().await;
}

/// The README makes this claim.
#[tokio::test]
async fn kube_scheduler_strands_a_pod_of_the_example_and_weir_does_not() {
    let objects: Vec<Value> =
        serde_saphyr::from_str_multiple(include_str!("../../../examples/backlog.yaml")).unwrap();
    let (nodes, pods) = objects.split_at(2);
    let mut scene = Scene::without_weir(nodes.iter().cloned().map(Object)).await;
    let rival = scene.control_plane.start_kube_scheduler("weir").unwrap();
    scene.create(pods.iter().cloned().map(Object)).await;
    scene.waits("train", "Insufficient nvidia.com/gpu").await;
    drop(rival);

    for pod in pods {
        scene.delete(checker::name(pod)).await;
    }
    scene.create(pods.iter().cloned().map(Object)).await;
    scene.start_weir(None, &[]);
    for pod in pods {
        scene.runs(checker::name(pod)).await;
    }
    scene.verify().await;
}

#[tokio::test]
async fn a_backlog_is_bound_across_a_restart() {
    let mut scene = Scene::without_weir((0..20).map(|at| node(&format!("n{at}"), 31))).await;
    scene.api.create_all((0..400).map(|at| pod(&format!("p{at}"), 1 + at % 2))).await.unwrap();
    let (api, bound) = (scene.api.clone(), format!("{PODS}?fieldSelector=spec.nodeName!="));
    let count = async || api.list(&bound).await.unwrap().len();
    scene.start_weir(None, &[]);
    until("the first binds", async || (count().await > 0).then_some(())).await.unwrap();
    let weir = scene.weir();
    weir.process.signal("TERM").unwrap();
    until("weir to end", async || weir.process.exit_status()).await.unwrap();
    scene.start_weir(None, &[]);
    until("all binds", async || (count().await == 400).then_some(())).await.unwrap();
    scene.verify().await;
}

#[tokio::test]
async fn plan_reads_what_kubectl_writes() {
    let scene = Scene::without_weir([
        node("n1", 4),
        pod("old", 2).foreign_on("n1"),
        pod("a", 2),
        pod("b", 3),
    ])
    .await;
    scene
        .api
        .patch(&format!("{NODES}/n1"), json!({"metadata": {"labels": {"on": "yes", "n": "010"}}}))
        .await
        .unwrap();
    for format in ["yaml", "json"] {
        let mut kubectl = weir_test::process::tool("kubectl").unwrap();
        kubectl.args(["get", "nodes,pods", "-A", "-o", format, "--show-managed-fields"]);
        kubectl
            .env("KUBECONFIG", scene.control_plane.kubeconfig())
            .env("KUBECACHEDIR", scene.control_plane.file("cache"));
        let dump = scene.control_plane.file("dump");
        std::fs::write(&dump, kubectl.output().unwrap().stdout).unwrap();
        let mut weir = std::process::Command::new(weir_test::weir::binary().unwrap());
        let output = weir.args(["plan", "-o", "json", "-f"]).arg(dump).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let plan: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(
            plan["placements"],
            json!([{"namespace": "default", "pod": "a", "node": "n1", "devices": []}])
        );
        assert_eq!(plan["pending"][0]["pod"], "b");
    }
}
