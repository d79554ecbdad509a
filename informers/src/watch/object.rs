//! Lets kube's watcher carry weir's own decoded objects.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::decode::{Decoded, KindSpec};

tokio::task_local! {
    /// The decoder of the kind that a task watches. kube has no other way to pass it to `Deserialize`, short of a type
    /// for each kind, with which all of kube's watcher would be compiled 25 times.
    pub static DECODE: fn(&str) -> Decoded;
}

/// An object that is decoded already. Any JSON makes one, so an odd
/// object can neither fail its list nor lose its event.
#[derive(Clone, Debug)]
pub struct Object {
    meta: ObjectMeta,
    pub decoded: Decoded,
}

impl From<Decoded> for Object {
    fn from(decoded: Decoded) -> Self {
        let resource_version = Some(decoded.resource_version.to_string());
        Self { meta: ObjectMeta { resource_version, ..ObjectMeta::default() }, decoded }
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?.get();
        DECODE.try_with(|decode| decode(json).into()).map_err(D::Error::custom)
    }
}

impl kube::Resource for Object {
    /// The kind, and the API version.
    type DynamicType = (KindSpec, &'static str);
    type Scope = kube::core::DynamicResourceScope;

    fn kind((spec, _): &Self::DynamicType) -> Cow<'_, str> {
        spec.kind.into()
    }

    fn group((spec, _): &Self::DynamicType) -> Cow<'_, str> {
        spec.group.into()
    }

    fn version((_, version): &Self::DynamicType) -> Cow<'_, str> {
        (*version).into()
    }

    fn plural((spec, _): &Self::DynamicType) -> Cow<'_, str> {
        spec.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
