//! What weir shows of itself: the log, the metrics, and the view that the page and its API read.

pub mod forecasts;
pub mod http;
pub mod logging;
pub mod metrics;
pub mod publish;
pub mod view;
