//! The order in which the waiting pods of a queue are served: by priority, then reserved room, then age.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use model::{GangTrouble, Pod, Reason, Text, Uid};

use super::View;

/// A pod's sort key in its queue: lower goes first. The members of a gang share their priority and age.
type Rank<'a> = (Reverse<i32>, bool, (i64, &'a Text, &'a Text, &'a Uid));

pub struct InLine<'a> {
    pub queue: &'a Text,
    pub rank: Rank<'a>,
    pub pod: &'a Arc<Pod>,
}

impl View {
    /// The pods that would start if there were room and quota, in no order.
    pub fn line(&self) -> Vec<InLine<'_>> {
        let gangs = HashMap::<_, _>::from_iter(self.gangs.iter().map(|gang| (&gang.key, gang)));
        let mut line = Vec::new();
        for set in self.waiting.iter().filter(|set| set.reason.as_ref().is_some_and(awaits_room)) {
            let Some(queue) = &set.queue else { continue };
            line.extend(set.pods.iter().map(|pod| {
                let gang = pod.gang_key().and_then(|key| gangs.get(key));
                let (priority, oldest) =
                    gang.map_or((pod.priority, pod), |gang| (gang.priority, &gang.oldest));
                let is_reserved = matches!(self.reason(set, pod), Some(Reason::Reserved(..)));
                InLine { queue, rank: (Reverse(priority), !is_reserved, oldest.seniority()), pod }
            }));
        }
        line
    }
}

fn awaits_room(reason: &Reason) -> bool {
    match reason.core() {
        Reason::NoNode { .. } | Reason::OverCap { .. } | Reason::Yielding => true,
        Reason::Gang(_, trouble) => !matches!(
            trouble,
            GangTrouble::NoGroup | GangTrouble::Obstacle(_) | GangTrouble::TooFew { .. }
        ),
        _ => false,
    }
}
