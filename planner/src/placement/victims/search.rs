//! Clears some nodes for a whole job.
//!
//! Members are placed one by one, each on the node that is cheapest to clear. That misses pods that
//! are in the way from another node, through a cap or a rule over a zone. So if it fails, pods are
//! taken off all the nodes, the cheapest first, until the job fits. Either way, every pod that the
//! job can do without is then put back.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use model::{NodeId, Uid};

use super::departures::{Cost, Departures};
use super::node;
use crate::collections::sorted;
use crate::index::running::RunningPod;
use crate::job::{self, Job, Part};
use crate::placement::gang::{self, domains, to_come};
use crate::state::class::Candidate;
use crate::state::transaction::{Checkpoint, Transaction};

/// Up to this many victims, sparing one of them may also move the job's members to other nodes.
const MOST_TO_MOVE: usize = 16;

/// Who leaves, and where the job's members go then.
#[derive(Clone)]
pub struct Solution<'a> {
    pub cost: Cost,
    removals: Vec<RunningPod<'a>>,
    places: Vec<(Candidate<'a>, NodeId)>,
}

pub struct Search<'s, 'a, D> {
    pub departures: &'s D,
    pub job: &'s Job<'a>,
}

impl<'a, D: Departures<'a>> Search<'_, 'a, D> {
    /// The cheapest way found to fit the job by clearing only `nodes`, which must be sorted. Leaves the transaction as
    /// it was.
    pub fn find(
        &self,
        transaction: &mut Transaction<'a>,
        nodes: &[NodeId],
    ) -> Option<Solution<'a>> {
        let job = self.job;
        let is_local =
            job.resources.is_empty() && !transaction.snapshot.queues.is_capped(job.queue);
        // Like pods that mind only their own hosts gain nothing from a departure elsewhere.
        let is_plain =
            matches!(job.parts[..], [part] if transaction.minds_only_its_host(part.class()));
        let selections = job.selections(|part| part.pods);
        let greedy = selections
            .iter()
            .filter_map(|parts| self.greedy(transaction, parts, nodes))
            .min_by_key(|one| one.cost);
        let is_settled = match &greedy {
            Some(solution) => {
                is_plain || solution.cost == Cost::FREE || solution.removals.len() > MOST_TO_MOVE
            }
            None => is_plain && is_local && job.missing.pods == 1,
        };
        let sweeping = if is_settled { None } else { self.sweeping(transaction, nodes) };
        greedy
            .into_iter()
            .chain(sweeping)
            .map(|solution| self.spare(transaction, solution))
            .min_by_key(|one| one.cost)
    }

    /// Like [`Self::find`], but with each member on the node that it is nominated for.
    pub fn as_nominated(&self, transaction: &mut Transaction<'a>) -> Option<Solution<'a>> {
        let (checkpoint, mut removals, mut parts) =
            (transaction.checkpoint(), Vec::new(), self.job.first());
        job::hardest_first(&mut parts);
        let is_whole = parts.iter().all(|part| {
            part.nominated(transaction.snapshot)
                .is_some_and(|node| self.place_part(transaction, part, &[node], &mut removals))
        }) && domains::are_kept(transaction, self.job, checkpoint)
            && to_come::withhold_rest(transaction, self.job, checkpoint);
        self.conclude(transaction, checkpoint, is_whole.then_some(removals))
    }

    /// Carries out a solution that was found on the transaction as it is.
    pub fn apply(&self, transaction: &mut Transaction<'a>, solution: &Solution<'a>) -> bool {
        let checkpoint = transaction.checkpoint();
        transaction.attempt(|transaction| {
            self.remove_all(transaction, &solution.removals)
                && solution.places.iter().all(|&(member, node)| transaction.assume(member, node))
                && to_come::withhold_rest(transaction, self.job, checkpoint)
        })
    }

    fn greedy(
        &self,
        transaction: &mut Transaction<'a>,
        parts: &[Part<'a>],
        nodes: &[NodeId],
    ) -> Option<Solution<'a>> {
        let (start, mut removals) = (transaction.checkpoint(), Vec::new());
        let is_placed = job::topology_groups(parts).into_iter().all(|mut group| {
            job::hardest_first(&mut group);
            let clear =
                |transaction: &mut Transaction<'a>, domain: &[NodeId], removals: &mut Vec<_>| {
                    group.iter().all(|part| self.place_part(transaction, part, domain, removals))
                };
            let domains =
                domains::Required::new(transaction.snapshot, self.job, &group[0]).split(nodes);
            let cost_in = |domain: &Vec<NodeId>, transaction: &mut Transaction<'a>| {
                let checkpoint = transaction.checkpoint();
                let cost = clear(transaction, domain, &mut Vec::new())
                    .then(|| self.departures.cost_since(transaction, checkpoint));
                transaction.rollback(checkpoint);
                cost
            };
            let best = match &domains[..] {
                [only] => Some(only),
                _ => domains
                    .iter()
                    .filter_map(|domain| Some((cost_in(domain, transaction)?, domain)))
                    .min()
                    .map(|best| best.1),
            };
            best.is_some_and(|domain| clear(transaction, domain, &mut removals))
        });
        let is_whole = is_placed && to_come::withhold_rest(transaction, self.job, start);
        self.conclude(transaction, start, is_whole.then_some(removals))
    }

    fn place_part(
        &self,
        transaction: &mut Transaction<'a>,
        part: &Part<'a>,
        nodes: &[NodeId],
        removals: &mut Vec<RunningPod<'a>>,
    ) -> bool {
        let member = part.candidate;
        let offer = |transaction: &mut Transaction<'a>, node: NodeId| {
            // With only one node to choose from, its cost need not be known.
            let cost = if nodes.len() == 1 {
                Cost::FREE
            } else if D::ARE_EVICTIONS {
                node::clear(self.departures, transaction, member, node)?.0
            } else {
                // Unlike priorities, end times seldom tie, so a lower bound saves most nodes the full trial.
                node::least_cost(self.departures, transaction, member, node)?
            };
            Some(Reverse((cost, member.class.filter.penalty(node), node)))
        };
        let (mut offers, mut placed, mut placed_at_last_look) = (BinaryHeap::new(), 0, None);
        while placed < part.pods {
            let Some(Reverse((quoted, penalty, node))) = offers.pop() else {
                if !placed_at_last_look
                    .is_none_or(|last| last < placed && part.key.shape.follows_others())
                {
                    return false;
                }
                placed_at_last_look = Some(placed);
                offers.extend(nodes.iter().filter_map(|&node| offer(transaction, node)));
                continue;
            };
            let Some((cost, leaving)) = node::clear(self.departures, transaction, member, node)
            else {
                continue;
            };
            if cost > quoted && !offers.is_empty() {
                offers.push(Reverse((cost, penalty, node)));
                continue;
            }
            let checkpoint = transaction.checkpoint();
            if transaction.attempt(|transaction| {
                self.remove_all(transaction, &leaving) && transaction.assume(member, node)
            }) {
                placed += 1;
                removals.extend(leaving);
                // A gang that leaves whole frees other nodes too.
                let mut changed = sorted(
                    transaction.vacated(checkpoint).map(|running| running.node).chain([node]),
                );
                changed.retain(|node| placed < part.pods && nodes.binary_search(node).is_ok());
                offers.extend(changed.into_iter().filter_map(|node| offer(transaction, node)));
            }
        }
        true
    }

    fn sweeping(
        &self,
        transaction: &mut Transaction<'a>,
        nodes: &[NodeId],
    ) -> Option<Solution<'a>> {
        let mut all: Vec<_> = nodes
            .iter()
            .flat_map(|&node| node::may_leave(self.departures, transaction, node))
            .collect();
        all.sort_by_key(|(order, _)| *order);
        let try_first = |transaction: &mut Transaction<'a>, count: usize| {
            let (checkpoint, removals) =
                (transaction.checkpoint(), all[..count].iter().map(|&(_, running)| running));
            let removals: Vec<_> =
                removals.filter(|&running| self.departures.see_off(transaction, running)).collect();
            let is_whole = gang::place(transaction, self.job);
            self.conclude(transaction, checkpoint, is_whole.then_some(removals))
        };
        let mut best = try_first(transaction, all.len())?;
        let (mut low, mut high) = (0, all.len());
        while low < high {
            let middle = low.midpoint(high);
            match try_first(transaction, middle) {
                Some(solution) => (best, high) = (solution, middle),
                None => low = middle + 1,
            }
        }
        Some(best)
    }

    /// Drops the needless removals from a solution: first all that are not on the job's nodes at once, then the others.
    fn spare(&self, transaction: &mut Transaction<'a>, mut best: Solution<'a>) -> Solution<'a> {
        let used = sorted(best.nodes());
        let is_in_place = |running: &RunningPod<'a>| used.binary_search(&running.node).is_ok();
        if !best.removals.iter().all(is_in_place) {
            let in_place = best.removals.iter().copied().filter(is_in_place).collect();
            best = self.with_only(transaction, &best, in_place).unwrap_or(best);
        }
        // Halving spares long runs of needless pods in few steps.
        let needed =
            if self.may_move(&best) { Vec::new() } else { self.plainly_needed(transaction, &best) };
        let mut doubtful = best.removals.clone();
        doubtful.retain(|running| needed.binary_search(&&running.pod.uid).is_err());
        doubtful.sort_by_key(|&running| self.departures.cost(running));
        let mut runs = vec![&doubtful[..]];
        while let Some(run) = runs.pop().filter(|run| !run.is_empty()) {
            let spared: BTreeSet<_> = run.iter().map(|running| &running.pod.uid).collect();
            let others =
                best.removals.iter().copied().filter(|running| !spared.contains(&running.pod.uid));
            match self.with_only(transaction, &best, others.collect()) {
                Some(fewer) => best = fewer,
                None if run.len() > 1 => runs.extend(<[_; 2]>::from(run.split_at(run.len() / 2))),
                None => {}
            }
        }
        best
    }

    /// Whether it is worth moving members to spare one more pod.
    fn may_move(&self, solution: &Solution<'a>) -> bool {
        D::ARE_EVICTIONS && solution.removals.len() <= MOST_TO_MOVE
    }

    /// The pods that would not fit back onto their node, in order.
    fn plainly_needed(
        &self,
        transaction: &mut Transaction<'a>,
        solution: &Solution<'a>,
    ) -> Vec<&'a Uid> {
        let (checkpoint, nodes) = (transaction.checkpoint(), transaction.snapshot.nodes);
        self.apply(transaction, solution);
        let is_displaced = |&&RunningPod { pod, node, .. }: &&RunningPod<'a>| {
            let mut requests = pod
                .shape
                .requests
                .iter()
                .filter_map(|(name, amount)| Some((nodes.column(name)?, amount)));
            nodes.exists(node)
                && requests.any(|(column, amount)| amount > transaction.unused(node)(column))
        };
        let needed =
            sorted(solution.removals.iter().filter(is_displaced).map(|running| &running.pod.uid));
        transaction.rollback(checkpoint);
        needed
    }

    /// A solution that makes do with some of another's removals.
    fn with_only(
        &self,
        transaction: &mut Transaction<'a>,
        old: &Solution<'a>,
        removals: Vec<RunningPod<'a>>,
    ) -> Option<Solution<'a>> {
        let checkpoint = transaction.checkpoint();
        let may_move = self.job.missing.pods > 1 && self.may_move(old);
        let fewer = Solution { removals, ..old.clone() };
        let is_whole = self.apply(transaction, &fewer)
            || (may_move
                && self.remove_all(transaction, &fewer.removals)
                && gang::place(transaction, self.job));
        self.conclude(transaction, checkpoint, is_whole.then_some(fewer.removals))
    }

    fn conclude(
        &self,
        transaction: &mut Transaction<'a>,
        checkpoint: Checkpoint,
        removals: Option<Vec<RunningPod<'a>>>,
    ) -> Option<Solution<'a>> {
        let solution = removals.map(|removals| Solution {
            cost: self.departures.cost_since(transaction, checkpoint),
            removals,
            places: transaction.assumed(checkpoint).collect(),
        });
        transaction.rollback(checkpoint);
        solution
    }

    fn remove_all(&self, transaction: &mut Transaction<'a>, pods: &[RunningPod<'a>]) -> bool {
        pods.iter().all(|&running| self.departures.see_off(transaction, running))
    }
}

impl Solution<'_> {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.places.iter().map(|&(_, node)| node)
    }
}
