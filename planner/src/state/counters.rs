//! The counters of the rules between pods. Each is made when the first class asks for it.

use cache::SubjectId;
use model::NodeId;
use rustc_hash::FxHashMap;

use super::snapshot::Snapshot;
use crate::rules::inter_pod::counter::{Counter, CounterId, Counters};
use crate::rules::inter_pod::topology::Division;
use crate::timeline::{Sign, Stages};

#[derive(Default)]
pub struct LazyCounters {
    pub all: Counters,
    ids: FxHashMap<(Option<SubjectId>, Division), CounterId>,
    subjects: FxHashMap<SubjectId, OfSubject>,
}

#[derive(Default)]
struct OfSubject {
    counters: Vec<CounterId>,
    /// The changes that the transaction has made to the subject's counts, to replay on counters that are made later.
    changes: Vec<(NodeId, Stages, Sign)>,
}

impl LazyCounters {
    pub fn get(
        &mut self,
        snapshot: &Snapshot<'_>,
        subject: Option<SubjectId>,
        division: Division,
    ) -> CounterId {
        *self.ids.entry((subject, division)).or_insert_with_key(|(_, division)| {
            let per_node =
                subject.into_iter().flat_map(|subject| snapshot.cache.affinity().per_node(subject));
            let per_node = per_node.inspect(|_| snapshot.budget.spend(8));
            let topology = snapshot.nodes.topology(snapshot.cache, division.clone());
            let id = self.all.push(Counter::new(subject, topology, per_node));
            if let Some(of_subject) =
                subject.map(|subject| self.subjects.entry(subject).or_default())
            {
                of_subject.changes.iter().for_each(|(node, stages, sign)| {
                    self.all[id].count(*node, stages.clone(), *sign)
                });
                of_subject.counters.push(id);
            }
            id
        })
    }

    /// Whether some class of this round reads a subject.
    pub fn is_read(&self, subject: SubjectId) -> bool {
        self.subjects.get(&subject).is_some_and(|of_subject| !of_subject.counters.is_empty())
    }

    /// Counts a pod in or out.
    pub fn count(&mut self, subjects: &[SubjectId], node: NodeId, stages: Stages, sign: Sign) {
        for &subject in subjects {
            let OfSubject { counters, changes } = self.subjects.entry(subject).or_default();
            counters.iter().for_each(|&id| self.all[id].count(node, stages.clone(), sign));
            if changes.pop_if(|last| *last == (node, stages.clone(), sign.opposite())).is_none() {
                changes.push((node, stages.clone(), sign));
            }
        }
    }
}
