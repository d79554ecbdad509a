//! A round under way: the jobs that it has looked at, what they have been given, and the plan so far.
//! The actions all work on this.

pub mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cache::MissingMembers;
use model::{
    DeviceChoice, GangKey, NodeId, Placement, Plan, Pod, PodSetId, Reason, Resources, Uid,
    VolumeChoice,
};
use waiting::{WaitingGang, WaitingSet};

use crate::collections::{IndexMap, sorted};
use crate::index::jobs::Wait;
use crate::index::pending::{Age, Pending, PendingSet};
use crate::index::queues::QueueId;
use crate::index::size_class::{JobId, SizeClassId};
use crate::job::{Job, Part, Subject, Task};
use crate::order::shares::Shares;
use crate::state::class::Candidate;
use crate::state::disruptions::is_leaving_soon;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::{Checkpoint, Transaction};
use crate::timeline::{End, FIRST_HOLD};

/// What a round is told beside its snapshot.
#[derive(Clone, Default)]
pub struct Agenda {
    /// Every job is tried, as by a new planner.
    pub tries_all: bool,
    /// The round may leave jobs to the next one once its budget is used up.
    pub may_stop: bool,
    /// The number of the first of the unfinished rounds that this one continues.
    pub resumes: Option<u64>,
    pub interrupted: BTreeSet<GangKey>,
    /// The jobs whose reasons the round works out.
    pub explained: BTreeSet<JobId>,
    /// Set by the look-ahead: `deferred` pods are served last, and `withheld` pods not at all. Each also holds up the
    /// pods behind it in its set.
    pub deferred: BTreeSet<Uid>,
    pub withheld: BTreeSet<Uid>,
}

pub struct Round<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub agenda: &'a Agenda,
    pub transaction: Transaction<'a>,
    pub shares: Shares<'a>,
    pub plan: Plan,
    /// For each placement that needs devices, its index in the plan and its checkpoint. Both rise along the list.
    with_devices: Vec<(usize, Checkpoint)>,
    pub sets: Vec<WaitingSet<'a>>,
    pub gangs: Vec<WaitingGang<'a>>,
    /// The jobs of the index that the round has read. A job that cannot start whatever the nodes are like has no task.
    pub entered: IndexMap<JobId, Option<Task>>,
    /// The pod sets that cannot start whatever the nodes are like, each with its job and the reason.
    pub blocked: Vec<(JobId, PodSetId, Reason)>,
    /// Gangs that gain members or room, and so are not evicted whole.
    pub growing: BTreeSet<&'a GangKey>,
    /// The queues whose share has changed through another queue's job, for the order to catch up with.
    pub reshared: Vec<QueueId>,
    /// The size classes for which a hold does not pay, each with when that is to be looked at again.
    pub declined: BTreeMap<SizeClassId, i64>,
    /// What [`Round::count_out_leaving_pods`] returns, once it has been called.
    first_stuck: Option<Option<i64>>,
}

impl<'a> Round<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, agenda: &'a Agenda) -> Self {
        let mut shares = Shares::new(snapshot.cache, snapshot.policy, snapshot.queues);
        let queue_of = |pod: &Pod| snapshot.queues.paying_for(snapshot.cache, pod);
        for pod in snapshot.supposition.started.values().flatten() {
            queue_of(pod).into_iter().for_each(|queue| shares.add(queue, &pod.room()));
        }
        for (pod, _) in snapshot.supposition.gone.iter().filter(|(pod, _)| !pod.is_leaving()) {
            queue_of(pod).into_iter().for_each(|queue| shares.subtract(queue, &pod.room()));
        }
        let (plan, sets, gangs, entered, blocked, growing, reshared) = Default::default();
        Self {
            snapshot,
            agenda,
            transaction: Transaction::new(snapshot),
            shares,
            with_devices: Vec::new(),
            plan,
            sets,
            gangs,
            entered,
            blocked,
            growing,
            reshared,
            declined: BTreeMap::new(),
            first_stuck: None,
        }
    }

    /// Reads a job of the index. Returns its task, unless it has none or was read before.
    pub fn enter(&mut self, id: JobId) -> Option<Task> {
        if self.entered.contains_key(&id) {
            return None;
        }
        self.add(Some(id), self.snapshot.pending(&self.snapshot.index.jobs.all[id].key))
    }

    pub fn add(&mut self, job: Option<JobId>, pending: Pending<'a>) -> Option<Task> {
        let (first, gangs) = (self.sets.len(), self.snapshot.cache.gangs());
        let gang = pending.gang.as_ref().map(|_| self.gangs.len());
        for PendingSet { id, set, queue } in pending.sets {
            let (class, topology) =
                (self.transaction.class_of(set), gangs.topology(set.key.gang.as_deref()));
            let candidate = Candidate {
                class,
                queue,
                is_in_gang: gang.is_some(),
                ends: End::Unknown,
                topology,
                set: self.sets.len(),
            };
            self.sets.push(WaitingSet::new(id, job, set, candidate, gang));
        }
        let sets = first..self.sets.len();
        let task = gang.map(Task::Gang).or((!sets.is_empty()).then_some(Task::Set(first)));
        self.gangs.extend(
            pending.gang.map(|pending| WaitingGang::new(self.snapshot, job, pending, sets)),
        );
        self.plan.admitted.extend(pending.admitted.map(|key| key.group.clone()));
        if let Some(job) = job {
            self.blocked
                .extend(pending.blocked.into_iter().map(|(set, reason)| (job, set, reason)));
            self.entered.insert(job, task);
        }
        task
    }

    /// What a task must start next. `None` for a set whose pods have all been served.
    pub fn job(&self, task: Task) -> Option<Job<'a>> {
        match task {
            Task::Set(set) => Some(self.single(set, self.sets[set].head?)),
            Task::Gang(gang) => Some(self.minimum(gang)),
        }
    }

    /// The job of one pod of a set.
    pub fn single(&self, id: usize, pod: &'a Arc<Pod>) -> Job<'a> {
        let (set, gang) = (&self.sets[id], self.sets[id].gang.map(|gang| &self.gangs[gang]));
        let group = gang.and_then(|gang| gang.pending.gang.group);
        let ends = self
            .snapshot
            .has_reservations()
            .then(|| self.snapshot.sure_end(pod, Some(set.candidate.queue)));
        let ends = ends.flatten().map_or(End::Unknown, End::Sure);
        Job {
            task: Task::Set(id),
            subject: Subject::Pod(pod),
            queue: set.candidate.queue,
            priority: self.priority(Task::Set(id)),
            since: pod.created,
            never_preempts: pod.never_preempts || group.is_some_and(|group| group.never_preempts),
            parts: vec![Part {
                pods: 1,
                candidate: Candidate { ends, ..set.candidate },
                ..set.part()
            }],
            missing: MissingMembers { pods: 1, ..MissingMembers::default() },
            anchors: gang
                .filter(|_| set.candidate.topology.is_some())
                .map(|gang| gang.anchors.clone())
                .unwrap_or_default(),
            resources: Resources::default(),
            member_rules: Vec::new(),
        }
    }

    /// The job of a gang's minimum.
    pub fn minimum(&self, id: usize) -> Job<'a> {
        let WaitingGang { pending, sets, anchors, to_come, .. } = &self.gangs[id];
        let (gang, sets, now) = (pending.gang, &self.sets[sets.clone()], self.snapshot.now);
        let mut ends = sets.iter().flat_map(|set| {
            set.set.pods().map(|pod| self.snapshot.sure_end(pod, Some(set.candidate.queue)))
        });
        let ends = (!self.transaction.due().is_empty() || self.snapshot.has_reservations())
            .then(|| ends.try_fold(now, |all, one| Some(all.max(one?))));
        let ends = ends.flatten().map_or(End::Unknown, End::Sure);
        let parts = Vec::from_iter(
            sets.iter()
                .map(|set| Part { candidate: Candidate { ends, ..set.candidate }, ..set.part() }),
        );
        self.snapshot.budget.spend(20 * parts.len());

        let is_fresh = gang.placed_count() == 0;
        let mut missing = gang.missing().filter(|_| !parts.is_empty()).unwrap_or_default();
        // Resources gate a gang's start even if its minimum is zero.
        missing.pods =
            missing.pods.max((is_fresh && !to_come.is_empty() && !parts.is_empty()).into());
        let members = (!to_come.is_empty()).then(|| gang.members()).into_iter().flatten();
        Job {
            task: Task::Gang(id),
            subject: Subject::Gang(gang.key),
            queue: pending.queue,
            priority: pending.priority,
            // A gang with placed members wastes their room while it waits, so it is overdue at once.
            since: if is_fresh { pending.since } else { i64::MIN },
            never_preempts: parts.iter().any(|part| part.key.never_preempts)
                || gang.group.is_some_and(|group| group.never_preempts),
            parts,
            resources: if is_fresh || missing.pods == 0 {
                to_come.clone()
            } else {
                Resources::default()
            },
            missing,
            anchors: anchors.clone(),
            member_rules: sorted(members.map(|(pod, _)| &pod.shape.node_rules)),
        }
    }

    pub fn priority(&self, task: Task) -> i32 {
        match task {
            Task::Gang(gang) => self.gangs[gang].pending.priority,
            Task::Set(set) => {
                let group =
                    self.sets[set].gang.and_then(|gang| self.gangs[gang].pending.gang.group);
                group
                    .and_then(|group| self.snapshot.cache.priority_of(group))
                    .unwrap_or(self.sets[set].set.key.priority.0)
            }
        }
    }

    /// The queue and the age of a task's next job, if it has one.
    pub fn place_in_order(&self, task: Task) -> Option<(QueueId, Age<'a>)> {
        match task {
            Task::Set(set) => self.sets[set].head.map(|pod| {
                (self.sets[set].candidate.queue, (pod.created, &pod.namespace, &pod.name))
            }),
            Task::Gang(gang) => {
                Some((self.gangs[gang].pending.queue, self.gangs[gang].pending.age()))
            }
        }
    }

    /// The id of a task's job in the index. `None` for pods that a look-ahead only supposes.
    pub fn id(&self, task: Task) -> Option<JobId> {
        match task {
            Task::Set(set) => self.sets[set].job,
            Task::Gang(gang) => self.gangs[gang].job,
        }
    }

    pub fn size_class(&self, task: Task) -> Option<SizeClassId> {
        self.snapshot.index.jobs.class_of(self.id(task)?)
    }

    /// The indices of a task's pod sets in `sets`.
    pub fn sets_of(&self, task: Task) -> std::ops::Range<usize> {
        match task {
            Task::Set(set) => set..set + 1,
            Task::Gang(gang) => self.gangs[gang].sets.clone(),
        }
    }

    /// What could help a task, so far as the actions have found.
    pub fn wait(&mut self, task: Task) -> &mut Wait {
        match task {
            Task::Set(set) => &mut self.sets[set].wait,
            Task::Gang(gang) => &mut self.gangs[gang].wait,
        }
    }

    /// Has a task tried again at some time, and at the earliest in a second.
    pub fn retry_at(&mut self, task: Task, time: i64) {
        let time = time.max(self.snapshot.now.saturating_add(1));
        self.wait(task).retry_at(time);
    }

    /// Frees the room of the pods that are leaving, from the stage after evictions on, so that nothing is evicted or
    /// awaited for room that comes free anyway. Returns when the first of those pods will count as stuck.
    pub fn count_out_leaving_pods(&mut self) -> Option<i64> {
        let snapshot = self.snapshot;
        *self.first_stuck.get_or_insert_with(|| {
            let leaving =
                || snapshot.cache.leaving().filter(|(pod, _)| is_leaving_soon(pod, snapshot.now));
            self.transaction.after_evictions(|transaction| {
                leaving().for_each(|(pod, node)| transaction.vacate(snapshot.running(pod, node)))
            });
            leaving().filter_map(|(pod, _)| pod.stuck_from()).min()
        })
    }

    /// Whether this plan evicts a gang whole, so that none of its waiting members may start.
    pub fn is_evicted(&self, gang: usize) -> bool {
        self.transaction.evicts_whole(self.gangs[gang].pending.gang)
    }

    /// Whether a task is for the extra members of a gang whose minimum waits for its victims.
    pub fn follows_preemption(&self, task: Task) -> bool {
        matches!(task, Task::Set(set) if self.sets[set].gang.is_some_and(|gang| !self.gangs[gang].has_started))
    }

    /// Whether the next pod of any of a task's sets is in `pods`. Always false for the task of a gang that has its
    /// minimum, since its extra members have tasks of their own.
    pub fn is_among(&self, task: Task, pods: &BTreeSet<Uid>) -> bool {
        !pods.is_empty()
            && self
                .sets_of(task)
                .any(|set| self.sets[set].head.is_some_and(|pod| pods.contains(&pod.uid)))
            && !matches!(task, Task::Gang(gang) if self.gangs[gang].pending.gang.is_whole())
    }

    /// Gives the places that were assumed since a checkpoint to the next pods of their sets. Room for
    /// pods to come that was withheld after them was only a test, since the extra members get theirs first.
    pub fn confirm(&mut self, checkpoint: Checkpoint, follows_flow: bool) {
        let assumed = Vec::from_iter(self.transaction.assumed(checkpoint));
        self.transaction.rollback(checkpoint + assumed.len());
        for (at, (candidate, _)) in (checkpoint..).zip(assumed) {
            if let Some(pod) = self.sets[candidate.set].head {
                self.confirm_pod(at, pod, follows_flow);
            }
        }
    }

    /// Gives a pod the place that was assumed right after a checkpoint.
    pub fn confirm_pod(&mut self, checkpoint: Checkpoint, pod: &'a Arc<Pod>, follows_flow: bool) {
        let Some((candidate, node)) = self.transaction.assumed(checkpoint).next() else { return };
        let volumes = self.transaction.volume_choices(checkpoint).iter().filter_map(|choice| {
            let claim = candidate.class.claims.counterpart(&choice.claim, &pod.mounts)?.clone();
            Some(VolumeChoice { claim, volume: choice.volume.clone() })
        });
        self.with_devices.extend(
            candidate.class.devices.first().map(|_| (self.plan.placements.len(), checkpoint)),
        );
        let (name, volumes) = (self.snapshot.state(node).name.clone(), volumes.collect());
        if self
            .transaction
            .since(checkpoint)
            .next()
            .is_some_and(|(_, stages)| stages.end == FIRST_HOLD)
        {
            let hold = self
                .plan
                .holds
                .iter()
                .filter(|hold| hold.nodes.binary_search(&name).is_ok())
                .min_by_key(|hold| hold.is_for_pods_to_come);
            self.plan.backfilled.extend(hold.map(|hold| (pod.uid.clone(), hold.job.id())));
        }
        self.plan.placements.push(Placement {
            pod: pod.clone(),
            node: name,
            volumes,
            devices: Vec::new(),
            follows_flow,
        });
        self.sets[candidate.set].placed += 1;
        self.shares.add(candidate.queue, &candidate.class.shape.requests);
        self.grant(candidate, pod, node);
    }

    /// The plan, with the devices of its placements named.
    pub fn take_plan(&mut self) -> Plan {
        let mut allocations = self.transaction.allocations().into_iter().peekable();
        for &(at, checkpoint) in &self.with_devices {
            let Placement { pod, devices, .. } = &mut self.plan.placements[at];
            while allocations.next_if(|one| one.0 < checkpoint).is_some() {}
            let own = std::iter::from_fn(|| allocations.next_if(|one| one.0 == checkpoint));
            devices.reserve_exact(pod.claims().len());
            devices.extend(
                own.zip(pod.claim_keys()).map(|((_, allocation), claim)| DeviceChoice {
                    claim: claim.clone(),
                    allocation,
                }),
            );
        }
        std::mem::take(&mut self.plan)
    }

    /// Notes that a pod gets a node, now or once its victims are gone.
    pub fn grant(&mut self, candidate: Candidate<'a>, pod: &'a Pod, node: NodeId) {
        self.sets[candidate.set].take(pod);
        if let Some(gang) = self.sets[candidate.set].gang.map(|gang| &mut self.gangs[gang]) {
            gang.add_member(pod, candidate.topology, node);
            self.growing.insert(gang.pending.gang.key);
        }
    }
}
