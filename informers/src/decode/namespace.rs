//! Namespaces, whose labels a pod's affinity can select on.

use model::{Change, Text};
use serde::Deserialize;

use super::{Kind, Metadata};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Namespace {
    metadata: Metadata,
}

impl Namespace {
    pub fn named(name: Text) -> Self {
        Self { metadata: Metadata { name, ..Metadata::default() } }
    }
}

impl Kind for Namespace {
    const KIND: &str = "Namespace";
    const PLURAL: &str = "namespaces";

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(mut self) -> Change {
        // The API server adds this label; a hand-written object may lack it.
        let name = self.metadata.name.clone();
        self.metadata.labels.insert("kubernetes.io/metadata.name".into(), name.clone());
        Change::Namespace(name, self.metadata.labels())
    }

    fn gone(name: Text) -> Change {
        Change::NamespaceGone(name)
    }
}
