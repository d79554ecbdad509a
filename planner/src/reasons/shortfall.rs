//! How far a gang gets when it cannot start, and what it lacks.

use std::collections::BTreeSet;

use model::{GangTrouble, Resources, Shortfall};

use super::nodes::{self, Confinement};
use super::sorted_room::SortedRoom;
use crate::collections::sorted;
use crate::index::room::Need;
use crate::job::{self, Job};
use crate::placement::gang::capacity::Capacities;
use crate::placement::gang::partial::{self, Unplaced};
use crate::placement::gang::to_come;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::Transaction;

/// Why a gang could not be placed, and how far it got. It has `present` members already.
pub fn explain<'a>(
    transaction: &mut Transaction<'a>,
    room: &SortedRoom,
    job: &Job<'a>,
    present: u32,
) -> GangTrouble {
    let checkpoint = transaction.checkpoint();
    let unplaced = partial::place_most(transaction, job);
    let trouble = match unplaced.first() {
        None => {
            let rest = to_come::rest(transaction, job, checkpoint);
            GangTrouble::NoRoomToCome(to_come::withhold(transaction, job, checkpoint, rest))
        }
        Some(next) => {
            let confinement = confinement(transaction.snapshot, next);
            let taken = sorted(transaction.assumed(checkpoint).map(|(_, node)| node));
            GangTrouble::NoRoom(Box::new(Shortfall {
                minimum: present + job.missing.pods,
                present,
                fit: present + transaction.assumed(checkpoint).count() as u32,
                lacks: lacks(transaction, room, &unplaced),
                next: nodes::count(
                    transaction,
                    room,
                    next.0.candidate,
                    confinement.as_ref(),
                    &taken,
                ),
                is_hopeless: !Capacities::default().could_ever_fit(transaction.snapshot, job),
                within: confinement.map(|confinement| confinement.key),
            }))
        }
    };
    transaction.rollback(checkpoint);
    trouble
}

/// Whether a gang lacks nodes though all its pods fit when taken one by one, as autoscalers take them.
pub fn is_hidden_from_autoscalers<'a>(
    transaction: &mut Transaction<'a>,
    job: &Job<'a>,
    trouble: &GangTrouble,
) -> bool {
    match trouble {
        GangTrouble::NoRoomToCome(lacks) => !lacks.is_empty(),
        GangTrouble::NoRoom(shortfall) if shortfall.within.is_some() => {
            let (mut loose, checkpoint) = (job.clone(), transaction.checkpoint());
            loose.parts.iter_mut().for_each(|part| part.candidate.topology = None);
            loose.missing.pods = loose.parts.iter().map(|part| part.pods as u32).sum();
            let fits = partial::place_most(transaction, &loose).is_empty();
            transaction.rollback(checkpoint);
            fits
        }
        _ => false,
    }
}

/// The domain that some members are confined to.
fn confinement(snapshot: &Snapshot<'_>, &(part, sample): &Unplaced<'_>) -> Option<Confinement> {
    let key = part.candidate.topology?.required.clone()?;
    let topology = snapshot.domains([key.clone()]);
    let nodes = sample
        .and_then(|sample| topology.domain(sample))
        .map(|domain| topology.nodes(domain).to_vec());
    Some(Confinement { key, nodes: nodes.unwrap_or_default() })
}

/// What the members without a place ask for, of the resources that most of their nodes lack.
fn lacks(transaction: &Transaction<'_>, room: &SortedRoom, unplaced: &[Unplaced<'_>]) -> Resources {
    let (snapshot, mut scarce, mut seen) = (transaction.snapshot, BTreeSet::new(), BTreeSet::new());
    for members in unplaced.iter().filter(|(part, sample)| seen.insert((part.class().id, *sample)))
    {
        let (class, confinement) = (members.0.class(), confinement(snapshot, members));
        let inside = confinement.iter().flat_map(|confinement| confinement.nodes.iter().copied());
        let is_open = |node| {
            class.filter.admits(node)
                && confinement.as_ref().is_none_or(|confinement| confinement.contains(node))
        };
        let mut counts = vec![0; class.needs.len()];
        for alike in room
            .divide(transaction, class, inside)
            .into_iter()
            .filter(|alike| is_open(alike.sample))
        {
            // Room that is reserved is lacking too.
            let is_reserved = |&(column, need): &Need| {
                alike.nodes == 1 && transaction.row(alike.sample)[column] < need
            };
            for ((count, short), need) in counts.iter_mut().zip(&alike.short).zip(&class.needs) {
                *count += usize::from(is_reserved(need)).max(*short);
            }
        }
        let most = counts.iter().copied().max().unwrap_or(0).max(1);
        scarce.extend(
            class
                .shape
                .requests
                .iter()
                .zip(counts)
                .filter(|&(_, nodes)| nodes == most)
                .map(|((name, _), _)| name),
        );
    }
    let asked = job::requests(&Vec::from_iter(unplaced.iter().map(|(part, _)| *part))).resources();
    asked
        .iter()
        .filter(|(name, _)| scarce.contains(name))
        .map(|(name, amount)| (name.clone(), amount))
        .collect()
}
