//! Whole devices.

use super::*;

#[test]
fn the_example_leaves_the_large_gpu_to_the_job_that_needs_it() {
    let (plan, messages) = plan(include_str!("../../../../examples/devices.yaml"));
    let device = json!({"claim": "train-new-0-gpu", "request": "gpu", "driver": "gpu.example.com", "pool": "gpu-1", "device": "gpu-0"});
    assert_eq!((&plan["placements"][1]["devices"], &*messages), (&json!([device]), ""));
    assert_eq!(fate(&plan, "eval-new-0"), "gpu-1: gpu-1");
}

#[test]
fn flexible_claims_leave_rare_nodes_to_picky_ones() {
    for models in [["H H", "T T", "T T"], ["T T", "T T", "H H"]] {
        let flexible = (0..4).map(|at| job(&format!("any-{at}"), exactly(gpus(1, ""))));
        let picky = (0..2).map(|at| job(&format!("picky-{at}"), exactly(gpus(1, "H"))));
        assert_eq!(placed(&planned(cluster(&models), flexible.chain(picky))).len(), 6);
    }
}

#[test]
fn single_gpus_leave_whole_nodes() {
    let singles = (0..4).map(|at| job(&format!("single-{at}"), exactly(gpus(1, ""))));
    let plan =
        planned(cluster(&["T T T T"; 2]), singles.chain([job("whole", exactly(gpus(4, "")))]));
    assert_eq!(placed(&plan).len(), 5);
}

#[test]
fn a_gpu_comes_with_a_nic_on_its_root() {
    let mut cluster = cluster(&["T0 T1", "T0 T1"]);
    cluster.extend([slice("nic", "n0", "R2"), slice("nic", "n1", "R1")]);
    let requests = json!([{"name": "gpu", "exactly": gpus(1, "")}, {"name": "nic", "exactly": {"deviceClassName": "nic"}}]);
    let pair = json!({"requests": requests, "constraints": [{"matchAttribute": "pcie.io/root"}]});
    let plan = planned(cluster, [job("a", pair.clone()), job("b", pair)]);
    assert_eq!(fate(&plan, "a"), "n1: gpu-1 nic-0");
    assert_says(&plan, "b", "1 without free devices that go together");
}

#[test]
fn distinct_attributes_differ_between_all_pairs() {
    let three = with(
        exactly(gpus(3, "")),
        "",
        "constraints",
        json!([{"distinctAttribute": "pcie.io/root"}]),
    );
    assert_eq!(
        fate(&planned(cluster(&["T0 T1 T0 T2"]), [job("a", three)]), "a"),
        "n0: gpu-0 gpu-1 gpu-3"
    );
}

#[test]
fn the_first_alternative_that_fits_is_taken_and_counts_against_the_cap() {
    let alternatives = [("large", gpus(1, "H")), ("small", gpus(2, "T"))]
        .map(|(name, one)| with(one, "", "name", json!(name)));
    let either = json!({"requests": [{"name": "gpu", "firstAvailable": alternatives}]});
    let objects = text(cluster(&["T H T"]), [job("a", either.clone()), job("b", either)]);
    let (free, _) = plan(&objects);
    assert_eq!([fate(&free, "a"), fate(&free, "b")], ["n0: gpu-1", "n0: gpu-0 gpu-2"]);
    assert_eq!(free["placements"][1]["devices"][0]["request"], "gpu/small");

    let (_file, config) =
        file(".yaml", format!("version: 1\nqueues: [{{name: default, cap: {{{COUNT}: 2}}}}]"));
    assert_eq!(placed(&ask(&["plan", "--config", &config], objects)), ["a"]);
}

#[test]
fn all_needs_every_device_of_a_complete_pool() {
    let mut cluster = cluster(&["T T", "T T", "T T"]);
    cluster[1]["spec"]["pool"]["resourceSliceCount"] = json!(2);
    let all = exactly(json!({"deviceClassName": "gpu", "allocationMode": "All"}));
    let plan = planned(cluster, [running("old", "n1", &[0]), job("a", all.clone()), job("b", all)]);
    assert_eq!((fate(&plan, "a"), placed(&plan).len()), ("n2: gpu-0 gpu-1".into(), 1));
}

#[test]
fn only_the_newest_generation_of_a_pool_counts() {
    let mut cluster = cluster(&["T T"]);
    let newer = with(slice("gpu", "n0", "H"), "/spec/pool", "generation", json!(2));
    cluster.push(with(newer, "/metadata", "name", json!("newer")));
    let plan = planned(cluster, [job("a", exactly(gpus(1, "T"))), job("b", exactly(gpus(1, "H")))]);
    assert_eq!(placed(&plan), ["b"]);
}

#[test]
fn taints_of_slices_and_of_rules_bar_those_that_do_not_tolerate_them() {
    let (mut cluster, taint) = (cluster(&["T T T"]), json!({"key": "xid", "effect": "NoSchedule"}));
    cluster[1]["spec"]["devices"][0]["taints"] = json!([taint]);
    cluster[1]["spec"]["devices"][2]["taints"] = json!([{"key": "note", "effect": "None"}]);
    cluster.push(object(
        "DeviceTaintRule",
        "rule",
        json!({"deviceSelector": {"device": "gpu-1"}, "taint": taint}),
    ));
    let tolerant =
        with(gpus(3, ""), "", "tolerations", json!([{"key": "xid", "operator": "Exists"}]));
    for (request, words) in [
        (gpus(1, ""), "n0: gpu-2"),
        (gpus(2, ""), "without matching free devices for gpu"),
        (tolerant, "gpu-0 gpu-1"),
    ] {
        assert_says(&planned(cluster.clone(), [job("a", exactly(request))]), "a", words);
    }
}

#[test]
fn admin_access_takes_devices_in_use_and_leaves_others_free() {
    let admin = exactly(with(gpus(2, ""), "", "adminAccess", json!(true)));
    let plan = planned(
        cluster(&["T T"]),
        [running("old", "n0", &[0]), job("admin", admin), job("plain", exactly(gpus(1, "")))],
    );
    assert_eq!([fate(&plan, "admin"), fate(&plan, "plain")], ["n0: gpu-0 gpu-1", "n0: gpu-1"]);
}

#[test]
fn a_gang_that_shares_a_claim_gets_it_once_where_all_fit() {
    let mut cluster = cluster(&["T", "T"]);
    cluster[0]["status"]["capacity"]["pods"] = json!(2);
    cluster.push(job("shared", exactly(gpus(1, "")))[0].clone());
    let labels = json!({"weir/gang": "g", "weir/gang-minimum": "3"});
    cluster.extend(
        ["a", "b", "c"]
            .map(|name| with(user(name, "shared"), "/metadata", "labels", labels.clone())),
    );
    let plan = planned(cluster, []);
    assert_eq!(["a", "b", "c"].map(|pod| fate(&plan, pod)), ["n1: gpu-0"; 3]);
}

#[test]
fn a_pod_follows_a_claim_that_has_its_devices() {
    let mut cluster = cluster(&["T", "T"]);
    cluster.push(user("second", "first"));
    assert_eq!(fate(&planned(cluster, [running("first", "n1", &[0])]), "second"), "n1: gpu-0");
}

#[test]
fn a_device_that_all_nodes_reach_is_given_out_once() {
    let mut cluster = cluster(&["", ""]);
    cluster.push(with(
        with(slice("gpu", "rack", "T"), "/spec", "nodeName", Value::Null),
        "/spec",
        "allNodes",
        json!(true),
    ));
    assert_eq!(
        placed(&planned(cluster, ["a", "b"].map(|name| job(name, exactly(gpus(1, "")))))),
        ["a"]
    );
}

#[test]
fn a_preemption_takes_every_consumer_of_the_right_device_and_no_other_pod() {
    let mut cluster = cluster(&["T H T"]);
    cluster.push(with(user("sharer", "on-h"), "/spec", "nodeName", json!("n0")));
    let [claim, urgent] = job("urgent", exactly(gpus(1, "H")));
    let urgent = [claim, with(urgent, "/spec", "priority", json!(9))];
    let plan = planned(cluster, [running("on-t", "n0", &[0]), running("on-h", "n0", &[1]), urgent]);
    assert_eq!(
        Vec::from_iter(plan["evictions"].as_array().unwrap().iter().map(|row| &row["pod"])),
        ["on-h", "sharer"]
    );
}

#[test]
fn nothing_more_is_evicted_while_a_claim_is_being_deallocated() {
    let (mut cluster, [left_behind, _]) = (cluster(&["T T"]), running("gone", "n0", &[0]));
    cluster.push(left_behind);
    let [claim, urgent] = job("urgent", exactly(gpus(1, "")));
    let plan = planned(
        cluster,
        [running("other", "n0", &[1]), [claim, with(urgent, "/spec", "priority", json!(9))]],
    );
    assert_eq!((&plan["evictions"], &plan["placements"]), (&json!([]), &json!([])));
}

#[test]
fn a_claim_that_cannot_be_served_says_why_and_delays_nobody() {
    let erring = json!([{"cel": {"expression": "device.attributes['gpu'].index == 0"}}]);
    let halves = json!({"requests": [{"name": "a", "exactly": gpus(16, "T")}, {"name": "b", "exactly": gpus(15, "T")}]});
    for (devices, words) in [
        (exactly(gpus(33, "")), &*format!("insufficient {COUNT}")),
        (halves, "without free devices that go together"),
        (
            exactly(with(gpus(1, ""), "", "selectors", erring)),
            "a device selector fails (No such key: index)",
        ),
        (
            exactly(with(gpus(1, ""), "", "deviceClassName", json!("tpu"))),
            "the missing DeviceClass tpu",
        ),
        (
            exactly(with(gpus(1, ""), "", "derivedAttributes", json!([1]))),
            "unknown field `derivedAttributes`",
        ),
    ] {
        let plan = planned(
            cluster(&[&("T ".repeat(30) + "H H")]),
            [job("odd", devices), job("plain", exactly(gpus(1, "H")))],
        );
        assert_says(&plan, "odd", words);
        assert_eq!(placed(&plan), ["plain"]);
    }
}

#[test]
fn a_device_that_weir_cannot_account_for_is_not_offered() {
    for (field, value) in [
        ("capacity", json!({"memory": {"value": 1, "requestPolicy": {"burst": 2}}})),
        ("attributes", json!({"roots": {"ints": [1, 2]}})),
        ("nodeAllocatableResources", json!({"cpu": {}})),
    ] {
        let mut cluster = cluster(&["T T"]);
        cluster[1]["spec"]["devices"][0][field] = value;
        let plan = planned(cluster, ["a", "b"].map(|name| job(name, exactly(gpus(1, "")))));
        assert_eq!((fate(&plan, "a"), placed(&plan).len()), ("n0: gpu-1".into(), 1), "{field}");
    }
}

#[test]
fn a_node_that_serves_an_earlier_alternative_is_preferred() {
    let alternatives = [("large", gpus(1, "H")), ("small", gpus(1, "T"))]
        .map(|(name, one)| with(one, "", "name", json!(name)));
    let either = json!({"requests": [{"name": "gpu", "firstAvailable": alternatives}]});
    for count in 1..3 {
        let plan = planned(
            cluster(&["T T", "H H H"]),
            (0..count).map(|at| job(&format!("p{at}"), either.clone())),
        );
        assert_says(&plan, "p0", "n1");
    }
}

#[test]
fn extended_resources_and_claims_share_the_devices_and_the_caps() {
    let mut cluster = cluster(&["T T T"]);
    cluster[2]["spec"]["extendedResourceName"] = json!("example.com/gpu");
    let asking = |name: &str, resource: &str| {
        let container = json!({"name": "main", "resources": {"limits": {resource: 1}}});
        object("Pod", name, json!({"schedulerName": "weir", "containers": [container]}))
    };
    cluster.extend([
        asking("plain", "example.com/gpu"),
        asking("implicit", "deviceclass.resource.kubernetes.io/gpu"),
    ]);
    let objects = text(cluster, ["a", "b"].map(|name| job(name, exactly(gpus(1, "")))));
    let (plan, _) = plan(&objects);
    let devices = plan["placements"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["devices"][0]["device"].as_str().unwrap());
    assert_eq!(std::collections::BTreeSet::from_iter(devices).len(), 3);
    assert_eq!(placed(&plan).len(), 3);
    assert_eq!(
        [COUNT, "example.com/gpu"].map(|resource| placed_under(resource, "2", &objects)),
        [2, 2]
    );
}

#[test]
fn another_class_for_the_same_devices_escapes_no_cap() {
    let mut cluster = cluster(&["T T T"]);
    cluster.extend([object("DeviceClass", "any", json!({})), slice("nic", "n0", "R")]);
    let jobs = ["a", "b", "c"]
        .map(|name| job(name, exactly(with(gpus(1, "T"), "", "deviceClassName", json!("any")))));
    assert_eq!(placed_under(COUNT, "1", &text(cluster, jobs)), 1);
}

#[test]
fn a_gang_that_does_not_fit_leaves_no_device_taken() {
    let members = |name: &'static str, count| {
        (0..count)
            .map(move |at| gang(name, count, job(&format!("{name}-{at}"), exactly(gpus(1, "T")))))
    };
    let plan = planned(cluster(&["T H", "T H"]), members("large", 3).chain(members("small", 2)));
    assert_eq!(placed(&plan), ["small-0", "small-1"]);
}

#[test]
fn a_pod_without_devices_does_not_take_the_cpus_of_more_pods_that_need_them() {
    let asking = |name: &str, requests: Value| {
        let containers = json!([{"resources": {"requests": requests}}]);
        object("Pod", name, json!({"schedulerName": "weir", "containers": containers}))
    };
    let claiming = |name: &str| {
        let [claim, pod] = job(name, exactly(gpus(1, "")));
        [claim, with(pod, "/spec/containers/0", "resources", json!({"requests": {"cpu": 8}}))]
    };
    let extended = |name: &str| asking(name, json!({"cpu": 8, "example.com/gpu": 1}));
    let names = ["b", "c", "d", "e", "f", "g"];
    for pods in [names.map(claiming).concat(), names.map(extended).into()] {
        let mut objects = cluster(&["T T T T"]);
        objects[0]["status"]["capacity"]["example.com/gpu"] = json!(4);
        objects.extend(pods.into_iter().chain([asking("a", json!({"cpu": 64}))]));
        assert_eq!(placed(&planned(objects, [])), names[..4]);
    }
}

#[test]
fn an_alternative_for_all_devices_gets_all_or_none() {
    let all = json!({"name": "all", "deviceClassName": "gpu", "allocationMode": "All"});
    let alternatives = [with(gpus(1, "H"), "", "name", json!("one")), all];
    let jobs =
        || [job("a", json!({"requests": [{"name": "gpu", "firstAvailable": alternatives}]}))];
    assert_eq!(fate(&planned(cluster(&["T T T"]), jobs()), "a"), "n0: gpu-0 gpu-1 gpu-2");
    let plan = planned(cluster(&["T T T"]), jobs().into_iter().chain([running("b", "n0", &[2])]));
    assert_says(&plan, "a", "without matching free devices for gpu");
}
