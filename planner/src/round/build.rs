//! Makes a round's arrays from the cluster.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::{Class, Cluster, Host, Node, Policy, Resources, SelectorIndex, Strategy, Text};

use super::budget::Budget;
use super::counters::Counters;
use super::profiles::Profiles;
use super::{Demand, POD_WORTH, Resource, Round, UNOFFERED, Want, contention, number};
use crate::rules::volumes::Claims;
use crate::{IndexMap, IndexSet};

/// Resources that no waiting pod asks for only shape costs, and so are limited in number.
const MOST_UNASKED_RESOURCES: usize = 16;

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

        let Profiles { of: profiles, penalties, looks } = Profiles::new(&nodes, &rule_sets);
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
            has_caution: nodes.iter().map(|(_, host)| !host.caution.bars.is_empty()).collect(),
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
