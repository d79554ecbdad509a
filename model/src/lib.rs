//! Plain values: resources, pods, nodes, gangs, a plan, a reason for waiting.
//!
//! Nothing here does I/O or knows the layout of Kubernetes' objects.

mod attempt;
mod backoff;
mod change;
mod devices;
mod disruption;
mod estimate;
mod gang;
mod ids;
mod job;
mod labels;
mod memory;
mod multiset;
mod neighbours;
mod node;
mod notice;
mod obstacle;
mod plan;
mod pod;
mod policy;
mod queue;
mod reason;
mod remedy;
mod resources;
mod runtimes;
mod selector_index;
mod strategy;
mod usage;
mod volumes;
mod wording;
mod workload;

pub use attempt::{Attempt, Finished};
pub use backoff::{Advice, Concern, Eviction, Exclusion, Failure, NodeBackoff, Probe, Starvation};
pub use change::{Change, DeviceChange, StorageChange};
pub use devices::*;
pub use disruption::DisruptionBudget;
pub use estimate::{Estimate, Evidence, Forecast};
pub use gang::{
    Declaration, GangKey, Group, GroupKey, GroupKind, Membership, Minimum, Retries, StartLink,
    TopologyConstraint,
};
pub use ids::{NodeId, PodSetId, Uid};
pub use job::JobRef;
pub use labels::{Labels, Operator, Requirement, Selector};
pub use memory::{HoldRecord, IncompleteGang, Memory, Move, NodeRequest, Preemptor, RecentUsage};
pub use multiset::Multiset;
pub use neighbours::{HostPort, PodConstraint, PodQuery, PodSelector, Spread, Term};
pub use node::{
    Node, NodeRules, NodeTerm, Pressure, Readiness, Taint, TaintEffect, Tolerates, Toleration,
};
pub use notice::Notice;
pub use obstacle::{ClaimProblem, DeviceProblem, Form, Obstacle};
pub use plan::{Hold, Placement, Plan, Preemption, Relocation, Work};
pub use pod::{Condition, Owner, Pod, Shape};
pub use policy::{
    GangPolicy, HoldPolicy, NodeReservation, Policy, PreemptionPolicy, Release, Steps,
};
pub use queue::{Queue, QueueName, QueuePath, QueueStatus, Quota, Split};
pub use reason::{
    Cause, GangTrouble, Reason, Remark, Reservation, Shortfall, Staging, VolumeTrouble,
};
pub use remedy::{DeviceFlaw, DeviceMiss, Miss, Remedy};
pub use resources::{Amount, ExactQuantity, Resources, Usage};
pub use runtimes::Runtimes;
pub use selector_index::SelectorIndex;
pub use strategy::Strategy;
pub use usage::{Account, Day, Ledger, Totals};
pub use volumes::{
    AccessMode, Attachment, Capacity, Claim, ClaimState, Disk, Driver, Handle, Mount, StorageClass,
    Traits, Volume, VolumeChoice,
};
pub use workload::WorkloadKey;

/// An immutable string that is cheap to clone.
pub type Text = smol_str::SmolStr;
