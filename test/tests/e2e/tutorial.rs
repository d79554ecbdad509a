//! Runs the commands of docs/tutorial.md on the playground, and compares what they print with the page.

use std::process::Command;

use weir_test::process::Process;
use weir_test::until;

use crate::shipping::ROOT;

const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");

/// The words of some output, without what differs from run to run: times, and the names of pods and nodes.
fn gist(output: &str) -> Vec<&str> {
    let is_time = |word: &str| {
        word.starts_with(char::is_numeric)
            && word.trim_end_matches([',', ';', '.']).ends_with(['s', 'm', 'Z'])
    };
    let is_name = |word: &str| ["node-", "train-"].iter().any(|prefix| word.starts_with(prefix));
    output
        .split_whitespace()
        .map(|word| if is_time(word) || is_name(word) { "*" } else { word })
        .collect()
}

/// In any order, since the nodes that pods get decide the order of some lists.
fn lines(output: &str) -> Vec<Vec<&str>> {
    let mut lines = Vec::from_iter(output.lines().map(gist));
    lines.sort();
    lines
}

#[tokio::test]
async fn the_tutorial_prints_what_it_shows() {
    let start = TUTORIAL.lines().find_map(|line| line.strip_prefix("test/lab ")).unwrap();
    let (folder, mut command) =
        (tempfile::tempdir().unwrap(), Command::new(env!("CARGO_BIN_EXE_lab")));
    command.args(start.split(' ')).current_dir(ROOT);
    let mut playground = Process::start(command, folder.path().join("log")).unwrap();
    let log = until("the playground", async || {
        Some(playground.log()).filter(|log| log.contains("Ctrl-C"))
    })
    .await
    .unwrap();
    let exports = Vec::from_iter(log.lines().filter(|line| line.starts_with("export "))).join("\n");

    let blocks = TUTORIAL.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let steps = Vec::from_iter(blocks.flat_map(|block| block.split("\n$ ").skip(1)));
    assert!(steps.len() > 10);
    let mut failure = None;
    for step in steps {
        let (line, expected) = step.split_once('\n').unwrap_or((step, ""));
        let mut printed = String::new();
        // kubectl changes the cluster, so it runs once, and its words differ by version. What weir lists may take a
        // moment to follow.
        let agrees = async || {
            let mut shell = Command::new("bash");
            shell
                .args(["-c", &format!("{exports}\n{line} 2>&1")])
                .current_dir(ROOT)
                .env("KUBECACHEDIR", folder.path());
            let output = shell.output().unwrap();
            printed = String::from_utf8(output.stdout).unwrap();
            if line.starts_with("kubectl") {
                return Some(output.status.success());
            }
            (lines(&printed) == lines(expected)).then_some(true)
        };
        if !until(line, agrees).await.unwrap_or(false) {
            failure = Some(format!("$ {line}\n{printed}"));
            break;
        }
    }
    playground.signal("TERM").unwrap();
    until("the playground to end", async || playground.exit_status()).await.unwrap();
    assert!(failure.is_none(), "{}", failure.unwrap_or_default());
}
