//! Attach limits: a CSI driver attaches only so many distinct volumes to a node.

use std::collections::BTreeSet;

use cache::Storage;
use model::{Cause, ClaimState, Mount, Text, VolumeChoice};

use super::Assumed;

/// A driver, and a volume's id or, while it has none, its claim.
type Slot<'a> = (&'a Text, &'a Text);

/// Whether a node has the slots for one more pod's mounts.
pub fn check(
    assumed: &Assumed<'_>,
    mounts: &[Mount],
    choices: &[VolumeChoice],
    node: &Text,
) -> Result<(), Cause> {
    missing_driver(assumed, mounts, choices, node)
        .map_or(Ok(()), |driver| Err(Cause::MissingDriver(driver.clone())))?;
    let of_round = assumed.on_nodes.get(node).map_or(0, |on| on.mounts.len() + on.unshared.len());
    if is_far_from_limits(assumed.storage, node, of_round + mounts.len()) {
        return Ok(());
    }
    exceeded(assumed, mounts, choices, node, false)
        .map_or(Ok(()), |driver| Err(Cause::AttachLimit(driver.clone())))
}

/// Whether a node still has the drivers and the attach slots for a pod that already counts on it.
pub fn are_kept(storage: &Storage, mounts: &[Mount], node: &Text) -> bool {
    if missing_driver(&Assumed::new(storage), mounts, &[], node).is_some() {
        return false;
    }
    if is_far_from_limits(storage, node, mounts.len()) {
        return true;
    }
    // A volume that other pods there have as well takes no slot on this pod's account.
    let own = mounts.iter().filter(|mount| storage.mounters(node, mount) <= 1);
    exceeded(&Assumed::new(storage), &own.cloned().collect::<Vec<_>>(), &[], node, true).is_none()
}

/// A driver of some mounts that must be installed on a node, and is not.
fn missing_driver<'a>(
    assumed: &'a Assumed<'_>,
    mounts: &'a [Mount],
    choices: &'a [VolumeChoice],
    node: &Text,
) -> Option<&'a Text> {
    let Storage { drivers, limits, .. } = assumed.storage;
    let is_missing = |name: &Text| {
        drivers.get(name).is_some_and(|driver| driver.must_be_installed)
            && limits.get(node).is_none_or(|installed| !installed.contains_key(name))
    };
    drivers.keys().find(|name| is_missing(name))?;
    mounts
        .iter()
        .filter_map(|mount| Some(slot(assumed, mount, choices)?.0))
        .find(|name| is_missing(name))
}

/// A quick test that `more` volumes cannot exceed any attach limit of a node. It spares most nodes the exact count.
fn is_far_from_limits(storage: &Storage, node: &Text, more: usize) -> bool {
    let at_most = || storage.mounted(node).len() + storage.attached(node).len() + more;
    storage.limits.get(node).is_none_or(|limits| limits.values().all(|&limit| at_most() <= limit))
}

/// The driver whose limit some mounts would exceed.
fn exceeded<'a>(
    assumed: &'a Assumed<'_>,
    mounts: &'a [Mount],
    choices: &'a [VolumeChoice],
    node: &Text,
    are_counted: bool,
) -> Option<&'a Text> {
    let storage = assumed.storage;
    let limits = storage.limits.get(node)?;
    let on_node = assumed.on_nodes.get(node);
    let of_round = on_node.into_iter().flat_map(|on| &on.mounts).copied();
    let others = storage.mounted(node).filter(|mount| !(are_counted && mounts.contains(mount)));
    let held: BTreeSet<Slot<'_>> =
        others.chain(of_round).filter_map(|mount| slot(assumed, mount, &[])).collect();
    let new: BTreeSet<Slot<'_>> =
        mounts.iter().filter_map(|mount| slot(assumed, mount, choices)).collect();
    // A volume that is still being detached takes its slot, even from a pod that wants it back.
    let attached: BTreeSet<Slot<'_>> =
        storage.attached(node).filter_map(|name| of_volume(assumed, name)).collect();
    new.difference(&held).map(|&(driver, _)| driver).find(|&driver| {
        let slots = held.union(&attached).chain(new.difference(&held));
        let unshared = on_node.into_iter().flat_map(|on| &on.unshared);
        let drivers = slots.map(|slot| slot.0).chain(unshared);
        limits
            .get(driver)
            .is_some_and(|&limit| drivers.filter(|&other| other == driver).count() > limit)
    })
}

pub fn slot<'a>(
    assumed: &'a Assumed<'_>,
    mount: &'a Mount,
    choices: &'a [VolumeChoice],
) -> Option<Slot<'a>> {
    let key = match mount {
        Mount::Inline(handle) => return Some((&handle.driver, &handle.id)),
        Mount::Claim { key, .. } => key,
    };
    let claim = assumed.storage.claims.get(key)?;
    let volume = match &claim.state {
        ClaimState::Bound(name) | ClaimState::Binding(name) | ClaimState::Deleting(Some(name)) => {
            Some(name)
        }
        _ => match choices.iter().find(|choice| choice.claim == *key) {
            Some(choice) => choice.volume.as_ref(),
            None => assumed.claim(key).and_then(|(_, volume)| volume.as_ref()),
        },
    };
    match volume.filter(|&name| assumed.storage.volumes.contains_key(name)) {
        Some(name) => of_volume(assumed, name),
        None => Some((assumed.storage.classes.get(&claim.wants.class)?.provisioner.as_ref()?, key)),
    }
}

fn of_volume<'a>(assumed: &'a Assumed<'_>, name: &Text) -> Option<Slot<'a>> {
    let handle = assumed.storage.volumes.get(name)?.handle.as_ref()?;
    Some((&handle.driver, &handle.id))
}
