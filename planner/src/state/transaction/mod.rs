//! The transaction: the only way into a plan.
//!
//! It checks each placement against every resource and every hard rule, in integers, with all the
//! placements before it counted. It is a sparse overlay on the snapshot with one undo log, so trials,
//! searches and the flow all work on the same state and roll back what they do not keep.
//!
//! This file has the operations, and `effects` counts them. `checks` says what may go where, `holds` what may use held
//! room, and `devices` which devices a pod gets unless they are only `counted`. `grants` records those, and `classes`
//! makes the classes.

mod checks;
mod classes;
mod counted;
mod devices;
mod effects;
mod grants;
mod holds;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use cache::Gang;
use classes::Classes;
pub use devices::most_copies;
use effects::{Direction, NEW_POD};
use grants::Grants;
pub use holds::Due;
use holds::Holder;
use index_vec::IndexVec;
use model::{
    DisruptionBudget, GangKey, Multiset, NodeId, Pod, Quota, Resources, Text, Uid, Usage,
    VolumeChoice,
};
use rustc_hash::FxHashMap;

use super::class::Candidate;
use super::counters::LazyCounters;
use super::disruptions::Disruptions;
use super::quota::QuotaUsage;
use super::room::Room;
use super::snapshot::Snapshot;
use crate::index::queues::QueueId;
use crate::index::running::RunningPod;
use crate::rules::inter_pod::counter::Counters;
use crate::rules::volumes;
use crate::timeline::{AFTER_EVICTIONS, ALWAYS, END, FIRST_HOLD, NOW, Sign, Stage, Stages};

/// A length of the undo log.
pub type Checkpoint = usize;

pub enum Operation<'a> {
    Assume(Candidate<'a>, NodeId),
    /// Takes back the assumption of a plain pod, on which no other can depend, out of turn.
    Release(Candidate<'a>, NodeId),
    /// Takes room on a node for pods that do not exist yet.
    Withhold(QueueId, NodeId, Resources),
    /// Takes quota, and no room.
    Charge(QueueId, Resources),
    /// A pod leaves, by eviction or by itself.
    Vacate(RunningPod<'a>),
    /// A victim stays after all.
    Spare(RunningPod<'a>),
}

pub struct Transaction<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub quotas: QuotaUsage<'a>,
    /// The stage in which operations take place.
    stage: Stage,
    /// How many stages are in use. Each later stage equals the last one in use.
    stages_in_use: Stage,
    /// Each operation with the stages that it changed.
    log: Vec<(Operation<'a>, Stages)>,
    classes: Classes<'a>,
    room: Room<'a>,
    counters: LazyCounters,
    volumes: volumes::Assumed<'a>,
    /// The volumes of each assumption that has any, by its index in the log.
    volume_entries: BTreeMap<Checkpoint, volumes::Entry<'a>>,
    grants: Grants<'a>,
    has_like_devices: IndexVec<NodeId, OnceCell<bool>>,
    is_frugal: bool,
    /// The nodes that this round has given their probe pod.
    probed: Multiset<NodeId>,
    /// By node, the room that is withheld for pods to come from the present stage on.
    withheld: BTreeMap<NodeId, Usage>,
    /// For each pod that leaves, the first stage without it.
    gone: FxHashMap<&'a Uid, Stage>,
    /// What the victims take away: roles from each gang, pods from each controller, and evictions from each disruption
    /// budget.
    lost_members: BTreeMap<&'a GangKey, Multiset<Text>>,
    lost_pods: Multiset<&'a Uid>,
    disrupted: Multiset<usize>,
    disruptions: OnceCell<Disruptions<'a>>,
    holders: Vec<Holder>,
    due: BTreeMap<NodeId, Due>,
    /// The resources that are held on each node, by column.
    held: BTreeSet<(NodeId, usize)>,
}

impl<'a> Transaction<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let has_classes = !snapshot.cache.devices().inventory.classes().is_empty();
        let mut transaction = Self {
            snapshot,
            quotas: QuotaUsage::new(snapshot.queues),
            stage: NOW,
            stages_in_use: NOW + 1,
            log: Vec::new(),
            classes: Classes::default(),
            room: Room::new(snapshot),
            counters: LazyCounters::default(),
            volumes: volumes::Assumed::new(snapshot.cache.storage()),
            volume_entries: BTreeMap::new(),
            grants: Grants::default(),
            has_like_devices: snapshot
                .nodes
                .facts
                .iter()
                .take_while(|_| has_classes)
                .map(|_| OnceCell::new())
                .collect(),
            is_frugal: false,
            probed: Multiset::EMPTY,
            withheld: BTreeMap::new(),
            gone: FxHashMap::default(),
            lost_members: BTreeMap::new(),
            lost_pods: Multiset::EMPTY,
            disrupted: Multiset::EMPTY,
            disruptions: OnceCell::new(),
            holders: Vec::new(),
            due: BTreeMap::new(),
            held: BTreeSet::new(),
        };
        transaction.expect_releases();
        for (pod, node) in &snapshot.supposition.gone {
            transaction.vacate(snapshot.running(pod, *node));
        }
        for (&node, pods) in &snapshot.supposition.started {
            for pod in pods {
                transaction.count_running(
                    snapshot.running(pod, node),
                    ALWAYS,
                    Sign::Plus,
                    Direction::Do,
                );
            }
        }
        transaction
    }

    pub fn counters(&self) -> &Counters {
        &self.counters.all
    }

    /// Lets `work` operate on the stage in which the victims are gone.
    pub fn after_evictions<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.in_stage(AFTER_EVICTIONS, work)
    }

    /// Lets `work` operate on the stage of the next hold. There must be one left.
    pub fn in_next_hold<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.in_stage(FIRST_HOLD + self.holders.len(), work)
    }

    fn in_stage<T>(&mut self, stage: Stage, work: impl FnOnce(&mut Self) -> T) -> T {
        let (in_use, checkpoint) = (self.stages_in_use, self.checkpoint());
        (self.stage, self.stages_in_use) = (stage, in_use.max(stage + 1));
        let result = work(self);
        self.stage = NOW;
        if self.checkpoint() == checkpoint {
            self.stages_in_use = in_use;
        }
        result
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.log.len()
    }

    /// The operations since a checkpoint, each with the stages that it changed.
    pub fn since(&self, checkpoint: Checkpoint) -> impl Iterator<Item = &(Operation<'a>, Stages)> {
        self.log[checkpoint..].iter()
    }

    pub fn assumed(&self, checkpoint: Checkpoint) -> impl Iterator<Item = (Candidate<'a>, NodeId)> {
        self.since(checkpoint).filter_map(|(operation, _)| match operation {
            Operation::Assume(candidate, node) => Some((*candidate, *node)),
            _ => None,
        })
    }

    pub fn vacated(&self, checkpoint: Checkpoint) -> impl Iterator<Item = RunningPod<'a>> {
        self.since(checkpoint).filter_map(|(operation, _)| match operation {
            Operation::Vacate(running) => Some(*running),
            _ => None,
        })
    }

    pub fn withheld_since(
        &self,
        checkpoint: Checkpoint,
    ) -> impl Iterator<Item = (NodeId, &Resources)> {
        self.since(checkpoint).filter_map(|(operation, _)| match operation {
            Operation::Withhold(_, node, amounts) => Some((*node, amounts)),
            _ => None,
        })
    }

    /// The volumes of the assumption that came right after a checkpoint.
    pub fn volume_choices(&self, checkpoint: Checkpoint) -> &[VolumeChoice] {
        self.volume_entries.get(&checkpoint).map_or(&[], |entry| &entry.choices)
    }

    /// Keeps the operations of `attempt` only if it succeeds.
    pub fn attempt(&mut self, attempt: impl FnOnce(&mut Self) -> bool) -> bool {
        let checkpoint = self.checkpoint();
        let has_succeeded = attempt(self);
        if !has_succeeded {
            self.rollback(checkpoint);
        }
        has_succeeded
    }

    pub fn rollback(&mut self, checkpoint: Checkpoint) {
        while self.log.len() > checkpoint
            && let Some((operation, stages)) = self.log.pop()
        {
            if let (Operation::Assume(candidate, _), Some(entry)) =
                (&operation, self.volume_entries.remove(&self.log.len()))
            {
                self.volumes.erase(&candidate.class.claims, &entry);
            }
            if let Operation::Assume(candidate, node) = operation
                && let Some(grant) = self.grants.erase(self.log.len(), candidate.class, node)
            {
                let surplus = (candidate.queue, &grant.surplus, self.snapshot.node(node));
                self.quotas.charge(surplus, NEW_POD, stages.clone(), Sign::Minus);
            }
            self.count(&operation, stages, Direction::Undo);
        }
    }

    /// Places a pod, if everything allows it.
    pub fn assume(&mut self, candidate: Candidate<'a>, id: NodeId) -> bool {
        let Some(node) = self.snapshot.node(id).filter(|_| self.admits(candidate, id)) else {
            return false;
        };
        let (claims, stages) = (&candidate.class.claims, self.reach(candidate, id));
        let grant = candidate
            .class
            .devices
            .first()
            .map(|_| self.grant(candidate, id, stages.clone()).ok_or(()));
        let Ok(grant) = grant.transpose() else { return false };
        if !claims.mounts.is_empty() {
            let Ok(choices) = self.volumes.choose(claims, node) else { return false };
            self.volume_entries
                .insert(self.log.len(), self.volumes.record(claims, &node.name, choices));
        }
        if let Some(grant) = grant {
            let surplus = (candidate.queue, &grant.surplus, Some(node));
            self.quotas.charge(surplus, NEW_POD, stages.clone(), Sign::Plus);
            self.grants.record(self.log.len(), (candidate.class, id), stages.clone(), grant);
        }
        self.perform(Operation::Assume(candidate, id), stages);
        true
    }

    /// Takes back an assumed pod out of turn. It must be of a plain class, and have been assumed for all stages.
    pub fn release(&mut self, candidate: Candidate<'a>, node: NodeId) {
        self.perform(Operation::Release(candidate, node), ALWAYS);
    }

    /// Takes room on a node for pods that do not exist yet. The amounts must be [free](Self::free).
    pub fn withhold(&mut self, queue: QueueId, node: NodeId, amounts: Resources) {
        self.perform(Operation::Withhold(queue, node, amounts), self.stage..END);
    }

    pub fn charge(&mut self, queue: QueueId, amounts: Resources) {
        self.perform(Operation::Charge(queue, amounts), self.stage..END);
    }

    pub fn vacate(&mut self, running: RunningPod<'a>) {
        // Once a pod is gone from a stage, it is gone from all later ones.
        let stages = self.stage..self.gone.get(&running.pod.uid).copied().unwrap_or(END);
        if !stages.is_empty() {
            self.snapshot.budget.spend(100);
            self.perform(Operation::Vacate(running), stages);
        }
    }

    /// Lets a victim stay after all, if every stage has the room for it and no rule counts it.
    pub fn spare(&mut self, running @ RunningPod { pod, node, queue }: RunningPod<'a>) -> bool {
        let (stages, requests) = (AFTER_EVICTIONS..END, &pod.shape.requests);
        let has_room = || {
            let free = self.room.free(node, stages.clone());
            self.columns(&pod.room()).iter().all(|&(column, amount)| amount <= free(column))
        };
        let more = |quota: &Quota| quota.asked(requests, self.snapshot.node(node));
        let fits = (!self.snapshot.nodes.exists(node) || has_room())
            && !self.has_given_away_devices_of(pod, node)
            && !self
                .snapshot
                .cache
                .affinity()
                .subjects_of(pod)
                .iter()
                .any(|&subject| self.counters.is_read(subject))
            && queue.is_none_or(|queue| self.quotas.breach(queue, stages.clone(), more).is_none());
        if fits {
            self.perform(Operation::Spare(running), stages);
        }
        fits
    }

    pub fn is_gone(&self, pod: &Pod) -> bool {
        self.gone.get(&pod.uid).is_some_and(|&stage| stage <= self.stage)
    }

    /// The roles of a gang's placed members that are victims.
    pub fn lost_members(&self, gang: &GangKey) -> Multiset<Text> {
        self.lost_members.get(gang).cloned().unwrap_or_default()
    }

    pub fn evicts_whole(&self, gang: Gang<'_>) -> bool {
        let lost: u32 = self.lost_members.get(gang.key).map_or(0, |roles| roles.values().sum());
        lost > 0 && lost == gang.placed_count()
    }

    pub fn has_disruption_budget(&self, pod: &Pod) -> bool {
        self.disruptions().covering(pod).next().is_some()
    }

    /// A disruption budget of a pod that allows no more evictions.
    pub fn exhausted_budget(&self, pod: &Pod) -> Option<&'a DisruptionBudget> {
        let all = self.disruptions();
        all.guarding(pod)
            .find(|id| self.disrupted.count(id) >= all.allowed(*id))
            .map(|id| all.get(id))
    }

    /// How many pods of a pod's controller are being evicted, which the controller has yet to count.
    pub fn lost_siblings(&self, pod: &'a Pod) -> u32 {
        pod.controller().map_or(0, |uid| self.lost_pods.count(&uid))
    }

    fn disruptions(&self) -> &Disruptions<'a> {
        self.disruptions.get_or_init(|| Disruptions::new(self.snapshot))
    }

    fn perform(&mut self, operation: Operation<'a>, stages: Stages) {
        self.count(&operation, stages.clone(), Direction::Do);
        self.log.push((operation, stages));
    }
}
