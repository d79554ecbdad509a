//! The domains that a gang can keep to: nodes with one value of a label, at several levels.

use std::cmp::Reverse;
use std::rc::Rc;

use model::Text;

use super::request::{self, Part, Request};
use crate::board::{Board, Guest};
use crate::round::{Domains, Round};

/// The sets of nodes of which a squad must use just one.
pub fn required(round: &Round<'_>, request: &Request<'_>, member: &Part<'_>) -> Vec<Rc<[usize]>> {
    let key = member.closeness.and_then(|closeness| closeness.required.as_ref());
    let domains = round.domains(key.into_iter().cloned().collect());
    // Members can be in several domains after a node's label has changed. Most of them decide.
    let mut counts = vec![0; domains.nodes.len()];
    anchors(request, member)
        .filter_map(|node| domains.of[node])
        .for_each(|domain| counts[domain] += 1);
    match (0..counts.len()).rev().max_by_key(|&domain| counts[domain]) {
        Some(domain) if counts[domain] > 0 => vec![domains.nodes[domain].clone()],
        _ => domains.nodes.clone(),
    }
}

/// Whether the seats taken since `mark` keep to the required domains.
pub fn is_kept(board: &Board<'_>, request: &Request<'_>, mark: usize) -> bool {
    request::squads(&request.parts).iter().all(|squad| {
        let is_of_squad = |guest: &Guest| squad.iter().any(|part| part.guest.lane == guest.lane);
        let seats: Vec<usize> = board
            .seats(mark)
            .filter(|(guest, _)| is_of_squad(guest))
            .map(|(_, node)| node)
            .collect();
        let holds_all =
            |nodes: &Rc<[usize]>| seats.iter().all(|node| nodes.binary_search(node).is_ok());
        seats.is_empty() || required(board.round, request, &squad[0]).iter().any(holds_all)
    })
}

/// The divisions that a squad would like to keep to beyond that, the finest first.
pub fn preferred(round: &Round<'_>, squad: &[Part<'_>]) -> Vec<Rc<Domains>> {
    let Some(closeness) = squad[0].closeness else {
        // The first member of such a squad picks the domain for all, so it must be one that holds all.
        let terms = squad.iter().flat_map(|part| &part.key.shape.affinity);
        return terms.take(1).map(|term| round.domains(vec![term.topology_key.clone()])).collect();
    };
    let within =
        |key: &Text| round.domains(closeness.required.iter().chain([key]).cloned().collect());
    let mut levels: Vec<_> = closeness.preferred.iter().map(within).collect();
    // A configured level is no finer than the job asks for, if it asks.
    let finest = levels.iter().map(|level| level.nodes.len()).max().filter(|&size| size > 0);
    let configured = round.policy.gangs.topology_levels.iter().map(within);
    levels
        .extend(configured.filter(|level| finest.is_none_or(|finest| level.nodes.len() < finest)));
    levels.sort_by_key(|level| Reverse(level.nodes.len()));
    levels
}

/// The nodes that are as close to a node as a member cares about.
pub fn finest_around(round: &Round<'_>, member: &Part<'_>, node: usize) -> Vec<usize> {
    let key = member.closeness.and_then(|closeness| closeness.required.clone());
    let finest = preferred(round, &[*member]).into_iter().next();
    let finest = finest.unwrap_or_else(|| round.domains(key.into_iter().collect()));
    finest.of[node].map(|domain| finest.nodes[domain].to_vec()).unwrap_or_default()
}

/// The domains of a level that hold all the squad's placed members.
pub fn around(level: &Domains, request: &Request<'_>, member: &Part<'_>) -> Vec<Rc<[usize]>> {
    let mut homes = anchors(request, member).map(|node| level.of[node]);
    match homes.next() {
        None => level.nodes.clone(),
        Some(Some(home)) if homes.all(|other| other == Some(home)) => {
            vec![level.nodes[home].clone()]
        }
        Some(_) => Vec::new(),
    }
}

pub fn anchors(request: &Request<'_>, member: &Part<'_>) -> impl Iterator<Item = usize> {
    let own = request.anchors.iter().filter(|(closeness, _)| Some(*closeness) == member.closeness);
    own.map(|&(_, node)| node)
}
