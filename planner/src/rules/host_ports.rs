//! Host ports: no two pods on a node listen on the same one.

use std::collections::BTreeSet;

use model::{Cause, Class, HostPort, Mark};

use crate::round::counters::{Couplings, Division, Registry, Subject};

pub fn couple(
    class: &Class,
    marks: &BTreeSet<Mark>,
    registry: &mut Registry<'_>,
    couplings: &mut Couplings,
) {
    for wanted in &class.shape.host_ports {
        for mark in marks {
            if matches!(mark, Mark::Port(other) if conflict(wanted, other)) {
                let counter = registry.counter(Subject::Bearers(mark.clone()), Division::Hosts);
                couplings.apart.push((counter, Cause::HostPort));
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
