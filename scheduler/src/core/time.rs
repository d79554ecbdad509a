//! The time, as a driver tells it to the core.

use std::time::{Duration, Instant};

use jiff::Timestamp;

/// One moment on both clocks. Times that outlive the process are the wall clock's, which can jump.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub instant: Instant,
    pub wall: Timestamp,
    /// Seconds since the Unix epoch, as the planner counts. A simulation may run beyond the range of `wall`.
    pub second: i64,
}

impl Time {
    /// The longest that the core asks a driver to wait, so that a jump of the wall clock is noticed.
    pub const LONGEST_WAIT: Duration = Duration::from_secs(10);

    pub fn new(instant: Instant, wall: Timestamp) -> Self {
        Self { instant, wall, second: wall.as_second() }
    }

    /// The instant at which to wake for a wall-clock time, at most [`Self::LONGEST_WAIT`] from now.
    pub fn instant_of(self, time: Timestamp) -> Instant {
        let wait = Duration::try_from(time.duration_since(self.wall)).unwrap_or_default();
        self.instant + wait.min(Self::LONGEST_WAIT)
    }

    /// Like [`Self::instant_of`], for a second since the Unix epoch.
    pub fn instant_of_second(self, second: i64) -> Instant {
        self.instant_of(Timestamp::from_second(second.max(0)).unwrap_or(Timestamp::MAX))
    }
}
