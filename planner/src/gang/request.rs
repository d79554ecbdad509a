//! What a job needs to start. A single pod is a gang of one.

use std::cmp::Reverse;
use std::rc::Rc;

use model::{Class, Closeness, Lack, NodeRules, Quota, Resources, Text, Usage};

use crate::board::Guest;
use crate::queues::QueueId;
use crate::round::Round;

/// The nodes of the placed members that keep close together.
pub type Anchors<'a> = Rc<Vec<(&'a Closeness, usize)>>;

/// Some members that are alike.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub guest: Guest,
    pub key: &'a Class,
    pub closeness: Option<&'a Closeness>,
    pub pods: u64,
}

impl<'a> Part<'a> {
    pub fn role(&self) -> Option<&'a Text> {
        self.key.gang.as_ref().map(|gang| &gang.role)
    }

    pub fn nominated(&self, round: &Round<'_>) -> Option<usize> {
        round.index_of(self.key.nominated.as_ref()?)
    }
}

#[derive(Clone)]
pub struct Request<'a> {
    pub queue: QueueId,
    /// All members that wait, in the order of the line.
    pub parts: Vec<Part<'a>>,
    pub lack: Lack<'a>,
    /// The nodes of the placed members that others must stay close to.
    pub anchors: Anchors<'a>,
    /// What it must have room for in all, beyond its placed members.
    pub resources: Resources,
    /// The node rules of its members, placed or not, as a guide to those of the pods to come.
    pub members: Vec<&'a NodeRules>,
}

impl<'a> Request<'a> {
    pub fn single(part: Part<'a>, anchors: Anchors<'a>) -> Self {
        Self {
            queue: part.guest.queue,
            parts: vec![Part { pods: 1, ..part }],
            lack: Lack { pods: 1, ..Lack::default() },
            anchors,
            resources: Resources::default(),
            members: Vec::new(),
        }
    }

    pub fn has_choice(&self) -> bool {
        self.parts.len() > 1
            && self.parts.iter().map(|part| part.pods).sum::<u64>() > self.lack.pods.into()
    }

    /// The members to start with: the first in line, or failing that the smallest. Of a part it
    /// takes no more than `room` says.
    pub fn selections(
        &self,
        round: &Round<'_>,
        room: impl Fn(&Part<'a>) -> u64,
    ) -> Vec<Vec<Part<'a>>> {
        if !self.has_choice() {
            return self.select(self.parts.clone()).into_iter().collect();
        }
        let within_room = |part: &Part<'a>| Part { pods: part.pods.min(room(part)), ..*part };
        let first: Vec<_> = self.parts.iter().map(within_room).collect();
        let mut smallest = first.clone();
        smallest.sort_by_key(|part| (!part.key.leads, round.size(part.guest.class)));
        let mut selections: Vec<_> =
            [first, smallest].into_iter().filter_map(|parts| self.select(parts)).collect();
        selections.dedup_by_key(|parts| {
            parts.iter().map(|part| (part.guest, part.pods)).collect::<Vec<_>>()
        });
        selections
    }

    /// The first members in line that make up the minimum.
    pub fn first(&self) -> Vec<Part<'a>> {
        self.select(self.parts.clone()).unwrap_or_default()
    }

    /// What those ask for, or its resources if that is more.
    pub fn total(&self) -> Resources {
        self.total_of(&self.first())
    }

    pub fn total_of(&self, members: &[Part<'a>]) -> Resources {
        let mut total = requests(members);
        total.add(&self.resources.minus(&total.resources()));
        total.resources()
    }

    /// How much of a quota it is sure to use.
    pub fn asks(&self, round: &Round<'_>, total: &Resources, quota: &Quota) -> u64 {
        let mut asking = self
            .parts
            .iter()
            .filter(|part| part.key.shape.requests.get(&quota.resource) > 0)
            .peekable();
        let counts = quota.nodes.is_none()
            || (asking.peek().is_some()
                && asking.all(|part| round.is_confined(part.guest.class, quota)));
        if counts { total.get(&quota.resource) } else { 0 }
    }

    fn select(&self, mut spare: Vec<Part<'a>>) -> Option<Vec<Part<'a>>> {
        let mut chosen: Vec<_> = spare.iter().map(|part| Part { pods: 0, ..*part }).collect();
        let mut take = |role: Option<&Text>, mut wanted: u64| {
            for (spare, chosen) in spare.iter_mut().zip(&mut chosen) {
                let pods =
                    if role.is_none() || spare.role() == role { spare.pods.min(wanted) } else { 0 };
                (spare.pods, chosen.pods, wanted) =
                    (spare.pods - pods, chosen.pods + pods, wanted - pods);
            }
            (wanted == 0).then_some(())
        };
        let mut of_any_role = u64::from(self.lack.pods);
        for (&role, &pods) in &self.lack.roles {
            take(Some(role), pods.into())?;
            of_any_role = of_any_role.saturating_sub(pods.into());
        }
        take(None, of_any_role)?;
        chosen.retain(|part| part.pods > 0);
        Some(chosen)
    }
}

pub fn requests(parts: &[Part<'_>]) -> Usage {
    let mut sum = Usage::default();
    parts.iter().for_each(|part| sum.add_times(&part.key.shape.requests, part.pods));
    sum
}

/// Large before small, and those that must be near others last.
pub fn hardest_first(round: &Round<'_>, parts: &mut [Part<'_>]) {
    parts.sort_by_key(|part| {
        (!part.key.shape.affinity.is_empty(), Reverse(round.size(part.guest.class)))
    });
}

/// Splits members into those that share a domain, the most numerous first.
pub fn squads<'a>(parts: &[Part<'a>]) -> Vec<Vec<Part<'a>>> {
    let mut parts = parts.to_vec();
    parts.sort_by_key(|part| part.closeness);
    let squads = parts.chunk_by(|a, b| a.closeness == b.closeness);
    let mut squads: Vec<Vec<Part<'a>>> = squads.map(<[_]>::to_vec).collect();
    squads.sort_by_key(|squad| {
        (squad[0].closeness.is_none(), Reverse(squad.iter().map(|part| part.pods).sum::<u64>()))
    });
    squads
}
