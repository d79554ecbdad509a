//! Gangs: pods that start together, however they were declared.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::{Obstacle, Resources, Text, Uid};

/// What the pods of a gang have in common. The kinds of PodGroup come last, from `Coscheduling` on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GroupKind {
    /// A label's value, with no object behind it.
    #[default]
    Label,
    /// A controller of a kind that weir does not read.
    Controller,
    Job,
    ReplicaSet,
    Coscheduling,
    Volcano,
    /// The PodGroup of `scheduling.k8s.io`.
    Upstream,
    Workload,
}

impl GroupKind {
    /// In the stored memory, and in the order of the kinds.
    const NAMES: [(Self, &str); 8] = [
        (Self::Label, "label"),
        (Self::Controller, "controller"),
        (Self::Job, "job"),
        (Self::ReplicaSet, "replicaset"),
        (Self::Coscheduling, "coscheduling"),
        (Self::Volcano, "volcano"),
        (Self::Upstream, "podgroup"),
        (Self::Workload, "workload"),
    ];

    pub fn of_controller(api_version: &str, kind: &str) -> Self {
        match (api_version, kind) {
            ("batch/v1", "Job") => Self::Job,
            ("apps/v1", "ReplicaSet") => Self::ReplicaSet,
            _ => Self::Controller,
        }
    }

    pub fn is_controller(self) -> bool {
        matches!(self, Self::Controller | Self::Job | Self::ReplicaSet)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKey {
    pub kind: GroupKind,
    pub namespace: Text,
    pub name: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangKey {
    pub group: GroupKey,
    /// Tells apart the gangs under one name: a controller's UID, or a Workload's group and replica.
    pub instance: Text,
}

/// An object that says how large a gang is: a PodGroup, a Workload, or a pod's controller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub uid: Uid,
    pub generation: i64,
    pub created: i64,
    /// Where the API server has it. Empty if it came from a file.
    pub path: Text,
    /// A PodGroup's minimum, or how many pods a controller runs at once.
    pub size: u32,
    /// The minimum of each role. Of a Workload, that of each pod group.
    pub roles: BTreeMap<Text, u32>,
    /// What all its pods need, also those that do not exist yet.
    pub resources: Resources,
    pub queue: Option<Text>,
    pub priority_class: Text,
    pub priority: Option<i32>,
    pub never_preempts: bool,
    /// It overrides what the members say.
    pub topology: TopologyConstraint,
    /// How many seconds it may stay under its minimum.
    pub timeout: Option<i64>,
    pub is_evicted_whole: bool,
    /// A label says that it is weir's even before it has pods.
    pub is_opted_in: bool,
    pub phase: Text,
    /// Of a Job: its succeeded pods, which may have been deleted since.
    pub succeeded: u32,
    /// Of a Job: its indexes that have failed for good, and how many pods it must complete.
    pub failed_indexes: u32,
    pub completions: Option<u32>,
    /// Of a controller: what its own annotations ask for its pods.
    pub declaration: Option<Box<Declaration>>,
    /// Of a Job: how many seconds it may run, and when it began to.
    pub deadline: Option<(i64, Option<i64>)>,
    pub retries: Retries,
    /// Of a suspended Job whose pods will be weir's: the name that they call it by.
    pub suspended_for: Option<Text>,
    /// Of a Job: the kind and the name of its own controller.
    pub controller: Option<(Text, Text)>,
    pub obstacle: Option<Obstacle>,
}

/// A gang that is declared on a controller, and not on its pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    /// `None` if it only asks for a topology.
    pub minimum: Option<Minimum>,
    pub topology: TopologyConstraint,
}

/// How many more evictions a Job survives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Retries {
    #[default]
    Unlimited,
    InAll(u32),
    OfEachPod(u32),
}

/// What a pod says about its gang.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Membership {
    pub gang: GangKey,
    pub minimum: Minimum,
    pub role: Text,
    pub topology: TopologyConstraint,
    /// The pod only asks for a topology, which makes a gang of its controller's pods.
    pub is_implied: bool,
    /// What else the pod declares. That counts if its upstream group turns out to be no gang.
    pub otherwise: Option<Arc<Membership>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Minimum {
    Count(u32),
    /// The size of its group.
    #[default]
    All,
    /// Of that size.
    Percent(u8),
    /// That of one pod group in a Workload.
    Of(Text),
}

/// The members that say the same here stay within one value of these node labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopologyConstraint {
    pub required: Option<Text>,
    pub preferred: Vec<Text>,
    /// Kueue's pod sets each have a domain of their own.
    pub set: Text,
}

impl TopologyConstraint {
    pub fn is_none(&self) -> bool {
        self.required.is_none() && self.preferred.is_empty()
    }
}

/// Written on a member with its bind: one more of the pods that are bound with it. These links form
/// a ring, so a start that was cut short always leaves one that points to an unbound pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartLink {
    /// 1 for the start of a gang, and more for each mending.
    pub attempt: u32,
    pub next: Uid,
}

impl StartLink {
    pub const ANNOTATION: &str = "weir/started-with";

    pub fn parse(text: &str) -> Option<Self> {
        let (next, attempt) = text.rsplit_once('@')?;
        Some(Self { attempt: attempt.parse().ok()?, next: Uid(next.into()) })
    }
}

impl fmt::Display for StartLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.next.0, self.attempt)
    }
}

impl GroupKey {
    /// That of the gang with an [id](GangKey::id).
    pub fn of_id(id: &str) -> Option<Self> {
        let mut parts = id.split('/');
        let (kind, namespace, name) = (parts.next()?, parts.next()?.into(), parts.next()?.into());
        Some(Self { kind: GroupKind::NAMES.iter().find(|one| one.1 == kind)?.0, namespace, name })
    }
}

impl GangKey {
    pub fn of(group: GroupKey) -> Self {
        Self { group, instance: Text::default() }
    }

    /// Its name in the stored memory.
    pub fn id(&self) -> Text {
        let GroupKey { kind, namespace, name } = &self.group;
        let (_, kind) = GroupKind::NAMES[*kind as usize];
        format!("{kind}/{namespace}/{name}/{}", self.instance).into()
    }
}
