//! `weir explain`: why a job waits, or how a node or a queue stands.

use anyhow::Result;

use super::source::{Source, World};
use super::{Format, note};
use crate::cli::explain::{Facts, Subject, hearsay};
use crate::core::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// pod/NAME, job/NAME, gang/NAME, node/NAME or queue/NAME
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
    let answer = match (source.load(session.as_ref(), None), &session) {
        (Ok(World { changes, policy, context, .. }), _) => {
            let cache = World::cache(&context, changes);
            let plan = planner::plan(&cache, &policy, context.time);
            Facts { cache, policy, plan, context }.answer(&subject, &namespace)?
        }
        (Err(error), Some(session))
            if subject.is_namespaced()
                && matches!(error.downcast_ref(), Some(Failure::Refused { code: 403, .. })) =>
        {
            note("you may not read the whole cluster, so this is what the running weir last said");
            let World { changes, context, .. } = source.load(Some(session), Some(&namespace))?;
            hearsay(&World::cache(&context, changes), &subject, &namespace)?
        }
        (Err(error), _) => return Err(error),
    };
    super::print(|out| match output {
        Format::Table => answer.write_text(out),
        Format::Json => super::write_json(out, &answer.json),
    })
}
