//! The commands as users run them, without a cluster.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const EXAMPLE: &str = include_str!("../../examples/backlog.yaml");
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
    assert!(include_str!("../../README.md").contains(&table), "{table}");
}

/// Programs parse this output: its fields must stay as they are.
#[test]
fn the_json_lists_placements_and_pending_pods() {
    let expected = json!({
        "placements": [{"namespace": "default", "pod": "b", "node": "n"}],
        "pending": [{
            "namespace": "default",
            "pod": "a",
            "reason": "0/1 nodes are available: 1 with insufficient cpu.",
        }],
        "evictions": [],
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
fn every_way_of_saving_a_file_gives_the_same_plan() {
    let objects: Vec<Value> = serde_saphyr::from_str_multiple(EXAMPLE).unwrap();
    let typed_list = |kind: &str| {
        let mut items: Vec<_> =
            objects.iter().filter(|item| item["kind"] == kind).cloned().collect();
        items.iter_mut().for_each(|item| item["kind"] = Value::Null);
        json!({"kind": format!("{kind}List"), "items": items}).to_string()
    };
    let utf16 = format!("\u{feff}{EXAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 9] = [
        format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n")).into(),
        utf16,
        EXAMPLE.replace('"', "").replace("busybox", "12e4567").into(),
        format!("---\n# nothing\n---\n{EXAMPLE}---\n{EXAMPLE}---\n").into(),
        EXAMPLE
            .replace("  schedulerName", "  affinity:\n  tolerations: null\n  schedulerName")
            .into(),
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string().into(),
        json!(objects).to_string().into(),
        objects.iter().map(|object| format!("{object}\n")).collect::<String>().into(),
        (typed_list("Pod") + &typed_list("Node")).into(),
    ];
    for (index, variant) in variants.iter().enumerate() {
        assert_eq!(plan(variant), plan(EXAMPLE), "variant {index}");
    }
}

#[test]
fn a_folder_is_read_like_its_files() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("nodes.yml", NODE), ("pods.yaml", &pod("a", "1", "")), ("notes.txt", "[")]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let (_, table, _) = weir(&["plan", "-f", folder.path().to_str().unwrap()], "");
    assert!(table.ends_with("1 placed, 0 pending\n"), "{table}");
}

#[test]
fn a_priority_class_in_the_files_is_applied() {
    let class = "{kind: PriorityClass, metadata: {name: high}, value: 5}";
    let (first, second) = (pod("a", "2", ""), pod("b", "2", "priorityClassName: high"));
    assert_eq!(placed(&plan(documents(&[NODE, &first, &second, class])).0), ["b"]);
    let (without, messages) = plan(documents(&[NODE, &first, &second]));
    assert_eq!(placed(&without), ["a"]);
    assert!(messages.contains("PriorityClass high is missing"), "{messages}");
}

#[test]
fn what_is_left_out_is_said() {
    let foreign = pod("theirs", "1", "").replace("schedulerName: weir, ", "");
    let other_node = "{apiVersion: longhorn.io/v1, kind: Node, metadata: {name: n}}";
    let (plan, messages) = plan(documents(&[NODE, &foreign, "kind: Service", other_node]));
    assert_eq!(plan, json!({"placements": [], "pending": [], "evictions": []}));
    assert_eq!(
        messages,
        "weir: left 1 pending pod(s) to other schedulers\nweir: skipped 1 Node, 1 Service\n"
    );
    assert_eq!(self::plan("").1, "weir: standard input holds no objects\n");
}

#[test]
fn pods_that_cannot_be_checked_wait_and_stop_no_other() {
    let cases = [
        (
            pod("odd", "2 cores", ""),
            "spec.containers[0].resources.limits.cpu: \"2 cores\" is not a quantity",
        ),
        (pod("odd", "1", "resourceClaims: [{name: gpu}]"), "DRA resource claims"),
        (pod("odd", "1", "schedulingGates: [{name: quota}]"), "scheduling gates: quota"),
        (pod("odd", "1", "volumes: [{name: v, ephemeral: {}}]"), "Claim odd-v does not exist"),
        (pod("odd", "1", "nodeSelector: {role: }"), "node affinity or selector"),
        (pod("odd", "'1e400'", ""), "insufficient cpu"),
    ];
    for (odd, expected) in cases {
        let (plan, _) = plan(documents(&[NODE, &odd, &pod("plain", "1", "")]));
        assert_eq!(placed(&plan), ["plain"]);
        assert!(plan["pending"][0]["reason"].as_str().unwrap().contains(expected), "{plan}");
    }
}

#[test]
fn bad_files_get_one_line_that_names_the_cause() {
    let laughs = (1..12).fold("a0: &a0 [x, x]\n".to_owned(), |text, level| {
        format!("{text}a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "))
    });
    let cases: [(&[u8], &str); 7] = [
        (b"kind: Pod\nmetadata: [\n", "not valid YAML"),
        (b"{\"kind\": \"Pod\",\n\n", "not valid JSON"),
        (b"kind: Service\n---\nmetadata: {name: a}", "object 2 has no kind"),
        (b"kind: Pod", "object 1 (a Pod) has no metadata.name"),
        (b"just words", "expected a Kubernetes object"),
        (b"\xff\x00\x01", "not UTF-8 or UTF-16"),
        (laughs.as_bytes(), "not valid YAML"),
    ];
    for (input, expected) in cases {
        let message = error(&["plan", "-f", "-"], input);
        assert!(message.contains(expected), "{message}");
    }
    assert!(
        error(&["plan", "-f", "absent.yaml"], "")
            .starts_with("weir: cannot read absent.yaml: No such file")
    );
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
