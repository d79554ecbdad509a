//! What a round leaves behind: its plan, and for the index, what could help the jobs that still wait.

use std::collections::{BTreeMap, BTreeSet};

use model::{NodeId, Plan};

use super::cursor::Cursor;
use super::floor::Floor;
use crate::collections::sorted;
use crate::index::jobs::{QueueingHint, Wait};
use crate::index::size_class::{JobId, SizeClassId};
use crate::job::Task;
use crate::reasons;
use crate::round::Round;
use crate::state::transaction::Operation;
use crate::timeline::NOW;

/// Some room that is reserved: its node, a number for its size, and when the node's first hold is due.
pub type Reserved = (NodeId, u64, Option<i64>);

pub struct Outcome {
    pub plan: Plan,
    pub tried: Vec<(JobId, Wait)>,
    pub tried_classes: Vec<(SizeClassId, Wait)>,
    /// The size classes for which a hold does not pay before some time.
    pub declined: BTreeMap<SizeClassId, i64>,
    /// The jobs that are left to the next round, and so stay active. Some were tried too, before other jobs gained.
    pub postponed: Vec<JobId>,
    pub postponed_classes: BTreeSet<SizeClassId>,
    /// The round ran out of budget, and left out jobs that the unfinished rounds before it had not tried either.
    pub has_stopped: bool,
    /// The jobs whose reasons are in the plan, in order.
    pub explained: Vec<JobId>,
    /// The room that the plan reserves, sorted.
    pub reserved: Vec<Reserved>,
    /// A job that still waits may have the right to evict one that the plan starts.
    pub is_contested: bool,
}

impl Outcome {
    pub(super) fn new<'a>(
        mut round: Round<'a>,
        cursors: Vec<Cursor<'a>>,
        postponed: &BTreeSet<Task>,
        was_served: impl Fn(JobId) -> bool,
        has_stopped: bool,
    ) -> Self {
        let jobs = &round.snapshot.index.jobs;
        let postponed = sorted(postponed.iter().filter_map(|&task| round.id(task)));
        let postponed_classes = BTreeSet::from_iter(
            cursors.iter().filter(|cursor| cursor.is_postponed).map(|cursor| cursor.id),
        );
        let tried = round
            .entered
            .iter()
            .filter(|&(id, _)| was_served(*id) || postponed.binary_search(id).is_err());
        let tried =
            Vec::from_iter(tried.map(|(&id, task)| {
                (id, task.map(|task| wait_of(&round, task)).unwrap_or_default())
            }));
        let tried_classes = cursors
            .into_iter()
            .filter(|cursor| cursor.is_stuck || !cursor.is_postponed)
            .map(|cursor| (cursor.id, cursor.wait))
            .collect();
        let (reserved, is_contested) = (reserved(&round), is_contested(&mut round));
        round.plan.is_unfinished = !postponed.is_empty() || !postponed_classes.is_empty();
        round.plan.work.is_cut |= round.plan.is_unfinished;
        (round.plan.work.jobs, round.plan.work.steps) =
            (round.entered.len(), round.snapshot.budget.spent());

        // A job that has not had its turn might still start, and so has no reason to wait yet.
        let has_had_its_turn = |id: &JobId| match round.entered.contains_key(id) {
            true => postponed.binary_search(id).is_err(),
            false => jobs.class_of(*id).is_none_or(|class| !postponed_classes.contains(&class)),
        };
        let explained =
            Vec::from_iter(round.agenda.explained.iter().copied().filter(has_had_its_turn));
        reasons::explain(&mut round, &explained);
        Self {
            plan: round.take_plan(),
            declined: round.declined,
            tried,
            tried_classes,
            postponed,
            postponed_classes,
            has_stopped,
            explained,
            reserved,
            is_contested,
        }
    }
}

/// What could help a task that still waits: what the actions have found, and the queueing hints of the rules that could
/// have rejected it.
fn wait_of(round: &Round<'_>, task: Task) -> Wait {
    let (mut wait, counters) = (Wait::default(), round.transaction.counters());
    if let Task::Gang(gang) = task {
        wait.absorb(&round.gangs[gang].wait);
    }
    for id in round.sets_of(task) {
        let set = &round.sets[id];
        wait.absorb(&set.wait);
        let class = set.candidate.class;
        if set.part().pods == 0 {
            continue;
        }
        // A pod that leaves a host frees room there, which activates the size classes that could use it.
        let wide = class
            .terms
            .apart
            .iter()
            .map(|&(id, _)| id)
            .filter(|&id| !counters[id].topology.is_per_host());
        wait.hints.extend(
            wide.chain(class.terms.followed())
                .filter_map(|id| counters[id].subject)
                .map(QueueingHint::FewerPods),
        );
        wait.hints.extend(
            class
                .terms
                .followed()
                .filter_map(|id| counters[id].subject)
                .map(QueueingHint::MorePods),
        );
        let has_domains =
            class.terms.required().next().is_some() || set.candidate.topology.is_some();
        wait.hints.extend(has_domains.then_some(QueueingHint::Topology));
        wait.hints.extend(class.has_volume_objection.get().then_some(QueueingHint::Storage));
        wait.hints.extend(class.has_device_objection.get().then_some(QueueingHint::Devices));
        if round.is_among(Task::Set(id), &round.agenda.withheld) {
            wait.hints.extend([QueueingHint::Victims, QueueingHint::Backlog]);
        }
    }
    wait
}

fn reserved(round: &Round<'_>) -> Vec<Reserved> {
    let due = |node| round.transaction.due().get(&node).map(|due| due.surely);
    let reserved = round.transaction.since(0).filter_map(|(operation, stages)| match *operation {
        Operation::Assume(candidate, node) if stages.start > NOW => {
            Some((node, candidate.class.size, due(node)))
        }
        Operation::Withhold(_, node, ref amounts) => Some((
            node,
            amounts.iter().fold(0, |sum, (_, amount)| amount.wrapping_add(sum)),
            due(node),
        )),
        _ => None,
    });
    let mut reserved = Vec::from_iter(reserved);
    reserved.sort_unstable();
    reserved
}

fn is_contested(round: &mut Round<'_>) -> bool {
    let snapshot = round.snapshot;
    let starters = round
        .plan
        .placements
        .iter()
        .map(|one| &one.pod)
        .chain(round.plan.nominees().map(|(pod, _)| pod));
    let lowest = starters.filter(|pod| pod.nominated.is_none()).map(|pod| pod.priority).min();
    let Some(lowest) =
        lowest.filter(|_| snapshot.queues.has_guarantees && snapshot.policy.preemption.enabled)
    else {
        return false;
    };
    // Victims come back as waiting pods, and leave their queues within a guarantee.
    !round.plan.preemptions.is_empty()
        || snapshot.index.jobs.classes.values().filter(|class| !class.key.never_preempts).any(
            |class| {
                class.key.priority > lowest
                    || !Floor::new(&mut round.transaction, class)
                        .guaranteeing_queues(&round.transaction)
                        .is_empty()
            },
        )
}
