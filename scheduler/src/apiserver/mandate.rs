//! The leader's right to write: the election grants it, and each request checks it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The right to write, which ends with the lease.
#[derive(Clone, Default)]
pub struct Mandate(Arc<Mutex<Option<(Instant, Duration)>>>);

impl Mandate {
    /// How long the server may take over a write sent now. `None` if it must not be sent.
    pub fn time_left(&self, now: Instant) -> Option<Duration> {
        let (renewed, duration) = (*self.0.lock().unwrap_or_else(PoisonError::into_inner))?;
        let left = duration.saturating_sub(now.saturating_duration_since(renewed));
        // The last tenth of the lease is kept for network delay, and for clocks that run at different speeds.
        (left > duration / 3).then(|| left - duration / 10)
    }

    pub(super) fn set(&self, term: Option<(Instant, Duration)>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = term;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_must_end_before_the_lease_does_and_none_starts_in_its_last_third() {
        let (mandate, renewed) = (Mandate::default(), Instant::now());
        let left = |seconds| {
            mandate.time_left(renewed + Duration::from_secs(seconds)).map(|left| left.as_millis())
        };
        assert_eq!(left(0), None);
        mandate.set(Some((renewed, Duration::from_secs(15))));
        assert_eq!([0, 9, 10, 99].map(left), [Some(13_500), Some(4500), None, None]);
    }
}
