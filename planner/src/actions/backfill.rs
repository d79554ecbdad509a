//! Backfill: starts a job on held or reserved room, if it leaves before that room is needed.
//!
//! While room is held, a round first tries the few jobs that gain most. Every other job gets its chance
//! in its own turn, by what it states. Restartable pods come last, and borrow what is left.

use std::sync::Arc;

use model::{Estimate, Evidence, Pod};

use super::allocate::Allocate;
use super::cursor::Cursor;
use super::hints::Hinted;
use crate::collections::sorted;
use crate::index::pending::JobKey;
use crate::index::queues::QueueId;
use crate::index::size_class::JobId;
use crate::job::{Job, Part, Task};
use crate::placement::finder::Finder;
use crate::placement::gang::domains::Required;
use crate::round::Round;
use crate::state::class::Candidate;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::Transaction;
use crate::timeline::End;

/// About how many of the oldest jobs a round weighs for backfill, and as many of the shortest.
const MOST_WEIGHED: usize = 128;

/// A job that could use held room.
#[derive(Clone, Copy)]
pub struct Filler<'a> {
    pub cursor: usize,
    pub job: JobId,
    /// The pod to start. `None` for a gang.
    pod: Option<&'a Arc<Pod>>,
    pub ends: End,
    gain: f64,
}

/// The jobs to try out of turn, those that gain most first.
pub fn fillers<'a>(round: &Round<'a>, cursors: &[Cursor<'a>]) -> Vec<Filler<'a>> {
    let (snapshot, transaction) = (round.snapshot, &round.transaction);
    let latest = transaction.due().values().map(|due| due.likely).max().unwrap_or(i64::MIN);
    let is_lent = transaction.due().values().any(|due| due.is_lent);
    let has_room = |cursor: &Cursor<'a>| {
        let ends = [
            (latest > snapshot.now).then_some(End::Likely(i64::MIN)),
            is_lent.then_some(End::OnDemand(i64::MIN)),
        ];
        let mut ends =
            ends.into_iter().take(if cursor.floor.key.is_gang { 1 } else { 2 }).flatten();
        ends.any(|ends| cursor.floor.ending(ends).could_start(transaction))
    };
    let open = Vec::from_iter(cursors.iter().enumerate().filter(|(_, cursor)| has_room(cursor)));
    let (most, mut fillers) = (MOST_WEIGHED.div_ceil(open.len().max(1)), Vec::new());

    for (at, cursor) in open {
        let (jobs, queue) = (&snapshot.index.jobs, cursor.floor.key.queue);
        let class = &jobs.classes[cursor.id];
        let oldest = class.members.iter().map(|member| member.job).take(most);
        let chosen = sorted(oldest.chain(class.by_runtime.iter().map(|&(_, job)| job).take(most)));
        let most = most.div_ceil(chosen.len().max(1));

        let mut weigh = |job, pod, since: i64, ends: End| {
            // The gain is the job's slowdown so far: the time from its arrival to its end, over its runtime. A job of
            // unknown runtime is weighed too, or jobs that state one could keep it waiting for ever.
            let end = if ends == End::Unknown { latest } else { ends.time() };
            let gain =
                end.saturating_sub(since) as f64 / end.saturating_sub(snapshot.now).max(1) as f64;

            let gain = if matches!(ends, End::OnDemand(_)) { 0.0 } else { gain };
            fillers.push(Filler { cursor: at, job, pod, ends, gain });
        };

        for job in chosen {
            let key = &jobs.all[job].key;
            let sets = key.pod_sets(snapshot.cache);
            if let JobKey::Gang(_) = key {
                let samples = sets.iter().flat_map(|(_, set)| {
                    set.pods().take(1).chain(set.shortest_first().next_back())
                });
                let ends = latest_end(snapshot, queue, samples);
                let since = jobs.member(job).map_or(snapshot.now, |(_, member)| member.age.0);
                (latest > snapshot.now).then(|| weigh(job, None, since, ends));
                continue;
            }
            for (_, set) in sets {
                let mut pods =
                    Vec::from_iter(set.pods().take(most).chain(set.shortest_first().take(most)));
                pods.sort_by_key(|pod| pod.seniority());
                pods.dedup_by_key(|pod| &pod.uid);
                for pod in pods {
                    let by_itself =
                        Some(end_of(snapshot, queue, pod)).filter(|_| latest > snapshot.now);
                    let on_demand = is_lent.then(|| on_demand(transaction, queue, pod)).flatten();
                    by_itself
                        .into_iter()
                        .chain(on_demand)
                        .for_each(|ends| weigh(job, Some(pod), pod.created, ends));
                }
            }
        }
    }
    snapshot.budget.spend(100 * fillers.len());
    fillers.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    fillers
}

/// Starts a filler, unless it has been served, or has more to wait for than room.
pub fn start<'a>(
    round: &mut Round<'a>,
    allocate: &mut Allocate<'a>,
    task: Task,
    filler: Filler<'a>,
) {
    match (task, filler.pod) {
        (Task::Set(set), Some(pod)) if round.sets[set].is_unserved(pod) => {
            start_pod(round, allocate, &round.single(set, pod), pod, filler.ends);
        }
        (Task::Gang(id), None) => {
            let (waiting, mut job) = (&round.gangs[id], round.minimum(id));
            let is_plain = !waiting.has_started
                && !round.growing.contains(waiting.pending.gang.key)
                && !round.plan.hold_records.contains_key(&job.subject.name())
                && waiting.pending.gang.placed_count() == 0
                && waiting.to_come.is_empty();
            if !is_plain || job.missing.pods == 0 {
                return;
            }
            let pods = round.sets_of(task).flat_map(|set| round.sets[set].set.pods());
            let ends = latest_end(round.snapshot, job.queue, pods);
            job.parts.iter_mut().for_each(|part| part.candidate.ends = ends);
            if allocate.start_gang(round, id, &job) {
                (round.gangs[id].has_started, round.gangs[id].is_backfilled) = (true, true);
            }
        }
        _ => {}
    }
}

/// Starts the first pod of a job's set that is sure to be short enough, which need not be the job's own.
/// A gang needs no such step: it states when its last member ends, and is allocated accordingly.
pub fn in_turn<'a>(round: &mut Round<'a>, allocate: &mut Allocate<'a>, job: &Job<'a>) -> bool {
    let (snapshot, candidate) = (round.snapshot, job.parts[0].candidate);
    if round.transaction.due().is_empty() && !snapshot.has_reservations() {
        return false;
    }
    let (shortest, transaction) =
        (Candidate { ends: End::Sure(snapshot.now), ..candidate }, &round.transaction);
    let gaps =
        transaction.nodes_with_room(shortest).filter(|&node| transaction.admits(shortest, node));
    let needed = gaps.flat_map(|node| {
        let reserved = snapshot
            .reservations_against(candidate.queue, node)
            .map(|one| one.from.saturating_add(1));
        reserved.chain(transaction.due().get(&node).map(|due| due.likely))
    });
    let Some(latest) = needed.max() else { return false };

    let ends =
        |pod: &Pod| snapshot.sure_end(pod, Some(candidate.queue)).map_or(End::Unknown, End::Sure);
    // A pod that ends in time for a node can still be in the way of a hold through a cap.
    while let Some(pod) = round.sets[candidate.set].scan(|pod| ends(pod).time() < latest) {
        if start_pod(round, allocate, job, pod, ends(pod)) {
            return true;
        }
    }
    false
}

/// Starts one pod as backfill. It tries held room first, since longer jobs could use the rest, then the flow's hint,
/// then any other node. Packing keeps an overrun to few nodes.
fn start_pod<'a>(
    round: &mut Round<'a>,
    allocate: &mut Allocate<'a>,
    job: &Job<'a>,
    pod: &'a Arc<Pod>,
    ends: End,
) -> bool {
    let part @ Part { candidate, .. } = job.parts[0];
    let (required, checkpoint) =
        (Required::new(round.snapshot, job, &part), round.transaction.checkpoint());
    let candidate = Candidate { ends, ..candidate };
    let place = |transaction: &mut Transaction<'a>, is_held: bool| {
        let is_open = |transaction: &Transaction<'a>, node| {
            required.allows(node) && transaction.due().contains_key(&node) == is_held
        };
        Finder::new(1).place(transaction, candidate, |transaction| {
            let open =
                transaction.nodes_with_room(candidate).filter(|&node| is_open(transaction, node));
            Vec::from_iter(open.map(|node| (0, node)))
        })
    };
    let is_on_held = place(&mut round.transaction, true);
    let follows_flow =
        !is_on_held && allocate.hints.follow(&mut round.transaction, candidate) == Hinted::Placed;
    let is_placed = is_on_held || follows_flow || place(&mut round.transaction, false);
    if is_placed {
        round.confirm_pod(checkpoint, pod, follows_flow);
    }
    is_placed
}

/// When a pod that starts now would end. An estimate counts only if it comes from similar pods, and no stated runtime
/// of the pod's job has proved false.
fn end_of(snapshot: &Snapshot<'_>, queue: QueueId, pod: &Pod) -> End {
    let (estimate, sure) =
        (snapshot.estimate(pod, Some(queue)), snapshot.sure_end(pod, Some(queue)));
    let is_learned = (Evidence::Siblings..=Evidence::LikeJobs).contains(&estimate.evidence);
    let is_telling = is_learned && !pod.never_ends() && snapshot.cache.memory.runtimes.trusts(pod);
    let likely =
        is_telling.then(|| snapshot.now.saturating_add(estimate.remaining(Estimate::HIGH)));
    let ends = sure.map(End::Sure).into_iter().chain(likely.map(End::Likely));
    ends.min_by_key(|ends| ends.time()).unwrap_or(End::Unknown)
}

/// When the last of some pods that start together would end.
fn latest_end<'p>(
    snapshot: &Snapshot<'_>,
    queue: QueueId,
    pods: impl Iterator<Item = &'p Arc<Pod>>,
) -> End {
    let ends = pods.map(|pod| end_of(snapshot, queue, pod)).reduce(|a, b| match (a, b) {
        (End::Sure(a), End::Sure(b)) => End::Sure(a.max(b)),
        (End::Unknown, _) | (_, End::Unknown) => End::Unknown,
        _ => End::Likely(a.time().max(b.time())),
    });
    ends.unwrap_or(End::Unknown)
}

/// From when a restartable pod could be evicted to give held room back. `None` if anything could keep the holder from
/// evicting it together with its siblings.
fn on_demand(transaction: &Transaction<'_>, queue: QueueId, pod: &Pod) -> Option<End> {
    let snapshot = transaction.snapshot;
    let may_borrow = snapshot.is_restartable(pod, Some(queue))
        && snapshot
            .cache
            .job_of(pod)
            .is_none_or(|job| job.size <= snapshot.cache.evictions_survived(pod))
        && !pod.shape.node_rules.is_critical
        && !transaction.has_disruption_budget(pod);
    may_borrow.then(|| {
        End::OnDemand(snapshot.now.saturating_add(snapshot.policy.preemption.minimum_runtime))
    })
}
