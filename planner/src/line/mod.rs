//! The line decides who: it serves one job at a time, in the order of guarantees, priorities and
//! shares, and keeps what it gives.
//!
//! A pod takes a place that the sketch found for its class, so where nobody competes, the plan is the
//! sketch. A pod that the sketch left out takes any room that is still free on its turn. If there is
//! none it may backfill, preempt, or have room held, in that order.

mod backlog;
mod crews;
mod holds;
mod lanes;
mod order;
mod preemption;
mod reasons;
mod slots;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use backlog::Backlog;
use backlog::Crew;
use crews::Progress;
use holds::Holds;
use lanes::Lane;
use model::{Closeness, GangKey, Placement, Plan, Pod, Quota, Reason, Resources, Uid};
use order::{Claim, Order, Phase, Rank, Task, Ticket};
use preemption::Preemptions;
use slots::Slots;

use crate::board::finder::Finder;
use crate::board::{Board, Guest, SOMEDAY};
use crate::gang::Request;
use crate::ledger::Ledger;
use crate::queues::{QueueId, Queues, ROOT, Shares};
use crate::round::Round;

struct Line<'a> {
    board: Board<'a>,
    backlog: &'a Backlog<'a>,
    now: i64,
    /// By entry of the backlog.
    lanes: Vec<Lane<'a>>,
    /// By crew of the backlog.
    progress: Vec<Progress<'a>>,
    order: Order<'a>,
    shares: Shares<'a>,
    slots: Slots,
    /// By kind of guest. `None` for one that fits nowhere.
    finders: BTreeMap<Guest, Option<Finder>>,
    /// The gangs that fit nowhere.
    misfits: BTreeSet<Likeness<'a>>,
    /// Gangs that gain members or room, and so are not evicted whole.
    growing: BTreeSet<&'a GangKey>,
    holds: Holds,
    preemptions: Preemptions<'a>,
    /// The pod of each placement in the board's ledger.
    seated: Vec<&'a Arc<Pod>>,
    /// Those that got nothing, and might once others have.
    retries: Vec<Task>,
    /// Left to the next round.
    postponed: BTreeSet<Task>,
    /// Only once no other job can gain.
    serves_deferred: bool,
    plan: Plan,
}

/// Jobs that are alike in this fare alike.
type Likeness<'a> = (Vec<(Guest, u64, Option<&'a Closeness>)>, u32, Resources);

/// `classes` has the round's class for each entry of the backlog.
pub fn serve<'a>(
    round: &'a Round<'a>,
    queues: &'a Queues<'a>,
    backlog: &'a Backlog<'a>,
    classes: &[usize],
    sketch: &Ledger<'_>,
    now: i64,
    plan: Plan,
) -> Plan {
    let lanes = backlog.entries.iter().zip(classes).enumerate();
    let mut line = Line {
        board: Board::new(round, queues, backlog.tabs.clone(), now),
        backlog,
        now,
        lanes: lanes.map(|(lane, (entry, &class))| Lane::new(entry, class, lane)).collect(),
        progress: backlog.crews.iter().map(|crew| Progress::new(round, crew)).collect(),
        order: Order::new(queues),
        shares: Shares::new(queues),
        slots: Slots::new(sketch),
        finders: BTreeMap::new(),
        misfits: BTreeSet::new(),
        growing: BTreeSet::new(),
        holds: Holds::default(),
        preemptions: Preemptions::new(round, now),
        seated: Vec::new(),
        retries: Vec::new(),
        postponed: BTreeSet::new(),
        serves_deferred: false,
        plan,
    };
    let singles = (0..line.lanes.len()).filter(|&lane| backlog.entries[lane].crew.is_none());
    line.retries =
        singles.map(Task::Lane).chain((0..backlog.crews.len()).map(Task::Crew)).collect();
    while line.pass() {}
    line.serves_deferred = true;
    while !backlog.terms.deferred.is_empty() && line.pass() {}
    // A pod that stays after all can take its queue beyond a guarantee, or keep its gang going.
    while line.spare_victims() && line.pass() {
        while line.pass() {}
    }
    line.finish()
}

impl<'a> Line<'a> {
    /// Serves every job that may still gain, and returns whether any did.
    fn pass(&mut self) -> bool {
        let before = (self.seated.len(), self.plan.preemptions.len());
        self.finders.clear();
        self.misfits.clear();
        self.preemptions.hopeless.clear();
        let tasks = std::mem::take(&mut self.retries).into_iter();
        let queues: BTreeSet<QueueId> =
            tasks.filter_map(|task| self.enqueue(task, Phase::Steered)).collect();
        queues.into_iter().for_each(|queue| self.order.refresh(queue, &self.shares));

        while let Some((queue, Ticket { rank, phase, task, .. })) = self.order.pop() {
            // Other jobs may have used up the guarantee that this one was ranked by.
            let is_misranked = rank.guarantee.0 > 0 && self.rank(task) != rank;
            let next = match task {
                _ if is_misranked => Some(phase),
                _ if self.may_postpone(task) => {
                    self.postponed.insert(task);
                    None
                }
                _ if self.is_restrained(task) => {
                    self.retries.push(task);
                    None
                }
                Task::Lane(lane) => self.serve_lane(lane, phase),
                Task::Crew(crew) => {
                    self.serve_crew(crew);
                    None
                }
            };
            next.and_then(|phase| self.enqueue(task, phase));
            self.order.refresh(queue, &self.shares);
        }
        before != (self.seated.len(), self.plan.preemptions.len())
    }

    /// Returns the queue, which needs a refresh, unless the task is done.
    fn enqueue(&mut self, task: Task, phase: Phase) -> Option<QueueId> {
        let (queue, age) = match task {
            Task::Lane(lane) => {
                let (lane, pod) = (&self.lanes[lane], self.lanes[lane].head?);
                (lane.guest.queue, (pod.created, &pod.namespace, &pod.name))
            }
            Task::Crew(crew) => {
                let crew = &self.backlog.crews[crew];
                let group = &crew.gang.key.group;
                (crew.queue, (crew.since, &group.namespace, &group.name))
            }
        };
        self.order.push(queue, Ticket { rank: self.rank(task), phase, age, task });
        Some(queue)
    }

    fn rank(&self, task: Task) -> Rank {
        let (queue, priority, claim) = match task {
            Task::Lane(lane) => {
                (self.lanes[lane].guest.queue, self.lane_priority(lane), self.lane_claim(lane))
            }
            Task::Crew(crew) => (
                self.backlog.crews[crew].queue,
                self.backlog.crews[crew].priority,
                self.crew_claim(crew),
            ),
        };
        let is_first = match claim {
            // With preemption on, a gang mended ahead of its betters would only be evicted by them.
            Claim::Mending => !self.board.round.policy.preemption.enabled,
            // Its own evictions can bring other jobs within a guarantee, and so ahead of it.
            Claim::Nominated => self.board.queues.has_guarantees(),
            Claim::PodsToCome | Claim::FirstHold | Claim::None => false,
        };
        if is_first {
            return Rank { guarantee: Reverse(usize::MAX), priority: Reverse(priority), claim };
        }
        let request = || match task {
            Task::Lane(lane) => self.single(lane),
            Task::Crew(crew) => self.request(crew),
        };
        let has_quotas = !self.board.queues.all[queue].binding.is_empty();
        let lowest = has_quotas.then(|| self.guarantors(&request()).first().copied()).flatten();
        let depth = self.board.queues.all[lowest.unwrap_or(ROOT)].depth;
        Rank { guarantee: Reverse(depth), priority: Reverse(priority), claim }
    }

    /// Once the budget is used up and the round has got somewhere, only jobs that keep room are served.
    fn may_postpone(&self, task: Task) -> bool {
        let round = self.board.round;
        if !(round.budget.is_used_up() && self.backlog.terms.may_stop) || self.seated.is_empty() {
            return false;
        }
        let (job, is_plain) = match task {
            Task::Lane(lane) => (
                self.lanes[lane].head.map(|pod| pod.uid.0.clone()),
                self.lane_claim(lane) == Claim::None && self.backlog.entries[lane].crew.is_none(),
            ),
            Task::Crew(crew) => {
                let Crew { gang, entries, .. } = &self.backlog.crews[crew];
                (Some(gang.key.id()), self.crew_claim(crew) == Claim::None && !entries.is_empty())
            }
        };
        is_plain && job.is_some_and(|job| !round.cluster.memory.holds.contains_key(&job))
    }

    fn is_restrained(&self, task: Task) -> bool {
        self.is_withheld(task)
            || (!self.serves_deferred && self.is_among(task, &self.backlog.terms.deferred))
    }

    fn is_withheld(&self, task: Task) -> bool {
        self.is_among(task, &self.backlog.terms.withheld)
    }

    /// A gang that has its minimum is not, though its extra members may be.
    fn is_among(&self, task: Task, pods: &BTreeSet<Uid>) -> bool {
        let has_one =
            |&lane: &usize| self.lanes[lane].head.is_some_and(|pod| pods.contains(&pod.uid));
        match task {
            _ if pods.is_empty() => false,
            Task::Lane(lane) => has_one(&lane),
            Task::Crew(crew) => {
                let crew = &self.backlog.crews[crew];
                crew.entries.iter().any(has_one) && !crew.gang.is_whole()
            }
        }
    }

    /// The queues whose guarantee covers a job, from its own up.
    fn guarantors(&self, request: &Request<'_>) -> Vec<QueueId> {
        let (board, total) = (&self.board, request.total());
        let asks = |quota: &Quota| request.asks(board.round, &total, quota);
        let staying = &board.after_evictions().tabs.staying;
        let lineage = board.queues.lineage(request.queue);
        lineage.filter(|&queue| staying.covers(board.queues, queue, asks, 1)).collect()
    }

    /// Whether a job is too large for its queue even when that is empty.
    fn exceeds_a_cap(&self, request: &Request<'a>) -> bool {
        let round = self.board.round;
        self.board.queues.caps(request.queue).any(|(_, quota, cap)| {
            let exceeds = |total| request.asks(round, &total, quota) > cap;
            exceeds(request.total())
                && (request.selections(round, |part| part.pods).iter())
                    .all(|members| exceeds(request.total_of(members)))
        })
    }

    /// Gives the seats taken since `mark` to the next pods of their lanes.
    fn confirm(&mut self, mark: usize) {
        let seats: Vec<_> = self.board.seats(mark).collect();
        for (guest, node) in seats {
            if let Some(pod) = self.lanes[guest.lane].advance() {
                self.confirm_pod(guest, node, pod);
            }
        }
    }

    /// The same, where room for pods to come was withheld as well. That was only a test: the extra
    /// members get theirs first.
    fn confirm_start(&mut self, mark: usize) {
        let seats = self.board.seats(mark).count();
        self.board.rollback(mark + seats);
        self.confirm(mark);
    }

    fn confirm_pod(&mut self, guest: Guest, node: usize, pod: &'a Arc<Pod>) {
        self.seated.push(pod);
        self.lanes[guest.lane].seated += 1;
        self.shares.add(guest.queue, &pod.shape.requests);
        if let Some(crew) = self.backlog.entries[guest.lane].crew {
            self.progress[crew].add(pod, self.lanes[guest.lane].closeness, node);
            self.growing.insert(self.backlog.crews[crew].gang.key);
        }
    }

    fn failure(&self, request: &Request<'_>) -> Option<&'a Reason> {
        self.backlog.entries[request.parts.first()?.guest.lane].failure
    }

    /// A guest without what makes no difference to where it fits.
    fn kind_of(&self, guest: Guest) -> Guest {
        let is_capped = self.board.queues.caps(guest.queue).next().is_some();
        let may_backfill = guest.ends != SOMEDAY && !self.board.due.is_empty();
        Guest {
            queue: if is_capped { guest.queue } else { ROOT },
            ends: if may_backfill { guest.ends } else { SOMEDAY },
            lane: 0,
            ..guest
        }
    }

    /// `None` for a job with too much of its own to be like another.
    fn likeness(&self, request: &Request<'a>) -> Option<Likeness<'a>> {
        let parts =
            request.parts.iter().map(|part| (self.kind_of(part.guest), part.pods, part.closeness));
        (request.anchors.is_empty() && request.lack.roles.is_empty())
            .then(|| (parts.collect(), request.lack.pods, request.resources.clone()))
    }

    fn wake_at(&mut self, time: i64) {
        let time = time.max(self.now + 1);
        self.plan.wake = Some(self.plan.wake.map_or(time, |other| other.min(time)));
    }

    fn finish(mut self) -> Plan {
        self.plan.is_unfinished = !self.postponed.is_empty();
        self.explain();
        let nodes = &self.board.round.nodes;
        let placements = self.board.ledger().placements().zip(&self.seated);
        self.plan.placements.extend(placements.map(|((_, node, volumes), &pod)| Placement {
            pod: pod.clone(),
            node: nodes[node].0.name.clone(),
            volumes: volumes.to_vec(),
        }));
        self.plan
    }
}
