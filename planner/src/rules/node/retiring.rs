//! Nodes that an autoscaler has marked for removal. Losing one stops a whole gang.

use model::Node;

const GOING: [&str; 3] =
    ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"];
const CANDIDATE: &str = "DeletionCandidateOfClusterAutoscaler";

/// It takes no gang, whatever the gang tolerates.
pub fn is_going(node: &Node) -> bool {
    node.taints.iter().any(|taint| GOING.contains(&taint.key.as_str()))
}

/// It takes a gang that fits nowhere else. The autoscaler would add no node for a gang that it
/// sees room for, and keeps a node that gets work.
pub fn is_candidate(node: &Node) -> bool {
    node.taints.iter().any(|taint| taint.key == CANDIDATE)
}
