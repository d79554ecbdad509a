//! How far a gang gets when it cannot start, and what it lacks.

use std::cmp::Reverse;

use model::{Cause, GangTrouble, Resources, Shortfall};

use super::request::{self, Part, Request};
use super::{fit, room, to_come, topology};
use crate::board::Board;

/// Members without a seat, each with the nodes that they are confined to.
type Homeless<'a> = Vec<(Part<'a>, Vec<(u32, usize)>)>;

/// Seats whichever members fit, up to the minimum, and returns those that it still lacks.
pub fn seat_most<'a>(board: &mut Board<'a>, request: &Request<'a>) -> Homeless<'a> {
    let mut spare: Homeless<'a> = Vec::new();
    for mut squad in request::squads(&request.parts) {
        let holds = |nodes: &[usize]| -> u64 {
            squad.iter().map(|part| room(board, part, nodes).min(part.pods)).sum()
        };
        let domains = topology::required(board.round, request, &squad[0]);
        let roomiest = domains.iter().min_by_key(|nodes| Reverse(holds(nodes)));
        let nodes: Vec<_> =
            roomiest.into_iter().flat_map(|nodes| nodes.iter().map(|&node| (0, node))).collect();
        request::hardest_first(board.round, &mut squad);
        spare.extend(squad.into_iter().map(|part| (part, nodes.clone())));
    }

    let mut lack = request.lack.clone();
    loop {
        let mark = board.mark();
        for (part, nodes) in &mut spare {
            let of_role = part.role().and_then(|role| lack.roles.get(role)).copied().unwrap_or(0);
            let of_any = lack.pods.saturating_sub(lack.roles.values().sum());
            let mut wanted = [Part { pods: part.pods.min((of_role + of_any).into()), ..*part }];
            let before = wanted[0].pods;
            fit::sweep(board, &mut wanted, |_| nodes);
            let seated = (before - wanted[0].pods) as u32;
            part.pods -= u64::from(seated);
            lack.pods -= seated;
            if let Some(pods) = part.role().and_then(|role| lack.roles.get_mut(role)) {
                *pods = pods.saturating_sub(seated);
            }
        }
        if board.mark() == mark {
            break;
        }
    }
    let rest =
        Request { parts: spare.iter().map(|(part, _)| *part).collect(), lack, ..request.clone() };
    let with_nodes = |part: Part<'a>| {
        Some((part, spare.iter().find(|(all, _)| all.guest == part.guest)?.1.clone()))
    };
    rest.first().into_iter().filter_map(with_nodes).collect()
}

/// Of a gang that [`muster`](super::muster) could not seat, and that has `present` members already.
pub fn explain<'a>(board: &mut Board<'a>, request: &Request<'a>, present: u32) -> GangTrouble {
    let mark = board.mark();
    let homeless = seat_most(board, request);
    let trouble = match homeless.first() {
        None => {
            let rest = to_come::rest(board, request, mark);
            GangTrouble::NoRoomToCome(to_come::withhold(board, request, rest))
        }
        Some((next, nodes)) => {
            let within = next.closeness.and_then(|closeness| closeness.required.clone());
            let is_inside = |node| nodes.binary_search(&(0, node)).is_ok();
            let outside =
                |node| within.clone().filter(|_| !is_inside(node)).map(Cause::OutsideDomain);
            let next = board.reason(next.guest, outside);
            let minimum = present + request.lack.pods;
            GangTrouble::NoRoom(Box::new(Shortfall {
                minimum,
                present,
                fit: present + board.seats(mark).count() as u32,
                lacks: lacks(board, &homeless),
                within,
                next,
            }))
        }
    };
    board.rollback(mark);
    trouble
}

/// What the members without a seat ask for, of the resources that most of their nodes lack.
fn lacks(board: &Board<'_>, homeless: &Homeless<'_>) -> Resources {
    let round = board.round;
    let mut scarce = Vec::new();
    for (part, nodes) in homeless {
        let class = part.guest.class;
        let allowed: Vec<_> =
            nodes.iter().filter(|(_, node)| round.penalty(class, *node).is_some()).collect();
        let short = |&(at, need): &(usize, u64)| {
            allowed.iter().filter(|(_, node)| board.free(*node, at) < need).count()
        };
        let counts: Vec<usize> = round.classes[class].needs.iter().map(short).collect();
        let most = counts.iter().copied().max().unwrap_or(0).max(1);
        let names = part.key.shape.requests.iter().zip(counts).filter(|&(_, nodes)| nodes == most);
        scarce.extend(names.map(|((name, _), _)| name));
    }
    let parts: Vec<_> = homeless.iter().map(|(part, _)| *part).collect();
    let asked = request::requests(&parts).resources();
    asked
        .iter()
        .filter(|(name, _)| scarce.contains(name))
        .map(|(name, amount)| (name.clone(), amount))
        .collect()
}
