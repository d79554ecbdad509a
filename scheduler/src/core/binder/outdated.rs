//! Withdraws the unsent binds that a change may have made wrong under a rule between pods.
//!
//! A node's own rules and room are checked again just before each bind, so they need nothing here.
//! Withdrawing a member of a gang that has begun to bind can split the gang. So a change withdraws
//! only the binds whose hard rules read what changed, and an index finds those.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use cache::{Cache, Delta, NodeState};
use model::{Change, Pod, PodSelector, Policy, Term, Text, Uid};

use super::{Bind, Binder, State};
use crate::core::planning;

/// Something that the hard rules of a placed pod read.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    /// The pods of an affinity or spread term. The placement may be right only because of them.
    Peers(Arc<PodSelector>),
    /// The pods of an anti-affinity term.
    Rivals(Arc<PodSelector>),
    /// A label key that divides the nodes into domains.
    NodeLabel(Text),
    /// The host ports and disks in use on a node.
    Node(Text),
}

/// The binds that are neither outdated nor over, by what they depend on.
#[derive(Default)]
pub struct Dependents(BTreeMap<Dependency, BTreeSet<Uid>>);

impl Dependents {
    /// Indexes a placement by what its hard rules read, and returns those dependencies.
    pub fn insert(&mut self, cache: &Cache, pod: &Pod, node: &Text) -> Vec<Dependency> {
        let shape = &pod.shape;
        let spreads = || shape.spreads.iter().filter(|spread| spread.required);
        let peers = || shape.affinity.iter().chain(spreads().map(|spread| &spread.term));
        let topology = cache.gangs().topology(pod.gang.as_deref());
        // A spread counts only on the nodes that its pod selects.
        let counts_on_selected = spreads().any(|spread| spread.honors_affinity);
        let keys = (peers().chain(&shape.anti_affinity).map(|term| &term.topology_key))
            .chain(topology.and_then(|topology| topology.required.as_ref()))
            .chain(pod.selected_keys().filter(|_| counts_on_selected));
        let is_exclusive = !shape.host_ports.is_empty() || !shape.disks.is_empty();
        let dependencies: Vec<_> = (peers().map(|term| Dependency::Peers(term.pods.clone())))
            .chain(shape.anti_affinity.iter().map(|term| Dependency::Rivals(term.pods.clone())))
            .chain(keys.cloned().map(Dependency::NodeLabel))
            .chain(is_exclusive.then(|| Dependency::Node(node.clone())))
            .collect();
        for dependency in &dependencies {
            self.0.entry(dependency.clone()).or_default().insert(pod.uid.clone());
        }
        dependencies
    }

    fn remove(&mut self, uid: &Uid, dependency: &Dependency) {
        let Some(uids) = self.0.get_mut(dependency) else { return };
        uids.remove(uid);
        if uids.is_empty() {
            self.0.remove(dependency);
        }
    }

    fn of(&self, dependency: &Dependency) -> impl Iterator<Item = &Uid> + use<'_> {
        self.0.get(dependency).into_iter().flatten()
    }

    /// The binds with a term of any kind whose selector `is_picked`.
    fn of_terms(&self, is_picked: impl Fn(&PodSelector) -> bool) -> impl Iterator<Item = &Uid> {
        let terms = self.0.iter().map_while(|(dependency, uids)| match dependency {
            Dependency::Peers(pods) | Dependency::Rivals(pods) => Some((pods, uids)),
            Dependency::NodeLabel(_) | Dependency::Node(_) => None,
        });
        terms.filter(move |(pods, _)| is_picked(pods)).flat_map(|(_, uids)| uids)
    }

    /// The binds with an affinity or spread term whose selector `is_picked`.
    fn of_peers(&self, is_picked: impl Fn(&PodSelector) -> bool) -> impl Iterator<Item = &Uid> {
        let terms = self.0.iter().map_while(|(dependency, uids)| match dependency {
            Dependency::Peers(pods) => Some((pods, uids)),
            Dependency::Rivals(_) | Dependency::NodeLabel(_) | Dependency::Node(_) => None,
        });
        terms.filter(move |(pods, _)| is_picked(pods)).flat_map(|(_, uids)| uids)
    }
}

/// The changes that the binds have not been checked against yet.
#[derive(Default)]
pub struct Suspects {
    /// Pods that held room, and will not be bound there after all.
    pub vacated: Vec<Arc<Pod>>,
    /// The provisioning binds whose node has gone, or one of whose claims or volumes has changed.
    provisioning: BTreeSet<Uid>,
}

/// The label changes in a batch of deltas.
#[derive(Default)]
struct Relabelling {
    /// The label keys whose value changed on some node.
    node_keys: BTreeSet<Text>,
    /// Whether a namespace was relabelled, so that a rule between pods may select other namespaces than it did.
    has_namespaces: bool,
}

impl Binder {
    /// Learns of a change to a claim, a volume or the status of a pod, which no delta names.
    pub fn observe(&mut self, change: &Change) {
        self.observe_probes(change);
        if let Change::Storage(name, _)
        | Change::Device(name, _)
        | Change::Pod(Pod { uid: Uid(name), .. }) = change
        {
            self.suspects.provisioning.extend(self.provisioning.waiting_for(name).cloned());
        }
    }

    /// Checks the binds against the deltas since the last call.
    pub fn review(&mut self, cache: &mut Cache, policy: &Policy, deltas: &[Delta], now: Instant) {
        let (mut relabelling, mut intruders) = (Relabelling::default(), Vec::new());
        for delta in if self.binds.is_empty() { &[] } else { deltas } {
            match delta {
                Delta::PodAdded { pod, is_planned: false, .. } => intruders.push(pod),
                Delta::PodUpdated { old, new, .. } if old.labels != new.labels => {
                    intruders.push(new)
                }
                Delta::NodeRelabelled(_, keys) => {
                    relabelling.node_keys.extend(keys.iter().cloned())
                }
                Delta::NamespaceRelabelled(_) => relabelling.has_namespaces = true,
                Delta::NodeAddedOrRemoved(id) => match &cache.node_states()[*id] {
                    NodeState { node: None, name, .. } => {
                        let waiting = self.provisioning.waiting_for(name);
                        self.suspects.provisioning.extend(waiting.cloned());
                    }
                    // A new node matters only if pods are on it, which join its domains only now.
                    state @ NodeState { node: Some(node), .. } if state.pods().len() > 0 => {
                        relabelling.node_keys.extend(node.labels.iter().map(|(key, _)| key.clone()))
                    }
                    NodeState { node: Some(_), .. } => {}
                },
                _ => {}
            }
        }
        for uid in std::mem::take(&mut self.suspects.provisioning) {
            if self.provisioning.contains(&uid) {
                self.check_volumes(cache, &uid, now);
            }
        }
        self.withdraw_after_new_labels(cache, policy, relabelling);
        // Most foreign pods are of no concern to any rule between pods.
        intruders.retain(|pod| !cache.affinity().subjects_of(pod).is_empty());
        self.withdraw_after_intruders(cache, &intruders);
        self.withdraw_dependents_of_vacated(cache);
    }

    /// Withdraws all unsent binds but those of gangs that have begun to bind.
    pub fn withdraw_unless_urgent(&mut self, cache: &mut Cache) {
        self.outdate(cache, self.scan(|bind| !bind.is_urgent));
    }

    /// Withdraws the unsent binds that `is_wrong` picks, by pod and node.
    pub fn withdraw(&mut self, cache: &mut Cache, is_wrong: impl Fn(&Pod, &Text) -> bool) {
        self.outdate(cache, self.scan(|bind| is_wrong(&bind.pod, &bind.node)));
    }

    /// Withdraws the binds that counted on a pod that is not coming, and those that counted on them.
    pub(super) fn withdraw_dependents_of_vacated(&mut self, cache: &mut Cache) {
        while let Some(pod) = self.suspects.vacated.pop() {
            let selects =
                |pods: &PodSelector| cache.affinity().selects(pods, &pod.namespace, &pod.labels);
            let wrong = self.dependents.of_peers(selects).cloned().collect();
            self.outdate(cache, wrong);
        }
    }

    fn withdraw_after_new_labels(&mut self, cache: &mut Cache, policy: &Policy, new: Relabelling) {
        let Relabelling { node_keys: keys, has_namespaces } = new;
        if keys.is_empty() && !has_namespaces {
            return;
        }
        let picks_other_pods = |pods: &PodSelector| {
            has_namespaces && pods.namespace_labels.as_ref().is_some_and(|one| !one.0.is_empty())
        };
        // A domain at one configured level is told apart by the levels above it too.
        let levels = &policy.gangs.topology_levels;
        let below = levels.iter().skip_while(|level| !keys.contains(*level));
        let by_key = keys
            .iter()
            .chain(below)
            .flat_map(|key| self.dependents.of(&Dependency::NodeLabel(key.clone())));
        let mut wrong: BTreeSet<_> =
            by_key.chain(self.dependents.of_terms(picks_other_pods)).cloned().collect();
        let terms = cache.affinity().imposed_anti_affinity();
        let terms =
            terms.filter(|term| keys.contains(&term.topology_key) || picks_other_pods(&term.pods));
        wrong.append(&mut self.selected_by(cache, terms.collect()));
        self.outdate(cache, wrong);

        // A quota for one model of node counts by a label. No cap is worth splitting a gang for.
        let quotas = policy.queues.iter().flat_map(|queue| &queue.quotas);
        if quotas.filter_map(|quota| quota.nodes.as_ref()).any(|(key, _)| keys.contains(key)) {
            self.withdraw_unless_urgent(cache);
        }
    }

    /// Withdraws the binds that a hard rule ties to pods that turned up on a node unplanned.
    fn withdraw_after_intruders(&mut self, cache: &mut Cache, intruders: &[&Arc<Pod>]) {
        let terms = intruders.iter().flat_map(|pod| &pod.shape.anti_affinity);
        let wrong = self.selected_by(cache, terms.collect());
        self.outdate(cache, wrong);
        for other in intruders {
            let selects = |pods: &PodSelector| {
                cache.affinity().selects(pods, &other.namespace, &other.labels)
            };
            let node = cache.pod(&other.uid).and_then(|(_, state)| state.node());
            let beside = node
                .into_iter()
                .flat_map(|node| self.dependents.of(&Dependency::Node(node.clone())));
            let clashes = |uid: &&Uid| {
                self.binds.get(*uid).is_some_and(|bind| planning::clashes(cache, &bind.pod, other))
            };
            let wrong =
                self.dependents.of_terms(selects).chain(beside.filter(clashes)).cloned().collect();
            self.outdate(cache, wrong);
        }
    }

    /// The binds whose pod is selected by one of the terms. Unless there are no terms, this scans every bind.
    fn selected_by(&self, cache: &Cache, terms: BTreeSet<&Term>) -> BTreeSet<Uid> {
        if terms.is_empty() {
            return BTreeSet::new();
        }
        self.scan(|Bind { pod, .. }| {
            terms
                .iter()
                .any(|term| cache.affinity().selects(&term.pods, &pod.namespace, &pod.labels))
        })
    }

    fn scan(&self, is_picked: impl Fn(&Bind) -> bool) -> BTreeSet<Uid> {
        let picked = self.binds.iter().filter(|(_, bind)| !bind.outdated && is_picked(bind));
        picked.map(|(uid, _)| uid.clone()).collect()
    }

    /// Marks binds as outdated, so that they are not sent again, and returns the waiting ones to the planner.
    fn outdate(&mut self, cache: &mut Cache, uids: BTreeSet<Uid>) {
        for uid in &uids {
            self.unindex(uid);
            let Some(bind) = self.binds.get_mut(uid) else { continue };
            bind.outdated = true;
            if matches!(
                bind.state,
                State::Queued(_) | State::AwaitingPermit | State::AwaitingProbe { .. }
            ) {
                self.give_up(cache, uid);
            }
        }
    }

    pub(super) fn unindex(&mut self, uid: &Uid) {
        let Some(bind) = self.binds.get_mut(uid) else { return };
        for dependency in bind.dependencies.drain(..) {
            self.dependents.remove(uid, &dependency);
        }
    }
}
