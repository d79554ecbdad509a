//! What the binder asks of the API server, and the replies.

use std::sync::Arc;

use model::{Group, GroupKind, Pod, StartLink, Text};
use serde_json::Value;

use crate::core::failure::Failure;

/// A write to a volume or a claim, or to the status in which a pod names a claim.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub path: String,
    pub verb: Verb,
    pub body: Value,
    /// For a write to a resource claim: the claim's key, and the resource version that the write is for.
    pub device_claim: Option<(Text, Text)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    /// A strategic merge patch.
    Patch,
    /// A JSON merge patch.
    Merge,
    Create,
    Delete,
}

#[derive(Debug, PartialEq)]
pub enum Call {
    Bind {
        pod: Arc<Pod>,
        node: Text,
        link: Option<StartLink>,
        follows_flow: bool,
    },
    /// Finds out whether the pod is still there to be bound.
    Read(Arc<Pod>),
    /// Asks for the pod's volumes, or reserves its devices.
    Prepare(Arc<Pod>, Vec<Write>),
    /// Finds out whether the minimum of the pod's gang has grown.
    ReadGroup {
        pod: Arc<Pod>,
        kind: GroupKind,
        path: Text,
        sequence: u64,
    },
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Bound,
    NotBound(Failure),
    /// The pod is bound, deleted or being deleted, and the watch will show it.
    Decided,
    Undecided,
    Unread,
    Prepared,
    NotPrepared(Failure),
    /// The group as it was read, with the sequence number of the request.
    Group(Box<Group>, u64),
    NoGroup(Failure),
}

impl Call {
    pub fn pod(&self) -> &Arc<Pod> {
        let (Self::Bind { pod, .. }
        | Self::Read(pod)
        | Self::Prepare(pod, _)
        | Self::ReadGroup { pod, .. }) = self;
        pod
    }
}
