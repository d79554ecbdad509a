//! The expressions by which classes and requests select devices.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Device, Text};

/// A compiled CEL expression. Its verdict depends on nothing but the device.
pub trait Predicate: Send + Sync {
    fn expression(&self) -> &Text;

    /// Whether the device satisfies the expression. An error is a message for the user.
    fn matches(&self, device: &Device) -> Result<bool, Text>;
}

/// A device selector. Two selectors are equal if their expressions are.
#[derive(Clone)]
pub struct DeviceSelector(pub Arc<dyn Predicate>);

impl DeviceSelector {
    /// Whether a device matches all the selectors. Evaluation stops at the first mismatch or error.
    pub fn all_match(selectors: &[Self], device: &Device) -> Result<bool, Text> {
        let mut verdicts = selectors.iter().map(|one| one.0.matches(device));
        verdicts.find(|verdict| *verdict != Ok(true)).unwrap_or(Ok(true))
    }
}

impl fmt::Debug for DeviceSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expression().fmt(f)
    }
}

impl PartialEq for DeviceSelector {
    fn eq(&self, other: &Self) -> bool {
        self.0.expression() == other.0.expression()
    }
}

impl Eq for DeviceSelector {}

impl Ord for DeviceSelector {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.expression().cmp(other.0.expression())
    }
}

impl PartialOrd for DeviceSelector {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for DeviceSelector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.expression().hash(state);
    }
}
