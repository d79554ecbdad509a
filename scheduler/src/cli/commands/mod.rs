//! The commands, and the flags that they share.

pub mod config_check;
pub mod explain;
mod files;
pub mod get;
pub mod plan;
pub mod run;
mod selector;
pub mod simulate;
pub mod snapshot;
mod source;
mod table;
pub mod usage;
mod what_if;

use std::io::{self, BufWriter, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use model::Text;

use crate::apiserver::store::settings::Settings;
use crate::config;
use crate::text::printable;

#[derive(Default, clap::Args)]
pub struct Common {
    /// The schedulerName to answer to; repeat it for several [default: weir]
    #[arg(long = "scheduler-name", value_name = "NAME", value_parser = scheduler_name)]
    scheduler_names: Vec<Text>,

    /// The config file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

impl Common {
    /// The first scheduler name, which weir's own objects are named after.
    fn first_name(&self) -> Text {
        self.scheduler_names.first().cloned().unwrap_or("weir".into())
    }

    /// The stored settings, overridden by the flags.
    fn over(&self, stored: Settings) -> Result<Settings> {
        let names = [&self.scheduler_names, &stored.scheduler_names]
            .into_iter()
            .find(|names| !names.is_empty());
        let mut scheduler_names = names.cloned().unwrap_or(vec![self.first_name()]);
        scheduler_names.sort();
        scheduler_names.dedup();
        let config = self.config.as_deref().map(config::load).transpose()?;
        Ok(Settings { scheduler_names, config: config.or(stored.config) })
    }
}

/// Validates a scheduler name, which goes into field selectors, where other characters have a meaning.
fn scheduler_name(name: &str) -> Result<Text, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
    if name.is_empty() || name.len() > 253 || !name.chars().all(is_allowed) {
        return Err("a name has 1 to 253 letters, digits, '-', '.' or '_'");
    }
    Ok(name.into())
}

/// Validates a namespace, which goes into the paths of requests.
fn namespace(name: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if name.is_empty() || name.len() > 63 || !name.chars().all(is_allowed) {
        return Err("a namespace has 1 to 63 lowercase letters, digits or '-'");
    }
    Ok(name.into())
}

/// Parses a listen address. As in Kubernetes components, `localhost:9347` works, and `:9347` means every interface.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = match text.split_once(':') {
        // An IPv6 socket takes both families, where the machine has IPv6 at all.
        Some(("", port)) if tokio::net::TcpSocket::new_v6().is_ok() => format!("[::]:{port}"),
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    text.parse().map_err(|_| "expected an address and a port, such as 127.0.0.1:9347")
}

pub fn exit_code(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    note(&format!("{error:#}"));
    ExitCode::FAILURE
}

fn note(text: &str) {
    _ = writeln!(io::stderr(), "weir: {}", printable(text));
}

fn write_json(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// Writes to standard output. A closed pipe, as from `head`, is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}
