//! Serves single pods, and the extra members of gangs that have started.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::{Class, Closeness, Cohort, Job, Keeping, Pod, Reason, Uid};

use super::Line;
use super::backlog::Entry;
use super::order::{Claim, Phase, Task};
use super::preemption::Turnout;
use super::slots::Outcome;
use crate::board::finder::Finder;
use crate::board::{Guest, SOMEDAY};
use crate::gang::{self, Part, Request};
use crate::rules::retiring;

type Pods<'a> = Box<dyn Iterator<Item = &'a Arc<Pod>> + 'a>;

/// The pods of one class and one queue, the oldest first.
pub struct Lane<'a> {
    pub key: &'a Class,
    pub cohort: &'a Cohort,
    pub guest: Guest,
    pub closeness: Option<&'a Closeness>,
    pub head: Option<&'a Arc<Pod>>,
    behind: Pods<'a>,
    pub seated: usize,
    /// Why the pods waited for which room is being made.
    pub reason: Option<Reason>,
    /// Those that were served out of turn.
    served: BTreeSet<&'a Uid>,
    /// Those not yet considered for backfill.
    unscanned: Option<Pods<'a>>,
    /// How many pods the plan had when its next place was last found blocked.
    parked_at: Option<usize>,
    has_gone_ahead: bool,
    /// For members that keep close together: the nodes around the last one that was seated.
    nearby: Option<(Finder, Vec<usize>)>,
}

impl<'a> Lane<'a> {
    pub fn new(entry: &Entry<'a>, class: usize, lane: usize) -> Self {
        let mut behind = Box::new(entry.cohort.pods());
        Self {
            key: entry.class,
            cohort: entry.cohort,
            closeness: entry.closeness,
            guest: Guest {
                class,
                queue: entry.queue,
                is_in_gang: entry.crew.is_some(),
                ends: SOMEDAY,
                lane,
            },
            head: behind.next(),
            behind,
            seated: 0,
            reason: None,
            served: BTreeSet::new(),
            unscanned: None,
            parked_at: None,
            has_gone_ahead: false,
            nearby: None,
        }
    }

    pub fn advance(&mut self) -> Option<&'a Arc<Pod>> {
        let next = self.behind.find(|pod| !self.served.contains(&pod.uid));
        std::mem::replace(&mut self.head, next)
    }

    pub fn part(&self) -> Part<'a> {
        Part {
            guest: self.guest,
            key: self.key,
            closeness: self.closeness,
            pods: (self.cohort.count() - self.seated) as u64,
        }
    }

    /// The next pod, from the head on, that passes a test.
    fn scan(&mut self, passes: impl Fn(&Pod) -> bool) -> Option<&'a Arc<Pod>> {
        let head = self.head?.seniority();
        let unscanned = self.unscanned.get_or_insert_with(|| Box::new(self.cohort.pods()));
        unscanned.find(|pod| pod.seniority() >= head && passes(pod))
    }
}

impl<'a> Line<'a> {
    /// Serves the head of a lane, and returns the phase in which the lane goes on.
    pub(super) fn serve_lane(&mut self, id: usize, phase: Phase) -> Option<Phase> {
        let (guest, key, head) = (self.lanes[id].guest, self.lanes[id].key, self.lanes[id].head?);
        let (task, mark) = (Task::Lane(id), self.board.mark());
        if self.backlog.entries[id].crew.is_some_and(|crew| self.is_evicted(crew)) {
            self.retries.push(task);
            return None;
        }
        if self.follows_preemption(task) {
            let is_kept = self.preempt(task, &Job::Pod(head.clone()), &self.single(id));
            return self.go_on(id, phase, is_kept);
        }
        if key.nominated.is_some()
            && let Some(turnout) =
                self.serve_nominee(task, &Job::Pod(head.clone()), &self.single(id))
        {
            if turnout == Turnout::Kept {
                self.single_out(id, head, Keeping::Preemption);
            }
            return Some(phase);
        }
        let is_tied = self.lanes[id].part().closeness.is_some();
        match if is_tied { Outcome::NoneLeft } else { self.slots.seat(&mut self.board, guest) } {
            Outcome::Seated => {
                self.confirm(mark);
                return Some(if phase == Phase::LeftOut { phase } else { Phase::Steered });
            }
            Outcome::Blocked if phase != Phase::LeftOut && key.shape.follows_others() => {
                let placed = self.seated.len();
                if self.lanes[id].parked_at.replace(placed) != Some(placed) {
                    return Some(Phase::Parked(placed));
                }
            }
            Outcome::Blocked | Outcome::NoneLeft => {}
        }

        let job = Job::Pod(head.clone());
        let request = self.single(id);
        let is_overdue =
            !self.lanes[id].has_gone_ahead && self.goes_ahead(&job, head.created, &request);
        self.lanes[id].has_gone_ahead |= is_overdue;
        if phase != Phase::LeftOut && !is_overdue {
            return Some(Phase::LeftOut);
        }
        let is_seated = self.failure(&request).is_none()
            && if is_tied { self.seat_close(id, &request) } else { self.seat_anywhere(id) };
        if is_seated {
            // It shares the gang's anchors, which would have to be copied.
            drop(request);
            self.confirm(mark);
            return Some(phase);
        }
        if self.backfill(id, &request) {
            // The head has not had its chance of a hold if another pod went.
            self.lanes[id].has_gone_ahead &= !is_overdue;
            self.step_back(guest.queue, is_overdue);
            return Some(phase);
        }
        let keeping = if self.preempt(task, &job, &request) {
            Some(Keeping::Preemption)
        } else if is_overdue && self.is_large(&job, guest) {
            self.hold(task, &job, &request).inspect(|_| _ = self.lanes[id].advance())
        } else {
            None
        };
        let is_kept = keeping.map(|keeping| self.single_out(id, head, keeping)).is_some();
        self.step_back(guest.queue, is_overdue && !is_kept);
        self.go_on(id, phase, is_kept)
    }

    /// A lane whose head got nothing ends, unless other jobs' turns could still change that.
    fn go_on(&mut self, id: usize, phase: Phase, was_served: bool) -> Option<Phase> {
        let may_gain =
            self.lanes[id].key.shape.follows_others() || self.board.queues.has_guarantees();
        self.retries.extend((may_gain && !was_served).then_some(Task::Lane(id)));
        was_served.then_some(phase)
    }

    pub(super) fn single_out(&mut self, id: usize, pod: &Pod, keeping: Keeping) {
        let reason =
            self.lanes[id].reason.clone().map(|reason| Reason::Kept(Box::new(reason), keeping));
        self.plan.singled_out.extend(reason.map(|reason| (pod.uid.clone(), reason)));
    }

    pub(super) fn single(&self, id: usize) -> Request<'a> {
        let part = self.lanes[id].part();
        let crew = self.backlog.entries[id].crew.filter(|_| part.closeness.is_some());
        Request::single(
            part,
            crew.map(|crew| self.progress[crew].anchors.clone()).unwrap_or_default(),
        )
    }

    pub(super) fn lane_priority(&self, id: usize) -> i32 {
        let group =
            self.backlog.entries[id].crew.and_then(|crew| self.backlog.crews[crew].gang.group);
        let of_group = group.and_then(|group| self.board.round.cluster.priority_of(group));
        of_group.unwrap_or(self.lanes[id].key.priority.0)
    }

    pub(super) fn lane_claim(&self, id: usize) -> Claim {
        match self.lanes[id].head {
            _ if self.lanes[id].key.nominated.is_some() => Claim::Nominated,
            Some(head) if self.has_first_hold(&head.uid.0) => Claim::FirstHold,
            _ => Claim::None,
        }
    }

    /// Choosing a domain takes a look at every node, so a lane fills the one that it is in first.
    fn seat_close(&mut self, id: usize, request: &Request<'a>) -> bool {
        let (lane, board) = (&mut self.lanes[id], &mut self.board);
        if let Some((finder, nodes)) = &mut lane.nearby
            && finder.seat(board, lane.guest, nodes.iter().map(|&node| (0, node)))
        {
            return true;
        }
        let (mark, part) = (board.mark(), lane.part());
        let is_seated = gang::muster(board, request);
        lane.nearby = board.seats(mark).next().map(|(_, node)| {
            let mut nodes = gang::topology::finest_around(board.round, &part, node);
            nodes.retain(|&node| !retiring::is_candidate(board.round.nodes[node].0));
            (Finder::new(part.pods), nodes)
        });
        is_seated
    }

    fn seat_anywhere(&mut self, id: usize) -> bool {
        let (Part { guest, pods, key, .. }, round) = (self.lanes[id].part(), self.board.round);
        let tier = |node: usize| {
            u32::from(guest.is_in_gang && retiring::is_candidate(round.nodes[node].0))
        };
        let nodes = (0..round.nodes.len()).map(|node| (tier(node), node));
        let finder =
            self.finders.entry(self.kind_of(guest)).or_insert_with(|| Some(Finder::new(pods)));
        let is_seated =
            finder.as_mut().is_some_and(|finder| finder.seat(&mut self.board, guest, nodes));
        if !is_seated && !key.shape.follows_others() {
            *finder = None;
        }
        is_seated
    }

    /// Seats the first pod of a lane that ends before some held room is needed.
    fn backfill(&mut self, id: usize, request: &Request<'a>) -> bool {
        let (guest, now, round) = (self.lanes[id].guest, self.now, self.board.round);
        let mut gaps: Vec<(i64, usize)> =
            self.board.due.iter().map(|(&node, &(due, _))| (due, node)).collect();
        gaps.retain(|&(due, node)| {
            due != SOMEDAY && self.board.admits(Guest { ends: now, ..guest }, node)
        });
        if !gaps.is_empty() && request.parts[0].closeness.is_some() {
            let domains = gang::topology::required(round, request, &request.parts[0]);
            gaps.retain(|(_, node)| domains.iter().any(|nodes| nodes.contains(node)));
        }
        gaps.sort_unstable();
        let Some(&(latest, _)) = gaps.last() else { return false };
        let ends = |pod: &Pod| round.cluster.end_of(pod, now).unwrap_or(SOMEDAY);
        let Some(pod) = self.lanes[id].scan(|pod| ends(pod) < latest) else { return false };
        let guest = Guest { ends: ends(pod), ..guest };
        let Some(&(_, node)) = gaps.iter().find(|&&(_, node)| self.board.seat(guest, node)) else {
            return false;
        };
        let lane = &mut self.lanes[id];
        if lane.head.is_some_and(|head| head.uid == pod.uid) {
            lane.advance();
        } else {
            lane.served.insert(&pod.uid);
        }
        self.confirm_pod(guest, node, pod);
        true
    }
}
