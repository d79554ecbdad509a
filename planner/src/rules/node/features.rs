//! The features that a pod needs its node's kubelet to declare.

use model::{Cause, Node, NodeRules};

pub fn check(rules: &NodeRules, node: &Node) -> Option<Cause> {
    let missing =
        rules.features.iter().find(|&name| node.features.iter().all(|declared| declared != name));
    missing.copied().map(Cause::MissingFeature)
}
