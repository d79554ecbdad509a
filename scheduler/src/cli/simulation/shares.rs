//! Turns the GPUs of a scenario into devices that pods can share, as a DRA driver would publish them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use model::{
    Capacities, Change, ClaimSource, ClaimSpec, Device, DeviceCapacity, DeviceChange, DeviceClaim,
    DeviceClass, DeviceId, DeviceRequest, DeviceSlice, PodClaim, Reach, Resources, Text, Uid,
};

use super::trace::GPU;

/// The name of the driver and of the DeviceClass.
const NAME: &str = "gpu.nvidia.com";
const CAPACITY: &str = "part";
const MOST_GPUS: u64 = 128;

/// Replaces GPU resources by devices and claims. `parts` has the thousandths of a GPU that some pods want.
pub fn apply(changes: &mut Vec<Change>, parts: &BTreeMap<Uid, u64>) -> Result<()> {
    let mut added =
        vec![Change::Device(NAME.into(), DeviceChange::Class(Some(DeviceClass::default())))];
    for change in changes.iter_mut() {
        match change {
            Change::Device(..) => {
                anyhow::bail!("--gpu-shares is for files without devices of their own")
            }
            Change::Node(node) => {
                let gpus = take_gpus(&mut node.allocatable);
                ensure!(gpus <= MOST_GPUS, "--gpu-shares takes nodes with up to {MOST_GPUS} GPUs");
                added.push(Change::Device(
                    node.name.clone(),
                    DeviceChange::Slice(Some(slice(&node.name, gpus))),
                ));
            }
            Change::Pod(pod) if pod.shape.requests.get(GPU) > 0 => {
                ensure!(
                    pod.node.is_none(),
                    "--gpu-shares is for files in which no pod has its GPUs already"
                );
                let count = take_gpus(&mut Arc::make_mut(&mut pod.shape).requests) as usize;
                let capacity = parts
                    .get(&pod.uid)
                    .map(|&part| (CAPACITY.into(), part.into()))
                    .into_iter()
                    .collect();
                let request = DeviceRequest {
                    name: "gpu".into(),
                    class: NAME.into(),
                    count: Some(count),
                    capacity,
                    ..DeviceRequest::default()
                };
                let spec =
                    Arc::new(ClaimSpec { requests: vec![vec![request]], ..ClaimSpec::default() });
                let (key, controller) =
                    (Text::from(format!("{}/{}", pod.namespace, pod.uid.0)), Some(pod.uid.clone()));
                let own = PodClaim {
                    name: "gpu".into(),
                    key: Some(key.clone()),
                    source: ClaimSource::Template("gpu".into()),
                };
                Arc::make_mut(pod.devices.get_or_insert_default()).claims = [own].into();
                added.push(Change::Device(
                    key,
                    DeviceChange::Claim(Some(DeviceClaim {
                        spec,
                        controller,
                        ..DeviceClaim::default()
                    })),
                ));
            }
            _ => {}
        }
    }
    changes.splice(..0, added);
    Ok(())
}

fn take_gpus(amounts: &mut Resources) -> u64 {
    let gpus = amounts.get(GPU);
    *amounts = amounts.minus(&[(GPU, gpus)].into_iter().collect());
    gpus
}

fn slice(node: &Text, gpus: u64) -> DeviceSlice {
    let capacity =
        DeviceCapacity { name: CAPACITY.into(), value: 1000, ..DeviceCapacity::default() };
    let devices = (0..gpus).map(|at| Device {
        id: DeviceId { driver: NAME.into(), pool: node.clone(), name: format!("gpu-{at}").into() },
        reach: Reach::Node(node.clone()),
        capacity: Capacities(vec![capacity.clone()]),
        is_shareable: true,
        ..Device::default()
    });
    let (pool, node, devices) = (node.clone(), Some(node.clone()), devices.map(Arc::new).collect());
    DeviceSlice {
        driver: NAME.into(),
        pool,
        node,
        slice_count: 1,
        devices,
        ..DeviceSlice::default()
    }
}
