//! Groups: nodes that differ, for some classes, only in their room and in rules per host.

use std::rc::Rc;
use std::sync::Arc;

use model::{NodeId, Strategy};

use crate::collections::{IndexMap, IndexSet, number, sorted};
use crate::state::class::Class;
use crate::state::filter::NodeFilter;
use crate::state::transaction::Transaction;

/// How many classes that select among devices may split the nodes into groups for the flow.
const MOST_PICKY_CLASSES: usize = 32;

pub struct Groups {
    /// The group of each node, in the order in which the nodes were given.
    pub of_nodes: Vec<usize>,
    /// Whether the node rules of some class prefer one of the nodes to another.
    pub differ_in_penalty: bool,
}

pub fn group_nodes<'a>(
    transaction: &Transaction<'a>,
    classes: &[&'a Class<'a>],
    nodes: &[NodeId],
) -> Groups {
    let snapshot = transaction.snapshot;
    let filters: IndexMap<_, _> =
        classes.iter().map(|class| (Rc::as_ptr(&class.filter), &*class.filter)).collect();
    // What the node rules say of the nodes that they name, and of a profile's other nodes.
    let mut named = IndexMap::<NodeId, Vec<_>>::default();
    for (at, filter) in filters.values().enumerate() {
        filter
            .named
            .iter()
            .for_each(|&node| named.entry(node).or_default().push((at, filter.penalty(node))));
    }
    let (mut looks, mut by_profile) = (IndexSet::default(), IndexMap::default());
    let mut look = |node: NodeId| {
        *by_profile.entry(snapshot.nodes.facts[node].profile).or_insert_with(|| {
            snapshot.budget.spend(filters.len());
            let unnamed = |filter: &&NodeFilter<'_>| filter.penalty_of_profile(node);
            looks.insert_full(Vec::from_iter(filters.values().map(unnamed))).0
        })
    };
    let counters = classes.iter().flat_map(|class| {
        class.terms.required().chain(class.terms.preferred.iter().map(|one| one.counter))
    });
    let topologies = counters
        .map(|id| &transaction.counters()[id].topology)
        .filter(|topology| !topology.is_per_host());
    let wide: IndexMap<_, _> =
        topologies.map(|topology| (Arc::as_ptr(topology), topology)).collect();
    let shunned =
        classes.iter().filter_map(|class| class.advice).flat_map(|advice| &advice.shunned);
    let shunned = sorted(shunned.filter_map(|name| snapshot.node_id(name)));
    let picky = classes.iter().filter(|class| class.is_picky());
    let picky = Vec::from_iter(picky.take(MOST_PICKY_CLASSES));
    let packing = classes.iter().map(|class| class.strategy).find(|&one| one == Strategy::Pack);
    let of_nodes = number(nodes.iter().map(|&node| {
        // A node that weir backs off from is a group of its own.
        let is_alone =
            snapshot.nodes.facts[node].has_exclusions || shunned.binary_search(&node).is_ok();
        let domains = Vec::from_iter(wide.values().map(|topology| topology.domain(node)));
        (
            look(node),
            named.get(&node),
            packing.map(|strategy| snapshot.contention(node, strategy)),
            domains,
            Vec::from_iter(picky.iter().map(|class| transaction.device_rank(class, node))),
            is_alone.then_some(node),
        )
    }));
    let differs = |at: usize| {
        let of_named = filters[at].named.iter().filter_map(|&node| filters[at].penalty(node));
        let mut open = looks.iter().filter_map(|look: &Vec<Option<i64>>| look[at]).chain(of_named);
        open.next().is_some_and(|first| open.any(|other| other != first))
    };
    Groups { of_nodes, differ_in_penalty: (0..filters.len()).any(differs) }
}
