//! Objects of Dynamic Resource Allocation, and a checker of stored allocations that shares no code with weir.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Api, NODES, PODS};
use crate::checker::{is_finished, matches_node_affinity, name, thousandths};
use crate::objects::{Object, object};
use crate::{items, text};

const VERSION: &str = "resource.k8s.io/v1";
pub const CLAIMS: &str = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims";
pub const ALL_CLAIMS: &str = "/apis/resource.k8s.io/v1/resourceclaims";
pub const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// The gates that are off in 1.34. kube-scheduler gets shares wrong there, which the first is for.
pub const FEATURES: [&str; 6] = [
    "DRAConsumableCapacity",
    "DRAPartitionableDevices",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRADeviceBindingConditions",
    "DRAResourceClaimDeviceStatus",
];
pub(crate) const SLICES: &str = "/apis/resource.k8s.io/v1/resourceslices";

pub fn selector(expression: &str) -> Value {
    json!({"cel": {"expression": expression}})
}

/// The class of all devices of the driver with its name.
pub fn class(driver: &str) -> Object {
    object(VERSION, "DeviceClass", driver)
        .spec(json!({"selectors": [selector(&format!("device.driver == '{driver}'"))]}))
}

/// A whole pool, with a device for each set of attributes. It names no nodes yet.
pub fn pool(driver: &str, pool: &str, attributes: impl IntoIterator<Item = Value>) -> Object {
    let devices = attributes
        .into_iter()
        .enumerate()
        .map(|(at, one)| json!({"name": format!("d{at}"), "attributes": one}));
    let spec = json!({"driver": driver, "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1}, "devices": Vec::from_iter(devices)});
    object(VERSION, "ResourceSlice", &format!("{pool}-{driver}")).spec(spec)
}

/// So many devices on a node.
pub fn slice(driver: &str, node: &str, count: usize) -> Object {
    pool(driver, node, vec![json!({}); count]).spec(json!({"nodeName": node}))
}

/// The `devices` of a claim for so many of a class.
pub fn exactly(class: &str, count: usize) -> Value {
    json!({"requests": [{"name": "main", "exactly": {"deviceClassName": class, "count": count}}]})
}

/// The same for a share of one, with so much of the capacity `memory`.
pub fn share(class: &str, memory: &str) -> Value {
    let mut devices = exactly(class, 1);
    devices["requests"][0]["exactly"]["capacity"] = json!({"requests": {"memory": memory}});
    devices
}

/// The status of a claim for which a scheduler has allocated some devices of a node.
pub fn allocated(
    driver: &str,
    node: &str,
    devices: impl IntoIterator<Item = usize>,
    pod: &Value,
) -> Value {
    let results = devices.into_iter().map(
        |at| json!({"request": "main", "driver": driver, "pool": node, "device": format!("d{at}")}),
    );
    let term =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let allocation = json!({"devices": {"results": Value::from_iter(results)}, "nodeSelector": {"nodeSelectorTerms": [term]}});
    let consumer = json!({"resource": "pods", "name": name(pod), "uid": pod["metadata"]["uid"]});
    json!({"status": {"allocation": allocation, "reservedFor": [consumer]}})
}

pub fn claim(name: &str, devices: Value) -> Object {
    object(VERSION, "ResourceClaim", name).spec(json!({"devices": devices}))
}

pub fn template(name: &str, devices: Value) -> Object {
    object(VERSION, "ResourceClaimTemplate", name).spec(json!({"spec": {"devices": devices}}))
}

impl Object {
    /// Adds fields to each device of a slice.
    pub fn each_device(mut self, fields: Value) -> Self {
        for device in self.0["spec"]["devices"].as_array_mut().into_iter().flatten() {
            *device = Object(device.take()).with(fields.clone()).0;
        }
        self
    }

    /// Makes the devices of a slice shareable, with so much of the capacity `memory`, in steps of 1Gi.
    pub fn shareable(self, memory: &str) -> Self {
        let policy = json!({"default": memory, "validRange": {"min": "1Gi", "step": "1Gi"}});
        self.each_device(json!({"allowMultipleAllocations": true, "capacity": {"memory": {"value": memory, "requestPolicy": policy}}}))
    }

    pub fn uses_claim(self, claim: &str) -> Self {
        self.spec(json!({"resourceClaims": [{"name": "own", "resourceClaimName": claim}]}))
    }

    pub fn uses_template(self, template: &str) -> Self {
        self.spec(
            json!({"resourceClaims": [{"name": "own", "resourceClaimTemplateName": template}]}),
        )
    }
}

pub fn results(claim: &Value) -> &[Value] {
    items(&claim["status"]["allocation"]["devices"]["results"])
}

/// The devices, capacities and counters of which the stored allocations take more than there is.
pub async fn overlaps(api: &Api) -> Result<Vec<String>> {
    Ok(overlaps_among(&api.list(ALL_CLAIMS).await?, &api.list(SLICES).await?))
}

pub(crate) fn overlaps_among(claims: &[Value], slices: &[Value]) -> Vec<String> {
    let mut uses = BTreeMap::<_, Vec<&Value>>::new();
    for result in claims.iter().flat_map(results).filter(|result| result["adminAccess"] != true) {
        uses.entry(["driver", "pool", "device"].map(|part| text(&result[part])))
            .or_default()
            .push(result);
    }
    let (mut found, mut left) = (Vec::new(), BTreeMap::<_, i128>::new());
    let values =
        |all: &Value| {
            let entries = all.as_object().into_iter().flatten();
            Vec::from_iter(entries.map(|(name, one)| {
                (name.clone(), thousandths(text(one.get("value").unwrap_or(one))))
            }))
        };
    for spec in slices.iter().map(|slice| &slice["spec"]) {
        let (driver, pool) = (text(&spec["driver"]), text(&spec["pool"]["name"]));
        let mut count = |owner: &Value, amounts: &Value, sign: i128| {
            for (name, amount) in values(amounts) {
                *left.entry(format!("{driver}/{pool}/{}: {name}", text(owner))).or_default() +=
                    sign * amount;
            }
        };
        items(&spec["sharedCounters"])
            .iter()
            .for_each(|set| count(&set["name"], &set["counters"], 1));
        for device in items(&spec["devices"]) {
            let Some(results) = uses.get(&[driver, pool, text(&device["name"])]) else { continue };
            items(&device["consumesCounters"])
                .iter()
                .for_each(|set| count(&set["counterSet"], &set["counters"], -1));
            count(&device["name"], &device["capacity"], 1);
            results
                .iter()
                .for_each(|result| count(&device["name"], &result["consumedCapacity"], -1));
        }
    }
    let is_twice = |all: &[&Value]| all.len() > 1 && all.iter().any(|one| one["shareID"].is_null());
    found.extend(
        uses.iter()
            .filter(|(_, all)| is_twice(all))
            .map(|(device, _)| format!("{device:?} is allocated twice")),
    );
    found.extend(
        left.into_iter()
            .filter(|&(_, amount)| amount < 0)
            .map(|(name, _)| format!("{name} is overdrawn")),
    );
    found
}

/// The claims that are reserved for a pod which is not bound. Once a cluster is at rest, those have leaked.
pub async fn leaks(api: &Api) -> Result<Vec<String>> {
    let (claims, pods) = (api.list(ALL_CLAIMS).await?, api.list(PODS).await?);
    let is_bound = |uid: &Value| {
        pods.iter().any(|pod| pod["metadata"]["uid"] == *uid && pod["spec"]["nodeName"].is_string())
    };
    let is_used = |claim: &Value| {
        items(&claim["status"]["reservedFor"]).iter().any(|one| is_bound(&one["uid"]))
    };
    let leaked = claims.iter().filter(|claim| !results(claim).is_empty() && !is_used(claim));
    Ok(leaked.map(|claim| format!("{} has devices and no bound pod", name(claim))).collect())
}

/// The overlaps, and the bound pods that lack their devices or cannot reach them. Names must be unique across namespaces.
pub async fn violations(api: &Api) -> Result<Vec<String>> {
    let claiming = |pod: &Value| {
        pod["spec"]["nodeName"].is_string()
            && !is_finished(pod)
            && (pod["spec"]["resourceClaims"].is_array()
                || pod["status"]["extendedResourceClaimStatus"].is_object())
    };
    let pods = Vec::from_iter(api.list(PODS).await?.into_iter().filter(claiming));
    if pods.is_empty() {
        return Ok(Vec::new());
    }
    let (claims, slices, nodes) =
        (api.list(ALL_CLAIMS).await?, api.list(SLICES).await?, api.list(NODES).await?);
    let mut found = overlaps_among(&claims, &slices);
    let by_name = BTreeMap::from_iter(claims.iter().map(|claim| (name(claim), claim)));
    for pod in &pods {
        let entries = items(&pod["spec"]["resourceClaims"])
            .iter()
            .chain(items(&pod["status"]["resourceClaimStatuses"]))
            .chain([&pod["status"]["extendedResourceClaimStatus"]]);
        let node =
            nodes.iter().find(|node| pod["spec"]["nodeName"] == name(node)).unwrap_or(&Value::Null);
        for wanted in entries.filter_map(|entry| entry["resourceClaimName"].as_str()) {
            let claim = by_name.get(wanted).copied().unwrap_or(&Value::Null);
            let is_reserved = items(&claim["status"]["reservedFor"])
                .iter()
                .any(|one| one["uid"] == pod["metadata"]["uid"]);
            let is_reached = |result: &Value| {
                slices.iter().map(|slice| &slice["spec"]).any(|spec| {
                    (&spec["driver"], &spec["pool"]["name"]) == (&result["driver"], &result["pool"])
                        && items(&spec["devices"])
                            .iter()
                            .any(|device| device["name"] == result["device"])
                        && spec["nodeName"].as_str().is_none_or(|own| own == name(node))
                        && selects(&spec["nodeSelector"], node)
                })
            };
            let is_served = is_reserved
                && results(claim).iter().all(is_reached)
                && selects(&claim["status"]["allocation"]["nodeSelector"], node);
            found.extend(
                (!is_served).then(|| format!("{} cannot use its claim {wanted}", name(pod))),
            );
        }
    }
    Ok(found)
}

fn selects(selector: &Value, node: &Value) -> bool {
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": selector}});
    matches_node_affinity(&json!({"spec": {"affinity": affinity}}), node)
}
