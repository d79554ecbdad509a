//! Packing or spreading, which the policy chooses and a queue may choose otherwise.

use serde::{Deserialize, Serialize};

/// Which node a pod gets when several suit it equally.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    /// The fullest node, which keeps whole nodes free for large pods.
    #[default]
    Pack,
    /// The emptiest node.
    Spread,
}

impl Strategy {
    pub fn name(self) -> &'static str {
        ["pack", "spread"][self as usize]
    }
}
