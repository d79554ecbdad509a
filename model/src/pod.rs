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
    /// They are no part of the shape, because pods of one job often have claims of their own.
    pub mounts: Box<[Mount]>,
    /// `None` without resource claims and extended resources. The cache counts devices among the shape's requests.
    pub devices: Option<Arc<PodDevices>>,
    /// The name that it calls weir by. `None` for a foreign pod.
    pub scheduler: Option<Text>,
    pub node: Option<Text>,
    pub terminating: bool,
    /// weir is deleting it, and the watch does not show that yet. The cache sets this.
    pub is_being_evicted: bool,
    /// When the grace period of a terminating pod ends.
    pub gone_by: Option<i64>,
    pub started: Option<i64>,
    /// Of a pod that has succeeded.
    pub ended: Option<i64>,
    /// The most seconds that it will run.
    pub runtime: Option<i64>,
    pub is_ready: bool,
    pub gang: Option<Arc<Membership>>,
    pub start_link: Option<Box<StartLink>>,
    /// It is a driver or a head, without which the other pods of its job are of no use.
    pub leads: bool,
    pub queue: QueueName,
    pub never_preempts: bool,
    /// It asks not to be preempted.
    pub is_protected: bool,
    /// What its annotation says. Without one, its queue decides.
    pub is_restartable: Option<bool>,
    /// The node on which pods are evicted for it. It is ahead of its status until that is written.
    pub nominated: Option<Text>,
    /// The same, as its status has it.
    pub nominated_in_status: Option<Text>,
    /// Of a pod that waits: the one node that it names for itself, as a DaemonSet's does.
    pub only_node: Option<Text>,
    /// This process chose its node. The cache sets this.
    pub was_planned: bool,
    /// Its kubelet has accepted it.
    pub admitted: bool,
    pub owner: Option<Arc<Owner>>,
    /// Its `PodScheduled=False` condition.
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
    /// In seconds after its grace period.
    const STUCK_AFTER: i64 = 300;

    pub fn controller(&self) -> Option<&Uid> {
        self.owner.as_ref().map(|owner| &owner.uid)
    }

    pub fn claims(&self) -> &[PodClaim] {
        self.devices.as_ref().map_or(&[], |devices| &devices.claims)
    }

    /// Its shape without the devices that the cache has counted.
    pub fn declared(&self) -> Arc<Shape> {
        let Some(devices) = self.devices.as_ref().filter(|one| !one.added.is_empty()) else {
            return self.shape.clone();
        };
        let requests = self.shape.requests.minus(&devices.added);
        Arc::new(Shape { requests, ..Shape::clone(&self.shape) })
    }

    /// Its requests, as far as they take room.
    pub fn room(&self) -> Cow<'_, Resources> {
        match self.devices.as_ref().filter(|one| !one.overcharge.is_empty()) {
            Some(devices) => Cow::Owned(self.shape.requests.minus(&devices.overcharge)),
            None => Cow::Borrowed(&self.shape.requests),
        }
    }

    /// The keys of those of its resource claims that have been made.
    pub fn claim_keys(&self) -> impl Iterator<Item = &Text> {
        self.claims().iter().filter_map(|claim| claim.key.as_ref())
    }

    pub fn gang_key(&self) -> Option<&GangKey> {
        self.gang.as_ref().map(|member| &member.gang)
    }

    /// The node labels that a pod of weir's requires something of.
    pub fn selected_keys(&self) -> impl Iterator<Item = &Text> {
        let rules = &self.shape.node_rules;
        let terms = rules.affinity.iter().flatten().flat_map(|term| term.labels.keys());
        rules.selector.keys().chain(terms).filter(|_| self.scheduler.is_some())
    }

    /// A pod like it that waits.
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

    /// In its gang. Empty if it has none.
    pub fn role(&self) -> &Text {
        static NONE: Text = Text::new_static("");
        self.gang.as_ref().map_or(&NONE, |member| &member.role)
    }

    pub fn is_leaving(&self) -> bool {
        self.terminating || self.is_being_evicted
    }

    /// From when on a terminating pod is taken to be stuck: it may never go.
    pub fn stuck_from(&self) -> Option<i64> {
        Some(self.gone_by?.saturating_add(Self::STUCK_AFTER))
    }

    pub fn is_stuck(&self, now: i64) -> bool {
        self.stuck_from().is_some_and(|time| time <= now)
    }

    /// Whether its condition says that weir has found a node for it, and has been unable to bind it there.
    pub fn is_stuck_binding(&self) -> bool {
        let said = self.condition.as_deref().filter(|_| self.node.is_none());
        said.is_some_and(|said| Reason::is_of_binding(&said.message))
    }

    /// The key of its controller's group, if that is a Job or a ReplicaSet.
    pub fn controller_key(&self) -> Option<GroupKey> {
        let owner = self.owner.as_ref()?;
        let kind = Some(GroupKind::of_controller(&owner.api_version, &owner.kind))
            .filter(|&kind| kind != GroupKind::Controller)?;
        Some(GroupKey { kind, namespace: self.namespace.clone(), name: owner.name.clone() })
    }

    /// Whether its controller means it to run for good.
    pub fn never_ends(&self) -> bool {
        let kind = self.owner.as_ref().map_or("", |owner| &owner.kind);
        !self.is_leaving()
            && (self.belongs_to_node()
                || matches!(kind, "ReplicaSet" | "ReplicationController" | "StatefulSet"))
    }

    /// From when on its stated runtime is false. Starting and stopping take a little time of their own.
    pub fn overruns_at(&self) -> Option<i64> {
        let runtime = self.runtime?;
        Some(self.started?.saturating_add(runtime).saturating_add(runtime / 10 + 5))
    }

    pub fn has_overrun(&self, now: i64) -> bool {
        !self.is_leaving() && self.overruns_at().is_some_and(|time| time <= now)
    }

    /// For how many seconds it has run.
    pub fn age(&self, now: i64) -> i64 {
        let started = self.started.or(self.node.as_ref().map(|_| self.created));
        started.map_or(0, |time| now.saturating_sub(time).max(0))
    }

    /// Whether it would come straight back to the same node.
    pub fn belongs_to_node(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| matches!(&*owner.kind, "DaemonSet" | "Node"))
    }

    /// Whether a new version of it counts differently in a gang, in a queue or as a victim.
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
    /// As the kubelet counts them, with the pod's own slot.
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

    /// Whether a place can be right for it only because of where other pods are.
    pub fn follows_others(&self) -> bool {
        !self.affinity.is_empty() || self.spreads.iter().any(|spread| spread.required)
    }

    /// The sets of pods that must be counted to place this shape.
    pub fn queries(&self) -> impl Iterator<Item = PodQuery> {
        let terms = self.anti_affinity.iter().chain(self.preferred.iter().map(|(_, term)| term));
        let spreads = self.spreads.iter().map(Spread::query);
        terms.map(Term::query).chain(spreads).chain(self.affinity_query())
    }

    /// Every term of its rules between pods.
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
        // As in kube-scheduler, required affinity draws its pods with the least weight.
        let required = self.affinity.iter().map(|term| (1, term.clone()));
        let preferences =
            preferred.chain(required).map(|(weight, term)| PodConstraint::Preference(weight, term));
        ports
            .chain(self.disks.iter().cloned().map(PodConstraint::Disk))
            .chain(anti_affinity)
            .chain(preferences)
    }
}
