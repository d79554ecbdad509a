//! The one list of the kinds that weir reads.

use model::{Change, Text};

use super::{
    Decoded, Event, Kind, Namespace, NodeLease, Pod, Presence, PriorityClass, budget, decode,
    devices, drivers, groups, node, volumes,
};

/// The kinds that only the admission of new pods reads: group, kind and plural.
pub const ADMISSION_KINDS: [(&str, &str, &str); 3] = [
    ("", "LimitRange", "limitranges"),
    ("", "ResourceQuota", "resourcequotas"),
    ("node.k8s.io", "RuntimeClass", "runtimeclasses"),
];

/// Every kind but Pod, Event and Lease, which need more care everywhere.
pub const PLAIN_KINDS: [KindSpec; 22] = [
    KindSpec::of::<node::Node>(),
    KindSpec::of::<Namespace>(),
    KindSpec::of::<volumes::Claim>(),
    KindSpec::of::<volumes::Volume>(),
    KindSpec::of::<drivers::StorageClass>(),
    KindSpec::of::<drivers::CsiNode>(),
    KindSpec::of::<drivers::CsiDriver>(),
    KindSpec::of::<drivers::Capacity>(),
    KindSpec::of::<drivers::Attachment>(),
    KindSpec::of::<devices::Class>(),
    KindSpec::of::<devices::Slice>(),
    KindSpec::of::<devices::TaintRule>(),
    KindSpec::of::<devices::Claim>(),
    KindSpec::of::<PriorityClass>(),
    KindSpec::of::<budget::Budget>(),
    KindSpec::of::<groups::Object<groups::Job>>(),
    KindSpec::of::<groups::Object<groups::ReplicaSet>>(),
    KindSpec::of::<groups::Object<groups::Workload>>(),
    KindSpec::of::<groups::Object<groups::Upstream>>(),
    KindSpec::of::<groups::Object<groups::Volcano>>(),
    KindSpec::of::<groups::Object<groups::OldCoscheduling>>(),
    KindSpec::of::<groups::Object<groups::Coscheduling>>(),
];

/// What a [`Kind`] states, as a value. Code that takes this is compiled once, and not once for each kind.
#[derive(Clone, Copy)]
pub struct KindSpec {
    pub group: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub versions: &'static [&'static str],
    pub(crate) presence: Presence,
    pub(crate) has_updates: bool,
    pub(crate) decode: fn(&str) -> Decoded,
    pub(crate) gone: fn(Text) -> Change,
    pub(crate) listed: fn(bool) -> Option<Change>,
}

impl KindSpec {
    pub(crate) const fn of<K: Kind>() -> Self {
        Self {
            group: K::GROUP,
            kind: K::KIND,
            plural: K::PLURAL,
            versions: K::VERSIONS,
            presence: K::PRESENCE,
            has_updates: K::HAS_UPDATES,
            decode: decode::<K>,
            gone: K::gone,
            listed: K::listed,
        }
    }
}

/// A kind that weir lists from the API server.
pub struct KindInfo {
    pub group: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub versions: &'static [&'static str],
    pub is_required: bool,
    /// Whether objects of this kind say how large a gang is.
    pub is_group: bool,
}

impl From<KindSpec> for KindInfo {
    fn from(KindSpec { group, kind, plural, versions, presence, gone, .. }: KindSpec) -> Self {
        let (is_required, is_group) =
            (presence == Presence::Required, matches!(gone(Text::default()), Change::Group(..)));
        Self { group, kind, plural, versions, is_required, is_group }
    }
}

/// The kinds that weir watches.
pub fn kinds() -> Vec<KindInfo> {
    let special = [KindSpec::of::<Pod>(), KindSpec::of::<Event>(), KindSpec::of::<NodeLease>()];
    special.into_iter().chain(PLAIN_KINDS).map(Into::into).collect()
}

/// The kinds in a snapshot: those that a plan reads, and those needed to plan pods that do not exist yet.
pub fn snapshot_kinds() -> Vec<KindInfo> {
    let mut kinds = kinds();
    kinds.retain(|kind| ![Event::KIND, NodeLease::KIND].contains(&kind.kind));
    kinds.push(KindSpec::of::<devices::Template>().into());
    kinds.extend(ADMISSION_KINDS.map(|(group, kind, plural)| KindInfo {
        group,
        kind,
        plural,
        versions: &["v1"],
        is_required: false,
        is_group: false,
    }));
    kinds
}

/// A kind's group, and its decoder.
pub type Decode = (&'static str, fn(&str) -> Decoded);

/// The decoder of an object in a file. `group` is `None` if the object has no `apiVersion`.
pub fn lookup(group: Option<&str>, kind: &str) -> Option<Decode> {
    let special = [KindSpec::of::<Pod>(), KindSpec::of::<devices::Template>()];
    let is_it = |one: &&KindSpec| one.kind == kind && group.is_none_or(|group| group == one.group);
    special.iter().chain(&PLAIN_KINDS).rfind(is_it).map(|one| (one.group, one.decode))
}
