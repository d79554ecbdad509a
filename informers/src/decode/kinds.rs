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

/// Something to do for each kind.
pub trait KindVisitor {
    fn visit<K: Kind>(&mut self);
}

/// Visits every kind but Pod, Event and Lease, which need more care everywhere.
pub fn visit_kinds(visitor: &mut impl KindVisitor) {
    visitor.visit::<node::Node>();
    visitor.visit::<Namespace>();
    visitor.visit::<volumes::Claim>();
    visitor.visit::<volumes::Volume>();
    visitor.visit::<drivers::StorageClass>();
    visitor.visit::<drivers::CsiNode>();
    visitor.visit::<drivers::CsiDriver>();
    visitor.visit::<drivers::Capacity>();
    visitor.visit::<drivers::Attachment>();
    visitor.visit::<devices::Class>();
    visitor.visit::<devices::Slice>();
    visitor.visit::<devices::TaintRule>();
    visitor.visit::<devices::Claim>();
    visitor.visit::<PriorityClass>();
    visitor.visit::<budget::Budget>();
    visitor.visit::<groups::Object<groups::Job>>();
    visitor.visit::<groups::Object<groups::ReplicaSet>>();
    visitor.visit::<groups::Object<groups::Workload>>();
    visitor.visit::<groups::Object<groups::Upstream>>();
    visitor.visit::<groups::Object<groups::Volcano>>();
    visitor.visit::<groups::Object<groups::OldCoscheduling>>();
    visitor.visit::<groups::Object<groups::Coscheduling>>();
}

/// A kind that weir lists and watches.
pub struct KindInfo {
    pub group: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub versions: &'static [&'static str],
    pub is_required: bool,
    /// Whether objects of this kind say how large a gang is.
    pub is_group: bool,
}

pub fn kinds() -> Vec<KindInfo> {
    let mut kinds = Vec::new();
    kinds.visit::<Pod>();
    kinds.visit::<Event>();
    kinds.visit::<NodeLease>();
    visit_kinds(&mut kinds);
    kinds
}

/// The kinds in a snapshot: those that a plan reads, and those needed to plan pods that do not exist yet.
pub fn snapshot_kinds() -> Vec<KindInfo> {
    let mut kinds = kinds();
    kinds.retain(|kind| ![Event::KIND, NodeLease::KIND].contains(&kind.kind));
    kinds.visit::<devices::Template>();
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

impl KindVisitor for Vec<KindInfo> {
    fn visit<K: Kind>(&mut self) {
        self.push(KindInfo {
            group: K::GROUP,
            kind: K::KIND,
            plural: K::PLURAL,
            versions: K::VERSIONS,
            is_required: K::PRESENCE == Presence::Required,
            is_group: matches!(K::gone(Text::default()), Change::Group(..)),
        });
    }
}

/// A kind's group, and its decoder.
pub type Decode = (&'static str, fn(&str) -> Decoded);

struct Lookup<'a> {
    /// The API group. `None` if the object has no `apiVersion`.
    group: Option<&'a str>,
    kind: &'a str,
    found: Option<Decode>,
}

pub fn lookup(group: Option<&str>, kind: &str) -> Option<Decode> {
    let mut lookup = Lookup { group, kind, found: None };
    lookup.visit::<Pod>();
    lookup.visit::<devices::Template>();
    visit_kinds(&mut lookup);
    lookup.found
}

impl KindVisitor for Lookup<'_> {
    fn visit<K: Kind>(&mut self) {
        if self.kind == K::KIND && self.group.is_none_or(|group| group == K::GROUP) {
            self.found = Some((K::GROUP, decode::<K>));
        }
    }
}
