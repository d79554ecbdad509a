//! Plain values: resources, pods, nodes, the cluster, a plan, a reason for waiting.
//!
//! Nothing here does I/O or knows how Kubernetes spells these things.

mod cluster;
mod labels;
mod neighbours;
mod node;
mod plan;
mod pod;
mod policy;
mod reason;
mod resources;

pub use cluster::{Change, Class, Cluster, Effect, Host, PerNode, Queue, Standing};
pub use labels::{Labels, Operator, Requirement, Selector};
pub use neighbours::{HostPort, Mark, PodSelector, PodSet, Spread, Term};
pub use node::{Node, NodeRules, NodeTerm, Taint, TaintEffect, Tolerates, Toleration};
pub use plan::{Placement, Plan, Work};
pub use pod::{Condition, Pod, Shape, Uid};
pub use policy::{Policy, Strategy};
pub use reason::{Cause, Obstacle, Reason};
pub use resources::{Resources, Usage};

/// An immutable string that is cheap to clone.
pub type Text = smol_str::SmolStr;
