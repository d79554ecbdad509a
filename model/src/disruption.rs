//! PodDisruptionBudgets.

use crate::{Selector, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub namespace: Text,
    /// `None` matches no pod.
    pub pods: Option<Selector>,
    /// The disruptions that its controller allowed when it counted `healthy` pods.
    pub allowed: u32,
    pub healthy: u32,
}
