//! What each pool offers a class: how many pods, at what cost.

use std::collections::BTreeMap;

use model::Strategy;

use super::cost;
use super::ladder::{Ladder, Step};
use crate::ledger::Ledger;
use crate::round::contention;
use crate::round::counters::Leaning;
use crate::rules::caution;
use crate::score;
use crate::sketch::pools::Pool;

/// A pool's nodes may differ in how much a class likes them. The worst levels are merged.
const MOST_STEPS: usize = 8;

pub struct Offer {
    pub pool: usize,
    /// From 0 to 1: how badly the class packs there.
    pub misfit: f64,
    pub steps: Vec<Step>,
}

impl Offer {
    pub fn pods(&self) -> u64 {
        self.steps.iter().map(|step| step.pods).sum()
    }
}

pub struct Offers<'a> {
    pub offers: Vec<Offer>,
    /// A rule over domains of several nodes, which gets a layer of vertices.
    pub ladder: Option<Ladder<'a>>,
}

/// The offers to a class, from about `most` pools.
pub fn offers<'a>(ledger: &'a Ledger<'_>, class: usize, pools: &[Pool], most: usize) -> Offers<'a> {
    let open = (0..pools.len()).filter(|&pool| pools[pool].may_take(ledger, class));
    let open =
        open.map(|pool| Offer { pool, misfit: misfit(ledger, class, &pools[pool]), steps: vec![] });
    let mut offers = if ledger.class(class).is_plain() {
        plain(ledger, class, pools, open.collect(), most)
    } else {
        coupled(ledger, class, pools, open.collect())
    };
    offers.offers.retain(|offer| offer.pods() > 0);
    offers
}

fn plain<'a>(
    ledger: &Ledger<'_>,
    class: usize,
    pools: &[Pool],
    mut open: Vec<Offer>,
    most: usize,
) -> Offers<'a> {
    let points = |offer: &Offer| ledger.penalty(class, pools[offer.pool].nodes[0], |_| true);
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
        if offers.len() >= most && offered >= 2 * ledger.left(class) {
            break;
        }
        let kinds = pools[offer.pool].kinds.iter();
        let pods = kinds.map(|&(node, count)| count * ledger.room(class, node)).sum();
        if pods > 0 {
            offered += pods;
            offer.steps.push(Step { points: points(&offer), pods });
            offers.push(offer);
        }
    }
    Offers { offers, ladder: None }
}

/// Rules per host do not split pools, so here each node is asked on its own.
fn coupled<'a>(
    ledger: &'a Ledger<'_>,
    class: usize,
    pools: &[Pool],
    mut offers: Vec<Offer>,
) -> Offers<'a> {
    let skews = &ledger.class(class).couplings.skews;
    // A skew that the class cannot even out by itself is as good as a bar.
    let room = |node| {
        let is_stuck = skews.iter().any(|skew| !skew.own_kind && ledger.breaks(skew, node));
        if is_stuck { 0 } else { ledger.room(class, node) }
    };
    // Unless it likes some of a pool's nodes better than others, it need not hear of more than it can use.
    let is_choosy = ledger.class(class).has_tastes()
        || skews.iter().any(|skew| ledger.counter(skew.counter).topology.per_host);
    let (mut rooms, mut asked) = (Vec::new(), Vec::new());
    for offer in &offers {
        let (first, mut offered) = (rooms.len(), 0);
        for &node in &pools[offer.pool].nodes {
            rooms.push((node, room(node)));
            offered += rooms[rooms.len() - 1].1;
            if !is_choosy && offered >= ledger.left(class) {
                break;
            }
        }
        asked.push(rooms.len() - first);
    }

    let per_host = Ladder::new(ledger, class, true, &rooms);
    let host_steps = |node, room| -> Vec<Step> {
        match &per_host {
            Some(ladder) => ladder.steps(node, room).collect(),
            None => vec![Step { points: 0, pods: room }],
        }
    };
    for (node, room) in rooms.iter_mut().filter(|_| per_host.is_some()) {
        *room = host_steps(*node, *room).iter().map(|step| step.pods).sum();
    }
    let wide = Ladder::new(ledger, class, false, &rooms);

    let ladders = || per_host.iter().chain(&wide);
    let counts = |leaning: &Leaning, node| !ladders().any(|ladder| ladder.covers(leaning, node));
    let penalty = |node| ledger.penalty(class, node, |leaning| counts(leaning, node));
    let penalties: Vec<i64> = rooms.iter().map(|&(node, _)| penalty(node)).collect();
    let open = rooms.iter().zip(&penalties).filter(|((_, room), _)| *room > 0);
    let best = open.map(|(_, &penalty)| penalty).min().unwrap_or(0);

    let mut nodes = rooms.iter().zip(penalties);
    for (offer, asked) in offers.iter_mut().zip(asked) {
        let mut levels = BTreeMap::<i64, u64>::new();
        for (&(node, room), penalty) in nodes.by_ref().take(asked) {
            let penalty = match penalty.saturating_sub(best) {
                penalty if penalty > caution::SHUNNING / 2 => cost::SHUNNED,
                penalty => penalty.min(cost::MOST_PENALTY),
            };
            for step in host_steps(node, room).into_iter().filter(|step| step.pods > 0) {
                *levels.entry(penalty + step.points).or_default() += step.pods;
            }
        }
        for (points, pods) in levels {
            match offer.steps.get_mut(MOST_STEPS - 1) {
                Some(last) => last.pods += pods,
                None => offer.steps.push(Step { points, pods }),
            }
        }
    }
    Offers { offers, ladder: wide }
}

/// Half for taking a node whose devices the pod leaves idle, half for how contended it is
/// and then for the room left over.
fn misfit(ledger: &Ledger<'_>, class: usize, pool: &Pool) -> f64 {
    let (round, demand) = (ledger.round, ledger.class(class));
    let mut resources = round.resources.iter().zip(&pool.total).enumerate();
    let idles_devices = resources
        .any(|(at, (resource, &total))| resource.is_device && total > 0.0 && demand.need(at) == 0);
    let leftover = match round.policy.strategy {
        Strategy::Pack => score::roominess(round, |at| pool.total[at] / pool.nodes.len() as f64),
        // The arcs out of the pool see to this, at a cost that rises as it fills.
        Strategy::Spread => 0.0,
    };
    let contention =
        (f64::from(round.contention[pool.nodes[0]]) + leftover) / f64::from(contention::LEVELS);
    (f64::from(idles_devices) + contention) / 2.0
}
