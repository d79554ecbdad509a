//! `weir plan` on manifests as users write them: operators' kinds, admission, folders.

use crate::*;

const OPERATORS: &str = include_str!("../../../examples/operators.yaml");
const GPU: &str = "nvidia.com/gpu";

#[test]
fn the_operators_kinds_get_their_pods_and_are_listed_as_one_job_each() {
    let (plan, _) = plan(OPERATORS);
    assert_eq!(
        each(&plan["workloads"], "name"),
        json!(["tasks", "shards", "serve", "mpi", "torch", "ray", "etl"])
    );
    assert_eq!(each(&plan["workloads"], "placed"), json!([3, 4, 6, 3, 4, 5, 3]));
    for name in
        ["tasks-worker-1", "serve-1", "serve-1-2", "mpi-worker-0", "torch-master-0", "etl-driver"]
    {
        assert!(placed(&plan).contains(&name), "{name}");
    }

    let jobs = &ask(&["get", "jobs"], OPERATORS)["items"];
    let kinds = [
        "SparkApplication",
        "MPIJob",
        "RayCluster",
        "LeaderWorkerSet",
        "JobSet",
        "Job",
        "PyTorchJob",
    ];
    assert_eq!(each(jobs, "kind"), json!(kinds));
    let requests = each(jobs, "requests");
    assert_eq!(each(&requests, GPU), json!([2, 4, 4, 6, 4, 2, 4]));
    // The driver has the least overhead, and each executor that of a Python application.
    let mebibytes = 512 + 384 + 2 * (10_240_u64 + 4096);
    assert_eq!(requests[0], json!({"cpu": 8000, "memory": mebibytes << 20, GPU: 2}));
    // The submitter runs beside the head, and each worker has an init container.
    assert_eq!(requests[2]["cpu"], 2000 + 500 + 4 * 200);
}

#[test]
fn an_operators_gang_starts_whole_and_the_note_says_where_that_is_not_known() {
    let one_gpu = OPERATORS.replace("nvidia.com/gpu: 32", "nvidia.com/gpu: 1");
    let mut documents = one_gpu.split("---\n");
    let node = documents.next().unwrap();
    let outcomes = Vec::from_iter(documents.map(|manifest| plan(format!("{node}---\n{manifest}"))));
    assert_eq!(
        Vec::from_iter(outcomes.iter().map(|(plan, _)| placed(plan).len())),
        [1, 1, 0, 0, 0, 0, 0]
    );
    assert!(outcomes[1].1.contains("is planned as no gang; its operator may be set to make one"));
    assert!(outcomes[5].1.contains("makes its executors once the driver runs"));
    let message = error(&["plan", "-f", "-"], OPERATORS.replace("memory: 10g", "memory: 10Gi"));
    assert!(
        message.contains(r#"sets spark.executor.memory to "10Gi", which Spark cannot read"#),
        "{message}"
    );
}

fn racks() -> String {
    let node = |name: &str| {
        node(name, 2, "").replace(
            &format!("name: {name}"),
            &format!("name: {name}, labels: {{rack: {}}}", &name[..1]),
        )
    };
    documents(&[&node("a1"), &node("a2"), &node("b1"), &node("b2")])
}

/// The rack of each placed pod, by the pods' names.
fn racks_of(plan: &Value) -> String {
    plan["placements"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| &one["node"].as_str().unwrap()[..1])
        .collect()
}

#[test]
fn label_keys_give_each_job_a_rack_of_its_own() {
    let term = |keys| {
        format!(
            "{{requiredDuringSchedulingIgnoredDuringExecution: [{{topologyKey: rack, labelSelector: {{}}, {keys}: [job-name]}}]}}"
        )
    };
    let affinity = format!(
        "affinity: {{podAffinity: {}, podAntiAffinity: {}}}",
        term("matchLabelKeys"),
        term("mismatchLabelKeys")
    );
    let job = |name: &str| {
        workload("Job", "parallelism: 2", &affinity).replace("name: w", &format!("name: {name}"))
    };
    let (plan, _) = plan(racks() + &documents(&[&job("x"), &job("y"), &job("z")]));
    assert!(["aabb", "bbaa"].contains(&&*racks_of(&plan)), "{plan}");
}

#[test]
fn an_exclusive_topology_gives_each_job_of_a_set_a_rack_of_its_own() {
    let template = "{spec: {schedulerName: weir, containers: [{resources: {requests: {cpu: 1}}}]}}";
    let jobset = format!(
        "{{kind: JobSet, metadata: {{name: s, annotations: {{alpha.jobset.sigs.k8s.io/exclusive-topology: rack}}}}, \
         spec: {{replicatedJobs: [{{name: r, replicas: 3, template: {{spec: {{parallelism: 2, template: {template}}}}}}}]}}}}"
    );
    let leaders = format!(
        "{{kind: LeaderWorkerSet, metadata: {{name: s, annotations: {{leaderworkerset.sigs.k8s.io/exclusive-topology: rack}}}}, \
         spec: {{replicas: 3, leaderWorkerTemplate: {{size: 2, workerTemplate: {template}}}}}}}"
    );
    for manifest in [jobset, leaders] {
        let (plan, _) = plan(racks() + &documents(&[&manifest]));
        assert!(["aabb", "bbaa"].contains(&&*racks_of(&plan)), "{plan}");
    }
}

#[test]
fn admission_applies_to_written_pods_too_wherever_its_objects_stand() {
    let bare = "{kind: Pod, metadata: {name: p}, spec: {runtimeClassName: vm, containers: [{name: a}, {name: b, resources: {limits: {cpu: 100m}}}]}}";
    let objects = [
        NODE,
        bare,
        "{kind: Namespace, metadata: {name: default, labels: {weir/scheduler-name: weir}}}",
        "{kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, max: {cpu: 1}}]}}",
        "{kind: RuntimeClass, metadata: {name: vm}, overhead: {podFixed: {cpu: 20m}}}",
        "{kind: ResourceQuota, metadata: {name: q}}",
    ];
    assert_eq!(
        ask(&["get", "jobs"], documents(&objects))["items"][0]["requests"],
        json!({"cpu": 1120})
    );
    let unnamed = documents(&objects).replace("name: p}", "name: p, namespace: ''}");
    assert_eq!(ask(&["get", "jobs"], unnamed)["items"][0]["requests"], json!({"cpu": 1120}));
    let (_, notes) = plan(documents(&objects));
    for part in
        ["the ResourceQuota of default is not checked", "the bounds of a LimitRange", "go to weir"]
    {
        assert!(notes.contains(part), "{notes}");
    }
    assert!(plan(documents(&objects[..2])).1.contains("RuntimeClass vm is missing"));
    assert!(
        plan(documents(&[NODE, &workload("DaemonSet", "", "")])).1.contains("cannot be planned")
    );
}

#[test]
fn a_job_for_another_scheduler_is_told_the_flags_that_work() {
    let objects = documents(&[
        NODE,
        &workload("Job", "", "").replace("schedulerName: weir", "schedulerName: volcano"),
    ]);
    let (_, notes) = plan(&objects);
    let flags = Vec::from_iter(notes.trim().rsplit_once(" or add ").unwrap().1.split(' '));
    assert_eq!(flags, ["--scheduler-name", "weir", "--scheduler-name", "volcano"]);
    assert_eq!(placed(&ask(&[&["plan"], &flags[..]].concat(), &objects)).len(), 1);
    assert_eq!(ask(&[&["simulate"], &flags[..]].concat(), &objects)["pods"], 1);
}

#[test]
fn folders_within_a_folder_are_named_and_read_on_request() {
    let folder = tempfile::tempdir().unwrap();
    let (root, path) = (folder.path(), folder.path().to_str().unwrap());
    for (name, text) in [("cluster", NODE), (".git", "not: [yaml")] {
        std::fs::create_dir(root.join(name)).unwrap();
        std::fs::write(root.join(name).join("nodes.yaml"), text).unwrap();
    }
    assert!(error(&["plan", "-f", path], "").contains("-R reads the folders in it"));
    std::fs::write(root.join("pod.yaml"), pod("p", "1", "")).unwrap();
    let (_, table, notes) = weir(&["plan", "-f", path], "");
    assert!(table.contains("0 placed") && notes.contains("which -R reads"), "{notes}");
    let (_, table, notes) = weir(&["plan", "-R", "-f", path], "");
    assert_eq!((table.ends_with("1 placed, 0 pending\n"), &*notes), (true, ""));
}

#[test]
fn limits_and_empty_cells_are_named_in_plain_words_with_their_line() {
    let doubling = (1..30).map(|at| format!("a{at}: &a{at} [*a{0}, *a{0}]\n", at - 1));
    let message =
        error(&["plan", "-f", "-"], format!("a0: &a0 [x]\n{}", String::from_iter(doubling)));
    assert!(
        message.contains("line ")
            && message.contains("anchors and aliases")
            && !message.contains('{'),
        "{message}"
    );
    let message = error(&["simulate", "-f", "-"], "name,cpu,gpus\na,8,1\nb,,1\n");
    assert!(message.contains("line 3: cpu is empty"), "{message}");
    let sets = "{kind: LeaderWorkerSet, metadata: {name: s}, spec: {leaderWorkerTemplate: {size: 4000000000, workerTemplate: {spec: {}}}}}";
    assert!(error(&["plan", "-f", "-"], sets).contains("past 1000000 pods"));
}

const TEMPLATE: &str = "template: {spec: {schedulerName: weir, containers: [{name: a}]}}";

#[test]
fn jobs_of_two_api_groups_may_have_one_name() {
    let batch =
        format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: j}}, spec: {{{TEMPLATE}}}}}");
    let volcano = format!(
        "{{apiVersion: batch.volcano.sh/v1alpha1, kind: Job, metadata: {{name: j}}, \
         spec: {{schedulerName: weir, tasks: [{{name: t, replicas: 2, {TEMPLATE}}}]}}}}"
    );
    assert_eq!(
        each(&plan(documents(&[NODE, &batch, &volcano])).0["workloads"], "placed"),
        json!([1, 2])
    );
}

#[test]
fn a_ray_job_that_runs_gets_no_second_cluster() {
    let job = format!(
        "{{apiVersion: ray.io/v1, kind: RayJob, metadata: {{name: tune}}, \
         spec: {{rayClusterSpec: {{headGroupSpec: {{{TEMPLATE}}}}}}}}}"
    );
    for (cluster, is_its) in
        [("tune-x7k2p", true), ("tune-raycluster-x7k2p", true), ("tuner-x7k2p", false)]
    {
        let head = format!(
            "{{kind: Pod, metadata: {{name: head, ownerReferences: [{{kind: RayCluster, name: {cluster}, uid: u, \
             controller: true}}]}}, spec: {{nodeName: n, containers: [{{name: a}}]}}}}"
        );
        let (plan, notes) = plan(documents(&[NODE, &job, &head]));
        assert_eq!(placed(&plan).is_empty(), is_its, "{cluster}");
        assert_eq!(notes.contains("has 1 pod(s) already, and gets 0 more"), is_its, "{notes}");
    }
}
