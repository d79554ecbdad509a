//! `weir simulate`.

use crate::*;

pub const NODES: &str = "name,count,cpu,memory,gpus\ngpu,2,8,64Gi,4\n";
/// The gang waits for `first`, and `short` ends before that.
pub const JOBS: &str = "name,arrival,runtime,pods,cpu,gpus,queue\nfirst,0,100,1,1,4,a\ngang,10,100,2,1,4,b\nshort,50,20,1,1,4,a\n";

fn simulate(jobs: impl AsRef<[u8]>) -> Value {
    ask(&["simulate", "-f", &file(".csv", NODES).1], jobs)
}

/// Programs parse this output: its fields must stay as they are.
#[test]
fn the_figures_of_a_small_trace_are_those_worked_out_on_paper() {
    let outcome = simulate(JOBS);
    let expected = json!({
        "policy": "weir",
        "duration": 200,
        "utilisation": {"cpu": 0.1, "memory": 0.0, "nvidia.com/gpu": 0.8, "pods": 320.0 / 200.0 / 220.0},
        "waits": {"median": 0, "p95": 90, "worst": 90},
        "gangWaits": {"median": 90, "p95": 90, "worst": 90},
        "strandedGpus": 4.0 * 70.0 / 200.0,
        "evictions": 0,
        "neverStarted": 0,
        "shares": {"a": 0.3, "b": 0.5},
    "runtimes": "exact",
    "jobWaits": {"mean": 30, "median": 0, "p95": 0, "worst": 90},
    "meanBoundedSlowdown": (1.0 + 1.9 + 1.0) / 3.0,
    "moves": 0,
    "lostHours": 0.0,
    "failedJobs": 0,
    "timedOut": 0,
    "forecasts": {"jobs": 1, "medianWait": 90, "medianError": 0, "withinRange": 1.0},
    });
    let rounded = |value: &Value| {
        let numbers = value
            .to_string()
            .split([':', ',', '}'])
            .map(|part| part.parse::<f64>().map_or(part.into(), |number| format!("{number:.6}")))
            .collect::<Vec<_>>();
        numbers.join(" ")
    };
    assert_eq!(rounded(&outcome["policies"][0]), rounded(&expected));
    assert_eq!(
        simulate(format!("{JOBS}never,0,1,1,1,99,a\n"))["policies"][0]["strandedGpus"],
        expected["strandedGpus"]
    );
    // Half the gang sits on the node that `short` needs.
    let baseline = &outcome["policies"][1];
    assert_eq!(
        (&baseline["policy"], &baseline["waits"]["worst"]),
        (&json!("one pod at a time"), &json!(150))
    );
}

#[test]
fn every_way_of_saving_a_table_gives_the_same_outcome() {
    let variants: [Vec<u8>; 6] = [
        JOBS.replace(",a\n", ",A\n").replace('\n', ",remark\n").into(),
        format!("sep=;\r\n{}", JOBS.replace(',', ";").replace('\n', "\r\n")).into(),
        format!("\u{feff}{}", JOBS.replace(',', "\t"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        JOBS.replace("name,arrival", "Name, ARRIVAL ").replace('\n', "\n\n,,,\n").into(),
        JOBS.replace("first", "\"first\"").replace(",100,", ",1m40s,").into(),
        JOBS.replace(",4,", ",4.0,").trim_end().into(),
    ];
    for (index, variant) in variants.iter().enumerate() {
        assert_eq!(simulate(variant), simulate(JOBS), "variant {index}");
    }
}

#[test]
fn alibabas_columns_and_manifests_are_read_too() {
    let (_nodes, nodes) =
        file(".csv", "sn,cpu_milli,memory_mib,gpu,model\nv,8000,1024,1,V100\nt,8000,1024,1,T4\n");
    let header = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time";
    let pods = format!(
        "{header}\na,1000,512,1,1000,T4|P100,LS,Running,0,70,10\nb,1000,512,1,500,T4,BE,Pending,5,35,\n"
    );
    let outcome = &ask(&["simulate", "-f", &nodes], pods)["policies"][0];
    assert_eq!([&outcome["waits"]["worst"], &outcome["duration"]], [55, 90]);

    let timed = |name| pod(name, "2", "activeDeadlineSeconds: 60");
    let (_off, off) = file("", "version: 1\npreemption: {enabled: false}");
    let (_on, on) = file("", "version: 1");
    let urgent = timed("urgent")
        .replace("name: urgent", "name: urgent, creationTimestamp: '2026-01-01T00:00:10Z'")
        .replace("active", "priority: 1, active");
    let first = timed("first")
        .replace("name: first", "name: first, creationTimestamp: '2026-01-01T00:00:00Z'");
    let outcome =
        ask(&["simulate", "--config", &off, "--config", &on], documents(&[NODE, &first, &urgent]));
    let figures =
        |at: usize| [&outcome["policies"][at]["evictions"], &outcome["policies"][at]["duration"]];
    assert_eq!([figures(0), figures(1)], [[0, 120], [1, 130]]);
}

#[test]
fn a_bad_table_gets_its_line_and_cause() {
    let cases = [
        ("name,arrival\n", "line 1: the column runtime is missing"),
        ("name,arrival,runtime,gpu\n", "the column \"gpu\" is unknown"),
        ("name,arrival,runtime\n\na,0,soon\n", "line 3: runtime is \"soon\""),
        ("name;arrival;runtime;cpu\na;0;1;1,5\n", "line 2: cpu is \"1,5\""),
        ("name,arrival,runtime\na,0,1,2\n", "line 2: it has 4 cells"),
        ("name,arrival,runtime,pods\na,0,1,4000000000\n", "more than 2000000"),
        ("name,arrival,runtime\na,0,1\nTotal,0,1\n", "line 3: it looks like a row of totals"),
        ("name,arrival,runtime,queue\na,0,1,team.\n", "line 2: queue is \"team.\""),
        ("name,cpu\nn,1\nn,2\n", "line 3: there is a node n already"),
        (JOBS, "no nodes"),
    ];
    for (table, expected) in cases {
        let message = error(&["simulate", "-f", "-"], table);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_table_of_jobs_starts_where_a_running_cluster_is() {
    let running = "{kind: Pod, metadata: {name: old}, status: {startTime: '2026-01-01T00:00:00Z'}, spec: {schedulerName: weir, nodeName: n, activeDeadlineSeconds: 100, containers: [{resources: {requests: {cpu: 2}}}]}}";
    let (_cluster, cluster) = file(".yaml", documents(&[NODE, running]));
    let figures = |priority: i32| {
        let jobs = format!("name,arrival,runtime,cpu,priority\nnew,30,10,2,{priority}\n");
        let outcome = &ask(&["simulate", "-f", &cluster], jobs)["policies"][0];
        json!([outcome["waits"]["median"], outcome["waits"]["worst"], outcome["evictions"]])
    };
    // The pod that was running has no wait, even if it is evicted.
    assert_eq!([figures(0), figures(1)], [json!([70, 70, 0]), json!([0, 0, 1])]);
}
