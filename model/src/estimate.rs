//! How much longer a pod will run, with the uncertainty of that. Durations are in seconds.

use std::fmt;
use std::sync::Arc;

/// What an estimate is based on, the most specific source first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    Stated,
    Siblings,
    Template,
    LikeJobs,
    Queue,
    Cluster,
    Age,
}

/// A distribution of a pod's remaining time.
#[derive(Clone, Debug)]
pub struct Estimate {
    pub evidence: Evidence,
    age: i64,
    /// The runtimes of other pods, rising. Those from `first` on are longer than the age.
    runtimes: Arc<[u32]>,
    first: usize,
    most: i64,
}

impl Estimate {
    /// The quantiles that are shown as a range and its middle.
    pub const LOW: f64 = 0.1;
    pub const LIKELY: f64 = 0.5;
    pub const HIGH: f64 = 0.9;

    pub fn stated(remaining: i64) -> Self {
        Self { evidence: Evidence::Stated, most: remaining, ..Self::by_age(0) }
    }

    /// With nothing else to go by, a pod is as likely as not to run as long again.
    pub fn by_age(age: i64) -> Self {
        Self::new(Evidence::Age, age, Arc::default())
    }

    pub(crate) fn new(evidence: Evidence, age: i64, runtimes: Arc<[u32]>) -> Self {
        let first = runtimes.partition_point(|&runtime| i64::from(runtime) <= age);
        Self { evidence, age, runtimes, first, most: i64::MAX }
    }

    pub fn at_most(self, remaining: i64) -> Self {
        Self { most: self.most.min(remaining), ..self }
    }

    /// How many past runtimes the estimate is based on.
    pub fn samples(&self) -> usize {
        self.runtimes.len() - self.first
    }

    /// The time within which the pod ends with some probability, which must be below 1.
    ///
    /// The next runtime is equally likely to fall into each gap between the known ones, or beyond the
    /// last. There it is half as likely to last twice as long, so few samples give a wide range.
    pub fn remaining(&self, probability: f64) -> i64 {
        if self.evidence == Evidence::Stated {
            return self.most;
        }
        let (longer, age) = (&self.runtimes[self.first..], self.age as f64);
        let gaps = longer.len() as f64 + 1.0;
        let (gap, within) = ((probability * gaps) as usize, (probability * gaps).fract());
        let before = gap.checked_sub(1).and_then(|at| longer.get(at));
        let from = before.map_or(age, |&runtime| runtime.into());
        let runtime = match longer.get(gap) {
            Some(&to) => from + (f64::from(to) - from) * within,
            None => from.max(1.0) / (1.0 - within),
        };
        ((runtime - age).round() as i64).max(1).min(self.most)
    }
}

impl Evidence {
    /// The name under which users see this evidence.
    pub fn name(self) -> &'static str {
        ["Stated", "Siblings", "Template", "LikeJobs", "Queue", "Cluster", "Age"][self as usize]
    }
}

/// A phrase that can follow "going by".
impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stated => "its stated runtime",
            Self::Siblings => "the finished pods of its job",
            Self::Template => "earlier runs under its name",
            Self::LikeJobs => "jobs of its size in its queue",
            Self::Queue => "the jobs of its queue",
            Self::Cluster => "all jobs that have ended",
            Self::Age => "how long it has run",
        })
    }
}

/// When a waiting job is expected to start, in seconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forecast {
    /// The start time at the [low](Estimate::LOW), the likely and the high quantile.
    Starts([i64; 3]),
    /// The job starts after this time. Too many jobs are ahead of it to simulate as far as its start.
    After(i64),
    /// The job does not fit the present nodes and caps, however many other jobs end.
    Never,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(estimate: &Estimate) -> [i64; 3] {
        [Estimate::LOW, Estimate::LIKELY, Estimate::HIGH].map(|part| estimate.remaining(part))
    }

    #[test]
    fn more_samples_narrow_the_range() {
        let of = |samples| Estimate::new(Evidence::Siblings, 0, vec![100; samples].into());
        assert_eq!(range(&of(1)), [20, 100, 500]);
        assert_eq!(range(&of(20)), [100, 100, 100]);
    }

    #[test]
    fn only_the_runtimes_beyond_the_age_count() {
        let estimate = Estimate::new(Evidence::Queue, 50, [10, 10, 10, 10, 150, 250, 350].into());
        assert_eq!((estimate.samples(), estimate.remaining(Estimate::LIKELY)), (3, 200));
        assert_eq!(range(&Estimate::by_age(900)), [100, 900, 8100]);
        assert_eq!(range(&Estimate::by_age(900).at_most(1000)), [100, 900, 1000]);
        assert_eq!(range(&Estimate::stated(7)), [7; 3]);
    }
}
