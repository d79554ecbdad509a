//! Devices that are only counted while a round lasts.
//!
//! Most claims take any devices of a class, and on most nodes those are all alike. The counts in the node's room
//! then decide, and the devices get their names when the round ends.

use std::sync::Arc;

use cache::PoolDevice;
use model::{ClaimSpec, DeviceClass, DeviceRequest, NodeId, Reach, Resources};

use super::{Checkpoint, Transaction};
use crate::rules::devices::{Pick, own_spec};
use crate::state::class::Class;
use crate::timeline::{ALWAYS, Stages};

impl<'a> Transaction<'a> {
    /// Whether a pod that has the room on a node is sure to find its devices there.
    pub(super) fn is_counted(&self, class: &Class<'_>, node: NodeId, stages: &Stages) -> bool {
        class.is_flexible
            && *stages == ALWAYS
            && self
                .has_like_devices
                .get(node)
                .is_some_and(|known| *known.get_or_init(|| self.has_like_devices(node)))
            && !self.grants.has_named_on(node)
    }

    /// Whether counts alone are exact on a node: each device counts just as much as a waiting pod requests for it, and
    /// as many are idle as the node's room says.
    fn has_like_devices(&self, id: NodeId) -> bool {
        let (devices, state) = (self.snapshot.cache.devices(), self.snapshot.state(id));
        let Some(node) = state.node.as_ref().filter(|_| self.snapshot.supposition.gone.is_empty())
        else {
            return false;
        };
        let mut kinds = Vec::<(&PoolDevice, u64)>::new();
        for device in
            devices.inventory.devices(node).filter(|device| !device.kind.classes.is_empty())
        {
            let is_plain = matches!(device.reach, Reach::Node(_))
                && !(device.is_shareable || device.is_unsupported)
                && device.counters.is_empty()
                && devices.inventory.taints(device).next().is_none();
            if !is_plain {
                return false;
            }
            let idle = u64::from(devices.claims.holders(&device.id).is_empty());
            match kinds.iter_mut().find(|(other, _)| Arc::ptr_eq(&other.kind, &device.kind)) {
                Some((_, count)) => *count += idle,
                None => kinds.push((device, idle)),
            }
        }
        kinds.iter().all(|(PoolDevice { kind, .. }, idle)| {
            let mut alike = devices
                .inventory
                .kinds()
                .filter(|other| kind.classes.iter().any(|class| other.is_of(class)));
            let mut counted = kind
                .whole
                .iter()
                .filter(|(name, _)| DeviceClass::is_resource(name) || node.backed.contains(name));
            alike.all(|other| {
                other.capacity.is_none()
                    && kind.whole.iter().all(|(name, own)| other.whole.get(name) >= own)
            }) && counted.all(|(name, each)| state.free(name) <= each * idle)
        })
    }

    /// Picks the devices for the claims on a node that were only counted. It reads nothing that a later operation
    /// changes, so every call picks the same.
    pub(super) fn name_counted(
        &self,
        id: NodeId,
        mut take: impl FnMut(Checkpoint, &[Pick<'a, '_>]),
    ) {
        let (devices, pods) = (self.snapshot.cache.devices(), self.grants.counted_on(id));
        let Some(node) = self.snapshot.node(id).filter(|_| !pods.is_empty()) else { return };
        let idle = devices
            .inventory
            .devices(node)
            .filter(|one| devices.claims.holders(&one.id).is_empty());
        let mut idle = Vec::from_iter(idle);
        if devices.claims.wanted().next().is_some()
            || idle.iter().any(|one| !one.conditions.ready.is_empty())
        {
            idle.sort_by_cached_key(|device| self.dearness(device));
        }
        let specs = |&(checkpoint, class): &(Checkpoint, &Class<'a>)| {
            class
                .devices
                .iter()
                .filter_map(|need| own_spec(need, node))
                .map(move |spec| (checkpoint, spec))
        };
        let specs = Vec::from_iter(pods.iter().flat_map(specs));
        let mut picks = Vec::new();
        for (checkpoint, spec) in &specs {
            picks.clear();
            for request in spec.alternatives() {
                let own = idle.extract_if(.., |device| device.kind.is_of(&request.class));
                let own = own.take(request.count.unwrap_or(0));
                picks.extend(own.map(|device| Pick {
                    claim: 0,
                    request,
                    rank: 0,
                    device,
                    share: None,
                }));
            }
            take(*checkpoint, &picks);
        }
    }

    /// What the requests for extended resources in a claim count under their classes.
    pub(super) fn class_counts(&self, spec: &ClaimSpec) -> Resources {
        let inventory = &self.snapshot.cache.devices().inventory;
        let plain = |all: &Vec<DeviceRequest>| {
            all.iter().map(|one| DeviceRequest { resource: None, ..one.clone() }).collect()
        };
        let by_class = ClaimSpec {
            requests: spec.requests.iter().map(plain).collect(),
            ..ClaimSpec::default()
        };
        inventory.least(&by_class).minus(&inventory.least(spec))
    }
}
