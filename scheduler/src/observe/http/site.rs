//! What the handlers of the page and of `/api/v1/` read.

use std::sync::Arc;
use std::time::{Duration, Instant};

use model::Ledger;
use serde::Deserialize;
use tokio::sync::watch;

use super::admin::Probes;
use crate::core::health::History;
use crate::observe::journal::Journal;
use crate::observe::search::Search;
use crate::observe::usage::{self, By, Report};
use crate::observe::view::View;
use crate::observe::view::jobs::Job;
use crate::observe::view::queues::is_within;

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 500;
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

    /// The usage report for the window's `since` and `queue`.
    pub fn usage(&self, window: &Window, by: &[By]) -> Result<Report, &'static str> {
        let since = usage::since(window.since.as_deref().unwrap_or("7d"), self.view().now())?;
        let ledger = self.ledgers.borrow().clone();
        Ok(Report::new(&ledger, since, by, |account| window.has_queue(Some(&account.queue))))
    }

    pub fn view(&self) -> Arc<View> {
        self.views.borrow().clone()
    }
}

/// Which part of a list is wanted.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Window {
    pub q: String,
    pub cause: String,
    pub state: String,
    pub queue: String,
    pub namespace: String,
    pub since: Option<String>,
    pub by: Option<By>,
    pub offset: usize,
    pub limit: Option<usize>,
    /// Whether the list is cut off at the limit, with no links to further pages.
    #[serde(skip)]
    pub is_fixed: bool,
}

impl Window {
    pub fn fixed(limit: usize) -> Self {
        Self { limit: Some(limit), is_fixed: true, ..Self::default() }
    }

    /// A fixed window with the same search, for a secondary table beside the one that this window pages through.
    pub fn beside(&self, limit: usize) -> Self {
        Self { q: self.q.clone(), ..Self::fixed(limit) }
    }

    pub fn search(&self) -> Search {
        Search::new(&self.q)
    }

    pub fn jobs<'a>(&'a self, view: &'a View) -> impl Iterator<Item = &'a Job> {
        let search = self.search();
        view.jobs().iter().filter(move |job| {
            (self.namespace.is_empty() || job.key.namespace == self.namespace)
                && self.has_queue(job.queue.as_deref())
                && (self.state.is_empty() || job.state() == self.state)
                && job.is_found(&search)
        })
    }

    fn has_queue(&self, path: Option<&str>) -> bool {
        self.queue.is_empty() || path.is_some_and(|path| is_within(path, &self.queue))
    }

    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_PAGE).min(LARGEST_PAGE)
    }

    /// The items within the window's offset and limit, and how many there are in all.
    pub fn cut<T>(&self, items: impl Iterator<Item = T>) -> (Vec<T>, usize) {
        let (mut kept, mut total) = (Vec::new(), 0);
        for item in items {
            kept.extend((total >= self.offset && kept.len() < self.limit()).then_some(item));
            total += 1;
        }
        (kept, total)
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
