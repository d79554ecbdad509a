//! Defragment: makes room for a job by evicting restartable pods whose replacements fit elsewhere.

use std::collections::BTreeSet;

use model::{Relocation, Reservation};

use super::{Preempt, SHORTLIST, THOROUGH_STEPS, protecting, wait_for};
use crate::job::Job;
use crate::placement::victims::departures::Cost;
use crate::placement::victims::movable::Movable;
use crate::placement::victims::preemptible::{Preemptible, Rights};
use crate::placement::victims::search::Search;
use crate::placement::victims::shortlist;
use crate::reasons;
use crate::round::Round;

impl<'a> Preempt<'a> {
    /// Returns whether the job will fit once some restartable pods have moved, and reserves all that room if so.
    pub(super) fn defragment(&mut self, round: &mut Round<'a>, job: &Job<'a>) -> bool {
        let (snapshot, class) = (round.snapshot, round.size_class(job.task));
        let may_move = !snapshot.index.running.with_restartables.is_empty()
            && self.failed_moves.allow(snapshot, class, &job.total(), round.wait(job.task))
            && self.may_evict(round, job);
        if !may_move {
            return false;
        }
        round.count_out_leaving_pods();
        let (checkpoint, steps, growing) =
            (round.transaction.checkpoint(), snapshot.budget.spent(), BTreeSet::new());
        let (guaranteeing, protecting) = (Vec::new(), protecting(round, job));
        let rights = Rights {
            priority: job.priority,
            queue: job.queue,
            gang: job.gang(),
            guaranteeing,
            protecting,
            lender: None,
            moves: true,
        };
        let victims = Preemptible::new(snapshot, Some(rights), &growing);
        let movable = Movable::new(&victims);
        let search = Search { departures: &movable, job };
        let may_improve = |found: Cost, _| {
            found.pods > 1 && snapshot.budget.spent() - steps < THOROUGH_STEPS / 10
        };
        let solution = round.transaction.after_evictions(|transaction| {
            shortlist::search(&search, transaction, SHORTLIST, may_improve)
        });
        // A job that needs no move only waits for pods that are leaving anyway.
        let is_reserved = solution.is_some_and(|solution| {
            solution.cost.pods > 0 && {
                reasons::note(round, job);
                round
                    .transaction
                    .after_evictions(|transaction| search.apply(transaction, &solution))
            }
        });
        reasons::conclude(round, job, is_reserved.then_some(Reservation::Preemption));
        if !is_reserved {
            self.failed_moves.add(class, snapshot.budget.spent() - steps);
            round.wait(job.task).absorb(&wait_for(&victims));
            return false;
        }

        let moves = round.transaction.vacated(checkpoint).filter_map(|running| {
            let node = snapshot.state(movable.target(&running.pod.uid)?).name.clone();
            Some((
                running.pod.uid.clone(),
                Relocation { node, queue: snapshot.queues.all[running.queue?].path.clone() },
            ))
        });
        let moves = moves.collect();
        self.record(round, job, &victims, checkpoint, moves);
        true
    }
}
