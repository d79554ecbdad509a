//! `weir explain`: why a job waits, or how a node or a queue stands.

use anyhow::Result;

use super::Format;
use super::source::{self, Source, World};
use crate::cli::explain::{Facts, Subject, hearsay};

#[derive(clap::Args)]
pub struct Args {
    /// pod/NAME, gang/NAME, node/NAME, queue/NAME, or a workload such as job/NAME or deployment/NAME
    #[arg(value_name = "KIND/NAME")]
    subject: Subject,

    /// The output format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,

    #[command(flatten)]
    source: Source,
}

pub fn run(Args { subject, output, source }: Args) -> Result<()> {
    let session = source.session()?;
    let namespace = source.namespace(session.as_ref());
    let World { changes, policy, context, is_partial, .. } = match subject.is_namespaced() {
        true => source.load_what_is_allowed(session.as_ref())?,
        false => source.load(session.as_ref(), None)?,
    };
    let cache = World::cache(&context, &policy, changes);
    let answer = if is_partial {
        hearsay(&cache, &subject, &namespace)?
    } else {
        let (plan, mut committed) = (planner::plan(&cache, &policy, context.time), cache.clone());
        committed.commit(&plan, &policy, context.time);
        let view = source::view(&committed, &policy, context.time);
        Facts { cache, committed, view, policy, plan, context }.answer(&subject, &namespace)?
    };
    super::print(|out| match output {
        Format::Table => answer.write_text(out),
        Format::Json => super::write_json(out, &answer.json),
    })
}
