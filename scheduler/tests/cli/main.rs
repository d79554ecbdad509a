//! The commands as users run them, without a cluster.

mod config_check;
mod declarations;
mod devices;
mod explain;
mod files;
mod get;
mod manifests;
mod queues;
mod replay;
mod simulate;
mod usage;
mod what_if;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const EXAMPLE: &str = include_str!("../../../examples/backlog.yaml");
const NODE: &str = "{kind: Node, metadata: {name: n}, status: {capacity: {cpu: 2, pods: 9}}}";

/// Whether it succeeded, its output, and its messages.
fn weir(args: &[&str], input: impl AsRef<[u8]>) -> (bool, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
    command.args(args).env_clear().env("HOME", "/nonexistent");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.success(), text(output.stdout), text(output.stderr))
}

#[track_caller]
fn plan(input: impl AsRef<[u8]>) -> (Value, String) {
    let (success, output, messages) = weir(&["plan", "-f", "-", "-o", "json"], input);
    assert!(success, "{messages}");
    (serde_json::from_str(&output).unwrap(), messages)
}

#[track_caller]
fn ask(args: &[&str], input: impl AsRef<[u8]>) -> Value {
    let (success, output, messages) = weir(&[args, &["-f", "-", "-o", "json"]].concat(), input);
    assert!(success, "{messages}");
    serde_json::from_str(&output).unwrap()
}

/// A file that lasts as long as the first value, and its path.
fn file(ending: &str, text: impl AsRef<[u8]>) -> (tempfile::NamedTempFile, String) {
    let file = tempfile::Builder::new().suffix(ending).tempfile().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

#[track_caller]
fn error(args: &[&str], input: impl AsRef<[u8]>) -> String {
    let (success, output, messages) = weir(args, input);
    assert!(!success && output.is_empty() && messages.lines().count() == 1, "{messages}");
    messages
}

fn pod(name: &str, cpu: &str, more: &str) -> String {
    let container = format!("{{resources: {{limits: {{cpu: {cpu}}}}}}}");
    format!(
        "{{kind: Pod, metadata: {{name: {name}}}, spec: {{schedulerName: weir, containers: [{container}], {more}}}}}"
    )
}

fn node(name: &str, cpu: u32, spec: &str) -> String {
    format!(
        "{{kind: Node, metadata: {{name: {name}}}, spec: {{{spec}}}, status: {{capacity: {{cpu: {cpu}, pods: 9}}}}}}"
    )
}

/// A controller of pods that each ask for one CPU, with more of its spec and of theirs.
fn workload(kind: &str, spec: &str, pod_spec: &str) -> String {
    let template = format!(
        "{{spec: {{schedulerName: weir, containers: [{{resources: {{requests: {{cpu: 1}}}}}}], {pod_spec}}}}}"
    );
    format!("{{kind: {kind}, metadata: {{name: w}}, spec: {{template: {template}, {spec}}}}}")
}

/// A pod with more metadata than its name.
fn described(name: &str, cpu: &str, metadata: &str, more: &str) -> String {
    pod(name, cpu, more)
        .replace(&format!("{{name: {name}}}"), &format!("{{name: {name}, {metadata}}}"))
}

/// The metadata that names a pod's controller.
fn owned_by(kind: &str, name: &str) -> String {
    let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    format!(
        "ownerReferences: [{{apiVersion: {version}, kind: {kind}, name: {name}, uid: {name}, controller: true}}]"
    )
}

/// A config file that lasts as long as the first value, and the flag that names it.
fn config(text: &str) -> (tempfile::NamedTempFile, String) {
    let (file, path) = file(".yaml", format!("version: 1\n{text}"));
    (file, format!("--config={path}"))
}

/// One field of each item of a list.
fn each(list: &Value, field: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn documents(objects: &[&str]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

fn placed(plan: &Value) -> Vec<&str> {
    plan["placements"].as_array().unwrap().iter().map(|row| row["pod"].as_str().unwrap()).collect()
}

#[test]
fn the_example_prints_what_the_readme_shows() {
    let (success, table, messages) = weir(&["plan", "-f", "-"], EXAMPLE);
    assert!(success && messages.is_empty() && table.ends_with("3 placed, 0 pending\n"));
    assert!(include_str!("../../../README.md").contains(&table), "{table}");
}

/// Programs parse this output: its fields must stay as they are.
#[test]
fn the_json_lists_placements_and_pending_pods() {
    let expected = json!({
        "placements": [{"namespace": "default", "pod": "b", "node": "n", "devices": []}],
        "pending": [{
            "namespace": "default",
            "pod": "a",
            "reason": "0/1 nodes are available: 1 with insufficient cpu.",
        }],
        "evictions": [],
    "moves": [],
        "workloads": [],
        "displaced": [],
    });
    assert_eq!(plan(documents(&[NODE, &pod("b", "1.5", ""), &pod("a", "1500m", "")])).0, expected);
}

#[test]
fn evictions_are_shown() {
    let (plan, _) =
        plan(documents(&[NODE, &pod("low", "2", "nodeName: n"), &pod("high", "1", "priority: 5")]));
    let reason = "Preempted on node n by pod default/high, which has a higher priority.";
    assert_eq!(
        plan["evictions"],
        json!([{"namespace": "default", "pod": "low", "node": "n", "reason": reason}])
    );
}

#[test]
fn the_version_completions_and_example_config_work() {
    assert_eq!(weir(&["--version"], "").1, concat!("weir ", env!("CARGO_PKG_VERSION"), "\n"));
    for shell in ["bash", "zsh", "fish"] {
        assert!(weir(&["completions", shell], "").1.contains("lease-duration"), "{shell}");
    }
    let config = concat!("--config=", env!("CARGO_MANIFEST_DIR"), "/../examples/queues.yaml");
    assert!(weir(&["plan", "-f", "-", config], EXAMPLE).0);
}

#[test]
fn run_says_in_one_line_why_it_cannot_start() {
    let folder = tempfile::tempdir().unwrap();
    let with = |text: &str| {
        let path = folder.path().join("kubeconfig");
        std::fs::write(&path, text).unwrap();
        error(&["run", "--kubeconfig", path.to_str().unwrap()], "")
    };
    // Bound but not listening: connections are refused, and nobody else can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let server = format!("http://{}", socket.local_addr().unwrap());
    let unreachable = json!({
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    let message = with(&unreachable.to_string());
    assert!(
        message.contains(&format!("cannot reach the API server at {server}/: Connection refused")),
        "{message}"
    );
    assert!(with("apiVersion: v1").contains("current context"));
    let message = with("users:\n- token: secret\n  ]");
    assert!(message.contains("failed to parse") && !message.contains("secret"), "{message}");
    assert!(
        error(&["run", "--kubeconfig", "absent"], "").contains("cannot use the kubeconfig absent")
    );
    assert!(error(&["run"], "").contains("found no cluster"));
    assert!(
        error(&["run", "--scheduler-name", "default-scheduler"], "")
            .contains("--replace-default-scheduler")
    );
    let (success, _, messages) = weir(&["run", "--scheduler-name", "a,spec.nodeName=b"], "");
    assert!(!success && messages.contains("a name has 1 to 253 letters"));
}
