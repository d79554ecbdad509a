//! The last look at a round's victims, once every job has been served.

use crate::index::running::RunningPod;
use crate::round::Round;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Takes back the evictions that have become needless, since a later job's victims may free enough for an earlier job
/// too. Returns whether any victim was spared.
pub fn spare_victims(round: &mut Round<'_>) -> bool {
    if round.plan.preemptions.len() < 2 {
        return false;
    }
    let (snapshot, victims) =
        (round.snapshot, BTreeSet::from_iter(round.plan.victims().map(|(pod, _)| &pod.uid)));
    // The members of a gang that is evicted whole can only be spared together.
    let mut units = BTreeMap::<_, Vec<RunningPod<'_>>>::new();
    let mut seen = BTreeSet::new();
    for running in round
        .transaction
        .vacated(0)
        .filter(|running| victims.contains(&running.pod.uid) && seen.insert(&running.pod.uid))
    {
        let gang = running
            .pod
            .gang_key()
            .filter(|&key| round.transaction.evicts_whole(snapshot.gang(key)));
        units.entry(gang.ok_or(&running.pod.uid)).or_default().push(running);
    }
    let mut units = Vec::from_iter(units.into_values());
    units.sort_by_key(|unit| (Reverse((unit[0].pod.priority, unit.len())), unit[0].pod.started));
    units.retain(|unit| {
        round
            .transaction
            .attempt(|transaction| unit.iter().all(|&running| transaction.spare(running)))
    });
    let spared = BTreeSet::from_iter(units.iter().flatten().map(|running| &running.pod.uid));
    round
        .plan
        .preemptions
        .iter_mut()
        .for_each(|one| one.victims.retain(|(pod, _)| !spared.contains(&pod.uid)));
    for running in units.iter().flatten() {
        running.queue.into_iter().for_each(|queue| round.shares.add(queue, &running.pod.room()));
    }
    !spared.is_empty()
}

/// Notes which Jobs do not survive all the victims of a plan.
pub fn note_failing_jobs(round: &mut Round<'_>) {
    let (snapshot, transaction) = (round.snapshot, &round.transaction);
    for preemption in &mut round.plan.preemptions {
        let victims =
            preemption.victims.iter().filter_map(|(pod, _)| Some(snapshot.cache.pod(&pod.uid)?.0));
        let fatal =
            victims.filter(|pod| snapshot.cache.fails_job(pod, transaction.lost_siblings(pod)));
        preemption.failing_jobs = fatal.filter_map(|pod| pod.controller().cloned()).collect();
    }
}
