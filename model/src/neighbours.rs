//! What a pod says about the pods around it.

use std::sync::Arc;

use crate::{Disk, Labels, Selector, Text};

/// Picks pods by their labels and namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodSelector {
    /// `None` matches no pod.
    pub labels: Option<Selector>,
    pub namespaces: Vec<Text>,
    /// Further namespaces, by their labels.
    pub namespace_labels: Option<Selector>,
}

impl PodSelector {
    pub fn matches(&self, labels: &Labels, namespace: &Text, namespace_labels: &Labels) -> bool {
        let in_namespace = self.namespaces.contains(namespace)
            || self.namespace_labels.as_ref().is_some_and(|other| other.matches(namespace_labels));
        in_namespace && self.labels.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

/// The pods that match all of some selectors.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodQuery {
    pub selectors: Vec<Arc<PodSelector>>,
    pub with_terminating: bool,
}

impl PodQuery {
    /// A label selector that every pod in the query matches.
    pub fn labels(&self) -> Option<&Selector> {
        self.selectors.first()?.labels.as_ref()
    }
}

/// A pod affinity term: which pods it selects, and the node label whose values divide the cluster into domains.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    pub pods: Arc<PodSelector>,
    pub topology_key: Text,
}

impl Term {
    pub fn query(&self) -> PodQuery {
        PodQuery { selectors: vec![self.pods.clone()], with_terminating: true }
    }
}

/// A topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Spread {
    pub term: Term,
    pub max_skew: u32,
    pub min_domains: u32,
    /// `DoNotSchedule`, as against `ScheduleAnyway`.
    pub required: bool,
    pub honors_affinity: bool,
    pub honors_taints: bool,
}

impl Spread {
    pub fn query(&self) -> PodQuery {
        PodQuery { with_terminating: false, ..self.term.query() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Text,
    /// `None` for every address.
    pub address: Option<Text>,
}

/// A constraint that a placed pod imposes on the pods placed after it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PodConstraint {
    HostPort(HostPort),
    Disk(Disk),
    /// Required anti-affinity, which is symmetric: it also keeps the selected pods away from this one.
    AntiAffinity(Term),
    /// A preference to have the named pods near, or with a negative weight, away.
    Preference(i32, Term),
}

impl PodConstraint {
    pub fn term(&self) -> Option<&Term> {
        match self {
            Self::AntiAffinity(term) | Self::Preference(_, term) => Some(term),
            Self::HostPort(_) | Self::Disk(_) => None,
        }
    }
}
