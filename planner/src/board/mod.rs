//! The board: the cluster now, and as it will be when room has been made for jobs that must wait.
//!
//! ```text
//! now  ->  once the victims are gone  ->  when the first hold is due  ->  the second  ->  ...
//! ```
//!
//! Each *stage* has a ledger. A job that waits is seated in a later stage, from which the pods in its
//! way have left. A pod is seated in a stage only if it also fits all later ones, so it can never take
//! room that is kept. One that ends before a node's hold is due skips the holds' stages: backfill.

pub mod disruptions;
pub mod finder;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use model::{Cause, Gang, GangKey, Multiset, Pod, Quota, Reason, Resources, Text, Uid, Usage};

use crate::board::disruptions::Disruptions;
use crate::ledger::Ledger;
use crate::queues::{QueueId, Queues, Tabs};
use crate::round::Round;
use crate::rules::retiring;

const NOW: usize = 0;
const AFTER_EVICTIONS: usize = 1;
/// In place of a time that is not known.
pub const SOMEDAY: i64 = i64::MAX;

/// A pod, as far as a seat depends on it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Guest {
    pub class: usize,
    pub queue: QueueId,
    pub is_in_gang: bool,
    /// When it would have ended, if it started now.
    pub ends: i64,
    /// Where the line has it.
    pub lane: usize,
}

/// A placed pod, with its node if that still exists.
pub type Resident<'a> = (&'a Arc<Pod>, Option<usize>);

#[derive(Clone)]
pub struct Stage<'a> {
    pub ledger: Ledger<'a>,
    pub tabs: Tabs,
    pub gone: BTreeSet<&'a Uid>,
    /// Of those that were not leaving anyway: their roles by gang, and their disruption budgets.
    lost_members: BTreeMap<&'a GangKey, Multiset<Text>>,
    disrupted: Multiset<usize>,
}

impl Stage<'_> {
    /// The roles of a gang's placed members that are gone.
    pub fn lost_members(&self, gang: &GangKey) -> Multiset<Text> {
        self.lost_members.get(gang).cloned().unwrap_or_default()
    }

    pub fn has_lost_whole(&self, gang: Gang<'_>) -> bool {
        let lost: u32 = self.lost_members(gang.key).values().sum();
        lost > 0 && lost == gang.placed_count()
    }
}

#[derive(Clone)]
pub enum Step<'a> {
    Seat(Guest, usize),
    /// Room on a node for pods that do not exist yet.
    Withhold(QueueId, usize, Resources),
    Vacate(Resident<'a>),
}

pub struct Board<'a> {
    pub round: &'a Round<'a>,
    pub queues: &'a Queues<'a>,
    stages: Vec<Stage<'a>>,
    /// The stage in which steps are taken.
    view: usize,
    /// Each with the stages that it changed.
    steps: Vec<(Step<'a>, Range<usize>)>,
    /// By node, when the first and the last of its holds are due.
    pub due: BTreeMap<usize, (i64, i64)>,
    /// The queue of each job with a hold, and when that is due.
    pub holders: Vec<(QueueId, i64)>,
    disruptions: Disruptions<'a>,
    withheld: BTreeMap<usize, Usage>,
    /// How many residents have been looked at, which is what searches for room are limited by.
    pub effort: usize,
}

impl<'a> Board<'a> {
    pub fn new(round: &'a Round<'a>, queues: &'a Queues<'a>, tabs: Tabs, now: i64) -> Self {
        let first = Stage {
            ledger: Ledger::new(round),
            tabs,
            gone: BTreeSet::new(),
            lost_members: BTreeMap::new(),
            disrupted: Multiset::EMPTY,
        };
        Self {
            round,
            queues,
            stages: vec![first],
            view: NOW,
            steps: Vec::new(),
            due: BTreeMap::new(),
            holders: Vec::new(),
            disruptions: Disruptions::new(round.cluster, now),
            withheld: BTreeMap::new(),
            effort: 0,
        }
    }

    pub fn stage(&self) -> &Stage<'a> {
        &self.stages[self.view]
    }

    pub fn ledger(&self) -> &Ledger<'a> {
        &self.stage().ledger
    }

    pub fn after_evictions(&self) -> &Stage<'a> {
        self.stages.get(AFTER_EVICTIONS).unwrap_or(&self.stages[NOW])
    }

    /// Lets `prepare` work on the stage after the evictions. It must undo its steps if it gives up.
    pub fn with_evictions<T>(&mut self, prepare: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.with_stage(AFTER_EVICTIONS, prepare)
    }

    /// The same, on a new stage behind all others.
    pub fn with_hold<T>(&mut self, prepare: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.with_stage(self.stages.len().max(AFTER_EVICTIONS + 1), prepare)
    }

    fn with_stage<T>(
        &mut self,
        view: usize,
        prepare: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let known = self.stages.len();
        while self.stages.len() <= view {
            self.stages.push(self.stages[self.stages.len() - 1].clone());
        }
        self.view = view;
        let prepared = prepare(self);
        self.view = NOW;
        if prepared.is_none() {
            self.stages.truncate(known);
        }
        prepared
    }

    pub fn mark(&self) -> usize {
        self.steps.len()
    }

    pub fn steps(&self, mark: usize) -> impl DoubleEndedIterator<Item = &Step<'a>> {
        self.steps[mark..].iter().map(|(step, _)| step)
    }

    pub fn seats(&self, mark: usize) -> impl Iterator<Item = (Guest, usize)> {
        self.steps(mark).filter_map(|step| match step {
            Step::Seat(guest, node) => Some((*guest, *node)),
            _ => None,
        })
    }

    pub fn vacated(&self, mark: usize) -> impl Iterator<Item = Resident<'a>> {
        self.steps(mark).filter_map(|step| match step {
            Step::Vacate(resident) => Some(*resident),
            _ => None,
        })
    }

    /// Keeps the steps of `attempt` only if it succeeds.
    pub fn attempt(&mut self, attempt: impl FnOnce(&mut Self) -> bool) -> bool {
        let mark = self.mark();
        let succeeded = attempt(self);
        if !succeeded {
            self.rollback(mark);
        }
        succeeded
    }

    pub fn rollback(&mut self, mark: usize) {
        while self.steps.len() > mark
            && let Some((step, stages)) = self.steps.pop()
        {
            if matches!(step, Step::Seat(..)) {
                self.stages[stages.clone()].iter_mut().for_each(|stage| stage.ledger.undo_last());
            }
            self.count(&step, stages, -1);
        }
    }

    /// Whether a node takes a guest, but for a skew that other placements could even out.
    pub fn is_open(&self, guest: Guest, node: usize) -> bool {
        let stages = &self.stages[self.reach(guest, node)];
        stages.iter().all(|stage| stage.ledger.is_open(guest.class, node))
            && self.objection(guest, node).is_none()
    }

    pub fn admits(&self, guest: Guest, node: usize) -> bool {
        let mut stages = self.stages[self.reach(guest, node)].iter();
        self.is_open(guest, node)
            && stages.all(|stage| stage.ledger.skew(guest.class, node).is_none())
    }

    /// At most how many such guests a node could take, whatever their queue and their companions.
    pub fn room(&self, guest: Guest, node: usize) -> u64 {
        let stages = self.stages[self.reach(guest, node)].iter();
        let is_barred = guest.is_in_gang && retiring::is_going(self.round.nodes[node].0);
        stages
            .map(|stage| stage.ledger.most_room(guest.class, node))
            .min()
            .filter(|_| !is_barred)
            .unwrap_or(0)
    }

    /// What is free of a resource on a node, and stays so.
    pub fn free(&self, node: usize, resource: usize) -> u64 {
        self.stages[self.view..]
            .iter()
            .map(|stage| stage.ledger.free(node)[resource])
            .min()
            .unwrap_or(0)
    }

    pub fn seat(&mut self, guest: Guest, node: usize) -> bool {
        if self.objection(guest, node).is_some() {
            return false;
        }
        let reach = self.reach(guest, node);
        for stage in reach.clone() {
            if self.stages[stage].ledger.place(guest.class, node).is_none() {
                self.stages[reach.start..stage]
                    .iter_mut()
                    .for_each(|stage| stage.ledger.undo_last());
                return false;
            }
        }
        self.take(Step::Seat(guest, node), reach);
        true
    }

    /// The amounts must be [free](Self::free).
    pub fn withhold(&mut self, queue: QueueId, node: usize, amounts: Resources) {
        self.take(Step::Withhold(queue, node, amounts), self.view..self.stages.len());
    }

    pub fn vacate(&mut self, resident: Resident<'a>) {
        // Once a pod is gone from a stage, it is gone from all later ones.
        let later = self.stages[self.view..].iter();
        let present = later.take_while(|stage| !stage.gone.contains(&resident.0.uid)).count();
        if present > 0 {
            self.effort += 1;
            self.take(Step::Vacate(resident), self.view..self.view + present);
        }
    }

    /// Whether every disruption budget of a pod allows one more eviction.
    pub fn may_disrupt(&self, pod: &Pod) -> bool {
        let mut budgets = self.disruptions.covering(pod);
        budgets.all(|id| self.stage().disrupted.count(&id) < self.disruptions.allowed(id))
    }

    /// Lets some victims stay after all, if every stage has the room for all of them.
    pub fn restore(&mut self, residents: &[Resident<'a>]) -> bool {
        let (round, stages) = (self.round, AFTER_EVICTIONS..self.stages.len());
        for (restored, &(pod, index)) in residents.iter().enumerate() {
            let (requests, node) = (&pod.shape.requests, index.map(|node| round.nodes[node].0));
            let more = |quota: &Quota| quota.asked(requests, node);
            let has_room = |stage: &Stage<'_>| {
                let mut needs = requests
                    .iter()
                    .filter_map(|(name, amount)| Some((round.column(name)?, amount)));
                index.is_none_or(|node| {
                    needs.all(|(at, amount)| amount <= stage.ledger.free(node)[at])
                })
            };
            let fits = round.counters.fed_by(round.cluster, pod).is_empty()
                && self.stages[stages.clone()].iter().all(has_room)
                && self
                    .queues
                    .paying_for(pod)
                    .is_none_or(|queue| self.breach_in(stages.clone(), queue, more).is_none());
            if !fits {
                residents[..restored]
                    .iter()
                    .for_each(|&one| self.count(&Step::Vacate(one), stages.clone(), 1));
                return false;
            }
            self.count(&Step::Vacate((pod, index)), stages.clone(), -1);
        }
        true
    }

    /// The first cap that some more would exceed, and whether only a job that waits is to blame.
    pub fn breach(&self, queue: QueueId, more: impl Fn(&Quota) -> u64) -> Option<(usize, bool)> {
        self.breach_in(self.view..self.stages.len(), queue, more)
    }

    /// Counts the nodes by what keeps a guest off them. `outside` may rule some out first.
    pub fn reason(&self, guest: Guest, outside: impl Fn(usize) -> Option<Cause>) -> Reason {
        let (ledger, demand) = (self.ledger(), &self.round.classes[guest.class]);
        ledger.reason(guest.class, |node| {
            let is_withheld = self.withheld.get(&node).is_some_and(|withheld| {
                let amount = |at: usize| withheld.get(&self.round.resources[at].name) as u64;
                let free = ledger.free(node);
                !demand.fits(free)
                    && demand.needs.iter().all(|&(at, need)| need <= free[at] + amount(at))
            });
            let is_held =
                ledger.is_open(guest.class, node) && ledger.skew(guest.class, node).is_none();
            (outside(node).or_else(|| self.objection(guest, node)))
                .or((is_withheld || is_held).then_some(Cause::Held))
        })
    }

    fn objection(&self, guest: Guest, index: usize) -> Option<Cause> {
        let node = self.round.nodes[index].0;
        if guest.is_in_gang && retiring::is_going(node) {
            return Some(Cause::Retiring);
        }
        self.queues.all[guest.queue].binding.first()?;
        let requests = &self.round.classes[guest.class].key.shape.requests;
        let more = |quota: &Quota| quota.asked(requests, Some(node));
        let (quota, _) = self.breach_in(self.reach(guest, index), guest.queue, more)?;
        Some(Cause::Capped(self.queues.all[self.queues.quotas[quota].0].name.clone()))
    }

    fn breach_in(
        &self,
        stages: Range<usize>,
        queue: QueueId,
        more: impl Fn(&Quota) -> u64,
    ) -> Option<(usize, bool)> {
        stages.into_iter().find_map(|at| {
            Some((self.stages[at].tabs.used.breach(self.queues, queue, &more)?, at > self.view))
        })
    }

    /// The stages that a guest would still be in.
    fn reach(&self, guest: Guest, node: usize) -> Range<usize> {
        let backfills = self.view == NOW
            && guest.ends != SOMEDAY
            && self
                .due
                .get(&node)
                .is_some_and(|&(first, _)| first != SOMEDAY && guest.ends < first)
            && !self.delays_others(guest);
        self.view..if backfills { AFTER_EVICTIONS + 1 } else { self.stages.len() }
    }

    /// Whether a guest could be in a hold's way from any node, through a cap or a rule over a zone.
    fn delays_others(&self, guest: Guest) -> bool {
        let mut feeds = self.round.classes[guest.class].couplings.feeds.iter();
        let is_felt_widely = feeds.any(|&id| !self.ledger().counter(id).topology.per_host);
        let caps = |queue| self.queues.caps(queue).map(|(cap, ..)| cap);
        let shares_a_cap = |queue| caps(queue).any(|cap| caps(guest.queue).any(|own| own == cap));
        self.holders.iter().any(|&(queue, due)| {
            (due == SOMEDAY || due <= guest.ends) && (is_felt_widely || shares_a_cap(queue))
        })
    }

    fn take(&mut self, step: Step<'a>, stages: Range<usize>) {
        self.count(&step, stages.clone(), 1);
        self.steps.push((step, stages));
    }

    /// Does a step's bookkeeping, or with -1 undoes it.
    fn count(&mut self, step: &Step<'a>, stages: Range<usize>, times: i128) {
        let (round, queues) = (self.round, self.queues);
        let charge = |tabs: &mut Tabs, queue, requests: &Resources, node: usize| {
            for tab in [&mut tabs.used, &mut tabs.staying] {
                tab.charge(queues, queue, requests, Some(round.nodes[node].0), times);
            }
        };
        if let (Step::Withhold(_, node, amounts), NOW) = (step, stages.start) {
            let count = if times > 0 { Usage::add } else { Usage::subtract };
            count(self.withheld.entry(*node).or_default(), amounts);
        }
        for stage in &mut self.stages[stages] {
            match *step {
                Step::Seat(guest, node) => {
                    let requests = &round.classes[guest.class].key.shape.requests;
                    charge(&mut stage.tabs, guest.queue, requests, node);
                }
                Step::Withhold(queue, node, ref amounts) => {
                    stage.ledger.occupy(node, amounts, times > 0);
                    charge(&mut stage.tabs, queue, amounts, node);
                }
                Step::Vacate((pod, node)) => {
                    stage.tabs.count(queues, pod, node.map(|node| round.nodes[node].0), -times);
                    if let Some(node) = node {
                        stage.ledger.count_resident(pod, node, times < 0);
                    }
                    if times > 0 {
                        stage.gone.insert(&pod.uid);
                    } else {
                        stage.gone.remove(&pod.uid);
                    }
                    if pod.is_leaving() {
                        continue;
                    }
                    if let Some(gang) = pod.gang_key() {
                        stage.lost_members.entry(gang).or_default().tally(pod.role(), times > 0);
                    }
                    for budget in self.disruptions.covering(pod) {
                        stage.disrupted.tally(&budget, times > 0);
                    }
                }
            }
        }
    }
}
