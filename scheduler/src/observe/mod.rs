//! What weir shows of itself: the log, the metrics, and the view that the page, its API and the
//! commands read.

pub mod forecasts;
pub mod http;
pub mod journal;
pub mod logging;
pub mod metrics;
pub mod publish;
pub mod search;
pub mod usage;
mod usage_metrics;
pub mod view;
