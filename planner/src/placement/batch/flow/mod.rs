//! The flow: how many pods of each class go to each pool.
//!
//! ```text
//! class ---> [domain] ---> pool ---> sink
//!   \______________ waits ___________/
//! ```
//!
//! A class flows in units of its scarcest resource, and a pool has a vertex for each such unit.
//! The flow cannot see the other resources, so they enter as prices: each pool's price for a resource
//! rises while the flow overuses it, and the network is solved again. The later flows are averaged,
//! which turns their swings between pools into a split that nearly respects every resource.

mod convex;
mod network;
mod offers;
mod prices;
mod unit;
mod waits;

use model::Work;
use network::Route;
pub use network::{Flow, Vertex};
use prices::Prices;

use crate::placement::batch::demand::Batch;

use crate::placement::batch::pools::Pool;

/// Costs are in points, the unit of preferences. Each tier outweighs a long path of those below.
mod cost {
    /// The whole range of how well a pod packs.
    pub const PACKING: f64 = 1.0;
    /// Preferences saturate here.
    pub const MOST_PENALTY: i64 = 1 << 16;
    /// Taking a spread's slack while one of its domains is short.
    pub const SKEW: i64 = 1 << 17;
    /// Going back to a node that has just rejected the job.
    pub const SHUNNED: i64 = 1 << 18;
    /// Leaving the oldest pod waiting rather than the youngest.
    pub const AGE: f64 = (1 << 25) as f64;
    /// Leaving an average pod waiting.
    pub const WAIT: f64 = (1 << 30) as f64;
}

const MOST_SOLVES: usize = 40;
/// Large networks get fewer solves: this many arcs, summed over the solves.
const ARC_BUDGET: usize = 1_000_000;

/// How hard prices push pods off a pool that they overuse.
#[derive(Clone, Copy, PartialEq)]
pub enum Pricing {
    /// Prices are at the scale of preferences, so the pods with the weakest preferences give way.
    Gentle,
    /// Prices are at the scale of waiting costs, so they also decide which pods are placed.
    Firm,
}

pub struct Share {
    pub class: usize,
    pub pool: usize,
    pub pods: u64,
}

/// Shares the unplaced pods of some classes out among the pools. Shares of a class are adjacent.
pub fn shares(
    batch: &Batch<'_, '_>,
    classes: &[usize],
    pools: &[Pool],
    pricing: Pricing,
    work: &mut Work,
) -> Vec<Share> {
    let Some(mut flow) = Flow::new(batch, classes, pools) else { return Vec::new() };
    let arcs = flow.network().arcs().len();
    work.arcs = work.arcs.max(arcs);
    let mut prices = Prices::new(batch, classes, pools, pricing);
    let solves = (ARC_BUDGET / arcs).clamp(6, MOST_SOLVES);
    let mut average = vec![0.0; flow.routes.len()];
    let mut total_weight = 0.0;
    for solve in 0..solves {
        work.solves += 1;
        let Some(pods) = flow.solve(&batch.snapshot.budget, |route| prices.of(batch, route)) else {
            return Vec::new();
        };
        let overused = prices.adjust(batch, &flow.routes, &pods, solve);
        // Out of budget before any flow has counted, the latest is the best that there is.
        if (solve == 0 && !overused)
            || (total_weight == 0.0 && !batch.snapshot.budget.allows_flow())
        {
            average = pods;
            break;
        }
        // Early flows answer to prices that are far from right.
        let weight = solve.saturating_sub(solves / 4) as f64;
        total_weight += weight;
        for (average, pods) in average.iter_mut().zip(pods) {
            *average += (pods - *average) * weight / f64::max(total_weight, 1.0);
        }
        if !batch.snapshot.budget.allows_flow() {
            break;
        }
    }
    round_off(batch, &flow.routes, &average, pools.len())
}

/// Rounds the flow's fractional pods to whole ones. What a pool gains by rounding one class, it gives up in the next.
fn round_off(batch: &Batch<'_, '_>, routes: &[Route], pods: &[f64], pools: usize) -> Vec<Share> {
    let mut by_class =
        std::collections::BTreeMap::<usize, crate::collections::IndexMap<usize, f64>>::new();
    for (route, &pods) in routes.iter().zip(pods).filter(|&(_, &pods)| pods > 0.0) {
        *by_class.entry(route.class).or_default().entry(route.pool).or_default() += pods;
    }
    let mut owed = vec![0.0; pools];
    let mut shares = Vec::new();
    for (class, split) in by_class {
        let worth = batch.worths[class] as f64;
        let whole: f64 = split.values().map(|pods| pods.floor()).sum();
        let spare = (split.values().sum::<f64>().round() - whole) as usize;
        let mut order: Vec<_> = split.into_iter().collect();
        let claim = |&(pool, pods): &(usize, f64)| {
            if pods.fract() > 0.0 { pods.fract() + owed[pool] / worth } else { f64::MIN }
        };
        order.sort_by(|a, b| claim(b).total_cmp(&claim(a)));
        for (place, (pool, pods)) in order.into_iter().enumerate() {
            let rounded = pods.floor() + f64::from(place < spare);
            owed[pool] += (pods - rounded) * worth;
            if rounded > 0.0 {
                shares.push(Share { class, pool, pods: rounded as u64 });
            }
        }
    }
    shares
}
