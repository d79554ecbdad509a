//! Queues that are paused, split by a label, exempt from guarantees, or have a strategy of their own.

use crate::*;

#[test]
fn a_paused_queue_starts_nothing_but_mends_its_gangs() {
    let (_file, flag) = config("queues: [{name: lab, paused: true, queues: [{name: default}]}]");
    let member = |name, more| {
        described(name, "1", "labels: {weir/gang: g}, annotations: {weir/gang-minimum: '2'}", more)
    };
    let other = described("other", "1", "namespace: other", "");
    let objects = documents(&[
        &node("n", 8, ""),
        &pod("new", "1", ""),
        &member("g0", "nodeName: n"),
        &member("g1", ""),
        &other,
    ]);
    assert_eq!(placed(&ask(&["plan", &flag], &objects)), ["g1", "other"]);
    let answer = ask(&["explain", "new", &flag], &objects);
    assert_eq!(
        (&answer["reason"], &answer["remedies"]),
        (&json!("QueuePaused"), &json!(["have queue lab resumed"]))
    );
    assert_eq!(
        each(&ask(&["get", "queues", &flag], &objects)["items"], "paused"),
        json!([true, true, false])
    );
}

#[test]
fn a_pod_of_a_paused_queue_is_not_moved_since_it_could_not_start_again() {
    let small = |name: &str| {
        let metadata = format!(
            "namespace: lab, creationTimestamp: 2026-01-01T00:00:00Z, {}",
            owned_by("ReplicaSet", "r")
        );
        described(name, "1", &metadata, &format!("nodeName: {name}"))
    };
    let large = described("large", "2", "creationTimestamp: 2026-01-01T00:00:00Z", "");
    let objects =
        documents(&[&node("a", 2, ""), &node("b", 2, ""), &small("a"), &small("b"), &large]);
    let moves = |paused| {
        let (_file, flag) =
            config(&format!("queues: [{{name: lab, restartable: true, paused: {paused}}}]"));
        ask(&["plan", &flag], &objects)["moves"].as_array().unwrap().len()
    };
    assert_eq!([false, true].map(moves), [1, 0]);
}

#[test]
fn one_queue_spreads_while_another_packs_in_the_same_round() {
    let (_file, flag) = config("queues: [{name: serve, strategy: spread}]");
    for replicas in [1, 4] {
        let set = |namespace: &str| {
            let spec = format!("replicas: {replicas}");
            workload("ReplicaSet", &spec, "")
                .replace("name: w", &format!("name: w, namespace: {namespace}"))
        };
        let nodes = ["a", "b", "c", "d", "e"].map(|name| node(name, 16, ""));
        let others = [pod("old", "4", "nodeName: a"), set("serve"), set("train")];
        let objects = documents(&Vec::from_iter(nodes.iter().chain(&others).map(String::as_str)));
        let used = each(&ask(&["plan", &flag], objects)["workloads"], "nodes");
        let spread = used[0].as_array().unwrap();
        assert!(
            spread.len() == replicas && !spread.contains(&json!("a")) && used[1] == json!(["a"]),
            "{used}"
        );
    }
}

fn pods_of_users(counts: [usize; 3]) -> String {
    let labels = ["user: u1", "user: u2", ""].into_iter().zip(counts).enumerate();
    let pods = labels.flat_map(|(user, (label, count))| {
        (0..count).map(move |at| {
            described(&format!("u{}-{at}", user + 1), "1", &format!("labels: {{{label}}}"), "")
        })
    });
    documents(&[&node("n", 6, "")])
        + &documents(&Vec::from_iter(Vec::from_iter(pods).iter().map(String::as_str)))
}

#[test]
fn a_split_queue_gives_each_value_a_share_and_a_cap() {
    let (_file, flag) = config("queues: [{name: default, splitBy: {label: user}}]");
    let fair = ["u1-0", "u1-1", "u2-0", "u2-1", "u3-0", "u3-1"];
    assert_eq!(placed(&ask(&["plan", &flag], pods_of_users([9, 3, 3]))), fair);
    assert_eq!(placed(&ask(&["plan", &flag], pods_of_users([9, 0, 0]))).len(), 6);
    let paths = each(&ask(&["get", "queues", &flag], pods_of_users([1, 1, 1]))["items"], "path");
    assert_eq!(paths, json!(["default", "default/(none)", "default/u1", "default/u2"]));

    let (_file, flag) = config("queues: [{name: default, splitBy: {label: user, cap: {cpu: 2}}}]");
    let objects = pods_of_users([2, 1, 0])
        + &documents(&[&described("old", "1", "labels: {user: u1}", "nodeName: n")]);
    assert_eq!(placed(&ask(&["plan", &flag], &objects)), ["u1-0", "u2-0"]);
    let answer = ask(&["explain", "u1-1", &flag], &objects);
    assert_eq!(
        answer["message"],
        "Queue default/u1 is capped at 2 cpu, which leaves no room for 1 more."
    );
    assert_eq!(answer["remedies"], json!(["raise queue default/u1's cap on cpu to 3"]));
}

#[test]
fn a_guarantee_that_evicts_services_is_warned_of_and_a_queue_can_be_exempt() {
    let service = described(
        "web",
        "2",
        &format!("namespace: serve, {}", owned_by("ReplicaSet", "r")),
        "nodeName: n, priority: 1000",
    );
    let outcome = |serve: &str, priority: i32| {
        let (_file, flag) = config(&format!(
            "queues: [{{name: default, guarantee: {{cpu: 1}}}}, {{name: serve, {serve}}}]"
        ));
        let objects =
            documents(&[NODE, &service, &pod("batch", "1", &format!("priority: {priority}"))]);
        let (_, table, notes) = weir(&["plan", "-f", "-", &flag], objects);
        (
            table.contains("1 evicted"),
            notes.contains("evict 1 pod of services in queue serve, with priorities up to 1000"),
        )
    };
    assert_eq!(outcome("", 0), (true, true));
    assert_eq!(outcome("reclaimable: false", 0), (false, false));
    assert_eq!(outcome("guarantee: {cpu: 2}", 0), (false, false));
    assert_eq!(outcome("reclaimable: false", 2000), (true, false));
}
