//! Hands out the jobs of a size class one by one, the oldest first, so that a round reads no more of
//! them than could get something.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::Peekable;

use super::floor::Floor;
use super::rank;
use crate::index::jobs::Wait;
use crate::index::size_class::{Member, SizeClassId};
use crate::order::{Precedence, Rank};
use crate::round::Round;

type Members<'a> = Box<dyn Iterator<Item = &'a Member> + 'a>;

pub struct Cursor<'a> {
    pub id: SizeClassId,
    pub floor: Floor<'a>,
    /// What could help the jobs that the cursor has not handed out.
    pub wait: Wait,
    /// The cursor has left some jobs to the next round.
    pub is_postponed: bool,
    /// At some point of the round, the size class's floor could neither start, nor preempt, nor get a hold.
    pub is_stuck: bool,
    members: Peekable<Members<'a>>,
}

impl<'a> Cursor<'a> {
    /// A cursor for each size class that is active or has active jobs.
    pub fn all(round: &mut Round<'a>) -> Vec<Self> {
        let (jobs, agenda) = (&round.snapshot.index.jobs, round.agenda);
        let mut active = BTreeMap::<SizeClassId, Vec<&Member>>::new();
        // Jobs to be explained are served too, so that their reasons describe what this round has found.
        let is_whole = |class| agenda.tries_all || jobs.active_classes.contains_key(&class);
        for (class, member) in
            jobs.active.union(&agenda.explained).filter_map(|&job| jobs.member(job))
        {
            active.entry(class).or_default().extend((!is_whole(class)).then_some(member));
        }
        jobs.active_classes.keys().for_each(|&class| _ = active.entry(class).or_default());
        jobs.classes
            .keys()
            .take_while(|_| agenda.tries_all)
            .for_each(|class| _ = active.entry(class).or_default());

        let cursors = active.into_iter().map(|(id, mut members)| {
            members.sort_unstable();
            let since = jobs
                .active_classes
                .get(&id)
                .filter(|_| !agenda.tries_all)
                .map_or(u64::MAX, |&since| since);
            let is_due = move |member: &&Member| {
                jobs.all[member.job].tried < since
                    || jobs.active.contains(&member.job)
                    || agenda.explained.contains(&member.job)
            };
            let members: Members<'a> = match is_whole(id) {
                true => Box::new(jobs.classes[id].members.iter().filter(is_due)),
                false => Box::new(members.into_iter()),
            };
            let floor = Floor::new(&mut round.transaction, &jobs.classes[id]);
            Self {
                id,
                floor,
                wait: Wait::default(),
                is_postponed: false,
                is_stuck: false,
                members: members.peekable(),
            }
        });
        cursors.collect()
    }

    /// The next job that the round has not read yet.
    pub fn peek(&mut self, round: &Round<'_>) -> Option<&'a Member> {
        while self.members.next_if(|member| round.entered.contains_key(&member.job)).is_some() {}
        self.members.peek().copied()
    }

    pub fn skip(&mut self) {
        self.members.next();
    }

    /// A rank at least as good as that of any job of the size class.
    pub fn rank(&self, round: &Round<'_>) -> Rank {
        let guarantee =
            rank::depth(round.snapshot.queues, &self.floor.guaranteeing_queues(&round.transaction));
        Rank { guarantee, priority: Reverse(self.floor.key.priority), precedence: Precedence::None }
    }
}
