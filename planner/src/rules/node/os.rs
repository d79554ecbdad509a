//! `spec.os`. kube-scheduler ignores it, but the kubelet rejects a pod meant for another system.

use model::{Cause, Node, NodeRules};

pub const LABEL: &str = "kubernetes.io/os";

pub fn check(rules: &NodeRules, node: &Node) -> Option<Cause> {
    (rules.os.as_ref()? != node.labels.get(LABEL)?).then_some(Cause::Os)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stated_difference_bars_a_node() {
        let check = |pod: Option<&str>, node: Option<&str>| {
            let labels = node.map(|os| (LABEL, os)).into_iter().collect();
            let rules = NodeRules { os: pod.map(Into::into), ..NodeRules::default() };
            check(&rules, &Node { labels, ..Node::default() })
        };
        assert_eq!(check(Some("windows"), Some("linux")), Some(Cause::Os));
        assert_eq!(check(Some("linux"), Some("linux")), None);
        assert_eq!(check(None, Some("windows")), None);
        assert_eq!(check(Some("linux"), None), None);
    }
}
