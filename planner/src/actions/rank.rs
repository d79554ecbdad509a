//! What goes before fair shares: guarantees, priorities, and what a job is owed from earlier rounds.

use std::cmp::Reverse;

use model::Text;

use crate::index::queues::{QueueId, Queues, ROOT};
use crate::job::Task;
use crate::order::{Precedence, Rank};
use crate::round::Round;

pub fn rank(round: &Round<'_>, task: Task, precedence: Precedence) -> Rank {
    let (snapshot, priority) = (round.snapshot, Reverse(round.priority(task)));
    let is_first = match precedence {
        Precedence::Interrupted => {
            return Rank {
                guarantee: Reverse(usize::MAX),
                priority: Reverse(i32::MAX),
                precedence,
            };
        }
        // With preemption on, a gang that is mended ahead of higher-ranked jobs would only be evicted by them.
        Precedence::Mending => !snapshot.policy.preemption.enabled,
        // A nominee's own evictions can bring other jobs within a guarantee, which would put them ahead of it.
        Precedence::Nominated => snapshot.queues.has_guarantees,
        Precedence::PodsToCome | Precedence::FirstHold | Precedence::Hold(_) | Precedence::None => {
            false
        }
    };
    if is_first {
        return Rank { guarantee: Reverse(usize::MAX), priority, precedence };
    }
    let job = snapshot.queues.has_guarantees.then(|| round.job(task)).flatten();
    let guaranteeing =
        job.map(|job| job.guaranteeing_queues(&round.transaction)).unwrap_or_default();
    Rank { guarantee: depth(snapshot.queues, &guaranteeing), priority, precedence }
}

/// The depth of the lowest of the queues whose guarantee covers a job, or 0 if there is none.
pub fn depth(queues: &Queues, guaranteeing: &[QueueId]) -> Reverse<usize> {
    Reverse(queues.all[guaranteeing.first().copied().unwrap_or(ROOT)].depth)
}

pub fn precedence(round: &Round<'_>, task: Task) -> Precedence {
    let is_nominated =
        || round.sets_of(task).any(|set| round.sets[set].set.key.nominated.is_some());
    let gang = match task {
        Task::Set(_) if is_nominated() => return Precedence::Nominated,
        Task::Set(set) => {
            return of_hold(round, || round.sets[set].head.map(|pod| pod.uid.0.clone()));
        }
        Task::Gang(gang) => &round.gangs[gang],
    };
    let (key, has_members) = (gang.pending.gang.key, gang.pending.gang.placed_count() > 0);
    if has_members && !gang.pending.gang.is_whole() {
        if round.agenda.interrupted.contains(key) {
            Precedence::Interrupted
        } else {
            Precedence::Mending
        }
    } else if gang.pending.is_returning && !has_members {
        Precedence::Mending
    } else if is_nominated() {
        Precedence::Nominated
    } else if has_members && !gang.to_come.is_empty() {
        Precedence::PodsToCome
    } else if has_members {
        // A gang's extra members get their turns only after the gang's own, so it takes their best precedence.
        round
            .sets_of(task)
            .map(|set| precedence(round, Task::Set(set)))
            .min()
            .unwrap_or(Precedence::None)
    } else {
        of_hold(round, || Some(key.id()))
    }
}

fn of_hold(round: &Round<'_>, name: impl FnOnce() -> Option<Text>) -> Precedence {
    let holds = &round.snapshot.cache.memory.holds;
    match (!holds.is_empty()).then(name).flatten().and_then(|name| holds.get(&name)) {
        Some(record) if record.is_first => Precedence::FirstHold,
        Some(record) if !record.nodes.is_empty() => Precedence::Hold(record.number),
        _ => Precedence::None,
    }
}
