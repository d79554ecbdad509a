//! The two listeners: `admin` for metrics and probes, and `ui` for the `page` and its `json`.

pub mod admin;
mod connections;
pub mod json;
pub mod page;
pub mod site;
pub mod ui;
mod window;
