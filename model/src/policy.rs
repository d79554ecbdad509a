//! The choices that an operator makes.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub strategy: Strategy,
    /// How much each resource counts in how full a node is. An unnamed one counts 1.
    pub weights: BTreeMap<Text, u32>,
}

/// Which node a pod gets when several suit it equally.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    /// The fullest, which keeps whole nodes free for large pods.
    #[default]
    Pack,
    /// The emptiest.
    Spread,
}
