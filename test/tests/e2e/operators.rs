//! Gangs that real clients make: Spark, from the pyspark package, and Dask's operator.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use weir_test::objects::*;
use weir_test::process::{Process, tool};
use weir_test::text;

use crate::answers::ask;
use crate::scene::{Scene, is_bound, unscheduled};

/// A program of the Python environment that `test/tools` makes, for the scene's cluster.
fn client(scene: &Scene, program: &str) -> Command {
    let mut command = Command::new(python_tools().join(program));
    command.env_clear().current_dir(scene.control_plane.file(""));
    command.env("PATH", format!("{}:{}", python_tools().display(), std::env::var("PATH").unwrap()));
    command
        .env("HOME", scene.control_plane.file(""))
        .env("KUBECONFIG", scene.control_plane.kubeconfig());
    command
}

fn python_tools() -> PathBuf {
    Path::new(tool("spark-submit").unwrap().get_program()).parent().unwrap().into()
}

fn spark_submit(scene: &Scene, mode: &str, settings: &[&str], script: &str) -> Process {
    let kubeconfig = std::fs::read_to_string(scene.control_plane.kubeconfig()).unwrap();
    let kubeconfig: Value = serde_json::from_str(&kubeconfig).unwrap();
    let master = format!("k8s://{}", text(&kubeconfig["clusters"][0]["cluster"]["server"]));
    let mut command = client(scene, "spark-submit");
    command.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_HOSTNAME", "localhost");
    command.args([
        "--master",
        &master,
        "--deploy-mode",
        mode,
        "--driver-java-options",
        "-XX:TieredStopAtLevel=1",
    ]);
    let common =
        ["kubernetes.container.image=spark", "kubernetes.scheduler.name=weir", "ui.enabled=false"];
    for setting in common.iter().chain(settings) {
        command.args(["--conf", &format!("spark.{setting}")]);
    }
    command.arg(script);
    Process::start(command, scene.control_plane.file("spark.log")).unwrap()
}

/// Waits until a pod of the app says why it waits, and checks that none is bound. Then a node comes, and all run.
async fn starts_whole(scene: Scene, client: Process, app: &str, pods: usize, cause: &str) {
    let query = format!("{}?labelSelector=app={app}", weir_test::api::PODS);
    let says =
        |pod: &Value| unscheduled(pod).is_some_and(|one| text(&one["message"]).contains(cause));
    let waits = async || scene.api.list(&query).await.ok()?.iter().any(says).then_some(());
    weir_test::until(cause, waits)
        .await
        .unwrap_or_else(|error| panic!("{error}\n{}", client.log_tail()));
    assert_eq!(scene.count(app, is_bound).await, 0);
    scene.create([node("more", 2)]).await;
    scene.app_reaches(app, "Running", pods).await;
    scene.verify().await;
}

#[tokio::test]
async fn the_executors_of_a_pyspark_session_start_together() {
    let scene = Scene::start([node("n1", 2)]).await;
    let script = "import pyspark\npyspark.SparkContext().range(4).count()\n";
    std::fs::write(scene.control_plane.file("session.py"), script).unwrap();
    let settings = [
        "executor.instances=4",
        "kubernetes.executor.label.app=executor",
        "kubernetes.executor.label.weir/gang=session",
        "kubernetes.executor.annotation.weir/gang-minimum=4",
    ];
    let spark = spark_submit(&scene, "client", &settings, "session.py");
    starts_whole(scene, spark, "executor", 4, "2 of 4 fit").await;
}

#[tokio::test]
async fn a_spark_driver_starts_only_once_its_executors_would_fit() {
    let mut scene = Scene::without_weir([node("n1", 2)]).await;
    scene.api.install(crd(VOLCANO, "PodGroup")).await.unwrap();
    scene.start_weir(None, &[]).ready().await.unwrap();
    let group = json!({"apiVersion": VOLCANO, "kind": "PodGroup", "spec": {"minMember": 1, "minResources": {"cpu": "4"}}});
    std::fs::write(scene.control_plane.file("group.yaml"), group.to_string()).unwrap();
    let settings = [
        "kubernetes.driver.label.app=driver",
        "kubernetes.driver.pod.featureSteps=org.apache.spark.deploy.k8s.features.VolcanoFeatureStep",
        "kubernetes.scheduler.volcano.podGroupTemplateFile=group.yaml",
        "kubernetes.submission.waitAppCompletion=false",
    ];
    let spark = spark_submit(&scene, "cluster", &settings, "local:///job.py");
    starts_whole(scene, spark, "driver", 1, "minResources").await;
}

#[tokio::test]
async fn plan_gives_a_spark_driver_the_requests_that_spark_does() {
    let scene = Scene::start([node("n1", 8)]).await;
    let admin = &scene.control_plane.kubeconfig();
    let settings = [
        "driver.memory=3G",
        "driver.cores=2",
        "kubernetes.driver.label.app=driver",
        "kubernetes.submission.waitAppCompletion=false",
    ];
    let driver = json!({"memory": "3G", "cores": 2, "schedulerName": "weir"});
    let spec = json!({"mainApplicationFile": "local:///job.py", "driver": driver, "executor": {"instances": 0}});
    let path = scene.control_plane.file("application.json");
    std::fs::write(
        &path,
        object("sparkoperator.k8s.io/v1beta2", "SparkApplication", "s").spec(spec).0.to_string(),
    )
    .unwrap();
    let planned = ask(admin, &["get", "jobs", "--live", "-f", path.to_str().unwrap()]).await;
    let _spark = spark_submit(&scene, "cluster", &settings, "local:///job.py");
    scene.app_reaches("driver", "Running", 1).await;
    assert_eq!(
        ask(admin, &["get", "jobs"]).await["items"][0]["requests"],
        planned["items"][0]["requests"]
    );
    assert_eq!(planned["items"][0]["requests"]["cpu"], 2000);
    scene.verify().await;
}

#[tokio::test]
async fn the_scheduler_and_the_workers_of_a_dask_cluster_start_together() {
    let scene = Scene::start([node("n1", 2)]).await;
    let _controllers = scene.control_plane.start_controller_manager().unwrap();
    let find = "import importlib.util; print(importlib.util.find_spec('dask_kubernetes').submodule_search_locations[0])";
    let package =
        String::from_utf8(client(&scene, "python").args(["-c", find]).output().unwrap().stdout)
            .unwrap();
    let crds =
        Path::new(package.trim()).join("operator/deployment/helm/dask-kubernetes-operator/crds");
    for file in std::fs::read_dir(crds).unwrap() {
        let crd = std::fs::read_to_string(file.unwrap().path()).unwrap();
        scene.api.install(serde_saphyr::from_str::<Value>(&crd).unwrap()).await.unwrap();
    }
    let mut command = client(&scene, "kopf");
    command.args([
        "run",
        "--standalone",
        "--all-namespaces",
        "--module",
        "dask_kubernetes.operator.controller",
    ]);
    let operator = Process::start(command, scene.control_plane.file("dask.log")).unwrap();

    let Object(mut member) = pod("", 1).label("app", "dask").gang("dask", 4);
    member["metadata"].as_object_mut().unwrap().remove("name");
    let (metadata, spec) = (&member["metadata"], &member["spec"]);
    let service = json!({"ports": [{"name": "tcp-comm", "port": 8786, "protocol": "TCP"}]});
    let roles = json!({
        "scheduler": {"metadata": metadata, "spec": spec, "service": service},
        "worker": {"metadata": metadata, "spec": spec, "replicas": 3},
    });
    scene.create([object("kubernetes.dask.org/v1", "DaskCluster", "frames").spec(roles)]).await;
    starts_whole(scene, operator, "dask", 4, "2 of 4 fit").await;
}
