//! What keeps a pod waiting whatever the nodes are like.

use crate::Text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Obstacle {
    Gated(Vec<Text>),
    /// A hard rule that weir cannot check.
    Unsupported(Text),
    /// The object could not be decoded, for this cause.
    Unreadable(Text),
    /// The PersistentVolumeClaim with this key cannot be used on any node.
    Claim(Text, ClaimProblem),
    /// A ResourceClaim cannot be used on any node. It is named by its key, or else by the pod's name for it.
    DeviceClaim(Text, DeviceProblem),
    /// The pod asks for part of a GPU through this annotation or resource, which only another scheduler serves.
    PrivateShare(Text),
    Annotation {
        key: Text,
        value: Text,
        expected: Form,
    },
    UnknownQueue(Text),
    /// The queue does not admit the pod's namespace.
    ClosedQueue(Text),
    PausedQueue(Text),
}

/// What an annotation should have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Form {
    Bandwidth,
    Duration,
    Boolean,
    /// A gang's minimum, as a number.
    Count,
    /// A gang's minimum, as a number in a label.
    CountLabel,
    /// A gang's minimum, as a number or `all`, where weir knows the controller's size.
    CountOrAll,
    LabelKey,
    LabelKeys,
    /// A percentage of the pods of a Job or a ReplicaSet.
    Percent,
    /// The annotation has a meaning only on a member of a gang.
    InGang,
    /// The annotation should not be there: it has weir's prefix and a name that weir does not know.
    Absent,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClaimProblem {
    Missing,
    Deleting,
    Lost,
    NotOwned,
    NoClass(Text),
    Unbound,
    Unreadable,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceProblem {
    Missing,
    /// The claim has not yet been made from the template with this name.
    NotMade(Text),
    Deleting,
    NotOwned,
    NoClass(Text),
    /// The claim is reserved for as many consumers as the API allows.
    Full,
    /// The claim is still reserved for the pod, from a bind that did not happen.
    Stranded,
    Unsupported(Text),
}
