//! Annotations that the API server does not check, and that must be right before a pod is bound.

use model::{Form, Obstacle, StartLink};

use crate::decode::declaration::{GANG_MINIMUM, PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY, invalid};
use crate::decode::quantity::Quantity;
use crate::decode::{Metadata, parse_duration};

pub const RUNTIME: &str = "weir/runtime";
pub const DO_NOT_PREEMPT: &str = "weir/do-not-preempt";
pub const RESTARTABLE: &str = "weir/restartable";
const BANDWIDTHS: [&str; 2] = ["kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth"];

/// Finds an invalid annotation. A bad bandwidth would leave the pod in ContainerCreating, holding its room. A mistyped
/// annotation of weir's would silently do nothing.
pub fn obstacle(metadata: &Metadata) -> Option<Obstacle> {
    metadata.annotations.iter().find_map(|(key, value)| {
        let (is_right, expected) = match key.as_str() {
            key if BANDWIDTHS.contains(&key) => (is_bandwidth(value), Form::Bandwidth),
            RUNTIME => (parse_duration(value).is_some_and(|seconds| seconds > 0), Form::Duration),
            DO_NOT_PREEMPT | RESTARTABLE => (value == "true" || value == "false", Form::Boolean),
            REQUIRED_TOPOLOGY => (is_label_key(value), Form::LabelKey),
            PREFERRED_TOPOLOGY => {
                (value.split(',').map(str::trim).all(is_label_key), Form::LabelKeys)
            }
            GANG_MINIMUM | StartLink::ANNOTATION => return None,
            key => (!key.starts_with("weir/"), Form::Absent),
        };
        (!is_right).then(|| invalid(key, value, expected))
    })
}

fn is_label_key(key: &str) -> bool {
    (1..=317).contains(&key.len())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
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
