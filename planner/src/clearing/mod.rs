//! Finds the cheapest pods whose leaving lets a job start. A preemption evicts them, and a hold
//! waits for them.
//!
//! Members are seated one by one, each on the node that is cheapest to clear. That misses pods that
//! are in the way from another node, through a cap or a rule over a zone. So if it fails, pods are
//! taken out of the whole cluster, the cheapest first, until the job fits. Either way, every pod that
//! the job can do without is then put back.

mod node;
pub mod victims;
pub mod waiting;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use model::Pod;

use crate::board::{Board, Guest, Resident};
use crate::gang::{self, Part, Request, request, to_come, topology};

/// With no more pods leaving than this, sparing one may also move the job's seats.
const MOST_TO_RESEAT: usize = 16;
/// In residents looked at. Past it, the best of the nodes seen so far will do.
const EFFORT_PER_PART: usize = 1_000_000;

/// What it costs for some pods to leave. Earlier fields outrank later ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Price {
    /// The highest priority, or the latest end.
    pub worst: i64,
    pub leaders: u64,
    pub pods: u64,
    pub seconds_lost: u64,
}

impl Price {
    pub const FREE: Self = Self { worst: i64::MIN, leaders: 0, pods: 0, seconds_lost: 0 };

    fn plus(self, other: Self) -> Self {
        Self {
            worst: self.worst.max(other.worst),
            leaders: self.leaders + other.leaders,
            pods: self.pods + other.pods,
            seconds_lost: self.seconds_lost.saturating_add(other.seconds_lost),
        }
    }
}

/// Who may leave, and on what terms.
pub trait Leavers<'a> {
    /// `None` if the pod stays.
    fn price(&self, pod: &Pod) -> Option<Price>;

    /// Whether more than the pod itself would be lost.
    fn takes_others(&self, _board: &Board<'a>, _pod: &Pod) -> bool {
        false
    }

    /// Takes a pod out with all that must go with it, or returns false and leaves no trace.
    fn remove(&self, board: &mut Board<'a>, resident: Resident<'a>) -> bool {
        board.vacate(resident);
        true
    }
}

#[derive(Clone)]
pub struct Clearing<'a> {
    pub price: Price,
    removals: Vec<Resident<'a>>,
    seats: Vec<(Guest, usize)>,
}

pub struct Search<'s, 'a, L> {
    pub leavers: &'s L,
    pub request: &'s Request<'a>,
}

impl<'a, L: Leavers<'a>> Search<'_, 'a, L> {
    /// Clears only `nodes`, which must be sorted. Leaves the board as it was.
    pub fn find(&self, board: &mut Board<'a>, nodes: &[usize]) -> Option<Clearing<'a>> {
        let parts = &self.request.parts;
        let is_local = self.request.resources.is_empty()
            && board.queues.caps(self.request.queue).next().is_none();
        let is_plain = parts.len() == 1 && board.ledger().class(parts[0].guest.class).is_plain();
        let selections = self.request.selections(board.round, |part| part.pods);
        let greedy = selections.iter().filter_map(|parts| self.greedy(board, parts, nodes));
        let greedy = greedy.min_by_key(|clearing| clearing.price);
        let is_settled = match &greedy {
            Some(clearing) => {
                is_plain
                    || clearing.price == Price::FREE
                    || clearing.removals.len() > MOST_TO_RESEAT
            }
            None => is_plain && is_local && self.request.lack.pods == 1,
        };
        let sweeping = if is_settled { None } else { self.sweeping(board, nodes) };
        let spared = greedy.into_iter().chain(sweeping).map(|clearing| self.spare(board, clearing));
        spared.min_by_key(|clearing| clearing.price)
    }

    /// The same, with each member on the node that it is nominated for.
    pub fn as_nominated(&self, board: &mut Board<'a>) -> Option<Clearing<'a>> {
        let (mark, mut removals) = (board.mark(), Vec::new());
        let mut parts = self.request.first();
        request::hardest_first(board.round, &mut parts);
        let is_whole = parts.iter().all(|part| {
            part.nominated(board.round)
                .is_some_and(|node| self.seat_part(board, part, &[node], &mut removals))
        }) && topology::is_kept(board, self.request, mark)
            && to_come::withhold_rest(board, self.request, mark);
        self.conclude(board, mark, is_whole.then_some(removals))
    }

    /// Takes the steps of a clearing that was found on the board as it is.
    pub fn apply(&self, board: &mut Board<'a>, clearing: &Clearing<'a>) -> bool {
        let mark = board.mark();
        board.attempt(|board| {
            clearing.removals.iter().all(|&resident| self.remove(board, resident))
                && clearing.seats.iter().all(|&(guest, node)| board.seat(guest, node))
                && to_come::withhold_rest(board, self.request, mark)
        })
    }

    fn greedy(
        &self,
        board: &mut Board<'a>,
        parts: &[Part<'a>],
        nodes: &[usize],
    ) -> Option<Clearing<'a>> {
        let start = board.mark();
        let mut removals = Vec::new();
        let seated = request::squads(parts).into_iter().all(|mut squad| {
            request::hardest_first(board.round, &mut squad);
            let domains = topology::required(board.round, self.request, &squad[0]);
            let mut clear = |board: &mut Board<'a>, domain: &[usize], keeps: bool| {
                let open: Vec<usize> = domain
                    .iter()
                    .copied()
                    .filter(|node| nodes.binary_search(node).is_ok())
                    .collect();
                let (mark, mut taken) = (board.mark(), Vec::new());
                let seated =
                    squad.iter().all(|part| self.seat_part(board, part, &open, &mut taken));
                let price = seated.then(|| self.price(board, mark));
                if keeps {
                    removals.extend(taken)
                } else {
                    board.rollback(mark)
                }
                price
            };
            let best = match &domains[..] {
                [only] => Some(only),
                _ => domains
                    .iter()
                    .filter_map(|nodes| Some((clear(board, nodes, false)?, nodes)))
                    .min()
                    .map(|best| best.1),
            };
            best.is_some_and(|domain| clear(board, domain, true).is_some())
        });
        let is_whole = seated && to_come::withhold_rest(board, self.request, start);
        self.conclude(board, start, is_whole.then_some(removals))
    }

    fn seat_part(
        &self,
        board: &mut Board<'a>,
        part: &Part<'a>,
        nodes: &[usize],
        removals: &mut Vec<Resident<'a>>,
    ) -> bool {
        let guest = part.guest;
        let offer = |board: &mut Board<'a>, node: usize| {
            let (price, _) = self.on_node(board, guest, node)?;
            Some(Reverse((price, board.round.penalty(guest.class, node), node)))
        };
        let (mut offers, mut seated, mut seated_at_last_look) = (BinaryHeap::new(), 0, None);
        while seated < part.pods {
            let Some(Reverse((quoted, penalty, node))) = offers.pop() else {
                let may_gain = seated_at_last_look
                    .is_none_or(|last| last < seated && part.key.shape.follows_others());
                if !may_gain {
                    return false;
                }
                seated_at_last_look = Some(seated);
                let enough = board.effort + EFFORT_PER_PART;
                for &node in nodes {
                    offers.extend(offer(board, node));
                    if board.effort > enough && offers.len() as u64 >= part.pods {
                        break;
                    }
                }
                continue;
            };
            let Some((price, leaving)) = self.on_node(board, guest, node) else { continue };
            if price > quoted {
                offers.push(Reverse((price, penalty, node)));
                continue;
            }
            let mark = board.mark();
            if board.attempt(|board| {
                leaving.iter().all(|&one| self.remove(board, one)) && board.seat(guest, node)
            }) {
                seated += 1;
                removals.extend(leaving);
                // A gang that leaves whole frees other nodes too.
                let mut changed: Vec<usize> =
                    board.vacated(mark).filter_map(|(_, node)| node).chain([node]).collect();
                changed.sort_unstable();
                changed.dedup();
                changed.retain(|node| seated < part.pods && nodes.binary_search(node).is_ok());
                offers.extend(changed.into_iter().filter_map(|node| offer(board, node)));
            }
        }
        true
    }

    fn sweeping(&self, board: &mut Board<'a>, nodes: &[usize]) -> Option<Clearing<'a>> {
        let mut all: Vec<_> = nodes.iter().flat_map(|&node| self.candidates(board, node)).collect();
        all.sort_by_key(|(order, _)| *order);
        let try_first = |board: &mut Board<'a>, count: usize| {
            let mark = board.mark();
            let removals = all[..count].iter().map(|&(_, resident)| resident);
            let removals: Vec<_> =
                removals.filter(|&resident| self.remove(board, resident)).collect();
            let is_whole = gang::muster(board, self.request);
            self.conclude(board, mark, is_whole.then_some(removals))
        };
        let mut best = try_first(board, all.len())?;
        let (mut low, mut high) = (0, all.len());
        while low < high {
            let middle = low.midpoint(high);
            match try_first(board, middle) {
                Some(clearing) => (best, high) = (clearing, middle),
                None => low = middle + 1,
            }
        }
        Some(best)
    }

    /// Puts back whom it can: first all on other nodes than the job's at once, then one by one.
    fn spare(&self, board: &mut Board<'a>, mut best: Clearing<'a>) -> Clearing<'a> {
        let mut used: Vec<usize> = best.seats.iter().map(|&(_, node)| node).collect();
        used.sort_unstable();
        let is_in_place =
            |(_, node): &Resident<'a>| node.is_some_and(|node| used.binary_search(&node).is_ok());
        if !best.removals.iter().all(is_in_place) {
            let in_place = best.removals.iter().copied().filter(is_in_place).collect();
            best = self.with_only(board, &best, in_place).unwrap_or(best);
        }
        // Halving spares long runs of needless pods in few steps.
        let is_few = best.removals.len() <= MOST_TO_RESEAT;
        let needed = if is_few { Vec::new() } else { self.plainly_needed(board, &best) };
        let mut doubtful: Vec<_> = best
            .removals
            .iter()
            .filter(|(pod, _)| needed.binary_search(&&pod.uid).is_err())
            .copied()
            .collect();
        doubtful.sort_by_key(|(pod, _)| self.leavers.price(pod));
        let mut runs = vec![&doubtful[..]];
        while let Some(run) = runs.pop().filter(|run| !run.is_empty()) {
            let spared: std::collections::BTreeSet<_> =
                run.iter().map(|(pod, _)| &pod.uid).collect();
            let others =
                best.removals.iter().copied().filter(|(pod, _)| !spared.contains(&pod.uid));
            match self.with_only(board, &best, others.collect()) {
                Some(fewer) => best = fewer,
                None if run.len() > 1 => runs.extend(<[_; 2]>::from(run.split_at(run.len() / 2))),
                None => {}
            }
        }
        best
    }

    /// The pods that would not fit back onto their node, sorted.
    fn plainly_needed(
        &self,
        board: &mut Board<'a>,
        clearing: &Clearing<'a>,
    ) -> Vec<&'a model::Uid> {
        let mark = board.mark();
        self.apply(board, clearing);
        let is_displaced = |&&(pod, node): &&Resident<'a>| {
            let mut requests = pod
                .shape
                .requests
                .iter()
                .filter_map(|(name, amount)| Some((board.round.column(name)?, amount)));
            node.is_some_and(|node| {
                requests.any(|(at, amount)| amount > board.ledger().free(node)[at])
            })
        };
        let mut needed: Vec<_> =
            clearing.removals.iter().filter(is_displaced).map(|(pod, _)| &pod.uid).collect();
        needed.sort();
        board.rollback(mark);
        needed
    }

    /// A clearing that makes do with some of another's removals.
    fn with_only(
        &self,
        board: &mut Board<'a>,
        old: &Clearing<'a>,
        removals: Vec<Resident<'a>>,
    ) -> Option<Clearing<'a>> {
        let mark = board.mark();
        let may_reseat = self.request.lack.pods > 1 && old.removals.len() <= MOST_TO_RESEAT;
        let fewer = Clearing { removals, ..old.clone() };
        let is_whole = self.apply(board, &fewer)
            || (may_reseat
                && fewer.removals.iter().all(|&resident| self.remove(board, resident))
                && gang::muster(board, self.request));
        self.conclude(board, mark, is_whole.then_some(fewer.removals))
    }

    fn conclude(
        &self,
        board: &mut Board<'a>,
        mark: usize,
        removals: Option<Vec<Resident<'a>>>,
    ) -> Option<Clearing<'a>> {
        let clearing = removals.map(|removals| Clearing {
            price: self.price(board, mark),
            removals,
            seats: board.seats(mark).collect(),
        });
        board.rollback(mark);
        clearing
    }

    fn remove(&self, board: &mut Board<'a>, resident: Resident<'a>) -> bool {
        board.stage().gone.contains(&resident.0.uid) || self.leavers.remove(board, resident)
    }

    fn price(&self, board: &Board<'a>, mark: usize) -> Price {
        board
            .vacated(mark)
            .filter_map(|(pod, _)| self.leavers.price(pod))
            .fold(Price::FREE, Price::plus)
    }
}

impl Clearing<'_> {
    pub fn nodes(&self) -> impl Iterator<Item = usize> {
        self.seats.iter().map(|&(_, node)| node)
    }
}
