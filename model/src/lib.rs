//! Plain values: resources, pods, nodes, the cluster, a plan, a reason for waiting.
//!
//! Nothing here does I/O or knows how Kubernetes spells these things.

mod cluster;
mod labels;
mod neighbours;
mod node;
mod notice;
mod plan;
mod pod;
mod policy;
mod reason;
mod resources;
mod setbacks;
mod volumes;
mod wording;

pub use cluster::{
    Change, Class, Cluster, Effect, Host, PerNode, Queue, Standing, Storage, StorageChange,
};
pub use labels::{Labels, Operator, Requirement, Selector};
pub use neighbours::{HostPort, Mark, PodSelector, PodSet, Spread, Term};
pub use node::{
    Node, NodeRules, NodeTerm, Pressure, Readiness, Taint, TaintEffect, Tolerates, Toleration,
};
pub use notice::Notice;
pub use plan::{Placement, Plan, Work};
pub use pod::{Condition, Owner, Pod, Shape, Uid};
pub use policy::{Policy, Strategy};
pub use reason::{Cause, ClaimProblem, Form, Obstacle, Reason, VolumeTrouble};
pub use resources::{Resources, Usage};
pub use setbacks::{Advice, Bar, Caution, Concern, Eviction, Failure, Gap, Starvation};
pub use volumes::{
    AccessMode, Attachment, Capacity, Claim, ClaimState, Disk, Handle, Mount, StorageClass, Traits,
    Volume, VolumeChoice,
};

/// An immutable string that is cheap to clone.
pub type Text = smol_str::SmolStr;
