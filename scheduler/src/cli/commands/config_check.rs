//! `weir config check`: whether a config file is valid, and whether it suits a cluster.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::source::{self, Source, World};
use crate::config;
use crate::text::{counted, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a config file; with --live or -f, also against that cluster
    #[command(mut_arg("config", |arg| arg.hide(true).conflicts_with("file")))]
    #[command(mut_arg("files", |arg| arg.help("A snapshot or manifests of the cluster to check it against")))]
    #[command(mut_arg("live", |arg| arg.help("Check it against the live cluster")))]
    Check(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// The config file
    file: PathBuf,

    /// Fail if there are warnings
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    source: Source,
}

pub fn run(Command::Check(Args { file, strict, source }): Command) -> Result<()> {
    // The config is loaded here and not again with the cluster, since a pipe can be read only once.
    let policy = config::parse(&config::load(&file)?)?;
    let mut warnings = Vec::new();
    if source.names_a_cluster() {
        let World { changes, context, .. } = source.load(source.session()?.as_ref(), None)?;
        let view = source::view(&World::cache(&context, &policy, changes), &policy, context.time);
        ensure!(!view.nodes.is_empty(), "the cluster has no nodes to check the config against");
        warnings = view.warnings();
    }
    super::print(|out| {
        warnings.iter().try_for_each(|text| writeln!(out, "warning: {}", printable(text)))?;
        let name = printable(&file.display().to_string());
        match source.names_a_cluster() {
            true => writeln!(out, "{name} is valid, with {}", counted(warnings.len(), "warning")),
            false => writeln!(out, "{name} is valid; add --live to check it against your cluster"),
        }
    })?;
    ensure!(!strict || warnings.is_empty(), "there are warnings, and --strict allows none");
    Ok(())
}
