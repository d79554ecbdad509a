//! Nodes that an autoscaler has marked for removal. Losing one stops a whole gang.

use model::Node;

const GOING: [&str; 3] =
    ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"];
const CANDIDATE: &str = "DeletionCandidateOfClusterAutoscaler";

/// Whether an autoscaler is removing a node. Such a node takes no gang, whatever the gang tolerates.
pub fn is_going(node: &Node) -> bool {
    node.taints.iter().any(|taint| GOING.contains(&taint.key.as_str()))
}

/// Whether an autoscaler may remove a node soon. Such a node still takes a gang that fits nowhere else: the autoscaler
/// would add no node for a gang that it sees room for, and keeps a node that gets work.
pub fn is_candidate(node: &Node) -> bool {
    node.taints.iter().any(|taint| taint.key == CANDIDATE)
}
