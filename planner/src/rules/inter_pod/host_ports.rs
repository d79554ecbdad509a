//! Host ports: no two pods on a node listen on the same one.

use model::{Cause, HostPort, PodConstraint};

use super::topology::Division;
use super::{Described, Registry, Terms};

pub(super) fn add_terms(pod: &Described<'_>, registry: &mut Registry<'_>, terms: &mut Terms) {
    for wanted in &pod.shape.host_ports {
        let first = PodConstraint::HostPort(HostPort { address: None, ..wanted.clone() });
        for (constraint, subject) in registry.counts.constraints_from(first) {
            match constraint {
                PodConstraint::HostPort(other) if conflict(wanted, other) => {
                    terms.apart.push((
                        (registry.counter)(Some(subject), Division::Hosts),
                        Cause::HostPort,
                    ));
                }
                PodConstraint::HostPort(other) if other.port == wanted.port => {}
                _ => break,
            }
        }
    }
}

pub fn conflict(a: &HostPort, b: &HostPort) -> bool {
    (a.port, &a.protocol) == (b.port, &b.protocol)
        && (a.address.is_none() || b.address.is_none() || a.address == b.address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_conflict_on_one_protocol_and_overlapping_addresses() {
        let port = |port, protocol: &str, address: Option<&str>| HostPort {
            port,
            protocol: protocol.into(),
            address: address.map(Into::into),
        };
        let local = port(80, "TCP", Some("127.0.0.1"));
        assert!(conflict(&local, &local));
        assert!(conflict(&local, &port(80, "TCP", None)));
        assert!(conflict(&port(80, "TCP", None), &local));
        assert!(!conflict(&local, &port(80, "TCP", Some("::"))));
        assert!(!conflict(&local, &port(80, "UDP", None)));
        assert!(!conflict(&local, &port(81, "TCP", None)));
    }
}
