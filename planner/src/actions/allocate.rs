//! Allocate: starts a job on room that is free, where the flow's hints say or else on the best nodes.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use model::NodeId;

use super::hints::{Hinted, Hints};
use crate::job::{self, Job, Part, Signature};
use crate::placement::finder::Finder;
use crate::placement::gang::{self, domains, to_come};
use crate::round::Round;
use crate::state::class::Candidate;
use crate::state::transaction::Transaction;

#[derive(Default)]
pub struct Allocate<'a> {
    pub hints: Hints<'a>,
    /// The best nodes for each kind of candidate. `None` for a kind that fits nowhere.
    finders: BTreeMap<Candidate<'a>, Option<Finder>>,
    /// By pod set with a topology constraint: the nodes around the member that was placed last.
    nearby: BTreeMap<usize, (Finder, Vec<NodeId>)>,
    /// The gangs that fit nowhere.
    misfits: BTreeSet<Signature<'a>>,
    /// The classes of the gangs for which the proven nodes were too few, so that the search is not repeated.
    without_proven_room: BTreeSet<usize>,
    /// The nodes that waiting pods are nominated for.
    nominated: OnceCell<BTreeSet<NodeId>>,
}

impl<'a> Allocate<'a> {
    /// Forgets what did not fit, which other placements may have changed.
    pub fn reconsider(&mut self) {
        self.finders.clear();
        self.misfits.clear();
    }

    /// Starts the next pod of a set on the flow's next place for its class.
    pub fn follow_hint(&mut self, round: &mut Round<'a>, set: usize) -> Hinted {
        let checkpoint = round.transaction.checkpoint();
        let hinted = self.hints.follow(&mut round.transaction, round.sets[set].candidate);
        round.confirm(checkpoint, true);
        hinted
    }

    /// Starts a single pod on the best node for it alone. Returns the job if the pod could not be placed.
    pub fn start_pod(&mut self, round: &mut Round<'a>, job: Job<'a>) -> Option<Job<'a>> {
        let (checkpoint, all) =
            (round.transaction.checkpoint(), round.sets[job.parts[0].candidate.set].part());
        let is_placed = match all.candidate.topology {
            Some(_) => self.place_close(&mut round.transaction, &job, all),
            None => self.place_anywhere(&mut round.transaction, all),
        };
        if !is_placed {
            return Some(job);
        }
        // The job shares its gang's anchors through an `Rc`. Dropping it first saves `confirm` from copying them.
        drop(job);
        round.confirm(checkpoint, false);
        None
    }

    /// Starts the minimum of a gang.
    pub fn start_gang(&mut self, round: &mut Round<'a>, id: usize, job: &Job<'a>) -> bool {
        let (checkpoint, transaction) = (round.transaction.checkpoint(), &mut round.transaction);
        let signature = job.signature(transaction);
        if signature.as_ref().is_some_and(|signature| self.misfits.contains(signature)) {
            return false;
        }
        let follows_flow = self.place_as_hinted_or_proven(transaction, job);
        let is_placed = follows_flow.is_some()
            || self.place_as_pinned(transaction, id, job)
            || gang::place(transaction, job);
        match is_placed {
            true => round.confirm(checkpoint, follows_flow == Some(true)),
            false => self.misfits.extend(signature),
        }
        is_placed
    }

    /// Starts a job that pods were evicted for: on its nominated nodes, or else on any but those that
    /// are nominated for others.
    pub fn start_nominee(&mut self, round: &mut Round<'a>, job: &Job<'a>) -> bool {
        let (snapshot, checkpoint, mut parts) =
            (round.snapshot, round.transaction.checkpoint(), job.first());
        job::hardest_first(&mut parts);
        let is_placed = round.transaction.attempt(|transaction| {
            let mut place = |part: &Part<'a>| {
                part.nominated(snapshot).is_some_and(|node| {
                    (0..part.pods).all(|_| transaction.assume(part.candidate, node))
                })
            };
            parts.iter().all(&mut place)
                && domains::are_kept(transaction, job, checkpoint)
                && to_come::withhold_rest(transaction, job, checkpoint)
        }) || round.transaction.attempt(|transaction| {
            gang::place(transaction, job) && {
                let nodes = || {
                    snapshot
                        .cache
                        .backlog()
                        .nominated()
                        .filter_map(|set| snapshot.node_id(set.key.nominated.as_ref()?))
                };
                let nominated = self.nominated.get_or_init(|| nodes().collect());
                let own = BTreeSet::from_iter(
                    job.parts.iter().filter_map(|part| part.nominated(snapshot)),
                );
                transaction
                    .assumed(checkpoint)
                    .all(|(_, node)| own.contains(&node) || !nominated.contains(&node))
            }
        });
        round.confirm(checkpoint, false);
        is_placed
    }

    /// Places a gang by the flow's hints, unless they use unproven nodes and the gang also fits on proven ones: the
    /// flow does not know which nodes are proven. Returns whether the hints were followed, or `None` if the gang is not
    /// placed.
    fn place_as_hinted_or_proven(
        &mut self,
        transaction: &mut Transaction<'a>,
        job: &Job<'a>,
    ) -> Option<bool> {
        let checkpoint = transaction.checkpoint();
        let are_proven = |transaction: &Transaction<'a>| {
            let mut members = transaction.assumed(checkpoint);
            members.all(|(member, node)| {
                !transaction.snapshot.state(node).is_unproven(member.class.shape)
            })
        };
        let classes = || job.parts.iter().map(|part| part.class().id);
        let may_move = !classes().any(|class| self.without_proven_room.contains(&class));
        let mut is_at_risk = false;
        let is_placed = self.place_as_hinted(transaction, job, |transaction| {
            is_at_risk = may_move && !are_proven(transaction);
            !is_at_risk
        });
        if !is_at_risk {
            return is_placed.then_some(true);
        }
        if transaction
            .attempt(|transaction| gang::place(transaction, job) && are_proven(transaction))
        {
            return Some(false);
        }
        self.without_proven_room.extend(classes());
        self.place_as_hinted(transaction, job, |_| true).then_some(true)
    }

    fn place_as_hinted(
        &mut self,
        transaction: &mut Transaction<'a>,
        job: &Job<'a>,
        accepts: impl FnOnce(&Transaction<'a>) -> bool,
    ) -> bool {
        let (mut parts, checkpoint) = (job.first(), transaction.checkpoint());
        job::hardest_first(&mut parts);
        let mut members = parts.iter().flat_map(|part| (0..part.pods).map(|_| part.candidate));
        self.hints.attempt(parts.iter().map(Part::class), |hints| {
            transaction.attempt(|transaction| {
                members.all(|member| hints.follow(transaction, member) == Hinted::Placed)
                    && accepts(transaction)
                    && to_come::withhold_rest(transaction, job, checkpoint)
            })
        })
    }

    fn place_as_pinned(
        &mut self,
        transaction: &mut Transaction<'a>,
        id: usize,
        job: &Job<'a>,
    ) -> bool {
        let (Some(places), checkpoint) = (self.hints.pinned.remove(&id), transaction.checkpoint())
        else {
            return false;
        };
        transaction.attempt(|transaction| {
            places.into_iter().all(|(member, node)| transaction.assume(member, node))
                && to_come::withhold_rest(transaction, job, checkpoint)
        })
    }

    /// Places one pod with a topology constraint. Choosing a domain takes a look at every node with room, so a pod set
    /// first fills the domain that it is in.
    fn place_close(
        &mut self,
        transaction: &mut Transaction<'a>,
        job: &Job<'a>,
        all: Part<'a>,
    ) -> bool {
        if let Some((finder, nodes)) = self.nearby.get_mut(&all.candidate.set)
            && finder.place(transaction, all.candidate, |_| nodes.iter().map(|&node| (0, node)))
        {
            return true;
        }
        let (snapshot, checkpoint) = (transaction.snapshot, transaction.checkpoint());
        let is_placed = gang::place(transaction, job);
        if let Some((_, node)) = transaction.assumed(checkpoint).next() {
            let mut nodes = domains::finest_around(snapshot, &all, node);
            nodes.retain(|&node| !snapshot.nodes.facts[node].is_removal_candidate);
            self.nearby.insert(all.candidate.set, (Finder::new(all.pods), nodes));
        }
        is_placed
    }

    fn place_anywhere(
        &mut self,
        transaction: &mut Transaction<'a>,
        Part { candidate, pods, key }: Part<'a>,
    ) -> bool {
        let tier = |node: NodeId, transaction: &Transaction<'_>| {
            u32::from(
                candidate.is_in_gang && transaction.snapshot.nodes.facts[node].is_removal_candidate,
            )
        };
        let nodes = |transaction: &Transaction<'a>| {
            Vec::from_iter(
                transaction.nodes_with_room(candidate).map(|node| (tier(node, transaction), node)),
            )
        };
        let finder = self
            .finders
            .entry(transaction.kind_of(candidate))
            .or_insert_with(|| Some(Finder::new(pods)));
        let is_placed =
            finder.as_mut().is_some_and(|finder| finder.place(transaction, candidate, nodes));
        if !is_placed && !key.shape.follows_others() {
            *finder = None;
        }
        is_placed
    }
}
