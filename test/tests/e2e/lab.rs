//! The playground and the benchmarks, at their smallest.

use std::process::Command;

use weir_test::api::{Api, NODES, PODS};
use weir_test::process::Process;
use weir_test::until;

fn lab(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lab"));
    command.args(args);
    command
}

#[track_caller]
fn output(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_races_run() {
    let table = output(lab(&["race", "--percent=4"]));
    let (others, claims) = table.split_once("\nclaims: ").expect(&table);
    assert_eq!(others.matches(", 0 violations").count(), 12, "{table}");
    // The race itself fails on a violation of weir's or the ceiling's.
    assert_eq!(claims.matches(" violations").count(), 3, "{table}");
}

#[test]
fn a_race_runs_with_a_delay_and_large_pods() {
    let flags = [
        "--percent=4",
        "--delay=50",
        "--large-pods",
        "--contestants=ceiling,weir",
        "--connections=32,128",
    ];
    let table = output(lab(&[&["race", "uniform"], &flags[..]].concat()));
    assert_eq!(table.matches("pods/s of 15.").count(), 3, "{table}");
}

#[test]
fn a_crowd_and_a_tenfold_cluster_are_measured() {
    assert!(output(lab(&["race", "crowded", "--percent=1"])).contains("3000 running"));
    assert_eq!(
        output(lab(&["scale", "--nodes=40", "--tries=1"])).matches("times the memory").count(),
        2
    );
}

#[test]
fn a_busy_cluster_is_refilled_from_every_kind_of_backlog() {
    let table = output(lab(&["busy", "--percent=1"]));
    assert_eq!(table.matches(", 0 violations").count(), 8, "{table}");
    assert_eq!(table.matches("times the idle time").count(), 7, "{table}");
    assert!(table.contains("times kube-scheduler's time"), "{table}");
}

#[test]
fn plans_for_full_clusters_are_measured() {
    let table = output(lab(&["full", "--nodes=10", "--tries=1"]));
    assert_eq!(table.matches("CPU-s").count(), 10, "{table}");
}

#[test]
fn weir_binary_names_another_build() {
    let mut command = lab(&["full", "like", "--nodes=10"]);
    let complaint = command.env("WEIR_BINARY", "no-such-weir").output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&complaint).contains("WEIR_BINARY at no-such-weir"));
}

#[test]
fn a_short_soak_finds_no_violation() {
    let report = output(lab(&["soak", "--seconds=15", "--quick"]));
    assert!(report.ends_with(", 0 violations\n"), "{report}");
}

#[test]
fn a_soak_can_keep_its_leader() {
    let report = output(lab(&["soak", "--faults=2", "--quick", "--keep-leader"]));
    let last_fault = Vec::from_iter(report.lines().nth(2).unwrap().split_whitespace());
    assert_eq!(last_fault[3], "2", "the leader's age:\n{report}");
}

#[test]
fn a_short_soak_beside_kube_scheduler_finds_no_loop() {
    let report = output(lab(&["beside", "--nodes=4", "--seconds=20"]));
    assert!(report.ends_with(" overcommits\n") && !report.contains("of which 0 "), "{report}");
}

#[test]
fn failover_is_measured() {
    let report = output(lab(&["failover", "--pods=16", "--lease=4", "--times=1"]));
    assert_eq!(report.matches("scheduling again").count(), 2, "{report}");
}

#[test]
fn lost_pods_are_counted() {
    let table = output(lab(&["rejections", "--nodes=3", "--seconds=4"]));
    for contestant in ["weir", "kube-scheduler"] {
        let row = table.lines().find(|line| line.trim_start().starts_with(contestant)).unwrap();
        let figures: Vec<u32> = row.split(' ').filter_map(|word| word.parse().ok()).collect();
        let (lost, bound_before) = (figures[0], figures[1]);
        // The Job fills all nodes, and the broken one has room for ten pods.
        assert!(lost >= 1 && (1..=10).contains(&bound_before), "{table}");
    }
}

#[test]
fn days_of_queueing_are_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("lublin-1500.swf", "1 0 -1 60 256 -1 -1 -1 -1 -1 1 -1 -1 -1 0 -1 -1 -1\n");
    write("philly-10000.csv", "num_gpu,submit_time,duration\n384,0,1\n");
    let table = output(lab(&["queueing", "--mix-hours=2", folder.path().to_str().unwrap()]));
    assert_eq!(
        ["100.0%", " 50.0%", "EASY"].map(|part| table.matches(part).count()),
        [7, 7, 3],
        "{table}"
    );
}

#[test]
fn packing_is_compared_with_the_bound() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    let machines = "sn,cpu_milli,memory_mib,gpu,model\na,8000,1024,2,T4\nb,8000,1024,8,A10\n";
    write("openb_node_list_all_node.csv", machines.into());
    for trace in ["default", "gpuspec33", "cpu250"] {
        let tasks = "1000,1,1,T4\n".repeat(3) + &"1000,1,2,\n".repeat(9);
        write(
            &format!("openb_pod_list_{trace}.csv"),
            format!("cpu_milli,memory_mib,num_gpu,gpu_spec\n{tasks}"),
        );
    }
    let table = output(lab(&["packing", folder.path().to_str().unwrap()]));
    assert_eq!(
        (table.matches("5 / 5 100.00%").count(), table.matches("8 / 8 100.00%").count()),
        (3, 3),
        "{table}"
    );
    let table = output(lab(&[
        "packing",
        "--one-by-one",
        "--trace=default",
        folder.path().to_str().unwrap(),
    ]));
    assert_eq!(table.matches("8 / 8 100.00%").count(), 3, "{table}");
}

#[tokio::test]
async fn the_playground_runs_the_example_job_and_the_portable_suite() {
    let folder = tempfile::tempdir().unwrap();
    let mut playground = Process::start(lab(&["playground"]), folder.path().join("log")).unwrap();
    let printed = async || {
        Some(playground.log().split_once("export KUBECONFIG=")?.1.split_once('\n')?.0.to_owned())
    };
    // Nothing may panic before the interrupt: a playground that is killed leaves its servers running.
    let outcome = async {
        let kubeconfig = until("the playground", printed).await?;
        let api = Api::connect(kubeconfig.as_ref()).await?;
        api.create(serde_saphyr::from_str::<serde_json::Value>(include_str!(
            "../../../examples/job.yaml"
        ))?)
        .await?;
        let running = format!("{PODS}?fieldSelector=status.phase=Running");
        until("24 pods", async || (api.list(&running).await.ok()?.len() == 24).then_some(()))
            .await?;

        let leftovers = async || -> anyhow::Result<String> {
            let mut all = String::new();
            for path in
                [NODES, PODS, "/api/v1/namespaces", "/apis/scheduling.k8s.io/v1/priorityclasses"]
            {
                all.extend(api.list(path).await?.iter().map(|object| {
                    format!("{}{}", object["metadata"]["name"], object["metadata"]["labels"])
                }));
            }
            Ok(all)
        };
        let before = leftovers().await?;
        let report =
            lab(&["portable", "--kubeconfig", &kubeconfig, "--allow-node-changes"]).output()?;
        let printed = String::from_utf8_lossy(&report.stdout);
        anyhow::ensure!(
            report.status.success() && printed.matches("passed").count() == 7,
            "{report:?}"
        );
        anyhow::ensure!(leftovers().await? == before, "the suite left something behind");
        anyhow::Ok(kubeconfig)
    };
    let outcome = outcome.await;
    playground.signal("INT").unwrap();
    let status = until("the end", async || playground.exit_status()).await;
    let kubeconfig = outcome.unwrap_or_else(|error| panic!("{error:#}\n{}", playground.log_tail()));
    assert!(status.unwrap().success(), "{}", playground.log_tail());
    assert!(!std::path::Path::new(&kubeconfig).exists());
}
