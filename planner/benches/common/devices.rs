//! Devices and claims, all of one class. The planner's tests use them too.

#![allow(dead_code, reason = "each user takes a part")]

use std::sync::Arc;

use model::{
    Capacities, Change, ClaimSpec, Device, DeviceCapacity, DeviceChange, DeviceClaim, DeviceClass,
    DeviceId, DeviceRequest, DeviceSlice, Pod, PodClaim, PodDevices, Reach, Text,
};

pub const CLASS: &str = "gpu";
/// The capacity of a shareable device.
pub const WHOLE: u128 = 1000;

pub fn class(extended_resource: Option<Text>) -> Change {
    Change::Device(
        CLASS.into(),
        DeviceChange::Class(Some(DeviceClass { extended_resource, ..DeviceClass::default() })),
    )
}

pub fn slice(node: &Text, count: u64, is_shareable: bool) -> DeviceSlice {
    let devices = (0..count).map(|at| Device {
        id: DeviceId { driver: CLASS.into(), pool: node.clone(), name: at.to_string().into() },
        reach: Reach::Node(node.clone()),
        capacity: Capacities(vec![DeviceCapacity {
            name: "part".into(),
            value: WHOLE,
            ..DeviceCapacity::default()
        }]),
        is_shareable,
        ..Device::default()
    });
    let (pool, node, devices) = (node.clone(), Some(node.clone()), devices.map(Arc::new).collect());
    DeviceSlice {
        driver: CLASS.into(),
        pool,
        node,
        slice_count: 1,
        devices,
        ..DeviceSlice::default()
    }
}

pub fn published(slice: DeviceSlice) -> Change {
    Change::Device(slice.pool.clone(), DeviceChange::Slice(Some(slice)))
}

/// For so many devices, or for a part of each.
pub fn request(count: u64, part: Option<u128>) -> DeviceRequest {
    let capacity = part.map(|part| ("part".into(), part)).into_iter().collect();
    DeviceRequest {
        name: "gpu".into(),
        class: CLASS.into(),
        count: Some(count as usize),
        capacity,
        ..DeviceRequest::default()
    }
}

/// A claim under the name of a pod, and the pod with it.
pub fn claiming(pod: Pod, request: DeviceRequest) -> [Change; 2] {
    let spec = Arc::new(ClaimSpec { requests: vec![vec![request]], ..ClaimSpec::default() });
    let claim = Change::Device(
        pod.name.clone(),
        DeviceChange::Claim(Some(DeviceClaim { spec, ..DeviceClaim::default() })),
    );
    let claims = [PodClaim { key: Some(pod.name.clone()), ..PodClaim::default() }].into();
    [
        claim,
        Change::Pod(Pod {
            devices: Some(Arc::new(PodDevices { claims, ..PodDevices::default() })),
            ..pod
        }),
    ]
}
