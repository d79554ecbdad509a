//! Inline GCE, EBS, iSCSI and RBD disks: pods on one node share one only if all just read it.

use cache::Subject;
use model::{Cause, Disk, PodConstraint};

use super::topology::Division;
use super::{Described, Registry, Terms};

pub(super) fn add_terms(pod: &Described<'_>, registry: &mut Registry<'_>, terms: &mut Terms) {
    for rival in pod.shape.disks.iter().flat_map(rivals) {
        if let Some(subject) = registry.counts.id(&Subject::Imposing(rival)) {
            terms.apart.push(((registry.counter)(Some(subject), Division::Hosts), Cause::Disk));
        }
    }
}

/// The uses of a disk that this one cannot run beside.
pub fn rivals(disk: &Disk) -> impl Iterator<Item = PodConstraint> {
    let modes = [false, true].into_iter().filter(|&read_only| !(read_only && disk.read_only));
    modes.map(|read_only| PodConstraint::Disk(Disk { id: disk.id.clone(), read_only }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_readers_share() {
        let [writer, reader] = [false, true].map(|read_only| Disk { id: "d".into(), read_only });
        assert!(rivals(&reader).eq([PodConstraint::Disk(writer.clone())]));
        assert!(rivals(&writer).eq([writer.clone(), reader].map(PodConstraint::Disk)));
    }
}
