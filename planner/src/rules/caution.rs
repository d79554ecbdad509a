//! What weir has learned from kubelets: nodes that it avoids, and advice for single jobs.

use model::{Advice, Cause, Gap, Host, Shape, Text};

/// More than all preferences together.
pub const SHUNNING: i64 = 1 << 56;
/// For a node without the room that the job's evicted pod really used.
const TIGHTNESS: i64 = 4000;

/// The first bar that concerns a pod and does not let it through.
pub fn check(shape: &Shape, host: &Host, admits: impl Fn(&Gap) -> bool) -> Option<Cause> {
    let mut bars = host.caution.bars.iter();
    bars.find(|bar| bar.concern.covers(shape) && !admits(&bar.gap))
        .map(|bar| Cause::Avoided(bar.cause.clone()))
}

pub fn shunning(advice: Option<&Advice>, node: &Text) -> i64 {
    if advice.is_some_and(|advice| advice.shunned.contains(node)) { SHUNNING } else { 0 }
}

pub fn tightness(advice: Option<&Advice>, free: impl Fn(&str) -> u64) -> i64 {
    let mut real_use = advice.into_iter().flat_map(|advice| advice.real_use.iter());
    if real_use.any(|(resource, used)| used > free(resource)) { TIGHTNESS } else { 0 }
}
