//! A pod that is not finished, reduced to what scheduling needs.

use std::borrow::Cow;
use std::sync::Arc;

use crate::{
    Disk, GangKey, GroupKey, GroupKind, HostPort, Labels, Membership, Mount, NodeRules, Obstacle,
    PodClaim, PodConstraint, PodDevices, PodQuery, QueueName, Reason, Resources, Spread, StartLink,
    Term, Text, Uid,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub uid: Uid,
    pub namespace: Text,
    pub name: Text,
    pub resource_version: Text,
    /// Seconds since the Unix epoch.
    pub created: i64,
    pub priority: i32,
    pub labels: Labels,
    pub shape: Arc<Shape>,
    /// The pod's volumes. They are no part of the shape, because pods of one job often have claims of their own.
    pub mounts: Box<[Mount]>,
    /// `None` without resource claims and extended resources. The cache counts devices among the shape's requests.
    pub devices: Option<Arc<PodDevices>>,
    /// The pod's `schedulerName`, if it is one of weir's. `None` for another scheduler's pod.
    pub scheduler: Option<Text>,
    pub node: Option<Text>,
    pub terminating: bool,
    /// Whether weir is deleting the pod, which the watch does not show yet. The cache sets this.
    pub is_being_evicted: bool,
    /// When the grace period of a terminating pod ends.
    pub gone_by: Option<i64>,
    pub started: Option<i64>,
    /// When the last container exited. Set only for a pod that has succeeded.
    pub ended: Option<i64>,
    /// The most seconds that the pod will run, by `weir/runtime` or `activeDeadlineSeconds`.
    pub runtime: Option<i64>,
    pub is_ready: bool,
    pub gang: Option<Arc<Membership>>,
    pub start_link: Option<Box<StartLink>>,
    /// Whether the pod is a driver or a head, without which the other pods of its job are of no use.
    pub leads: bool,
    pub queue: QueueName,
    pub never_preempts: bool,
    /// Whether the pod asks not to be preempted, by `weir/do-not-preempt`.
    pub is_protected: bool,
    /// The value of `weir/restartable`. Without the annotation, the pod's queue decides.
    pub is_restartable: Option<bool>,
    /// The node on which victims are evicted for the pod. This is set before the nomination is written to the status.
    pub nominated: Option<Text>,
    /// The `nominatedNodeName` as the pod's status has it.
    pub nominated_in_status: Option<Text>,
    /// The only node that a pending pod's rules allow, if they name one, as those of a DaemonSet's pod do.
    pub only_node: Option<Text>,
    /// Whether this process chose the pod's node. The cache sets this.
    pub was_planned: bool,
    /// Whether the kubelet has admitted the pod.
    pub admitted: bool,
    pub owner: Option<Arc<Owner>>,
    /// The pod's `PodScheduled=False` condition.
    pub condition: Option<Box<Condition>>,
}

/// A pod's controller. Pods with the same one are a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
    pub uid: Uid,
}

impl Pod {
    /// How many seconds after its grace period a terminating pod counts as stuck.
    const STUCK_AFTER: i64 = 300;

    pub fn controller(&self) -> Option<&Uid> {
        self.owner.as_ref().map(|owner| &owner.uid)
    }

    pub fn claims(&self) -> &[PodClaim] {
        self.devices.as_ref().map_or(&[], |devices| &devices.claims)
    }

    /// The pod's shape without the device requests that the cache has added.
    pub fn declared(&self) -> Arc<Shape> {
        let Some(devices) = self.devices.as_ref().filter(|one| !one.added.is_empty()) else {
            return self.shape.clone();
        };
        let requests = self.shape.requests.minus(&devices.added);
        Arc::new(Shape { requests, ..Shape::clone(&self.shape) })
    }

    /// The part of the pod's requests that takes room on its node.
    pub fn room(&self) -> Cow<'_, Resources> {
        match self.devices.as_ref().filter(|one| !one.overcharge.is_empty()) {
            Some(devices) => Cow::Owned(self.shape.requests.minus(&devices.overcharge)),
            None => Cow::Borrowed(&self.shape.requests),
        }
    }

    /// The keys of the pod's resource claims, except those that have yet to be made from a template.
    pub fn claim_keys(&self) -> impl Iterator<Item = &Text> {
        self.claims().iter().filter_map(|claim| claim.key.as_ref())
    }

    pub fn gang_key(&self) -> Option<&GangKey> {
        self.gang.as_ref().map(|member| &member.gang)
    }

    /// The node label keys in the pod's node selector and required node affinity. Empty for another scheduler's pod.
    pub fn selected_keys(&self) -> impl Iterator<Item = &Text> {
        let rules = &self.shape.node_rules;
        let terms = rules.affinity.iter().flatten().flat_map(|term| term.labels.keys());
        rules.selector.keys().chain(terms).filter(|_| self.scheduler.is_some())
    }

    /// A pending copy of the pod, like the one that its controller would create after an eviction.
    pub fn replacement(&self) -> Self {
        Self {
            node: None,
            started: None,
            nominated: None,
            admitted: false,
            is_ready: false,
            ..self.clone()
        }
    }

    /// The pod's role in its gang. Empty if it has none.
    pub fn role(&self) -> &Text {
        static NONE: Text = Text::new_static("");
        self.gang.as_ref().map_or(&NONE, |member| &member.role)
    }

    pub fn is_leaving(&self) -> bool {
        self.terminating || self.is_being_evicted
    }

    /// The time from which a terminating pod counts as stuck, and is no longer expected to free its room.
    pub fn stuck_from(&self) -> Option<i64> {
        Some(self.gone_by?.saturating_add(Self::STUCK_AFTER))
    }

    pub fn is_stuck(&self, now: i64) -> bool {
        self.stuck_from().is_some_and(|time| time <= now)
    }

    /// Whether the pod's condition says that weir has found a node for it, and has been unable to bind it there.
    pub fn is_stuck_binding(&self) -> bool {
        let said = self.condition.as_deref().filter(|_| self.node.is_none());
        said.is_some_and(|said| Reason::is_of_binding(&said.message))
    }

    /// The group key of the pod's controller, if that is a Job or a ReplicaSet.
    pub fn controller_key(&self) -> Option<GroupKey> {
        let owner = self.owner.as_ref()?;
        let kind = Some(GroupKind::of_controller(&owner.api_version, &owner.kind))
            .filter(|&kind| kind != GroupKind::Controller)?;
        Some(GroupKey { kind, namespace: self.namespace.clone(), name: owner.name.clone() })
    }

    /// Whether the pod's controller keeps it running indefinitely.
    pub fn never_ends(&self) -> bool {
        let kind = self.owner.as_ref().map_or("", |owner| &owner.kind);
        !self.is_leaving()
            && (self.belongs_to_node()
                || matches!(kind, "ReplicaSet" | "ReplicationController" | "StatefulSet"))
    }

    /// When the pod counts as having overrun its stated runtime. A margin allows for starting and stopping.
    pub fn overruns_at(&self) -> Option<i64> {
        let runtime = self.runtime?;
        Some(self.started?.saturating_add(runtime).saturating_add(runtime / 10 + 5))
    }

    pub fn has_overrun(&self, now: i64) -> bool {
        !self.is_leaving() && self.overruns_at().is_some_and(|time| time <= now)
    }

    /// For how many seconds the pod has run.
    pub fn age(&self, now: i64) -> i64 {
        let started = self.started.or(self.node.as_ref().map(|_| self.created));
        started.map_or(0, |time| now.saturating_sub(time).max(0))
    }

    /// Whether the pod is a DaemonSet's or a static one, and so would come straight back to its node if evicted.
    pub fn belongs_to_node(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| matches!(&*owner.kind, "DaemonSet" | "Node"))
    }

    /// Whether an update changes how the pod counts in its gang, in its queue or as a victim.
    pub fn counts_differently(&self, new: &Self) -> bool {
        (&self.gang, &self.queue, self.runtime) != (&new.gang, &new.queue, new.runtime)
            || (self.is_protected, self.leads) != (new.is_protected, new.leads)
            || (self.is_leaving(), self.priority) != (new.is_leaving(), new.priority)
            || self.never_ends() != new.never_ends()
            || self.is_restartable != new.is_restartable
    }

    /// Sorts older pods first.
    pub fn seniority(&self) -> (i64, &Text, &Text, &Uid) {
        (self.created, &self.namespace, &self.name, &self.uid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub reason: Text,
    pub message: Text,
}

/// Requests and rules: all that decides where a pod may go. Pods of one job share one shape.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape {
    /// The requests as the kubelet counts them, including one of the node's `pods`.
    pub requests: Resources,
    pub node_rules: NodeRules,
    pub host_ports: Vec<HostPort>,
    pub affinity: Vec<Term>,
    pub anti_affinity: Vec<Term>,
    /// Preferred affinity and, with a negative weight, anti-affinity.
    pub preferred: Vec<(i32, Term)>,
    pub spreads: Vec<Spread>,
    /// Whether the pod has [mounts](Pod::mounts).
    pub has_volumes: bool,
    pub disks: Vec<Disk>,
    pub obstacle: Option<Obstacle>,
}

impl Shape {
    /// The pods that satisfy the required affinity: those that match all of its terms at once.
    pub fn affinity_query(&self) -> Option<PodQuery> {
        let selectors: Vec<_> = self.affinity.iter().map(|term| term.pods.clone()).collect();
        (!selectors.is_empty()).then_some(PodQuery { selectors, with_terminating: true })
    }

    /// Whether a node can be feasible for this shape only because of where other pods are.
    pub fn follows_others(&self) -> bool {
        !self.affinity.is_empty() || self.spreads.iter().any(|spread| spread.required)
    }

    /// The sets of pods that must be counted to place this shape.
    pub fn queries(&self) -> impl Iterator<Item = PodQuery> {
        let terms = self.anti_affinity.iter().chain(self.preferred.iter().map(|(_, term)| term));
        let spreads = self.spreads.iter().map(Spread::query);
        terms.map(Term::query).chain(spreads).chain(self.affinity_query())
    }

    /// Every term of the shape's pod affinity, anti-affinity and topology spread.
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        let required = self.affinity.iter().chain(&self.anti_affinity);
        let preferred = self.preferred.iter().map(|(_, term)| term);
        required.chain(preferred).chain(self.spreads.iter().map(|spread| &spread.term))
    }

    /// What a pod of this shape imposes on the pods placed after it.
    pub fn constraints(&self) -> impl Iterator<Item = PodConstraint> {
        let ports = self.host_ports.iter().cloned().map(PodConstraint::HostPort);
        let anti_affinity = self.anti_affinity.iter().cloned().map(PodConstraint::AntiAffinity);
        let preferred = self.preferred.iter().cloned();
        // As in kube-scheduler, a required affinity term also attracts the pods that it selects, with weight 1.
        let required = self.affinity.iter().map(|term| (1, term.clone()));
        let preferences =
            preferred.chain(required).map(|(weight, term)| PodConstraint::Preference(weight, term));
        ports
            .chain(self.disks.iter().cloned().map(PodConstraint::Disk))
            .chain(anti_affinity)
            .chain(preferences)
    }
}
