//! Places as much of a job as fits. That can find a choice of members that will do, and it shows how
//! far a job gets that cannot start.

use std::cmp::Reverse;
use std::rc::Rc;

use model::NodeId;

use super::domains::Required;
use super::fit;
use crate::collections::sorted;
use crate::job::{self, Job, Part};
use crate::placement::finder::Tiered;
use crate::state::transaction::Transaction;

/// Members without a place, with one node of the domain that they are confined to, if it has any.
pub type Unplaced<'a> = (Part<'a>, Option<NodeId>);

/// Assumes whichever members fit, up to the minimum, and returns those that it still lacks.
pub fn place_most<'a>(transaction: &mut Transaction<'a>, job: &Job<'a>) -> Vec<Unplaced<'a>> {
    let mut spare: Vec<(Unplaced<'a>, Rc<[Tiered]>)> = Vec::new();
    for mut group in job::topology_groups(&job.parts) {
        let classes = Vec::from_iter(fit::by_class(&group));
        let open = sorted(
            classes.iter().flat_map(|&(candidate, _)| transaction.nodes_with_room(candidate)),
        );
        let holds = |nodes: &[NodeId]| -> u64 {
            let room =
                |candidate| nodes.iter().map(|&node| transaction.most_room(candidate, node)).sum();
            classes.iter().map(|&(candidate, pods)| pods.min(room(candidate))).sum()
        };
        let required = Required::new(transaction.snapshot, job, &group[0]);
        let roomiest = required
            .split(&open)
            .into_iter()
            .min_by_key(|nodes| Reverse(holds(nodes)))
            .unwrap_or_default();
        let any_allowed = || {
            let topology = required.topology.as_ref()?;
            topology.nodes(required.home.or(topology.domains().next())?).first().copied()
        };
        let (sample, nodes) = (
            roomiest.first().copied().or_else(any_allowed),
            Rc::from_iter(roomiest.iter().map(|&node| (0, node))),
        );
        job::hardest_first(&mut group);
        spare.extend(group.into_iter().map(|part| ((part, sample), nodes.clone())));
    }

    let mut missing = job.missing.clone();
    loop {
        let checkpoint = transaction.checkpoint();
        for ((part, _), nodes) in &mut spare {
            let of_role =
                part.role().and_then(|role| missing.roles.get(role)).copied().unwrap_or(0);
            let of_any = missing.pods.saturating_sub(missing.roles.values().sum());
            let mut wanted = [Part { pods: part.pods.min((of_role + of_any).into()), ..*part }];
            let before = wanted[0].pods;
            fit::sweep(transaction, &mut wanted, nodes);
            let placed = (before - wanted[0].pods) as u32;
            part.pods -= u64::from(placed);
            missing.pods -= placed;
            if let Some(pods) = part.role().and_then(|role| missing.roles.get_mut(role)) {
                *pods = pods.saturating_sub(placed);
            }
        }
        if transaction.checkpoint() == checkpoint {
            break;
        }
    }
    let rest =
        Job { parts: spare.iter().map(|((part, _), _)| *part).collect(), missing, ..job.clone() };
    // The selection keeps the order of the parts.
    let mut spare = spare.into_iter().map(|(unplaced, _)| unplaced);
    let with_domain = |part: Part<'a>| {
        Some((part, spare.find(|(all, _)| all.candidate.set == part.candidate.set)?.1))
    };
    rest.first().into_iter().filter_map(with_domain).collect()
}
