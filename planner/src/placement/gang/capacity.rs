//! How many pods of a job would fit once every pod that can end has ended.

use std::collections::BTreeMap;

use model::{NodeId, Text, Usage};

use super::domains::Required;
use super::fit;

use crate::job::{self, Job};
use crate::state::class::Candidate;
use crate::state::snapshot::Snapshot;
use crate::state::transaction::most_copies;

#[derive(Default)]
pub struct Capacities {
    /// By class, required label and number: how many of so many pods one domain would hold.
    known: BTreeMap<(usize, Option<Text>, u64), u64>,
}

impl Capacities {
    /// A quick test that is false only for a job that no waiting can help.
    pub fn could_ever_fit(&mut self, snapshot: &Snapshot<'_>, job: &Job<'_>) -> bool {
        // The members that a gang has already stay for as long as it waits.
        let mut own = BTreeMap::<NodeId, Usage>::new();
        let members =
            job.gang().into_iter().flat_map(|key| snapshot.cache.gangs().get(key).placed());
        for (pod, node) in members.filter(|(pod, _)| !pod.never_ends()) {
            snapshot
                .node_id(node)
                .into_iter()
                .for_each(|node| own.entry(node).or_default().add(&pod.shape.requests));
        }

        let mut room = 0;
        for group in job::topology_groups(&job.parts) {
            let within = group[0].candidate.topology.and_then(|topology| topology.required.clone());
            for (member, pods) in fit::by_class(&group) {
                room += if own.is_empty() {
                    self.of(snapshot, member, within.clone(), pods)
                } else {
                    let required = Required::new(snapshot, job, &group[0]);
                    let copies = |node| {
                        if required.allows(node) {
                            copies(snapshot, member, node, own.get(&node))
                        } else {
                            0
                        }
                    };
                    in_best_domain(snapshot, within.clone(), pods, copies)
                };
            }
        }
        room >= job.missing.pods.into()
    }

    /// How many of `pods` pods like `member` the best domain would hold.
    pub fn of(
        &mut self,
        snapshot: &Snapshot<'_>,
        member: Candidate<'_>,
        within: Option<Text>,
        pods: u64,
    ) -> u64 {
        let is_too_large = |&(column, amount): &(usize, u64)| {
            amount as f64 > snapshot.nodes.resources[column].largest
        };
        if member.class.needs.iter().any(is_too_large) {
            return 0;
        }

        *self.known.entry((member.class.id, within.clone(), pods)).or_insert_with(|| {
            in_best_domain(snapshot, within, pods, |node| copies(snapshot, member, node, None))
        })
    }
}

fn in_best_domain(
    snapshot: &Snapshot<'_>,
    within: Option<Text>,
    pods: u64,
    copies: impl Fn(NodeId) -> u64,
) -> u64 {
    let (topology, mut best) = (snapshot.domains(within), 0);
    for domain in topology.domains() {
        let mut sum = 0_u64;
        for &node in topology.nodes(domain) {
            sum = sum.saturating_add(copies(node));
            if sum >= pods {
                return pods;
            }
        }
        best = best.max(sum);
    }
    best
}

fn copies(
    snapshot: &Snapshot<'_>,
    member: Candidate<'_>,
    node: NodeId,
    own: Option<&Usage>,
) -> u64 {
    snapshot.budget.spend(10);
    let state = snapshot.state(node);
    let room = |name: &str| {
        let taken = state.lasting.get(name) + own.map_or(0, |own| own.get(name));
        u128::from(state.allocatable(name)).saturating_sub(taken) as u64
    };
    let copies = member.class.shape.requests.iter().map(|(name, amount)| room(name) / amount).min();
    let copies = copies.filter(|&copies| copies > 0 && member.class.filter.admits(node));
    copies.map_or(0, |copies| copies.min(most_copies(snapshot, member.class, node)))
}
