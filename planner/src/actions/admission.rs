//! Admission: decides which jobs may start, and then has the flow say where.
//!
//! The `dry_run` of the job order decides who may start. One flow then places all that was admitted, and a second places
//! other single pods in the room that the first leaves. Both see held room as taken.
//!
//! Only the flow's hints outlast admission. The jobs are then served for real, and each placement is checked again.

use super::cursor::Cursor;
use super::dry_run::{Admitted, admit};
use super::hints::Hints;
use crate::job::Task;
use crate::placement::batch::{self, demand::Batch};
use crate::round::Round;

/// The flow chooses among about this many times as many pods as there is room for.
const CHOICE: u64 = 8;

/// Reads as many jobs from the cursors as give the flow a choice. Returns `None` if no size class has
/// room for more than one pod, which needs no flow.
pub fn read_candidates<'a>(round: &mut Round<'a>, cursors: &mut [Cursor<'a>]) -> Option<Vec<Task>> {
    let mut open = Vec::from_iter(
        cursors
            .iter_mut()
            .take_while(|_| round.snapshot.budget.allows_flow())
            .filter(|cursor| cursor.floor.could_start(&round.transaction)),
    );
    let has_room_for_two = |cursor: &&mut Cursor<'a>| {
        let mut room = 0;
        cursor.floor.is_void()
            || cursor.floor.rooms(&round.transaction).any(|(_, pods)| {
                room += pods;
                room > 1
            })
    };
    open.iter().any(has_room_for_two).then_some(())?;

    let (times, mut tasks) = (CHOICE.div_ceil(open.len() as u64), Vec::new());
    for cursor in &mut open {
        let class = &round.snapshot.index.jobs.classes[cursor.id];
        let mut waiting = class.members.iter().map(|member| member.pods);
        // Room and waiting pods are counted in step, so that the count stops when the smaller of the two runs out.
        let (mut room, mut pods) = (0_u64, 0_u64);
        for (_, more) in cursor.floor.rooms(&round.transaction) {
            room = room.saturating_add(more.saturating_mul(times));
            while pods < room
                && let Some(more) = waiting.next()
            {
                pods += more;
            }
            if pods < room {
                break;
            }
        }
        let mut wanted = if cursor.floor.is_void() { u64::MAX } else { room };
        while wanted > 0
            && round.snapshot.budget.allows_flow()
            && let Some(member) = cursor.peek(round)
        {
            tasks.extend(round.enter(member.job));
            wanted = wanted.saturating_sub(member.pods);
        }
    }
    Some(tasks)
}

/// Decides which of `tasks` may start, and returns the flow's placement hints for them. Rolls the transaction back.
pub fn find_hints<'a>(round: &mut Round<'a>, tasks: &[Task]) -> Hints<'a> {
    let (checkpoint, mut hints) = (round.transaction.checkpoint(), Hints::default());
    let Admitted { first, spare } = admit(round, tasks, &mut hints);
    let pods = first.iter().chain(&spare).map(|demand| demand.pods.len()).sum::<usize>();
    // For one pod, the best node is the best plan.
    for demands in [first, spare].into_iter().filter(|demands| pods > 1 && !demands.is_empty()) {
        let mut batch = Batch::new(&mut round.transaction, demands);
        for (class, node) in batch::assign(&mut batch, &mut round.plan.work) {
            batch.place(class, node);
            hints.add(batch.class(class), node);
        }
    }
    round.plan.work.is_cut |= !round.snapshot.budget.allows_flow();
    round.transaction.rollback(checkpoint);
    hints
}
