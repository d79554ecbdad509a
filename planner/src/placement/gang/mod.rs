//! Places a job whole, or not at all.
//!
//! It chooses which members make up the minimum, splits them into topology groups, and gives each
//! group the tightest domain that holds it.

pub mod capacity;
pub mod domains;
pub mod fit;
pub mod partial;
pub mod to_come;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use model::NodeId;

use super::finder::Tiered;
use crate::job::{self, Job, Part};
use crate::rules::inter_pod::topology::Topology;
use crate::state::transaction::Transaction;

/// How many domains of one level are tried. Each has enough room in sum, which may be too fragmented to use.
const MOST_DOMAINS: usize = 32;

/// Assumes the minimum, and withholds what the gang needs beyond that. Leaves no trace if it cannot.
pub fn place<'a>(transaction: &mut Transaction<'a>, job: &Job<'a>) -> bool {
    // The first members may take the devices that they like best, and leave none to the last.
    place_members(transaction, job)
        || (job.parts.iter().any(|part| part.class().has_alternatives)
            && transaction.frugally(|transaction| place_members(transaction, job)))
}

fn place_members<'a>(transaction: &mut Transaction<'a>, job: &Job<'a>) -> bool {
    let Some(open) = fit::open_nodes(transaction, job) else { return false };
    let (nodes, checkpoint) = (transaction.snapshot.nodes, transaction.checkpoint());
    let selections = job.selections(|part| fit::room(transaction, part, &open));
    // Nodes that an autoscaler may remove are used only if the others will not do.
    let is_safe = |&node: &NodeId| !nodes.facts[node].is_removal_candidate;
    let safe =
        nodes.has_removal_candidates.then(|| Vec::from_iter(open.iter().copied().filter(is_safe)));
    let mut attempts = safe
        .iter()
        .chain([&open])
        .flat_map(|open| selections.iter().map(move |parts| (parts, open)));
    attempts.any(|(parts, open)| {
        transaction.attempt(|transaction| {
            job::topology_groups(parts)
                .iter()
                .all(|group| place_group(transaction, job, group, open))
                && to_come::withhold_rest(transaction, job, checkpoint)
        })
    }) || (job.parts.len() > 1
        && transaction.attempt(|transaction| {
            partial::place_most(transaction, job).is_empty()
                && to_come::withhold_rest(transaction, job, checkpoint)
        }))
}

fn place_group<'a>(
    transaction: &mut Transaction<'a>,
    job: &Job<'a>,
    group: &[Part<'a>],
    open: &[NodeId],
) -> bool {
    let (snapshot, member) = (transaction.snapshot, &group[0]);
    // The pods to come must join this group in its domain.
    let within = member.candidate.topology.and_then(|topology| topology.required.clone());
    let whole = within
        .filter(|_| !job.resources.is_empty() && job.anchors.is_empty())
        .map(|key| snapshot.domains([key]));
    let (has_more, start) = (whole.is_some(), transaction.checkpoint());
    let preferred = domains::preferred(snapshot, group);
    let levels = preferred.iter().map(|level| domains::around(level, job, member, open));
    let required =
        std::iter::once_with(|| domains::Required::new(snapshot, job, member).split(open));
    levels.chain(required).any(|domains| {
        let mut rated: Vec<_> = domains
            .into_iter()
            .filter(|nodes| {
                let around = whole
                    .as_ref()
                    .and_then(|whole| Some(whole.nodes(whole.domain(*nodes.first()?)?)));
                around.is_none_or(|around| to_come::is_free_in(transaction, &job.resources, around))
            })
            .filter_map(|nodes| Some((rate(transaction, job, group, &nodes)?, nodes)))
            .collect();
        rated.sort();
        rated.iter().take(MOST_DOMAINS).any(|(_, nodes)| {
            let nodes = match preferred.first() {
                Some(finest) => tiers(transaction, job, member, finest, nodes),
                None => nodes.iter().map(|&node| (0, node)).collect(),
            };
            transaction.attempt(|transaction| {
                fit::place_all(transaction, group, &nodes)
                    && (!has_more || to_come::would_fit(transaction, job, start))
            })
        })
    })
}

/// Rates a domain for a topology group, and lower is better: first room for the extra members too, then the group's
/// preferences, then whether its proven nodes suffice, then tightness. `None` if the domain is too small.
fn rate(
    transaction: &Transaction<'_>,
    job: &Job<'_>,
    group: &[Part<'_>],
    nodes: &[NodeId],
) -> Option<(u64, i64, bool, u64)> {
    let (mut left_out, mut penalty, mut needs_unproven, mut slack) = (0, 0_i64, false, 0);
    for part in group {
        let room = fit::room(transaction, part, nodes);
        room.checked_sub(part.pods)?;
        let waiting = job
            .parts
            .iter()
            .find(|all| all.candidate.set == part.candidate.set)
            .map_or(0, |all| all.pods);
        left_out += waiting.saturating_sub(room);
        let open = nodes.iter().filter(|&&node| transaction.most_room(part.candidate, node) > 0);
        let least = open.map(|&node| transaction.penalty(part.class(), node, |_| true)).min();
        penalty = penalty.saturating_add(least.unwrap_or(0));
        let is_unproven =
            |&node: &NodeId| transaction.snapshot.state(node).is_unproven(part.class().shape);
        let unproven = Vec::from_iter(nodes.iter().copied().filter(is_unproven));
        needs_unproven |= room < part.pods + fit::room(transaction, part, &unproven);
        slack += room;
    }
    Some((left_out, penalty, needs_unproven, slack))
}

/// Ranks nodes so that a group which must span several of the finest domains uses as few as it can: first the domains
/// that it is in already, then the roomiest.
fn tiers(
    transaction: &Transaction<'_>,
    job: &Job<'_>,
    member: &Part<'_>,
    finest: &Topology,
    nodes: &[NodeId],
) -> Vec<Tiered> {
    let homes: BTreeSet<_> =
        domains::anchors(job, member).map(|node| finest.domain(node)).collect();
    let mut order = finest.split(nodes);
    order.sort_by_cached_key(|nodes| {
        (!homes.contains(&finest.domain(nodes[0])), Reverse(fit::room(transaction, member, nodes)))
    });
    let inside =
        (0..).zip(order).flat_map(|(tier, nodes)| nodes.into_iter().map(move |node| (tier, node)));
    let outside =
        nodes.iter().filter(|&&node| finest.domain(node).is_none()).map(|&node| (u32::MAX, node));
    inside.chain(outside).collect()
}
