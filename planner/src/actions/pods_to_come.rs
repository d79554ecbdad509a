//! Keeps room for the members of a gang that do not exist yet, and admits groups that wait for that.

use model::Hold;

use super::preempt::Preempt;
use crate::collections::sorted;
use crate::index::pending::PendingGang;
use crate::job::{Job, Task};
use crate::placement::gang::{self, to_come};
use crate::round::Round;
use crate::state::transaction::Checkpoint;

/// For this many seconds after a gang member has arrived, the next one is expected at any moment.
const ARRIVAL_GAP: i64 = 60;

/// Whether room is still kept for a gang's pods to come, which it is while they keep coming.
pub fn is_owed_room(round: &mut Round<'_>, id: usize) -> bool {
    let (pending, now) = (&round.gangs[id].pending, round.snapshot.now);
    if round.gangs[id].to_come.is_empty() {
        return false;
    }
    let lapses = last_arrival(pending, now).saturating_add(round.snapshot.policy.holds.lapse_after);
    let lapses = pending.owed.as_ref().map_or(lapses, |&(_, until)| until);
    if lapses > now {
        round.retry_at(Task::Gang(id), lapses);
    }
    lapses > now
}

fn last_arrival(pending: &PendingGang<'_>, now: i64) -> i64 {
    let arrivals = pending.gang.members().map(|(pod, node)| match node {
        Some(_) if pod.node.is_none() => now,
        _ => pod.started.unwrap_or(pod.created),
    });
    arrivals.chain(pending.awaits_pods.then_some(pending.since)).max().unwrap_or(i64::MIN).min(now)
}

/// Gives a started gang's waiting members the room that the gang is owed, and withholds the rest for its pods to come.
/// Skips the pod sets that `may_serve` rules out.
pub fn keep_room<'a>(
    round: &mut Round<'a>,
    preempt: &mut Preempt<'a>,
    id: usize,
    job: &Job<'a>,
    may_serve: impl Fn(&Round<'a>, Task) -> bool,
) {
    for set in round.gangs[id].sets.clone() {
        let requests = &round.sets[set].set.key.shape.requests;
        while requests.iter().any(|(name, _)| round.gangs[id].to_come.get(name) > 0)
            && let Some(member) =
                round.job(Task::Set(set)).filter(|member| may_serve(round, member.task))
        {
            let checkpoint = round.transaction.checkpoint();
            if gang::place(&mut round.transaction, &member) {
                round.confirm(checkpoint, false);
            } else if !preempt.preempt(round, &member) {
                break;
            }
        }
    }
    // The members that were placed in this round have chosen the domain.
    let job = &Job { anchors: round.gangs[id].anchors.clone(), ..job.clone() };
    let checkpoint = round.transaction.checkpoint();
    to_come::withhold(&mut round.transaction, job, checkpoint, round.gangs[id].to_come.clone());
    lend_surplus(round, id, checkpoint);
    record(round, job, checkpoint);
}

/// Opens the room withheld for a gang's pods to come to backfill while none of its pods waits, since a group may ask
/// for more than its pods ever will. At first a pod must end within [`ARRIVAL_GAP`] of the last arrival, and later
/// before the room would lapse.
fn lend_surplus(round: &mut Round<'_>, id: usize, checkpoint: Checkpoint) {
    let (pending, now) = (&round.gangs[id].pending, round.snapshot.now);
    if pending.owed.is_some()
        || !round.gangs[id].sets.is_empty()
        || round.gangs[id].to_come.is_empty()
    {
        return;
    }
    let (queue, latest) = (pending.queue, last_arrival(pending, now));
    let mut due = latest.saturating_add(ARRIVAL_GAP);
    if due > now {
        round.retry_at(Task::Gang(id), due);
    } else {
        due = latest.saturating_add(round.snapshot.policy.holds.lapse_after);
    }
    round.transaction.defer_withheld(queue, checkpoint, due);
}

/// Lets a group create its pods once its resources fit. One that has waited long is let in
/// anyway, because only pods can have room held, preempt, say why they wait, and get nodes added.
pub fn admit_group<'a>(round: &mut Round<'a>, id: usize, job: &Job<'a>) {
    let checkpoint = round.transaction.checkpoint();
    let fits = is_owed_room(round, id)
        && round
            .transaction
            .attempt(|transaction| to_come::withhold_rest(transaction, job, checkpoint));
    record(round, job, checkpoint);
    let pending = &round.gangs[id].pending;
    let overdue = pending.since.saturating_add(round.snapshot.policy.holds.least_wait());
    if fits || overdue <= round.snapshot.now {
        round.plan.admitted.push(pending.gang.key.group.clone());
    } else {
        round.retry_at(job.task, overdue);
    }
}

fn record(round: &mut Round<'_>, job: &Job<'_>, checkpoint: Checkpoint) {
    round
        .transaction
        .withheld_since(checkpoint)
        .for_each(|(_, amounts)| round.shares.add(job.queue, amounts));
    let nodes = sorted(
        round
            .transaction
            .withheld_since(checkpoint)
            .map(|(node, _)| round.snapshot.state(node).name.clone()),
    );
    if !nodes.is_empty() {
        let room = round.transaction.withheld_since(checkpoint);
        let name = |node| round.snapshot.state(node).name.clone();
        let room = room.map(|(node, amounts)| (name(node), amounts.clone())).collect();
        round.plan.holds.push(Hold {
            room,
            job: job.subject.to_ref(),
            nodes,
            is_for_pods_to_come: true,
            expected_start: None,
        });
    }
}
