//! What runs, waits and ends in a heat of the busy race.

use std::fmt;

use clap::ValueEnum;
use serde_json::{Value, json};
use weir_test::objects::{GPU, Object, REQUIRED_TOPOLOGY, object};

use super::claims;
use crate::gpu_cluster::{
    GPUS_PER_NODE, GPUS_PER_POD, JOB_SIZE, Member, NAMESPACES, RACK, gpu_node, gpu_pod,
    namespace_name, node_name,
};

const PODS_PER_NODE: usize = GPUS_PER_NODE / GPUS_PER_POD;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Kind {
    /// Single pods
    Singles,
    /// Gangs of 4, with holds off; all other kinds have them on
    Gangs,
    /// Gangs that must each run in one rack
    Racks,
    /// Gangs in queues that are guaranteed 3/4 of an equal share, and capped at 5/4
    Quotas,
    /// Gangs whose members run one to a host
    Hosts,
    /// Gangs whose members have an ephemeral volume each
    Volumes,
    /// Single pods, where all GPUs come from resource claims; timed from the deallocation to the first write
    Claims,
}

#[derive(Clone, Copy)]
pub struct Workload {
    pub kind: Kind,
    pub waiting: usize,
    pub ends: usize,
    nodes: usize,
    namespaces: usize,
}

impl Workload {
    pub fn new(kind: Kind, percent: usize) -> Self {
        Self {
            kind,
            waiting: 40 * percent,
            // Gangs that run one to a host can use all freed room only if it is on four nodes at a time.
            ends: (4 * percent).next_multiple_of(JOB_SIZE * PODS_PER_NODE),
            nodes: 10 * percent,
            // A small cluster has fewer namespaces, or no gang would fit between a share and its cap.
            namespaces: (NAMESPACES * percent / 100).clamp(2, NAMESPACES),
        }
    }

    pub fn namespaces(self) -> impl Iterator<Item = Object> {
        (0..self.namespaces).map(|index| object("v1", "Namespace", &namespace_name(index)))
    }

    pub fn nodes(self) -> impl Iterator<Item = Object> {
        (0..self.nodes).map(gpu_node)
    }

    /// Node after node, which is the order in which they end. They take the namespaces in turn, so
    /// no queue falls under its guarantee, and no kind has cause to evict.
    pub fn running(self) -> impl Iterator<Item = Object> {
        (0..self.nodes * PODS_PER_NODE).map(move |index| {
            let pod = gpu_pod(&format!("running-{index}"), index % self.namespaces, GPUS_PER_POD)
                .spec(json!({"nodeName": node_name(index / PODS_PER_NODE)}));
            if self.kind == Kind::Claims { claims::instead_of_resource(pod) } else { pod }
        })
    }

    pub fn backlog(self) -> impl Iterator<Item = Object> {
        (0..self.waiting).map(move |index| {
            let member = Member::new(index, self.namespaces, GPUS_PER_POD).with_own_memory();
            match self.kind {
                Kind::Singles => member.pod,
                Kind::Claims => claims::instead_of_resource(member.pod),
                Kind::Gangs | Kind::Quotas => member.in_gang().pod,
                Kind::Racks => member.in_gang().pod.annotation(REQUIRED_TOPOLOGY, RACK),
                Kind::Hosts => member.in_gang().one_to_a_host().pod,
                Kind::Volumes => member.in_gang().with_ephemeral_volume().pod,
            }
        })
    }

    /// A pod that is too large for any node, and unlike any other.
    pub fn misfit(self, index: usize) -> Object {
        gpu_pod(&format!("misfit-{index}"), index % self.namespaces, GPUS_PER_NODE + 1)
            .asks("memory", format!("{}Gi", index + 1))
    }

    pub fn must_have_holds(self) -> bool {
        !matches!(self.kind, Kind::Singles | Kind::Gangs | Kind::Claims)
    }

    /// The most GPUs that a namespace may use.
    pub fn cap(self) -> Option<usize> {
        (self.kind == Kind::Quotas).then(|| self.share() * 5 / 4)
    }

    pub fn config(self) -> Value {
        let holds = json!({"enabled": self.kind != Kind::Gangs, "after": "1s"});
        let queue = |index| {
            let (name, guarantee) = (namespace_name(index), self.share() * 3 / 4);
            Some(json!({"name": name, "guarantee": {GPU: guarantee}, "cap": {GPU: self.cap()?}}))
        };
        let queues: Vec<_> = (0..self.namespaces).filter_map(queue).collect();
        json!({"version": 1, "holds": holds, "queues": queues})
    }

    fn share(self) -> usize {
        self.nodes * GPUS_PER_NODE / self.namespaces
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} nodes, {} pods wait, {} end", self.nodes, self.waiting, self.ends)
    }
}
