//! `weir get`: lists of jobs, nodes and queues, with kubectl's flags.

mod printer;
mod rows;
mod watch;

use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cache::Cache;
use model::{Plan, Policy, Selector, Text};
use printer::Printer;
use rows::Row;

use super::source::{self, Source, World};
use super::{note, selector};
use crate::observe::forecasts::Forecasts;
use crate::observe::view::View;

#[derive(clap::Args)]
pub struct Args {
    /// What to list
    #[arg(value_enum, ignore_case = true)]
    kind: Kind,

    /// Only those with these names
    #[arg(value_name = "NAME")]
    names: Vec<String>,

    /// List the jobs of all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Only the nodes, or the jobs with a pod, whose labels match
    #[arg(short = 'l', long, value_parser = selector::parse)]
    selector: Option<Selector>,

    /// The output format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,

    /// Leave out the first line of a table
    #[arg(long)]
    no_headers: bool,

    /// Then print each row again when it changes
    #[arg(short, long, conflicts_with = "files")]
    watch: bool,

    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    #[value(alias = "job")]
    Jobs,
    #[value(alias = "node", alias = "no")]
    Nodes,
    #[value(alias = "queue")]
    Queues,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Wide,
    Json,
}

/// What is to be listed.
struct Query<'a> {
    args: &'a Args,
    /// The namespace to list. `None` for all.
    namespace: Option<Text>,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(
        args.kind != Kind::Queues || args.selector.is_none(),
        "queues have no labels to select"
    );
    let (source, session) = (&args.source, args.source.session()?);
    let is_namespaced = args.kind == Kind::Jobs && !args.all_namespaces;
    let query =
        Query { args: &args, namespace: is_namespaced.then(|| source.namespace(session.as_ref())) };
    let world = match is_namespaced {
        true => source.load_what_is_allowed(session.as_ref())?,
        false => source.load(session.as_ref(), None)?,
    };
    let (names, is_partial) = (world.context.settings.scheduler_names.clone(), world.is_partial);
    let view = query.view_of(world);
    if args.kind == Kind::Queues {
        view.warnings().iter().for_each(|text| note(text));
    }
    let (header, rows) = query.rows(&view);
    let mut printer = Printer::new(&args);
    let Some(session) = session.filter(|_| args.watch) else {
        // Freeing a large cluster piece by piece takes longer than listing it.
        std::mem::forget(view);
        super::print(|out| printer.write_all(out, header, &rows))?;
        return query.report_missing(&rows);
    };
    let mut views = watch::Views::new(&query, &session, (!is_partial).then_some(names));
    let (mut header, mut rows) = (Some(header), rows);
    while !is_closed(printer.write_changes(&mut io::stdout().lock(), header.take(), rows))? {
        rows = query.rows(&views.next()?).1;
    }
    Ok(())
}

/// Whether the reader of standard output has closed the pipe, which is no error.
fn is_closed(written: io::Result<()>) -> Result<bool> {
    let is_closed = written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    super::print(|_| written).map(|()| is_closed)
}

impl Query<'_> {
    fn view_of(&self, World { changes, policy, context, is_partial, .. }: World) -> View {
        let cache = World::cache(&context, &policy, changes);
        if !is_partial {
            return self.planned(cache, &policy, context.time);
        }
        let mut view = source::view(&cache, &policy, context.time);
        // Without the config, the queue would be a guess.
        if context.settings.config.is_none() {
            view.waiting.iter_mut().for_each(|set| set.queue = None);
            view.placed.iter_mut().flat_map(|placed| &mut placed.pods).for_each(|one| one.1 = None);
        }
        view
    }

    /// Plans one round, to find the holds and the reasons as the running weir does. As in `weir explain`, the pods that
    /// the round would place count as starting, and not yet against their nodes and queues.
    fn planned(&self, mut cache: Cache, policy: &Policy, time: i64) -> View {
        let plan = match self.args.kind {
            Kind::Jobs => planner::plan(&cache, policy, time),
            Kind::Nodes => {
                Plan { holds: planner::plan(&cache, policy, time).holds, ..Plan::default() }
            }
            Kind::Queues => Plan::default(),
        };
        cache.commit(&plan, policy, time);
        let mut view = source::view(&cache, policy, time);
        if self.args.kind == Kind::Jobs {
            view.forecasts = Arc::new(Forecasts::fixed(&cache, policy, time));
        }
        view
    }

    fn report_missing(&self, rows: &[Row]) -> Result<()> {
        let noun = ["job", "node", "queue"][self.args.kind as usize];
        let place =
            self.namespace.as_ref().map(|name| format!(" in the namespace {name}; -A lists all"));
        let place = place.unwrap_or_default();
        let missing =
            self.args.names.iter().find(|name| !rows.iter().any(|row| row.names.contains(name)));
        ensure!(missing.is_none(), "found no {noun} {}{place}", missing.map_or("", |name| name));
        if rows.is_empty() {
            let matching =
                if self.args.selector.is_some() { " that match the selector" } else { "" };
            note(&format!("found no {noun}s{matching}{place}"));
        }
        Ok(())
    }
}
