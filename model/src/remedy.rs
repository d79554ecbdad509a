//! What stands between a pod and a node, and the changes that would remove it.

use std::fmt;

use crate::{Amount, Cause, DeviceId, Quota, Resources, Text};

/// The node that comes closest to taking a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Miss {
    pub node: Text,
    /// Every rule that keeps the pod off the node, and not only the first.
    pub rules: Vec<Cause>,
    /// Resource, what the pod asks for, and what is free.
    pub shortages: Vec<(Text, u64, u64)>,
    pub device: Option<DeviceMiss>,
}

/// For a request that too few of a node's devices serve: the unsuitable device that comes closest to serving it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceMiss {
    pub request: Text,
    pub device: DeviceId,
    pub flaw: DeviceFlaw,
}

/// Why a device does not serve a request. Later variants are nearer misses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceFlaw {
    /// A selector of the class, or of the request if `is_own`, does not match the device or fails.
    Selector {
        is_own: bool,
        place: usize,
        expression: Text,
        error: Option<Text>,
    },
    TooSmall,
    Unsupported,
    Taint(Text),
    /// Other partitions have used up the counters that the device needs.
    Counters,
    /// The device is in use. The list names the claims whose allocation is stored already.
    InUse(Vec<Text>),
}

/// A change that would let a pod run. A change to the pod applies to all that wait with it in its gang and class.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    RemoveGates,
    RemoveQueueName,
    ResumeQueue(Text),
    /// Create this many more pods like this one, which its gang lacks.
    CreatePods(u32),
    Request {
        resource: Text,
        amount: u64,
    },
    Tolerate(Text),
    RemoveNodeRules,
    RemovePodRules,
    RemoveTopology,
    LowerMinimum(u32),
    RaisePriority(i32),
    RaiseCap {
        queue: Text,
        quota: Quota,
        to: u64,
    },
    Uncordon(Text),
    AddNodes {
        like: Text,
        count: u32,
    },
}

impl Miss {
    /// The main cause of the miss: the first rule that is broken, or else the scarcest resource.
    pub fn cause(&self) -> Option<Cause> {
        let part = |&&(_, asked, free): &&(Text, u64, u64)| {
            u128::from(free) * 1_000_000 / u128::from(asked.max(1))
        };
        let scarcest = self
            .shortages
            .iter()
            .min_by_key(part)
            .map(|(name, ..)| Cause::Insufficient(name.clone()));
        self.rules.first().cloned().or(scarcest)
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shortages = self.shortages.iter().map(|(name, asked, free)| {
            let [short, asked, free] =
                [asked - free, *asked, *free].map(|amount| Amount(name, amount));
            format!("{short} {name} short ({free} free, {asked} needed)")
        });
        let parts: Vec<_> = self.rules.iter().map(Cause::to_string).chain(shortages).collect();
        write!(f, "{}: {}", self.node, parts.join("; "))
    }
}

impl fmt::Display for DeviceMiss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "for the request {}, {} ", self.request, self.device)?;
        match &self.flaw {
            DeviceFlaw::Selector { is_own, expression, error, .. } => {
                let whose = if *is_own { "the selector" } else { "its class's selector" };
                let expression = Vec::from_iter(expression.split_whitespace()).join(" ");
                match error {
                    Some(words) => write!(f, "makes {whose} `{expression}` fail: {words}"),
                    None => write!(f, "does not match {whose} `{expression}`"),
                }
            }
            DeviceFlaw::TooSmall => write!(f, "does not offer the capacity that is asked for"),
            DeviceFlaw::Unsupported => write!(f, "has a field that weir does not know"),
            DeviceFlaw::Taint(key) => write!(f, "has the taint {key}"),
            DeviceFlaw::Counters => write!(f, "overlaps a partition that is in use"),
            DeviceFlaw::InUse(claims) if claims.is_empty() => write!(f, "is in use"),
            DeviceFlaw::InUse(claims) => write!(f, "is in use by {}", claims.join(", ")),
        }
    }
}

/// A phrase that can follow "It would run if you".
impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RemoveGates => write!(f, "remove its scheduling gates"),
            Self::RemoveQueueName => write!(f, "name no queue, and so use its namespace's"),
            Self::ResumeQueue(name) => write!(f, "have queue {name} resumed"),
            Self::CreatePods(pods) => write!(f, "create {pods} more pod(s) of its gang"),
            // Exact, since a rounded amount might not fit.
            Self::Request { resource, amount } if Resources::unit(resource) > 1 => {
                write!(f, "request at most {} {resource}", Amount(resource, *amount))
            }
            Self::Request { resource, amount } if *amount > 0 && amount % (1 << 30) == 0 => {
                write!(f, "request at most {}Gi {resource}", amount >> 30)
            }
            Self::Request { resource, amount } if *amount > 0 && amount % (1 << 20) == 0 => {
                write!(f, "request at most {}Mi {resource}", amount >> 20)
            }
            Self::Request { resource, amount } => write!(f, "request at most {amount} {resource}"),
            Self::Tolerate(key) => write!(f, "tolerate the taint {key}"),
            Self::RemoveNodeRules => {
                write!(f, "remove its node selector and required node affinity")
            }
            Self::RemovePodRules => write!(
                f,
                "remove its host ports, and its required pod affinity, anti-affinity and spread"
            ),
            Self::RemoveTopology => write!(f, "drop its gang's required topology"),
            Self::LowerMinimum(pods) => write!(f, "lower its gang's minimum to {pods}"),
            Self::RaisePriority(priority) => write!(f, "raise its priority to {priority}"),
            Self::RaiseCap { queue, quota, to } => {
                write!(
                    f,
                    "raise queue {queue}'s cap on {} to {}",
                    quota.resource,
                    Amount(&quota.resource, *to)
                )?;
                quota.nodes.iter().try_for_each(|(key, value)| write!(f, " for {key}={value}"))
            }
            Self::Uncordon(node) => write!(f, "uncordon {node}"),
            Self::AddNodes { like, count } => write!(f, "add {count} node(s) like {like}"),
        }
    }
}
