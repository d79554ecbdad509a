//! Serves gangs: starts or mends their minimum, and keeps room for their pods to come.

use std::rc::Rc;

use model::{Closeness, Hold, Job, Keeping, Lack, Pod, Reason, Resources};

use super::Line;
use super::backlog::Crew;
use super::order::{Claim, Phase, Task};
use super::preemption::Turnout;
use super::slots::Outcome;
use crate::board::{Guest, SOMEDAY, Step};
use crate::gang::request::Anchors;
use crate::gang::{self, Part, Request, request, to_come};
use crate::round::Round;

/// What a round has done for a gang.
pub struct Progress<'a> {
    pub anchors: Anchors<'a>,
    to_come: Resources,
    pub has_started: bool,
    /// Set where the state at the end of the round would not tell.
    pub reason: Option<Reason>,
}

impl<'a> Progress<'a> {
    pub fn new(round: &Round<'a>, crew: &Crew<'a>) -> Self {
        let closeness = |pod: &'a Pod| round.cluster.gangs().closeness(pod.gang.as_deref());
        let anchors = crew
            .gang
            .placed()
            .filter_map(|(pod, node)| Some((closeness(pod)?, round.index_of(node)?)));
        Self {
            anchors: Rc::new(anchors.collect()),
            to_come: crew
                .owed
                .as_ref()
                .map_or_else(|| crew.gang.resources_to_come(), |(owed, _)| owed.clone()),
            has_started: false,
            reason: None,
        }
    }

    fn keep(&mut self, keeping: Keeping) {
        self.reason = self.reason.take().map(|reason| Reason::Kept(Box::new(reason), keeping));
    }

    pub fn add(&mut self, pod: &Pod, closeness: Option<&'a Closeness>, node: usize) {
        if let Some(closeness) = closeness {
            Rc::make_mut(&mut self.anchors).push((closeness, node));
        }
        if !self.to_come.is_empty() {
            self.to_come = self.to_come.minus(&pod.shape.requests);
        }
    }
}

impl<'a> Line<'a> {
    pub(super) fn serve_crew(&mut self, id: usize) {
        let crew = &self.backlog.crews[id];
        let (job, request) = (Job::Gang(crew.gang.key.clone()), self.request(id));
        if self.is_evicted(id) {
            return self.retries.push(Task::Crew(id));
        }
        if crew.awaits_pods {
            return self.admit(id, &request);
        }
        let (task, is_new) = (Task::Crew(id), request.lack.pods > 0);
        let turnout = match is_new.then(|| self.serve_nominee(task, &job, &request)) {
            None => Some(Turnout::Seated),
            Some(Some(turnout)) => Some(turnout),
            Some(None) if self.start(&request) => Some(Turnout::Seated),
            Some(None) => self.preempt(task, &job, &request).then_some(Turnout::Kept),
        };
        match turnout {
            Some(Turnout::Seated) => {
                self.progress[id].has_started = true;
                if is_new || self.is_owed_room(id) {
                    self.keep_promise(id, &request);
                }
            }
            Some(Turnout::Kept) => self.progress[id].keep(Keeping::Preemption),
            None => {
                // A gang with placed members wastes their room while it waits.
                let since = if crew.gang.placed_count() > 0 { i64::MIN } else { crew.since };
                match self
                    .is_overdue(since, &request)
                    .then(|| self.hold(task, &job, &request))
                    .flatten()
                {
                    Some(keeping) => self.progress[id].keep(keeping),
                    None => {
                        self.progress[id].reason = None;
                        self.retries.push(task);
                    }
                }
                return;
            }
        }
        for &lane in &crew.entries {
            if let Some(queue) = self.enqueue(Task::Lane(lane), Phase::Steered) {
                self.order.refresh(queue, &self.shares);
            }
        }
    }

    /// Whether this plan evicts a gang whole, so that none of its waiting members may start.
    pub(super) fn is_evicted(&self, id: usize) -> bool {
        self.board.after_evictions().has_lost_whole(self.backlog.crews[id].gang)
    }

    pub(super) fn request(&self, id: usize) -> Request<'a> {
        let (crew, cluster) = (&self.backlog.crews[id], self.board.round.cluster);
        let waiting = crew.entries.iter().flat_map(|&lane| self.lanes[lane].cohort.pods());
        let mut ends = waiting.map(|pod| cluster.end_of(pod, self.now));
        let ends = (!self.board.due.is_empty())
            .then(|| ends.try_fold(self.now, |all, one| Some(all.max(one?))));
        let ends = ends.flatten().unwrap_or(SOMEDAY);
        let parts = crew.entries.iter().map(|&lane| self.lanes[lane].part());
        let parts: Vec<_> =
            parts.map(|part| Part { guest: Guest { ends, ..part.guest }, ..part }).collect();

        let is_fresh = crew.gang.placed_count() == 0;
        let mut lack = crew.gang.lack().filter(|_| !parts.is_empty()).unwrap_or(Lack::default());
        // Resources gate a gang's start even if its minimum is zero.
        let is_gated = is_fresh && !self.progress[id].to_come.is_empty();
        lack.pods = lack.pods.max((is_gated && !parts.is_empty()).into());
        let has_resources = !self.progress[id].to_come.is_empty();
        let members =
            crew.gang.members().filter(|_| has_resources).map(|(pod, _)| &pod.shape.node_rules);
        let mut members: Vec<_> = members.collect();
        members.sort_unstable();
        members.dedup();
        Request {
            queue: crew.queue,
            parts,
            resources: if is_fresh || lack.pods == 0 {
                self.progress[id].to_come.clone()
            } else {
                Resources::default()
            },
            lack,
            anchors: self.progress[id].anchors.clone(),
            members,
        }
    }

    pub(super) fn crew_claim(&self, id: usize) -> Claim {
        let crew = &self.backlog.crews[id];
        let has_started = crew.gang.placed_count() > 0;
        if has_started && !crew.gang.is_whole() {
            Claim::Mending
        } else if crew.entries.iter().any(|&lane| self.lanes[lane].key.nominated.is_some()) {
            Claim::Nominated
        } else if has_started && !self.progress[id].to_come.is_empty() {
            Claim::PodsToCome
        } else if !self.board.round.cluster.memory.holds.is_empty()
            && self.has_first_hold(&crew.gang.key.id())
        {
            Claim::FirstHold
        } else {
            Claim::None
        }
    }

    fn start(&mut self, request: &Request<'a>) -> bool {
        let (likeness, mark) = (self.likeness(request), self.board.mark());
        if likeness.as_ref().is_some_and(|likeness| self.misfits.contains(likeness)) {
            return false;
        }
        if !self.start_as_sketched(request) && !gang::muster(&mut self.board, request) {
            self.misfits.extend(likeness);
            return false;
        }
        self.confirm_start(mark);
        true
    }

    fn start_as_sketched(&mut self, request: &Request<'a>) -> bool {
        let (mut parts, mark) = (request.first(), self.board.mark());
        request::hardest_first(self.board.round, &mut parts);
        let before: Vec<usize> =
            parts.iter().map(|part| self.slots.next[part.guest.class]).collect();
        let is_seated = parts.iter().all(|part| part.closeness.is_none())
            && self.board.attempt(|board| {
                let mut guests = parts.iter().flat_map(|part| (0..part.pods).map(|_| part.guest));
                guests.all(|guest| self.slots.seat(board, guest) == Outcome::Seated)
                    && to_come::withhold_rest(board, request, mark)
            });
        if !is_seated {
            parts
                .iter()
                .zip(before)
                .for_each(|(part, next)| self.slots.next[part.guest.class] = next);
        }
        is_seated
    }

    /// Whether room is still kept for a gang's pods to come, which it is while they keep coming.
    fn is_owed_room(&mut self, id: usize) -> bool {
        let crew = &self.backlog.crews[id];
        if self.progress[id].to_come.is_empty() {
            return false;
        }
        let arrivals = crew.gang.members().map(|(pod, node)| match node {
            Some(_) if pod.node.is_none() => self.now,
            _ => pod.started.unwrap_or(pod.created),
        });
        let latest =
            arrivals.chain(crew.awaits_pods.then_some(crew.since)).max().unwrap_or(i64::MIN);
        let lapses = latest.min(self.now).saturating_add(self.board.round.policy.holds.lapse_after);
        let lapses = crew.owed.as_ref().map_or(lapses, |&(_, until)| until);
        if lapses > self.now {
            self.wake_at(lapses);
        }
        lapses > self.now
    }

    /// Gives a started gang's waiting members the room that it is owed, and withholds the rest.
    fn keep_promise(&mut self, id: usize, request: &Request<'a>) {
        for &lane in &self.backlog.crews[id].entries {
            let requests = &self.lanes[lane].key.shape.requests;
            while let Some(head) = self.lanes[lane].head
                && requests.iter().any(|(name, _)| self.progress[id].to_come.get(name) > 0)
            {
                let (mark, single) = (self.board.mark(), self.single(lane));
                if self.is_restrained(Task::Lane(lane)) {
                    break;
                } else if gang::muster(&mut self.board, &single) {
                    self.confirm(mark);
                } else if self.preempt(Task::Lane(lane), &Job::Pod(head.clone()), &single) {
                    self.single_out(lane, head, Keeping::Preemption);
                } else {
                    break;
                }
            }
        }
        let mark = self.board.mark();
        to_come::withhold(&mut self.board, request, self.progress[id].to_come.clone());
        self.record_promise(id, mark);
    }

    /// Lets a group create its pods once its resources fit. One that has waited long is let in
    /// anyway, because only pods can have room held, preempt, say why they wait, and get nodes added.
    fn admit(&mut self, id: usize, request: &Request<'a>) {
        let (crew, mark) = (&self.backlog.crews[id], self.board.mark());
        let fits = self.is_owed_room(id)
            && self.board.attempt(|board| to_come::withhold_rest(board, request, mark));
        self.record_promise(id, mark);
        let overdue = crew.since.saturating_add(self.board.round.policy.holds.after);
        if fits || overdue <= self.now {
            self.plan.admitted.push(crew.gang.key.group.clone());
        } else {
            self.wake_at(overdue);
        }
    }

    fn record_promise(&mut self, id: usize, mark: usize) {
        let (crew, mut nodes) = (&self.backlog.crews[id], Vec::new());
        for step in self.board.steps(mark) {
            if let Step::Withhold(queue, node, amounts) = step {
                self.shares.add(*queue, amounts);
                nodes.push(self.board.round.nodes[*node].0.name.clone());
            }
        }
        nodes.sort();
        nodes.dedup();
        if !nodes.is_empty() {
            let job = Job::Gang(crew.gang.key.clone());
            self.plan.holds.push(Hold {
                job,
                nodes,
                is_for_pods_to_come: true,
                expected_start: None,
            });
        }
    }
}
