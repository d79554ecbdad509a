//! What one round of planning decided. Times are seconds since the Unix epoch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{
    DeviceChoice, GroupKey, HoldRecord, JobRef, Notice, Pod, PodSetId, Reason, Resources, Text,
    Uid, VolumeChoice,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The placements, ordered so that each is valid once those before it are made.
    pub placements: Vec<Placement>,
    /// Why the remaining pods of a set wait, for the sets that the round was asked to explain.
    pub reasons: BTreeMap<PodSetId, Reason>,
    /// Reasons that override their set's for single pods, because room is reserved for those pods.
    pub pod_reasons: BTreeMap<Uid, Reason>,
    /// All preemptions under way. Each may count on the victims of the others.
    pub preemptions: Vec<Preemption>,
    /// All holds in force.
    pub holds: Vec<Hold>,
    /// What the next round needs to know of the holds.
    pub hold_records: BTreeMap<Text, HoldRecord>,
    /// The placed pods that start on held room, each with the job that holds it.
    pub backfilled: BTreeMap<Uid, Text>,
    /// Groups that may go on to create their pods.
    pub admitted: Vec<GroupKey>,
    /// The round ran out of budget before some jobs had their turn.
    pub is_unfinished: bool,
    pub work: Work,
}

impl Plan {
    pub fn reason(&self, set: PodSetId, pod: &Uid) -> Option<&Reason> {
        self.pod_reasons.get(pod).or_else(|| self.reasons.get(&set))
    }

    /// The pods to evict, each with its node.
    pub fn victims(&self) -> impl Iterator<Item = &(Arc<Pod>, Text)> {
        self.preemptions.iter().flat_map(|preemption| &preemption.victims)
    }

    /// The pods that wait for victims to leave, each with the node that it will get.
    pub fn nominees(&self) -> impl Iterator<Item = &(Arc<Pod>, Text)> {
        self.preemptions.iter().flat_map(|preemption| &preemption.nominees)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub pod: Arc<Pod>,
    pub node: Text,
    pub volumes: Vec<VolumeChoice>,
    /// The devices for each of the pod's resource claims.
    pub devices: Vec<DeviceChoice>,
    /// Whether the min-cost flow sent the pod to this node's pool. Otherwise the node was found for this pod alone.
    pub follows_flow: bool,
}

/// Room that is reserved for a waiting job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub job: JobRef,
    pub nodes: Vec<Text>,
    /// What the job will take on each held node. A node can appear several times.
    pub room: Vec<(Text, Resources)>,
    /// Whether the hold is for pods that do not exist yet, rather than for a job that was passed over.
    pub is_for_pods_to_come: bool,
    pub expected_start: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub job: JobRef,
    /// The queue whose guarantee is taken back. `None` if priority alone decides.
    pub guaranteeing_queue: Option<Text>,
    /// The job's pods, each with the node that it will get.
    pub nominees: Vec<(Arc<Pod>, Text)>,
    /// The pods to evict, each with its node. Empty if the pods in the way are terminating already.
    pub victims: Vec<(Arc<Pod>, Text)>,
    /// The victims that only give back room which was held for the job.
    pub borrowers: BTreeSet<Uid>,
    /// The victims that are moved.
    pub moves: BTreeMap<Uid, Relocation>,
    /// The Jobs that fail for good when all the victims of the plan are evicted.
    pub failing_jobs: BTreeSet<Uid>,
}

/// Where the replacement of a moved pod is to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub node: Text,
    /// The path of the moved pod's queue.
    pub queue: Text,
}

impl Preemption {
    /// Each victim, with why it is evicted.
    pub fn notices(&self) -> impl Iterator<Item = (&Arc<Pod>, Notice)> {
        self.victims.iter().map(|(pod, node)| {
            let (by, node) = (self.job.clone(), node.clone());
            let notice = match self.moves.get(&pod.uid) {
                Some(target) => Notice::Moved { by, node, to: target.node.clone() },
                None if self.borrowers.contains(&pod.uid) => Notice::HoldDue { by, node },
                None => Notice::Preempted {
                    by,
                    guaranteeing_queue: self.guaranteeing_queue.clone(),
                    fails_job: pod.controller().is_some_and(|job| self.failing_jobs.contains(job)),
                    node,
                },
            };
            (pod, notice)
        })
    }
}

/// How much work a round took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub steps: u64,
    /// How many jobs the round looked at one by one.
    pub jobs: usize,
    /// Whether the round's budget cut the work short.
    pub is_cut: bool,
    pub solves: u64,
    /// The arcs of the largest network.
    pub arcs: usize,
}
