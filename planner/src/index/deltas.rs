//! What each delta means: which parts of the index are out of date, and which jobs it could help.
//!
//! A job that is activated in vain costs a little time. One that is not activated when it could start
//! waits for ever, so where in doubt, a delta activates.

use std::collections::{BTreeMap, BTreeSet};

use cache::{Cache, Delta, NodeState};
use model::{NodeId, Pod, PodSetId, Policy, Text};

use super::jobs::QueueingHint;
use super::pending::JobKey;
use super::queues::{Counted, QuotaId};
use super::size_class::SizeClass;
use super::{Index, all_jobs};
use crate::rules::node;

/// How much of a node a job may get after a change there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Gain {
    /// What is free now.
    FreeRoom,
    /// The whole node, by waiting or by preempting.
    WholeNode,
}

/// The combined effect of a batch of deltas.
#[derive(Default)]
struct Effects {
    /// The nodes whose pods have changed.
    touched: BTreeSet<NodeId>,
    gains: BTreeMap<NodeId, Gain>,
    has_new_nodes: bool,
    relabelled: BTreeSet<Text>,
    /// The jobs that have changed, each with whether it could now fare better.
    jobs: BTreeMap<JobKey, bool>,
    hints: BTreeSet<QueueingHint>,
    /// Reserved room may have been released, and any job may gain from that.
    helps_all: bool,
}

impl Effects {
    fn gain(&mut self, node: NodeId, gain: Gain) {
        let known = self.gains.entry(node).or_insert(gain);
        *known = gain.max(*known);
    }
}

impl Index {
    /// Catches up with the cache, which has had these deltas since the last call. Returns whether the
    /// reasons of waiting pods may have changed.
    pub fn update(&mut self, cache: &Cache, policy: &Policy, deltas: &[Delta], now: i64) -> bool {
        let (mut effects, mut is_news) = (Effects::default(), false);
        let quotas_before: Vec<_> = self.queues.quotas.iter().map(|quota| quota.usage).collect();
        for delta in deltas {
            is_news |= self.read(cache, policy, delta, &mut effects);
        }
        self.changed = self.changed.max(is_news.then_some(now));

        for &node in &effects.touched {
            self.running.refresh(cache, policy, &mut self.queues, node, now);
            effects.has_new_nodes |= !self.nodes.refresh(node, &cache.node_states()[node]);
        }
        self.refile(cache, policy, &mut effects);
        if effects.has_new_nodes || !self.nodes.serves(&self.interests) {
            self.rebuild_nodes(cache, policy);
        } else if self.running.contention.has_new_keys() {
            self.running.contention.sort_into_kinds(cache);
        }

        let has_fallen = |(now, before): (&[i128; 3], &[i128; 3])| {
            [Counted::All, Counted::Staying]
                .iter()
                .any(|&counted| now[counted as usize] < before[counted as usize])
        };
        let usages = self.queues.quotas.iter().map(|quota| &quota.usage).zip(&quotas_before);
        let freed = usages
            .enumerate()
            .filter(|&(_, usages)| has_fallen(usages))
            .map(|(id, _)| QuotaId::new(id));
        let freed = freed.collect();
        // A job with reserved room ranks by its queue's guarantee, so it can fall behind those that it blocked.
        let has_changed = || self.queues.quotas.iter().map(|quota| &quota.usage).ne(&quotas_before);
        effects.helps_all |=
            self.queues.has_guarantees && !self.reserved.is_empty() && has_changed();
        self.activate(cache, policy, &effects, &freed);
        is_news
    }

    /// Returns whether the delta changes room, a node or a job.
    fn read(
        &mut self,
        cache: &Cache,
        policy: &Policy,
        delta: &Delta,
        effects: &mut Effects,
    ) -> bool {
        let could_be_victim = |pod: &Pod| pod.scheduler.is_some() || policy.preemption.foreign_pods;
        match delta {
            Delta::PodAdded { pod, node, .. } => {
                self.touch(*node, effects);
                // A new pod can create victims: its queue may now exceed a guarantee, its gang may have a member to
                // spare, or the pod itself may be movable.
                let exposes_others = could_be_victim(pod)
                    && (self.queues.has_guarantees
                        || pod.gang.is_some()
                        || self.queues.is_restartable(pod, self.queues.paying_for(cache, pod)));
                effects.hints.extend(exposes_others.then_some(QueueingHint::Victims));
                effects.hints.extend(pod.is_ready.then_some(QueueingHint::DisruptionBudget));
            }
            Delta::PodRemoved { pod, node } => {
                self.touch(*node, effects);
                effects
                    .gain(*node, if pod.never_ends() { Gain::WholeNode } else { Gain::FreeRoom });
                effects.hints.extend(could_be_victim(pod).then_some(QueueingHint::Victims));
                effects.hints.extend(pod.is_leaving().then_some(QueueingHint::DisruptionBudget));
                effects.hints.extend(pod.shape.has_volumes.then_some(QueueingHint::Storage));
            }
            Delta::PodUpdated { old, new, node } => {
                effects.touched.insert(*node);
                let has_new_end = old.gone_by != new.gone_by
                    || (old.node.is_none()
                        && new.node.is_some()
                        && self.running.with_restartables.contains(node))
                    || (old.started != new.started && cache.end_of(new, 0).is_some());
                let is_reshaped = old.shape != new.shape || old.labels != new.labels;
                if !(has_new_end || is_reshaped || old.counts_differently(new)) {
                    return false;
                }
                self.touch(*node, effects);
                effects.hints.extend(
                    (could_be_victim(new) || new.is_leaving()).then_some(QueueingHint::Victims),
                );
                if new.priority < old.priority || (old.never_ends() && !new.never_ends()) {
                    effects.gain(*node, Gain::WholeNode);
                } else if old.shape != new.shape {
                    effects.gain(*node, Gain::FreeRoom);
                }
            }
            &Delta::AffinityCount { subject, node, has_grown } => {
                effects.hints.insert(if has_grown {
                    QueueingHint::MorePods
                } else {
                    QueueingHint::FewerPods
                }(subject));
                // Jobs have no queueing hint for rules that bar single hosts, so a pod that leaves counts as freed
                // room.
                if !has_grown {
                    effects.gain(node, Gain::FreeRoom);
                }
            }
            Delta::PodSetGrew(set) => {
                effects.jobs.extend(self.key_of(cache, *set).map(|key| (key, true)))
            }
            Delta::PodSetShrank(set) => {
                self.key_of(cache, *set)
                    .into_iter()
                    .for_each(|key| _ = effects.jobs.entry(key).or_insert(false));
            }
            Delta::GangChanged(key) => {
                effects.jobs.insert(JobKey::Gang(key.clone()), true);
                let is_placed = cache
                    .gangs()
                    .get(key)
                    .placed()
                    .next()
                    .is_some_and(|(pod, _)| could_be_victim(pod));
                effects.hints.extend(is_placed.then_some(QueueingHint::Victims));
            }
            Delta::GroupQueue(group) => {
                let gangs = cache.gangs().of_group(group).map(|key| cache.gangs().get(key));
                for node in gangs
                    .flat_map(|gang| gang.members())
                    .filter_map(|(_, node)| cache.node_id(node?))
                {
                    self.running.forget(node, &mut self.queues);
                    self.touch(node, effects);
                }
            }
            Delta::Deadline => effects.helps_all |= !self.reserved.is_empty(),
            Delta::Retries => {
                effects.hints.extend(
                    (!self.running.with_restartables.is_empty()).then_some(QueueingHint::Victims),
                );
                return false;
            }
            Delta::NodeAddedOrRemoved(node) | Delta::NodeChanged(node) => {
                effects.has_new_nodes = true;
                self.change_node(*node, effects);
                effects.hints.insert(QueueingHint::Topology);
                // Holds are limited to a part of the cluster, and a quota counts by the nodes that a job may use.
                effects.helps_all |=
                    !self.reserved.is_empty() || self.queues.label_keys().next().is_some();
            }
            Delta::NodeRelabelled(node, keys) => {
                effects.touched.insert(*node);
                effects.relabelled.extend(keys.iter().cloned());
                effects.hints.extend([
                    QueueingHint::Topology,
                    QueueingHint::Storage,
                    QueueingHint::Devices,
                ]);
                effects.helps_all |= self.queues.label_keys().any(|key| keys.contains(key));
                let is_read = !self.nodes.relabel(keys);
                effects.has_new_nodes |=
                    is_read || keys.iter().any(|key| self.running.contention.reads(key));
                if is_read {
                    self.change_node(*node, effects);
                    effects.helps_all |= self.queues.label_keys().next().is_some();
                }
                return is_read;
            }
            Delta::Claimed(uid) => {
                let node = cache.claimant(uid).and_then(|(_, state)| cache.node_id(&state.name));
                effects.helps_all |= node.is_some_and(|node| self.reserved.contains(&node));
            }
            Delta::ClaimsChanged(node) => self.change_node(*node, effects),
            Delta::NamespaceRelabelled(_) => effects.helps_all = true,
            Delta::ClaimInUse | Delta::StorageSupply => {
                _ = effects.hints.insert(QueueingHint::Storage)
            }
            Delta::DeviceSupply => {
                effects.hints.insert(QueueingHint::Devices);
                effects.helps_all |= !self.reserved.is_empty();
            }
            Delta::NodeDevices(node) => {
                self.touch(*node, effects);
                effects.gain(*node, Gain::FreeRoom);
            }
            Delta::Budget(_) => {
                effects.hints.insert(QueueingHint::DisruptionBudget);
                return false;
            }
            Delta::PreemptionRights => {
                effects.jobs.extend(all_jobs(cache).map(|key| (key, true)));
            }
            Delta::PodSetExplained(_)
            | Delta::DeviceOverlap(_)
            | Delta::PodStatus(_)
            | Delta::GangMemberUpdated(_) => {
                return false;
            }
        }
        true
    }

    /// Marks a node as changed. Any change on a node with reserved room can shift the reservation, and so release room
    /// for any job.
    fn touch(&self, node: NodeId, effects: &mut Effects) {
        effects.touched.insert(node);
        effects.helps_all |= self.reserved.contains(&node);
    }

    fn change_node(&self, node: NodeId, effects: &mut Effects) {
        self.touch(node, effects);
        effects.gain(node, Gain::WholeNode);
    }

    fn key_of(&self, cache: &Cache, set: PodSetId) -> Option<JobKey> {
        match cache.backlog().get(set) {
            Some(found) => Some(
                found
                    .key
                    .gang
                    .as_ref()
                    .map_or(JobKey::Singles(set), |member| JobKey::Gang(member.gang.clone())),
            ),
            None => self.jobs.of_set(set).map(|job| self.jobs.all[job].key.clone()),
        }
    }

    fn refile(&mut self, cache: &Cache, policy: &Policy, effects: &mut Effects) {
        let mut vacated = Vec::new();
        for (key, may_gain) in &effects.jobs {
            let old = self.jobs.find(key);
            vacated.extend(old.and_then(|id| self.jobs.class_of(id)));
            let is_holder =
                || matches!(key, JobKey::Gang(key) if cache.memory.holds.contains_key(&key.id()));
            effects.helps_all |=
                old.is_some_and(|id| self.jobs.reserving.contains(&id) || is_holder());
            let new = self.file(cache, policy, key);
            match new {
                Some(id) if *may_gain => self.arrive(id),
                Some(_) => {}
                None => old.into_iter().for_each(|id| _ = self.unexplained.remove(&id)),
            }
            effects.hints.extend(old.or(new).map(|_| QueueingHint::Backlog));
        }
        self.jobs.tidy(vacated);
        let mut holders = cache.memory.holds.keys().filter(|_| !effects.jobs.is_empty());
        effects.helps_all |= holders.any(|name| self.jobs.named(cache, name).is_none());
    }

    fn activate(
        &mut self,
        cache: &Cache,
        policy: &Policy,
        effects: &Effects,
        freed: &BTreeSet<QuotaId>,
    ) {
        effects.hints.iter().for_each(|&hint| self.jobs.activate_hinted(hint));
        // The last plan's reservations must be renewed or ended even if no job is left.
        self.is_outdated |=
            effects.helps_all && !(self.reserved.is_empty() && cache.memory.holds.is_empty());
        let has_victims = effects.hints.contains(&QueueingHint::Victims);
        if !(effects.helps_all || has_victims)
            && effects.gains.is_empty()
            && effects.relabelled.is_empty()
            && freed.is_empty()
        {
            return;
        }
        let (queues, lowest) = (&self.queues, self.running.lowest_priority());
        let has_new_levels =
            policy.gangs.topology_levels.iter().any(|key| effects.relabelled.contains(key));
        let may_move = policy.preemption.enabled
            && !self.running.with_restartables.is_empty()
            && (has_victims || !effects.gains.is_empty());
        self.jobs.activate_classes(|class| {
            let key = &class.key;
            let may_preempt = policy.preemption.enabled
                && !key.never_preempts
                && (lowest.is_some_and(|lowest| lowest < key.priority)
                    || queues.is_guaranteed_anything(key.queue));
            let can_use = |(&node, &gain): (&NodeId, &Gain)| {
                can_use(
                    class,
                    &cache.node_states()[node],
                    if may_preempt { Gain::WholeNode } else { gain },
                )
            };
            effects.helps_all
                || (may_preempt && has_victims)
                || (may_move
                    && !key.never_preempts
                    && cache.has_free(&class.floor.requests, key.pods))
                || queues.all[key.queue].binding.iter().any(|quota| freed.contains(quota))
                || key
                    .within
                    .as_ref()
                    .is_some_and(|key| effects.relabelled.contains(key) || has_new_levels)
                || (key.is_mixed && !(freed.is_empty() && effects.relabelled.is_empty()))
                || effects.gains.iter().any(can_use)
        });
    }
}

fn can_use(class: &SizeClass, state: &NodeState, gain: Gain) -> bool {
    let Some(node) = &state.node else { return false };
    let room = if gain == Gain::FreeRoom { NodeState::free } else { NodeState::allocatable };
    class.key.is_mixed
        || (class.floor.requests.iter().all(|(name, amount)| amount <= room(state, name))
            && node::objection(&class.floor.node_rules, node, state).is_none())
}
