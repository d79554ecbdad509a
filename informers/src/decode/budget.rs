//! PodDisruptionBudgets.

use model::{Change, Selector, Text};
use serde::Deserialize;
use serde_json::Value;

use super::selector::LabelSelector;
use super::{Kind, Metadata, Presence};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Budget {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    unhealthy_pod_eviction_policy: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    disruptions_allowed: u32,
    current_healthy: u32,
    desired_healthy: u32,
}

impl Kind for Budget {
    const GROUP: &str = "policy";
    const KIND: &str = "PodDisruptionBudget";
    const PLURAL: &str = "poddisruptionbudgets";
    const PRESENCE: Presence = Presence::Optional;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn key(metadata: &Metadata) -> Text {
        metadata.path()
    }

    fn change(self) -> Change {
        let Self { metadata, spec, status } = self;
        // As for the Eviction API, a status for an older spec allows nothing.
        let is_current = status.observed_generation >= metadata.generation;
        let budget = model::DisruptionBudget {
            namespace: metadata.namespace(),
            name: metadata.name.clone(),
            exempts_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
                || (1..=status.current_healthy).contains(&status.desired_healthy),
            pods: spec.selector.map(Into::into),
            allowed: if is_current { status.disruptions_allowed } else { 0 },
            healthy: status.current_healthy,
        };
        Change::Budget(metadata.path(), Some(budget))
    }

    fn gone(key: Text) -> Change {
        Change::Budget(key, None)
    }

    /// An unreadable budget may cover any pod of its namespace, so it allows no disruption there.
    fn unreadable(metadata: &Metadata, _: &Value, _: &str) -> Change {
        let (namespace, pods) = (metadata.namespace(), Some(Selector::default()));
        Change::Budget(
            metadata.path(),
            Some(model::DisruptionBudget {
                namespace,
                name: metadata.name.clone(),
                pods,
                ..Default::default()
            }),
        )
    }

    fn listed(is_listed: bool) -> Option<Change> {
        Some(Change::BudgetsUnknown(!is_listed))
    }
}
