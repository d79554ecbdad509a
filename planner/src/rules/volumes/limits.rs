//! Attach limits: a CSI driver attaches only so many distinct volumes to a node.

use std::collections::BTreeSet;

use model::{Cause, ClaimState, Mount, Storage, Text, VolumeChoice};

use super::Books;

/// A driver, and a volume's id or, while it has none, its claim.
type Slot<'a> = (&'a Text, &'a Text);

/// Whether a node has the slots for one more pod's mounts.
pub fn check(
    books: &Books<'_>,
    mounts: &[Mount],
    choices: &[VolumeChoice],
    node: &Text,
) -> Result<(), Cause> {
    let of_round = books.mounted.get(node).map_or(0, BTreeSet::len);
    if is_far_from_limits(books.storage, node, of_round + mounts.len()) {
        return Ok(());
    }
    exceeded(books, mounts, choices, node, false)
        .map_or(Ok(()), |driver| Err(Cause::AttachLimit(driver.clone())))
}

/// The same, for a pod that already counts on the node.
pub fn are_kept(storage: &Storage, mounts: &[Mount], node: &Text) -> bool {
    if is_far_from_limits(storage, node, mounts.len()) {
        return true;
    }
    // A volume that other pods there have as well takes no slot on this pod's account.
    let own = mounts.iter().filter(|mount| storage.mounters(node, mount) <= 1);
    exceeded(&Books::new(storage), &own.cloned().collect::<Vec<_>>(), &[], node, true).is_none()
}

/// Spares most nodes the exact count.
fn is_far_from_limits(storage: &Storage, node: &Text, more: usize) -> bool {
    let at_most = || storage.mounted(node).len() + storage.attached(node).len() + more;
    storage.limits.get(node).is_none_or(|limits| limits.values().all(|&limit| at_most() <= limit))
}

/// The driver whose limit some mounts would exceed.
fn exceeded<'a>(
    books: &'a Books<'_>,
    mounts: &'a [Mount],
    choices: &'a [VolumeChoice],
    node: &Text,
    are_counted: bool,
) -> Option<&'a Text> {
    let storage = books.storage;
    let limits = storage.limits.get(node)?;
    let of_round = books.mounted.get(node).into_iter().flatten().copied();
    let others = storage.mounted(node).filter(|mount| !(are_counted && mounts.contains(mount)));
    let held: BTreeSet<Slot<'_>> =
        others.chain(of_round).filter_map(|mount| slot(books, mount, &[])).collect();
    let new: BTreeSet<Slot<'_>> =
        mounts.iter().filter_map(|mount| slot(books, mount, choices)).collect();
    // A volume that is still being detached takes its slot, even from a pod that wants it back.
    let attached: BTreeSet<Slot<'_>> =
        storage.attached(node).filter_map(|name| of_volume(books, name)).collect();
    new.difference(&held).map(|&(driver, _)| driver).find(|&driver| {
        let slots = held.union(&attached).chain(new.difference(&held));
        limits
            .get(driver)
            .is_some_and(|&limit| slots.filter(|slot| slot.0 == driver).count() > limit)
    })
}

fn slot<'a>(
    books: &'a Books<'_>,
    mount: &'a Mount,
    choices: &'a [VolumeChoice],
) -> Option<Slot<'a>> {
    let key = match mount {
        Mount::Inline(handle) => return Some((&handle.driver, &handle.id)),
        Mount::Claim { key, .. } => key,
    };
    let claim = books.storage.claims.get(key)?;
    let volume = match &claim.state {
        ClaimState::Bound(name) | ClaimState::Binding(name) | ClaimState::Deleting(Some(name)) => {
            Some(name)
        }
        _ => match choices.iter().find(|choice| choice.claim == *key) {
            Some(choice) => choice.volume.as_ref(),
            None => books.promised.get(key).and_then(|(_, volume)| volume.as_ref()),
        },
    };
    match volume.filter(|&name| books.storage.volumes.contains_key(name)) {
        Some(name) => of_volume(books, name),
        None => Some((books.storage.classes.get(&claim.wants.class)?.provisioner.as_ref()?, key)),
    }
}

fn of_volume<'a>(books: &'a Books<'_>, name: &Text) -> Option<Slot<'a>> {
    let handle = books.storage.volumes.get(name)?.handle.as_ref()?;
    Some((&handle.driver, &handle.id))
}
