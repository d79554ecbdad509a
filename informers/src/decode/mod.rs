//! The decoder: a file for each kind, holding the fields that weir reads and what they mean.

mod budget;
mod declaration;
mod decoder;
mod devices;
mod drivers;
mod duration;
mod eviction;
mod groups;
mod kinds;
mod lease;
mod namespace;
mod node;
mod pod;
mod priority;
mod quantity;
mod retries;
mod selector;
mod source;
mod volumes;

use std::collections::BTreeMap;

pub use decoder::{Decoder, attribute};
pub use devices::Claim as DeviceClaim;
pub use devices::Template;
pub use duration::parse_duration;
pub use eviction::Event;
pub use groups::read_group;
pub use kinds::{
    ADMISSION_KINDS, Decode, KindInfo, KindSpec, PLAIN_KINDS, kinds, lookup, snapshot_kinds,
};
pub use lease::NodeLease;
use model::{Change, Text};
pub use namespace::Namespace;
pub use pod::Pod;
pub use priority::PriorityClass;
pub use quantity::Quantity;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// A kind of object that weir reads.
pub trait Kind: DeserializeOwned + 'static {
    const GROUP: &str = "";
    const KIND: &str;
    const PLURAL: &str;
    /// The API versions that the decoder can read, the newest first.
    const VERSIONS: &[&str] = &["v1"];
    const PRESENCE: Presence = Presence::Required;
    /// Whether an update of an object can change what weir reads of it.
    const HAS_UPDATES: bool = true;

    fn metadata(&self) -> &Metadata;

    /// What tells an object from the others of its kind.
    fn key(metadata: &Metadata) -> Text {
        metadata.name.clone()
    }

    fn change(self) -> Change;

    fn gone(key: Text) -> Change;

    /// The safe reading of an object that does not decode.
    fn unreadable(metadata: &Metadata, _object: &Value, _cause: &str) -> Change {
        Self::gone(Self::key(metadata))
    }

    /// The change that says whether the kind could be listed, where having no objects differs from not seeing them.
    fn listed(_is_listed: bool) -> Option<Change> {
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    /// Nothing is planned until the kind has been listed.
    Required,
    /// If the kind cannot be listed, only what depends on it waits.
    Optional,
    /// The kind is optional, and discovery must first tell whether the cluster serves it.
    Discovered,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: Text,
    pub namespace: Text,
    pub uid: Text,
    pub resource_version: Text,
    pub generation: i64,
    pub creation_timestamp: Option<jiff::Timestamp>,
    pub deletion_timestamp: Option<jiff::Timestamp>,
    pub labels: BTreeMap<Text, Text>,
    pub annotations: BTreeMap<Text, Text>,
    pub owner_references: Vec<Reference>,
    pub finalizers: Vec<Text>,
}

/// An owner, or any other object that one refers to.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: Text,
    pub kind: Text,
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub controller: bool,
}

impl Metadata {
    /// The namespace, or `default` for a hand-written object that lacks one.
    pub fn namespace(&self) -> Text {
        if self.namespace.is_empty() { "default".into() } else { self.namespace.clone() }
    }

    pub fn controller(&self) -> Option<&Reference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn path(&self) -> Text {
        format!("{}/{}", self.namespace(), self.name).into()
    }

    /// A label's value. An empty value counts as absent.
    pub fn label(&self, key: &str) -> Option<&Text> {
        self.labels.get(key).filter(|value| !value.is_empty())
    }

    pub fn annotation(&self, key: &str) -> Option<&Text> {
        self.annotations.get(key).filter(|value| !value.is_empty())
    }

    /// The annotation with this key, or else the label. People mix the two up, and some operators copy only one.
    pub fn either(&self, key: &str) -> Option<&Text> {
        self.annotation(key).or(self.label(key))
    }

    pub fn labels(&self) -> model::Labels {
        self.labels.clone().into_iter().collect()
    }

    fn salvage(object: &Value) -> Self {
        Self {
            name: text_at(object, "/metadata/name"),
            namespace: text_at(object, "/metadata/namespace"),
            uid: text_at(object, "/metadata/uid"),
            resource_version: text_at(object, "/metadata/resourceVersion"),
            generation: object["metadata"]["generation"].as_i64().unwrap_or(0),
            deletion_timestamp: text_at(object, "/metadata/deletionTimestamp").parse().ok(),
            labels: BTreeMap::deserialize(&object["metadata"]["labels"]).unwrap_or_default(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug)]
pub struct Decoded {
    pub key: Text,
    pub resource_version: Text,
    pub change: Change,
    /// Names the object and what is wrong with it.
    pub problem: Option<String>,
}

pub fn decode<K: Kind>(json: &str) -> Decoded {
    let decoded = |object: K| Decoded {
        key: K::key(object.metadata()),
        resource_version: object.metadata().resource_version.clone(),
        change: object.change(),
        problem: None,
    };
    if let Ok(object) = serde_json::from_str(json) {
        return decoded(object);
    }
    // The slow way reads `null` as Kubernetes does, and can name the field at fault.
    let mut object = serde_json::from_str(json).unwrap_or_default();
    drop_nulls(&mut object);
    serde_path_to_error::deserialize(&object).map(decoded).unwrap_or_else(|error| {
        let (metadata, cause) = (Metadata::salvage(&object), error.to_string());
        let path = [metadata.namespace.as_str(), &metadata.name].join("/");
        Decoded {
            key: K::key(&metadata),
            change: K::unreadable(&metadata, &object, &cause),
            resource_version: metadata.resource_version,
            problem: Some(format!("{} {}: {cause}", K::KIND, path.trim_start_matches('/'))),
        }
    })
}

/// To Kubernetes a null field is an absent one, but a null label is an empty one.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.retain(|name, field| {
            if let (
                "annotations" | "labels" | "matchLabels" | "nodeSelector",
                Value::Object(labels),
            ) = (name.as_str(), &mut *field)
            {
                labels.values_mut().filter(|label| label.is_null()).for_each(|v| *v = "".into());
            }
            drop_nulls(field);
            !field.is_null()
        }),
        _ => {}
    }
}

/// Whether a pod with this UID has yet to go through the API server. It has none, or one that was made up from
/// its name, and no real one has a slash.
pub fn is_unapplied(uid: &str) -> bool {
    uid.is_empty() || uid.contains('/')
}

fn text_at(object: &Value, pointer: &str) -> Text {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default().into()
}
