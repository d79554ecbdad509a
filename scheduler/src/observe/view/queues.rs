//! How the queues stand.

use std::fmt;

use model::{Amount, QueueStatus, Quota, Resources, Strategy, Text};
use serde::Serialize;

use super::View;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueRow {
    pub path: Text,
    pub weight: f64,
    pub share: f64,
    pub fair_share: f64,
    pub used: Resources,
    pub waiting: Resources,
    pub quotas: Vec<QuotaRow>,
    pub paused: bool,
    pub strategy: Strategy,
    pub reclaimable: bool,
}

#[derive(Serialize)]
pub struct QuotaRow {
    pub resource: Text,
    pub model: Option<String>,
    pub used: u64,
    pub guarantee: u64,
    pub cap: Option<u64>,
}

impl View {
    /// The queues in tree order, each before those below it.
    pub fn queue_tree(&self) -> Vec<&QueueRow> {
        let mut queues = Vec::from_iter(&self.queues);
        queues.sort_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
        queues
    }
}

/// Whether a queue is another one or below it, by their paths.
pub fn is_within(path: &str, above: &str) -> bool {
    path.strip_prefix(above).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl QueueRow {
    pub fn new(queue: &QueueStatus) -> Self {
        Self {
            path: queue.path.clone(),
            weight: queue.weight,
            share: queue.share,
            fair_share: queue.fair_share,
            used: queue.used.clone(),
            waiting: queue.waiting.clone(),
            quotas: queue.quotas.iter().map(|(quota, used)| QuotaRow::new(quota, *used)).collect(),
            paused: queue.is_paused,
            strategy: queue.strategy,
            reclaimable: queue.is_reclaimable,
        }
    }

    /// The queue's depth in the tree, and its own name.
    pub fn place(&self) -> (usize, &str) {
        (self.path.matches('/').count(), self.path.rsplit('/').next().unwrap_or_default())
    }
}

impl QuotaRow {
    fn new(quota: &Quota, used: u64) -> Self {
        let model = quota.nodes.as_ref().map(|(key, value)| format!("{key}={value}"));
        Self {
            resource: quota.resource.clone(),
            model,
            used,
            guarantee: quota.guarantee,
            cap: quota.cap,
        }
    }
}

impl fmt::Display for QuotaRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amount = |amount| Amount(&self.resource, amount);
        write!(f, "{}", self.resource)?;
        self.model.iter().try_for_each(|model| write!(f, " on {model}"))?;
        write!(f, ": {} used, {} guaranteed", amount(self.used), amount(self.guarantee))?;
        self.cap.iter().try_for_each(|&cap| write!(f, ", capped at {}", amount(cap)))
    }
}
