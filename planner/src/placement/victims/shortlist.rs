//! Keeps a search for room from growing with the cluster.
//!
//! It looks at the most promising nodes first, and at eight times as many while it finds nothing, or
//! while better may be had. So it fails only after it has seen every node.

use std::collections::BTreeSet;

use model::NodeId;

use super::departures::{Cost, Departures};
use super::search::{Search, Solution};
use crate::job::{self, Job};
use crate::placement::gang::domains::Required;
use crate::placement::gang::fit;
use crate::state::transaction::Transaction;

const GROWTH: usize = 8;
const NODES_PER_MEMBER: usize = 4;

/// Searches at least `least` nodes. `may_improve` is given the best cost so far, and the least
/// [`Cost::worst`] on the nodes that are left. Leaves the transaction as it was.
pub fn search<'a>(
    search: &Search<'_, 'a, impl Departures<'a>>,
    transaction: &mut Transaction<'a>,
    least: usize,
    may_improve: impl Fn(Cost, i64) -> bool,
) -> Option<Solution<'a>> {
    let (nodes, mut best) = (transaction.snapshot.nodes, None::<Solution<'a>>);
    let mut size = least + NODES_PER_MEMBER * search.job.missing.pods as usize;
    loop {
        let (listed, next) = if size < nodes.node_count {
            shortlist(search, transaction, size)
        } else {
            (nodes.ids().collect(), None)
        };
        best = best
            .into_iter()
            .chain(search.find(transaction, &listed))
            .min_by_key(|solution| solution.cost);
        match (next, &best) {
            (None, _) => return best,
            (Some(next), Some(found))
                if found.cost == Cost::FREE || !may_improve(found.cost, next) =>
            {
                return best;
            }
            _ => size *= GROWTH,
        }
    }
}

/// About `size` promising nodes, sorted. If other nodes could be of use, it also returns the least cost on those.
fn shortlist<'a>(
    search: &Search<'_, 'a, impl Departures<'a>>,
    transaction: &Transaction<'a>,
    size: usize,
) -> (Vec<NodeId>, Option<i64>) {
    let (snapshot, job) = (transaction.snapshot, search.job);
    let members = Vec::from_iter(fit::by_class(&job.parts).map(|(member, _)| member));
    let groups = job::topology_groups(&job.parts);
    let required =
        Vec::from_iter(groups.iter().map(|group| Required::new(snapshot, job, &group[0])));
    let is_usable = |node: NodeId| {
        snapshot.budget.spend(1);
        members.iter().any(|member| member.class.filter.admits(node))
            && required.iter().any(|domains| domains.allows(node))
    };
    let mut listed = BTreeSet::new();
    let mut list = |node: NodeId| {
        listed.insert(node);
        // A job that must keep to one domain needs the neighbours of a good node too.
        for topology in required.iter().filter_map(|domains| domains.topology.as_ref()) {
            let neighbours = topology.domain(node).map(|domain| topology.nodes(domain));
            listed.extend(neighbours.filter(|nodes| nodes.len() <= size).unwrap_or_default());
        }
        listed.len()
    };

    let mut is_cut = false;
    let mut take = |nodes: &mut dyn Iterator<Item = NodeId>, limit: usize| {
        is_cut |= nodes.filter(|&node| is_usable(node)).any(|node| list(node) >= limit);
    };
    // Room that is free, or partly so, needs the fewest pods to leave.
    take(
        &mut crate::collections::sorted(
            transaction.changing_nodes().filter(|&node| {
                members.iter().any(|&member| transaction.most_room(member, node) > 0)
            }),
        )
        .into_iter(),
        size / 2,
    );
    for member in &members {
        take(&mut snapshot.nodes.room.covering(&member.class.needs), size / 2);
        let some_of_each = Vec::from_iter(
            member.class.needs.iter().map(|&(column, amount)| (column, amount.div_ceil(8))),
        );
        take(&mut snapshot.nodes.room.covering(&some_of_each), size / 2);
    }
    // Through a cap or a rule over a zone, a pod can be in the way from a node that the job cannot use.
    let is_local = is_local(transaction, job);
    let mut leaving =
        search.departures.nodes(transaction).filter(|&(_, node)| !is_local || is_usable(node));
    let next = leaving.find(|&(_, node)| list(node) > size).map(|(cost, _)| cost);
    (
        listed.into_iter().collect(),
        next.or((is_cut || !job.resources.is_empty()).then_some(i64::MAX)),
    )
}

fn is_local(transaction: &Transaction<'_>, job: &Job<'_>) -> bool {
    let mut counters = job.parts.iter().flat_map(|part| part.class().terms.required());
    job.resources.is_empty()
        && !transaction.snapshot.queues.is_capped(job.queue)
        && counters.all(|id| transaction.counters()[id].topology.is_per_host())
}
