//! Rules that tie a class to its own pods, as arcs of rising cost.
//!
//! Think of the domains as vessels that the class fills like water. A *rung* is a level, with the
//! cost of a pod that raises a domain towards it.

use super::cost;
use crate::ledger::Ledger;
use crate::round::counters::{Counter, CounterId, Leaning};

/// Above and below the level that an even spread would reach, rungs lie ever further apart.
const SOFT_RUNGS: [i64; 11] = [-8, -4, -2, -1, 0, 1, 2, 4, 8, 32, i64::MAX / 2];

/// Room for some pods, at some points each.
#[derive(Clone, Copy)]
pub struct Step {
    pub points: i64,
    pub pods: u64,
}

pub struct Ladder<'a> {
    pub counter: &'a Counter,
    /// The counters of the leanings that the rungs stand for.
    covered: Vec<CounterId>,
    /// Level and points, rising.
    rungs: Vec<(i64, i64)>,
    /// The points of a node in no domain: those of an empty one.
    outside: i64,
}

impl<'a> Ladder<'a> {
    /// The ladder of a class's strictest such rule, among those per host or among the wider ones.
    /// The ledger enforces any others. `rooms` is how many pods each node has room for.
    pub fn new(
        ledger: &'a Ledger<'_>,
        class: usize,
        per_host: bool,
        rooms: &[(usize, u64)],
    ) -> Option<Self> {
        let couplings = &ledger.class(class).couplings;
        let topology = |id: CounterId| &ledger.counter(id).topology;
        let applies = |id| topology(id).per_host == per_host && couplings.feeds.contains(&id);
        let vessels = |id| Vessels::new(ledger.counter(id), rooms, ledger.left(class));
        let ladder = |id, rungs| {
            Some(Self { counter: ledger.counter(id), covered: vec![], rungs, outside: 0 })
        };

        if let Some((id, _)) = couplings.apart.iter().find(|(id, _)| applies(*id)) {
            return ladder(*id, vec![(1, 0)]);
        }
        if let Some(skew) = couplings.skews.iter().find(|skew| applies(skew.counter)) {
            let (vessels, max) = (vessels(skew.counter), i64::from(skew.max));
            // Every domain must reach the floor, and none may stand more than the skew above it.
            // The floor is as high as leaves one domain free to take the whole skew.
            let slack = vessels.level(vessels.pods - max + 1) - 1;
            let needed = (vessels.level(vessels.pods) - max).max(vessels.counter.least().into());
            let reachable =
                if skew.lacks_domains(vessels.counter) { 0 } else { vessels.lowest_rim() };
            let floor = needed.max(slack).min(reachable);
            return ladder(skew.counter, vec![(floor, 0), (floor + max, cost::SKEW)]);
        }

        let leanings = couplings.leanings.iter().filter(|_| ledger.heeds_preferences);
        let repelling = leanings.filter(|leaning| leaning.points > 0 && applies(leaning.counter));
        let id = repelling.clone().next()?.counter;
        // A term that names its own pod acts twice: as the newcomer's wish and as the resident's.
        let twins =
            repelling.filter(|leaning| ledger.counter(leaning.counter).is_twin(ledger.counter(id)));
        let points: i64 = twins.clone().map(|leaning| leaning.points).sum();
        let covered = twins.map(|leaning| leaning.counter).collect();
        let vessels = vessels(id);
        let level = vessels.level(vessels.pods);
        let mut below = SOFT_RUNGS[0] - 1;
        let rungs = SOFT_RUNGS.map(|offset| {
            let height = std::mem::replace(&mut below, offset) - (SOFT_RUNGS[0] - 1);
            (level + offset, (height * points).min(cost::MOST_PENALTY))
        });
        let outside = rungs.iter().find(|&&(level, _)| level > 0).map_or(0, |&(_, points)| points);
        Some(Self { counter: ledger.counter(id), covered, rungs: rungs.to_vec(), outside })
    }

    /// Whether the rungs already charge for a leaning on this node.
    pub fn covers(&self, leaning: &Leaning, node: usize) -> bool {
        self.covered.contains(&leaning.counter) && self.counter.at(node).is_some()
    }

    /// The steps by which up to `room` pods enter the domain of a node.
    pub fn steps(&self, node: usize, room: u64) -> impl Iterator<Item = Step> {
        let count = self.counter.at(node);
        let outside = count.is_none().then_some(Step { points: self.outside, pods: room });
        let mut given = 0;
        let inside = self.rungs.iter().filter_map(move |&(level, points)| {
            let reached = (level - i64::from(count?)).clamp(0, room as i64) as u64;
            let pods = reached - std::mem::replace(&mut given, reached);
            (pods > 0).then_some(Step { points, pods })
        });
        inside.chain(outside)
    }
}

struct Vessels<'a> {
    counter: &'a Counter,
    /// By domain.
    rooms: Vec<i64>,
    pods: i64,
}

impl<'a> Vessels<'a> {
    fn new(counter: &'a Counter, node_rooms: &[(usize, u64)], pods: u64) -> Self {
        let mut rooms = vec![0; counter.topology.size];
        for &(node, room) in node_rooms {
            if let Some(domain) = counter.topology.domain(node) {
                rooms[domain] += room as i64;
            }
        }
        Self { counter, pods: (pods as i64).min(rooms.iter().sum()), rooms }
    }

    fn each(&self) -> impl Iterator<Item = (i64, i64)> {
        self.counter.counts.iter().zip(&self.rooms).map(|(&count, &room)| (count.into(), room))
    }

    /// The highest count that every domain could reach.
    fn lowest_rim(&self) -> i64 {
        self.each().map(|(count, room)| count + room).min().unwrap_or(0)
    }

    /// The lowest level that holds so many pods.
    fn level(&self, pods: i64) -> i64 {
        let (mut low, mut high) = (0, self.counter.total as i64 + self.pods);
        while low < high {
            let level = low.midpoint(high);
            let held: i64 = self.each().map(|(count, room)| (level - count).clamp(0, room)).sum();
            if held >= pods { high = level } else { low = level + 1 }
        }
        low
    }
}
