//! `weir explain` on files.

use crate::*;

fn remedies(objects: &[&str]) -> Value {
    ask(&["explain", "pod/p"], documents(objects))["remedies"].take()
}

#[test]
fn the_example_prints_what_the_manual_shows() {
    let (_, text, _) = weir(
        &["explain", "pod/finetune", "-f", "-"],
        include_str!("../../../examples/waiting.yaml"),
    );
    assert!(
        text.contains("It would run if")
            && include_str!("../../../docs/explain.md").contains(&text),
        "{text}"
    );
}

/// Programs parse this output: its fields must stay as they are.
#[test]
fn the_json_has_the_cause_the_counts_the_miss_and_the_place() {
    let tainted = node("t", 1, "taints: [{key: spot, effect: NoSchedule}]");
    let objects = [
        NODE,
        &tainted,
        &pod("older", "9", ""),
        &pod("p", "3", ""),
        &pod("urgent", "9", "priority: 1"),
        &pod("younger", "3", ""),
    ];
    let expected = json!({
        "kind": "pod", "namespace": "default", "name": "p", "state": "waiting",
        "pods": {"total": 1, "waiting": 1}, "placedOn": [],
        "reason": "Unschedulable",
        "message": "0/2 nodes are available: 1 with insufficient cpu, 1 with the untolerated taint spot.",
        "cause": "InsufficientResource",
        "nodesByRule": [
            {"cause": "InsufficientResource", "text": "with insufficient cpu", "nodes": 1},
            {"cause": "Taint", "text": "with the untolerated taint spot", "nodes": 1},
        ],
        "nearestMiss": {"node": "n", "rules": [], "shortages": [{"resource": "cpu", "asked": 3000, "free": 2000}]},
        "nearestDevice": null,
        "line": {"queue": "default", "place": 3, "of": 4, "jobPlace": 3, "jobs": 4},
        "expectedStart": null,
        "forecast": {"earliest": null, "likely": null, "latest": null, "neverFits": true},
        "overruns": [],
        "notes": [],
        "remedies": ["request at most 2 cpu"],
    });
    assert_eq!(ask(&["explain", "p"], documents(&objects)), expected);
}

#[test]
fn the_cause_is_that_of_the_node_that_could_take_it_and_not_of_most_nodes() {
    let (large, p) =
        (node("large", 8, "taints: [{key: gpu, effect: NoSchedule}]"), pod("p", "8", ""));
    let answer =
        ask(&["explain", "p"], documents(&[&node("a", 2, ""), &node("b", 2, ""), &large, &p]));
    assert_eq!(
        (&answer["cause"], &answer["remedies"]),
        (&json!("Taint"), &json!(["tolerate the taint gpu"]))
    );
}

#[test]
fn the_slightest_change_that_works_is_suggested() {
    let (p, full) = (pod("p", "2", ""), pod("full", "2", "nodeName: n"));
    assert_eq!(remedies(&[&node("n", 2, "unschedulable: true"), &p]), json!(["uncordon n"]));
    assert_eq!(remedies(&[NODE, &full, &p]), json!(["add 1 node(s) like n"]));
    assert_eq!(
        remedies(&[NODE, &pod("p", "2", "nodeSelector: {a: b}")]),
        json!(["remove its node selector and required node affinity"])
    );
    assert_eq!(
        remedies(&[NODE, &pod("p", "3", "schedulingGates: [{name: g}]")]),
        json!(["remove its scheduling gates", "request at most 2 cpu"])
    );
    let member = p.replace(
        "{name: p}",
        "{name: p, labels: {weir/gang: g}, annotations: {weir/gang-minimum: '3'}}",
    );
    assert_eq!(
        remedies(&[NODE, &member]),
        json!(["create 2 more pod(s) of its gang", "add 2 node(s) like n"])
    );
    assert_eq!(remedies(&[NODE, &pod("p", "1", "resourceClaims: [{name: gpu}]")]), json!([]));
}

#[test]
fn nodes_queues_and_placed_pods_are_explained_too() {
    let objects = documents(&[
        NODE,
        &pod("a", "1500m", "nodeName: n"),
        &pod("b", "100m", ""),
        &pod("c", "1", ""),
    ]);
    let node = ask(&["explain", "node/n"], &objects);
    assert_eq!((&node["free"]["cpu"], &node["pods"][0]["pod"]), (&json!(500), &json!("a")));
    let queue = ask(&["explain", "queue/default"], &objects);
    assert_eq!((&queue["share"], &queue["reasons"][0]["pods"]), (&json!(0.75), &json!(1)));
    assert_eq!(
        ["a", "b", "c"].map(|pod| ask(&["explain", pod], &objects)["state"].take()),
        ["placed", "starting", "waiting"]
    );
    assert_eq!(ask(&["explain", "c", "-n", "team"], &objects)["namespace"], "team");
    for (subject, expected) in
        [("pod/x", "has no pod"), ("node/x", "no node x"), ("queue/x", "no queue x")]
    {
        assert!(error(&["explain", subject, "-f", "-"], &objects).contains(expected));
    }
}

#[test]
fn no_text_from_a_file_steers_the_terminal() {
    let objects = documents(&[
        &node(r#""n\e[2J""#, 2, r#"taints: [{key: "\e]0;x\a", effect: NoSchedule}]"#),
        &pod("p", "1", ""),
    ]);
    for args in [
        &["explain", "p"][..],
        &["explain", "node/n\u{1b}[2J"],
        &["plan"],
        &["explain", "queue/default"],
    ] {
        let (success, output, messages) = weir(&[args, &["-f", "-"]].concat(), &objects);
        assert!(
            success
                && output.contains("]0;x")
                && !(output + &messages).contains(['\u{1b}', '\u{7}']),
            "{args:?}"
        );
    }
}
