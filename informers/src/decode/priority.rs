//! PriorityClasses. A pod carries its own value, but a group may only name one.

use model::{Change, Text};
use serde::Deserialize;

use super::{Kind, Metadata, Presence};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PriorityClass {
    #[serde(default)]
    metadata: Metadata,
    pub value: i32,
    pub global_default: Option<bool>,
    pub preemption_policy: Option<Text>,
}

impl Kind for PriorityClass {
    const GROUP: &str = "scheduling.k8s.io";
    const KIND: &str = "PriorityClass";
    const PLURAL: &str = "priorityclasses";
    const PRESENCE: Presence = Presence::Optional;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        Change::PriorityClass(self.metadata.name, Some(self.value))
    }

    fn gone(name: Text) -> Change {
        Change::PriorityClass(name, None)
    }
}
