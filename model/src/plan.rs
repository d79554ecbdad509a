//! What one round of planning decided. Times are seconds since the Unix epoch.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Class, GangKey, GroupKey, HoldRecord, Pod, Reason, Text, Uid, VolumeChoice};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// In an order in which each is valid after those before it.
    pub placements: Vec<Placement>,
    /// Why the remaining pods of each class wait.
    pub waiting: BTreeMap<Class, Reason>,
    /// Single pods with a reason of their own, because room is kept for them.
    pub singled_out: BTreeMap<Uid, Reason>,
    /// Each may count on the victims of the others.
    pub preemptions: Vec<Preemption>,
    pub holds: Vec<Hold>,
    /// What the next round needs to know of the holds.
    pub hold_records: BTreeMap<Text, HoldRecord>,
    /// Groups that may go on to create their pods.
    pub admitted: Vec<GroupKey>,
    /// When time alone could change the plan.
    pub wake: Option<i64>,
    /// The round ran out of budget before some classes had their turn. Those have no reason.
    pub is_unfinished: bool,
    /// Past how many jobs the next round takes up the search for victims, once it has spent its
    /// effort on the head of the line in vain.
    pub searched: usize,
    pub work: Work,
}

impl Plan {
    pub fn reason(&self, class: &Class, pod: &Uid) -> Option<&Reason> {
        self.singled_out.get(pod).or_else(|| self.waiting.get(class))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub pod: Arc<Pod>,
    pub node: Text,
    pub volumes: Vec<VolumeChoice>,
}

/// What starts as one: a gang's minimum, or a single pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Job {
    Gang(GangKey),
    Pod(Arc<Pod>),
}

impl Job {
    /// Its name in the stored memory.
    pub fn id(&self) -> Text {
        match self {
            Self::Gang(key) => key.id(),
            Self::Pod(pod) => pod.uid.0.clone(),
        }
    }

    /// `gang` or `pod`, the namespace, and the name.
    pub fn title(&self) -> (&'static str, &Text, &Text) {
        match self {
            Self::Gang(key) => ("gang", &key.group.namespace, &key.group.name),
            Self::Pod(pod) => ("pod", &pod.namespace, &pod.name),
        }
    }
}

/// Room that is kept for a job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub job: Job,
    pub nodes: Vec<Text>,
    /// It is for pods that do not exist yet, and not for a job that was passed over.
    pub is_for_pods_to_come: bool,
    pub expected_start: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub job: Job,
    /// The queue whose guarantee is taken back. `None` if priority alone decides.
    pub guarantor: Option<Text>,
    /// The job's pods, each with the node that it will get.
    pub nominees: Vec<(Arc<Pod>, Text)>,
    /// Each with its node. None if the pods in the way are leaving already.
    pub victims: Vec<(Arc<Pod>, Text)>,
}

/// What a plan took to make.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub steps: u64,
    /// It would have taken more, but for its budget.
    pub is_cut: bool,
    pub solves: u64,
    /// The arcs of the largest network.
    pub arcs: usize,
    /// Placements that followed a flow, as against those of the greedy finish.
    pub steered: usize,
}
