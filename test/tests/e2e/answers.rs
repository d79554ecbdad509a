//! `weir explain`, `weir snapshot` and `weir plan` against a live cluster.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use weir_test::api::Api;
use weir_test::objects::*;
use weir_test::storage::*;
use weir_test::{account, items, text, until, weir};

use crate::health::broken_gpus;
use crate::scene::{FORBIDDEN, Scene, forbid, several};

/// The output, or the messages if it fails.
pub async fn run(kubeconfig: &Path, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(weir::binary().unwrap());
    command.args(args).env("KUBECONFIG", kubeconfig);
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub async fn ask(kubeconfig: &Path, args: &[&str]) -> Value {
    serde_json::from_str(&run(kubeconfig, &[args, &["-o", "json"]].concat()).await.unwrap())
        .unwrap()
}

/// What the leader has stored may be a moment behind.
pub async fn explains(kubeconfig: &Path, subject: &str, pointer: &str, expected: Value) -> Value {
    let answer = async || {
        Some(ask(kubeconfig, &["explain", subject]).await)
            .filter(|answer| answer.pointer(pointer) == Some(&expected))
    };
    match until(&format!("{pointer} of {subject} to be {expected}"), answer).await {
        Ok(answer) => answer,
        Err(error) => panic!("{error}: {}", ask(kubeconfig, &["explain", subject]).await),
    }
}

/// Makes a user who may list the pods of the namespace `default` and nothing else, and returns their kubeconfig.
pub async fn tenant(scene: &Scene) -> PathBuf {
    let rbac = "rbac.authorization.k8s.io/v1";
    let role = object(rbac, "Role", "reader")
        .with(json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]}));
    let binding = object(rbac, "RoleBinding", "reader").with(json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": account::NAMESPACE}],
    }));
    scene
        .create([
            role,
            binding,
            object("v1", "ServiceAccount", "tenant").namespace(account::NAMESPACE),
        ])
        .await;
    let admin = std::fs::read(scene.control_plane.kubeconfig()).unwrap();
    let mut kubeconfig: Value = serde_json::from_slice(&admin).unwrap();
    kubeconfig["users"][0]["user"]["token"] =
        account::token(&scene.api, "tenant").await.unwrap().into();
    let path = scene.control_plane.file("tenant");
    std::fs::write(&path, kubeconfig.to_string()).unwrap();
    let api = Api::connect(&path).await.unwrap();
    until("the tenant's rights", async || api.get("/api/v1/namespaces/default/pods").await.ok())
        .await
        .unwrap();
    path
}

#[tokio::test]
async fn explain_knows_what_only_the_running_scheduler_does() {
    let nodes =
        [node("gpu", 8).offers(GPU, 8).taint("gpu", "NoSchedule"), node("n1", 8), node("n2", 8)];
    let capped =
        |cpu| format!("holds: {{after: 0s}}\nqueues: [{{name: small, cap: {{cpu: {cpu}}}}}]");
    let (scene, _proxy) = Scene::configured(&capped(1), nodes).await;
    let admin = &scene.control_plane.kubeconfig();
    scene.kubelet.set_defect(broken_gpus("gpu"));
    scene.create([pod("lost", 1).asks(GPU, 1).tolerates("gpu")]).await;
    scene.episode("gpu", json!({"podsLost": 1})).await;
    let answer =
        explains(admin, "node/gpu", "/episodes/0/cause", json!("UnexpectedAdmissionError")).await;
    assert!(answer["restrictions"].to_string().contains("untolerated taint gpu"), "{answer}");

    scene.create([pod("capped", 3).label("weir/queue", "small")]).await;
    explains(admin, "capped", "/remedies", json!(["raise queue small's cap on cpu to 3"])).await;
    scene.configure(&capped(2));
    explains(admin, "queue/small", "/quotas/0/cap", json!(2000)).await;

    scene.create([pod("busy", 6).annotation("weir/runtime", "1h")]).await;
    scene.runs("busy").await;
    scene.create(several(2, pod("train", 8).gang("train", 2).of_job("trainer"))).await;
    let said = scene.waits("train-0", "Room is held").await;
    let answer = explains(admin, "gang/train", "/reason", said["reason"].clone()).await;
    assert!(text(&answer["expectedStart"]).ends_with('Z'), "{answer}");
    assert_eq!(
        answer["line"],
        json!({"queue": "default", "place": 1, "of": 2, "jobPlace": 1, "jobs": 1})
    );
    assert_eq!(ask(admin, &["explain", "job/trainer"]).await["message"], answer["message"]);
    scene.create([pod("small", 1)]).await;
    explains(admin, "pod/small", "/cause", json!("Held")).await;
    assert!(
        run(admin, &["explain", "pod/small", "--context", "other"])
            .await
            .unwrap_err()
            .contains("other")
    );
    assert!(
        run(admin, &["explain", "pod/small", "--context", "local", "-n", "kube-system"])
            .await
            .unwrap_err()
            .contains("has no pod")
    );
    scene.kubelet.take_complaints();
    scene.verify().await;
}

#[tokio::test]
async fn a_refused_bind_is_explained_also_to_a_user_of_one_namespace() {
    let mut scene = Scene::start([pod("refused", 1), pod("huge", 64)]).await;
    forbid(&scene.api, "refused", &["pods/binding"], "true").await;
    scene.create([node("n1", 8)]).await;
    scene.waits("refused", FORBIDDEN).await;
    let said = scene.waits("huge", "insufficient cpu").await;
    let admin = &scene.control_plane.kubeconfig();
    let answer = ask(admin, &["explain", "refused"]).await;
    assert!(
        answer["state"] == "waiting" && text(&answer["message"]).contains(FORBIDDEN),
        "{answer}"
    );
    let weir = &*scene.weir();
    until("the page to say so", async || {
        weir.api("waiting").await.ok().filter(|page| page.to_string().contains(FORBIDDEN))
    })
    .await
    .unwrap();

    let tenant = &tenant(&scene).await;
    let answer = ask(tenant, &["explain", "pod/huge"]).await;
    assert_eq!(
        (&answer["message"], &answer["requests"]["cpu"]),
        (&said["message"], &json!(64_000))
    );
    for args in [&["explain", "node/n1"][..], &["snapshot"]] {
        assert!(run(tenant, args).await.unwrap_err().contains("is forbidden"));
    }
    scene.verify().await;
}

#[tokio::test]
async fn a_snapshot_plans_as_the_whole_objects_do_and_has_no_secrets() {
    const SECRET: &str = "hunter2";
    let secretive = |pod: Object| {
        let volume = json!({"name": "keys", "csi": {"driver": "example.com", "volumeAttributes": {"key": SECRET}}});
        let container = json!({"image": SECRET, "command": [SECRET], "args": [SECRET], "env": [{"name": "KEY", "value": SECRET}]});
        pod.annotation("example.com/token", SECRET)
            .container(container)
            .spec(json!({"volumes": [volume]}))
    };
    let high = object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 9}));
    let nodes =
        [("n1", "a"), ("n2", "a"), ("n3", "b")].map(|(name, zone)| node(name, 8).label(ZONE, zone));
    let mut scene = Scene::without_weir(
        nodes.into_iter().chain([high, node("spot", 8).taint("spot", "NoSchedule")]),
    )
    .await;
    scene.api.install(crd(VOLCANO, "PodGroup")).await.unwrap();
    let port = json!({"ports": [{"containerPort": 80, "hostPort": 80}]});
    let pods = [
        vec![pod("low", 7).spec(json!({"nodeName": "n3"})), pod("theirs", 1).foreign_on("n1")],
        vec![pod("urgent", 8).selects(ZONE, "b").spec(json!({"priorityClassName": "high"}))],
        several(3, pod("volcano", 1).annotation("scheduling.k8s.io/group-name", "group")),
        several(2, pod("zonal", 2).gang("zonal", 2).annotation("weir/required-topology", ZONE)),
        several(4, pod("web", "100m").container(port).tolerates("spot")),
        several(3, pod("apart", "100m").requires("podAntiAffinity", term("apart", ZONE))),
        vec![
            pod("stored", 1).mounts_claim("data"),
            pod("gated", 1).spec(json!({"schedulingGates": [{"name": "wait"}]})),
        ],
    ];
    scene
        .create([
            object(VOLCANO, "PodGroup", "group").spec(json!({"minMember": 4})),
            workload("Job", 1, secretive(pod("idle", 1))),
        ])
        .await;
    scene
        .create([
            class("disks", DRIVER),
            volume("disk", "disks", 1).reachable_from(node_term(HOSTNAME, "n2")),
            claim("data", "disks", 1).bound_to("disk"),
        ])
        .await;
    scene.create(pods.into_iter().flatten().map(secretive)).await;

    let (admin, file) = (&scene.control_plane.kubeconfig(), |name| {
        scene.control_plane.file(name).display().to_string()
    });
    let snapshot = run(admin, &["snapshot"]).await.unwrap();
    assert!(!snapshot.contains(SECRET), "{snapshot}");
    std::fs::write(file("snapshot.json"), snapshot).unwrap();
    let mut kubectl = weir_test::process::tool("kubectl").unwrap();
    let kinds = "nodes,pods,namespaces,jobs,priorityclasses,pvc,pv,storageclasses,podgroups";
    kubectl
        .args(["get", "-A", "-o", "yaml", kinds])
        .env("KUBECONFIG", admin)
        .env("KUBECACHEDIR", file("cache"));
    std::fs::write(file("dump.yaml"), kubectl.output().unwrap().stdout).unwrap();
    let plan = ask(admin, &["plan", "-f", &file("dump.yaml")]).await;
    assert!(
        ["placements", "pending", "evictions"].iter().all(|list| !items(&plan[list]).is_empty()),
        "{plan}"
    );
    assert!(items(&plan["placements"]).iter().any(|row| row["pod"] == "stored"), "{plan}");
    assert_eq!(ask(Path::new("absent"), &["plan", "-f", &file("snapshot.json")]).await, plan);
    assert_eq!(ask(admin, &["plan"]).await, plan);

    std::fs::write(
        file("job.json"),
        workload("Job", 2, pod("new", 1).tolerates("spot")).0.to_string(),
    )
    .unwrap();
    assert_eq!(
        ask(admin, &["plan", "--live", "-f", &file("job.json")]).await["workloads"][0]["placed"],
        2
    );

    // The running scheduler does what the plan said.
    scene.start_weir(None, &[]);
    for row in items(&plan["placements"]) {
        assert_eq!(scene.runs(text(&row["pod"])).await, row["node"]);
    }
    assert_eq!(scene.runs("urgent").await, "n3");
    scene.verify().await;
}
