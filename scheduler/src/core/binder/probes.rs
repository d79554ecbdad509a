//! Probe pods. A node that has not lately admitted a similar pod gets one *probe pod* first. The other binds to the
//! node wait for the kubelet's answer, and keep their room meanwhile. If the answer is a rejection, the node's back-off
//! fails their last check, and they are planned again.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use cache::Cache;
use model::{Change, Text, Uid};

use super::{Binder, State};
use crate::core::time::Time;

/// The longest that a bind waits for probe pods, and that one probe pod holds binds up.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// How often a waiting bind is checked again. Most kubelets answer sooner, so only a longer wait gets a condition.
const RECHECK: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Probes {
    by_node: HashMap<Text, Probe>,
    /// The node of each probe pod.
    nodes: HashMap<Uid, Text>,
    /// The pods that have waited long enough for a probe pod to get a condition.
    stalled: Vec<Uid>,
}

struct Probe {
    pod: Uid,
    sent: Instant,
    waiting: BTreeSet<Uid>,
}

impl Probes {
    pub fn count(&self) -> usize {
        self.nodes.len()
    }
}

impl Binder {
    /// The pods whose wait for a probe pod has become worth a condition since the last call.
    pub fn take_stalled(&mut self) -> Vec<Uid> {
        std::mem::take(&mut self.probes.stalled)
    }

    /// Whether a ready bind must wait for a probe pod, in which case it leaves the queue. The first bind to an unproven
    /// node becomes the probe.
    pub(super) fn awaits_probe(&mut self, cache: &Cache, uid: &Uid, now: Time) -> bool {
        let Some(bind) = self.binds.get_mut(uid) else { return false };
        let state = cache.node_state(&bind.node);
        if !state.is_some_and(|state| state.needs_probe(&bind.pod.shape, now.second)) {
            return false;
        }
        let (Probes { by_node, nodes, stalled }, now) = (&mut self.probes, now.instant);
        let probe = by_node.entry(bind.node.clone()).or_insert_with(|| {
            nodes.insert(uid.clone(), bind.node.clone());
            Probe { pod: uid.clone(), sent: now, waiting: BTreeSet::new() }
        });
        let since = *bind.awaits_probe_since.get_or_insert(now);
        let end = since.min(probe.sent) + PATIENCE;
        if probe.pod == *uid || bind.starts_gang || bind.doubt.is_some() || end <= now {
            return false;
        }
        probe.waiting.insert(uid.clone());
        let is_long = since + RECHECK <= now;
        stalled.extend(is_long.then(|| uid.clone()));
        self.enter(uid, State::AwaitingProbe { recheck: end.min(now + RECHECK), is_long });
        true
    }

    /// Ends the probe that a change answers, or makes moot.
    pub(super) fn observe_probes(&mut self, change: &Change) {
        let answered = match change {
            Change::Pod(pod) if !pod.admitted => None,
            Change::NodeGone(node) => self.probes.by_node.get(node).map(|probe| probe.pod.clone()),
            _ => change.pod().cloned(),
        };
        answered.iter().for_each(|uid| self.end_probe(uid));
    }

    /// Queues the binds that waited for a pod, if it was a probe.
    pub(super) fn end_probe(&mut self, uid: &Uid) {
        let probe =
            self.probes.nodes.remove(uid).and_then(|node| self.probes.by_node.remove(&node));
        for uid in probe.iter().flat_map(|probe| &probe.waiting) {
            if self
                .binds
                .get(uid)
                .is_some_and(|bind| matches!(bind.state, State::AwaitingProbe { .. }))
            {
                self.resume(uid);
            }
        }
    }
}
