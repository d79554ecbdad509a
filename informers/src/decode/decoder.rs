//! Finishes decoded objects: marks which pods are weir's, and lets equal pods share one shape.

use model::{Change, NodeRules, Shape, Text};
use std::collections::HashSet;
use std::sync::Arc;

/// The part of decoding that depends on more than the object: which pods are weir's, and which
/// shapes have been seen already.
#[derive(Clone, Debug)]
pub struct Decoder {
    scheduler_names: Vec<Text>,
    shapes: HashSet<Arc<Shape>>,
    /// Shapes that no pod uses are dropped once there are this many in all.
    sweep_at: usize,
}

impl Decoder {
    pub fn new(scheduler_names: &[Text]) -> Self {
        Self { scheduler_names: scheduler_names.to_vec(), shapes: HashSet::new(), sweep_at: 0 }
    }

    fn share(&mut self, shape: &Arc<Shape>) -> Arc<Shape> {
        if let Some(shared) = self.shapes.get(shape) {
            return shared.clone();
        }
        if self.shapes.len() >= self.sweep_at {
            self.shapes.retain(|shape| Arc::strong_count(shape) > 1);
            self.sweep_at = 2 * self.shapes.len() + 64;
        }
        self.shapes.insert(shape.clone());
        shape.clone()
    }

    pub(crate) fn finish(&mut self, mut change: Change) -> Change {
        attribute(&mut change, &self.scheduler_names);
        self.share_shape(change)
    }

    pub(crate) fn share_shape(&mut self, mut change: Change) -> Change {
        if let Change::Pod(pod) | Change::PodSucceeded(pod) = &mut change {
            pod.shape = self.share(&pod.shape);
        }
        change
    }
}

/// Clears the scheduler name of a pod or a suspended Job that is not weir's. Such a pod also loses its node rules and
/// spreads: weir never places it, and they would give each pod of a DaemonSet a shape of its own.
pub fn attribute(change: &mut Change, scheduler_names: &[Text]) {
    if let Change::Group(_, Some(group)) = change {
        group.suspended_for.take_if(|name| !scheduler_names.contains(name));
    }
    let (Change::Pod(pod) | Change::PodSucceeded(pod)) = change else { return };
    if pod.scheduler.take_if(|name| !scheduler_names.contains(name)).is_some() {
        let NodeRules { is_best_effort, is_critical, .. } = pod.shape.node_rules;
        let node_rules = NodeRules { is_best_effort, is_critical, ..NodeRules::default() };
        if pod.shape.node_rules != node_rules || !pod.shape.spreads.is_empty() {
            let shape = Arc::make_mut(&mut pod.shape);
            (shape.node_rules, shape.spreads) = (node_rules, Vec::new());
        }
    }
}
