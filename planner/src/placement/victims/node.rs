//! The cheapest way to make room for one pod on one node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cache::Devices;
use model::NodeId;

use super::departures::{Cost, Departures};
use crate::index::running::RunningPod;
use crate::state::class::Candidate;
use crate::state::transaction::Transaction;

/// For how many shared or partitioned devices of one node the victims are sought separately.
const MOST_DEVICES: usize = 16;

/// The order in which pods are asked to leave: by priority or end, then pods that fail no Job and take no others along,
/// then the youngest.
type Order = (i64, (bool, bool), u64);

/// The pods of a node that may leave.
pub fn may_leave<'a>(
    departures: &impl Departures<'a>,
    transaction: &Transaction<'a>,
    node: NodeId,
) -> Vec<(Order, RunningPod<'a>)> {
    let pods =
        transaction.snapshot.running_on(node).inspect(|_| transaction.snapshot.budget.spend(20));
    let pods = pods.filter(|running| !transaction.is_gone(running.pod)).filter_map(|running| {
        let cost = departures.cost(running)?;
        let is_grave = cost.leaders > 0 || departures.takes_others(transaction, running.pod);
        Some((
            (
                cost.worst,
                (departures.fails_job(transaction, running.pod), is_grave),
                cost.seconds_lost,
            ),
            running,
        ))
    });
    pods.collect()
}

/// A lower bound on the cost to [`clear`] a node, from its resources alone and without a trial.
pub fn least_cost<'a>(
    departures: &impl Departures<'a>,
    transaction: &Transaction<'a>,
    candidate: Candidate<'a>,
    node: NodeId,
) -> Option<Cost> {
    let class = candidate.class;
    class.filter.penalty(node)?;
    let (mut pods, mut least) = (may_leave(departures, transaction, node), Cost::FREE);
    pods.sort_unstable_by_key(|(order, _)| *order);
    for ((name, _), &(column, need)) in class.shape.requests.iter().zip(&class.needs) {
        let (mut lack, mut pods) =
            (need.saturating_sub(transaction.free(node)(column)), pods.iter());
        while lack > 0 {
            let &((worst, ..), running) = pods.next()?;
            lack = lack.saturating_sub(running.pod.room().get(name));
            least.worst = least.worst.max(worst);
        }
    }
    Some(least)
}

/// The cheapest pods to remove from a node so that a candidate fits, with their cost. Leaves the transaction as it was.
pub fn clear<'a>(
    departures: &impl Departures<'a>,
    transaction: &mut Transaction<'a>,
    candidate: Candidate<'a>,
    node: NodeId,
) -> Option<(Cost, Vec<RunningPod<'a>>)> {
    let (class, state) = (candidate.class, transaction.snapshot.state(node));
    class.filter.penalty(node)?;
    if transaction.admits(candidate, node) {
        return Some((Cost::FREE, Vec::new()));
    }
    if class.shape.requests.iter().any(|(name, amount)| amount > state.allocatable(name)) {
        return None;
    }
    let (mut pods, mut lacks) = (may_leave(departures, transaction, node), Vec::new());
    for ((name, _), &(column, need)) in class.shape.requests.iter().zip(&class.needs) {
        let lack = need.saturating_sub(transaction.free(node)(column));
        let held = pods.iter().map(|(_, running)| u128::from(running.pod.room().get(name)));
        if lack > 0 && held.sum::<u128>() < lack.into() {
            return None;
        }
        lacks.extend((lack > 0).then_some((name, lack)));
    }

    pods.sort_by_key(|(order, _)| *order);
    let cheapest = in_order(departures, transaction, candidate, node, &pods);
    if cheapest.as_ref().is_some_and(|(cost, _)| cost.pods <= 1) {
        return cheapest;
    }
    // One large pod may do instead of several small ones.
    let before: Vec<_> = pods.iter().map(|(_, running)| &running.pod.uid).collect();
    pods.sort_by_cached_key(|&((worst, is_grave, _), running)| {
        let covered = lacks.iter().map(|&(name, lack)| {
            (running.pod.room().get(name).min(lack) as f64 / lack as f64 * 1e6) as u64
        });
        let ceiling = cheapest.as_ref().map_or(i64::MIN, |(cost, _)| cost.worst);
        (worst.max(ceiling), is_grave, Reverse(covered.sum::<u64>()))
    });
    let is_new = pods.iter().map(|(_, running)| &running.pod.uid).ne(before);
    let largest =
        is_new.then(|| in_order(departures, transaction, candidate, node, &pods)).flatten();
    let mut best = cheapest.into_iter().chain(largest).min_by_key(|(cost, _)| *cost);
    for pods in if class.devices.is_empty() { Vec::new() } else { by_device(transaction, &pods) } {
        let other = in_order(departures, transaction, candidate, node, &pods);
        best = best.into_iter().chain(other).min_by_key(|(cost, _)| *cost);
    }
    best
}

/// One order of `pods` for each shared or partitioned device, with that device's users first and the largest at the
/// front. Freeing a share or a partition helps only together with others of the same device.
fn by_device<'a>(
    transaction: &Transaction<'a>,
    pods: &[(Order, RunningPod<'a>)],
) -> Vec<Vec<(Order, RunningPod<'a>)>> {
    let Devices { inventory, claims, .. } = transaction.snapshot.cache.devices();
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for (at, (_, running)) in pods.iter().enumerate() {
        for one in running
            .pod
            .claim_keys()
            .filter_map(|key| claims.allocation(key))
            .flat_map(|all| all.held())
        {
            let Some(device) = inventory.device(&one.device) else { continue };
            let whole =
                device.counters.keys().next().or(one.share.as_ref().map(|_| &device.id.name));
            let size = device
                .kind
                .counts(one.share.as_ref())
                .charged
                .iter()
                .map(|(_, amount)| amount)
                .max();
            whole.into_iter().for_each(|name| {
                users.entry((&device.id.pool, name)).or_default().push((at, size))
            });
        }
    }
    let order = |users: Vec<(usize, Option<u64>)>| {
        let mut places = Vec::from_iter(0..pods.len());
        places
            .sort_by_key(|&at| Reverse(users.iter().find(|user| user.0 == at).map(|user| user.1)));
        places.into_iter().map(|at| pods[at]).collect()
    };
    users.into_values().take(MOST_DEVICES).map(order).collect()
}

/// Removes pods until the candidate fits, then spares those that it can, the dearest first.
fn in_order<'a>(
    departures: &impl Departures<'a>,
    transaction: &mut Transaction<'a>,
    candidate: Candidate<'a>,
    node: NodeId,
    pods: &[(Order, RunningPod<'a>)],
) -> Option<(Cost, Vec<RunningPod<'a>>)> {
    let (class, checkpoint) = (candidate.class, transaction.checkpoint());
    let needs = || class.shape.requests.iter().map(|(name, _)| name).zip(&class.needs);
    let mut removals = Vec::new();
    let fits = pods.iter().any(|&(_, running)| {
        let mut lacking = needs()
            .filter(|(_, (column, need))| transaction.free(node)(*column) < *need)
            .peekable();
        let is_of_use = lacking.peek().is_none()
            || !class.is_plain()
            || lacking.any(|(name, _)| running.pod.room().get(name) > 0);
        if is_of_use && departures.see_off(transaction, running) {
            removals.push(running);
        }
        is_of_use && transaction.admits(candidate, node)
    });
    for index in (0..removals.len().saturating_sub(1)).rev().filter(|_| fits) {
        let requests = removals[index].pod.room();
        if needs().any(|(name, &(column, need))| {
            transaction.free(node)(column) - need < requests.get(name)
        }) {
            continue;
        }
        let mut fewer = removals.clone();
        fewer.remove(index);
        transaction.rollback(checkpoint);
        if fewer.iter().all(|&running| departures.see_off(transaction, running))
            && transaction.admits(candidate, node)
        {
            removals = fewer;
        } else {
            transaction.rollback(checkpoint);
            removals.iter().for_each(|&running| _ = departures.see_off(transaction, running));
        }
    }
    let cost = departures.cost_since(transaction, checkpoint);
    transaction.rollback(checkpoint);
    fits.then_some((cost, removals))
}
