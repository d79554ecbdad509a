//! Claims, volumes and what the storage drivers say about nodes.

use serde::Deserialize;

use crate::{Labels, Selector, Text, Uid};

/// A volume of a pod that bears on where the pod may go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Mount {
    /// A PersistentVolumeClaim, by `namespace/name`. An ephemeral one must belong to the pod that is its `owner`.
    Claim { key: Text, owner: Option<Uid> },
    /// An inline cloud disk, which counts towards its driver's attach limit.
    Inline(Handle),
}

/// A volume as its CSI driver knows it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Handle {
    pub driver: Text,
    pub id: Text,
}

/// An inline disk that two pods on one node can share only if both just read it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Disk {
    pub id: Text,
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadOnlyMany,
    ReadWriteMany,
    ReadWriteOncePod,
}

/// What a claim wants of a volume, or what a volume offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Traits {
    pub class: Text,
    pub attributes_class: Text,
    pub bytes: u64,
    pub access_modes: Vec<AccessMode>,
    pub is_block: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub uid: Uid,
    pub resource_version: Text,
    pub wants: Traits,
    pub selector: Selector,
    pub state: ClaimState,
    /// The node that a scheduler has asked the provisioner to make the volume for.
    pub selected_node: Option<Text>,
    pub controller: Option<Uid>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ClaimState {
    #[default]
    Unbound,
    /// The claim names this volume, and the volume controller has not finished binding the two.
    Binding(Text),
    Bound(Text),
    Lost,
    /// The claim is being deleted. The value is its volume, if it has one.
    Deleting(Option<Text>),
    Unreadable,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub resource_version: Text,
    pub labels: Labels,
    pub offers: Traits,
    /// The volume's node affinity: one selector must match. `None` for any node.
    pub nodes: Option<Vec<Selector>>,
    /// The volume's `claimRef`: the claim's key, and its UID if that is given.
    pub claim: Option<(Text, Option<Uid>)>,
    pub is_available: bool,
    pub is_deleting: bool,
    pub handle: Option<Handle>,
}

impl Volume {
    pub fn is_meant_for(&self, key: &Text, claim: &Claim) -> bool {
        let is_this = |uid: &Option<Uid>| uid.as_ref().is_none_or(|uid| *uid == claim.uid);
        self.claim.as_ref().is_some_and(|(other, uid)| other == key && is_this(uid))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StorageClass {
    /// The driver that provisions volumes. `None` if the class provisions none.
    pub provisioner: Option<Text>,
    pub waits_for_consumer: bool,
    /// The class's `allowedTopologies`: one selector must match. `None` for any node.
    pub nodes: Option<Vec<Selector>>,
}

/// The largest volume of a class that can still be made for some nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub class: Text,
    pub nodes: Selector,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub node: Text,
    pub volume: Text,
}

/// How an unbound claim is to get its volume on the pod's node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeChoice {
    pub claim: Text,
    /// An existing volume, or `None` to have one provisioned.
    pub volume: Option<Text>,
}

/// A CSIDriver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Driver {
    pub publishes_capacity: bool,
    /// Whether the driver's volumes may be used only on nodes whose CSINode lists it.
    pub must_be_installed: bool,
}
