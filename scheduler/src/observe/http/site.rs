//! What the handlers of the page and of `/api/v1/` read.

use std::sync::Arc;

use serde::Deserialize;
use tokio::sync::watch;

use crate::core::health::History;
use crate::observe::view::View;

const DEFAULT_PAGE: usize = 100;
const LARGEST_PAGE: usize = 500;

#[derive(Clone)]
pub struct Site {
    pub views: watch::Receiver<Arc<View>>,
    pub history: Arc<History>,
}

impl Site {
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
    pub offset: usize,
    limit: Option<usize>,
    /// No address leads to the rest.
    #[serde(skip)]
    pub is_fixed: bool,
}

impl Window {
    pub fn fixed(limit: usize) -> Self {
        Self { limit: Some(limit), is_fixed: true, ..Self::default() }
    }

    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_PAGE).min(LARGEST_PAGE)
    }

    /// Those in the window, and how many there are in all.
    pub fn cut<T>(&self, items: impl Iterator<Item = T>) -> (Vec<T>, usize) {
        let (mut kept, mut total) = (Vec::new(), 0);
        for item in items {
            kept.extend((total >= self.offset && kept.len() < self.limit()).then_some(item));
            total += 1;
        }
        (kept, total)
    }
}
