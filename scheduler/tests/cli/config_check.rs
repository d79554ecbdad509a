//! `weir config check`.

use crate::*;

const GPUS: &str = "{kind: Node, metadata: {name: n, labels: {model: A100}}, status: {capacity: {nvidia.com/gpu: 192, pods: 9}}}";

fn warnings(text: &str) -> Vec<String> {
    let (_file, path) = file(".yaml", format!("version: 1\n{text}"));
    let (success, output, messages) = weir(&["config", "check", &path, "-f", "-"], GPUS);
    assert!(success, "{messages}");
    let warnings = Vec::from_iter(
        output.lines().filter_map(|line| Some(line.strip_prefix("warning: ")?.to_owned())),
    );
    assert_eq!(
        weir(&["config", "check", &path, "--strict", "-f", "-"], GPUS).0,
        warnings.is_empty()
    );
    warnings
}

#[test]
fn without_a_cluster_it_says_whether_the_file_is_valid() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/queues.yaml");
    let (success, output, _) = weir(&["config", "check", example], "");
    assert!(success && output.contains("is valid"), "{output}");
    let (_file, path) = file(".yaml", "version: 1\nqueus: []");
    assert!(error(&["config", "check", &path], "").contains("line 2"));
    assert!(
        error(&["config", "check", example, "-f", "-"], pod("p", "1", "")).contains("no nodes")
    );
}

#[test]
fn against_a_cluster_it_warns_of_what_the_nodes_lack() {
    let cases = [
        (
            "queues: [{name: a, guarantee: {nvidia.com/gpus: 8}}]",
            "Queue a names nvidia.com/gpus, which no node has. Did you mean nvidia.com/gpu?",
        ),
        (
            "queues: [{name: a, splitBy: {label: u, cap: {amd.com/gpu: 8}}}]",
            "Queue a names amd.com/gpu, which no node has.",
        ),
        ("resourceWeights: {gpu: 2}", "resourceWeights names gpu, which no node has."),
        (
            "queues: [{name: a, guarantee: {nvidia.com/gpu: 1600}}]",
            "The guarantees of a come to 1600 nvidia.com/gpu, and the nodes have 192.",
        ),
        (
            "queues: [{name: a, guarantee: {nvidia.com/gpu: 100}}, {name: p, queues: [{name: b, guarantee: {nvidia.com/gpu: 100}}]}]",
            "The guarantees of a, b come to 200 nvidia.com/gpu, and the nodes have 192.",
        ),
        (
            "queues: [{name: a, models: [{nodeLabel: model=H100, cap: {nvidia.com/gpu: 1}}]}]",
            "Queue a names the model model=H100, and no node has that label.",
        ),
    ];
    for (text, expected) in cases {
        assert_eq!(warnings(text), [expected]);
    }
    let nested = "queues: [{name: a, guarantee: {nvidia.com/gpu: 192}, queues: [{name: b, guarantee: {nvidia.com/gpu: 192}}]}]";
    assert_eq!(warnings(nested), [""; 0]);
}

#[test]
fn plan_and_simulate_give_the_same_warnings() {
    let (_file, flag) = config("queues: [{name: a, guarantee: {nvidia.com/gpu: 1600}}]");
    for command in ["plan", "simulate"] {
        let (_, _, notes) =
            weir(&[command, &flag, "-f", "-"], documents(&[GPUS, &pod("p", "0", "")]));
        assert_eq!(notes.matches("come to 1600 nvidia.com/gpu").count(), 1, "{notes}");
    }
}
