//! The query of a request for a list: its filters, its search and its page.

use crate::observe::search::Search;
use crate::observe::usage::By;
use crate::observe::view::View;
use crate::observe::view::jobs::Job;
use crate::observe::view::queues::is_within;
use model::Account;
use serde::Deserialize;

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 500;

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
            self.has_namespace(&job.key.namespace)
                && self.has_queue(job.queue.as_deref())
                && (self.state.is_empty() || job.state() == self.state)
                && job.is_found(&search)
        })
    }

    /// Whether an account is in the window's namespace and queue, which may be that of one value of a split label.
    pub fn has_account(&self, Account { queue, namespace, value }: &Account) -> bool {
        let path = value.as_ref().map_or(queue.to_string(), |value| format!("{queue}/{value}"));
        self.has_namespace(namespace) && self.has_queue(Some(&path))
    }

    fn has_namespace(&self, name: &str) -> bool {
        self.namespace.is_empty() || name == self.namespace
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
    fn an_account_is_found_by_its_namespace_its_queue_and_the_queue_of_its_value() {
        let account = Account {
            queue: "lab/vision".into(),
            namespace: "ml".into(),
            value: Some("ann".into()),
        };
        let finds = |queue: &str, namespace: &str| {
            Window { queue: queue.into(), namespace: namespace.into(), ..Window::default() }
                .has_account(&account)
        };
        assert!(
            finds("", "")
                && finds("lab", "ml")
                && finds("lab/vision", "")
                && finds("lab/vision/ann", "")
        );
        assert!(!finds("lab/vision/bob", "") && !finds("lab", "web"));
    }
}
