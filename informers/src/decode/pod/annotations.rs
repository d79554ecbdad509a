//! Annotations that the API server does not check, and that must be right before a pod is bound.

use model::{Form, Obstacle};

use crate::decode::Metadata;
use crate::decode::quantity::Quantity;

const BANDWIDTHS: [&str; 2] = ["kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth"];

/// A bad bandwidth would leave the pod in ContainerCreating, holding its room. A mistyped annotation
/// of weir's would silently do nothing.
pub fn obstacle(metadata: &Metadata) -> Option<Obstacle> {
    metadata.annotations.iter().find_map(|(key, value)| {
        let expected = if BANDWIDTHS.contains(&key.as_str()) {
            (!is_bandwidth(value)).then_some(Form::Bandwidth)
        } else {
            key.starts_with("weir/").then_some(Form::Absent)
        };
        Some(Obstacle::Annotation { expected: expected?, key: key.clone(), value: value.clone() })
    })
}

fn is_bandwidth(value: &str) -> bool {
    let bits = value.parse::<Quantity>().map(|quantity| quantity.amount("bandwidth"));
    value == value.trim() && bits.is_ok_and(|bits| (1000..=10_u64.pow(15)).contains(&bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bandwidth_is_a_quantity_within_the_runtimes_range() {
        assert!(["1k", "10M", "1Gi", "1P"].into_iter().all(is_bandwidth));
        assert!(!["", "999", "2P", "10m", "10Mbps", " 10M", "-1M"].into_iter().any(is_bandwidth));
    }
}
