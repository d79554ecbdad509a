//! What a pod costs of the room that is scarce.
//!
//! Where queues compete, a share holds more pods if it is spent on those that take least of what runs
//! out. The prices are the duals of the relaxation in which all free room is one sum.

use crate::index::room::Need;

const ITERATIONS: u32 = 32;
/// How strongly a price reacts to overuse or underuse in the first iteration.
const STEP: f64 = 8.0;

/// The cost of one pod of each kind. A kind is given as its needs and its number of pods, and `room` by column.
pub fn costs(kinds: &[(&[Need], u64)], room: &[u128]) -> Vec<f64> {
    let part = |needs: &[Need], column: usize| {
        let amount = needs.iter().find(|need| need.0 == column).map_or(0, |need| need.1);
        amount as f64 / room[column].max(1) as f64
    };
    let demand =
        |column| kinds.iter().map(|&(needs, pods)| part(needs, column) * pods as f64).sum::<f64>();
    let scarce = Vec::from_iter((0..room.len()).filter(|&column| demand(column) > 1.0));
    let parts = Vec::from_iter(
        kinds
            .iter()
            .map(|(needs, _)| Vec::from_iter(scarce.iter().map(|&column| part(needs, column)))),
    );
    let costs =
        |prices: &[f64]| {
            Vec::from_iter(parts.iter().map(|parts| {
                parts.iter().zip(prices).map(|(part, price)| part * price).sum::<f64>()
            }))
        };

    let (mut prices, mut order) = (vec![1.0; scarce.len()], Vec::from_iter(0..kinds.len()));
    for iteration in (1..=ITERATIONS).take_while(|_| scarce.len() > 1) {
        let costs = costs(&prices);
        order.sort_by(|&a, &b| costs[a].total_cmp(&costs[b]));
        // The cheapest pods are taken until they cost as much as all the room.
        let (mut means, mut used) = (prices.iter().sum::<f64>(), vec![0.0; scarce.len()]);
        for &kind in order.iter().filter(|&&kind| costs[kind] > 0.0) {
            let pods = (kinds[kind].1 as f64).min(means / costs[kind]).max(0.0);
            means -= pods * costs[kind];
            used.iter_mut().zip(&parts[kind]).for_each(|(used, part)| *used += pods * part);
        }
        let step = STEP / f64::from(iteration).sqrt();
        for (price, used) in prices.iter_mut().zip(used) {
            *price *= (1.0 + step * (used - 1.0)).clamp(0.5, 2.0);
        }
    }
    costs(&prices)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_runs_out_has_a_price() {
        let kinds: [(&[Need], u64); 2] = [(&[(0, 1), (1, 9)], 10), (&[(0, 2), (1, 1)], 10)];
        assert_eq!(costs(&kinds, &[10, 100]), [0.1, 0.2]);
        assert_eq!(costs(&kinds, &[30, 100]), [0.0, 0.0]);
    }

    #[test]
    fn a_resource_that_the_cheapest_pods_do_not_use_up_loses_its_price() {
        // Both resources are oversubscribed, but the ten smallest pods in the first leave half of the second.
        let kinds: [(&[Need], u64); 3] =
            [(&[(0, 1), (1, 5)], 10), (&[(0, 2)], 10), (&[(0, 9), (1, 9)], 50)];
        let costs = costs(&kinds, &[10, 100]);
        assert!((costs[1] / costs[0] - 2.0).abs() < 0.01, "{costs:?}");
    }
}
