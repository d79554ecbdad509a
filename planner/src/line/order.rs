//! Whose turn it is.
//!
//! Each queue has its own jobs in order, and offers the first to its parent. Among siblings the
//! better rank wins, then the smaller weighted share, then the older job.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use model::Text;

use crate::queues::{QueueId, Queues, ROOT, Shares};

/// What outranks a queue's share. Lower goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The depth of the lowest queue whose guarantee covers the job, or 0.
    pub guarantee: Reverse<usize>,
    pub priority: Reverse<i32>,
    pub claim: Claim,
}

/// What a job is owed from earlier rounds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// Part of its gang has nodes.
    Mending,
    /// Pods were evicted for it.
    Nominated,
    PodsToCome,
    FirstHold,
    None,
}

/// Within a queue and a rank, pods that the sketch has a place for go before those that it left out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Steered,
    /// Its place needs other pods to be placed first. The number takes turns among such.
    Parked(usize),
    LeftOut,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Lane(usize),
    Crew(usize),
}

pub type Age<'a> = (i64, &'a Text, &'a Text);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket<'a> {
    pub rank: Rank,
    pub phase: Phase,
    pub age: Age<'a>,
    pub task: Task,
}

/// Rank, weighted share, age and queue.
type Offer<'a> = (Rank, u64, Age<'a>, QueueId);

pub struct Order<'a> {
    queues: &'a Queues<'a>,
    /// By queue.
    desks: Vec<Desk<'a>>,
}

#[derive(Default)]
struct Desk<'a> {
    tickets: BinaryHeap<Reverse<Ticket<'a>>>,
    children: BTreeSet<Offer<'a>>,
    offer: Option<Offer<'a>>,
}

impl<'a> Order<'a> {
    pub fn new(queues: &'a Queues<'a>) -> Self {
        Self { queues, desks: queues.all.iter().map(|_| Desk::default()).collect() }
    }

    /// It takes effect with the next [`Order::refresh`] of its queue.
    pub fn push(&mut self, queue: QueueId, ticket: Ticket<'a>) {
        self.desks[queue].tickets.push(Reverse(ticket));
    }

    /// Its queue must be refreshed before the next call.
    pub fn pop(&mut self) -> Option<(QueueId, Ticket<'a>)> {
        let mut queue = ROOT;
        while let Some(&(.., child)) = self.desks[queue].children.first() {
            queue = child;
        }
        Some((queue, self.desks[queue].tickets.pop()?.0))
    }

    pub fn refresh(&mut self, leaf: QueueId, shares: &Shares<'_>) {
        for queue in self.queues.lineage(leaf) {
            let desk = &mut self.desks[queue];
            let own = desk.tickets.peek().map(|Reverse(ticket)| (ticket.rank, ticket.age));
            let first = own.or(desk.children.first().map(|&(rank, _, age, _)| (rank, age)));
            // Shares are never negative, so their bits sort as they do.
            let new = first.map(|(rank, age)| (rank, shares.weighted(queue).to_bits(), age, queue));
            let old = std::mem::replace(&mut desk.offer, new);
            let siblings = &mut self.desks[self.queues.all[queue].parent.unwrap_or(ROOT)].children;
            old.iter().for_each(|old| _ = siblings.remove(old));
            siblings.extend(new);
        }
    }
}
