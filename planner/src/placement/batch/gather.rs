//! Places the first pod of each group that pod affinity keeps together.
//!
//! That pod picks the domain for the whole group, a choice that a flow cannot express. Packed tightly it would strand
//! the rest, so it goes where there is most room, and the flow then places the others around it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cache::SubjectId;
use model::NodeId;

use super::demand::Batch;
use super::pack::{self, Lot};
use crate::placement::score;
use crate::rules::inter_pod::counter::CounterId;
use crate::rules::node::backoff;
use crate::timeline::NOW;

/// Places the first pod of each affinity group of these classes that has no placed pod yet.
pub fn found_groups(batch: &mut Batch<'_, '_>, classes: &[usize]) {
    // Each group is first placed whole as a trial, so that the next does not count on the same room.
    let (sought, start, mut founders) = (sought(batch), batch.checkpoint(), Vec::new());
    for &class in classes {
        let counters =
            batch.class(class).subjects.iter().filter_map(|subject| sought.get(subject)).flatten();
        let empty = counters.map(|&id| batch.counter(id)).filter(|counter| counter.total(NOW) == 0);
        let Some(topology) =
            empty.map(|counter| &counter.topology).max_by_key(|found| found.size())
        else {
            continue;
        };
        let domains = topology.split(&Vec::from_iter(
            batch.nodes.iter().copied().filter(|&node| batch.is_open(class, node)),
        ));
        let merit = |nodes: &&Vec<NodeId>| {
            let pods: u64 = nodes.iter().map(|&node| batch.room(class, node)).sum();
            let penalty = nodes.iter().map(|&node| batch.penalty(class, node, |_| true)).min();
            let roominess = |&node: &NodeId| {
                score::roominess(batch.snapshot.nodes, |at| batch.free(node)[at] as f64)
            };
            let room = nodes.iter().map(roominess).sum::<f64>() * 1e9;
            (
                penalty > Some(backoff::SHUNNING / 2),
                Reverse(pods.min(batch.left(class))),
                penalty,
                Reverse(room as u64),
            )
        };
        let (Some(nodes), first) = (domains.iter().min_by_key(merit), batch.checkpoint()) else {
            continue;
        };
        pack::fill(batch, class, vec![Lot { nodes, pods: u64::MAX, mix: &[] }]);
        founders.extend(batch.placements(first).first().copied());
    }
    batch.rollback(start);
    founders.into_iter().for_each(|(class, node)| _ = batch.place(class, node));
}

/// The counters of pods that some class must or would like to be near.
fn sought(batch: &Batch<'_, '_>) -> BTreeMap<SubjectId, Vec<CounterId>> {
    let mut sought = BTreeMap::<_, Vec<_>>::new();
    for terms in batch.demands.iter().map(|demand| &demand.class.terms) {
        let attracting =
            terms.preferred.iter().filter(|one| batch.heeds_preferences && one.points < 0);
        for id in terms
            .near
            .iter()
            .flat_map(|near| near.counters.clone())
            .chain(attracting.map(|one| one.counter))
        {
            batch
                .counter(id)
                .subject
                .into_iter()
                .for_each(|subject| sought.entry(subject).or_default().push(id));
        }
    }
    sought
}
