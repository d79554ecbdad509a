//! `weir get`: lists of jobs, nodes and queues, with kubectl's flags.

mod rows;
mod watch;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Result, ensure};
use cache::Cache;
use model::{Plan, Policy, Selector, Text};
use rows::Row;
use serde_json::json;

use super::source::{self, Source, World};
use super::table::Columns;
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
    let mut printer = Printer { args: &args, columns: Columns::default(), shown: BTreeMap::new() };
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
            note(&format!("found no {noun}s{place}"));
        }
        Ok(())
    }
}

struct Printer<'a> {
    args: &'a Args,
    columns: Columns,
    /// The rows that a watch has last seen, by id.
    shown: BTreeMap<String, Row>,
}

impl Printer<'_> {
    fn write_all(
        &mut self,
        out: &mut dyn Write,
        header: Vec<String>,
        rows: &[Row],
    ) -> io::Result<()> {
        if self.args.output == Format::Json {
            let items = Vec::from_iter(rows.iter().map(|row| &row.json));
            return super::write_json(out, &json!({"total": rows.len(), "items": items}));
        }
        self.write_table(out, Some(header).filter(|_| !rows.is_empty()), rows.iter())
    }

    /// Writes the rows that are new, changed or gone since the last call. In JSON, each row takes one line.
    fn write_changes(
        &mut self,
        out: &mut dyn Write,
        header: Option<Vec<String>>,
        rows: Vec<Row>,
    ) -> io::Result<()> {
        let mut old = std::mem::take(&mut self.shown);
        let is_news = |row: &&Row| old.remove(&row.id).is_none_or(|old| old.gist != row.gist);
        let changed = Vec::from_iter(rows.iter().filter(is_news));
        let gone = Vec::from_iter(old.into_values().map(Row::gone));
        let mut changed = changed.into_iter().chain(&gone);
        match self.args.output {
            Format::Json => changed.try_for_each(|row| writeln!(out, "{}", row.json))?,
            Format::Table | Format::Wide => self.write_table(out, header, changed)?,
        }
        self.shown.extend(rows.into_iter().map(|row| (row.id.clone(), row)));
        Ok(())
    }

    fn write_table<'r>(
        &mut self,
        out: &mut dyn Write,
        header: Option<Vec<String>>,
        rows: impl Iterator<Item = &'r Row>,
    ) -> io::Result<()> {
        let lines = header
            .filter(|_| !self.args.no_headers)
            .into_iter()
            .chain(rows.map(|row| row.cells.clone()));
        self.columns.write(out, &Vec::from_iter(lines))
    }
}
