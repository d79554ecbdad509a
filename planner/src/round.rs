//! The facts of one round, as arrays. Nodes, resources and classes are indices from here on.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use model::{
    Class, Cluster, Cohort, Host, Node, NodeRules, Pod, Policy, Quota, Resources, SelectorIndex,
    Strategy, Text,
};

use crate::budget::Budget;
use crate::counters::{Counters, Couplings};
use crate::rules;
use crate::rules::volumes::Claims;
use crate::{IndexMap, IndexSet, contention};

/// Resources that no waiting pod asks for only shape costs, and so are limited in number.
const MOST_UNASKED_RESOURCES: usize = 16;
/// Stands for every resource that no node offers.
const UNOFFERED: usize = 0;
/// The worth of an average pod.
pub const POD_WORTH: u64 = 1 << 12;
/// In place of a penalty, where a hard rule bars the node.
const BARRED: u16 = u16::MAX;

pub struct Round<'a> {
    pub policy: &'a Policy,
    pub cluster: &'a Cluster,
    pub budget: Budget,
    pub nodes: Vec<(&'a Node, &'a Host)>,
    pub resources: Vec<Resource>,
    /// A row of resources for each node.
    pub free: Vec<u64>,
    /// The highest priority first.
    pub classes: Vec<Demand<'a>>,
    pub counters: Counters,
    /// By node. Nodes of one group differ only in their room and in rules per host.
    pub groups: Vec<usize>,
    /// By node. Nodes of one profile agree in all that the classes' node rules look at.
    pub profiles: Vec<usize>,
    /// By node, how much its kind is [sought after](contention).
    pub contention: Vec<u8>,
    /// By node, whether weir has a bar on it.
    pub is_barred: Vec<bool>,
    /// By set of node rules, then by profile.
    penalties: Vec<Vec<u16>>,
    /// By label keys.
    domains: RefCell<BTreeMap<Vec<Text>, Rc<Domains>>>,
    confinements: RefCell<BTreeMap<Confinement, bool>>,
}

/// A set of node rules, and a label.
type Confinement = (usize, Option<(Text, Text)>);

/// The nodes that agree in some labels. A node that lacks one is in no domain.
pub struct Domains {
    /// By node.
    pub of: Vec<Option<usize>>,
    pub nodes: Vec<Rc<[usize]>>,
}

/// Waiting pods that the round is to place.
pub struct Want<'a> {
    pub class: &'a Class,
    pub cohort: &'a Cohort,
    /// How many of them the flow is to steer.
    pub sketched: u64,
}

#[derive(Default)]
pub struct Resource {
    pub name: Text,
    pub weight: f64,
    /// The most that any node has allocatable.
    pub largest: f64,
    pub is_device: bool,
}

/// The waiting pods that may go to the same places, whatever their queue and gang. In a round,
/// *class* means one of these.
pub struct Demand<'a> {
    /// That of one of its pods.
    pub key: &'a Class,
    pub count: u64,
    /// How many of them the flow steers.
    pub sketched: u64,
    cohorts: Vec<&'a Cohort>,
    /// Resource and amount, in the order of the shape's requests.
    pub needs: Vec<(usize, u64)>,
    /// What placing one pod gains: half for being a pod, half for its size.
    pub worth: u64,
    pub couplings: Couplings,
    pub claims: Claims<'a>,
    node_rules: usize,
}

impl Demand<'_> {
    /// Those that the flow steers, roughly the oldest first.
    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.cohorts.iter().flat_map(|cohort| cohort.pods())
    }

    /// Whether only resources and node rules decide where it fits.
    pub fn is_plain(&self) -> bool {
        self.couplings.is_empty() && self.claims.mounts.is_empty() && self.key.advice.is_none()
    }

    /// Whether it can prefer one node of a pool to another.
    pub fn has_tastes(&self) -> bool {
        !self.couplings.leanings.is_empty() || self.key.advice.is_some()
    }

    pub fn need(&self, resource: usize) -> u64 {
        self.needs.iter().find(|need| need.0 == resource).map_or(0, |need| need.1)
    }

    pub fn fits(&self, free: &[u64]) -> bool {
        self.needs.iter().all(|&(resource, amount)| amount <= free[resource])
    }

    /// How many pods some free room holds.
    pub fn copies(&self, free: &[u64]) -> u64 {
        let copies = self.needs.iter().map(|&(resource, amount)| free[resource] / amount);
        copies.fold(u32::MAX.into(), u64::min)
    }

    /// The resource under most pressure among those that it needs.
    pub fn scarcest(&self, pressures: &[f64]) -> usize {
        let resources = self.needs.iter().map(|need| need.0);
        resources.max_by(|&a, &b| pressures[a].total_cmp(&pressures[b])).unwrap_or(UNOFFERED)
    }
}

impl<'a> Round<'a> {
    /// Returns the class of each want, too. Their claims must be usable. `other_resources` get a
    /// column although no waiting pod may ask for them.
    pub fn new(
        cluster: &'a Cluster,
        policy: &'a Policy,
        wants: &[Want<'a>],
        other_resources: impl Iterator<Item = &'a Text>,
    ) -> (Self, Vec<usize>) {
        let nodes: Vec<_> = cluster.nodes().collect();
        let demands = merge(cluster, wants);
        let mut merged = vec![Vec::new(); demands.iter().max().map_or(0, |last| last + 1)];
        wants.iter().zip(&demands).for_each(|(want, &demand)| merged[demand].push(want));
        let keys: Vec<&Class> = merged.iter().map(|wants| wants[0].class).collect();
        let resources = resources(&nodes, &keys, other_resources, policy);
        let (counters, couplings) = Counters::new(cluster, &nodes, &keys);

        let mut rule_sets = IndexSet::default();
        let column = |name: &Text| resources.iter().position(|resource| resource.name == *name);
        let classes = merged.iter().zip(couplings).map(|(wants, couplings)| {
            let (key, steered) = (wants[0].class, wants.iter().filter(|want| want.sketched > 0));
            let mut cohorts: Vec<_> = steered.map(|want| want.cohort).collect();
            cohorts.sort_by_key(|cohort| cohort.pods().next().map(|pod| pod.seniority()));
            let requests = key.shape.requests.iter();
            Demand {
                key,
                count: wants.iter().map(|want| want.cohort.count() as u64).sum(),
                sketched: wants.iter().map(|want| want.sketched).sum(),
                cohorts,
                needs: requests
                    .map(|(name, amount)| (column(name).unwrap_or(UNOFFERED), amount))
                    .collect(),
                worth: POD_WORTH,
                couplings,
                claims: Claims::of(cluster.storage(), &key.shape.mounts).unwrap_or_default(),
                node_rules: rule_sets.insert_full(&key.shape.node_rules).0,
            }
        });
        let classes = classes.collect();

        let (profiles, samples) = profiles(&nodes, &rule_sets);
        let penalties: Vec<Vec<u16>> = (rule_sets.iter())
            .map(|rules| samples.iter().map(|&node| penalty(rules, nodes[node])).collect())
            .collect();
        let looks = number((0..samples.len()).map(|profile| -> Vec<u16> {
            penalties.iter().map(|penalties| penalties[profile]).collect()
        }));
        let domains = |node: usize| -> Vec<_> {
            counters.wide_keys().map(|key| nodes[node].0.labels.get(key)).collect()
        };
        // A node that weir is wary of is a group of its own.
        let advice = keys.iter().filter_map(|class| class.advice.as_ref());
        let shunned: BTreeSet<&Text> = advice.flat_map(|advice| &advice.shunned).collect();
        let alone = |node: usize| {
            let (Node { name, .. }, host) = nodes[node];
            (!host.caution.bars.is_empty() || shunned.contains(name)).then_some(node)
        };
        let contention = match policy.strategy {
            Strategy::Pack => contention::levels(cluster, &nodes),
            Strategy::Spread => vec![0; nodes.len()],
        };
        let groups = number(
            (0..nodes.len())
                .map(|node| (looks[profiles[node]], contention[node], domains(node), alone(node))),
        );

        let mut free = vec![0; nodes.len() * resources.len()];
        for (row, (_, host)) in free.chunks_mut(resources.len()).zip(&nodes) {
            host.room().for_each(|(name, amount)| {
                column(name).into_iter().for_each(|at| row[at] = amount)
            });
        }
        let mut round = Self {
            free,
            policy,
            cluster,
            budget: Budget::new(policy.round_budget.0),
            is_barred: nodes.iter().map(|(_, host)| !host.caution.bars.is_empty()).collect(),
            contention,
            nodes,
            resources,
            classes,
            counters,
            groups,
            profiles,
            penalties,
            domains: RefCell::default(),
            confinements: RefCell::default(),
        };
        round.appraise();
        (round, demands)
    }

    pub fn column(&self, resource: &str) -> Option<usize> {
        self.resources.iter().position(|other| other.name == resource)
    }

    pub fn index_of(&self, node: &str) -> Option<usize> {
        self.nodes.binary_search_by(|(other, _)| other.name.as_str().cmp(node)).ok()
    }

    /// A pod's part of the largest node, summed over the resources, in millionths.
    pub fn size(&self, class: usize) -> u64 {
        let needs = self.classes[class].needs.iter();
        (needs.map(|&(at, need)| need as f64 / self.resources[at].largest.max(1.0)).sum::<f64>()
            * 1e6) as u64
    }

    pub fn domains(&self, keys: Vec<Text>) -> Rc<Domains> {
        let divide = |keys: &Vec<Text>| {
            let mut domains = IndexMap::<Vec<&Text>, Vec<usize>>::default();
            let of = self.nodes.iter().enumerate().map(|(index, (node, _))| {
                let entry = domains
                    .entry(keys.iter().map(|key| node.labels.get(key)).collect::<Option<_>>()?);
                let domain = entry.index();
                entry.or_default().push(index);
                Some(domain)
            });
            Rc::new(Domains {
                of: of.collect(),
                nodes: domains.into_values().map(Into::into).collect(),
            })
        };
        self.domains.borrow_mut().entry(keys).or_insert_with_key(divide).clone()
    }

    /// Whether a quota counts on every node that a class may use, and there is one.
    pub fn is_confined(&self, class: usize, quota: &Quota) -> bool {
        let key = (self.classes[class].node_rules, quota.nodes.clone());
        *self.confinements.borrow_mut().entry(key).or_insert_with(|| {
            let mut open = (0..self.nodes.len())
                .filter(|&node| self.penalty(class, node).is_some())
                .peekable();
            open.peek().is_some() && open.all(|node| quota.counts_on(Some(self.nodes[node].0)))
        })
    }

    /// How little the node rules of a class like a node, in points. `None` if they bar it.
    pub fn penalty(&self, class: usize, node: usize) -> Option<i64> {
        let penalty = self.penalties[self.classes[class].node_rules][self.profiles[node]];
        (penalty != BARRED).then_some(penalty.into())
    }

    pub fn has_preferences(&self) -> bool {
        let differ = |penalties: &Vec<u16>| {
            let mut open = penalties.iter().filter(|&&penalty| penalty != BARRED);
            open.next().is_some_and(|first| open.any(|other| other != first))
        };
        self.penalties.iter().any(differ) || self.classes.iter().any(Demand::has_tastes)
    }

    /// The classes of each priority, the highest first.
    pub fn ranks(&self) -> Vec<Range<usize>> {
        let mut start = 0;
        let ranks = self.classes.chunk_by(|a, b| a.key.priority == b.key.priority);
        let range = |rank: &[_]| {
            start += rank.len();
            start - rank.len()..start
        };
        ranks.map(range).collect()
    }

    /// By resource, what some pods want over what there is.
    pub fn pressures(&self, pods: impl Iterator<Item = (usize, u64)>, room: &[f64]) -> Vec<f64> {
        let mut pressures = vec![0.0; self.resources.len()];
        for (class, count) in pods {
            for &(resource, amount) in &self.classes[class].needs {
                pressures[resource] += count as f64 * amount as f64 / room[resource].max(1.0);
            }
        }
        pressures
    }

    /// Sizes are compared among the classes whose scarcest resource is the same.
    fn appraise(&mut self) {
        let width = self.resources.len();
        let column = |at| self.free.iter().skip(at).step_by(width).map(|&free| free as f64).sum();
        let room: Vec<f64> = (0..width).map(column).collect();
        // A pod that no node could hold must not change what the others are worth.
        let is_possible = |class: &Demand<'_>| {
            let largest = |resource: usize| self.resources[resource].largest;
            class.needs.iter().all(|&(resource, amount)| amount as f64 <= largest(resource))
        };
        let possible = self.classes.iter().enumerate().filter(|(_, class)| is_possible(class));
        let pods: Vec<_> = possible.map(|(at, class)| (at, class.sketched)).collect();
        let pressures = self.pressures(pods.iter().copied(), &room);
        let mut totals = vec![(0.0, 0.0); self.resources.len()];
        for &(class, count) in &pods {
            let unit = self.classes[class].scarcest(&pressures);
            totals[unit].0 += count as f64;
            totals[unit].1 += count as f64 * self.classes[class].need(unit) as f64;
        }
        for (class, _) in pods {
            let class = &mut self.classes[class];
            let unit = class.scarcest(&pressures);
            let size = class.need(unit) as f64 * totals[unit].0 / totals[unit].1.max(1.0);
            class.worth = (POD_WORTH as f64 * (1.0 + size) / 2.0).round() as u64;
        }
    }
}

/// Gives the same number to the wants that may go to the same places.
fn merge(cluster: &Cluster, wants: &[Want<'_>]) -> Vec<usize> {
    // Hashing a shape is slow, and most wants share theirs with others.
    let (mut by_address, mut shapes) = (IndexMap::default(), IndexSet::default());
    let shape_ids: Vec<usize> = (wants.iter().map(|want| &want.class.shape))
        .map(|shape| {
            *by_address.entry(Arc::as_ptr(shape)).or_insert_with(|| shapes.insert_full(shape).0)
        })
        .collect();
    let sets: Vec<_> = shapes.iter().flat_map(|shape| shape.pod_sets()).collect();
    let of_marks = cluster.marks().keys().filter_map(|mark| Some(&mark.term()?.pods));
    let selectors: IndexSet<_> =
        sets.iter().flat_map(|set| &set.selectors).chain(of_marks).collect();
    let mut index = SelectorIndex::default();
    for (id, pods) in selectors.iter().enumerate() {
        index.insert(pods.labels.as_ref(), id);
    }
    // Labels and namespaces matter only through the selectors that pick them.
    number(wants.iter().zip(shape_ids).map(|(Want { class, .. }, shape)| {
        let picks = |&id: &usize| cluster.selects(selectors[id], &class.namespace, &class.labels);
        let picked: BTreeSet<usize> = index.candidates(&class.labels).filter(picks).collect();
        (class.priority, shape, picked, &class.advice)
    }))
}

fn resources<'a>(
    nodes: &[(&Node, &Host)],
    classes: &[&'a Class],
    others: impl Iterator<Item = &'a Text>,
    policy: &Policy,
) -> Vec<Resource> {
    let mut offered = BTreeMap::<&Text, u64>::new();
    for (name, amount) in nodes.iter().flat_map(|(node, _)| node.allocatable.iter()) {
        let largest = offered.entry(name).or_default();
        *largest = amount.max(*largest);
    }
    let requests = classes.iter().flat_map(|class| class.shape.requests.iter());
    let asked: BTreeSet<&Text> = requests.map(|(name, _)| name).chain(others).collect();
    let (asked, unasked): (Vec<_>, Vec<_>) =
        offered.into_iter().partition(|(name, _)| asked.contains(name));
    let kept = asked.into_iter().chain(unasked.into_iter().take(MOST_UNASKED_RESOURCES));
    let resources = kept.map(|(name, largest)| Resource {
        name: name.clone(),
        weight: policy.weights.get(name).map_or(1.0, |&weight| weight.into()),
        largest: largest as f64,
        is_device: Resources::is_extended(name),
    });
    std::iter::once(Resource::default()).chain(resources).collect()
}

/// Each node's profile, and one node of each profile.
fn profiles(nodes: &[(&Node, &Host)], rules: &IndexSet<&NodeRules>) -> (Vec<usize>, Vec<usize>) {
    let keys: BTreeSet<&str> = rules.iter().flat_map(|rules| rules::label_keys(rules)).collect();
    let by_name = rules.iter().any(|rules| rules::node_affinity::names_nodes(rules));
    let profiles = number(nodes.iter().map(|(node, host)| {
        let labels: Vec<_> = keys.iter().map(|key| node.labels.get(key)).collect();
        let name = by_name.then_some(&node.name);
        (
            labels,
            name,
            &node.taints,
            node.unschedulable,
            node.readiness,
            &node.pressures,
            host.is_unreadable(),
        )
    }));
    let mut samples = Vec::new();
    for (node, &profile) in profiles.iter().enumerate() {
        if profile == samples.len() {
            samples.push(node);
        }
    }
    (profiles, samples)
}

fn penalty(rules: &NodeRules, (node, host): (&Node, &Host)) -> u16 {
    match rules::objection(rules, node, host) {
        Some(_) => BARRED,
        None => rules::penalty(rules, node).min(i64::from(BARRED - 1)) as u16,
    }
}

/// Gives equal keys equal numbers, in the order in which they first appear.
pub fn number<K: std::hash::Hash + Eq>(keys: impl Iterator<Item = K>) -> Vec<usize> {
    let mut seen = IndexSet::default();
    keys.map(|key| seen.insert_full(key).0).collect()
}
