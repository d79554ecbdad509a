//! Devices in `explain`, in what-ifs and in simulations.

use super::*;

#[test]
fn explain_names_the_selector_and_the_nearest_device() {
    let objects = text(
        cluster(&["T T", "T H"]),
        [
            running("old", "n1", &[1]),
            job("busy", exactly(gpus(1, "H"))),
            job("odd", exactly(gpus(1, "X"))),
        ],
    );
    let nearest = |pod| ask(&["explain", pod], &objects)["nearestDevice"]["text"].take();
    assert_eq!(nearest("busy"), "for the request gpu, gpu/n1/gpu-1 is in use by default/old");
    assert_eq!(
        nearest("odd"),
        "for the request gpu, gpu/n0/gpu-0 does not match the selector `device.attributes['gpu'].model == 'X'`"
    );
    assert_eq!(ask(&["explain", "odd"], &objects)["forecast"]["neverFits"], true);
    assert_eq!(ask(&["explain", "busy"], &objects)["remedies"], json!(["add 1 node(s) like n1"]));
    assert_eq!(
        ask(&["explain", "node/n1"], &objects)["devices"][1]["claims"],
        json!(["default/old"])
    );
}

#[test]
fn a_drained_pod_gets_devices_elsewhere() {
    let [claim, pod] = running("a", "n0", &[0]);
    let owner = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r", "controller": true}]);
    let objects =
        text(cluster(&["T"]), [[claim, with(pod, "/metadata", "ownerReferences", owner)]]);
    assert_eq!(
        fate(&ask(&["plan", "--drain", "n0", "--add-nodes", "n0=1"], objects), "a"),
        "n0-new-1: gpu-0"
    );
}

#[test]
fn a_simulation_frees_the_devices_of_pods_that_end() {
    let lasting = |[claim, pod]: [Value; 2]| {
        [claim, with(pod, "/metadata", "annotations", json!({"weir/runtime": "1h"}))]
    };
    let jobs = [
        running("old", "n0", &[0]),
        job("a", exactly(gpus(1, "T"))),
        job("b", exactly(gpus(1, ""))),
    ];
    for policy in
        ask(&["simulate"], text(cluster(&["T"]), jobs.map(lasting)))["policies"].as_array().unwrap()
    {
        assert_eq!(
            (&policy["neverStarted"], &policy["duration"]),
            (&json!(0), &json!(3 * 3600)),
            "{}",
            policy["policy"]
        );
    }
}

#[test]
fn a_flag_makes_gpu_milli_a_real_share() {
    let (_nodes, nodes) = file(".csv", "name,cpu,gpus\nn,8,1\n");
    let jobs = "name,arrival,runtime,pods,minimum,gpus,gpu_milli\nsmall,0,1h,4,1,1,500\n";
    let hours = |flags: &[&str]| {
        ask(&[&["simulate", "-f", &nodes], flags].concat(), jobs)["policies"][0]["duration"]
            .as_u64()
            .unwrap()
            / 3600
    };
    assert_eq!([hours(&[]), hours(&["--gpu-shares"])], [4, 2]);
}
