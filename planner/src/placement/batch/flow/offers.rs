//! What each pool offers a class: how many pods, at what cost.

use std::collections::BTreeMap;

use model::Strategy;

use super::convex::{ConvexCost, Segment};
use super::cost;
use crate::index::contention;
use crate::placement::batch::demand::Batch;
use crate::placement::batch::pools::Pool;
use crate::placement::score;
use crate::rules::inter_pod::Preference;
use crate::rules::node::backoff;

/// The most segments in one offer. A pool's nodes may differ in their penalty, and the worst levels are merged.
const MOST_SEGMENTS: usize = 8;

pub struct Offer {
    pub pool: usize,
    /// From 0 to 1: how badly the class packs there.
    pub misfit: f64,
    pub segments: Vec<Segment>,
}

impl Offer {
    pub fn pods(&self) -> u64 {
        self.segments.iter().map(|segment| segment.pods).sum()
    }
}

pub struct Offers<'a> {
    pub offers: Vec<Offer>,
    /// A rule over domains of several nodes, which gets a layer of vertices.
    pub convex: Option<ConvexCost<'a>>,
}

/// The offers to a class, from about `most` pools.
pub fn offers<'a>(
    batch: &'a Batch<'_, '_>,
    class: usize,
    pools: &[Pool],
    most: usize,
) -> Offers<'a> {
    let open = (0..pools.len()).filter(|&pool| pools[pool].may_take(batch, class));
    let open = open.map(|pool| Offer {
        pool,
        misfit: misfit(batch, class, &pools[pool]),
        segments: vec![],
    });
    let mut offers = if batch.class(class).is_plain() {
        plain(batch, class, pools, open.collect(), most)
    } else {
        coupled(batch, class, pools, open.collect())
    };
    offers.offers.retain(|offer| offer.pods() > 0);
    offers
}

fn plain<'a>(
    batch: &Batch<'_, '_>,
    class: usize,
    pools: &[Pool],
    mut open: Vec<Offer>,
    most: usize,
) -> Offers<'a> {
    let points = |offer: &Offer| batch.penalty(class, pools[offer.pool].nodes[0], |_| true);
    if open.len() > most {
        // The cheapest pools, then a sample of the rest that differs from class to class, so that
        // the classes do not all crowd the same few.
        open.sort_by_cached_key(|offer| (points(offer), (offer.misfit * 1e9) as u64));
        let rest = &mut open[most / 2..];
        let (length, stride) = (rest.len(), rest.len() / most.div_ceil(2));
        for place in 0..most.div_ceil(2) {
            rest.swap(place, (place * stride + class % stride).min(length - 1));
        }
    }
    let (mut offered, mut offers) = (0, Vec::new());
    for mut offer in open {
        if offers.len() >= most && offered >= 2 * batch.left(class) {
            break;
        }
        let kinds = pools[offer.pool].kinds.iter();
        let pods = kinds.map(|&(node, count)| count * batch.room(class, node)).sum();
        if pods > 0 {
            offered += pods;
            offer.segments.push(Segment { points: points(&offer), pods });
            offers.push(offer);
        }
    }
    Offers { offers, convex: None }
}

/// The offers to a class that is not plain, such as one with rules between pods. Rules per host do not split pools, so
/// each node is asked on its own.
fn coupled<'a>(
    batch: &'a Batch<'_, '_>,
    class: usize,
    pools: &[Pool],
    mut offers: Vec<Offer>,
) -> Offers<'a> {
    let skews = &batch.class(class).terms.skews;
    // A skew that the class's own pods cannot even out bars the node.
    let room = |node| {
        let is_stuck = batch
            .transaction
            .broken_skews(batch.candidate(class), node)
            .any(|skew| !skew.selects_itself);
        if is_stuck { 0 } else { batch.room(class, node) }
    };
    // A class that prefers none of a pool's nodes needs no more of them than its pods can fill.
    let is_choosy = batch.class(class).has_preferences()
        || skews.iter().any(|skew| batch.counter(skew.counter).topology.is_per_host());
    let (mut rooms, mut asked) = (Vec::new(), Vec::new());
    for offer in &offers {
        let (first, mut offered) = (rooms.len(), 0);
        for &node in &pools[offer.pool].nodes {
            rooms.push((node, room(node)));
            offered += rooms[rooms.len() - 1].1;
            if !is_choosy && offered >= batch.left(class) {
                break;
            }
        }
        asked.push(rooms.len() - first);
    }

    let per_host = ConvexCost::new(batch, class, true, &rooms);
    let host_segments = |node, room| -> Vec<Segment> {
        match &per_host {
            Some(convex) => convex.segments(node, room).collect(),
            None => vec![Segment { points: 0, pods: room }],
        }
    };
    for (node, room) in rooms.iter_mut().filter(|_| per_host.is_some()) {
        *room = host_segments(*node, *room).iter().map(|segment| segment.pods).sum();
    }
    let wide = ConvexCost::new(batch, class, false, &rooms);

    let convex_costs = || per_host.iter().chain(&wide);
    let counts = |preference: &Preference, node| {
        !convex_costs().any(|convex| convex.covers(preference, node))
    };
    let penalty = |node| batch.penalty(class, node, |preference| counts(preference, node));
    let penalties: Vec<i64> = rooms.iter().map(|&(node, _)| penalty(node)).collect();
    let open = rooms.iter().zip(&penalties).filter(|((_, room), _)| *room > 0);
    let best = open.map(|(_, &penalty)| penalty).min().unwrap_or(0);

    let mut nodes = rooms.iter().zip(penalties);
    for (offer, asked) in offers.iter_mut().zip(asked) {
        let mut levels = BTreeMap::<i64, u64>::new();
        for (&(node, room), penalty) in nodes.by_ref().take(asked) {
            let penalty = match penalty.saturating_sub(best) {
                penalty if penalty > backoff::SHUNNING / 2 => cost::SHUNNED,
                penalty => penalty.min(cost::MOST_PENALTY),
            };
            for segment in host_segments(node, room).into_iter().filter(|segment| segment.pods > 0)
            {
                *levels.entry(penalty + segment.points).or_default() += segment.pods;
            }
        }
        for (points, pods) in levels {
            match offer.segments.get_mut(MOST_SEGMENTS - 1) {
                Some(last) => last.pods += pods,
                None => offer.segments.push(Segment { points, pods }),
            }
        }
    }
    Offers { offers, convex: wide }
}

/// From 0 to 1, how badly a class packs in a pool. Half is for leaving devices idle, and half for how contended the
/// nodes are, with the room left over breaking ties.
fn misfit(batch: &Batch<'_, '_>, class: usize, pool: &Pool) -> f64 {
    let (nodes, demand) = (batch.snapshot.nodes, batch.class(class));
    let idles_devices = score::idles_devices(nodes, demand, |at| pool.total[at] > 0.0);
    let leftover = match demand.strategy {
        Strategy::Pack => score::roominess(nodes, |at| pool.total[at] / pool.nodes.len() as f64),
        // The arcs from the pool to the sink do the spreading, at a cost that rises as the pool fills.
        Strategy::Spread => 0.0,
    };
    let contention = (f64::from(batch.snapshot.contention(pool.nodes[0], demand.strategy))
        + leftover)
        / f64::from(contention::LEVELS);
    (f64::from(idles_devices) + contention) / 2.0
}
