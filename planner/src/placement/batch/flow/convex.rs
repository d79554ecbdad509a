//! Rules that tie a class to its own pods, as arcs of rising cost.
//!
//! A class fills the domains level by level. A *breakpoint* is a level, with the cost of a pod that
//! raises a domain towards it. Between two breakpoints lies a *segment*, which becomes one arc.

use super::cost;
use crate::placement::batch::demand::Batch;
use crate::rules::inter_pod::Preference;
use crate::rules::inter_pod::counter::{Counter, CounterId};
use crate::timeline::NOW;
use model::NodeId;

/// Above and below the level that an even spread would reach, breakpoints lie ever further apart.
const SOFT_BREAKPOINTS: [i64; 11] = [-8, -4, -2, -1, 0, 1, 2, 4, 8, 32, i64::MAX / 2];

/// Room for some pods, at some points each.
#[derive(Clone, Copy)]
pub struct Segment {
    pub points: i64,
    pub pods: u64,
}

pub struct ConvexCost<'a> {
    pub counter: &'a Counter,
    /// The counters of the preferences that the breakpoints stand for.
    covered: Vec<CounterId>,
    /// The breakpoints as level and points, in rising order.
    breakpoints: Vec<(i64, i64)>,
    /// The points of a node in no domain, which are those of an empty domain.
    outside: i64,
}

impl<'a> ConvexCost<'a> {
    /// The cost of a class's strictest such rule, among those per host or among the wider ones.
    /// The transaction enforces any others. `rooms` is how many pods each node has room for.
    pub fn new(
        batch: &'a Batch<'_, '_>,
        class: usize,
        per_host: bool,
        rooms: &[(NodeId, u64)],
    ) -> Option<Self> {
        let terms = &batch.class(class).terms;
        let topology = |id: CounterId| &batch.counter(id).topology;
        let applies = |id| {
            topology(id).is_per_host() == per_host
                && batch.class(class).counts_in(batch.counter(id))
        };
        let domains = |id| Domains::new(batch.counter(id), rooms, batch.left(class));
        let convex = |id, breakpoints| {
            Some(Self { counter: batch.counter(id), covered: vec![], breakpoints, outside: 0 })
        };

        if let Some((id, _)) = terms.apart.iter().find(|(id, _)| applies(*id)) {
            return convex(*id, vec![(1, 0)]);
        }
        if let Some(skew) = terms.skews.iter().find(|skew| applies(skew.counter)) {
            let (domains, max) = (domains(skew.counter), i64::from(skew.max));
            // Every domain must reach the floor, and none may stand more than the skew above it.
            // The floor is as high as leaves one domain free to take the whole skew.
            let slack = domains.level(domains.pods - max + 1) - 1;
            let needed = (domains.level(domains.pods) - max).max(domains.counter.least(NOW).into());
            let reachable =
                if skew.lacks_domains(domains.counter) { 0 } else { domains.lowest_limit() };
            let floor = needed.max(slack).min(reachable);
            return convex(skew.counter, vec![(floor, 0), (floor + max, cost::SKEW)]);
        }

        let preferred = terms.preferred.iter().filter(|_| batch.heeds_preferences);
        let repelling =
            preferred.filter(|preference| preference.points > 0 && applies(preference.counter));
        let id = repelling.clone().next()?.counter;
        // A term that selects its own pod acts twice: as the new pod's preference and as the running pod's.
        let twins = repelling
            .filter(|preference| batch.counter(preference.counter).is_twin(batch.counter(id)));
        let points: i64 = twins.clone().map(|preference| preference.points).sum();
        let covered = twins.map(|preference| preference.counter).collect();
        let domains = domains(id);
        let level = domains.level(domains.pods);
        let mut below = SOFT_BREAKPOINTS[0] - 1;
        let breakpoints = SOFT_BREAKPOINTS.map(|offset| {
            let height = std::mem::replace(&mut below, offset) - (SOFT_BREAKPOINTS[0] - 1);
            (level + offset, (height * points).min(cost::MOST_PENALTY))
        });
        let outside =
            breakpoints.iter().find(|&&(level, _)| level > 0).map_or(0, |&(_, points)| points);
        Some(Self {
            counter: batch.counter(id),
            covered,
            breakpoints: breakpoints.to_vec(),
            outside,
        })
    }

    /// Whether the breakpoints already charge for a preference on this node.
    pub fn covers(&self, preference: &Preference, node: NodeId) -> bool {
        self.covered.contains(&preference.counter) && self.counter.topology.domain(node).is_some()
    }

    /// The segments by which up to `room` pods enter the domain of a node.
    pub fn segments(&self, node: NodeId, room: u64) -> impl Iterator<Item = Segment> {
        let count = self.counter.at(node, NOW);
        let outside = count.is_none().then_some(Segment { points: self.outside, pods: room });
        let mut given = 0;
        let inside = self.breakpoints.iter().filter_map(move |&(level, points)| {
            let reached = (level - i64::from(count?)).clamp(0, room as i64) as u64;
            let pods = reached - std::mem::replace(&mut given, reached);
            (pods > 0).then_some(Segment { points, pods })
        });
        inside.chain(outside)
    }
}

struct Domains<'a> {
    counter: &'a Counter,
    /// By domain, its count and its room.
    all: Vec<(i64, i64)>,
    pods: i64,
}

impl<'a> Domains<'a> {
    fn new(counter: &'a Counter, rooms: &[(NodeId, u64)], pods: u64) -> Self {
        let mut all = Vec::from_iter(
            counter.topology.domains().map(|domain| (counter.within(domain, NOW).into(), 0)),
        );
        for &(node, room) in rooms {
            if let Some(domain) = counter.topology.domain(node) {
                all[domain.index()].1 += room as i64;
            }
        }
        Self { counter, pods: (pods as i64).min(all.iter().map(|&(_, room)| room).sum()), all }
    }

    /// The highest count that every domain could reach.
    fn lowest_limit(&self) -> i64 {
        self.all.iter().map(|(count, room)| count + room).min().unwrap_or(0)
    }

    /// The lowest level that holds so many pods.
    fn level(&self, pods: i64) -> i64 {
        let (mut low, mut high) = (0, i64::from(self.counter.total(NOW)) + self.pods);
        while low < high {
            let level = low.midpoint(high);
            let held: i64 =
                self.all.iter().map(|&(count, room)| (level - count).clamp(0, room)).sum();
            if held >= pods { high = level } else { low = level + 1 }
        }
        low
    }
}
