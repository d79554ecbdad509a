//! A pod's requests, as the kubelet counts them.

use std::collections::BTreeMap;

use model::{DeviceClass, Resources, Text};
use serde::Deserialize;

use super::{Container, Spec, Status};
use crate::decode::quantity::{Quantity, ResourceList};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Requirements {
    requests: ResourceList,
    limits: ResourceList,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    name: Text,
    resources: Option<Requirements>,
    allocated_resources: ResourceList,
    state: State,
}

#[derive(Debug, Default, Deserialize)]
struct State {
    terminated: Option<Terminated>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    finished_at: Option<jiff::Timestamp>,
}

impl ContainerStatus {
    pub fn ended(&self) -> Option<i64> {
        Some(self.state.terminated.as_ref()?.finished_at?.as_second())
    }
}

pub fn effective(spec: &Spec, status: &Status) -> Resources {
    let infeasible = status.resize == "Infeasible"
        || status.condition("PodResizePending").is_some_and(|found| found.reason == "Infeasible");
    let of = |container, statuses| of_container(container, statuses, infeasible);

    let (mut total, mut init_peak) = (ResourceList::new(), ResourceList::new());
    for container in &spec.init_containers {
        if container.is_sidecar() {
            add(&mut total, &of(container, &status.init_container_statuses));
        } else {
            // So far the total holds just the sidecars that were started before this one.
            let mut alongside = of(container, &[]);
            add(&mut alongside, &total);
            raise(&mut init_peak, &alongside);
        }
    }
    for container in &spec.containers {
        add(&mut total, &of(container, &status.container_statuses));
    }
    raise(&mut total, &init_peak);

    let pod_level = pod_level(spec, status, &total, infeasible);
    total.extend(pod_level);
    add(&mut total, &spec.overhead);
    total.insert(Resources::PODS.into(), Quantity::ONE);
    // No node advertises these. The cache counts the devices that serve them.
    total.retain(|name, _| !name.starts_with(DeviceClass::IMPLICIT_PREFIX));
    total.iter().map(|(name, quantity)| (name.clone(), quantity.amount(name))).collect()
}

/// A container's extended resources, by name.
pub fn extended(container: &Container) -> impl Iterator<Item = (Text, u64)> {
    let Requirements { requests, limits } = &container.resources;
    let all = limits.iter().chain(requests).filter(|(name, _)| Resources::is_extended(name));
    let amounts =
        BTreeMap::from_iter(all.map(|(name, quantity)| (name.clone(), quantity.amount(name))));
    amounts.into_iter().filter(|&(_, count)| count > 0)
}

/// Whether the pod has no request and no limit of cpu or memory.
pub fn is_best_effort(spec: &Spec, status: &Status) -> bool {
    if !status.qos_class.is_empty() {
        return status.qos_class == "BestEffort";
    }
    let containers = spec.init_containers.iter().chain(&spec.containers);
    let all = containers.map(|container| &container.resources).chain([&spec.resources]);
    let mut amounts = all.flat_map(|resources| resources.requests.iter().chain(&resources.limits));
    !amounts
        .any(|(name, amount)| (name == "cpu" || name == "memory") && *amount > Quantity::default())
}

/// During a resize a container holds the most of what it has and what it wants.
fn of_container(
    container: &Container,
    statuses: &[ContainerStatus],
    infeasible: bool,
) -> ResourceList {
    // A missing request is its limit, as the API server would fill it in.
    let mut requests = container.resources.limits.clone();
    requests.extend(container.resources.requests.clone());
    if let Some(status) = statuses.iter().find(|status| status.name == container.name) {
        if let Some(actual) = &status.resources {
            if infeasible {
                // Only cpu and memory can be resized, so the spec still holds for the rest.
                requests.retain(|name, _| name != "cpu" && name != "memory");
            }
            raise(&mut requests, &actual.requests);
        }
        raise(&mut requests, &status.allocated_resources);
    }
    requests
}

/// The pod's own requests, which replace those of its containers.
fn pod_level(
    spec: &Spec,
    status: &Status,
    containers: &ResourceList,
    infeasible: bool,
) -> ResourceList {
    let is_huge = |name: &Text| name.starts_with("hugepages-");
    let mut requests = spec.resources.limits.clone();
    requests.retain(|name, _| is_huge(name) || !containers.contains_key(name));
    requests.extend(spec.resources.requests.clone());
    requests.retain(|name, _| name == "cpu" || name == "memory" || is_huge(name));
    for (name, wanted) in &mut requests {
        let held = status.resources.requests.get(name).max(status.allocated_resources.get(name));
        if let Some(&held) = held {
            *wanted = if infeasible { held } else { held.max(*wanted) };
        }
    }
    requests
}

fn add(sum: &mut ResourceList, other: &ResourceList) {
    combine(sum, other, Quantity::plus);
}

fn raise(peak: &mut ResourceList, other: &ResourceList) {
    combine(peak, other, Quantity::max);
}

fn combine(list: &mut ResourceList, other: &ResourceList, by: fn(Quantity, Quantity) -> Quantity) {
    for (name, &quantity) in other {
        let entry = list.entry(name.clone()).or_default();
        *entry = by(*entry, quantity);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[track_caller]
    fn check(spec: Value, status: Value, expected: &[(&str, u64)]) {
        let (spec, status) = (Spec::deserialize(spec), Status::deserialize(status));
        let expected = expected.iter().copied().chain([("pods", 1)]).collect();
        assert_eq!(effective(&spec.unwrap(), &status.unwrap()), expected);
    }

    fn cpu(amount: &str) -> Value {
        json!({"name": "main", "resources": {"requests": {"cpu": amount}}})
    }

    fn sidecar(amount: &str) -> Value {
        json!({"name": "side", "restartPolicy": "Always", "resources": {"requests": {"cpu": amount}}})
    }

    #[test]
    fn init_containers_count_with_the_sidecars_before_them() {
        let pod = |init| json!({"initContainers": init, "containers": [cpu("2")]});
        check(pod(json!([sidecar("1"), cpu("5")])), json!({}), &[("cpu", 6000)]);
        check(pod(json!([cpu("5"), sidecar("1")])), json!({}), &[("cpu", 5000)]);
        check(pod(json!([sidecar("1")])), json!({}), &[("cpu", 3000)]);
        check(pod(json!([cpu("1"), cpu("1.5")])), json!({}), &[("cpu", 2000)]);
    }

    #[test]
    fn every_kind_of_resource_is_summed_and_limits_fill_in() {
        let resources = json!({
            "requests": {"ephemeral-storage": "1G", "memory": "1Ki"},
            "limits": {
                "memory": "1Gi", "hugepages-2Mi": "4Mi", "nvidia.com/mig-1g.5gb": 1,
                "amd.com/gpu": "2", "rdma/hca_shared_devices_a": 3,
            },
        });
        let expected = [
            ("ephemeral-storage", 2_000_000_000),
            ("memory", 2048),
            ("hugepages-2Mi", 8 << 20),
            ("nvidia.com/mig-1g.5gb", 2),
            ("amd.com/gpu", 4),
            ("rdma/hca_shared_devices_a", 6),
        ];
        let container = json!({"resources": resources});
        check(json!({"containers": [container, container]}), json!({}), &expected);
    }

    #[test]
    fn a_pod_is_rounded_up_once_and_never_overflows() {
        let twice = |memory| {
            let container = json!({"resources": {"requests": {"memory": memory}}});
            json!({"containers": [container, container]})
        };
        check(twice("400m"), json!({}), &[("memory", 1)]);
        check(twice("8Ei"), json!({}), &[("memory", u64::MAX - 1)]);
        check(twice("1e300"), json!({}), &[("memory", u64::MAX)]);
    }

    #[test]
    fn pod_level_resources_replace_the_containers_and_overhead_adds() {
        let pod = |resources| json!({"containers": [cpu("1")], "resources": resources, "overhead": {"cpu": "250m"}});
        check(pod(json!({"requests": {"cpu": 3, "a.io/b": 1}})), json!({}), &[("cpu", 3250)]);
        let limits = json!({"limits": {"cpu": 4, "memory": 64, "hugepages-1Gi": "1Gi"}});
        let expected = [("cpu", 1250), ("memory", 64), ("hugepages-1Gi", 1 << 30)];
        check(pod(limits), json!({}), &expected);
        let shrinking = json!({"allocatedResources": {"cpu": 5}});
        check(pod(json!({"requests": {"cpu": 3}})), shrinking, &[("cpu", 5250)]);
    }

    #[test]
    fn a_resize_holds_the_most_unless_it_is_infeasible() {
        let status = |actual: u32, allocated: u32, reason: &str| {
            json!({
                "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
                "containerStatuses": [{
                    "name": "main",
                    "resources": {"requests": {"cpu": actual}},
                    "allocatedResources": {"cpu": allocated},
                }],
            })
        };
        let pod = || json!({"containers": [cpu("4")]});
        check(pod(), status(1, 2, "Deferred"), &[("cpu", 4000)]);
        check(pod(), status(6, 4, ""), &[("cpu", 6000)]);
        check(pod(), status(4, 5, ""), &[("cpu", 5000)]);
        check(pod(), status(1, 2, "Infeasible"), &[("cpu", 2000)]);
    }
}
