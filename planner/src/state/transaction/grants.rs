//! The record of the devices that a transaction has given out.

use std::sync::Arc;

use cache::DeviceNeed;
use index_vec::IndexVec;
use model::{Allocation, DeviceId, NodeId, Resources, Share, Text};
use rustc_hash::FxHashMap;

use super::Checkpoint;
use crate::state::class::Class;
use crate::timeline::Stages;

/// The devices of one assumed pod.
#[derive(Default)]
pub struct Grant {
    /// The allocations, in the order of the pod's claims. `None` if any devices will do, so that they are only counted
    /// until the round ends.
    pub allocations: Option<Vec<Arc<Allocation>>>,
    /// What the devices are charged beyond the pod's requests, which have only the least that its claims could take.
    pub surplus: Resources,
}

/// One use of a device.
pub struct Taker<'a> {
    pub checkpoint: Checkpoint,
    pub stages: Stages,
    /// The claim, if several pods may name it.
    pub claim: Option<&'a Text>,
    pub share: Option<Share>,
}

#[derive(Default)]
pub struct Grants<'a> {
    /// Every grant with the checkpoint of its pod, in the order of the undo log.
    all: Vec<(Checkpoint, Grant)>,
    takers: FxHashMap<DeviceId, Vec<Taker<'a>>>,
    shared: FxHashMap<&'a Text, Vec<Arc<Allocation>>>,
    /// The grants on each node. The vector ends at the highest node that has had one.
    nodes: IndexVec<NodeId, OnNode<'a>>,
}

#[derive(Default)]
struct OnNode<'a> {
    /// The pods whose devices are only counted. They were all assumed before any pod here whose devices are named.
    counted: Vec<(Checkpoint, &'a Class<'a>)>,
    named: usize,
}

impl<'a> Grants<'a> {
    pub fn record(
        &mut self,
        checkpoint: Checkpoint,
        (class, node): (&'a Class<'a>, NodeId),
        stages: Stages,
        grant: Grant,
    ) {
        self.nodes.resize_with(self.nodes.len().max(node.index() + 1), OnNode::default);
        let on = &mut self.nodes[node];
        match grant.allocations {
            Some(_) => on.named += 1,
            None => on.counted.push((checkpoint, class)),
        }
        for (claim, allocation) in
            class.devices.iter().map(key_of).zip(grant.allocations.iter().flatten())
        {
            claim
                .into_iter()
                .for_each(|key| self.shared.entry(key).or_default().push(allocation.clone()));
            for one in allocation.held() {
                let taker =
                    Taker { checkpoint, stages: stages.clone(), claim, share: one.share.clone() };
                self.takers.entry(one.device.clone()).or_default().push(taker);
            }
        }
        self.all.push((checkpoint, grant));
    }

    /// Removes the grant made at `checkpoint`, if there is one. Grants must be erased in the reverse order of their
    /// making.
    pub fn erase(
        &mut self,
        checkpoint: Checkpoint,
        class: &Class<'a>,
        node: NodeId,
    ) -> Option<Grant> {
        let (_, grant) = self.all.pop_if(|last| last.0 == checkpoint)?;
        let on = &mut self.nodes[node];
        match grant.allocations {
            Some(_) => on.named -= 1,
            None => _ = on.counted.pop(),
        }
        for (claim, allocation) in
            class.devices.iter().map(key_of).zip(grant.allocations.iter().flatten())
        {
            claim.and_then(|key| self.shared.get_mut(key)?.pop());
            allocation
                .held()
                .for_each(|one| _ = self.takers.get_mut(&one.device).and_then(Vec::pop));
        }
        Some(grant)
    }

    /// The allocations whose devices are named already, each with the checkpoint of its pod.
    pub fn named(&self) -> impl Iterator<Item = (Checkpoint, &Vec<Arc<Allocation>>)> {
        self.all
            .iter()
            .filter_map(|(checkpoint, grant)| Some((*checkpoint, grant.allocations.as_ref()?)))
    }

    pub fn nodes_with_counted(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.indices().filter(|&node| !self.nodes[node].counted.is_empty())
    }

    pub fn counted_on(&self, node: NodeId) -> &[(Checkpoint, &'a Class<'a>)] {
        self.nodes.get(node).map_or(&[], |on| &on.counted)
    }

    pub fn has_named_on(&self, node: NodeId) -> bool {
        self.nodes.get(node).is_some_and(|on| on.named > 0)
    }

    pub fn takers(&self, device: &DeviceId) -> &[Taker<'a>] {
        self.takers.get(device).map_or(&[], Vec::as_slice)
    }

    /// What an earlier pod has got for a claim.
    pub fn allocation(&self, claim: &Text) -> Option<&Arc<Allocation>> {
        self.shared.get(claim)?.last()
    }
}

pub fn key_of(need: &DeviceNeed) -> Option<&Text> {
    if let DeviceNeed::Named(key) = need { Some(key) } else { None }
}
