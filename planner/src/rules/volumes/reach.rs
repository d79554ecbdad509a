//! The nodes that can reach a volume, by its node affinity and by its zone and region labels.

use model::{Node, Selector, Volume};

/// The old name of each label, and the present one.
const TOPOLOGY_LABELS: [[&str; 2]; 2] = [
    ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"],
    ["failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"],
];

pub fn reaches(volume: &Volume, node: &Node) -> bool {
    is_selected(&volume.nodes, node) && is_in_zone(volume, node)
}

pub fn is_selected(selectors: &Option<Vec<Selector>>, node: &Node) -> bool {
    selectors.as_ref().is_none_or(|any| any.iter().any(|selector| selector.matches(&node.labels)))
}

fn is_in_zone(volume: &Volume, node: &Node) -> bool {
    let allows = |key: &str, present: &str| {
        let Some(label) = volume.labels.get(key) else { return true };
        let mut zones = label.split("__");
        let own = node.labels.get(key).or_else(|| node.labels.get(present));
        // A label with an empty part is malformed, and Kubernetes ignores it.
        zones.clone().any(str::is_empty) || own.is_some_and(|own| zones.any(|zone| zone == own))
    };
    // A node with none of the labels is taken to be in a cluster of one zone.
    TOPOLOGY_LABELS.iter().all(|[old, present]| allows(old, present) && allows(present, present))
        || TOPOLOGY_LABELS.as_flattened().iter().all(|key| node.labels.get(key).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zone_labels_bind_the_nodes_that_have_any() {
        let [[old, zone], [_, region]] = TOPOLOGY_LABELS;
        let cases = [
            ((zone, "a__b"), (zone, "b"), true),
            ((zone, "a"), (zone, "b"), false),
            ((old, "a"), (zone, "a"), true),
            ((zone, "a"), (old, "a"), false),
            ((zone, "a"), (region, "r"), false),
            ((zone, "a"), ("other", "b"), true),
            ((zone, ""), (zone, "b"), true),
        ];
        for (of_volume, of_node, expected) in cases {
            let volume = Volume { labels: [of_volume].into_iter().collect(), ..Volume::default() };
            let node = Node { labels: [of_node].into_iter().collect(), ..Node::default() };
            assert_eq!(reaches(&volume, &node), expected, "{of_volume:?} {of_node:?}");
        }
    }
}
