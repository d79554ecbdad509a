//! What the last plan still says, if pods have arrived since and nothing else has changed.
//!
//! Arrivals free no room, so what did not fit then does not now. Such classes stay out of the round,
//! and a new pod is planned as quickly behind a large backlog as without one.

use std::collections::BTreeSet;

use model::{Class, Cluster, Plan, Reason, Uid};

pub struct Recall<'a> {
    pub plan: &'a Plan,
    pub arrivals: &'a [Uid],
}

#[derive(Clone, Copy)]
pub enum Fate<'a> {
    Open,
    /// No eviction helps it, and its hold must be renewed.
    Held(&'a Reason),
    Stuck(&'a Reason),
}

impl<'a> Recall<'a> {
    /// For each class of the backlog.
    pub fn fates(&self, cluster: &Cluster) -> Vec<Fate<'a>> {
        let classes = |uids: &mut dyn Iterator<Item = Uid>| -> BTreeSet<Class> {
            uids.filter_map(|uid| Some(cluster.class_of(cluster.pod(&uid)?.0))).collect()
        };
        let holds = &cluster.memory.holds;
        // A newcomer may be short enough to backfill, though the older pods of its class are not.
        let (grown, held) = (
            classes(&mut self.arrivals.iter().cloned()),
            classes(&mut holds.keys().cloned().map(Uid)),
        );
        let fate = |class: &Class| match self.plan.waiting.get(class) {
            Some(reason) if !grown.contains(class) && !class.shape.follows_others() => {
                let gang = class.gang.as_ref().map(|member| cluster.gangs().get(&member.gang));
                let keeps_room = gang.is_some_and(|gang| {
                    holds.contains_key(&gang.key.id())
                        || gang.placed_count() > 0
                        || gang.group.is_some_and(|group| !group.resources.is_empty())
                });
                if keeps_room || held.contains(class) {
                    Fate::Held(reason)
                } else {
                    Fate::Stuck(reason)
                }
            }
            _ => Fate::Open,
        };
        let mut fates: Vec<_> = cluster.backlog().keys().map(fate).collect();

        // A gang is judged whole.
        let gangs =
            || cluster.backlog().keys().map(|class| class.gang.as_ref().map(|member| &member.gang));
        let open = gangs().zip(&fates).filter(|(_, fate)| matches!(fate, Fate::Open));
        let open: BTreeSet<_> = open.filter_map(|(gang, _)| gang).collect();
        for (_, fate) in
            gangs().zip(&mut fates).filter(|(gang, _)| gang.is_some_and(|gang| open.contains(gang)))
        {
            *fate = Fate::Open;
        }
        fates
    }
}
