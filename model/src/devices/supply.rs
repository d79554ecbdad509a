//! Devices, their slices and their classes. Capacities and counters are in thousandths.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::{DeviceConfig, DeviceRequest, DeviceSelector, Node, NodeTerm, Taint, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId {
    pub driver: Text,
    pub pool: Text,
    pub name: Text,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.driver, self.pool, self.name)
    }
}

/// Amounts by name.
pub type Counters = BTreeMap<Text, u128>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    pub id: DeviceId,
    pub reach: Reach,
    /// The attributes, by name qualified with its domain.
    pub attributes: BTreeMap<Text, Attribute>,
    pub capacity: Capacities,
    pub taints: Vec<Taint>,
    /// Whether several claims can each have a share of the device's capacities.
    pub is_shareable: bool,
    /// What the device, if it is a partition, consumes of its pool's counter sets while it is allocated.
    pub counters: BTreeMap<Text, Counters>,
    /// Whether an allocation of the device is valid only on the node that it was made for.
    pub binds_to_node: bool,
    pub conditions: BindingConditions,
    /// Whether the device has a field that weir cannot account for. Such a device is never allocated.
    pub is_unsupported: bool,
}

/// The conditions by which a driver says that an allocated device is ready, or never will be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BindingConditions {
    pub ready: Vec<Text>,
    pub failed: Vec<Text>,
}

/// A device's capacities, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capacities(pub Vec<DeviceCapacity>);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceCapacity {
    /// The name as the slice spells it. An allocation must use the same spelling.
    pub name: Text,
    /// The name, qualified with its domain.
    pub full_name: Text,
    pub value: u128,
    /// How much a share consumes if its request does not name this capacity. `None` for all of it.
    pub default: Option<u128>,
    pub rounding: Rounding,
}

/// The amounts that a share may have. Others are rounded up.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rounding {
    #[default]
    None,
    Values(Vec<u128>),
    Range {
        min: u128,
        max: Option<u128>,
        step: Option<u128>,
    },
}

/// What one request uses up of each capacity of a shareable device, in the order of the names.
pub type Share = Vec<(Text, u128)>;

impl Capacities {
    /// Whether each capacity that a request names is there, and large enough.
    pub fn cover(&self, request: &DeviceRequest) -> bool {
        let covers = |(name, least): (&Text, &u128)| {
            self.0.iter().any(|own| own.is_named(name) && own.value >= *least)
        };
        request.capacity.iter().all(covers)
    }

    /// The share that a request would consume. `None` if even an idle device could not serve the request.
    pub fn share(&self, request: &DeviceRequest) -> Option<Share> {
        self.cover(request).then_some(())?;
        let consumed = |own: &DeviceCapacity| {
            let amount = match request.capacity.iter().find(|(name, _)| own.is_named(name)) {
                Some((_, &asked)) => own.rounding.round_up(asked)?,
                None => own.default.unwrap_or(own.value),
            };
            (amount <= own.value).then(|| (own.name.clone(), amount))
        };
        self.0.iter().map(consumed).collect()
    }
}

impl DeviceCapacity {
    pub fn is_named(&self, name: &Text) -> bool {
        self.name == *name || self.full_name == *name
    }

    /// How much of this capacity a share consumes.
    pub fn part_in(&self, share: &Share) -> u128 {
        share.iter().find(|(name, _)| self.is_named(name)).map_or(0, |&(_, amount)| amount)
    }
}

impl Rounding {
    fn round_up(&self, asked: u128) -> Option<u128> {
        match *self {
            Self::None => Some(asked),
            Self::Values(ref all) => all.iter().copied().filter(|&one| one >= asked).min(),
            Self::Range { min, max, step } => {
                let above =
                    asked.saturating_sub(min).checked_next_multiple_of(step.unwrap_or(1))?;
                min.checked_add(above).filter(|&amount| max.is_none_or(|max| amount <= max))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(Text),
    Version(Text),
}

/// The nodes from which a device can be used.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reach {
    Node(Text),
    Nodes(NodeTerm),
    #[default]
    All,
}

impl Reach {
    pub fn includes(&self, node: &Node) -> bool {
        match self {
            Self::Node(name) => *name == node.name,
            Self::Nodes(term) => term.matches(node),
            Self::All => true,
        }
    }
}

/// A ResourceSlice: a part of one generation of a pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceSlice {
    pub driver: Text,
    pub pool: Text,
    pub generation: i64,
    /// How many slices that generation has.
    pub slice_count: usize,
    /// The `nodeName` of the slice as a whole. `None` if the slice names no single node.
    pub node: Option<Text>,
    pub devices: Vec<Arc<Device>>,
    pub counter_sets: Vec<(Text, Counters)>,
}

impl DeviceSlice {
    /// The slice as a new node of the same kind would publish it.
    pub fn copy(&self, node: &Text) -> Self {
        let pool = Text::from(format!("{}/{node}", self.pool));
        let devices = self.devices.iter().map(|device| {
            let id = DeviceId { pool: pool.clone(), ..device.id.clone() };
            Arc::new(Device {
                id,
                reach: Reach::Node(node.clone()),
                taints: Vec::new(),
                ..Device::clone(device)
            })
        });
        Self { devices: devices.collect(), pool, node: Some(node.clone()), ..self.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceClass {
    pub selectors: Vec<DeviceSelector>,
    pub config: Vec<DeviceConfig>,
    /// The extended resource that its devices serve on nodes that do not advertise it.
    pub extended_resource: Option<Text>,
    /// In seconds since the Unix epoch.
    pub created: i64,
}

impl DeviceClass {
    const SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";
    /// Followed by the name of a class, this is an extended resource that only its devices serve.
    pub const IMPLICIT_PREFIX: &str = "deviceclass.resource.kubernetes.io/";
    /// One whole device, in the unit of [`Self::resource`].
    pub const WHOLE: u64 = 1000;

    /// The resource that counts the devices of a class. A ResourceQuota uses the same name.
    pub fn resource(class: &str) -> Text {
        [class, Self::SUFFIX].concat().into()
    }

    pub fn is_resource(name: &str) -> bool {
        name.ends_with(Self::SUFFIX)
    }
}

/// A DeviceTaintRule. An empty part of its pattern stands for any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceTaintRule {
    pub pattern: DeviceId,
    pub taint: Taint,
}
