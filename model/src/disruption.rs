//! PodDisruptionBudgets.

use crate::{Pod, Selector, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DisruptionBudget {
    pub namespace: Text,
    pub name: Text,
    /// `None` matches no pod.
    pub pods: Option<Selector>,
    /// The disruptions that the disruption controller allowed when it counted `healthy` pods.
    pub allowed: u32,
    pub healthy: u32,
    /// Whether pods that are not Ready may be evicted even if the budget allows no disruption.
    pub exempts_unready: bool,
}

impl DisruptionBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace
            && self.pods.as_ref().is_some_and(|pods| pods.matches(&pod.labels))
    }
}
