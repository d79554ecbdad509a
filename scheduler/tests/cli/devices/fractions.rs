//! Shares and partitions.

use super::*;

/// Each GPU has 80 of the capacity `memory`, and 100 `cores`.
fn shareable(gpus: &[&str]) -> Vec<Value> {
    let mut cluster = cluster(gpus);
    for device in cluster
        .iter_mut()
        .filter_map(|one| one.pointer_mut("/spec/devices")?.as_array_mut())
        .flatten()
    {
        let cores =
            json!({"value": 100, "requestPolicy": {"default": 0, "validValues": [0, 25, 75]}});
        device["capacity"] = json!({"memory": {"value": 80}, "cores": cores});
        device["allowMultipleAllocations"] = json!(true);
    }
    cluster
}

fn share(name: &str, capacity: Value) -> [Value; 2] {
    job(name, exactly(with(gpus(1, ""), "", "capacity", json!({"requests": capacity}))))
}

fn memory(name: &str, amount: u32) -> [Value; 2] {
    share(name, json!({"memory": amount}))
}

/// Of each of some cards with four slots: the whole as model `W`, halves as `H`, and quarters as `Q`.
fn partitioned(driver: &str, cards: usize) -> [Value; 2] {
    let slots = |range: std::ops::Range<usize>| {
        Value::from_iter(range.map(|at| (format!("slot-{at}"), json!({"value": 1}))))
    };
    let places = [("Q", 1), ("H", 2), ("W", 4)]
        .into_iter()
        .flat_map(|(model, size)| (0..4).step_by(size).map(move |at| (model, at..at + size)));
    // A driver may list them in any order. In this one, first fit would break up every card.
    let devices = places.flat_map(|(model, range)| (0..cards).map(move |card| {
        let uses = json!([{"counterSet": format!("card-{card}"), "counters": slots(range.clone())}]);
        json!({"name": format!("{card}-{model}-{}", range.start), "attributes": {"model": {"string": model}}, "consumesCounters": uses})
    }));
    let sets =
        (0..cards).map(|card| json!({"name": format!("card-{card}"), "counters": slots(0..4)}));
    let empty = with(slice(driver, "n0", ""), "/spec/pool", "resourceSliceCount", json!(2));
    let counters = with(
        with(empty.clone(), "/spec", "sharedCounters", sets.collect()),
        "/metadata",
        "name",
        json!(format!("{driver}-counters")),
    );
    [with(empty, "/spec", "devices", devices.collect()), counters]
}

#[test]
fn a_share_uses_up_every_capacity_as_the_policies_say() {
    let jobs = [
        share("a", json!({"memory": 8, "cores": 30})),
        share("b", json!({"gpu/memory": 72, "cores": 1})),
        share("c", json!({"cores": 76})),
    ];
    let plan = planned(shareable(&["T"]), jobs);
    let consumed =
        [0, 1].map(|at| plan["placements"][at]["devices"][0]["consumedCapacity"].clone());
    assert_eq!(
        consumed,
        [json!({"memory": "8", "cores": "75"}), json!({"memory": "72", "cores": "25"})]
    );
    assert_eq!(placed(&plan), ["a", "b"]);
}

#[test]
fn shares_are_packed_so_that_large_ones_fit_and_none_spans_two_devices() {
    let jobs =
        [("a", 20), ("b", 20), ("c", 40), ("d", 80)].map(|(name, amount)| memory(name, amount));
    assert_eq!(placed(&planned(shareable(&["T T"]), jobs)).len(), 4);
    let plan = planned(shareable(&["T T"]), ["a", "b", "c"].map(|name| memory(name, 50)));
    assert_says(&plan, "c", "without matching free devices for gpu");
}

#[test]
fn a_share_counts_against_a_cap_by_its_largest_part() {
    let objects = text(shareable(&["T T"]), ["a", "b", "c", "d"].map(|name| memory(name, 20)));
    assert_eq!(["0.5", "749m", "1"].map(|cap| placed_under(COUNT, cap, &objects)), [2, 2, 4]);
}

#[test]
fn a_preemption_takes_no_more_shares_than_it_must() {
    let holding = |name, gpu, amount: u32| {
        let [mut claim, pod] = running(name, "n0", &[gpu]);
        let result = &mut claim["status"]["allocation"]["devices"]["results"][0];
        (result["shareID"], result["consumedCapacity"]) = (json!(name), json!({"memory": amount}));
        [claim, pod]
    };
    let [claim, urgent] = memory("urgent", 50);
    let urgent = [claim, with(urgent, "/spec", "priority", json!(9))];
    let jobs = [
        holding("a", 0, 25),
        holding("b", 0, 25),
        holding("c", 0, 25),
        holding("d", 1, 20),
        holding("e", 1, 40),
        urgent,
    ];
    let evictions = planned(shareable(&["T T"]), jobs)["evictions"].take();
    assert_eq!(evictions.as_array().unwrap().len(), 1, "{evictions}");
}

#[test]
fn two_members_take_halves_where_one_would_take_the_whole() {
    let alternatives = [("whole", 80), ("half", 40)].map(|(name, amount)| json!({"name": name, "deviceClassName": "gpu", "capacity": {"requests": {"memory": amount}}}));
    let either = json!({"requests": [{"name": "gpu", "firstAvailable": alternatives}]});
    let plan =
        planned(shareable(&["T"]), ["a", "b"].map(|name| gang("g", 2, job(name, either.clone()))));
    assert_eq!(
        [0, 1].map(|at| plan["placements"][at]["devices"][0]["request"].clone()),
        ["gpu/half"; 2]
    );
}

#[test]
fn partitions_are_packed_so_that_large_ones_fit() {
    let jobs = [("a", "Q"), ("b", "Q"), ("c", "H"), ("d", "W"), ("e", "Q")]
        .map(|(name, model)| job(name, exactly(gpus(1, model))));
    let mut jobs = Vec::from(jobs);
    // Falling priorities make them come one after the other.
    jobs.iter_mut()
        .zip((0..5).rev())
        .for_each(|(job, priority)| job[1]["spec"]["priority"] = json!(priority));
    let objects = text(cluster(&[""]), jobs.into_iter().chain([partitioned("gpu", 2)]));
    assert_eq!(placed(&plan(&objects).0), ["a", "b", "c", "d"]);
    assert_eq!(placed_under(COUNT, "0.5", &objects), 2);
}

#[test]
fn a_shared_device_pays_its_counters_once() {
    let mut slices = partitioned("gpu", 1);
    let whole = &mut slices[0]["spec"]["devices"][6];
    (whole["allowMultipleAllocations"], whole["capacity"]) =
        (json!(true), json!({"memory": {"value": 80}}));
    let [claim, last] = job("c", exactly(gpus(1, "Q")));
    let last = [claim, with(last, "/spec", "priority", json!(-1))];
    assert_eq!(
        placed(&planned(cluster(&[""]), [slices, memory("a", 10), memory("b", 10), last])),
        ["a", "b"]
    );
}

#[test]
fn drivers_with_like_names_for_their_counters_are_counted_apart() {
    let whole = |driver: &str| {
        let selector =
            json!({"cel": {"expression": format!("device.attributes['{driver}'].model == 'W'")}});
        job(driver, exactly(json!({"deviceClassName": driver, "selectors": [selector]})))
    };
    let plan = planned(
        cluster(&[""]),
        [partitioned("gpu", 1), partitioned("nic", 1), whole("gpu"), whole("nic")],
    );
    assert_eq!(placed(&plan), ["gpu", "nic"]);
}

#[test]
fn a_pool_with_an_unknown_counter_offers_nothing() {
    let mut slices = partitioned("gpu", 1);
    slices[1]["spec"]["sharedCounters"][0]["name"] = json!("other");
    assert_eq!(placed(&planned(cluster(&[""]), [slices, job("a", exactly(gpus(1, "")))])), [""; 0]);
}

#[test]
fn a_share_in_another_schedulers_words_waits_and_says_what_to_write() {
    let plain = |name| object("Pod", name, json!({"schedulerName": "weir", "containers": [{}]}));
    let kai = with(plain("kai"), "/metadata", "annotations", json!({"gpu-fraction": "0.5"}));
    let hami = with(
        plain("hami"),
        "/spec/containers/0",
        "resources",
        json!({"limits": {"nvidia.com/gpumem": 3000}}),
    );
    let plan = planned(shareable(&["T"]), [[kai, hami]]);
    ["kai", "hami"]
        .into_iter()
        .for_each(|pod| assert_says(&plan, pod, "Use a ResourceClaimTemplate"));
}

#[test]
fn a_partition_that_a_taint_or_a_constraint_rules_out_uses_no_counters() {
    let [mut devices, counters] = partitioned("gpu", 1);
    let partitions = devices["spec"]["devices"].as_array_mut().unwrap();
    // The quarters lack the attribute and the halves are tainted. The whole card comes last.
    for (at, one) in partitions.iter_mut().enumerate() {
        if at >= 4 {
            one["attributes"]["root"] = json!({"int": 0});
        }
        if (4..6).contains(&at) {
            one["taints"] = json!([{"key": "worn", "effect": "NoSchedule"}]);
        }
    }
    let mut objects = cluster(&[""]);
    objects.retain(|one| one["kind"] != "ResourceSlice");
    let claim =
        with(exactly(gpus(1, "")), "", "constraints", json!([{"matchAttribute": "gpu/root"}]));
    assert_eq!(fate(&planned(objects, [[devices, counters], job("a", claim)]), "a"), "n0: 0-W-0");
}

#[test]
fn admin_access_to_partitions_needs_no_counters() {
    let mut objects = cluster(&[""]);
    objects.retain(|one| one["kind"] != "ResourceSlice");
    let all = json!({"deviceClassName": "gpu", "allocationMode": "All", "adminAccess": true});
    let jobs =
        [partitioned("gpu", 1), job("a", exactly(gpus(1, "W"))), job("monitor", exactly(all))];
    assert_eq!(placed(&planned(objects, jobs)), ["a", "monitor"]);
}
