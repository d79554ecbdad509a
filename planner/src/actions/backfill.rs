//! Backfill: starts a single pod on held room, if it ends before that room is needed.
//!
//! A gang needs no action for that. It states when its last member ends, and is allocated accordingly.

use model::Pod;

use crate::job::Job;
use crate::placement::gang::domains::Required;
use crate::round::Round;
use crate::state::class::Candidate;
use crate::timeline::SOMEDAY;

/// Starts the first pod of a job's set that is short enough, which need not be the job's own.
pub fn backfill<'a>(round: &mut Round<'a>, job: &Job<'a>) -> bool {
    let (snapshot, candidate) = (round.snapshot, job.parts[0].candidate);
    let required = Required::new(snapshot, job, &job.parts[0]);
    let mut gaps =
        Vec::from_iter(round.transaction.due().iter().map(|(&node, &(due, _))| (due, node)));
    gaps.retain(|&(due, node)| {
        due != SOMEDAY
            && required.allows(node)
            && round.transaction.admits(Candidate { ends: snapshot.now, ..candidate }, node)
    });
    gaps.sort_unstable();
    let Some(&(latest, _)) = gaps.last() else { return false };
    let ends = |pod: &Pod| snapshot.cache.end_of(pod, snapshot.now).unwrap_or(SOMEDAY);
    // A pod that ends in time for a node can still be in the way of a hold through a cap.
    while let Some(pod) = round.sets[candidate.set].scan(|pod| ends(pod) < latest) {
        let (candidate, checkpoint) =
            (Candidate { ends: ends(pod), ..candidate }, round.transaction.checkpoint());
        if gaps.iter().any(|&(_, node)| round.transaction.assume(candidate, node)) {
            round.confirm_pod(checkpoint, pod, false);
            return true;
        }
    }
    false
}
