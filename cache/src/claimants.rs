//! Claimants: waiting pods with a claim on one node, whose room there weir leaves to them.
//!
//! Another scheduler's pod has such a claim if it is nominated for the node or can run nowhere else. Of weir's own
//! pods, only those of a DaemonSet do. A claim binds the pods whose priority is no higher, as in kube-scheduler.

use std::sync::Arc;

use model::{NodeId, Pod, Text, Uid};

use crate::nodes::Claimant;
use crate::{Cache, Delta, NodeState};

impl NodeState {
    /// The waiting pods whose claim on this node is in force.
    pub fn claimants(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.claimants.values().filter(|one| one.is_due && !one.has_lapsed).map(|one| &one.pod)
    }

    fn could_take(&self, pod: &Pod) -> bool {
        let staying = || self.pods().filter(|other| other.node.is_some() && !other.is_leaving());
        pod.shape.requests.iter().all(|(name, amount)| {
            let used = staying()
                .fold(amount, |sum, other| sum.saturating_add(other.shape.requests.get(name)));
            used <= self.allocatable(name)
        })
    }
}

impl Cache {
    /// Whether any node has a claimant, or waits for its DaemonSets.
    pub fn has_claims(&self) -> bool {
        !self.claimed.is_empty() || !self.awaiting_daemons.is_empty()
    }

    /// A pod whose claim is in force, with its node.
    pub fn claimant(&self, uid: &Uid) -> Option<(&Arc<Pod>, &NodeState)> {
        let state = &self.nodes.states[*self.claimed.get(uid)?];
        Some((state.claimants().find(|pod| pod.uid == *uid)?, state))
    }

    pub fn lapse_claim(&mut self, uid: &Uid) {
        let Some(&node) = self.claimed.get(uid) else { return };
        self.nodes.states[node]
            .claimants
            .entry(uid.clone())
            .and_modify(|one| one.has_lapsed = true);
        self.deltas.push(Delta::ClaimsChanged(node));
    }

    /// Whether any DaemonSet has a pod on a node.
    pub fn has_daemons(&self) -> bool {
        self.daemons > 0
    }

    /// Whether a node is kept for the pods that DaemonSets are about to make for it.
    pub fn awaits_daemons(&self, node: &str) -> bool {
        self.awaiting_daemons.contains(node)
    }

    pub fn set_awaits_daemons(&mut self, node: &Text, awaits: bool) {
        let is_news = if awaits {
            self.awaiting_daemons.insert(node.clone())
        } else {
            self.awaiting_daemons.remove(node)
        };
        self.deltas.extend(self.node_id(node).filter(|_| is_news).map(Delta::ClaimsChanged));
    }

    /// Updates a pod's claim on a node. `pod` is `None` if the pod no longer waits.
    pub(crate) fn put_claimant(&mut self, uid: &Uid, pod: Option<&Arc<Pod>>) {
        let may_claim = |pod: &&Arc<Pod>| {
            pod.shape.obstacle.is_none() && (pod.scheduler.is_none() || pod.belongs_to_node())
        };
        let new = pod
            .filter(may_claim)
            .and_then(|pod| Some((pod, pod.nominated.as_ref().or(pod.only_node.as_ref())?)));
        let new = new.map(|(pod, node)| (pod.clone(), self.nodes.enter(node)));
        let old = self
            .claimed
            .remove(uid)
            .and_then(|node| Some((self.nodes.states[node].claimants.remove(uid)?, node)));
        let mut is_same = false;
        if let Some((pod, node)) = new {
            let same =
                old.as_ref().filter(|(old, at)| *at == node && old.pod.nominated == pod.nominated);
            let (is_due, has_lapsed) =
                same.map_or((false, false), |(old, _)| (old.is_due, old.has_lapsed));
            is_same = same.is_some();
            self.nodes.states[node]
                .claimants
                .insert(uid.clone(), Claimant { pod, is_due, has_lapsed });
            self.claimed.insert(uid.clone(), node);
            self.review_claims(node, false);
        }
        if let Some((old, node)) = old.filter(|_| !is_same) {
            self.deltas
                .extend((old.is_due && !old.has_lapsed).then_some(Delta::ClaimsChanged(node)));
            self.nodes.tidy(node);
        }
    }

    /// Works out anew which claimants of a node are due. `renews` also revives the claims that have lapsed: it is set
    /// when the node itself has changed, since the node may have been what kept their pods away.
    pub(crate) fn review_claims(&mut self, node: NodeId, renews: bool) {
        let state = &mut self.nodes.states[node];
        let due = Vec::from_iter(
            state
                .claimants
                .values()
                .map(|one| one.pod.nominated.is_some() || state.could_take(&one.pod)),
        );
        for (one, is_due) in state
            .claimants
            .values_mut()
            .zip(due)
            .filter(|(one, is_due)| renews || one.is_due != *is_due)
        {
            (one.is_due, one.has_lapsed) = (is_due, false);
            self.deltas.push(if is_due {
                Delta::Claimed(one.pod.uid.clone())
            } else {
                Delta::ClaimsChanged(node)
            });
        }
    }
}
