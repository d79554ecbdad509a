//! Each pool's price for each resource, which rises while the flow overuses it.

use super::network::Route;
use super::{Pricing, cost};
use crate::placement::batch::demand::Batch;

use crate::placement::batch::pools::Pool;

pub struct Prices<'a> {
    pools: &'a [Pool],
    /// By pool and resource, in points for a typical request.
    prices: Vec<Vec<f64>>,
    /// By resource, the mean request of the pods that want it.
    typical: Vec<f64>,
    first_step: f64,
}

impl<'a> Prices<'a> {
    pub fn new(
        batch: &Batch<'_, '_>,
        classes: &[usize],
        pools: &'a [Pool],
        pricing: Pricing,
    ) -> Self {
        let width = batch.width();
        let mut sums = vec![(0.0, 0.0); width];
        for &class in classes {
            if pools.iter().any(|pool| pool.may_take(batch, class)) {
                for &(resource, amount) in &batch.class(class).needs {
                    sums[resource].0 += batch.left(class) as f64 * amount as f64;
                    sums[resource].1 += batch.left(class) as f64;
                }
            }
        }
        Self {
            pools,
            prices: vec![vec![0.0; width]; pools.len()],
            typical: sums.iter().map(|(amount, pods)| amount / f64::max(*pods, 1.0)).collect(),
            first_step: match pricing {
                Pricing::Gentle => 300.0,
                Pricing::Firm => cost::WAIT * 0.3,
            },
        }
    }

    pub fn of(&self, batch: &Batch<'_, '_>, route: &Route) -> f64 {
        let prices = &self.prices[route.pool];
        let needs = batch.class(route.class).needs.iter();
        needs.map(|&(at, amount)| prices[at] * amount as f64 / self.typical[at]).sum()
    }

    /// Takes a subgradient step, and returns whether the flow overused anything.
    pub fn adjust(
        &mut self,
        batch: &Batch<'_, '_>,
        routes: &[Route],
        pods: &[f64],
        solve: usize,
    ) -> bool {
        let mut used = vec![vec![0.0; self.typical.len()]; self.pools.len()];
        for (route, pods) in routes.iter().zip(pods).filter(|&(_, &pods)| pods > 0.0) {
            for &(resource, amount) in &batch.class(route.class).needs {
                used[route.pool][resource] += pods * amount as f64;
            }
        }
        let step = self.first_step / (1.0 + solve as f64).sqrt();
        let mut overused = false;
        for ((pool, used), prices) in self.pools.iter().zip(used).zip(&mut self.prices) {
            for ((total, used), price) in pool.total.iter().zip(used).zip(prices) {
                let excess = (used - total) / total.max(1.0);
                overused |= excess > 1e-9;
                *price = (*price + step * excess.min(2.0)).max(0.0);
            }
        }
        overused
    }
}
