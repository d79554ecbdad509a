//! How much of a node's devices future pods could still use.
//!
//! What they will request is unknown, so the commonest of the placed pods stand in for them. A pod goes where it makes
//! the least device capacity unusable. The measure follows Weng et al., "Beware of Fragmentation" (USENIX ATC 2023).

use model::{DeviceClass, NodeId, Strategy};

use crate::rules::node::affinity;
use crate::state::class::Class;
use crate::state::mix::{Mix, Sample};
use crate::state::snapshot::Snapshot;
use crate::state::transaction::Transaction;
use crate::timeline::ALWAYS;

const WHOLE: u64 = DeviceClass::WHOLE;

impl Mix<'_> {
    /// In thousandths of a device: how much less the mix could use of a node with one more pod of a class.
    pub fn loss(&self, transaction: &Transaction<'_>, class: &Class<'_>, id: NodeId) -> f64 {
        let (Some(node), Some(stock)) =
            (transaction.snapshot.node(id), transaction.stock(id, &ALWAYS, &[]))
        else {
            return 0.0;
        };
        let own =
            stock.items.iter().filter(|item| item.device.kind.whole.get(&self.resource) == WHOLE);
        let mut parts = Vec::from_iter(own.map(|item| item.free_part()));
        parts.sort_unstable();
        let samples =
            self.by_rules.iter().filter(|(rules, _)| affinity::check(rules, node).is_none());
        let (samples, mut free) =
            (Vec::from_iter(samples.flat_map(|(_, all)| all)), transaction.row(id).to_vec());
        let before = self.usable(&samples, &parts, &free);

        class
            .needs
            .iter()
            .for_each(|&(column, amount)| free[column] = free[column].saturating_sub(amount));
        let wanted = class.shape.requests.get(&self.resource);
        let each = wanted.min(WHOLE);
        parts
            .iter_mut()
            .filter(|part| **part >= each)
            .take(wanted.div_ceil(WHOLE) as usize)
            .for_each(|part| *part -= each);
        (before - self.usable(&samples, &parts, &free)).max(0.0)
    }

    /// How much of a node's free devices the mix could use. It is the mean of two measures: what is free on the devices
    /// where one more pod fits, and as much of that as the node's other resources would last for.
    fn usable(&self, samples: &[&Sample], parts: &[u64], free: &[u64]) -> f64 {
        let lasts = self
            .ratios
            .iter()
            .map(|&(column, ratio)| free[column] as f64 / ratio)
            .fold(f64::MAX, f64::min);
        let fitting = samples
            .iter()
            .filter(|one| one.others.iter().all(|&(column, amount)| amount <= free[column]));
        let usable = fitting.map(|&&Sample { pods, devices, .. }| {
            let open: u64 = parts.iter().filter(|&&part| part >= devices.min(WHOLE)).sum();
            if open >= devices {
                pods * (open as f64).midpoint((open as f64).min(lasts))
            } else {
                0.0
            }
        });
        usable.sum::<f64>() / self.pods
    }
}

/// How far a pod would starve a node's free devices of the other resources that they need to be of use. It is the
/// amount, in thousandths, by which the devices would be left less than half of their proportional part.
pub fn starvation(snapshot: &Snapshot<'_>, class: &Class<'_>, node: NodeId, free: &[u64]) -> u64 {
    let (resources, state) = (&snapshot.nodes.resources, snapshot.state(node));
    let part = |at: usize, amount: u64| {
        amount as f64 / state.allocatable(&resources[at].name).max(1) as f64
    };
    let idled = (0..free.len()).filter(|&at| resources[at].is_device && class.need(at) == 0);
    let idled = idled.map(|at| part(at, free[at])).fold(0.0, f64::max);
    let others = class.needs.iter().filter(|&&(at, _)| !resources[at].is_device);
    let left =
        others.map(|&(at, need)| part(at, free[at].saturating_sub(need))).fold(1.0, f64::min);
    if class.strategy == Strategy::Pack { ((0.5 - left / idled) * 1000.0) as u64 } else { 0 }
}
