//! What weir has learned from kubelets: nodes that it avoids, and advice for single jobs.

use cache::NodeState;
use model::{Advice, Cause, Probe, Shape, Text};

/// The penalty of a node that has just rejected the job. It outweighs all preferences together.
pub const SHUNNING: i64 = 1 << 56;
/// The penalty of a node without the room that the job's evicted pod really used.
const TIGHTNESS: i64 = 4000;

/// The first exclusion that concerns a pod and does not let it through as its probe.
pub fn check(shape: &Shape, state: &NodeState, admits: impl Fn(&Probe) -> bool) -> Option<Cause> {
    let mut exclusions = state.backoff.exclusions.iter();
    let barring = exclusions.find(|one| one.concern.covers(shape) && !admits(&one.probe))?;
    Some(Cause::Avoided(barring.cause.clone()))
}

pub fn shunning(advice: Option<&Advice>, node: &Text) -> i64 {
    if advice.is_some_and(|advice| advice.shunned.contains(node)) { SHUNNING } else { 0 }
}

pub fn tightness(advice: Option<&Advice>, free: impl Fn(&str) -> u64) -> i64 {
    let mut real_use = advice.into_iter().flat_map(|advice| advice.real_use.iter());
    if real_use.any(|(resource, used)| used > free(resource)) { TIGHTNESS } else { 0 }
}
