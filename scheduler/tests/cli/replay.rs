//! `weir simulate` on a team's own history, and without runtimes.

use crate::simulate::{JOBS, NODES};
use crate::*;

/// The jobs of [`TABLE`], and one that never ran.
const SWF: &str = "; MaxProcs: 8
1 1000 0 100 4 -1 -1 4 -1 -1 1 -1 -1 -1 0 -1 -1 -1
2 1010 90 100 8 -1 -1 8 -1 -1 1 -1 -1 -1 0 -1 -1 -1
3 1020 -1 -1 -1 -1 -1 8 -1 -1 5 -1 -1 -1 0 -1 -1 -1
4 1050 0 20 4 -1 -1 4 -1 -1 1 -1 -1 -1 0 -1 -1 -1
";
const SACCT: &str = "JobID|JobName|Submit|Start|End|AllocTRES
1|first|2026-01-01T00:00:00|2026-01-01T00:00:00|2026-01-01T00:01:40|cpu=1,gres/gpu=4,node=1
1.batch|batch|2026-01-01T00:00:00|2026-01-01T00:00:00|2026-01-01T00:01:40|cpu=1,gres/gpu=4,node=1
2|a|gang|2026-01-01T00:00:10|2026-01-01T01:00:00|2026-01-01T01:01:40|cpu=2,gres/gpu:a100=8,node=2
3|cancelled|2026-01-01T00:00:20|None|2026-01-01T00:00:30|
4|short|2026-01-01T00:00:50|2026-01-01T00:00:50|2026-01-01T00:01:10|cpu=1,gres/gpu=4,mem=1.5G,node=1
";
const TABLE: &str = "name,arrival,runtime,pods,gpus\n1,0,100,1,4\n2,10,100,2,4\n4,50,20,1,4\n";

fn replay(flags: &[&str], jobs: impl AsRef<[u8]>) -> Value {
    ask(&[&["simulate"], flags, &["-f", &file(".csv", NODES).1]].concat(), jobs)["policies"].take()
}

#[test]
fn a_log_gives_the_same_waits_as_a_table_however_it_was_saved() {
    let waits = |jobs: &[u8]| replay(&[], jobs)[0]["jobWaits"].take();
    for log in [SWF, SACCT] {
        let utf16 = format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in
            [log.into(), log.replace('\n', " \r\n\r\n").into(), log.trim_end().into(), utf16]
        {
            let saved: Vec<u8> = saved;
            assert_eq!(
                waits(&saved),
                waits(TABLE.as_bytes()),
                "{}",
                String::from_utf8_lossy(&saved)
            );
        }
    }
    assert_eq!(ask(&["simulate"], SWF)["nodes"], 8);
}

#[test]
fn a_bad_log_gets_its_line_and_cause() {
    let cases = [
        (SWF.replace("1050 0 20", "1050 20"), "line 5: it has 17 fields"),
        (SWF.replace("1050", "soon"), "line 5: \"soon\" is not a number"),
        (SACCT.replace("|Submit", "|Eligible"), "the column submit is missing; `sacct"),
        (SACCT.replace("2026-01-01T00:00:10", "Ystday"), "line 4: submit is \"Ystday\""),
    ];
    for (log, expected) in cases {
        let message = error(&["simulate", "-f", "-"], log);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn without_runtimes_nothing_backfills_at_first_and_only_easy_knows_them() {
    let (_config, config) = file("", "version: 1\nholds: {after: 0s}");
    let columns = |runtimes| {
        let policies =
            replay(&["--runtimes", runtimes, "--config", &config], JOBS.replace(",b\n", ",a\n"));
        Value::from_iter(
            [0, 2, 3]
                .map(|at| json!([policies[at]["runtimes"], policies[at]["jobWaits"]["worst"]])),
        )
    };
    assert_eq!(columns("exact"), json!([["exact", 90], ["exact", 90], ["exact", 90]]));
    assert_eq!(columns("unknown"), json!([["unknown", 150], ["unknown", 90], ["exact", 90]]));
}

#[test]
fn easy_keeps_a_long_job_from_passing_the_first_and_greedy_does_not() {
    let policies = replay(&[], TABLE.replace("50,20", "50,500"));
    let column = |at: usize| json!([policies[at]["policy"], policies[at]["gangWaits"]["worst"]]);
    assert_eq!([2, 3].map(column), [json!(["greedy", 540]), json!(["EASY", 90])]);
}

fn at(second: u32) -> String {
    format!("'2026-01-01T00:00:{second:02}Z'")
}

#[test]
fn finished_pods_are_replayed_as_they_were_submitted() {
    let finished = |name, phase, created, started, ended| {
        let ended = format!("[{{state: {{terminated: {{finishedAt: {}}}}}}}]", at(ended));
        let status = format!(
            "status: {{phase: {phase}, startTime: {}, containerStatuses: {ended}}}",
            at(started)
        );
        pod(name, "2", "nodeName: elsewhere")
            .replace("}, spec", &format!(", creationTimestamp: {}}}, {status}, spec", at(created)))
    };
    let (first, second) =
        (finished("a", "Succeeded", 0, 5, 25), finished("b", "Failed", 10, 40, 50));
    let outcome = &ask(&["simulate"], documents(&[NODE, &first, &second]))["policies"][0];
    assert_eq!([&outcome["jobWaits"]["worst"], &outcome["duration"]], [10, 30]);
}

#[test]
fn an_eviction_fails_a_job_that_has_no_retry_left() {
    let timed = |name, created, more: &str| {
        let pod = pod(name, "2", "activeDeadlineSeconds: 60");
        pod.replace("}, spec", &format!(", creationTimestamp: {}{more}}}, spec", at(created)))
    };
    let owner = ", ownerReferences: [{apiVersion: batch/v1, kind: Job, name: job, uid: job, controller: true}]";
    let (low, urgent) =
        (timed("low", 0, owner), timed("urgent", 10, "").replace("active", "priority: 1, active"));
    let figures = |retries: u32| {
        let job = format!(
            "{{apiVersion: batch/v1, kind: Job, metadata: {{name: job, uid: job}}, spec: {{backoffLimit: {retries}}}}}"
        );
        let outcome = &ask(&["simulate"], documents(&[NODE, &job, &low, &urgent]))["policies"][0];
        json!([outcome["failedJobs"], outcome["duration"]])
    };
    assert_eq!([0, 1].map(figures), [json!([1, 70]), json!([0, 130])]);
}

#[test]
fn a_move_starts_a_whole_node_job_and_its_cost_is_counted() {
    let jobs = |restartable| {
        let small = [(0, 9000), (1, 100), (2, 9000)]
            .map(|(at, runtime)| format!("s{at},{at},{runtime},2,{restartable}\n"));
        format!("name,arrival,runtime,gpus,restartable\n{}whole,1802,10,4,\n", small.concat())
    };
    let figures = |restartable| {
        let outcome = replay(&[], jobs(restartable))[0].take();
        json!([outcome["jobWaits"]["worst"], outcome["moves"], outcome["lostHours"]])
    };
    assert_eq!(["false", "true"].map(figures), [json!([7198, 0, 0.0]), json!([1800, 1, 1.0])]);
}
