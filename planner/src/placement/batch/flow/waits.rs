//! What it costs to leave pods waiting, which decides who is placed when not all can be.

use super::cost;
use super::offers::Offers;
use crate::placement::batch::demand::Batch;

use crate::placement::batch::demand::POD_WORTH;

/// Into how many runs of age a class's waiting is split, when it competes with other classes.
const AGE_STEPS: u64 = 8;

/// A class with the pods that it sends: no more than it has offers for.
pub struct Source<'a> {
    pub class: usize,
    pub pods: u64,
    pub offers: Offers<'a>,
}

/// What it costs to leave each of some pods waiting.
#[derive(Clone)]
pub struct Wait {
    pub pods: u64,
    pub points: f64,
}

/// The waiting costs of each source. Waiting costs more for a higher priority, then for more worth, then for more age.
pub fn waits(batch: &Batch<'_, '_>, sources: &[Source<'_>]) -> Vec<Vec<Wait>> {
    let steps = if sources.len() > 1 { AGE_STEPS } else { 1 };
    let mut runs = Vec::new();
    for (index, source) in sources.iter().enumerate() {
        let unplaced =
            batch.demands[source.class].pods.iter().skip(batch.placed(source.class) as usize);
        let length = source.pods.div_ceil(steps);
        let starts = (0..source.pods).step_by(length as usize);
        for (start, pod) in starts.zip(unplaced.step_by(length as usize)) {
            runs.push((pod.seniority(), index, length.min(source.pods - start)));
        }
    }
    runs.sort();

    let priority = |source: &Source<'_>| std::cmp::Reverse(batch.class(source.class).priority);
    let mut priorities: Vec<_> = sources.iter().map(priority).collect();
    priorities.dedup();
    let mut waits = vec![Vec::new(); sources.len()];
    for (age, &(_, index, pods)) in runs.iter().rev().enumerate() {
        let source = &sources[index];
        let rank = priorities.len() - priorities.partition_point(|&other| other < priority(source));
        let worth = batch.worths[source.class] as f64 / POD_WORTH as f64;
        let points =
            worth * (rank as f64 * cost::WAIT + age as f64 / runs.len() as f64 * cost::AGE);
        waits[index].push(Wait { pods, points });
    }
    waits
}
