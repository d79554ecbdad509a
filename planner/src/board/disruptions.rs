//! The PodDisruptionBudgets, and how many more evictions each allows.

use std::cell::OnceCell;

use model::{Cluster, DisruptionBudget, Pod, SelectorIndex};

/// A pod that is still there so long after its grace period may never go.
pub const STUCK_AFTER: i64 = 300;

/// Budgets are known by number.
pub struct Disruptions<'a> {
    cluster: &'a Cluster,
    now: i64,
    budgets: Vec<&'a DisruptionBudget>,
    index: SelectorIndex,
    allowed: OnceCell<Vec<u32>>,
}

impl<'a> Disruptions<'a> {
    pub fn new(cluster: &'a Cluster, now: i64) -> Self {
        let budgets: Vec<_> = cluster.budgets().into_iter().flatten().collect();
        let mut index = SelectorIndex::default();
        for (id, budget) in budgets.iter().enumerate() {
            index.insert(budget.pods.as_ref(), id);
        }
        Self { cluster, now, budgets, index, allowed: OnceCell::new() }
    }

    pub fn covering(&self, pod: &Pod) -> impl Iterator<Item = usize> {
        self.index.candidates(&pod.labels).filter(|&id| self.budgets[id].covers(pod))
    }

    pub fn allowed(&self, budget: usize) -> u32 {
        self.allowed.get_or_init(|| self.count())[budget]
    }

    /// A budget's status lags behind, so the pods that it has lost since are counted here.
    fn count(&self) -> Vec<u32> {
        let (mut healthy, mut leaving) = (vec![0; self.budgets.len()], vec![0; self.budgets.len()]);
        for pod in self.cluster.nodes().flat_map(|(_, host)| host.residents()) {
            // The status has long taken such a pod into account.
            let is_stuck =
                pod.gone_by.is_some_and(|time| time.saturating_add(STUCK_AFTER) <= self.now);
            for id in self.covering(pod) {
                leaving[id] += u32::from(pod.is_leaving() && !is_stuck);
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
