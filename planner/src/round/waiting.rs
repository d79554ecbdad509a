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

/// Its pods are served the oldest first.
pub struct WaitingSet<'a> {
    pub id: PodSetId,
    /// `None` for pods that are only supposed to exist.
    pub job: Option<JobId>,
    pub set: &'a PodSet,
    pub candidate: Candidate<'a>,
    /// Its place among the round's gangs.
    pub gang: Option<usize>,
    /// The next pod that has got nothing yet.
    pub head: Option<&'a Arc<Pod>>,
    /// How many of its pods start in this round.
    pub placed: usize,
    /// Why the pods waited for which room is being made.
    pub reason: Option<Reason>,
    pub wait: Wait,
    behind: Pods<'a>,
    /// Those that were served out of turn.
    served: BTreeSet<&'a Uid>,
    /// Those not yet considered for backfill.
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

    /// Its pods that do not start in this round, so far.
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

    /// The next pod that passes a test, from the head on and behind the one that it last returned.
    pub fn scan(&mut self, passes: impl Fn(&Pod) -> bool) -> Option<&'a Arc<Pod>> {
        let (head, served) = (self.head?.seniority(), &self.served);
        let unscanned = self.unscanned.get_or_insert_with(|| Box::new(self.set.pods()));
        unscanned.find(|pod| pod.seniority() >= head && !served.contains(&pod.uid) && passes(pod))
    }
}

pub struct WaitingGang<'a> {
    pub job: Option<JobId>,
    pub pending: PendingGang<'a>,
    /// Their places among the round's sets.
    pub sets: std::ops::Range<usize>,
    pub anchors: Anchors<'a>,
    /// What it needs beyond its placed and nominated members.
    pub to_come: Resources,
    /// It has its minimum, by this round or before.
    pub has_started: bool,
    /// This round has started it ahead of its turn.
    pub is_backfilled: bool,
    /// Set where the state at the end of the round would not tell.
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
