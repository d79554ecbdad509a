//! ResourceClaims and their templates.
//!
//! A field of a request that weir does not know could forbid what weir would allocate, so such a spec is
//! not read at all. The devices that the claim holds are counted either way.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{
    Allocated, BindingConditions, Change, ClaimSpec, DeviceChange, DeviceClaim, DeviceConstraint,
    DeviceId, DeviceRequest, Text, Uid,
};
use serde::Deserialize;
use serde_json::Value;

use super::cel::Selector;
use super::class::Config;
use crate::decode::pod::Toleration;
use crate::decode::selector::NodeSelector;
use crate::decode::{Kind, Metadata, Presence, Quantity, drop_nulls};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Claim {
    metadata: Metadata,
    spec: Value,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Spec {
    devices: Wanted,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Wanted {
    requests: Vec<Request>,
    constraints: Vec<Constraint>,
    config: Vec<Config>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Request {
    name: Text,
    exactly: Option<Alternative>,
    first_available: Vec<Alternative>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Alternative {
    name: Text,
    device_class_name: Text,
    selectors: Vec<Selector>,
    allocation_mode: Mode,
    count: usize,
    admin_access: bool,
    tolerations: Vec<Value>,
    capacity: Capacity,
}

#[derive(Default, Deserialize, PartialEq)]
enum Mode {
    #[default]
    ExactCount,
    All,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Capacity {
    requests: BTreeMap<Text, Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Constraint {
    requests: Vec<Text>,
    match_attribute: Option<Text>,
    distinct_attribute: Option<Text>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocation: Option<Allocation>,
    reserved_for: Vec<Value>,
    devices: Vec<DeviceStatus>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct DeviceStatus {
    driver: Text,
    pool: Text,
    device: Text,
    conditions: Option<Vec<Condition>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Text,
    status: Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Allocation {
    devices: Results,
    node_selector: Option<NodeSelector>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Results {
    results: Vec<OneResult>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OneResult {
    request: Text,
    driver: Text,
    pool: Text,
    device: Text,
    admin_access: bool,
    #[serde(rename = "shareID")]
    share_id: Option<Text>,
    consumed_capacity: BTreeMap<Text, Quantity>,
    binding_conditions: Vec<Text>,
    binding_failure_conditions: Vec<Text>,
}

fn spec(mut spec: Value) -> Result<ClaimSpec, String> {
    // The parameters of a driver must stay as they are, nulls included.
    let config = spec.pointer_mut("/devices/config").map(Value::take).filter(Value::is_array);
    drop_nulls(&mut spec);
    config.into_iter().for_each(|config| spec["devices"]["config"] = config);
    let wanted = serde_path_to_error::deserialize::<_, Option<Spec>>(spec)
        .map_err(|error| error.to_string())?;
    let Wanted { requests, constraints, config } = wanted.unwrap_or_default().devices;
    let request = |Request { name, exactly, first_available }| {
        let alternatives =
            first_available.into_iter().map(|one| (format!("{name}/{}", one.name).into(), one));
        let all = exactly.map(|one| (name.clone(), one)).into_iter().chain(alternatives);
        let all: Vec<_> = all.map(|(name, one)| one.named(name)).collect::<Result<_, _>>()?;
        if all.is_empty() {
            Err(format!("the request {name} has no exactly and no firstAvailable"))
        } else {
            Ok(all)
        }
    };
    let constraint = |Constraint { requests, match_attribute, distinct_attribute }| {
        let is_distinct = match_attribute.is_none();
        let attribute = match_attribute
            .xor(distinct_attribute)
            .ok_or("a constraint must name one attribute")?;
        Ok(DeviceConstraint { requests, attribute, is_distinct })
    };
    Ok(ClaimSpec {
        requests: requests.into_iter().map(request).collect::<Result<_, String>>()?,
        constraints: constraints.into_iter().map(constraint).collect::<Result<_, String>>()?,
        config: config.into_iter().map(Into::into).collect(),
    })
}

impl Alternative {
    fn named(self, name: Text) -> Result<DeviceRequest, String> {
        let written = Value::from(self.tolerations);
        let tolerations =
            Vec::<Toleration>::deserialize(&written).map_err(|error| error.to_string())?;
        Ok(DeviceRequest {
            name,
            class: self.device_class_name,
            selectors: self.selectors.into_iter().map(Into::into).collect(),
            count: (self.allocation_mode == Mode::ExactCount).then_some(self.count.max(1)),
            is_admin: self.admin_access,
            resource: None,
            tolerations: tolerations.into_iter().filter_map(Toleration::resolve).collect(),
            written_tolerations: written.to_string().into(),
            capacity: self
                .capacity
                .requests
                .into_iter()
                .map(|(name, least)| (name, least.thousandths()))
                .collect(),
        })
    }
}

impl From<Allocation> for model::Allocation {
    fn from(Allocation { devices, node_selector }: Allocation) -> Self {
        let devices = devices.results.into_iter().map(|one| Allocated {
            request: one.request,
            device: DeviceId { driver: one.driver, pool: one.pool, name: one.device },
            is_admin: one.admin_access,
            share: one.share_id.map(|_| {
                one.consumed_capacity
                    .into_iter()
                    .map(|(name, one)| (name, one.thousandths()))
                    .collect()
            }),
            conditions: BindingConditions {
                ready: one.binding_conditions,
                failed: one.binding_failure_conditions,
            },
        });
        Self { devices: devices.collect(), nodes: node_selector.map(|one| one.terms().into()) }
    }
}

fn change(metadata: &Metadata, spec: Result<ClaimSpec, String>, status: Status) -> Change {
    let consumer = |entry: Value| {
        (Uid(entry["uid"].as_str().unwrap_or_default().into()), entry.to_string().into())
    };
    let conditions = status.devices.into_iter().flat_map(
        |DeviceStatus { driver, pool, device: name, conditions }| {
            let (id, all) = (DeviceId { driver, pool, name }, conditions.into_iter().flatten());
            all.filter(|one| one.status == "True").map(move |one| (id.clone(), one.r#type))
        },
    );
    let claim = DeviceClaim {
        conditions: conditions.collect(),
        resource_version: metadata.resource_version.clone(),
        controller: metadata.controller().map(|owner| Uid(owner.uid.clone())),
        is_deleting: metadata.deletion_timestamp.is_some(),
        finalizers: metadata.finalizers.clone(),
        unsupported: spec.as_ref().err().map(Text::from),
        spec: Arc::new(spec.unwrap_or_default()),
        allocation: status.allocation.map(|one| Arc::new(one.into())),
        consumers: status.reserved_for.into_iter().map(consumer).collect(),
    };
    Change::Device(metadata.path(), DeviceChange::Claim(Some(claim)))
}

impl Kind for Claim {
    const GROUP: &str = super::GROUP;
    const KIND: &str = "ResourceClaim";
    const PLURAL: &str = "resourceclaims";
    const PRESENCE: Presence = Presence::Discovered;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn key(metadata: &Metadata) -> Text {
        metadata.path()
    }

    fn change(self) -> Change {
        change(&self.metadata, spec(self.spec), self.status)
    }

    fn gone(key: Text) -> Change {
        Change::Device(key, DeviceChange::Claim(None))
    }

    fn unreadable(metadata: &Metadata, object: &Value, cause: &str) -> Change {
        let devices = Results::deserialize(&object["status"]["allocation"]["devices"]).ok();
        let allocation = devices.map(|devices| Allocation { devices, node_selector: None });
        change(metadata, Err(cause.into()), Status { allocation, ..Status::default() })
    }
}

/// A ResourceClaimTemplate, decoded as the claim that it stands for. Templates are read only from files, where no
/// controller makes the claims.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Template {
    metadata: Metadata,
    spec: Claim,
}

impl Kind for Template {
    const GROUP: &str = super::GROUP;
    const KIND: &str = "ResourceClaimTemplate";
    const PLURAL: &str = "resourceclaimtemplates";
    const PRESENCE: Presence = Presence::Discovered;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn key(metadata: &Metadata) -> Text {
        metadata.path()
    }

    fn change(self) -> Change {
        change(&self.metadata, spec(self.spec.spec), Status::default())
    }

    fn gone(_: Text) -> Change {
        Change::Nothing
    }
}
