//! The commands, and the flags that they share.

pub mod plan;
pub mod run;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use model::{Policy, Text};

use crate::config;

#[derive(clap::Args)]
pub struct Common {
    /// The schedulerName to answer to; repeat it for several
    #[arg(long = "scheduler-name", value_name = "NAME", default_value = "weir", value_parser = scheduler_name)]
    scheduler_names: Vec<Text>,

    /// The config file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Common {
    fn scheduler_names(&self) -> Vec<Text> {
        let mut names = self.scheduler_names.clone();
        names.sort();
        names.dedup();
        names
    }

    fn policy(&self) -> Result<Policy> {
        self.config.as_deref().map_or(Ok(Policy::default()), config::load)
    }
}

/// The name goes into field selectors, where other characters have a meaning.
fn scheduler_name(name: &str) -> Result<Text, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_');
    if name.is_empty() || name.len() > 253 || !name.chars().all(is_allowed) {
        return Err("a name has 1 to 253 letters, digits, '-', '.' or '_'");
    }
    Ok(name.into())
}

pub fn exit_code(outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("weir: {}", printable(&format!("{error:#}")));
    ExitCode::FAILURE
}

/// Writes to standard output. A reader that has had enough is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// One line that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
