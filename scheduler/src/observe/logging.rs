//! The log, on standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(format: Format) {
    // kube logs each failed request itself; weir says it once, in its own words.
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,kube=off".into());
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(std::io::stderr);
    match format {
        Format::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        Format::Json => logs.json().flatten_event(true).init(),
    }
    // A panic in any task ends the process, so that weir does not go on with a part missing.
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = std::backtrace::Backtrace::capture();
        tracing::error!(%backtrace, "stopping because of a bug in weir: {panic}");
        std::process::exit(1);
    }));
}
