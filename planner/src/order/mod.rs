//! The job order: whose turn it is.
//!
//! Each queue has its own jobs in order, and offers the first to its parent. Among siblings the
//! better rank wins, then the smaller weighted share, then the older job.

pub mod shares;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use shares::Shares;

use crate::collections::IndexMap;
use crate::index::pending::Age;
use crate::index::queues::{QueueId, Queues, ROOT};

/// What outranks a queue's share. Lower goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// The depth of the lowest queue whose guarantee covers the job, or 0.
    pub guarantee: Reverse<usize>,
    pub priority: Reverse<i32>,
    pub precedence: Precedence,
}

/// What a job is owed from earlier rounds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    /// The binds of the job's gang were withdrawn halfway.
    Interrupted,
    /// The job's gang has placed members and is under its minimum, or has just failed as a whole.
    Mending,
    /// Pods were evicted for the job.
    Nominated,
    PodsToCome,
    FirstHold,
    /// The job has a hold, with this number.
    Hold(u64),
    None,
}

/// Within a queue and a rank, pods that the flow has a place for go before those that it left out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pass {
    /// While room is held, the jobs that gain most from backfill go first. The number is the job's place among them.
    Backfill(usize),
    Admitted,
    /// The pod was not admitted, and may fit the room that the admitted pods leave.
    Spare,
    /// The pod's hinted node needs other pods to be placed first. The number makes such pods take turns.
    Parked(usize),
    LeftOut,
    /// A restartable pod has found no other room than that of a hold.
    Borrow,
}

/// A place in the order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry<'a, T> {
    pub rank: Rank,
    pub pass: Pass,
    pub age: Age<'a>,
    pub item: T,
}

/// What a queue offers its parent: the rank of its first job, its weighted share, that job's age, and the queue.
type Offer<'a> = (Rank, u64, Age<'a>, QueueId);

pub struct Order<'a, T> {
    queues: &'a Queues,
    /// Only the queues that have had an entry.
    by_queue: IndexMap<QueueId, OfQueue<'a, T>>,
}

struct OfQueue<'a, T> {
    entries: BinaryHeap<Reverse<Entry<'a, T>>>,
    children: BTreeSet<Offer<'a>>,
    offer: Option<Offer<'a>>,
}

impl<'a, T: Ord + Copy> Order<'a, T> {
    pub fn new(queues: &'a Queues) -> Self {
        Self { queues, by_queue: IndexMap::default() }
    }

    pub fn push(&mut self, queue: QueueId, entry: Entry<'a, T>, shares: &Shares<'_>) {
        self.of(queue).entries.push(Reverse(entry));
        self.refresh(queue, shares);
    }

    /// Takes the entry whose turn it is. Its queue must be refreshed, or get another entry, before the next call.
    pub fn pop(&mut self) -> Option<(QueueId, Entry<'a, T>)> {
        let mut queue = ROOT;
        while let Some(&(.., child)) = self.of(queue).children.first() {
            queue = child;
        }
        Some((queue, self.of(queue).entries.pop()?.0))
    }

    /// All queued items, in no order.
    pub fn items(&self) -> impl Iterator<Item = T> {
        self.by_queue.values().flat_map(|own| &own.entries).map(|Reverse(entry)| entry.item)
    }

    /// Catches up with the entries and the share of a queue.
    pub fn refresh(&mut self, leaf: QueueId, shares: &Shares<'_>) {
        let queues = self.queues;
        for queue in queues.lineage(leaf) {
            let own = self.of(queue);
            let first = own.entries.peek().map(|Reverse(entry)| (entry.rank, entry.age));
            let first = first.or(own.children.first().map(|&(rank, _, age, _)| (rank, age)));
            // Shares are never negative, so their bits sort as they do.
            let new = first.map(|(rank, age)| (rank, shares.weighted(queue).to_bits(), age, queue));
            let old = std::mem::replace(&mut own.offer, new);
            let siblings = &mut self.of(queues.all[queue].parent.unwrap_or(ROOT)).children;
            old.iter().for_each(|old| _ = siblings.remove(old));
            siblings.extend(new);
        }
    }

    fn of(&mut self, queue: QueueId) -> &mut OfQueue<'a, T> {
        self.by_queue.entry(queue).or_insert_with(|| OfQueue {
            entries: BinaryHeap::new(),
            children: BTreeSet::new(),
            offer: None,
        })
    }
}
