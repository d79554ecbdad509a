//! Resource claims, planned from files.

mod answers;
mod fractions;
mod whole;

use serde_json::{Value, json};

use super::{ask, file, placed, plan};

const COUNT: &str = "gpu.deviceclass.resource.k8s.io/devices";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn with(mut object: Value, pointer: &str, key: &str, value: Value) -> Value {
    object.pointer_mut(pointer).unwrap()[key] = value;
    object
}

/// Each device is written as its model and its PCIe root, such as `H0`.
fn slice(driver: &str, node: &str, devices: &str) -> Value {
    let devices = devices.split_whitespace().enumerate().map(|(at, text)| {
        let attributes =
            json!({"model": {"string": text[..1]}, "pcie.io/root": {"string": text[1..]}});
        json!({"name": format!("{driver}-{at}"), "attributes": attributes})
    });
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": Vec::from_iter(devices)});
    object("ResourceSlice", &format!("{node}-{driver}"), spec)
}

/// The nodes `n0`, `n1` and so on, each with these GPUs.
fn cluster(gpus: &[&str]) -> Vec<Value> {
    let class = |name| {
        object(
            "DeviceClass",
            name,
            json!({"selectors": [{"cel": {"expression": format!("device.driver == '{name}'")}}]}),
        )
    };
    let nodes = gpus.iter().enumerate().flat_map(|(at, devices)| {
        let name = format!("n{at}");
        [json!({"kind": "Node", "metadata": {"name": name}, "status": {"capacity": {"cpu": 64, "pods": 99}}}), slice("gpu", &name, devices)]
    });
    nodes.chain(["gpu", "nic"].map(class)).collect()
}

/// So many GPUs, of one model unless that is empty.
fn gpus(count: u32, model: &str) -> Value {
    let selector =
        json!({"cel": {"expression": format!("device.attributes['gpu'].model == '{model}'")}});
    json!({"deviceClassName": "gpu", "count": count, "selectors": Vec::from_iter((!model.is_empty()).then_some(selector))})
}

fn exactly(request: Value) -> Value {
    json!({"requests": [{"name": "gpu", "exactly": request}]})
}

fn user(name: &str, claim: &str) -> Value {
    let claims = json!([{"name": "own", "resourceClaimName": claim}]);
    object(
        "Pod",
        name,
        json!({"schedulerName": "weir", "containers": [{}], "resourceClaims": claims}),
    )
}

/// A claim and its pod.
fn job(name: &str, devices: Value) -> [Value; 2] {
    [object("ResourceClaim", name, json!({"devices": devices})), user(name, name)]
}

fn running(name: &str, node: &str, gpus_held: &[u32]) -> [Value; 2] {
    let [claim, pod] = job(name, exactly(gpus(gpus_held.len() as u32, "")));
    let results = gpus_held.iter().map(|at| json!({"request": "gpu", "driver": "gpu", "pool": node, "device": format!("gpu-{at}")}));
    let nodes = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]});
    let allocation =
        json!({"devices": {"results": Vec::from_iter(results)}, "nodeSelector": nodes});
    let claim = with(
        claim,
        "",
        "status",
        json!({"allocation": allocation, "reservedFor": [{"uid": name}]}),
    );
    let claim =
        with(claim, "/metadata", "finalizers", json!(["resource.kubernetes.io/delete-protection"]));
    [claim, with(with(pod, "/spec", "nodeName", json!(node)), "/metadata", "uid", json!(name))]
}

fn text(cluster: Vec<Value>, more: impl IntoIterator<Item = [Value; 2]>) -> String {
    Value::from_iter(cluster.into_iter().chain(more.into_iter().flatten())).to_string()
}

fn planned(cluster: Vec<Value>, more: impl IntoIterator<Item = [Value; 2]>) -> Value {
    plan(text(cluster, more)).0
}

/// Such as `n0: gpu-0 gpu-1`, or else why the pod waits.
fn fate(plan: &Value, pod: &str) -> String {
    let row = |list: &str| plan[list].as_array().unwrap().iter().find(|row| row["pod"] == pod);
    let Some(row) = row("placements") else {
        return row("pending").unwrap()["reason"].as_str().unwrap().into();
    };
    let devices =
        row["devices"].as_array().unwrap().iter().map(|one| one["device"].as_str().unwrap());
    format!("{}: {}", row["node"].as_str().unwrap(), Vec::from_iter(devices).join(" "))
}

#[track_caller]
fn assert_says(plan: &Value, pod: &str, words: &str) {
    assert!(fate(plan, pod).contains(words), "{}", fate(plan, pod));
}

/// The pods that are placed under a cap on a resource.
fn placed_under(resource: &str, cap: &str, objects: &str) -> usize {
    let (_file, config) = file(
        ".yaml",
        format!("version: 1\nqueues: [{{name: default, cap: {{{resource}: {cap}}}}}]"),
    );
    placed(&ask(&["plan", "--config", &config], objects)).len()
}

fn gang(name: &str, minimum: usize, [claim, pod]: [Value; 2]) -> [Value; 2] {
    [
        claim,
        with(
            pod,
            "/metadata",
            "labels",
            json!({"weir/gang": name, "weir/gang-minimum": minimum.to_string()}),
        ),
    ]
}
