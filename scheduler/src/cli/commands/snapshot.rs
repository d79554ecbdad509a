//! `weir snapshot`: the live cluster as one file.

use anyhow::Result;

use super::Common;
use super::source::Connection;
use crate::apiserver::snapshot::Extent;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,

    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> Result<()> {
    // The snapshot is built in memory first, so that a failure cannot leave half of one to be taken for the whole.
    let text = args.connection.open()?.snapshot(&args.common, None, Extent::WithUsage)?;
    super::print(|out| out.write_all(&text))
}
