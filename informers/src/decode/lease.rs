//! The Leases that kubelets keep, each under its node's name. Only whether one exists matters.

use model::{Change, Text};
use serde::Deserialize;

use super::{Kind, Metadata, Presence};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NodeLease {
    metadata: Metadata,
}

impl NodeLease {
    /// The field selector that leaves out all other Leases.
    pub const FIELDS: &str = "metadata.namespace=kube-node-lease";
}

impl Kind for NodeLease {
    const GROUP: &str = "coordination.k8s.io";
    const KIND: &str = "Lease";
    const PLURAL: &str = "leases";
    const PRESENCE: Presence = Presence::Optional;
    const HAS_UPDATES: bool = false;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn change(self) -> Change {
        Change::NodeLease(self.metadata.name, true)
    }

    fn gone(name: Text) -> Change {
        Change::NodeLease(name, false)
    }
}
