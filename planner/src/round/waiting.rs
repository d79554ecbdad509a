//! What a round has done so far for the pod sets and the gangs that it has looked at.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use cache::PodSet;
use model::{NodeId, Pod, PodSetId, Reason, Resources, TopologyConstraint, Uid};

use crate::index::jobs::Wait;
use crate::index::pending::PendingGang;
use crate::index::size_class::JobId;
use crate::job::{Anchors, Part};
use crate::state::class::Candidate;
use crate::state::snapshot::Snapshot;

type Pods<'a> = Box<dyn Iterator<Item = &'a Arc<Pod>> + 'a>;

/// A pod set as a round serves it, the oldest pod first.
pub struct WaitingSet<'a> {
    pub id: PodSetId,
    /// The set's job in the index. `None` for pods that a look-ahead only supposes.
    pub job: Option<JobId>,
    pub set: &'a PodSet,
    pub candidate: Candidate<'a>,
    /// The index of the set's gang among the round's gangs.
    pub gang: Option<usize>,
    /// The next pod that has got nothing yet.
    pub head: Option<&'a Arc<Pod>>,
    /// How many of its pods start in this round.
    pub placed: usize,
    /// Why the set's pods waited, noted before a preemption or a hold reserved room for them.
    pub reason: Option<Reason>,
    pub wait: Wait,
    behind: Pods<'a>,
    /// The pods that were served out of turn.
    served: BTreeSet<&'a Uid>,
    /// The pods that have not been considered for backfill yet.
    unscanned: Option<Pods<'a>>,
}

impl<'a> WaitingSet<'a> {
    pub fn new(
        id: PodSetId,
        job: Option<JobId>,
        set: &'a PodSet,
        candidate: Candidate<'a>,
        gang: Option<usize>,
    ) -> Self {
        let mut behind = Box::new(set.pods());
        let (placed, reason, wait, served, unscanned) = Default::default();
        Self {
            id,
            job,
            set,
            candidate,
            gang,
            head: behind.next(),
            placed,
            reason,
            wait,
            behind,
            served,
            unscanned,
        }
    }

    /// The set's pods that have not been placed in this round so far.
    pub fn part(&self) -> Part<'a> {
        Part {
            candidate: self.candidate,
            key: &self.set.key,
            pods: (self.set.count() - self.placed) as u64,
        }
    }

    /// Returns the head, and makes the next pod the head.
    pub fn advance(&mut self) -> Option<&'a Arc<Pod>> {
        let next = self.behind.find(|pod| !self.served.contains(&pod.uid));
        std::mem::replace(&mut self.head, next)
    }

    /// Notes that a pod has been served, in or out of turn.
    pub fn take(&mut self, pod: &'a Pod) {
        if self.head.is_some_and(|head| head.uid == pod.uid) {
            self.advance();
        } else {
            self.served.insert(&pod.uid);
        }
    }

    /// The pods that have got nothing yet.
    pub fn unserved(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        let pods =
            self.set.pods().skip_while(|pod| self.head.is_none_or(|head| head.uid != pod.uid));
        pods.filter(|pod| !self.served.contains(&pod.uid))
    }

    pub fn is_unserved(&self, pod: &Pod) -> bool {
        self.head.is_some_and(|head| head.seniority() <= pod.seniority())
            && !self.served.contains(&pod.uid)
    }

    /// The next unserved pod that `passes` accepts. Each call resumes behind the pod that the last one returned.
    pub fn scan(&mut self, passes: impl Fn(&Pod) -> bool) -> Option<&'a Arc<Pod>> {
        let (head, served) = (self.head?.seniority(), &self.served);
        let unscanned = self.unscanned.get_or_insert_with(|| Box::new(self.set.pods()));
        unscanned.find(|pod| pod.seniority() >= head && !served.contains(&pod.uid) && passes(pod))
    }
}

pub struct WaitingGang<'a> {
    pub job: Option<JobId>,
    pub pending: PendingGang<'a>,
    /// The indices of the gang's pod sets among the round's sets.
    pub sets: std::ops::Range<usize>,
    pub anchors: Anchors<'a>,
    /// What the gang needs beyond its placed and nominated members.
    pub to_come: Resources,
    /// The gang has its minimum, from this round or an earlier one.
    pub has_started: bool,
    /// This round has started the gang ahead of its turn.
    pub is_backfilled: bool,
    /// Why the gang waits, noted before a preemption or a hold for it changed the state that would show that.
    pub reason: Option<Reason>,
    pub wait: Wait,
}

impl<'a> WaitingGang<'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        job: Option<JobId>,
        pending: PendingGang<'a>,
        sets: std::ops::Range<usize>,
    ) -> Self {
        let topology = |pod: &'a Pod| snapshot.cache.gangs().topology(pod.gang.as_deref());
        let anchors = pending
            .gang
            .placed()
            .filter_map(|(pod, node)| Some((topology(pod)?, snapshot.node_id(node)?)));
        let (anchors, to_come) = (Rc::new(anchors.collect()), pending.resources_to_come());
        Self {
            job,
            pending,
            sets,
            anchors,
            to_come,
            has_started: false,
            is_backfilled: false,
            reason: None,
            wait: Wait::default(),
        }
    }

    pub fn add_member(
        &mut self,
        pod: &Pod,
        topology: Option<&'a TopologyConstraint>,
        node: NodeId,
    ) {
        if let Some(topology) = topology {
            Rc::make_mut(&mut self.anchors).push((topology, node));
        }
        if !self.to_come.is_empty() {
            self.to_come = self.to_come.minus(&pod.shape.requests);
        }
    }
}
