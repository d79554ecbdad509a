//! The PodDisruptionBudgets, and how many more evictions each allows.

use std::cell::OnceCell;

use model::{DisruptionBudget, Pod, SelectorIndex};

use super::snapshot::Snapshot;

/// Whether a pod is leaving, and is not stuck.
pub fn is_leaving_soon(pod: &Pod, now: i64) -> bool {
    pod.is_leaving() && !pod.is_stuck(now)
}

/// The PodDisruptionBudgets of a round. A budget is known by its index in `budgets`.
pub struct Disruptions<'a> {
    snapshot: &'a Snapshot<'a>,
    budgets: Vec<&'a DisruptionBudget>,
    index: SelectorIndex<usize>,
    allowed: OnceCell<Vec<u32>>,
}

impl<'a> Disruptions<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>) -> Self {
        let budgets: Vec<_> = snapshot.cache.budgets().into_iter().flatten().collect();
        let mut index = SelectorIndex::default();
        for (id, budget) in budgets.iter().enumerate() {
            index.insert(budget.pods.as_ref(), id);
        }
        Self { snapshot, budgets, index, allowed: OnceCell::new() }
    }

    pub fn covering(&self, pod: &Pod) -> impl Iterator<Item = usize> {
        self.index.candidates(&pod.labels).filter(|&id| self.budgets[id].covers(pod))
    }

    /// The budgets that the eviction of a pod counts against.
    pub fn guarding(&self, pod: &Pod) -> impl Iterator<Item = usize> {
        self.covering(pod).filter(|&id| pod.is_ready || !self.budgets[id].exempts_unready)
    }

    pub fn get(&self, budget: usize) -> &'a DisruptionBudget {
        self.budgets[budget]
    }

    pub fn allowed(&self, budget: usize) -> u32 {
        self.allowed.get_or_init(|| self.count())[budget]
    }

    /// How many evictions each budget allows. Its status lags behind, so the pods that it has lost since are
    /// subtracted.
    fn count(&self) -> Vec<u32> {
        let Snapshot { cache, now, budget, .. } = self.snapshot;
        let (mut healthy, mut leaving) = (vec![0; self.budgets.len()], vec![0; self.budgets.len()]);
        budget.spend(8 * cache.pod_count());
        for pod in cache.nodes().flat_map(|(_, state)| state.pods()) {
            for id in self.covering(pod) {
                // The status has long taken a stuck pod into account.
                leaving[id] += u32::from(is_leaving_soon(pod, *now));
                healthy[id] += u32::from(pod.is_ready && !pod.is_leaving());
            }
        }
        let allowed = self.budgets.iter().enumerate().map(|(id, budget)| {
            let lost = budget.healthy.saturating_sub(healthy[id]).max(leaving[id]);
            budget.allowed.saturating_sub(lost)
        });
        allowed.collect()
    }
}
