//! The domains that a gang can keep to: nodes with one value of a label, at several levels.

use std::cmp::Reverse;
use std::sync::Arc;

use model::{Multiset, NodeId, Text};

use crate::job::{self, Job, Part};
use crate::rules::inter_pod::topology::{DomainId, Topology};
use crate::state::snapshot::Snapshot;
use crate::state::transaction::{Checkpoint, Transaction};

/// The domains of which a topology group must use just one.
pub struct Required {
    /// `None` if the group may span the whole cluster.
    pub topology: Option<Arc<Topology>>,
    /// The domain that the group's placed members are in.
    pub home: Option<DomainId>,
}

impl Required {
    pub fn new(snapshot: &Snapshot<'_>, job: &Job<'_>, member: &Part<'_>) -> Self {
        let key = member.candidate.topology.and_then(|topology| topology.required.clone());
        let topology = key.map(|key| snapshot.domains([key]));
        // Members can be in several domains after a node's label has changed. The domain with the most members wins.
        let homes =
            Vec::from_iter(anchors(job, member).filter_map(|node| topology.as_ref()?.domain(node)));
        let homes = Multiset::from_iter(&homes);
        Self {
            home: homes
                .iter()
                .rev()
                .max_by_key(|(_, members)| **members)
                .map(|(&domain, _)| domain),
            topology,
        }
    }

    pub fn allows(&self, node: NodeId) -> bool {
        self.topology.as_ref().is_none_or(|topology| {
            topology.domain(node).is_some_and(|domain| self.home.is_none_or(|home| home == domain))
        })
    }

    /// Groups the allowed ones of some nodes by domain. The nodes must be in order, and stay so.
    pub fn split(&self, nodes: &[NodeId]) -> Vec<Vec<NodeId>> {
        match &self.topology {
            Some(topology) => topology
                .split(&Vec::from_iter(nodes.iter().copied().filter(|&node| self.allows(node)))),
            None => vec![nodes.to_vec()],
        }
    }
}

/// Whether the pods assumed since a checkpoint keep to the required domains.
pub fn are_kept(transaction: &Transaction<'_>, job: &Job<'_>, checkpoint: Checkpoint) -> bool {
    job::topology_groups(&job.parts).iter().all(|group| {
        let members = transaction
            .assumed(checkpoint)
            .filter(|(member, _)| member.topology == group[0].candidate.topology);
        let nodes = crate::collections::sorted(members.map(|(_, node)| node));
        nodes.is_empty()
            || Required::new(transaction.snapshot, job, &group[0]).split(&nodes) == [nodes]
    })
}

/// The topologies within one domain of which a group would like to stay, beyond the required one. The finest is first.
pub fn preferred(snapshot: &Snapshot<'_>, group: &[Part<'_>]) -> Vec<Arc<Topology>> {
    let Some(topology) = group[0].candidate.topology else {
        // The first member of a group with pod affinity picks the domain for all, so that domain must hold all.
        let terms = group.iter().flat_map(|part| &part.key.shape.affinity);
        return terms.take(1).map(|term| snapshot.domains([term.topology_key.clone()])).collect();
    };
    let within = |key: &Text| snapshot.domains(topology.required.iter().chain([key]).cloned());
    let mut levels: Vec<_> = topology.preferred.iter().map(within).collect();
    // A configured level is no finer than the job asks for, if it asks.
    let finest = levels.iter().map(|level| level.size()).max().filter(|&size| size > 0);
    let configured = snapshot.policy.gangs.topology_levels.iter().map(within);
    levels.extend(configured.filter(|level| finest.is_none_or(|finest| level.size() < finest)));
    levels.sort_by_key(|level| Reverse(level.size()));
    levels
}

/// The nodes in the same domain as `node`, at the finest level that a member requires or prefers.
pub fn finest_around(snapshot: &Snapshot<'_>, member: &Part<'_>, node: NodeId) -> Vec<NodeId> {
    let key = member.candidate.topology.and_then(|topology| topology.required.clone());
    let finest =
        preferred(snapshot, &[*member]).into_iter().next().unwrap_or_else(|| snapshot.domains(key));
    finest.domain(node).map(|domain| finest.nodes(domain).to_vec()).unwrap_or_default()
}

/// Groups some nodes into the domains of a level that hold all the placed members of a topology group.
pub fn around(
    level: &Topology,
    job: &Job<'_>,
    member: &Part<'_>,
    nodes: &[NodeId],
) -> Vec<Vec<NodeId>> {
    let mut domains = level.split(nodes);
    domains.retain(|nodes| {
        anchors(job, member).all(|anchor| level.domain(anchor) == level.domain(nodes[0]))
    });
    domains
}

pub fn anchors(job: &Job<'_>, member: &Part<'_>) -> impl Iterator<Item = NodeId> {
    let own =
        job.anchors.iter().filter(|(topology, _)| Some(*topology) == member.candidate.topology);
    own.map(|&(_, node)| node)
}
