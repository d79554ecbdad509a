//! Holds: room that is kept for a job that has been passed over, as it comes free.

use std::collections::BTreeMap;

use model::{Hold, HoldRecord, Job, Keeping, Text, Usage};

use super::Line;
use super::order::{Claim, Task};
use crate::board::{Guest, SOMEDAY, Step};
use crate::clearing::Search;
use crate::clearing::waiting::Ending;
use crate::gang::Request;
use crate::queues::QueueId;

const MOST_HOLDS: usize = 8;
/// Only so many single pods of a queue go ahead of the sketch, which packs better than their order.
const MOST_AHEAD_PER_QUEUE: usize = 4;
/// A hold keeps to its nodes for so many seconds before the whole cluster is searched again.
const RECONSIDER_AFTER: i64 = 30;
/// In residents looked at. Past it, holds keep to their nodes and new ones wait for another round.
const EFFORT: usize = 500_000;

#[derive(Default)]
pub struct Holds {
    has_first: bool,
    /// What those behind the first ask for.
    further: Usage,
    ahead: BTreeMap<QueueId, usize>,
    /// By class and required label: how many pods the best domain would hold if all that can end had.
    capacities: BTreeMap<(usize, Option<Text>), u64>,
    effort: usize,
}

impl<'a> Line<'a> {
    pub(super) fn has_first_hold(&self, job: &str) -> bool {
        self.board.round.cluster.memory.holds.get(job).is_some_and(|record| record.is_first)
    }

    /// Whether a job has waited long enough for a hold, and could use one.
    pub(super) fn is_overdue(&mut self, since: i64, request: &Request<'a>) -> bool {
        let policy = &self.board.round.policy.holds;
        let overdue = since.saturating_add(policy.after);
        if policy.enabled && overdue > self.now {
            self.wake_at(overdue);
        }
        policy.enabled && overdue <= self.now && self.could_ever_fit(request)
    }

    /// Whether a single pod that the sketch left out goes before those that it has places for.
    pub(super) fn goes_ahead(&mut self, job: &Job, since: i64, request: &Request<'a>) -> bool {
        let ahead = self.holds.ahead.get(&request.queue).copied().unwrap_or(0);
        let is_holding = self.board.round.cluster.memory.holds.contains_key(&job.id());
        let goes_ahead =
            (is_holding || ahead < MOST_AHEAD_PER_QUEUE) && self.is_overdue(since, request);
        if goes_ahead {
            self.holds.ahead.insert(request.queue, ahead + 1);
        }
        goes_ahead
    }

    /// A pod that got nothing by going ahead leaves that chance to another.
    pub(super) fn step_back(&mut self, queue: QueueId, went_ahead: bool) {
        self.holds.ahead.entry(queue).and_modify(|ahead| *ahead -= usize::from(went_ahead));
    }

    /// Whether smaller pods are about, which could take a pod's room piece by piece.
    pub(super) fn is_large(&self, job: &Job, guest: Guest) -> bool {
        let round = self.board.round;
        let (demand, placed) = (&round.classes[guest.class], &round.cluster.accounts().total);
        let is_above_mean = |(name, amount): (&Text, u64)| {
            u128::from(amount) * placed.get(model::Resources::PODS) > placed.get(name)
        };
        round.cluster.memory.holds.contains_key(&job.id())
            || demand.key.shape.requests.iter().any(is_above_mean)
            || round
                .classes
                .iter()
                .any(|other| demand.needs.iter().any(|&(at, need)| other.need(at) < need))
    }

    pub(super) fn hold(&mut self, task: Task, job: &Job, request: &Request<'a>) -> Option<Keeping> {
        let (round, now, id) = (self.board.round, self.now, job.id());
        let policy = &round.policy.holds;
        let mut record = round.cluster.memory.holds.get(&id);
        if let Some(lapsed) = record.take_if(|record| record.nodes.is_empty()) {
            let returns = lapsed.lapses.saturating_add(policy.lapse_after);
            if now < returns {
                self.plan.hold_records.insert(id, lapsed.clone());
                self.wake_at(returns);
                return None;
            }
        }
        // A gang that is mended takes back its own room, and so neither is capped nor displaces the first.
        let mends = matches!(task, Task::Crew(crew) if self.crew_claim(crew) == Claim::Mending);
        let is_first =
            !self.holds.has_first && (!mends || record.is_some_and(|record| record.is_first));
        let total = request.total();
        let is_within_cap = total.iter().all(|(name, amount)| {
            let cap = round.cluster.capacity().get(name) * u128::from(policy.further_percent) / 100;
            self.holds.further.get(name) + u128::from(amount) <= cap
        });
        if self.board.holders.len() == MOST_HOLDS || !(is_first || mends || is_within_cap) {
            return None;
        }

        let ending = Ending { cluster: round.cluster, now };
        let search = Search { leavers: &ending, request };
        let (mut chosen, effort) = (now, self.board.effort);
        let may_search = self.holds.effort < EFFORT;
        if record.is_none() && !may_search {
            return None;
        }
        let mut clearing = None;
        self.board.with_hold(|board| {
            let kept = record.and_then(|record| {
                let mut nodes: Vec<_> =
                    record.nodes.iter().filter_map(|name| round.index_of(name)).collect();
                nodes.sort_unstable();
                search.find(board, &nodes)
            });
            let is_recent = record.filter(|record| {
                (0..RECONSIDER_AFTER).contains(&now.saturating_sub(record.chosen))
            });
            let fresh = match is_recent.filter(|_| kept.is_some()) {
                None if may_search => search.find(board, &Vec::from_iter(0..round.nodes.len())),
                _ => {
                    chosen = record.map_or(now, |record| record.chosen);
                    None
                }
            };
            clearing = kept.into_iter().chain(fresh).min_by_key(|clearing| clearing.price);
            None::<()>
        });
        self.holds.effort += self.board.effort - effort;
        let clearing = clearing?;

        self.note_reason(task, request);
        let (mut lapses, mut awaited) =
            (now.saturating_add(policy.lapse_after), clearing.price.pods as usize);
        if let Some(record) = record.filter(|record| record.awaited <= awaited) {
            (lapses, awaited) = (record.lapses, record.awaited);
        }
        let mark = self.board.mark();
        let held = self.board.with_hold(|board| {
            search.apply(board, &clearing).then_some(())?;
            let withheld = board.steps(mark).filter_map(|step| match step {
                Step::Withhold(_, node, _) => Some(*node),
                _ => None,
            });
            let mut nodes: Vec<usize> = clearing.nodes().chain(withheld).collect();
            nodes.sort_unstable();
            nodes.dedup();
            let ends = board.vacated(mark).map(|(pod, _)| ending.end(pod).unwrap_or(SOMEDAY));
            let earlier = nodes.iter().filter_map(|node| Some(board.due.get(node)?.1));
            let due = ends.chain(earlier).fold(now, i64::max);
            // While the start is known and on time, waiting for it is progress.
            if due != SOMEDAY && clearing.price.pods > 0 {
                lapses = lapses.max(due.saturating_add(policy.lapse_after));
            }
            if lapses <= now {
                board.rollback(mark);
                return None;
            }
            Some((nodes, due))
        });
        let Some((nodes, due)) = held else {
            self.plan.hold_records.insert(id, HoldRecord { lapses: now, ..HoldRecord::default() });
            self.wake_at(now.saturating_add(policy.lapse_after));
            return None;
        };

        for &node in &nodes {
            let first = if policy.backfill { due } else { SOMEDAY };
            self.board.due.entry(node).or_insert((first, due)).1 = due;
        }
        self.board.holders.push((request.queue, due));
        self.holds.has_first |= is_first;
        if !is_first && !mends {
            self.holds.further.add(&total);
        }
        self.shares.add(request.queue, &total);
        self.wake_at(lapses);
        let nodes: Vec<_> = nodes.iter().map(|&node| round.nodes[node].0.name.clone()).collect();
        let expected_start = (due != SOMEDAY).then_some(due);
        let keeping = Keeping::Hold { nodes: nodes.len(), expected_start };
        self.plan
            .hold_records
            .insert(id, HoldRecord { nodes: nodes.clone(), chosen, awaited, lapses, is_first });
        self.plan.holds.push(Hold {
            job: job.clone(),
            nodes,
            is_for_pods_to_come: false,
            expected_start,
        });
        Some(keeping)
    }

    /// A quick test that is false only for a job that no waiting can help.
    fn could_ever_fit(&mut self, request: &Request<'a>) -> bool {
        if self.failure(request).is_some() {
            // It has had a hold, and nothing has changed since.
            return true;
        }
        if self.exceeds_a_cap(request) {
            return false;
        }
        let round = self.board.round;
        let room = request.parts.iter().map(|part| {
            let key = part.closeness.and_then(|closeness| closeness.required.clone());
            let capacity =
                self.holds.capacities.entry((part.guest.class, key.clone())).or_insert_with(|| {
                    let copies = |&index: &usize| {
                        round.penalty(part.guest.class, index)?;
                        let (node, host) = round.nodes[index];
                        let room = |name: &str| {
                            u128::from(node.allocatable.get(name))
                                .saturating_sub(host.lasting.get(name))
                                as u64
                        };
                        part.key
                            .shape
                            .requests
                            .iter()
                            .map(|(name, amount)| room(name) / amount)
                            .min()
                    };
                    let domains = round.domains(key.into_iter().collect());
                    domains
                        .nodes
                        .iter()
                        .map(|nodes| nodes.iter().filter_map(copies).fold(0, u64::saturating_add))
                        .max()
                        .unwrap_or(0)
                });
            part.pods.min(*capacity)
        });
        room.sum::<u64>() >= request.lack.pods.into()
    }
}
