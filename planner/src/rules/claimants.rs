//! The room that a node keeps for its [claimants](cache::NodeState::claimants).

use cache::NodeState;
use model::{Pod, Shape};

use super::inter_pod::host_ports;

/// Whether a pod fits some free room only at the cost of the claimants that it must make way for.
pub fn is_in_the_way(
    state: &NodeState,
    shape: &Shape,
    yields_to: impl Fn(&Pod) -> bool,
    free: impl Fn(&str) -> u64,
) -> bool {
    let claimants = || state.claimants().filter(|pod| yields_to(pod));
    let takes_room = shape.requests.iter().any(|(name, amount)| {
        let claimed =
            claimants().fold(0_u64, |sum, pod| sum.saturating_add(pod.shape.requests.get(name)));
        claimed > free(name).saturating_sub(amount)
    });
    let mut ports = claimants().flat_map(|pod| &pod.shape.host_ports);
    takes_room
        || ports.any(|port| shape.host_ports.iter().any(|own| host_ports::conflict(own, port)))
}
