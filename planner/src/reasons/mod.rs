//! Why pods wait. This is worked out only for the jobs that a round is asked to explain, after the
//! round has decided everything else.

mod nodes;
mod shortfall;
mod sorted_room;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use model::{GangTrouble, Quota, Reason, Remark, Reservation};
use nodes::Confinement;
use sorted_room::SortedRoom;

use crate::index::size_class::JobId;
use crate::job::{Job, Signature, Subject, Task};
use crate::placement::gang::domains::Required;
use crate::round::Round;

/// What has been worked out for jobs that are alike.
#[derive(Default)]
struct Known<'a> {
    pods: BTreeMap<Signature<'a>, Reason>,
    /// Why each kind of gang cannot start, and whether autoscalers overlook it.
    gangs: BTreeMap<Signature<'a>, (GangTrouble, bool)>,
    room: OnceCell<SortedRoom>,
}

/// Notes the reason of a job for which room is about to be made, which the state would not show later.
pub fn note<'a>(round: &mut Round<'a>, job: &Job<'a>) {
    match job.task {
        task if !round.id(task).is_some_and(|id| round.agenda.explained.contains(&id)) => {}
        Task::Set(set)
            if round.sets[set].reason.is_some() || round.follows_preemption(job.task) => {}
        Task::Set(set) => round.sets[set].reason = Some(of_pod(round, job, &mut Known::default())),
        Task::Gang(gang) => {
            round.gangs[gang].reason = Some(of_gang(round, gang, job, &mut Known::default()))
        }
    }
}

/// Adds to a job's noted reason that room is being made for it. Without a reservation, drops that reason.
pub fn conclude(round: &mut Round<'_>, job: &Job<'_>, reservation: Option<Reservation>) {
    let reserved = |reason| Some(Reason::Reserved(Box::new(reason), reservation?));
    match (job.task, job.subject) {
        (Task::Set(set), Subject::Pod(pod)) => {
            round.plan.pod_reasons.extend(
                round.sets[set]
                    .reason
                    .clone()
                    .and_then(reserved)
                    .map(|reason| (pod.uid.clone(), reason)),
            );
        }
        (Task::Gang(gang), _) => {
            round.gangs[gang].reason = round.gangs[gang].reason.take().and_then(reserved)
        }
        (Task::Set(_), Subject::Gang(_)) => {}
    }
}

/// Puts the reasons of some jobs into the plan.
pub fn explain(round: &mut Round<'_>, jobs: &[JobId]) {
    let mut known = Known::default();
    for &id in jobs {
        // A gang that the round did not try has not started in it, but may have before.
        if let Some(Task::Gang(gang)) = round.enter(id) {
            round.gangs[gang].has_started = round.minimum(gang).missing.pods == 0;
        }
        round.entered[&id].into_iter().for_each(|task| explain_task(round, task, &mut known));
    }
    let blocked = round.blocked.drain(..).filter(|(job, ..)| jobs.binary_search(job).is_ok());
    round.plan.reasons.extend(blocked.map(|(_, set, reason)| (set, reason)));
}

fn explain_task<'a>(round: &mut Round<'a>, task: Task, known: &mut Known<'a>) {
    let yielding = |round: &Round<'_>, task| {
        round.is_among(task, &round.agenda.withheld).then_some(Reason::Yielding)
    };
    let of_minimum = match task {
        Task::Gang(gang) if round.is_evicted(gang) => Some(Reason::Gang(
            round.gangs[gang].pending.gang.key.group.clone(),
            GangTrouble::Evicted,
        )),
        Task::Gang(gang)
            if !round.gangs[gang].has_started && !round.gangs[gang].sets.is_empty() =>
        {
            let noted = round.gangs[gang].reason.take().or(yielding(round, task));
            Some(noted.unwrap_or_else(|| of_gang(round, gang, &round.minimum(gang), known)))
        }
        _ => None,
    };
    // A job that this round has not tried still has what the last search found.
    let last = round.id(task).filter(|id| !round.snapshot.index.jobs.active.contains(id));
    let last = last.and_then(|id| round.snapshot.index.jobs.blocking_budget(id)).cloned();
    let budget = round.wait(task).budget.clone().or(last);
    for id in round.sets_of(task) {
        let set = &round.sets[id];
        let Some(pod) = set.set.pods().next().filter(|_| set.part().pods > 0) else { continue };
        let noted = of_minimum
            .clone()
            .or(set.reason.clone().filter(|_| set.head.is_none()))
            .or(yielding(round, Task::Set(id)));
        let reason = noted.unwrap_or_else(|| of_pod(round, &round.single(id, pod), known));
        let budget = budget
            .clone()
            .filter(|_| !matches!(reason, Reason::Reserved(_, Reservation::Preemption)));
        round.plan.reasons.insert(set.id, reason.with(budget));
    }
}

fn of_pod<'a>(round: &Round<'a>, job: &Job<'a>, known: &mut Known<'a>) -> Reason {
    let count = || {
        let (member, required) =
            (job.parts[0].candidate, Required::new(round.snapshot, job, &job.parts[0]));
        let confinement =
            member.topology.and_then(|topology| topology.required.clone()).map(|key| Confinement {
                key,
                nodes: round.snapshot.nodes.ids().filter(|&node| required.allows(node)).collect(),
            });
        let room = known.room.get_or_init(|| SortedRoom::new(&round.transaction));
        nodes::count(&round.transaction, room, member, confinement.as_ref(), &[])
    };
    over_cap(round, job).unwrap_or_else(|| match job.signature(&round.transaction) {
        Some(signature) => known.pods.entry(signature).or_insert_with(count).clone(),
        None => count(),
    })
}

fn of_gang<'a>(round: &mut Round<'a>, id: usize, job: &Job<'a>, known: &mut Known<'a>) -> Reason {
    if let Some(reason) = over_cap(round, job) {
        return reason;
    }
    let gang = round.gangs[id].pending.gang;
    let signature = job.signature(&round.transaction).filter(|_| gang.present() == 0);
    let room = known.room.get_or_init(|| SortedRoom::new(&round.transaction));
    let mut explain = || {
        let trouble = shortfall::explain(&mut round.transaction, room, job, gang.present());
        let is_hidden =
            shortfall::is_hidden_from_autoscalers(&mut round.transaction, job, &trouble);
        (trouble, is_hidden)
    };
    let (trouble, is_hidden) = match signature {
        Some(signature) => known.gangs.entry(signature).or_insert_with(explain).clone(),
        None => explain(),
    };
    let remark = || match round.snapshot.cache.memory.node_requests.get(&gang.key.id()) {
        Some(request) => Remark::NodesRequested(request.name.clone()),
        None => Remark::NoScaleUp,
    };
    Reason::Gang(gang.key.group.clone(), trouble).with(is_hidden.then(remark))
}

/// A cap comes before any other reason, since new nodes would not help.
fn over_cap(round: &Round<'_>, job: &Job<'_>) -> Option<Reason> {
    let queues = round.snapshot.queues;
    let total = queues.is_capped(job.queue).then(|| job.total())?;
    let asks = |quota: &Quota| job.asks(&total, quota);
    let (id, is_kept) = round.transaction.breach(job.queue, asks)?;
    let (queue, quota) =
        (queues.all[queues.quotas[id].queue].name.clone(), queues.quotas[id].quota.clone());
    Some(Reason::OverCap { queue, asked: asks(&quota), quota, is_kept })
}
