//! What a transaction allows: which nodes take a pod, how many, and how well they suit it.

use model::{Cause, NodeId, Pod, Probe, Quota, Text};

use super::Transaction;
use crate::index::queues::{QueueId, QuotaId, ROOT};
use crate::index::room::{Need, covers};
use crate::rules::claimants;
use crate::rules::inter_pod::Preference;
use crate::rules::inter_pod::spread::Skew;
use crate::rules::node::backoff;
use crate::state::class::{Candidate, Class};
use crate::timeline::{END, End, NOW, Stage, Stages};

/// The penalty for each alternative of a claim that a node cannot serve: half that of a missed node affinity.
const POINTS_PER_ALTERNATIVE: i64 = 1000;

impl<'a> Transaction<'a> {
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// By column, what is free on a node in every stage.
    pub fn row(&self, node: NodeId) -> &[u64] {
        self.room.row(node)
    }

    /// By column, what is free on a node in this stage and stays so.
    pub fn free(&self, node: NodeId) -> impl Fn(usize) -> u64 {
        self.room.free(node, self.stage..END)
    }

    /// By column, what is free on a node in this stage, though it may be reserved.
    pub fn unused(&self, node: NodeId) -> impl Fn(usize) -> u64 {
        self.room.free(node, self.stage..self.stage + 1)
    }

    pub fn is_withholding(&self, node: NodeId) -> bool {
        self.withheld.contains_key(&node)
    }

    /// What is withheld of a resource on a node from now on.
    pub fn withheld(&self, node: NodeId, resource: &str) -> u64 {
        self.withheld.get(&node).map_or(0, |withheld| withheld.get(resource) as u64)
    }

    /// The nodes that have the resources for a pod, and that its node rules allow. In no order.
    pub fn nodes_with_room(&self, candidate: Candidate<'a>) -> impl Iterator<Item = NodeId> {
        let class = candidate.class;
        let only_named = class.filter.admits_only_named;
        let named = class.filter.named.iter().copied().take_while(move |_| only_named);
        let others = (!only_named).then(|| self.nodes_covering(&class.needs)).into_iter().flatten();
        named.chain(others).filter(move |&node| {
            self.snapshot.budget.spend(1);
            self.has_room(class, node, self.reach(candidate, node))
                && class.filter.admits(node)
                && self.reservation(candidate, node).is_none()
        })
    }

    /// All nodes that have the room for some needs in this stage, and maybe others. In no order.
    pub fn nodes_covering<'s>(
        &'s self,
        needs: &'s [Need],
    ) -> impl Iterator<Item = NodeId> + use<'s, 'a> {
        let tree = &self.snapshot.nodes.room;
        let may_have_gained = self.stage > NOW || !self.snapshot.supposition.gone.is_empty();
        let gained = may_have_gained.then(|| self.room.with_timeline()).into_iter().flatten();
        tree.covering(needs).chain(gained.filter(|&node| !covers(tree.node(node), needs)))
    }

    /// The nodes on which some pod leaves or some room is reserved, in no order.
    pub fn changing_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.room.with_timeline()
    }

    /// Whether a node takes a pod, but for a skew that other placements could even out.
    pub fn is_open(&self, candidate: Candidate<'_>, node: NodeId) -> bool {
        let (class, stages) = (candidate.class, self.reach(candidate, node));
        self.snapshot.budget.spend(1);
        self.has_room(class, node, stages.clone())
            && class.filter.admits(node)
            && self.exclusion(class, node).is_none()
            && (class.terms.is_empty()
                || self
                    .in_use(stages)
                    .all(|stage| class.terms.objection(self.counters(), node, stage).is_none()))
            && self.objection(candidate, node).is_none()
            && self.volume_objection(class, node).is_none()
            && self.device_objection(class, node, self.reach(candidate, node)).is_none()
    }

    pub fn admits(&self, candidate: Candidate<'_>, node: NodeId) -> bool {
        self.is_open(candidate, node) && self.broken_skews(candidate, node).next().is_none()
    }

    /// The spread constraints that a pod on this node would break.
    pub fn broken_skews<'c>(
        &self,
        candidate: Candidate<'c>,
        node: NodeId,
    ) -> impl Iterator<Item = &'c Skew> {
        candidate.class.terms.skews.iter().filter(move |skew| {
            self.in_use(self.reach(candidate, node))
                .any(|stage| skew.check(self.counters(), node, stage).is_some())
        })
    }

    /// At most how many such pods a node could take, spread aside.
    pub fn room(&self, candidate: Candidate<'_>, node: NodeId) -> u64 {
        if self.is_open(candidate, node) { self.copies(candidate, node) } else { 0 }
    }

    /// An upper bound on [`Self::room()`] that ignores caps, and holds even if the pods that the candidate must be near
    /// are not there yet.
    pub fn most_room(&self, candidate: Candidate<'_>, node: NodeId) -> u64 {
        let (class, stages) = (candidate.class, self.reach(candidate, node));
        self.snapshot.budget.spend(1);
        let is_open = self.has_room(class, node, stages.clone())
            && class.filter.admits(node)
            && self.exclusion(class, node).is_none()
            && self.reservation(candidate, node).is_none()
            && !(candidate.is_in_gang && self.snapshot.nodes.facts[node].is_going)
            && (class.terms.near.is_some()
                || (self
                    .in_use(stages)
                    .all(|stage| class.terms.objection(self.counters(), node, stage).is_none())
                    && self.volume_objection(class, node).is_none()));
        if is_open { self.copies(candidate, node) } else { 0 }
    }

    /// How little a class likes a node, in points, by its node rules and the preferences that `counts` picks.
    pub fn penalty(
        &self,
        class: &Class<'_>,
        node: NodeId,
        counts: impl Fn(&Preference) -> bool,
    ) -> i64 {
        let of_rules = class.filter.penalty(node).unwrap_or(0);
        if !class.has_preferences() {
            return of_rules;
        }
        let free = |name: &str| self.snapshot.nodes.column(name).map_or(0, self.free(node));
        let own = of_rules + self.shunning(class, node) + backoff::tightness(class.advice, free);
        let rank = class.has_alternatives.then(|| self.device_rank(class, node)).flatten();
        let own = own + rank.unwrap_or(0) as i64 * POINTS_PER_ALTERNATIVE;
        let points = class.terms.preferred.iter().filter(|one| counts(one)).map(|one| {
            self.counters()[one.counter]
                .at(node, self.stage)
                .map_or(one.outside, |count| one.points * i64::from(count))
        });
        points.fold(own, i64::saturating_add)
    }

    /// The part of the penalty for a node that has just rejected the job.
    pub fn shunning(&self, class: &Class<'_>, node: NodeId) -> i64 {
        backoff::shunning(class.advice, &self.snapshot.state(node).name)
    }

    /// The first cap that a queue would exceed with `more` of each quota, and whether that is only in a later stage,
    /// through quota reserved for a waiting job.
    pub fn breach(&self, queue: QueueId, more: impl Fn(&Quota) -> u64) -> Option<(QuotaId, bool)> {
        let (quota, stage) = self.quotas.breach(queue, self.in_use(self.stage..END), more)?;
        Some((quota, stage > self.stage))
    }

    /// Why a node's back-off keeps a class off it.
    pub fn exclusion(&self, class: &Class<'_>, node: NodeId) -> Option<Cause> {
        self.snapshot.nodes.facts[node].has_exclusions.then_some(())?;
        let admits = |probe: &Probe| *probe == Probe::Due && !self.probed.contains_key(&node);
        backoff::check(class.shape, self.snapshot.state(node), admits)
    }

    /// Why a pod's gang, its queue, a reservation or a claimant keeps it off a node.
    pub fn objection(&self, candidate: Candidate<'_>, node: NodeId) -> Option<Cause> {
        let (snapshot, queues) = (self.snapshot, self.snapshot.queues);
        if candidate.is_in_gang && snapshot.nodes.facts[node].is_going {
            return Some(Cause::Retiring);
        }
        if let Some(name) = self.reservation(candidate, node) {
            return Some(Cause::Reserved(name.clone()));
        }
        if snapshot.cache.has_claims() && self.is_claimed(candidate, node) {
            return Some(Cause::Claimed);
        }
        queues.caps(candidate.queue).next()?;
        let class = candidate.class;
        let grant = class
            .devices
            .first()
            .and_then(|_| self.grant(candidate, node, self.reach(candidate, node)));
        let surplus = grant.unwrap_or_default().surplus;
        let more = |quota: &Quota| {
            let asked = |amounts| quota.asked(amounts, snapshot.node(node));
            asked(&class.shape.requests).saturating_add(asked(&surplus))
        };
        let (quota, _) =
            self.quotas.breach(candidate.queue, self.in_use(self.reach(candidate, node)), more)?;
        Some(Cause::Capped(queues.all[queues.quotas[quota].queue].name.clone()))
    }

    /// Why other pods, its volumes or its devices keep a class off a node in this stage.
    pub fn rule_objection(&self, class: &Class<'_>, node: NodeId) -> Option<Cause> {
        let skews = || class.terms.skews.iter();
        (skews().find_map(|skew| skew.misses_label(self.snapshot.node(node)?)))
            .or_else(|| class.terms.objection(self.counters(), node, self.stage))
            .or_else(|| skews().find_map(|skew| skew.check(self.counters(), node, self.stage)))
            .or_else(|| self.volume_objection(class, node))
            .or_else(|| self.device_objection(class, node, self.stage..self.stage + 1))
    }

    /// Whether only the pods on a node itself can keep a class off it.
    pub fn minds_only_its_host(&self, class: &Class<'_>) -> bool {
        class.terms.followed().next().is_none()
            && class.claims.mounts.is_empty()
            && (class.devices.is_empty()
                || !self.snapshot.cache.devices().inventory.has_remote_devices())
            && class.terms.required().all(|id| self.counters()[id].topology.is_per_host())
    }

    /// A candidate without the fields that make no difference to where it fits, so that like candidates share results.
    pub fn kind_of(&self, candidate: Candidate<'a>) -> Candidate<'a> {
        if self.snapshot.has_reservations() {
            return Candidate { set: 0, ..candidate };
        }
        Candidate {
            queue: if self.snapshot.queues.is_capped(candidate.queue) {
                candidate.queue
            } else {
                ROOT
            },
            ends: if self.due.is_empty() { End::Unknown } else { candidate.ends },
            set: 0,
            ..candidate
        }
    }

    /// Whether a pod of a class would be the probe pod of a node that weir backs off from. The node must take the
    /// class.
    pub(super) fn would_probe(&self, class: &Class<'_>, node: NodeId) -> bool {
        self.snapshot.nodes.facts[node].has_exclusions
            && backoff::check(class.shape, self.snapshot.state(node), |_| false).is_some()
    }

    /// Whether a node has the room for a pod, and keeps it for pods that can go nowhere else.
    fn is_claimed(&self, candidate: Candidate<'_>, node: NodeId) -> bool {
        let (snapshot, class, stages) =
            (self.snapshot, candidate.class, self.reach(candidate, node));
        let (state, has_choice) = (snapshot.state(node), !class.filter.admits_only_named);
        let yields_to = |other: &Pod| {
            other.priority >= class.priority && (has_choice || other.scheduler.is_none())
        };
        let free = |name: &str| {
            snapshot.nodes.column(name).map_or(0, self.room.free(node, stages.clone()))
        };
        self.has_room(class, node, stages.clone())
            && ((has_choice && snapshot.cache.awaits_daemons(&state.name))
                || claimants::is_in_the_way(state, class.shape, yields_to, free))
    }

    /// The name of a reservation that a pod is not sure to have ended before.
    fn reservation(&self, candidate: Candidate<'_>, node: NodeId) -> Option<&'a Text> {
        let is_in_time = |from| matches!(candidate.ends, End::Sure(end) if end <= from && self.snapshot.now < from);
        let mut all = self.snapshot.reservations_against(candidate.queue, node);
        all.find(|one| !is_in_time(one.from)).map(|one| &one.name)
    }

    fn in_use(&self, stages: Stages) -> Stages {
        stages.start..stages.end.min(self.stages_in_use)
    }

    fn has_room(&self, class: &Class<'_>, node: NodeId, stages: Stages) -> bool {
        let free = self.room.free(node, stages);
        class.needs.iter().all(|&(column, amount)| amount <= free(column))
    }

    fn copies(&self, candidate: Candidate<'_>, node: NodeId) -> u64 {
        let class = candidate.class;
        let mut apart = class.terms.apart.iter().map(|&(id, _)| &self.counters()[id]);
        let repels_itself = apart
            .any(|counter| class.counts_in(counter) && counter.topology.domain(node).is_some());
        if repels_itself || self.would_probe(class, node) {
            return 1;
        }
        let stages = self.reach(candidate, node);
        class
            .copies(self.room.free(node, stages.clone()))
            .min(self.device_copies(class, node, stages))
    }

    fn volume_objection(&self, class: &Class<'_>, node: NodeId) -> Option<Cause> {
        class.claims.mounts.first()?;
        self.snapshot.budget.spend(50);
        let cause = self.volumes.choose(&class.claims, self.snapshot.node(node)?).err()?;
        class.has_volume_objection.set(true);
        Some(cause)
    }
}
