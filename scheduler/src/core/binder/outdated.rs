//! Withdraws the unsent binds that a change may have made wrong under a rule between pods.
//!
//! A node's own rules and room are checked again just before each bind, so they need nothing here.
//! Withdrawing a member of a gang that has begun to bind can split the gang. So a change withdraws
//! only the binds whose hard rules read what changed, and an index finds those.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use model::{Change, Cluster, Effect, Labels, Mark, Pod, PodSelector, Policy, Term, Text, Uid};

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
    /// Returns what the placement was filed under.
    pub fn insert(&mut self, cluster: &Cluster, pod: &Pod, node: &Text) -> Vec<Dependency> {
        let shape = &pod.shape;
        let spreads = || shape.spreads.iter().filter(|spread| spread.required);
        let peers = || shape.affinity.iter().chain(spreads().map(|spread| &spread.term));
        let topology = cluster.gangs().closeness(pod.gang.as_deref());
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
    /// The label keys whose value changed on some node.
    node_keys: BTreeSet<Text>,
    /// The old and the new labels of each namespace that changed.
    namespaces: Vec<(Labels, Labels)>,
    /// The provisioning binds whose node has gone, or one of whose claims or volumes has changed.
    provisioning: BTreeSet<Uid>,
    /// The labels of all namespaces, which the cluster does not show.
    namespace_labels: HashMap<Text, Labels>,
}

impl Binder {
    /// Learns from a change that the cluster is about to apply.
    pub fn observe(&mut self, cluster: &Cluster, change: &Change) {
        let (suspects, has_binds) = (&mut self.suspects, !self.binds.is_empty());
        let (old, new) = match change {
            Change::Namespace(name, labels) => {
                (suspects.namespace_labels.insert(name.clone(), labels.clone()), labels.clone())
            }
            Change::NamespaceGone(name) => {
                (suspects.namespace_labels.remove(name), Labels::default())
            }
            Change::Node(node) if has_binds => {
                // A new node matters only if pods are on it, which join its domains only now.
                let Some(host) = cluster.host(&node.name) else { return };
                let old = host.node.as_ref().map(|old| old.labels.clone()).unwrap_or_default();
                let keys = old.iter().chain(node.labels.iter()).map(|(key, _)| key);
                let changed = keys.filter(|key| old.get(key) != node.labels.get(key));
                return suspects.node_keys.extend(changed.cloned());
            }
            Change::NodeGone(name) | Change::Storage(name, _) => {
                return suspects.provisioning.extend(self.provisioning.waiting_for(name).cloned());
            }
            _ => return,
        };
        let old = old.unwrap_or_default();
        suspects.namespaces.extend((has_binds && old != new).then_some((old, new)));
    }

    /// Checks the binds against the changes since the last call.
    pub fn review(
        &mut self,
        cluster: &mut Cluster,
        policy: &Policy,
        effect: &Effect,
        now: Instant,
    ) {
        for uid in std::mem::take(&mut self.suspects.provisioning) {
            if self.provisioning.contains(&uid) {
                self.check_volumes(cluster, &uid, now);
            }
        }
        self.withdraw_after_new_labels(cluster, policy);
        self.withdraw_after_intruders(cluster, &effect.intruders);
        self.withdraw_dependents_of_vacated(cluster);
    }

    /// Withdraws all unsent binds but those of gangs that have begun to bind.
    pub fn withdraw_unless_urgent(&mut self, cluster: &mut Cluster) {
        self.outdate(cluster, self.scan(|bind| !bind.is_urgent));
    }

    /// Withdraws the unsent binds that `is_wrong` picks, by pod and node.
    pub fn withdraw(&mut self, cluster: &mut Cluster, is_wrong: impl Fn(&Pod, &Text) -> bool) {
        self.outdate(cluster, self.scan(|bind| is_wrong(&bind.pod, &bind.node)));
    }

    /// Withdraws the binds that counted on a pod that is not coming, and those that counted on them.
    pub(super) fn withdraw_dependents_of_vacated(&mut self, cluster: &mut Cluster) {
        while let Some(pod) = self.suspects.vacated.pop() {
            let selects = |pods: &PodSelector| cluster.selects(pods, &pod.namespace, &pod.labels);
            let wrong = self.dependents.of_peers(selects).cloned().collect();
            self.outdate(cluster, wrong);
        }
    }

    fn withdraw_after_new_labels(&mut self, cluster: &mut Cluster, policy: &Policy) {
        let keys = std::mem::take(&mut self.suspects.node_keys);
        let namespaces = std::mem::take(&mut self.suspects.namespaces);
        if keys.is_empty() && namespaces.is_empty() {
            return;
        }
        let picks_other_pods = |pods: &PodSelector| {
            pods.namespace_labels.as_ref().is_some_and(|selector| {
                namespaces.iter().any(|(old, new)| selector.matches(old) != selector.matches(new))
            })
        };
        let by_key =
            keys.iter().flat_map(|key| self.dependents.of(&Dependency::NodeLabel(key.clone())));
        let mut wrong: BTreeSet<_> =
            by_key.chain(self.dependents.of_terms(picks_other_pods)).cloned().collect();
        let repelling = cluster.marks().keys().filter_map(|mark| match mark {
            Mark::Repels(term)
                if keys.contains(&term.topology_key) || picks_other_pods(&term.pods) =>
            {
                Some(term)
            }
            _ => None,
        });
        wrong.append(&mut self.selected_by(cluster, repelling.collect()));
        self.outdate(cluster, wrong);

        // A quota for one model of node counts by a label. No cap is worth splitting a gang for.
        let quotas = policy.queues.iter().flat_map(|queue| &queue.quotas);
        if quotas.filter_map(|quota| quota.nodes.as_ref()).any(|(key, _)| keys.contains(key)) {
            self.withdraw_unless_urgent(cluster);
        }
    }

    /// Withdraws the binds that a hard rule ties to pods that turned up on a node unplanned.
    fn withdraw_after_intruders(&mut self, cluster: &mut Cluster, intruders: &[Arc<Pod>]) {
        let repelling = intruders.iter().flat_map(|pod| &pod.shape.anti_affinity);
        let wrong = self.selected_by(cluster, repelling.collect());
        self.outdate(cluster, wrong);
        for other in intruders {
            let selects =
                |pods: &PodSelector| cluster.selects(pods, &other.namespace, &other.labels);
            let node = cluster.pod(&other.uid).and_then(|(_, standing)| standing.node());
            let beside = node
                .into_iter()
                .flat_map(|node| self.dependents.of(&Dependency::Node(node.clone())));
            let clashes = |uid: &&Uid| {
                self.binds
                    .get(*uid)
                    .is_some_and(|bind| planning::clashes(cluster, &bind.pod, other))
            };
            let wrong =
                self.dependents.of_terms(selects).chain(beside.filter(clashes)).cloned().collect();
            self.outdate(cluster, wrong);
        }
    }

    /// The binds whose pod one of some terms selects. Any term takes a look at every bind.
    fn selected_by(&self, cluster: &Cluster, terms: BTreeSet<&Term>) -> BTreeSet<Uid> {
        if terms.is_empty() {
            return BTreeSet::new();
        }
        self.scan(|Bind { pod, .. }| {
            terms.iter().any(|term| cluster.selects(&term.pods, &pod.namespace, &pod.labels))
        })
    }

    fn scan(&self, is_picked: impl Fn(&Bind) -> bool) -> BTreeSet<Uid> {
        let picked = self.binds.iter().filter(|(_, bind)| !bind.outdated && is_picked(bind));
        picked.map(|(uid, _)| uid.clone()).collect()
    }

    /// Keeps binds from being sent again, and sends those that wait back to be planned anew.
    fn outdate(&mut self, cluster: &mut Cluster, uids: BTreeSet<Uid>) {
        for uid in &uids {
            self.unindex(uid);
            let Some(bind) = self.binds.get_mut(uid) else { continue };
            bind.outdated = true;
            if matches!(bind.state, State::Queued(_) | State::AwaitingPermit) {
                self.give_up(cluster, uid);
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
