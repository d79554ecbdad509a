//! What the handlers of the page and of `/api/v1/` read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use model::Ledger;
use tokio::sync::watch;

use super::admin::Probes;
use super::window::Window;
use crate::core::health::History;
use crate::observe::journal::Journal;
use crate::observe::usage::{self, By, Report};
use crate::observe::view::View;

/// After this much silence the loop counts as stuck. It wakes every ten seconds even with nothing to do.
const FROZEN_AFTER: Duration = Duration::from_secs(25);

#[derive(Clone)]
pub struct Site {
    pub views: watch::Receiver<Arc<View>>,
    pub history: Arc<History>,
    pub journal: Arc<Journal>,
    pub ledgers: watch::Receiver<Arc<Ledger>>,
    /// `None` in a replay, which has no loop that could freeze.
    pub probes: Option<Arc<Probes>>,
}

impl Site {
    pub fn of_replay(views: watch::Receiver<Arc<View>>) -> Self {
        let (history, journal, probes) = Default::default();
        Self { views, history, journal, ledgers: watch::Sender::default().subscribe(), probes }
    }

    /// The warning to show if the view is not that of a live leader.
    pub fn caveat(&self, view: &View, now: Instant) -> Option<String> {
        let silence = self.probes.as_ref().map(|probes| probes.silence(now));
        let frozen = silence.filter(|&silence| silence > FROZEN_AFTER).map(|silence| {
            let time = crate::text::duration(silence.as_secs() as i64);
            format!("weir has been stuck for {time}. It schedules nothing, and this page is out of date.")
        });
        frozen.or_else(|| view.caveat.clone())
    }

    /// The usage report for the window's `since`, `queue` and `namespace`.
    pub fn usage(&self, window: &Window, by: &[By]) -> Result<Report, &'static str> {
        let since = usage::since(window.since.as_deref().unwrap_or("7d"), self.view().now())?;
        let ledger = self.ledgers.borrow().clone();
        Ok(Report::new(&ledger, since, by, |account| window.has_account(account)))
    }

    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_that_has_stopped_does_not_look_live() {
        let views = watch::Sender::default().subscribe();
        let site = Site { probes: Some(Arc::default()), ..Site::of_replay(views) };
        let caveat = |later| site.caveat(&site.view(), Instant::now() + later);
        assert_eq!(caveat(Duration::ZERO), None);
        assert!(caveat(2 * FROZEN_AFTER).unwrap().contains("out of date"));
    }
}
