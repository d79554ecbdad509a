//! `weir get`, and `weir explain` of whole workloads.

use crate::*;

const OLD: &str = "creationTimestamp: 2026-01-01T00:00:00Z";

fn job(name: &str, metadata: &str, spec: &str) -> String {
    let template = "template: {spec: {schedulerName: weir}}";
    format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: {name}, uid: {name}, {metadata}}}, spec: {{{template}, {spec}}}}}"
    )
}

/// Three nodes of 4 CPUs, one of them free. A gang of two whole nodes holds that and a half-free one.
fn cluster() -> String {
    let member = |name| {
        let metadata = format!(
            "{OLD}, annotations: {{weir/gang-minimum: '2'}}, labels: {{team: a}}, {}",
            owned_by("Job", "train")
        );
        described(name, "4", &metadata, "")
    };
    let web = format!("labels: {{pod-template-hash: abc}}, {}", owned_by("ReplicaSet", "web-abc"));
    let shard =
        format!("labels: {{jobset.sigs.k8s.io/jobset-name: set}}, {}", owned_by("Job", "set-a-0"));
    let run = format!("annotations: {{weir/runtime: 1h}}, {}", owned_by("Job", "nightly-1"));
    documents(&[
        &node("n10", 4, ""),
        &node("n2", 4, ""),
        &node("n1", 4, ""),
        &described("web-abc-x", "3", &web, "nodeName: n1"),
        &described("db-0", "1", &owned_by("StatefulSet", "db"), "nodeName: n1"),
        &described("nightly-1-x", "2", &run, "nodeName: n2"),
        &member("train-0"),
        &member("train-1"),
        &described("set-a-0-x", "3", &shard, ""),
        &described("theirs", "0", "namespace: other", ""),
        &job("train", "", "parallelism: 2"),
        &job("nightly-1", &owned_by("CronJob", "nightly"), ""),
        &job("weekly-1", &owned_by("CronJob", "weekly"), ""),
        &job("later", "", "suspend: true, parallelism: 3"),
        &job("foreign", "", "suspend: true").replace("weir", "other"),
    ])
}

fn table(args: &[&str]) -> Vec<Vec<String>> {
    let (success, output, messages) = weir(&[&["get"], args, &["-f", "-"]].concat(), cluster());
    assert!(success, "{messages}");
    let cells = |line: &str| {
        line.split("   ").map(str::trim).filter(|cell| !cell.is_empty()).map(Into::into).collect()
    };
    output.lines().map(cells).collect()
}

fn first_cells(args: &[&str]) -> Vec<String> {
    table(&[args, &["--no-headers"]].concat()).into_iter().map(|row| row[0].clone()).collect()
}

/// Programs parse this output: its fields must stay as they are.
#[test]
fn jobs_are_listed_by_what_was_submitted_with_those_in_line_first() {
    let jobs = &ask(&["get", "jobs"], cluster())["items"];
    assert_eq!(each(jobs, "name"), json!(["train", "set", "later", "db", "nightly-1", "web"]));
    assert_eq!(
        each(jobs, "kind"),
        json!(["Job", "JobSet", "Job", "StatefulSet", "Job", "Deployment"])
    );
    assert_eq!(
        each(jobs, "state"),
        json!(["waiting", "waiting", "suspended", "running", "running", "running"])
    );
    assert_eq!(each(jobs, "place"), json!([1, 2, null, null, null, null]));
    assert_eq!(each(jobs, "pods"), json!([2, 1, 3, 1, 1, 1]));
    assert_eq!((&jobs[0]["heldNodes"], &jobs[5]["nodes"]), (&json!(["n2", "n10"]), &json!(["n1"])));
    let fields = "created expectedStart forecast heldNodes kind likelyEnd lineLength message name namespace nodes place placed \
                  pods priority queue reason requests state waited";
    assert!(jobs[0].as_object().unwrap().keys().eq(fields.split_whitespace()));

    let answer = ask(&["explain", "jobset/set"], cluster());
    assert_eq!(
        (&answer["line"]["jobPlace"], &answer["message"]),
        (&jobs[1]["place"], &jobs[1]["message"])
    );
    assert_eq!((&answer["line"]["place"], &answer["line"]["of"]), (&json!(3), &json!(3)));
}

#[test]
fn it_takes_kubectls_flags() {
    assert_eq!(first_cells(&["job", "-l", "team in (a,b)"]), ["job/train"]);
    assert_eq!(first_cells(&["jobs", "web", "jobset/set"]), ["jobset/set", "deployment/web"]);
    assert!(!first_cells(&["jobs"]).contains(&"pod/theirs".into()));
    assert!(first_cells(&["jobs", "-n", "other"]).contains(&"pod/theirs".into()));
    assert_eq!(first_cells(&["jobs", "-A"]).iter().filter(|&name| name == "other").count(), 1);
    assert_eq!(first_cells(&["no"]), ["n1", "n2", "n10"]);
    assert_eq!(table(&["jobs", "-o", "wide"])[0].last().unwrap(), "MESSAGE");
    assert_eq!(
        table(&["jobs", "web"])[1],
        ["deployment/web", "running", "default", "0", "1/1", "3 cpu", "-", "-", "-", "-", "n1"]
    );
    assert!(
        error(&["get", "jobs", "absent", "-f", "-"], cluster()).contains("found no job absent")
    );
    let (success, output, notes) =
        weir(&["get", "jobs", "-n", "empty", "-l", "x", "-f", "-"], cluster());
    assert!(
        success
            && output.is_empty()
            && notes.contains("found no jobs that match the selector in the namespace empty"),
        "{notes}"
    );
}

#[test]
fn nodes_show_their_held_room_and_queues_their_limits() {
    assert_eq!(table(&["nodes", "n2"])[1], ["n2", "held", "2/4", "2 cpu", "default/train", "-"]);
    let nodes = &ask(
        &["get", "nodes"],
        cluster() + &documents(&[&node("n1", 4, "unschedulable: true")]),
    )["items"];
    assert_eq!(
        (&nodes[0]["state"], &nodes[0]["restrictions"]),
        (&json!("closed"), &json!(["marked unschedulable"]))
    );
    let (_file, flag) = config(
        "queues: [{name: lab, cap: {cpu: 20}, queues: [{name: default, guarantee: {cpu: 8}}]}]",
    );
    let queues = table(&["queues", &flag]);
    assert_eq!(queues[1], ["lab", "open", "1", "50%", "50%", "6 cpu", "11 cpu", "-", "6/20 cpu"]);
    assert_eq!((&*queues[2][0], &*queues[2][7]), ("lab/default", "6/8 cpu"));
}

#[test]
fn explain_takes_whole_workloads_and_knows_a_suspended_job() {
    let state = |subject| ask(&["explain", subject], cluster())["state"].clone();
    for subject in [
        "deployment/web",
        "deploy/web",
        "deployments.apps/web",
        "sts/db",
        "cronjob/nightly",
        "rs/web-abc",
    ] {
        assert_eq!(state(subject), "placed", "{subject}");
    }
    assert_eq!(
        ["jobset/set", "job/later", "cj/weekly"].map(state),
        ["waiting", "suspended", "idle"]
    );
    assert!(
        error(&["explain", "statefulset/web", "-f", "-"], cluster())
            .contains("statefulset web has no pod")
    );
}

#[test]
fn explain_counts_held_nodes_as_held_and_not_as_short() {
    let counts = |subject| {
        let rows = &ask(&["explain", subject], cluster())["nodesByRule"];
        (each(rows, "cause"), each(rows, "nodes"))
    };
    // One of the two is still too full for the pod, and what ends there goes to the gang.
    assert_eq!(counts("jobset/set"), (json!(["InsufficientResource", "Held"]), json!([1, 2])));
    assert_eq!(counts("job/train"), (json!(["InsufficientResource", "Held"]), json!([2, 1])));
}
