//! Gangs: pods that start together, however they were declared.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::{Obstacle, Resources, Text, Uid};

/// What groups the pods of a gang. The kinds of PodGroup come last, from `Coscheduling` on.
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
    /// Each kind's name in the stored memory. The order must be that of the variants, which index this table.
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
    /// The object's path in the API. Empty if it came from a file.
    pub path: Text,
    /// A PodGroup's minimum, or how many pods a controller runs at once.
    pub size: u32,
    /// The minimum of each role or, in a Workload, of each pod group.
    pub roles: BTreeMap<Text, u32>,
    /// The `minResources`: what all the gang's pods need, including those that do not exist yet.
    pub resources: Resources,
    pub queue: Option<Text>,
    pub priority_class: Text,
    pub priority: Option<i32>,
    pub never_preempts: bool,
    /// The group's topology constraint, which overrides those of the members.
    pub topology: TopologyConstraint,
    /// How many seconds the gang may stay under its minimum.
    pub timeout: Option<i64>,
    pub is_evicted_whole: bool,
    /// Whether `weir/managed` marks the group as weir's, even before it has pods.
    pub is_opted_in: bool,
    pub phase: Text,
    /// How many pods of a Job have succeeded. They may have been deleted since.
    pub succeeded: u32,
    /// How many indexes of a Job have failed for good. `completions` is how many pods the Job must complete.
    pub failed_indexes: u32,
    pub completions: Option<u32>,
    /// The gang that a controller's own annotations declare for its pods.
    pub declaration: Option<Box<Declaration>>,
    /// A Job's `activeDeadlineSeconds`, and its start time if it has started.
    pub deadline: Option<(i64, Option<i64>)>,
    pub retries: Retries,
    /// The scheduler name in a suspended Job's pod template, if that name is one of weir's.
    pub suspended_for: Option<Text>,
    /// The kind and the name of a Job's own controller.
    pub controller: Option<(Text, Text)>,
    pub obstacle: Option<Obstacle>,
}

/// A gang that is declared on a controller, and not on its pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    /// The gang's minimum. `None` if the controller only asks for a topology.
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
    /// Whether the gang is only implied: the pod asks for a topology, which makes a gang of its controller's pods.
    pub is_implied: bool,
    /// The pod's other declaration, which applies if its `scheduling.k8s.io` group turns out to be no gang.
    pub otherwise: Option<Arc<Membership>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Minimum {
    Count(u32),
    /// The size of the gang's group.
    #[default]
    All,
    /// A percentage of the size of the gang's group.
    Percent(u8),
    /// The minimum of the Workload's pod group with this name.
    Of(Text),
}

/// Gang members with equal constraints are placed within one domain of these node labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopologyConstraint {
    pub required: Option<Text>,
    pub preferred: Vec<Text>,
    /// The name of the Kueue pod set, if any. Each pod set gets a domain of its own.
    pub set: Text,
}

impl TopologyConstraint {
    pub fn is_none(&self) -> bool {
        self.required.is_none() && self.preferred.is_empty()
    }
}

/// An annotation, written with a member's bind, that names the next of the members bound with it. The links form a
/// ring, so a start that was cut short always leaves a link to an unbound pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartLink {
    /// 1 for the start of a gang, and higher each time that missing members are added.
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
    /// The group key within a gang's [id](GangKey::id).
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

    /// The gang's name in the stored memory.
    pub fn id(&self) -> Text {
        let GroupKey { kind, namespace, name } = &self.group;
        let (_, kind) = GroupKind::NAMES[*kind as usize];
        format!("{kind}/{namespace}/{name}/{}", self.instance).into()
    }
}
