//! Plain values: resources, pods, nodes, the cluster, a plan, a reason for waiting.
//!
//! Nothing here does I/O or knows the layout of Kubernetes' objects.

mod cluster;
mod disruption;
mod gang;
mod labels;
mod memory;
mod multiset;
mod neighbours;
mod node;
mod notice;
mod plan;
mod pod;
mod policy;
mod queue;
mod reason;
mod remedy;
mod resources;
mod selector_index;
mod setbacks;
mod volumes;
mod wording;

pub use cluster::{
    Account, Accounts, Change, Class, Cluster, Cohort, Effect, Gang, Gangs, Host, Lack, PerNode,
    Standing, Storage, StorageChange,
};
pub use disruption::DisruptionBudget;
pub use gang::{Closeness, GangKey, Group, GroupKey, GroupKind, Membership, Minimum, StartLink};
pub use labels::{Labels, Operator, Requirement, Selector};
pub use memory::{HoldRecord, Memory, Preemptor, RecentUsage, Stall};
pub use multiset::Multiset;
pub use neighbours::{HostPort, Mark, PodSelector, PodSet, Spread, Term};
pub use node::{
    Node, NodeRules, NodeTerm, Pressure, Readiness, Taint, TaintEffect, Tolerates, Toleration,
};
pub use notice::Notice;
pub use plan::{Hold, Job, Placement, Plan, Preemption, Work};
pub use pod::{Condition, Owner, Pod, Shape, Uid};
pub use policy::{GangPolicy, HoldPolicy, Policy, PreemptionPolicy, Release, Steps, Strategy};
pub use queue::{Queue, QueueName, QueueStanding, Quota};
pub use reason::{
    Cause, ClaimProblem, Form, GangTrouble, Keeping, Obstacle, Reason, Shortfall, VolumeTrouble,
};
pub use remedy::{Miss, Remedy};
pub use resources::{Amount, Resources, Usage};
pub use selector_index::SelectorIndex;
pub use setbacks::{Advice, Bar, Caution, Concern, Eviction, Failure, Gap, Starvation};
pub use volumes::{
    AccessMode, Attachment, Capacity, Claim, ClaimState, Disk, Handle, Mount, StorageClass, Traits,
    Volume, VolumeChoice,
};

/// An immutable string that is cheap to clone.
pub type Text = smol_str::SmolStr;
