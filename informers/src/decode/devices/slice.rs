//! ResourceSlices, and the rules that taint their devices.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{
    Attribute, BindingConditions, Capacities, Change, Counters, DeviceCapacity, DeviceChange,
    DeviceId, DeviceSlice, DeviceTaintRule, Reach, Rounding, TaintEffect, Text,
};
use serde::Deserialize;
use serde_json::Value;

use crate::decode::selector::NodeSelector;
use crate::decode::{Kind, Metadata, Presence, Quantity};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Slice {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    driver: Text,
    pool: Pool,
    node_name: Text,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    devices: Vec<Device>,
    shared_counters: Vec<CounterSet>,
}

/// A counter set that a slice defines, or what a device consumes of one.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct CounterSet {
    #[serde(alias = "counterSet")]
    name: Text,
    counters: BTreeMap<Text, Capacity>,
    #[serde(flatten)]
    others: Others,
}

/// The fields that weir does not know.
type Others = BTreeMap<Text, Value>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pool {
    name: Text,
    generation: i64,
    resource_slice_count: usize,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Device {
    name: Text,
    attributes: BTreeMap<Text, TypedValue>,
    capacity: BTreeMap<Text, Capacity>,
    taints: Vec<Taint>,
    node_name: Text,
    node_selector: Option<NodeSelector>,
    all_nodes: bool,
    allow_multiple_allocations: bool,
    consumes_counters: Vec<CounterSet>,
    binds_to_node: bool,
    binding_conditions: Vec<Text>,
    binding_failure_conditions: Vec<Text>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Debug, Deserialize)]
struct TypedValue {
    int: Option<i64>,
    bool: Option<bool>,
    string: Option<Text>,
    version: Option<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Capacity {
    value: Quantity,
    #[serde(default)]
    request_policy: RequestPolicy,
    #[serde(flatten)]
    others: Others,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RequestPolicy {
    default: Option<Quantity>,
    valid_values: Vec<Quantity>,
    valid_range: Option<ValidRange>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ValidRange {
    min: Quantity,
    max: Option<Quantity>,
    step: Option<Quantity>,
}

impl CounterSet {
    fn into_entry(self) -> (Text, Counters) {
        (
            self.name,
            self.counters.into_iter().map(|(name, one)| (name, one.value.thousandths())).collect(),
        )
    }
}

impl Capacity {
    fn named(self, name: Text, full_name: Text) -> DeviceCapacity {
        let RequestPolicy { default, valid_values, valid_range, .. } = self.request_policy;
        let rounding = match valid_range {
            Some(ValidRange { min, max, step }) => {
                let [max, step] = [max, step].map(|one| one.map(Quantity::thousandths));
                Rounding::Range { min: min.thousandths(), max, step }
            }
            None if valid_values.is_empty() => Rounding::None,
            None => Rounding::Values(valid_values.into_iter().map(Quantity::thousandths).collect()),
        };
        let (value, default) = (self.value.thousandths(), default.map(Quantity::thousandths));
        DeviceCapacity { name, full_name, value, default, rounding }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: Text,
    value: Text,
    effect: Text,
}

impl Taint {
    /// Converts the taint. `None` for an effect that keeps no claim away.
    fn barring(self) -> Option<model::Taint> {
        let effect = match &*self.effect {
            "NoSchedule" => TaintEffect::NoSchedule,
            "NoExecute" => TaintEffect::NoExecute,
            _ => return None,
        };
        Some(model::Taint { key: self.key, value: self.value, effect })
    }
}

fn reach(node: Text, selector: Option<NodeSelector>, is_everywhere: bool) -> Option<Reach> {
    let of_selector = || Some(Reach::Nodes(selector?.terms().into_iter().next()?));
    (!node.is_empty())
        .then_some(Reach::Node(node))
        .or_else(of_selector)
        .or(is_everywhere.then_some(Reach::All))
}

impl Device {
    /// Converts a device of this driver and pool. `None` if no node can use it.
    fn within(self, driver: &Text, pool: &Text, of_slice: Option<&Reach>) -> Option<model::Device> {
        let qualified =
            |name: Text| if name.contains('/') { name } else { format!("{driver}/{name}").into() };
        let count = self.attributes.len();
        let attributes = BTreeMap::from_iter(self.attributes.into_iter().filter_map(
            |(name, TypedValue { int, bool, string, version })| {
                let value = (int.map(Attribute::Int).or(bool.map(Attribute::Bool)))
                    .or(string.map(Attribute::String))
                    .or(version.map(Attribute::Version));
                Some((qualified(name), value?))
            },
        ));
        let is_set = |value: &Value| {
            !(value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty))
        };
        let others =
            self.capacity.values().flat_map(|one| [&one.others, &one.request_policy.others]);
        let others = others
            .chain(self.consumes_counters.iter().map(|one| &one.others))
            .chain([&self.others]);
        let is_unsupported =
            others.flat_map(Others::values).any(is_set) || attributes.len() < count;
        let capacity =
            self.capacity.into_iter().map(|(name, one)| one.named(name.clone(), qualified(name)));
        Some(model::Device {
            id: DeviceId { driver: driver.clone(), pool: pool.clone(), name: self.name },
            reach: of_slice
                .cloned()
                .or_else(|| reach(self.node_name, self.node_selector, self.all_nodes))?,
            is_unsupported,
            is_shareable: self.allow_multiple_allocations,
            counters: self.consumes_counters.into_iter().map(CounterSet::into_entry).collect(),
            binds_to_node: self.binds_to_node,
            conditions: BindingConditions {
                ready: self.binding_conditions,
                failed: self.binding_failure_conditions,
            },
            attributes,
            capacity: Capacities(capacity.collect()),
            taints: self.taints.into_iter().filter_map(Taint::barring).collect(),
        })
    }
}

impl Kind for Slice {
    const GROUP: &str = super::GROUP;
    const KIND: &str = "ResourceSlice";
    const PLURAL: &str = "resourceslices";
    const PRESENCE: Presence = Presence::Discovered;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        let Spec { driver, pool, node_name, node_selector, all_nodes, devices, shared_counters } =
            self.spec;
        let node = (!node_name.is_empty()).then(|| node_name.clone());
        let reach = reach(node_name, node_selector, all_nodes);
        let devices =
            devices.into_iter().filter_map(|one| one.within(&driver, &pool.name, reach.as_ref()));
        let devices = devices.map(Arc::new).collect();
        let slice = DeviceSlice {
            driver,
            pool: pool.name,
            generation: pool.generation,
            slice_count: pool.resource_slice_count,
            node,
            devices,
            counter_sets: shared_counters.into_iter().map(CounterSet::into_entry).collect(),
        };
        Change::Device(self.metadata.name, DeviceChange::Slice(Some(slice)))
    }

    fn gone(name: Text) -> Change {
        Change::Device(name, DeviceChange::Slice(None))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct TaintRule {
    metadata: Metadata,
    spec: RuleSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RuleSpec {
    device_selector: Option<Pattern>,
    taint: Taint,
}

/// A rule's device selector. The alpha API has more fields, and ignoring them taints more devices, never fewer.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Pattern {
    driver: Text,
    pool: Text,
    device: Text,
}

impl Kind for TaintRule {
    const GROUP: &str = super::GROUP;
    const KIND: &str = "DeviceTaintRule";
    const PLURAL: &str = "devicetaintrules";
    const VERSIONS: &[&str] = &["v1", "v1beta2", "v1alpha3"];
    const PRESENCE: Presence = Presence::Discovered;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        let rule = self.spec.device_selector.zip(self.spec.taint.barring());
        let rule = rule.map(|(Pattern { driver, pool, device: name }, taint)| DeviceTaintRule {
            pattern: DeviceId { driver, pool, name },
            taint,
        });
        Change::Device(self.metadata.name, DeviceChange::TaintRule(rule))
    }

    fn gone(name: Text) -> Change {
        Change::Device(name, DeviceChange::TaintRule(None))
    }
}
