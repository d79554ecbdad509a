//! Why the pods wait that the line could not seat.

use std::collections::BTreeMap;

use model::{Cause, GangTrouble, Quota, Reason};

use super::order::Task;
use super::{Likeness, Line};
use crate::gang::{Request, shortfall, topology};

/// What has been worked out for jobs that are alike.
#[derive(Default)]
struct Known<'a> {
    pods: BTreeMap<Likeness<'a>, Reason>,
    gangs: BTreeMap<Likeness<'a>, GangTrouble>,
}

impl<'a> Line<'a> {
    /// Keeps the reason of a job for which room is about to be made.
    pub(super) fn note_reason(&mut self, task: Task, request: &Request<'a>) {
        match task {
            Task::Lane(lane)
                if self.lanes[lane].reason.is_some() || self.follows_preemption(task) => {}
            Task::Lane(lane) => {
                self.lanes[lane].reason = Some(self.pod_reason(request, &mut Known::default()))
            }
            Task::Crew(crew) => {
                self.progress[crew].reason =
                    Some(self.gang_reason(crew, request, &mut Known::default()))
            }
        }
    }

    pub(super) fn explain(&mut self) {
        let (backlog, mut known) = (self.backlog, Known::default());
        let mut reasons = Vec::new();
        for (id, crew) in backlog.crews.iter().enumerate() {
            if self.is_evicted(id) {
                self.progress[id].has_started = false;
                self.progress[id].reason =
                    Some(Reason::Gang(crew.gang.key.group.clone(), GangTrouble::Evicted));
            }
            if !self.progress[id].has_started
                && !crew.entries.is_empty()
                && !self.postponed.contains(&Task::Crew(id))
            {
                let noted = self.progress[id]
                    .reason
                    .take()
                    .or(self.is_withheld(Task::Crew(id)).then_some(Reason::Yielding));
                let reason =
                    noted.unwrap_or_else(|| self.gang_reason(id, &self.request(id), &mut known));
                reasons.extend(crew.entries.iter().map(|&lane| (lane, reason.clone())));
            }
        }
        for (id, entry) in backlog.entries.iter().enumerate() {
            let lane = &self.lanes[id];
            if lane.seated < lane.cohort.count()
                && !self.postponed.contains(&Task::Lane(id))
                && entry.crew.is_none_or(|crew| self.progress[crew].has_started)
            {
                let noted = lane.reason.clone().filter(|_| lane.head.is_none());
                let noted = noted.or(self.is_withheld(Task::Lane(id)).then_some(Reason::Yielding));
                reasons.push((
                    id,
                    noted.unwrap_or_else(|| self.pod_reason(&self.single(id), &mut known)),
                ));
            }
        }
        self.plan.waiting.extend(
            reasons.into_iter().map(|(lane, reason)| (backlog.entries[lane].class.clone(), reason)),
        );
    }

    fn pod_reason(&self, request: &Request<'a>, known: &mut Known<'a>) -> Reason {
        if let Some(reason) = self.failure(request).cloned().or_else(|| self.over_cap(request)) {
            return reason;
        }
        let part = &request.parts[0];
        let count = || {
            let key = part.closeness.and_then(|closeness| closeness.required.as_ref());
            let mut is_inside = vec![key.is_none(); self.board.round.nodes.len()];
            for nodes in
                key.iter().flat_map(|_| topology::required(self.board.round, request, part))
            {
                nodes.iter().for_each(|&node| is_inside[node] = true);
            }
            self.board.reason(part.guest, |node| {
                key.filter(|_| !is_inside[node]).cloned().map(Cause::OutsideDomain)
            })
        };
        match self.likeness(request) {
            Some(likeness) => known.pods.entry(likeness).or_insert_with(count).clone(),
            None => count(),
        }
    }

    fn gang_reason(&mut self, id: usize, request: &Request<'a>, known: &mut Known<'a>) -> Reason {
        if let Some(reason) = self.over_cap(request) {
            return reason;
        }
        let gang = self.backlog.crews[id].gang;
        let present = gang.present();
        let likeness = self.likeness(request).filter(|_| present == 0);
        let mut explain = || shortfall::explain(&mut self.board, request, present);
        let trouble = match likeness {
            Some(likeness) => known.gangs.entry(likeness).or_insert_with(explain).clone(),
            None => explain(),
        };
        Reason::Gang(gang.key.group.clone(), trouble)
    }

    /// A cap comes before any other reason, since new nodes would not help.
    fn over_cap(&self, request: &Request<'a>) -> Option<Reason> {
        let (round, queues) = (self.board.round, self.board.queues);
        queues.caps(request.queue).next()?;
        let total = request.total();
        let asks = |quota: &Quota| request.asks(round, &total, quota);
        let (index, is_kept) = self.board.breach(request.queue, asks)?;
        let (queue, quota) = queues.quotas[index];
        Some(Reason::OverCap {
            queue: queues.all[queue].name.clone(),
            quota: quota.clone(),
            asked: asks(quota),
            is_kept,
        })
    }
}
