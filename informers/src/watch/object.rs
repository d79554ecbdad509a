//! Lets kube's watcher carry weir's own decoded objects.

use std::borrow::Cow;
use std::marker::PhantomData;

use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::decode::{self, Decoded, Kind};

/// An object that is decoded already. Any JSON makes one, so an odd
/// object can neither fail its list nor lose its event.
pub struct Object<K> {
    meta: ObjectMeta,
    pub decoded: Decoded,
    kind: PhantomData<fn() -> K>,
}

impl<'de, K: Kind> Deserialize<'de> for Object<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let decoded = decode::decode::<K>(<&RawValue>::deserialize(deserializer)?.get());
        let resource_version = Some(decoded.resource_version.to_string());
        let meta = ObjectMeta { resource_version, ..ObjectMeta::default() };
        Ok(Self { meta, decoded, kind: PhantomData })
    }
}

impl<K> Clone for Object<K> {
    fn clone(&self) -> Self {
        Self { meta: self.meta.clone(), decoded: self.decoded.clone(), kind: PhantomData }
    }
}

impl<K> std::fmt::Debug for Object<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.decoded.fmt(f)
    }
}

impl<K: Kind> kube::Resource for Object<K> {
    /// The API version.
    type DynamicType = &'static str;
    type Scope = kube::core::DynamicResourceScope;

    fn kind<'a>(_: &'a &'static str) -> Cow<'a, str> {
        K::KIND.into()
    }

    fn group<'a>(_: &'a &'static str) -> Cow<'a, str> {
        K::GROUP.into()
    }

    fn version<'a>(version: &'a &'static str) -> Cow<'a, str> {
        (*version).into()
    }

    fn plural<'a>(_: &'a &'static str) -> Cow<'a, str> {
        K::PLURAL.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
