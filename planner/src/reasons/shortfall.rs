//! How far a gang gets when it cannot start, and what it lacks.

use std::collections::BTreeSet;

use model::{Cause, GangTrouble, NodeId, Resources, Shortfall};

use super::nodes;
use crate::job::{self, Job};
use crate::placement::gang::partial::{self, Unplaced};
use crate::placement::gang::to_come;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::Transaction;

/// Of a gang that could not be placed, and that has `present` members already.
pub fn explain<'a>(transaction: &mut Transaction<'a>, job: &Job<'a>, present: u32) -> GangTrouble {
    let checkpoint = transaction.checkpoint();
    let unplaced = partial::place_most(transaction, job);
    let trouble = match unplaced.first() {
        None => {
            let rest = to_come::rest(transaction, job, checkpoint);
            GangTrouble::NoRoomToCome(to_come::withhold(transaction, job, rest))
        }
        Some(next) => {
            let within = next.0.candidate.topology.and_then(|topology| topology.required.clone());
            let is_inside = confinement(transaction.snapshot, next);
            let outside = |node| {
                within.as_ref().filter(|_| !is_inside(node)).cloned().map(Cause::OutsideDomain)
            };
            GangTrouble::NoRoom(Box::new(Shortfall {
                minimum: present + job.missing.pods,
                present,
                fit: present + transaction.assumed(checkpoint).count() as u32,
                lacks: lacks(transaction, &unplaced),
                next: nodes::count(transaction, next.0.candidate, outside),
                within,
            }))
        }
    };
    transaction.rollback(checkpoint);
    trouble
}

/// Says whether a node is in the domain that some members are confined to.
fn confinement(
    snapshot: &Snapshot<'_>,
    &(part, sample): &Unplaced<'_>,
) -> impl Fn(NodeId) -> bool + use<> {
    let topology = part
        .candidate
        .topology
        .and_then(|topology| topology.required.clone())
        .map(|key| snapshot.domains([key]));
    move |node| {
        topology.as_ref().is_none_or(|topology| {
            sample.is_some_and(|sample| topology.domain(sample) == topology.domain(node))
        })
    }
}

/// What the members without a place ask for, of the resources that most of their nodes lack.
fn lacks(transaction: &Transaction<'_>, unplaced: &[Unplaced<'_>]) -> Resources {
    let (snapshot, mut scarce, mut seen) = (transaction.snapshot, BTreeSet::new(), BTreeSet::new());
    for members in unplaced.iter().filter(|(part, sample)| seen.insert((part.class().id, *sample)))
    {
        let (class, is_inside) = (members.0.class(), confinement(snapshot, members));
        let mut counts = vec![0; class.needs.len()];
        snapshot.budget.spend(snapshot.nodes.node_count);
        for node in
            snapshot.nodes.ids().filter(|&node| is_inside(node) && class.filter.admits(node))
        {
            let free = transaction.row(node);
            counts
                .iter_mut()
                .zip(&class.needs)
                .for_each(|(nodes, &(column, need))| *nodes += usize::from(free[column] < need));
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
