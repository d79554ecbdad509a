//! What keeps a pod waiting whatever the nodes are like.

use crate::Text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Obstacle {
    Gated(Vec<Text>),
    /// A hard rule that weir cannot check.
    Unsupported(Text),
    /// Its object could not be decoded, for this cause.
    Unreadable(Text),
    /// The claim with this key is of no use on any node.
    Claim(Text, ClaimProblem),
    /// The same for a resource claim, by its key or else by the name that the pod gives it.
    DeviceClaim(Text, DeviceProblem),
    /// It asks for a part of a GPU by this annotation or resource, which is private to another scheduler.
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
    /// The same, in a label.
    CountLabel,
    /// The same, of a controller whose size weir knows.
    CountOrAll,
    LabelKey,
    LabelKeys,
    /// A percentage of the pods of a Job or a ReplicaSet.
    Percent,
    /// It has a meaning only on a member of a gang.
    InGang,
    /// It has weir's prefix, and a name that weir does not know.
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
    /// From the template with this name.
    NotMade(Text),
    Deleting,
    NotOwned,
    NoClass(Text),
    /// It has as many consumers as it may.
    Full,
    /// It is still reserved for the pod, from a bind that did not happen.
    Stranded,
    Unsupported(Text),
}
