//! `weir usage`: who has used the cluster, from the daily totals that the running weir keeps.

use std::io::{self, Write};

use anyhow::{Context as _, Result, anyhow};
use model::{Account, Ledger};

use super::note;
use super::source::Source;
use super::table::Columns;
use crate::apiserver::snapshot::Extent;
use crate::observe::usage::{self, By, Report, Row};
use crate::text::duration;

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.help("Count only this namespace [default: all]")))]
#[command(mut_arg("files", |arg| arg.help("A snapshot [default: the live cluster]")))]
pub struct Args {
    /// A time such as 7d, or a date; the report starts at midnight UTC of that day
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = since)]
    since: String,

    /// What to make a row for; several go with commas between
    #[arg(long, value_enum, value_delimiter = ',', default_value = "queue")]
    by: Vec<By>,

    /// Count all namespaces, as is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// The output format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,

    #[command(flatten)]
    source: Source,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Csv,
}

pub fn run(Args { since, by, all_namespaces, output, source }: Args) -> Result<()> {
    let mut notes = Vec::new();
    let context = match source.session()? {
        Some(session) => session.context(&source.common, Extent::WithUsage, &mut notes)?,
        None => source.load(None, None)?.context,
    };
    let ledger = context.usage().with_context(|| match notes.first() {
        Some(cause) => format!("there is no usage to show: {cause}"),
        None => "the files have no usage; `weir snapshot` writes one that does".into(),
    })?;
    let ledger = ledger.map_err(|cause| anyhow!("cannot use the stored usage: {cause}"))?;
    notes.iter().for_each(|text| note(text));

    let since = usage::since(&since, context.time).map_err(|cause| anyhow!(cause))?;
    let namespace = source.namespace.as_deref().filter(|_| !all_namespaces);
    let counts = |account: &Account| namespace.is_none_or(|name| account.namespace == name);
    let report = Report::new(&ledger, since, &by, counts);
    note(&period(&ledger, &report));
    super::print(|out| match output {
        Format::Table if report.items.is_empty() => Ok(()),
        Format::Table => write_table(out, &report, &by),
        Format::Json => super::write_json(out, &report),
        Format::Csv => write_csv(out, &report, &by),
    })
}

fn since(text: &str) -> Result<String, &'static str> {
    usage::since(text, 0).map(|_| text.into())
}

fn period(ledger: &Ledger, report: &Report) -> String {
    let first = ledger.days.keys().next().map(|&day| usage::date_of(day));
    let Some(first) = first.filter(|_| !report.items.is_empty()) else {
        return format!("no usage is recorded since {}; totals are saved every 30 s", report.since);
    };
    let until = jiff::Timestamp::from_second(report.until).unwrap_or_default().strftime("%F %T");
    let from = if first > report.since {
        format!("{first}, when the records begin,")
    } else {
        report.since.to_string()
    };
    format!("from {from} to {until} UTC")
}

fn write_table(out: &mut dyn Write, report: &Report, by: &[By]) -> io::Result<()> {
    let resources = report.resources();
    let names = by.iter().map(|by| by.name().to_owned());
    let header = names
        .chain(resources.iter().map(|name| usage::heading(name)))
        .chain(["pods started", "mean wait", "longest wait", "pods preempted"].map(String::from));
    let wait =
        |seconds: Option<u64>| seconds.map_or("-".into(), |seconds| duration(seconds as i64));
    let cells = |row: &Row| {
        let names = by.iter().map(|by| &row.names[by.name()]);
        let names = names.map(|name| if name.is_empty() { "-".into() } else { name.to_string() });
        let hours = resources.iter().map(|name| format!("{:.2}", row.hours(name)));
        let [started, preempted] =
            [row.pods_started, row.pods_preempted].map(|pods| pods.to_string());
        names
            .chain(hours)
            .chain([started, wait(row.mean_wait), wait(row.longest_wait), preempted])
            .collect()
    };
    let rows = [header.map(|name| name.to_uppercase()).collect()]
        .into_iter()
        .chain(report.items.iter().map(cells));
    Columns::default().write(out, &Vec::from_iter(rows))
}

fn write_csv(out: &mut dyn Write, report: &Report, by: &[By]) -> io::Result<()> {
    let (resources, mut csv) = (report.resources(), csv::Writer::from_writer(out));
    let names = by.iter().map(|by| by.name().to_owned());
    let hours = resources.iter().map(|name| as_text(&usage::heading(name)));
    let counts = ["pods started", "mean wait seconds", "longest wait seconds", "pods preempted"];
    csv.write_record(names.chain(hours).chain(counts.map(String::from)))?;
    for row in &report.items {
        let names = by.iter().map(|&by| match &row.names[by.name()] {
            day if by == By::Day => day.to_string(),
            name => as_text(name),
        });
        let hours = resources.iter().map(|name| format!("{:.4}", row.hours(name)));
        let counts =
            [Some(row.pods_started), row.mean_wait, row.longest_wait, Some(row.pods_preempted)];
        let counts = counts.map(|count| count.map(|count| count.to_string()).unwrap_or_default());
        csv.write_record(names.chain(hours).chain(counts))?;
    }
    csv.flush()
}

/// Keeps a CSV cell as text. A spreadsheet takes a cell that does not begin with a letter for a formula, a number or a
/// date if it can, even in quotes. An apostrophe in front prevents that.
fn as_text(cell: &str) -> String {
    let is_plain = cell.chars().next().is_none_or(|first| first.is_alphabetic() || first == '(');
    format!("{}{}", if is_plain { "" } else { "'" }, crate::text::printable(cell))
}
