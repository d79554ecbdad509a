//! What must happen to a pod's unbound claims before it is bound, read off the watched objects.
//!
//! weir makes one write for each claim: it names the claim on the chosen volume, or the node on the
//! claim. The volume controller or the provisioner does the rest. Each write carries the version
//! that it was decided on, so it cannot take a volume that someone else took meanwhile.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

use cache::{Cache, Storage};
use model::{Claim, ClaimState, Reason, Text, Uid, VolumeChoice, VolumeTrouble};
use serde_json::json;

use super::call::{Verb, Write};
use super::{Bind, Binder};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

/// The binds that wait for their volumes, by the names of the pod, node, claims and volumes that could end
/// the wait. Objects of different kinds may share a name, which only costs a needless check.
#[derive(Default)]
pub struct Provisioning {
    names: HashMap<Uid, Vec<Text>>,
    waiting: BTreeSet<(Text, Uid)>,
}

impl Provisioning {
    pub fn contains(&self, uid: &Uid) -> bool {
        self.names.contains_key(uid)
    }

    pub fn waiting_for<'a>(&'a self, name: &'a Text) -> impl Iterator<Item = &'a Uid> {
        let entries = self.waiting.range((name.clone(), Uid::default())..);
        entries.map_while(move |(other, uid)| (other == name).then_some(uid))
    }

    pub fn remove(&mut self, uid: &Uid) {
        for name in self.names.remove(uid).into_iter().flatten() {
            self.waiting.remove(&(name, uid.clone()));
        }
    }

    fn insert(&mut self, storage: &Storage, uid: &Uid, bind: &Bind) {
        self.remove(uid);
        let mut names = Vec::from_iter(bind.pod.claim_keys().chain([&bind.node, &uid.0]).cloned());
        for choice in &bind.volumes {
            names.extend([&choice.claim].into_iter().chain(&choice.volume).cloned());
            if let Some(Claim { state: ClaimState::Bound(volume), .. }) =
                storage.claims.get(&choice.claim)
            {
                names.push(volume.clone());
            }
        }
        self.waiting.extend(names.iter().map(|name| (name.clone(), uid.clone())));
        self.names.insert(uid.clone(), names);
    }
}

#[derive(Debug, PartialEq)]
pub enum Progress {
    /// Every claim is bound.
    Done,
    /// Some claim is not ready. These writes have yet to show in the watches; with none, other controllers must act.
    Pending(Vec<Write>),
    /// A chosen volume or device is no longer available.
    Void,
    /// The driver of a device has reported this condition.
    Failed(Text),
}

pub fn progress(storage: &Storage, choices: &[VolumeChoice], node: &Text) -> Progress {
    let (mut writes, mut is_done) = (Vec::new(), true);
    for choice in choices {
        let Some(claim) = storage.claims.get(&choice.claim) else { return Progress::Void };
        match &claim.state {
            ClaimState::Bound(volume) if storage.volumes.contains_key(volume) => continue,
            // The volume's own watch may be a moment behind.
            ClaimState::Bound(_) | ClaimState::Binding(_) => {}
            ClaimState::Unbound => match write(storage, choice, claim, node) {
                Some(write) => writes.extend(write),
                None => return Progress::Void,
            },
            ClaimState::Lost | ClaimState::Deleting(_) | ClaimState::Unreadable => {
                return Progress::Void;
            }
        }
        is_done = false;
    }
    if is_done { Progress::Done } else { Progress::Pending(writes) }
}

/// The write that a choice still needs, if any. `None` if it has become impossible.
fn write(
    storage: &Storage,
    choice: &VolumeChoice,
    claim: &Claim,
    node: &Text,
) -> Option<Option<Write>> {
    let (namespace, name) = choice.claim.split_once('/')?;
    let Some(volume_name) = &choice.volume else {
        if let Some(selected) = &claim.selected_node {
            return (selected == node).then_some(None);
        }
        let metadata = json!({"resourceVersion": claim.resource_version, "annotations": {SELECTED_NODE: node}});
        let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}");
        return Some(Some(Write {
            path,
            verb: Verb::Patch,
            body: json!({"metadata": metadata}),
            device_claim: None,
        }));
    };

    let volume = storage.volumes.get(volume_name).filter(|volume| !volume.is_deleting)?;
    let mut metadata = json!({"resourceVersion": volume.resource_version});
    match &volume.claim {
        Some(_) if !volume.is_meant_for(&choice.claim, claim) => return None,
        Some((_, Some(_))) => return Some(None),
        // A user has reserved the volume for the claim by name alone, so the write only adds the UID.
        Some((_, None)) => {}
        // The annotation lets the controller undo the choice if the claim goes elsewhere.
        None => metadata["annotations"] = json!({BOUND_BY_CONTROLLER: "yes"}),
    }
    let claim_ref = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": claim.uid.0,
    });
    let body = json!({"metadata": metadata, "spec": {"claimRef": claim_ref}});
    Some(Some(Write {
        path: format!("/api/v1/persistentvolumes/{volume_name}"),
        verb: Verb::Patch,
        body,
        device_claim: None,
    }))
}

impl Binder {
    /// Ends the wait of a bind that is provisioning, or files it under what it still waits for.
    pub(super) fn check_volumes(&mut self, cache: &mut Cache, uid: &Uid, now: Instant) {
        let Some(bind @ Bind { node, asked: Some((sent, _)), .. }) = self.binds.get(uid) else {
            return;
        };
        let has_node = cache.node_state(node).is_some_and(|state| state.node.is_some());
        match bind.progress(cache) {
            Progress::Done => self.resume(uid),
            Progress::Failed(condition) => {
                self.fail(cache, uid, Reason::DevicesFailed(Some(condition)), now)
            }
            // A write for the same version as before is one that the watch has not shown yet.
            Progress::Pending(writes) if writes.iter().any(|write| !sent.contains(write)) => {
                if writes.iter().all(|write| write.verb != Verb::Patch) {
                    self.resume(uid);
                } else {
                    self.fail(
                        cache,
                        uid,
                        Reason::ProvisioningFailed(VolumeTrouble::TurnedDown),
                        now,
                    );
                }
            }
            Progress::Pending(_) if has_node => {
                self.provisioning.insert(cache.storage(), uid, bind)
            }
            Progress::Pending(_) | Progress::Void => self.give_up(cache, uid),
        }
    }

    /// Gives up a bind whose volumes or devices have taken too long.
    pub(super) fn time_out(&mut self, cache: &mut Cache, uid: &Uid, now: Instant) {
        let has_volumes =
            |bind: &Bind| progress(cache.storage(), &bind.volumes, &bind.node) == Progress::Done;
        let reason = match self
            .binds
            .get(uid)
            .is_some_and(|bind| has_volumes(bind) && !bind.devices.is_empty())
        {
            true => Reason::DevicesFailed(None),
            false => Reason::ProvisioningFailed(VolumeTrouble::TooSlow),
        };
        self.fail(cache, uid, reason, now);
    }

    pub(super) fn fail(&mut self, cache: &mut Cache, uid: &Uid, reason: Reason, now: Instant) {
        if let Some(bind) = self.binds.get_mut(uid) {
            bind.failure = Some(reason);
        }
        self.back_off(cache, uid, now);
    }
}
