//! Whom a job may preempt.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cache::Gang;
use model::{DisruptionBudget, GangKey, NodeId, Pod, Quota, Text};

use super::departures::{Cost, Departures};
use crate::collections::sorted;
use crate::index::queues::{Counted, QueueId};
use crate::index::running::RunningPod;
use crate::state::quota::is_guaranteed;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::Transaction;

/// What entitles a job to the room of others.
#[derive(Clone)]
pub struct Rights<'a> {
    pub priority: i32,
    pub queue: QueueId,
    pub gang: Option<&'a GangKey>,
    /// The queues, of the job's own and those above it, whose guarantee covers it.
    pub guaranteeing: Vec<QueueId>,
    /// The job's own queues in which it must not evict pods that the queue's guarantee covers.
    pub protecting: Vec<QueueId>,
    /// The job's name, if pods have been backfilled on room that was held for it.
    pub lender: Option<Text>,
    /// The job may only move pods: it evicts restartable ones whose replacements get other room.
    pub moves: bool,
}

pub struct Preemptible<'s, 'a> {
    snapshot: &'a Snapshot<'a>,
    /// `None` if the job may evict nothing, and can only use the room of pods that are leaving anyway.
    rights: Option<Rights<'a>>,
    /// Gangs that gain members in this round.
    growing: &'s BTreeSet<&'a GangKey>,
    /// For each gang seen so far: its priority, and whether it has no member to spare.
    gangs: RefCell<BTreeMap<&'a GangKey, (i32, bool)>>,
    /// When the first pod that was too young has run for long enough.
    pub matures: Cell<Option<i64>>,
    /// The first PodDisruptionBudget that has stopped an eviction.
    pub blocking_budget: Cell<Option<&'a DisruptionBudget>>,
}

impl<'s, 'a> Preemptible<'s, 'a> {
    pub fn new(
        snapshot: &'a Snapshot<'a>,
        rights: Option<Rights<'a>>,
        growing: &'s BTreeSet<&'a GangKey>,
    ) -> Self {
        let (gangs, matures, blocking_budget) = Default::default();
        Self { snapshot, rights, growing, gangs, matures, blocking_budget }
    }

    /// The queue whose guarantee entitles the job to a pod's room.
    pub fn guaranteeing_queue(&self, running: RunningPod<'_>) -> Option<QueueId> {
        let rights = self.rights.as_ref().filter(|rights| !rights.guaranteeing.is_empty())?;
        let queues = self.snapshot.queues;
        let theirs = running.queue.filter(|&queue| queues.all[queue].is_reclaimable)?;
        queues.apart(rights.queue, theirs).find(|queue| rights.guaranteeing.contains(queue))
    }

    pub fn is_outranked(&self, pod: &'a Pod) -> bool {
        self.rights.as_ref().is_some_and(|rights| {
            pod.priority < rights.priority && self.priority_of(pod) < rights.priority
        })
    }

    pub fn is_borrower(&self, running: RunningPod<'_>) -> bool {
        self.rights.as_ref().is_some_and(|rights| {
            running.pod.priority <= rights.priority
                && rights
                    .lender
                    .as_ref()
                    .is_some_and(|job| self.snapshot.has_borrowed(running, job))
        })
    }

    /// Whether the job could evict a pod, its gang and its disruption budgets aside.
    pub fn is_exposed(&self, transaction: &Transaction<'a>, running: RunningPod<'a>) -> bool {
        self.snapshot.budget.spend(10);
        !transaction.is_gone(running.pod)
            && self.cost(running).is_some()
            && !self.is_protected(transaction, running)
    }

    /// Whether a job may move a pod. A pod is moved at most once, and so never back. One in a paused queue is not
    /// moved, as its replacement could not start.
    fn is_movable(
        &self,
        RunningPod { pod, queue, .. }: RunningPod<'_>,
        rights: &Rights<'_>,
    ) -> bool {
        pod.node.is_some()
            && pod.priority <= rights.priority
            && self.snapshot.is_restartable(pod, queue)
            && queue.is_some_and(|queue| self.snapshot.queues.all[queue].paused_by.is_none())
            && !self.snapshot.cache.memory.moved.contains(&pod.uid)
    }

    /// Whether the controller of a pod that goes for being restartable survives one more eviction.
    fn is_survived(&self, transaction: &Transaction<'a>, running: RunningPod<'a>) -> bool {
        let is_restarted =
            self.rights.as_ref().is_some_and(|rights| rights.moves) || self.is_borrower(running);
        let survived = if is_restarted {
            self.snapshot.cache.evictions_survived(running.pod)
        } else {
            u32::MAX
        };
        transaction.lost_siblings(running.pod) < survived
    }

    /// A pod's priority as a victim. A gang defends its members with the priority that it would preempt with.
    fn priority_of(&self, pod: &'a Pod) -> i32 {
        pod.gang_key().map_or(pod.priority, |key| self.facts(key).0.max(pod.priority))
    }

    fn facts(&self, key: &'a GangKey) -> (i32, bool) {
        *self.gangs.borrow_mut().entry(key).or_insert_with(|| {
            let gang = self.snapshot.gang(key);
            (
                self.snapshot.cache.priority_of_gang(gang),
                gang.minimum().is_some_and(|minimum| gang.present() <= minimum),
            )
        })
    }

    /// Whether a guarantee protects a pod from this job.
    fn is_protected(
        &self,
        transaction: &Transaction<'_>,
        RunningPod { pod, node, queue }: RunningPod<'_>,
    ) -> bool {
        let queues = self.snapshot.queues;
        let Some((queue, rights)) =
            queue.zip(self.rights.as_ref()).filter(|_| queues.has_guarantees)
        else {
            return false;
        };
        let asks = |quota: &Quota| quota.asked(&pod.shape.requests, self.snapshot.node(node));
        let covers = |queue, counted| {
            is_guaranteed(queues, queue, asks, |quota, _| {
                transaction.quotas.of(quota, counted, transaction.stage())
            })
        };
        let own = queues.lineage(queue).filter(|queue| rights.protecting.contains(queue));
        queues.apart(queue, rights.queue).chain(own).any(|queue| covers(queue, Counted::Staying))
            || (pod.is_protected
                && queues.lineage(queue).any(|queue| covers(queue, Counted::Protected)))
    }

    fn gang_of(&self, pod: &'a Pod) -> Option<Gang<'a>> {
        Some(self.snapshot.gang(pod.gang_key()?))
    }
}

impl<'a> Departures<'a> for Preemptible<'_, 'a> {
    const ARE_EVICTIONS: bool = true;

    fn cost(&self, running @ RunningPod { pod, .. }: RunningPod<'a>) -> Option<Cost> {
        let (policy, now, rights) =
            (&self.snapshot.policy.preemption, self.snapshot.now, self.rights.as_ref()?);
        let is_borrower = self.is_borrower(running);
        let is_entitled = match rights.moves {
            true => self.is_movable(running, rights),
            false => {
                is_borrower || self.is_outranked(pod) || self.guaranteeing_queue(running).is_some()
            }
        };
        let is_preemptible = is_entitled
            && !pod.is_leaving()
            && pod.gang_key().is_none_or(|gang| Some(gang) != rights.gang)
            && (pod.scheduler.is_some() || policy.foreign_pods)
            && !pod.belongs_to_node()
            && !pod.shape.node_rules.is_critical;
        if !is_preemptible {
            return None;
        }
        let started = pod.started.unwrap_or(now).min(now);
        let mature = started.saturating_add(policy.minimum_runtime);
        if mature > now {
            self.matures.set(Some(self.matures.get().map_or(mature, |other| other.min(mature))));
            return None;
        }
        Some(Cost {
            worst: if is_borrower { i32::MIN } else { self.priority_of(pod) }.into(),
            failed_jobs: 0,
            leaders: pod.leads.into(),
            pods: 1,
            seconds_lost: now.abs_diff(started),
        })
    }

    fn nodes(&self, transaction: &Transaction<'a>) -> impl Iterator<Item = (i64, NodeId)> {
        let snapshot = self.snapshot;
        let is_in_reach = |&(lowest, _): &(i32, NodeId)| {
            self.rights
                .as_ref()
                .is_some_and(|rights| lowest < rights.priority || !rights.guaranteeing.is_empty())
        };
        // Pods that are supposed to have started are the youngest of their priority.
        let lowest = |(&node, pods): (&NodeId, &Vec<Arc<Pod>>)| {
            Some((pods.iter().map(|pod| pod.priority).min()?, node))
        };
        let mut supposed =
            sorted(snapshot.supposition.started.iter().filter_map(lowest)).into_iter().peekable();
        let mut running = snapshot.index.running.by_priority().peekable();
        let nodes = std::iter::from_fn(move || {
            supposed
                .next_if(|new| running.peek().is_none_or(|old| new.0 <= old.0))
                .or_else(|| running.next())
        });
        let lender = self.rights.as_ref().and_then(|rights| rights.lender.as_ref());
        let backfilled =
            snapshot.cache.memory.backfilled.iter().take_while(move |_| lender.is_some());
        let lent =
            backfilled.filter(move |&(_, job)| Some(job) == lender).filter_map(|(uid, _)| {
                Some((i32::MIN, snapshot.node_id(snapshot.cache.pod(uid)?.1.node()?)?))
            });
        let nodes = lent.chain(nodes.take_while(is_in_reach));
        let nodes = nodes.filter(|&(_, node)| {
            snapshot.running_on(node).any(|running| self.is_exposed(transaction, running))
        });
        nodes.map(|(lowest, node)| (lowest.into(), node))
    }

    fn takes_others(&self, transaction: &Transaction<'a>, pod: &'a Pod) -> bool {
        let Some(key) = pod.gang_key() else { return false };
        let breaks_it = |gang: Gang<'_>| {
            let mut absent = transaction.lost_members(key);
            if !pod.is_leaving() && !transaction.is_gone(pod) {
                absent.tally(pod.role(), true);
            }
            gang.group.is_some_and(|group| group.is_evicted_whole)
                || gang.missing_without(&absent).is_some_and(|missing| missing.pods > 0)
        };
        pod.leads || self.facts(key).1 || breaks_it(self.snapshot.gang(key))
    }

    fn fails_job(&self, transaction: &Transaction<'a>, pod: &'a Pod) -> bool {
        let (cache, lost) = (self.snapshot.cache, transaction.lost_siblings(pod));
        cache.fails_job(pod, lost + 1) && !cache.fails_job(pod, lost)
    }

    fn failed_jobs(&self, transaction: &Transaction<'a>, checkpoint: usize) -> u64 {
        let (cache, mut jobs) = (self.snapshot.cache, BTreeMap::new());
        for RunningPod { pod, .. } in transaction.vacated(checkpoint) {
            if cache.fails_job(pod, transaction.lost_siblings(pod)) {
                jobs.entry(pod.controller()).or_insert((pod, 0)).1 += 1;
            }
        }
        let had_failed = |&(pod, since): &(&'a Arc<Pod>, u32)| {
            cache.fails_job(pod, transaction.lost_siblings(pod).saturating_sub(since))
        };
        jobs.values().filter(|job| !had_failed(job)).count() as u64
    }

    fn remove(&self, transaction: &mut Transaction<'a>, running: RunningPod<'a>) -> bool {
        let (snapshot, mut all) = (self.snapshot, vec![running]);
        if let Some(gang) =
            self.gang_of(running.pod).filter(|_| self.takes_others(transaction, running.pod))
        {
            if self.growing.contains(gang.key) {
                return false;
            }
            let members = gang.placed().filter(|(pod, _)| !transaction.is_gone(pod));
            all = members
                .filter_map(|(pod, node)| {
                    Some(snapshot.running(pod, snapshot.cache.node_id(node)?))
                })
                .collect();
        }
        // Every member must be evictable. Otherwise a launcher that requests nothing guaranteed would be a way to evict
        // its protected gang.
        all.iter().all(|&member| self.is_exposed(transaction, member))
            && self.is_survived(transaction, running)
            && transaction.attempt(|transaction| {
                all.iter().all(|&member| {
                    let budget = transaction.exhausted_budget(member.pod);
                    self.blocking_budget.set(self.blocking_budget.get().or(budget));
                    transaction.vacate(member);
                    budget.is_none()
                })
            })
    }
}
