//! Inline GCE, EBS, iSCSI and RBD disks: pods on one node share one only if all just read it.

use std::collections::BTreeSet;

use model::{Cause, Class, Disk, Mark};

use crate::round::counters::{Couplings, Division, Registry, Subject};

pub fn couple(
    class: &Class,
    marks: &BTreeSet<Mark>,
    registry: &mut Registry<'_>,
    couplings: &mut Couplings,
) {
    for mark in class.shape.disks.iter().flat_map(rivals).filter(|mark| marks.contains(mark)) {
        couplings
            .apart
            .push((registry.counter(Subject::Bearers(mark), Division::Hosts), Cause::Disk));
    }
}

/// The uses of a disk that this one cannot run beside.
pub fn rivals(disk: &Disk) -> impl Iterator<Item = Mark> {
    let modes = [false, true].into_iter().filter(|&read_only| !(read_only && disk.read_only));
    modes.map(|read_only| Mark::Disk(Disk { id: disk.id.clone(), read_only }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_readers_share() {
        let [writer, reader] = [false, true].map(|read_only| Disk { id: "d".into(), read_only });
        assert!(rivals(&reader).eq([Mark::Disk(writer.clone())]));
        assert!(rivals(&writer).eq([writer.clone(), reader].map(Mark::Disk)));
    }
}
