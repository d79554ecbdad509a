//! The linear bound: with pods divisible and like nodes pooled, no scheduler can place more.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use microlp::{ComparisonOp, OptimizationDirection, Problem};

use super::trace::{Machine, Task};

const PODS_PER_NODE: u64 = 110;

/// The most worth that can be placed, rounded down.
pub fn bound(machines: &[Machine], tasks: &[Task], worth: impl Fn(&Task) -> u64) -> Result<u64> {
    let pools = tally(machines);
    let mut problem = Problem::new(OptimizationDirection::Maximize);
    let mut uses = vec![[const { Vec::new() }; 4]; pools.len()];
    for (task, count) in tally(tasks) {
        let needs = [task.cpu_milli, task.memory_mib, task.num_gpu, 1];
        let mut split = Vec::new();
        for (machine, uses) in pools.keys().zip(&mut uses) {
            let offers = [machine.cpu_milli, machine.memory_mib, machine.gpu, PODS_PER_NODE];
            let accepts = task.gpu_spec.is_empty()
                || task.gpu_spec.split('|').any(|model| model == machine.model);
            if accepts && needs.iter().zip(offers).all(|(&need, offer)| need <= offer) {
                let pods = problem.add_var(worth(task) as f64, (0.0, count));
                split.push((pods, 1.0));
                for ((uses, need), offer) in uses.iter_mut().zip(needs).zip(offers) {
                    uses.extend((need > 0).then(|| (pods, need as f64 / offer as f64)));
                }
            }
        }
        problem.add_constraint(split, ComparisonOp::Le, count);
    }
    for (&nodes, uses) in pools.values().zip(uses) {
        for parts in uses {
            problem.add_constraint(parts, ComparisonOp::Le, nodes);
        }
    }
    let outcome = problem.solve()?;
    Ok((outcome.solution().context("the linear program was not solved")?.objective() + 1e-6) as u64)
}

fn tally<T: Ord>(items: &[T]) -> BTreeMap<&T, f64> {
    let mut counts = BTreeMap::new();
    for item in items {
        *counts.entry(item).or_default() += 1.0;
    }
    counts
}
