//! Seats a gang whole, or not at all.
//!
//! It chooses which members make up the minimum, splits them into squads by their topology, and gives
//! each squad the tightest domain that holds it.

mod fit;
pub mod request;
pub mod shortfall;
pub mod to_come;
pub mod topology;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;

pub use request::{Part, Request};

use crate::board::Board;
use crate::round::Domains;
use crate::rules::retiring;

/// How many domains of one level are tried that have the room in sum and may lack it in pieces.
const MOST_DOMAINS: usize = 32;

/// Seats the minimum, and withholds what the gang needs beyond that. Leaves no trace if it cannot.
pub fn muster<'a>(board: &mut Board<'a>, request: &Request<'a>) -> bool {
    let round = board.round;
    let everywhere: Vec<usize> = (0..round.nodes.len()).collect();
    let selections = request.selections(round, |part| room(board, part, &everywhere));
    let has_candidates = round.nodes.iter().any(|(node, _)| retiring::is_candidate(node));
    let choosy = [true, false].into_iter().skip(usize::from(!has_candidates));
    let mut attempts =
        choosy.flat_map(|is_choosy| selections.iter().map(move |parts| (parts, is_choosy)));
    let mark = board.mark();
    attempts.any(|(parts, is_choosy)| {
        board.attempt(|board| {
            request::squads(parts).iter().all(|squad| seat_squad(board, request, squad, is_choosy))
                && to_come::withhold_rest(board, request, mark)
        })
    }) || (request.parts.len() > 1
        && board.attempt(|board| {
            shortfall::seat_most(board, request).is_empty()
                && to_come::withhold_rest(board, request, mark)
        }))
}

/// A choosy squad passes over the nodes that an autoscaler may remove.
fn seat_squad<'a>(
    board: &mut Board<'a>,
    request: &Request<'a>,
    squad: &[Part<'a>],
    is_choosy: bool,
) -> bool {
    let (round, member) = (board.round, &squad[0]);
    let preferred = topology::preferred(round, squad);
    let tiers = preferred.first().map(|finest| tiers(board, request, member, finest));
    let levels = preferred.iter().map(|level| topology::around(level, request, member));
    let mut levels = levels.chain([topology::required(round, request, member)]);
    levels.any(|domains| {
        let usable = |nodes: Rc<[usize]>| -> Rc<[usize]> {
            let is_safe = |&node: &usize| !retiring::is_candidate(round.nodes[node].0);
            if is_choosy { nodes.iter().copied().filter(is_safe).collect() } else { nodes }
        };
        let rated = domains.into_iter().map(usable);
        let mut rated: Vec<_> =
            rated.filter_map(|nodes| Some((rate(board, request, squad, &nodes)?, nodes))).collect();
        rated.sort();
        rated.iter().take(MOST_DOMAINS).any(|(_, nodes)| {
            let tier = |node: usize| tiers.as_ref().map_or(0, |tiers| tiers[node]);
            let nodes: Vec<_> = nodes.iter().map(|&node| (tier(node), node)).collect();
            fit::seat_all(board, squad, &nodes)
        })
    })
}

/// Lower is better: a domain with room for the extra members too, then one that the squad likes,
/// then the tightest. `None` if it is too small.
fn rate(
    board: &Board<'_>,
    request: &Request<'_>,
    squad: &[Part<'_>],
    nodes: &[usize],
) -> Option<(u64, i64, u64)> {
    let (mut homeless, mut penalty, mut slack) = (0, 0_i64, 0);
    for part in squad {
        let room = room(board, part, nodes);
        room.checked_sub(part.pods)?;
        let waiting =
            request.parts.iter().find(|all| all.guest == part.guest).map_or(0, |all| all.pods);
        homeless += waiting.saturating_sub(room);
        let open = nodes.iter().filter(|&&node| board.room(part.guest, node) > 0);
        let least =
            open.map(|&node| board.ledger().penalty(part.guest.class, node, |_| true)).min();
        penalty = penalty.saturating_add(least.unwrap_or(0));
        slack += room;
    }
    Some((homeless, penalty, slack))
}

fn room(board: &Board<'_>, part: &Part<'_>, nodes: &[usize]) -> u64 {
    nodes.iter().map(|&node| board.room(part.guest, node)).sum()
}

/// By node. A squad that must span several of the finest domains uses as few as it can: those that
/// it is in already, then the roomiest.
fn tiers(
    board: &Board<'_>,
    request: &Request<'_>,
    member: &Part<'_>,
    finest: &Domains,
) -> Vec<u32> {
    let homes: BTreeSet<_> =
        topology::anchors(request, member).map(|node| finest.of[node]).collect();
    let mut order: Vec<usize> = (0..finest.nodes.len()).collect();
    order.sort_by_cached_key(|&domain| {
        (!homes.contains(&Some(domain)), Reverse(room(board, member, &finest.nodes[domain])))
    });
    let mut tiers = vec![u32::MAX; finest.of.len()];
    for (tier, domain) in (0..).zip(order) {
        finest.nodes[domain].iter().for_each(|&node| tiers[node] = tier);
    }
    tiers
}
