//! Whom a job may have moved: restartable pods, each of which fits on another node at once.

use std::cell::RefCell;
use std::sync::Arc;

use cache::PodSet;
use model::{NodeId, Uid};
use rustc_hash::FxHashMap;

use super::departures::{Cost, Departures};
use super::preemptible::Preemptible;
use crate::index::running::RunningPod;
use crate::placement::score;
use crate::state::class::Candidate;
use crate::state::transaction::Transaction;
use crate::timeline::End;

/// A replacement takes the best of the first this many nodes that have room for it.
const MOST_TARGETS: usize = 64;

pub struct Movable<'s, 'a> {
    /// The pods that may be evicted, under rights that allow moves only.
    victims: &'s Preemptible<'s, 'a>,
    replacements: RefCell<FxHashMap<&'a Uid, Option<Candidate<'a>>>>,
    /// Where each pod went when it was last removed.
    targets: RefCell<FxHashMap<&'a Uid, NodeId>>,
}

impl<'s, 'a> Movable<'s, 'a> {
    pub fn new(victims: &'s Preemptible<'s, 'a>) -> Self {
        Self { victims, replacements: RefCell::default(), targets: RefCell::default() }
    }

    pub fn target(&self, pod: &Uid) -> Option<NodeId> {
        self.targets.borrow().get(pod).copied()
    }

    fn find_target(
        &self,
        transaction: &mut Transaction<'a>,
        running: RunningPod<'a>,
    ) -> Option<NodeId> {
        let mut replacements = self.replacements.borrow_mut();
        let known = replacements
            .entry(&running.pod.uid)
            .or_insert_with(|| replacement(transaction, running));
        let candidate = (*known)?;
        // Room that other pods have yet to leave is not there at once.
        let open =
            transaction.snapshot.nodes.room.covering(&candidate.class.needs).filter(|&node| {
                node != running.node
                    && candidate.class.fits(transaction.row(node))
                    && transaction.admits(candidate, node)
            });
        open.take(MOST_TARGETS).min_by_key(|&node| score::lone_score(transaction, candidate, node))
    }
}

impl<'a> Departures<'a> for Movable<'_, 'a> {
    const ARE_EVICTIONS: bool = true;

    /// A pod loses only its progress, so its priority does not count.
    fn cost(&self, running: RunningPod<'a>) -> Option<Cost> {
        Some(Cost { worst: 0, ..self.victims.cost(running)? })
    }

    fn nodes(&self, transaction: &Transaction<'a>) -> impl Iterator<Item = (i64, NodeId)> {
        transaction.snapshot.index.running.with_restartables.iter().map(|&node| (0, node))
    }

    fn remove(&self, transaction: &mut Transaction<'a>, running: RunningPod<'a>) -> bool {
        transaction.attempt(|transaction| {
            let target = self
                .victims
                .remove(transaction, running)
                .then(|| self.find_target(transaction, running));
            let Some((node, queue)) = target.flatten().zip(running.queue) else { return false };
            transaction.withhold(queue, node, running.pod.shape.requests.clone());
            self.targets.borrow_mut().insert(&running.pod.uid, node);
            true
        })
    }
}

/// The candidate for the pod that would replace a moved one. `None` if a rule between pods concerns it, or if it
/// selects among devices: the room that is kept stands for resources only, so such a rule could bar the replacement
/// after all.
fn replacement<'a>(
    transaction: &mut Transaction<'a>,
    running: RunningPod<'a>,
) -> Option<Candidate<'a>> {
    let (snapshot, (pod, key)) =
        (transaction.snapshot, transaction.snapshot.cache.replacement(running.pod));
    if pod.shape.terms().next().is_some() || pod.shape.constraints().next().is_some() {
        return None;
    }
    let set = snapshot.made_up_sets.alloc(PodSet::new(Arc::new(key)));
    set.insert(&Arc::new(pod));
    let class = transaction.class_of(set);
    let is_free = class.terms.required().next().is_none() && !class.is_picky();
    is_free.then_some(Candidate {
        class,
        queue: running.queue?,
        is_in_gang: false,
        ends: End::Unknown,
        topology: None,
        set: 0,
    })
}
