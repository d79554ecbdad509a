//! The dry run of the job order, which decides who may start. It knows guarantees, caps, fair shares and gangs, and
//! takes the free room as one sum.

use super::hints::Hints;
use super::rank::{precedence, rank};
use super::scarcity;
use crate::index::queues::QueueId;
use crate::job::{Job, Part, Task};
use crate::order::shares::Shares;
use crate::order::{Entry, Order, Pass, Precedence};
use crate::placement::batch::demand::Demand;
use crate::placement::gang::{self, fit};
use crate::round::Round;
use crate::state::class::{Candidate, Class};
use model::{Pod, Quota, Resources};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The pods that the flows are to place, each with its class.
#[derive(Default)]
pub struct Admitted<'a> {
    pub first: Vec<Demand<'a>>,
    pub spare: Vec<Demand<'a>>,
}

/// The dry run of the job order. It leaves in the transaction the quota of the admitted pods, and the members of the
/// gangs that it has placed ahead of the flow.
pub fn admit<'a>(round: &mut Round<'a>, tasks: &[Task], hints: &mut Hints<'a>) -> Admitted<'a> {
    let mut dry_run = DryRun::new(round, tasks);
    tasks.iter().for_each(|&task| dry_run.enqueue(task));
    while let Some((queue, entry)) = dry_run.order.pop() {
        match entry.item {
            // Other jobs may have used up the guarantee that this one was ranked by.
            task if entry.rank.guarantee.0 > 0
                && rank(dry_run.round, task, Precedence::None) != entry.rank =>
            {
                dry_run.enqueue(task)
            }
            Task::Set(set) => dry_run.admit_pod(set),
            Task::Gang(gang) => dry_run.admit_gang(gang, hints),
        }
        dry_run.order.refresh(queue, &dry_run.shares);
    }
    dry_run.finish(hints)
}

/// Ranks the pod sets of `parts`: first by what one pod costs of the scarce resources, and then by age.
fn cheapest_first(round: &Round<'_>, parts: &[Part<'_>], room: &[u128]) -> FxHashMap<usize, i64> {
    let (classes, kinds): (Vec<_>, Vec<_>) = fit::by_class(parts)
        .map(|(candidate, pods)| (candidate.class.id, (&candidate.class.needs[..], pods)))
        .unzip();
    let costs = FxHashMap::from_iter(classes.into_iter().zip(scarcity::costs(&kinds, room)));
    let mut sets = Vec::from_iter(parts.iter().map(|part| part.candidate));
    // Costs are never negative, so their bits sort as they do.
    sets.sort_by_cached_key(|one| {
        (costs[&one.class.id].abs().to_bits(), round.sets[one.set].head.map(|pod| pod.seniority()))
    });
    sets.into_iter().map(|candidate| candidate.set).zip(0..).collect()
}

struct DryRun<'r, 'a> {
    round: &'r mut Round<'a>,
    order: Order<'a, Task>,
    shares: Shares<'a>,
    /// By column, what is left of the room on all nodes that some pod could use. `None` where one
    /// queue's single pods compete only with each other, so that the flow may choose among them all.
    room: Option<Vec<u128>>,
    /// By class, at most how many more of its pods could be placed.
    copies: BTreeMap<&'a Class<'a>, u64>,
    /// By pod set, how many pods are admitted. Only the sets that may start without waiting for others have an entry.
    admitted: BTreeMap<usize, usize>,
    /// By pod set, its rank from [`cheapest_first`]. Each queue offers its pods in that order, as the flow would choose
    /// among them. Empty unless several queues compete with single pods only.
    places: FxHashMap<usize, i64>,
    top_priority: Option<i32>,
}

impl<'r, 'a> DryRun<'r, 'a> {
    fn new(round: &'r mut Round<'a>, tasks: &[Task]) -> Self {
        let (transaction, nodes) = (&round.transaction, round.snapshot.nodes);
        let parts = Vec::from_iter(
            tasks.iter().flat_map(|&task| round.sets_of(task)).map(|set| round.sets[set].part()),
        );
        let copies = fit::by_class(&parts).map(|(candidate, pods)| {
            let (candidate, mut copies) = (Candidate { is_in_gang: false, ..candidate }, 0);
            transaction.nodes_with_room(candidate).any(|node| {
                copies += transaction.most_room(candidate, node);
                copies >= pods.min(round.snapshot.cache.backlog().pod_count() as u64)
            });
            (candidate.class, copies)
        });
        let copies = BTreeMap::from_iter(copies);
        let has_gangs = tasks.iter().any(|task| matches!(task, Task::Gang(_)));
        let has_rivals =
            has_gangs || parts.iter().any(|part| part.candidate.queue != parts[0].candidate.queue);
        let room = has_rivals.then(|| {
            let classes = Vec::from_iter(
                copies.iter().filter(|&(_, &copies)| copies > 0).map(|(&class, _)| class),
            );
            let least = (0..nodes.resources.len()).map(|column| {
                (column, classes.iter().map(|class| class.need(column)).min().unwrap_or(0))
            });
            let is_usable = |&node: &_| {
                classes.iter().any(|class| {
                    round.snapshot.budget.spend(1);
                    class.fits(transaction.row(node)) && class.filter.admits(node)
                })
            };
            let mut room = vec![0; nodes.resources.len()];
            for node in transaction
                .nodes_covering(&Vec::from_iter(least))
                .take_while(|_| !classes.is_empty())
                .filter(is_usable)
            {
                room.iter_mut()
                    .zip(transaction.row(node))
                    .for_each(|(sum, &free)| *sum += u128::from(free));
            }
            room
        });
        let places = room
            .as_ref()
            .filter(|_| !has_gangs)
            .map(|room| cheapest_first(round, &parts, room))
            .unwrap_or_default();
        Self {
            order: Order::new(round.snapshot.queues),
            shares: round.shares.clone(),
            top_priority: tasks.iter().map(|&task| round.priority(task)).max(),
            round,
            room,
            copies,
            admitted: BTreeMap::new(),
            places,
        }
    }

    fn enqueue(&mut self, task: Task) {
        let Some((queue, mut age)) = self.round.place_in_order(task) else { return };
        match task {
            _ if self.round.is_among(task, &self.round.agenda.deferred)
                || self.round.is_among(task, &self.round.agenda.withheld) =>
            {
                return;
            }
            // The flow cannot keep an extra member in its gang's domain.
            Task::Set(set) if self.round.sets[set].candidate.topology.is_some() => return,
            Task::Set(set)
                if self.round.sets[set].set.key.nominated.is_some()
                    || self.round.follows_preemption(task) && !self.admitted.contains_key(&set) =>
            {
                return;
            }
            Task::Set(set) => {
                self.admitted.entry(set).or_default();
                age.0 = self.places.get(&set).copied().unwrap_or(age.0);
            }
            Task::Gang(gang) if self.round.gangs[gang].is_backfilled => return,
            // A gang that is owed room has its nodes already.
            Task::Gang(_) if precedence(self.round, task) != Precedence::None => return,
            Task::Gang(_) => {}
        }
        let entry = Entry {
            rank: rank(self.round, task, Precedence::None),
            pass: Pass::Admitted,
            age,
            item: task,
        };
        self.order.push(queue, entry, &self.shares);
    }

    fn admit_pod(&mut self, set: usize) {
        let part = self.round.sets[set].part();
        let (queue, class) = (part.candidate.queue, part.class());
        while (self.admitted[&set] as u64) < part.pods
            && self.copies[class] > 0
            && self.allows(queue, &class.shape.requests)
        {
            self.take(queue, &class.shape.requests);
            self.admit_pods(set, 1);
            // Only another queue's job or a gang could come between the pods of a set.
            if self.room.is_some() || self.round.snapshot.queues.has_guarantees {
                return self.enqueue(Task::Set(set));
            }
        }
    }

    fn admit_gang(&mut self, id: usize, hints: &mut Hints<'a>) {
        let job = self.round.minimum(id);
        let (members, total) = (job.first(), job.total());
        let has_copies =
            fit::by_class(&members).all(|(member, pods)| pods <= self.copies[member.class]);
        if !has_copies || !self.allows(job.queue, &total) {
            return;
        }
        if members.iter().any(|part| part.candidate.topology.is_some()) {
            return self.pin(id, &job, hints);
        }
        self.take(job.queue, &total);
        members.iter().for_each(|part| self.admit_pods(part.candidate.set, part.pods));
        for set in self.round.gangs[id].sets.clone() {
            self.admitted.entry(set).or_default();
            self.enqueue(Task::Set(set));
        }
    }

    /// Places a gang with a topology constraint before the flow, which cannot keep members in one domain and so fills
    /// the room around them. Only the round's top priority gets this: a lower one would take room from pods that go
    /// first.
    fn pin(&mut self, id: usize, job: &Job<'a>, hints: &mut Hints<'a>) {
        let checkpoint = self.round.transaction.checkpoint();
        if Some(job.priority) == self.top_priority
            && self.round.snapshot.budget.allows_flow()
            && gang::place(&mut self.round.transaction, job)
        {
            hints.pinned.insert(id, self.round.transaction.assumed(checkpoint).collect());
            self.take_room(job.queue, &job.total());
        }
    }

    fn admit_pods(&mut self, set: usize, pods: u64) {
        *self.admitted.entry(set).or_default() += pods as usize;
        self.copies
            .entry(self.round.sets[set].candidate.class)
            .and_modify(|copies| *copies -= pods);
    }

    /// Whether `requests` fit the remaining room and the queue's caps. A cap that counts only on some nodes is left to
    /// the checks of each placement.
    fn allows(&self, queue: QueueId, requests: &Resources) -> bool {
        let has_room = |room: &Vec<u128>| {
            self.round
                .snapshot
                .nodes
                .needs(requests)
                .iter()
                .all(|&(column, amount)| room[column] >= amount.into())
        };
        self.room.as_ref().is_none_or(has_room) && self.is_within_caps(queue, requests)
    }

    fn is_within_caps(&self, queue: QueueId, requests: &Resources) -> bool {
        self.round.transaction.breach(queue, |quota: &Quota| quota.asked(requests, None)).is_none()
    }

    fn take(&mut self, queue: QueueId, requests: &Resources) {
        self.take_room(queue, requests);
        self.charge(queue, requests);
    }

    fn take_room(&mut self, queue: QueueId, requests: &Resources) {
        if let Some(room) = &mut self.room {
            self.round
                .snapshot
                .nodes
                .needs(requests)
                .into_iter()
                .for_each(|(column, amount)| room[column] -= u128::from(amount));
            self.shares.add(queue, requests);
        }
    }

    fn charge(&mut self, queue: QueueId, requests: &Resources) {
        if !self.round.snapshot.queues.all[queue].binding.is_empty() {
            self.round.transaction.charge(queue, requests.clone());
        }
    }

    fn finish(mut self, hints: &mut Hints<'a>) -> Admitted<'a> {
        let [mut first, mut spare] =
            [(); 2].map(|()| BTreeMap::<&Class<'_>, Vec<&'a Arc<Pod>>>::new());
        for (set, admitted) in std::mem::take(&mut self.admitted) {
            let Candidate { class, queue, .. } = self.round.sets[set].candidate;
            let mut pods = Vec::from_iter(
                self.round.sets[set]
                    .unserved()
                    .take(admitted.saturating_add(self.copies[class] as usize)),
            );
            hints.admitted.insert(set, self.round.sets[set].placed + admitted);
            for pod in pods.split_off(admitted.min(pods.len())) {
                if !self.is_within_caps(queue, &class.shape.requests) {
                    break;
                }
                self.charge(queue, &class.shape.requests);
                self.copies.entry(class).and_modify(|copies| *copies -= 1);
                spare.entry(class).or_default().push(pod);
            }
            first.entry(class).or_default().extend(pods);
        }
        let [first, spare] = [first, spare].map(|demands| {
            let demands = demands.into_iter().filter(|(_, pods)| !pods.is_empty()).map(
                |(class, mut pods)| {
                    pods.sort_by(|a, b| a.seniority().cmp(&b.seniority()));
                    Demand { class, pods }
                },
            );
            let mut demands = Vec::from_iter(demands);
            // The order in which the round met the classes must not show in the plan.
            demands.sort_by(|a, b| {
                (a.class.shape, a.pods[0].seniority()).cmp(&(b.class.shape, b.pods[0].seniority()))
            });
            demands
        });
        Admitted { first, spare }
    }
}
