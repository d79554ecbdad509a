//! `weir plan` with manifests that have not been applied, and with other nodes.

use crate::*;

#[test]
fn each_kind_of_workload_gets_its_pods() {
    for (kind, spec) in [
        ("Job", "parallelism: 5, completions: 3"),
        ("Deployment", "replicas: 3"),
        ("StatefulSet", "replicas: 3"),
        ("ReplicaSet", "replicas: 3"),
    ] {
        let expected = json!([{
            "kind": kind, "namespace": "default", "name": "w", "pods": 3, "placed": 2, "afterEvictions": 0, "nodes": ["n"],
            "reason": "0/1 nodes are available: 1 with insufficient cpu.",
        }]);
        assert_eq!(plan(documents(&[NODE, &workload(kind, spec, "")])).0["workloads"], expected);
    }
}

#[test]
fn a_job_that_is_a_gang_starts_once_there_are_enough_nodes() {
    let job = workload("Job", "parallelism: 5", "")
        .replace("template: {", "template: {metadata: {annotations: {weir/gang-minimum: all}}, ");
    let verdict = |nodes: &str| {
        weir(
            &["plan", "-f", "-", "--add-nodes", nodes],
            documents(&[NODE, &job.replace("name: w", "generateName: w-")]),
        )
        .1
    };
    assert!(verdict("n=1").contains("would wait. Gang w-1: 4 of 5 fit"), "{}", verdict("n=1"));
    assert!(verdict("n=2").contains("Job default/w-1 would start now, on 3 node(s)"));
    let twice =
        ask(&["plan", "--add-nodes", "n=1", "--add-nodes", "n=1"], documents(&[NODE, &job]));
    assert_eq!(twice["workloads"][0]["placed"], 5);
    assert!(error(&["plan", "-f", "-", "--add-nodes", "x=1"], NODE).contains("there is no node x"));
}

#[test]
fn it_says_at_whose_cost() {
    let objects = [
        NODE,
        &pod("running", "1", "nodeName: n"),
        &pod("next", "1", ""),
        &workload("Job", "parallelism: 2", "priority: 5"),
    ];
    let (plan, _) = plan(documents(&objects));
    assert_eq!([&plan["evictions"][0]["pod"], &plan["displaced"][0]["pod"]], ["running", "next"]);
    assert_eq!([&plan["workloads"][0]["placed"], &plan["workloads"][0]["afterEvictions"]], [1, 1]);
}

#[test]
fn a_workload_that_has_pods_gets_only_the_rest_and_a_drain_moves_them() {
    let owned = "{name: old, labels: {pod-template-hash: abc}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: w-abc, uid: u, controller: true}]}";
    let old = pod("old", "1", "nodeName: n").replace("{name: old}", owned);
    let (scaled, messages) =
        plan(documents(&[NODE, &old, &workload("Deployment", "replicas: 2", "")]));
    assert!(
        placed(&scaled) == ["w-new-1"]
            && messages.contains("has 1 pod(s) already, and gets 1 more"),
        "{messages}"
    );
    let drained = ask(
        &["plan", "--drain", "n"],
        documents(&[NODE, &node("other", 4, ""), &old, &pod("bare", "1", "nodeName: n")]),
    );
    assert_eq!(
        drained["placements"],
        json!([{"namespace": "default", "pod": "old", "node": "other", "devices": []}])
    );
}

#[test]
fn claims_are_made_up_too_in_the_default_class() {
    let class = "{kind: StorageClass, metadata: {name: fast, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}, provisioner: x, volumeBindingMode: WaitForFirstConsumer}";
    let set = workload(
        "StatefulSet",
        "volumeClaimTemplates: [{metadata: {name: data}, spec: {}}]",
        "volumes: [{name: tmp, ephemeral: {volumeClaimTemplate: {spec: {}}}}]",
    );
    assert_eq!(placed(&plan(documents(&[NODE, &set, class])).0), ["w-0"]);
    assert!(placed(&plan(documents(&[NODE, &set])).0).is_empty());
}

#[test]
fn graphviz_reads_the_flow_network_and_names_stay_text() {
    let (_dot, path) = file(".dot", "");
    ask(
        &["plan", "--dot", &path],
        documents(&[
            &node(r#"'n"]; evil [label="\N'"#, 2, ""),
            &pod("a", "1", ""),
            &pod("b", "1", ""),
        ]),
    );
    let drawn = Command::new("dot")
        .args(["-Tsvg", &path])
        .output()
        .expect("Graphviz is missing: run test/run");
    let svg = String::from_utf8(drawn.stdout).unwrap();
    assert!(drawn.stderr.is_empty() && svg.matches("class=\"node\"").count() == 3, "{svg}");
    for label in ["2 pod(s) like default/a", r"n&quot;]; evil [label=&quot;\N", ">2/2<"] {
        assert!(svg.contains(label), "{label} in {svg}");
    }
}

#[test]
fn running_pods_keep_their_rules() {
    let model = |name: &str, model: &str| {
        node(name, 4, "")
            .replace(&format!("name: {name}"), &format!("name: {name}, labels: {{model: {model}}}"))
    };
    let owned = "{name: old, ownerReferences: [{apiVersion: batch/v1, kind: Job, name: j, uid: u, controller: true}]}";
    let old =
        pod("old", "1", "nodeName: n1, nodeSelector: {model: rare}").replace("{name: old}", owned);
    let objects =
        documents(&[&model("n1", "rare"), &model("n2", "common"), &model("n3", "rare"), &old]);
    assert_eq!(ask(&["plan", "--drain", "n1"], &objects)["placements"][0]["node"], "n3");
    assert_eq!(
        plan(objects + &documents(&[&pod("free", "1", "")])).0["placements"][0]["node"],
        "n2"
    );

    let victims = |priority: &str| {
        let running = pod("running", "2", &format!("nodeName: n, {priority}"));
        plan(documents(&[NODE, &running, &pod("new", "2", "priority: 2000001000")])).0["evictions"]
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(
        ["priority: 1000", "priority: 2000000000", "priorityClassName: system-cluster-critical"]
            .map(victims),
        [1, 0, 0]
    );
}

#[test]
fn a_stateful_set_gets_the_ordinals_that_it_lacks() {
    let owned = "{name: w-1, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: w, uid: u, controller: true}]}";
    let running = pod("w-1", "1", "nodeName: n").replace("{name: w-1}", owned);
    let set = workload("StatefulSet", "replicas: 2", "");
    assert_eq!(placed(&plan(documents(&[NODE, &running, &set])).0), ["w-0"]);
}
