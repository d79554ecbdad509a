//! Resource claims: what they ask for, and what they get.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{
    BindingConditions, DeviceId, DeviceSelector, Node, NodeTerm, Resources, Share, Text,
    Toleration, Uid,
};

/// A claim that a pod needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodClaim {
    pub name: Text,
    /// The claim's `namespace/name`. `None` until it has been made from the template.
    pub key: Option<Text>,
    pub source: ClaimSource,
}

/// Who makes a claim. Unless a user does, the claim must belong to its pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ClaimSource {
    #[default]
    User,
    /// The claim controller, from the template with this name.
    Template(Text),
    /// The scheduler, on a node where devices serve the pod's extended resources.
    Scheduler,
}

/// What one container requests of an extended resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExtendedRequest {
    pub container: Text,
    pub resource: Text,
    pub count: u64,
    /// The name of the matching request in the scheduler's claim. An init container may reuse another container's.
    pub request: Text,
}

/// A pod's resource claims, and its extended resources that devices may serve.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodDevices {
    /// The pod's claims, without duplicates. The scheduler's claim comes last, and the cache adds it to an unbound pod.
    pub claims: Box<[PodClaim]>,
    /// The containers' requests for extended resources. Empty once the pod is bound.
    pub extended: Box<[ExtendedRequest]>,
    /// The key of the scheduler's claim, if the pod's status names one.
    pub claim_in_status: Option<Text>,
    /// What the cache has added to the pod's requests for its devices.
    pub added: Resources,
    /// The part of the requests that counts against quotas and takes no room. A share of a device is charged for its
    /// largest fraction of any capacity, which can be more than it takes away from other pods.
    pub overcharge: Resources,
}

/// A ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceClaim {
    pub resource_version: Text,
    pub controller: Option<Uid>,
    pub is_deleting: bool,
    pub finalizers: Vec<Text>,
    pub spec: Arc<ClaimSpec>,
    /// What weir cannot read of the spec, which is then empty.
    pub unsupported: Option<Text>,
    pub allocation: Option<Arc<Allocation>>,
    /// The entries of `reservedFor`: each consumer's UID, with the whole entry as JSON.
    pub consumers: Vec<(Uid, Text)>,
    /// The conditions of its devices that are true, as their drivers report them.
    pub conditions: Vec<(DeviceId, Text)>,
}

impl DeviceClaim {
    /// The finalizer that has the claim controller deallocate a claim when its last consumer has ended.
    pub const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
    pub const MOST_CONSUMERS: usize = 256;

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|one| one == Self::FINALIZER)
    }

    /// Does what the claim controller does when a pod has gone.
    pub fn release(&mut self, pod: &Uid) {
        if self.is_reserved_for(pod) {
            self.consumers.retain(|(uid, _)| uid != pod);
            if self.consumers.is_empty() && self.has_finalizer() {
                self.allocation = None;
            }
        }
    }

    pub fn is_reserved_for(&self, pod: &Uid) -> bool {
        self.consumers.iter().any(|(uid, _)| uid == pod)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimSpec {
    /// Each request as a list of its alternatives, the preferred first. An `exactly` request has one.
    pub requests: Vec<Vec<DeviceRequest>>,
    pub constraints: Vec<DeviceConstraint>,
    pub config: Vec<DeviceConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceRequest {
    /// `request`, or `request/alternative`.
    pub name: Text,
    pub class: Text,
    pub selectors: Vec<DeviceSelector>,
    /// How many devices are requested. `None` for all that match.
    pub count: Option<usize>,
    pub is_admin: bool,
    pub tolerations: Vec<Toleration>,
    /// The tolerations as the claim's JSON has them, to be copied into the allocation result.
    pub written_tolerations: Text,
    /// The least that a device or its share must have, in thousandths.
    pub capacity: BTreeMap<Text, u128>,
    /// In a claim that the scheduler makes: the extended resource that this request stands for.
    pub resource: Option<Text>,
}

impl DeviceRequest {
    /// Whether a constraint or a config that lists these request names applies to this request.
    pub fn is_among(&self, names: &[Text]) -> bool {
        names.is_empty() || names.iter().any(|name| *name == self.name || name == self.parent())
    }

    /// The request's name without the `/alternative` suffix.
    pub fn parent(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(parent, _)| parent)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceConstraint {
    pub requests: Vec<Text>,
    pub attribute: Text,
    /// Whether the devices must all differ in the attribute (`distinctAttribute`) rather than agree (`matchAttribute`).
    pub is_distinct: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceConfig {
    pub requests: Vec<Text>,
    /// JSON that only the driver reads.
    pub opaque: Text,
}

impl ClaimSpec {
    pub fn alternatives(&self) -> impl Iterator<Item = &DeviceRequest> {
        self.requests.iter().flatten()
    }

    pub fn request(&self, name: &str) -> Option<&DeviceRequest> {
        self.alternatives().find(|one| one.name == name)
    }

    pub fn has_alternatives(&self) -> bool {
        self.requests.iter().any(|all| all.len() > 1)
    }

    /// Whether the claim asks only for numbers of devices, so that any devices of its classes will do.
    pub fn is_flexible(&self) -> bool {
        let count = |all: &Vec<DeviceRequest>| match &all[..] {
            [one] if one.selectors.is_empty() && one.capacity.is_empty() && !one.is_admin => {
                one.count.filter(|&count| count <= Allocation::MOST_DEVICES)
            }
            _ => None,
        };
        let devices: Option<usize> = self.requests.iter().map(count).sum();
        self.constraints.is_empty() && devices.is_some_and(|all| all <= Allocation::MOST_DEVICES)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    pub devices: Vec<Allocated>,
    /// The nodes that can use the devices: one term must match. `None` for any node.
    pub nodes: Option<Arc<[NodeTerm]>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocated {
    pub request: Text,
    pub device: DeviceId,
    pub is_admin: bool,
    /// `None` for the whole device.
    pub share: Option<Share>,
    pub conditions: BindingConditions,
}

impl Allocation {
    /// The most devices that the API server allows in one allocation.
    pub const MOST_DEVICES: usize = 32;

    /// The devices that this allocation keeps from other claims. Admin access keeps none.
    pub fn held(&self) -> impl Iterator<Item = &Allocated> {
        self.devices.iter().filter(|one| !one.is_admin)
    }

    pub fn reaches(&self, node: &Node) -> bool {
        self.nodes.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }
}

/// The allocation of one claim in a placement: newly chosen, or the one that the claim has already.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceChoice {
    pub claim: Text,
    pub allocation: Arc<Allocation>,
}
