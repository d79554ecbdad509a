//! The ledger: the only way into a plan. It checks each placement against every resource and every
//! hard rule, in integers, with all the placements before it counted.

use std::collections::{BTreeMap, BTreeSet};

use model::{Cause, Gap, Pod, Reason, Resources, VolumeChoice};

use crate::round::counters::{Counter, Leaning};
use crate::round::{Demand, Round};
use crate::rules;
use crate::rules::caution;
use crate::rules::spread::Skew;
use crate::rules::volumes::{self, Books};

pub type EntryId = usize;

#[derive(Clone)]
pub struct Ledger<'a> {
    pub round: &'a Round<'a>,
    /// Whether [`Ledger::penalty`] heeds preferences.
    pub heeds_preferences: bool,
    /// A row of resources for each node.
    free: Vec<u64>,
    counters: Vec<Counter>,
    volumes: Books<'a>,
    /// By entry, for those that have any.
    choices: BTreeMap<EntryId, volumes::Entry<'a>>,
    /// The nodes on trial that this round has given their one pod.
    tried: BTreeSet<usize>,
    left: Vec<u64>,
    /// Class and node. `None` once taken out.
    entries: Vec<Option<(usize, usize)>>,
}

impl<'a> Ledger<'a> {
    pub fn new(round: &'a Round<'a>) -> Self {
        Self {
            round,
            heeds_preferences: true,
            free: round.free.clone(),
            counters: round.counters.initial.clone(),
            volumes: Books::new(round.cluster.storage()),
            choices: BTreeMap::new(),
            tried: BTreeSet::new(),
            left: round.classes.iter().map(|class| class.count).collect(),
            entries: Vec::new(),
        }
    }

    /// One that places only the pods that the flow is to steer.
    pub fn for_sketch(round: &'a Round<'a>) -> Self {
        Self {
            left: round.classes.iter().map(|class| class.sketched).collect(),
            ..Self::new(round)
        }
    }

    pub fn class(&self, class: usize) -> &'a Demand<'a> {
        &self.round.classes[class]
    }

    /// How many pods of a class are not placed.
    pub fn left(&self, class: usize) -> u64 {
        self.left[class]
    }

    pub fn free(&self, node: usize) -> &[u64] {
        let width = self.round.resources.len();
        &self.free[node * width..][..width]
    }

    pub fn counter(&self, id: usize) -> &Counter {
        &self.counters[id]
    }

    /// Class, node and chosen volumes of each placement, in order.
    pub fn placements(&self) -> impl Iterator<Item = (usize, usize, &[VolumeChoice])> {
        self.entries.iter().enumerate().filter_map(|(id, entry)| {
            entry.map(|(class, node)| {
                (class, node, self.choices.get(&id).map_or(&[][..], |entry| &entry.choices))
            })
        })
    }

    pub fn entry(&self, id: EntryId) -> Option<(usize, usize)> {
        self.entries[id]
    }

    /// The id that the next placement will get.
    pub fn next_entry(&self) -> EntryId {
        self.entries.len()
    }

    /// Places one more pod of a class, if everything allows it.
    pub fn place(&mut self, class: usize, node: usize) -> Option<EntryId> {
        if self.left[class] == 0 || !self.is_open(class, node) || self.skew(class, node).is_some() {
            return None;
        }
        let (demand, width) = (self.class(class), self.round.resources.len());
        if !demand.claims.mounts.is_empty() {
            let node = self.round.nodes[node].0;
            let choices = self.volumes.choose(&demand.claims, node).ok()?;
            let entry = self.volumes.record(&demand.claims, &node.name, choices);
            self.choices.insert(self.entries.len(), entry);
        }
        for &(resource, amount) in &demand.needs {
            self.free[node * width + resource] -= amount;
        }
        for &counter in &demand.couplings.feeds {
            self.counters[counter].add(node);
        }
        if self.is_trial(demand, node) {
            self.tried.insert(node);
        }
        self.left[class] -= 1;
        self.entries.push(Some((class, node)));
        Some(self.entries.len() - 1)
    }

    /// Undoes the placement of a pod without couplings, on which no other placement can depend.
    pub fn take_out(&mut self, id: EntryId) {
        let Some((class, node)) = self.entries[id].take() else { return };
        assert!(self.class(class).is_plain(), "a coupled pod stays where it was placed");
        self.unplace(class, node);
    }

    /// Undoes the latest placement, whatever its rules.
    pub fn undo_last(&mut self) {
        let Some((class, node)) = self.entries.pop().flatten() else { return };
        if let Some(entry) = self.choices.remove(&self.entries.len()) {
            self.volumes.erase(&self.class(class).claims, &entry);
        }
        self.unplace(class, node);
    }

    /// Takes some free room of a node, or gives it back.
    pub fn occupy(&mut self, node: usize, amounts: &Resources, is_taking: bool) {
        let (width, (object, host)) = (self.round.resources.len(), self.round.nodes[node]);
        // What a node is overcommitted in stays at nothing, rather than seem to come free too soon.
        let is_sound = |name: &str| host.taken(name) <= object.allocatable.get(name).into();
        for (name, amount) in amounts.iter().filter(|(name, _)| is_sound(name)) {
            if let Some(at) = self.round.column(name) {
                let free = &mut self.free[node * width + at];
                *free =
                    if is_taking { free.wrapping_sub(amount) } else { free.wrapping_add(amount) };
            }
        }
    }

    /// Takes out a pod that was there before the round, or puts it back. Its volumes stay counted.
    pub fn count_resident(&mut self, pod: &Pod, node: usize, is_present: bool) {
        self.occupy(node, &pod.shape.requests, is_present);
        let count = if is_present { Counter::add } else { Counter::remove };
        for counter in self.round.counters.fed_by(self.round.cluster, pod) {
            count(&mut self.counters[counter], node);
        }
    }

    fn unplace(&mut self, class: usize, node: usize) {
        let (demand, width) = (self.class(class), self.round.resources.len());
        for &counter in &demand.couplings.feeds {
            self.counters[counter].remove(node);
        }
        for &(resource, amount) in &demand.needs {
            self.free[node * width + resource] += amount;
        }
        if self.is_trial(demand, node) {
            self.tried.remove(&node);
        }
        self.left[class] += 1;
    }

    /// Whether a node takes a pod of a class, but for a skew that other placements could even out.
    pub fn is_open(&self, class: usize, node: usize) -> bool {
        let demand = self.class(class);
        self.round.budget.spend(1);
        demand.fits(self.free(node))
            && self.round.penalty(class, node).is_some()
            && self.caution(demand, node).is_none()
            && self.neighbours_objection(demand, node).is_none()
            && self.volumes_objection(demand, node).is_none()
    }

    /// The spread constraint that a pod on this node would break now.
    pub fn skew(&self, class: usize, node: usize) -> Option<&'a Skew> {
        let mut skews = self.class(class).couplings.skews.iter();
        skews.find(|skew| self.breaks(skew, node))
    }

    pub fn breaks(&self, skew: &Skew, node: usize) -> bool {
        skew.check(&self.counters, node).is_some()
    }

    /// At most how many pods of a class a node could take, spread aside.
    pub fn room(&self, class: usize, node: usize) -> u64 {
        if self.is_open(class, node) {
            self.copies(class, node).min(self.class(class).count)
        } else {
            0
        }
    }

    /// The same, however many wait, and even if their companions are not there yet.
    pub fn most_room(&self, class: usize, node: usize) -> u64 {
        let demand = self.class(class);
        let is_open = match demand.couplings.near {
            Some(_) => {
                self.round.penalty(class, node).is_some() && self.caution(demand, node).is_none()
            }
            None => self.is_open(class, node),
        };
        if is_open && demand.fits(self.free(node)) { self.copies(class, node) } else { 0 }
    }

    fn copies(&self, class: usize, node: usize) -> u64 {
        let demand = self.class(class);
        let couplings = &demand.couplings;
        let shuns_itself = couplings.apart.iter().any(|(counter, _)| {
            couplings.feeds.contains(counter) && self.counters[*counter].at(node).is_some()
        });
        if shuns_itself || self.is_trial(demand, node) { 1 } else { demand.copies(self.free(node)) }
    }

    /// How little a class likes a node, in points, by its node rules and some of its leanings.
    pub fn penalty(&self, class: usize, node: usize, counts: impl Fn(&Leaning) -> bool) -> i64 {
        let (demand, name) = (self.class(class), &self.round.nodes[node].0.name);
        let advice = demand.key.advice.as_deref();
        let shunning = caution::shunning(advice, name);
        if !self.heeds_preferences {
            return shunning;
        }
        let free = |name: &str| self.round.column(name).map_or(0, |at| self.free(node)[at]);
        let own = self.round.penalty(class, node).unwrap_or(0)
            + shunning
            + caution::tightness(advice, free);
        let leanings =
            self.class(class).couplings.leanings.iter().filter(|leaning| counts(leaning));
        let points = leanings.map(|leaning| match self.counters[leaning.counter].at(node) {
            Some(count) => leaning.points * i64::from(count),
            None => leaning.outside,
        });
        points.fold(own, i64::saturating_add)
    }

    /// Counts the nodes by what keeps a pod of this class off them. `other` knows the causes that
    /// the ledger does not.
    pub fn reason(&self, class: usize, other: impl Fn(usize) -> Option<Cause>) -> Reason {
        let (round, demand) = (self.round, self.class(class));
        let shape = &demand.key.shape;
        let mut causes = BTreeMap::<Cause, usize>::new();
        let mut short = vec![0; demand.needs.len()];
        // By profile: one of its nodes, and how many there are.
        let mut barred = BTreeMap::<usize, (usize, usize)>::new();
        for node in 0..round.nodes.len() {
            let free = self.free(node);
            if round.penalty(class, node).is_none() {
                barred.entry(round.profiles[node]).or_insert((node, 0)).1 += 1;
            } else if let Some(cause) = self.caution(demand, node).or_else(|| other(node)) {
                *causes.entry(cause).or_default() += 1;
            } else if !demand.fits(free) {
                for (nodes, &(resource, amount)) in short.iter_mut().zip(&demand.needs) {
                    *nodes += usize::from(amount > free[resource]);
                }
            } else if let Some(cause) = self.coupling_cause(class, node) {
                *causes.entry(cause).or_default() += 1;
            }
        }
        for (node, count) in barred.into_values() {
            let (node, host) = round.nodes[node];
            if let Some(cause) = rules::objection(&shape.node_rules, node, host) {
                *causes.entry(cause).or_default() += count;
            }
        }
        let lacking = shape.requests.iter().zip(short).filter(|&(_, nodes)| nodes > 0);
        causes.extend(lacking.map(|((name, _), nodes)| (Cause::Insufficient(name.clone()), nodes)));
        Reason::NoNode { nodes: round.nodes.len(), causes }
    }

    pub fn caution(&self, demand: &Demand<'_>, node: usize) -> Option<Cause> {
        self.round.has_caution[node].then_some(())?;
        let admits = |gap: &Gap| *gap == Gap::One && !self.tried.contains(&node);
        caution::check(&demand.key.shape, self.round.nodes[node].1, admits)
    }

    /// Of a node that takes the class: whether it would be trying a bar.
    fn is_trial(&self, demand: &Demand<'_>, node: usize) -> bool {
        self.round.has_caution[node]
            && caution::check(&demand.key.shape, self.round.nodes[node].1, |_| false).is_some()
    }

    pub fn coupling_cause(&self, class: usize, node: usize) -> Option<Cause> {
        let demand = self.class(class);
        let skews = &demand.couplings.skews;
        (skews.iter().find_map(|skew| skew.misses_label(self.round.nodes[node].0)))
            .or_else(|| self.neighbours_objection(demand, node))
            .or_else(|| self.skew(class, node)?.check(&self.counters, node))
            .or_else(|| self.volumes_objection(demand, node))
    }

    fn volumes_objection(&self, demand: &Demand<'a>, node: usize) -> Option<Cause> {
        if demand.claims.mounts.is_empty() {
            return None;
        }
        self.volumes.choose(&demand.claims, self.round.nodes[node].0).err()
    }

    fn neighbours_objection(&self, demand: &Demand<'_>, node: usize) -> Option<Cause> {
        let couplings = &demand.couplings;
        let is_taken =
            |counter: usize| self.counters[counter].at(node).is_some_and(|pods| pods > 0);
        if let Some((_, cause)) = couplings.apart.iter().find(|(counter, _)| is_taken(*counter)) {
            return Some(cause.clone());
        }
        let mut outside = couplings.skews.iter();
        let outside = outside.find(|skew| self.counters[skew.counter].at(node).is_none());
        (outside.and_then(|skew| skew.check(&self.counters, node)))
            .or_else(|| couplings.near.as_ref()?.check(&self.counters, node))
    }
}
