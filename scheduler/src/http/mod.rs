//! The two listeners: `admin` for metrics and probes, `ui` for what people read.

pub mod admin;
pub mod ui;
