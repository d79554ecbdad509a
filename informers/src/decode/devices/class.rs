//! DeviceClasses.

use model::{Change, DeviceChange, DeviceClass, DeviceConfig, Text};
use serde::Deserialize;
use serde_json::Value;

use super::cel::Selector;
use crate::decode::{Kind, Metadata, Presence};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Class {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    extended_resource_name: Option<Text>,
    selectors: Vec<Selector>,
    config: Vec<Config>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    requests: Vec<Text>,
    opaque: Value,
}

impl From<Config> for DeviceConfig {
    fn from(Config { requests, opaque }: Config) -> Self {
        Self { requests, opaque: opaque.to_string().into() }
    }
}

impl Kind for Class {
    const GROUP: &str = super::GROUP;
    const KIND: &str = "DeviceClass";
    const PLURAL: &str = "deviceclasses";
    const PRESENCE: Presence = Presence::Discovered;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        let class = DeviceClass {
            selectors: self.spec.selectors.into_iter().map(Into::into).collect(),
            config: self.spec.config.into_iter().map(Into::into).collect(),
            // Every class serves its implicit name anyway.
            extended_resource: self
                .spec
                .extended_resource_name
                .filter(|name| !name.starts_with(DeviceClass::IMPLICIT_PREFIX)),
            created: self.metadata.creation_timestamp.map_or(i64::MAX, |time| time.as_second()),
        };
        Change::Device(self.metadata.name, DeviceChange::Class(Some(class)))
    }

    fn gone(name: Text) -> Change {
        Change::Device(name, DeviceChange::Class(None))
    }
}
