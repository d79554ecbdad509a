//! The same for resource claims. It avoids what kube-scheduler 1.34 gets wrong: incomplete pools, selectors
//! that fail, distinct attributes, shares, and a constraint on all devices, whose failure ends its search.
//! It also gives an alternative that asks for all devices only some, and keeps the counters of a partition that a
//! taint or a constraint rules out (kubernetes/kubernetes#140436). It charges admin access for counters, and weir does not.

use fastrand::Rng;
use serde_json::{Value, json};
use weir_test::api::Api;
use weir_test::control_plane::ControlPlane;
use weir_test::devices::{CLAIMS, FEATURES, claim, class, exactly, pool, selector};
use weir_test::objects::{node, node_term, pod};
use weir_test::weir::Weir;
use weir_test::{text, until};

use super::{is_yes, setting};
use crate::scene::{forbid, path, unscheduled};

const NODES: usize = 5;
const PROBES_PER_WORLD: usize = 40;
const DRIVERS: [&str; 2] = ["gpu.io", "nic.io"];
const ROOT: &str = "pcie.io/root";
/// `A` stands for the attributes of the device's own driver.
const SELECTORS: [&str; 6] = [
    "A.model == 'a'",
    "A.model in ['b', 'c']",
    "A.firmware.isGreaterThan(semver('1.1.0'))",
    "cel.bind(root, device.attributes['pcie.io'].root, root > 0)",
    "has(A.fast) && A.fast",
    "device.attributes['other.io'].?model.orValue('a') == A.model.lowerAscii()",
];

#[tokio::test]
async fn weir_and_kube_scheduler_agree_on_every_claim_and_node() {
    let worlds = setting("WEIR_VERDICTS", 200).div_ceil(PROBES_PER_WORLD * NODES);
    let (mut allowed, mut differences) = (0, 0);
    for seed in (setting("WEIR_SEED", 1)..).take(worlds) {
        let (control_plane, mut rng) = (
            ControlPlane::with_features(&FEATURES[1..]).await.unwrap(),
            Rng::with_seed(seed as u64),
        );
        let api = &control_plane.api;
        let is_partitioned = create_world(api, &mut rng).await;
        forbid(
            api,
            "any",
            &["pods/binding", "resourceclaims", "resourceclaims/status"],
            "request.operation == 'UPDATE' || object.kind == 'Binding'",
        )
        .await;
        let _oracle = control_plane.start_kube_scheduler("oracle").unwrap();
        let _weir = Weir::start(&control_plane.weir_kubeconfig(), "info", &[]).unwrap();
        for index in 0..PROBES_PER_WORLD {
            let devices = probe(&mut rng);
            for (node, &is_partitioned) in is_partitioned.iter().enumerate() {
                let mut devices = devices.clone();
                if is_partitioned {
                    devices["constraints"] = json!([]);
                    let requests = devices["requests"].as_array_mut().unwrap().iter_mut();
                    for request in requests.filter_map(|request| request.get_mut("exactly")) {
                        request["adminAccess"] = Value::Null;
                    }
                }
                let ask_both = async |round| {
                    let ask = |scheduler| {
                        ask(
                            api,
                            &devices,
                            node,
                            scheduler,
                            format!("{scheduler}-{index}-{node}-{round}"),
                        )
                    };
                    tokio::join!(ask("weir"), ask("oracle"))
                };
                let differ = |(ours, theirs): &(String, String)| is_yes(ours) != is_yes(theirs);
                let mut answers = ask_both(0).await;
                if differ(&answers) {
                    answers = ask_both(1).await;
                }
                if differ(&answers) {
                    println!("seed {seed}, node n{node}: {answers:#?}\n{devices}");
                    differences += 1;
                }
                allowed += usize::from(is_yes(&answers.0));
            }
        }
    }
    let verdicts = worlds * PROBES_PER_WORLD * NODES;
    println!("{verdicts} verdicts, {allowed} of them yes, {differences} differ");
    assert_eq!(differences, 0);
    assert!((verdicts / 6..verdicts * 5 / 6).contains(&allowed), "both verdicts must be common");
}

/// Nodes with devices of their own, of which some are in use, tainted or partitions, and a pool that one rack shares.
/// Returns which nodes have partitions.
async fn create_world(api: &Api, rng: &mut Rng) -> [bool; NODES] {
    let label = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    until("the namespace", async || {
        api.patch("/api/v1/namespaces/default", label.clone()).await.ok()
    })
    .await
    .unwrap();
    api.create_all(DRIVERS.map(class)).await.unwrap();
    let rack = json!({"nodeSelector": {"nodeSelectorTerms": [node_term("rack", "0")]}});
    api.create(pool(DRIVERS[1], "rack", [attributes(rng), attributes(rng)]).spec(rack))
        .await
        .unwrap();
    let mut is_partitioned = [false; NODES];
    for (at, is_partitioned) in is_partitioned.iter_mut().enumerate() {
        let name = format!("n{at}");
        api.create(node(&name, 8).label("rack", &(at % 2).to_string())).await.unwrap();
        for driver in DRIVERS {
            let devices = Vec::from_iter((0..rng.usize(1..7)).map(|_| attributes(rng)));
            let mut slice = pool(driver, &name, devices).spec(json!({"nodeName": name}));
            let (counters, has_partitions) =
                (|amount: u8| json!({"units": {"value": amount}}), rng.u8(..3) == 0);
            for device in slice.0["spec"]["devices"].as_array_mut().unwrap() {
                if has_partitions {
                    device["consumesCounters"] =
                        json!([{"counterSet": "card", "counters": counters(rng.u8(1..5))}]);
                }
                if rng.u8(..8) == 0 && !has_partitions {
                    device["taints"] = json!([{"key": "worn", "effect": "NoSchedule"}]);
                }
            }
            if has_partitions {
                slice.0["spec"]["sharedCounters"] =
                    json!([{"name": "card", "counters": counters(6)}]);
            }
            *is_partitioned |= has_partitions;
            api.create(slice).await.unwrap();
            if rng.bool() {
                let (holder, result) = (
                    format!("{name}-{driver}"),
                    json!({"request": "main", "driver": driver, "pool": name, "device": "d0"}),
                );
                api.create(claim(&holder, exactly(driver, 1))).await.unwrap();
                let status = json!({"status": {"allocation": {"devices": {"results": [result]}}}});
                api.patch(&format!("{CLAIMS}/{holder}/status"), status).await.unwrap();
            }
        }
    }
    is_partitioned
}

fn attributes(rng: &mut Rng) -> Value {
    let mut all = json!({
        "model": {"string": rng.choice(["a", "b", "c"])},
        "firmware": {"version": format!("1.{}.0", rng.u8(..4))},
        ROOT: {"int": rng.u8(..3)},
    });
    if rng.bool() {
        all["fast"] = json!({"bool": rng.u8(..4) > 0});
    }
    all
}

fn probe(rng: &mut Rng) -> Value {
    let alternative = |rng: &mut Rng| {
        let driver = rng.choice(DRIVERS).unwrap();
        let expression = rng
            .choice(SELECTORS)
            .unwrap()
            .replace("A.", &format!("device.attributes['{driver}']."));
        let mut request = json!({"deviceClassName": driver, "selectors": Vec::from_iter(rng.bool().then(|| selector(&expression)))});
        if rng.u8(..3) == 0 {
            request["tolerations"] = json!([{"key": "worn", "operator": "Exists"}]);
        }
        match rng.u8(..8) {
            0 => request["allocationMode"] = json!("All"),
            number => request["count"] = json!(1 + number / 6),
        }
        request
    };
    let requests = (0..rng.u8(1..4)).map(|at| {
        let (name, mut first) = (format!("r{at}"), alternative(rng));
        if rng.u8(..4) > 0 {
            first["adminAccess"] = json!((rng.u8(..8) == 0).then_some(true));
            return json!({"name": name, "exactly": first});
        }
        let mut second = alternative(rng);
        (first["name"], second["name"]) = (json!("first"), json!("second"));
        for one in [&mut first, &mut second] {
            one["allocationMode"] = json!("ExactCount");
        }
        json!({"name": name, "firstAvailable": [first, second]})
    });
    let requests = Vec::from_iter(requests);
    let constraint =
        json!({"matchAttribute": ROOT, "requests": Vec::from_iter(rng.bool().then_some("r0"))});
    let is_constrained = rng.u8(..2) == 0 && !json!(requests).to_string().contains(r#""All""#);
    json!({"requests": requests, "constraints": Vec::from_iter(is_constrained.then_some(constraint))})
}

async fn ask(api: &Api, devices: &Value, node: usize, scheduler: &str, name: String) -> String {
    api.create(claim(&name, devices.clone())).await.unwrap();
    let probe = pod(&name, 1).scheduler(scheduler).uses_claim(&name);
    api.create(probe.selects("kubernetes.io/hostname", &format!("n{node}"))).await.unwrap();
    let answer = async || {
        let pod = api.get(&path(&name)).await.ok()?;
        let message = text(&unscheduled(&pod)?["message"]);
        // Until a scheduler has seen a new claim, it names that claim as missing.
        (!message.contains("not found") && !message.contains("does not exist"))
            .then(|| message.to_owned())
    };
    let answer = until(&format!("a verdict on {name}"), answer).await.unwrap();
    api.delete_now(&path(&name)).await.unwrap();
    api.delete(&format!("{CLAIMS}/{name}")).await.unwrap();
    answer
}
