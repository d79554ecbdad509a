//! Whom a job may preempt.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use model::{Cluster, Gang, GangKey, Pod, Quota};

use super::{Leavers, Price};
use crate::board::{Board, Resident};
use crate::queues::{QueueId, Queues};
use crate::round::Round;

pub struct Victims<'s, 'a> {
    pub round: &'a Round<'a>,
    pub queues: &'a Queues<'a>,
    /// Gangs that gain members in this round.
    pub growing: &'s BTreeSet<&'a GangKey>,
    pub now: i64,
    pub priority: i32,
    pub queue: QueueId,
    pub gang: Option<&'a GangKey>,
    /// Of the gangs seen so far: the priority, and whether it has no member to spare.
    pub gangs: RefCell<BTreeMap<GangKey, (i32, bool)>>,
    /// The queues, of the job's own and those above it, whose guarantee covers it.
    pub guarantors: Vec<QueueId>,
    /// Those of its queues whose guarantee it must leave to the pods that have it.
    pub sheltering: Vec<QueueId>,
    /// If not, it can only use the room of pods that are leaving anyway.
    pub may_evict: bool,
    /// When the first pod that was too young comes of age.
    pub ripens: Cell<Option<i64>>,
}

impl Victims<'_, '_> {
    /// The queue whose guarantee entitles the job to a pod's room.
    pub fn guarantor(&self, pod: &Pod) -> Option<QueueId> {
        self.guarantors.first()?;
        let other = self.queues.paying_for(pod)?;
        self.queues.apart(self.queue, other).find(|queue| self.guarantors.contains(queue))
    }

    pub fn is_outranked(&self, pod: &Pod) -> bool {
        pod.priority < self.priority && self.priority_of(pod) < self.priority
    }

    /// A gang defends its members with the priority that it would preempt with.
    fn priority_of(&self, pod: &Pod) -> i32 {
        gang_of(self.round.cluster, pod)
            .map_or(pod.priority, |gang| self.facts(gang).0.max(pod.priority))
    }

    fn facts(&self, gang: Gang<'_>) -> (i32, bool) {
        *self.gangs.borrow_mut().entry(gang.key.clone()).or_insert_with(|| {
            let present = gang.present();
            (
                self.round.cluster.priority_of_gang(gang),
                gang.minimum().is_some_and(|minimum| present <= minimum),
            )
        })
    }

    /// Whether a guarantee shields a pod from this job.
    fn is_shielded(&self, board: &Board<'_>, (pod, node): Resident<'_>) -> bool {
        let Some(queue) = self.queues.paying_for(pod).filter(|_| !self.queues.quotas.is_empty())
        else {
            return false;
        };
        let node = node.map(|node| self.round.nodes[node].0);
        let asks = |quota: &Quota| quota.asked(&pod.shape.requests, node);
        let tabs = &board.stage().tabs;
        let own = self.queues.lineage(queue).filter(|queue| self.sheltering.contains(queue));
        self.queues
            .apart(queue, self.queue)
            .chain(own)
            .any(|queue| tabs.staying.covers(self.queues, queue, asks, 0))
            || (pod.is_protected
                && self
                    .queues
                    .lineage(queue)
                    .any(|queue| tabs.protected.covers(self.queues, queue, asks, 0)))
    }
}

impl<'a> Leavers<'a> for Victims<'_, 'a> {
    fn price(&self, pod: &Pod) -> Option<Price> {
        let policy = &self.round.policy.preemption;
        let is_fair_game = self.may_evict
            && !pod.is_leaving()
            && pod.gang.as_ref().is_none_or(|member| Some(&member.gang) != self.gang)
            && (pod.scheduler.is_some() || policy.foreign_pods)
            && !pod.belongs_to_node()
            && !pod.shape.node_rules.is_critical
            && (self.is_outranked(pod) || self.guarantor(pod).is_some());
        if !is_fair_game {
            return None;
        }
        let started = pod.started.unwrap_or(self.now).min(self.now);
        let ripe = started.saturating_add(policy.minimum_runtime);
        if ripe > self.now {
            self.ripens.set(Some(self.ripens.get().map_or(ripe, |other| other.min(ripe))));
            return None;
        }
        let seconds_lost = self.now.abs_diff(started);
        Some(Price {
            worst: self.priority_of(pod).into(),
            leaders: pod.leads.into(),
            pods: 1,
            seconds_lost,
        })
    }

    fn takes_others(&self, board: &Board<'a>, pod: &Pod) -> bool {
        let Some(gang) = gang_of(self.round.cluster, pod) else { return false };
        let breaks_it = || {
            let mut absent = board.stage().lost_members(gang.key);
            if !pod.is_leaving() && !board.stage().gone.contains(&pod.uid) {
                absent.tally(pod.role(), true);
            }
            gang.lack_without(&absent).is_some_and(|lack| lack.pods > 0)
        };
        pod.leads
            || self.facts(gang).1
            || gang.group.is_some_and(|group| group.is_evicted_whole)
            || breaks_it()
    }

    fn remove(&self, board: &mut Board<'a>, resident @ (pod, _): Resident<'a>) -> bool {
        let mut all = vec![resident];
        if let Some(gang) =
            gang_of(self.round.cluster, pod).filter(|_| self.takes_others(board, pod))
        {
            if self.growing.contains(gang.key) {
                return false;
            }
            all = gang.placed().map(|(pod, node)| (pod, self.round.index_of(node))).collect();
            all.retain(|(pod, _)| !board.stage().gone.contains(&pod.uid));
        }
        // A launcher that asks for nothing guaranteed is still no way to evict its sheltered gang.
        !all.iter().any(|one| self.price(one.0).is_none() || self.is_shielded(board, *one))
            && board.attempt(|board| {
                all.iter().all(|&resident| {
                    let is_allowed = board.may_disrupt(resident.0);
                    board.vacate(resident);
                    is_allowed
                })
            })
    }
}

fn gang_of<'p>(cluster: &'p Cluster, pod: &'p Pod) -> Option<Gang<'p>> {
    Some(cluster.gangs().get(&pod.gang.as_ref()?.gang))
}
