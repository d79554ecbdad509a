//! What each kubelet has shown that it can admit. A node is *proven* for a pod once it has admitted
//! one that requests the same extended resources. None of this changes where a pod fits, so it makes no deltas.

use model::{Resources, Shape, Text};

use crate::{Cache, NodeState};

/// How long an admission is taken as a sign that the next pod will be admitted too, in seconds.
const LATELY: i64 = 600;

impl NodeState {
    /// Whether this node's kubelet has admitted no pod like `shape` since the node joined, rebooted or had trouble.
    pub fn is_unproven(&self, shape: &Shape) -> bool {
        self.lacks_admission(shape, i64::MIN)
    }

    /// Whether this node is unproven for `shape`, or its last such admission is old. A device can fail while its node
    /// is busy for days.
    pub fn needs_probe(&self, shape: &Shape, now: i64) -> bool {
        self.lacks_admission(shape, now.saturating_sub(LATELY))
    }

    /// Whether some resource of `shape` has had no admission here since the second `since`. Always false for a node
    /// without a Lease: it has no kubelet whose admission could be waited for.
    fn lacks_admission(&self, shape: &Shape, since: i64) -> bool {
        self.has_lease
            && tested_by(shape)
                .any(|name| self.admissions.get(name).is_none_or(|&last| last < since))
    }
}

impl Cache {
    pub fn note_admission(&mut self, node: &str, shape: &Shape, second: i64) {
        let Some(id) = self.node_id(node) else { return };
        for name in tested_by(shape) {
            let last = self.nodes.states[id].admissions.entry(name.into()).or_insert(second);
            *last = second.max(*last);
        }
    }

    pub fn forget_admissions(&mut self, node: &str) {
        if let Some(id) = self.node_id(node) {
            self.nodes.states[id].admissions.clear();
        }
    }

    /// Records whether a node has a Lease. It is kept by name, as a Lease can be seen before its node and outlast it.
    pub(crate) fn put_lease(&mut self, node: Text, exists: bool) {
        if let Some(id) = self.node_id(&node) {
            self.nodes.states[id].has_lease = exists;
        }
        _ = if exists { self.leases.insert(node) } else { self.leases.remove(&node) };
    }
}

/// The resources that a pod's admission tests: `pods` for the kubelet itself, and one for each device plugin.
fn tested_by(shape: &Shape) -> impl Iterator<Item = &str> {
    let names = shape.requests.iter().map(|(name, _)| name.as_str());
    names.filter(|name| Resources::is_extended(name)).chain(["pods"])
}
