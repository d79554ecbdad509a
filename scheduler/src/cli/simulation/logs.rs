//! The logs of HPC schedulers: the Standard Workload Format, and what Slurm's `sacct -P` prints.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::trace::{LATEST, LoggedJob, Size, Trace};

const SWF_FIELDS: usize = 18;
const SACCT_COMMAND: &str = "sacct -a -X -P -o JobID,JobName,Account,Submit,Start,End,AllocTRES";

/// Lines with their numbers, without the blank ones.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty())
}

pub fn is_swf(text: &str) -> bool {
    let first = lines(text).map(|(_, line)| line).find(|line| !line.starts_with(';'));
    first.is_some_and(|line| {
        line.split_whitespace().take_while(|field| field.parse::<f64>().is_ok()).count() >= 5
    })
}

pub fn is_sacct(text: &str) -> bool {
    let is_id =
        |column: &str| ["jobid", "jobidraw"].contains(&column.trim().to_lowercase().as_str());
    lines(text).next().is_some_and(|(_, header)| header.split(['|', ' ']).any(is_id))
}

impl Trace {
    pub(super) fn read_swf(&mut self, text: &str) -> Result<()> {
        let mut skipped = 0;
        for (number, line) in lines(text) {
            if let Some(comment) = line.strip_prefix(';') {
                let (key, value) = comment.split_once(':').unwrap_or_default();
                let count = value.split_whitespace().next().and_then(|count| count.parse().ok());
                match key.trim() {
                    "MaxNodes" => self.logged_cluster.0 = count,
                    "MaxProcs" => self.logged_cluster.1 = count,
                    _ => {}
                }
                continue;
            }
            let job = swf_job(line).with_context(|| format!("line {number}"))?;
            skipped += usize::from(job.is_none());
            self.logged.extend(job);
        }
        self.notes
            .extend((skipped > 0).then(|| format!("skipped {skipped} job(s) that never ran")));
        Ok(())
    }

    pub(super) fn read_sacct(&mut self, text: &str) -> Result<()> {
        let mut lines = lines(text);
        let header = lines.next().map_or("", |(_, header)| header).to_lowercase();
        let columns = Vec::from_iter(header.split('|').map(str::trim));
        let needed: [&[&str]; 3] = [
            &["submit"],
            &["end", "elapsed", "elapsedraw"],
            &["alloctres", "reqtres", "alloccpus", "ncpus", "reqcpus"],
        ];
        if let Some(names) =
            needed.iter().find(|names| !names.iter().any(|name| columns.contains(name)))
        {
            bail!(
                "line 1: the column {} is missing; `{SACCT_COMMAND}` prints all that is needed",
                names[0]
            );
        }

        let mut skipped = 0;
        for (number, line) in lines.filter(|(_, line)| !line.eq_ignore_ascii_case(&header)) {
            let mut cells = Vec::from_iter(line.split('|').map(str::trim));
            // sacct does not quote a bar in a job's name.
            let (name, surplus) = (
                columns.iter().position(|&column| column == "jobname"),
                cells.len().saturating_sub(columns.len()),
            );
            name.into_iter().for_each(|at| {
                _ = cells.drain((at + 1).min(cells.len())..(at + 1 + surplus).min(cells.len()))
            });
            ensure!(
                cells.len() == columns.len(),
                "line {number}: it has {} cells, and the header {}",
                cells.len(),
                columns.len()
            );
            let row = Row(columns.iter().copied().zip(cells).collect());
            // A line whose id has a dot is a job step, which runs within its job's allocation and is skipped.
            if !row.first(&["jobid", "jobidraw"]).is_some_and(|id| id.contains('.')) {
                let job = row.job().with_context(|| format!("line {number}"))?;
                skipped += usize::from(job.is_none());
                self.logged.extend(job);
            }
        }
        self.notes.extend(
            (skipped > 0)
                .then(|| format!("skipped {skipped} job(s) that never ran or have not ended")),
        );
        Ok(())
    }
}

/// Parses a job's line, in which an unknown field is -1. `None` for a job that never ran.
fn swf_job(line: &str) -> Result<Option<LoggedJob>> {
    let number = |field: &str| {
        let number = field.parse().ok().filter(|number: &f64| number.abs() < 1e15);
        number
            .map(|number| number as i64)
            .with_context(|| format!("{field:?} is not a number in range"))
    };
    let fields = line.split_whitespace().map(number).collect::<Result<Vec<_>>>()?;
    let Ok([id, arrival, _, runtime, given, _, _, asked, _, _, status, user, group, program, ..]) =
        <[i64; SWF_FIELDS]>::try_from(&fields[..])
    else {
        bail!("it has {} fields, and the Standard Workload Format {SWF_FIELDS}", fields.len());
    };
    ensure!(arrival.max(runtime) <= LATEST, "its times are out of range");
    let processors = if given > 0 { given } else { asked };
    // The statuses 2 to 4 mark a partial execution of a job that also has a line of its own.
    let is_partial = (2..=4).contains(&status);
    Ok((arrival >= 0 && runtime >= 0 && processors > 0 && !is_partial).then(|| LoggedJob {
        name: if user.max(program) < 0 {
            id.to_string()
        } else {
            format!("user{}-program{}-{id}", user.max(0), program.max(0))
        },
        queue: if group < 0 { String::new() } else { format!("group{group}") },
        arrival,
        runtime,
        size: Size::Processors(processors as u64),
    }))
}

/// Cells by column.
struct Row<'a>(BTreeMap<&'a str, &'a str>);

impl Row<'_> {
    /// The first cell with a value among these columns.
    fn first(&self, columns: &[&str]) -> Option<&str> {
        let mut cells = columns.iter().filter_map(|column| self.0.get(column).copied());
        cells.find(|cell| !matches!(*cell, "" | "None" | "Unknown"))
    }

    fn parse<T>(
        &self,
        columns: &[&str],
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let parse = |cell| {
            parse(cell)
                .with_context(|| format!("{} is {cell:?}, which is not {expected}", columns[0]))
        };
        self.first(columns).map(parse).transpose()
    }

    /// `None` for a job that never ran, or still does.
    fn job(&self) -> Result<Option<LoggedJob>> {
        let time = |column| self.parse(&[column], "a time such as 2026-01-31T18:00:00", time);
        let elapsed =
            self.parse(&["elapsed", "elapsedraw"], "a duration such as 1-02:30:00", duration)?;
        let (arrival, start, end) = (time("submit")?, time("start")?, time("end")?);
        let is_open = [("start", start), ("end", end)]
            .iter()
            .any(|(column, time)| self.0.contains_key(column) && time.is_none());
        let runtime = elapsed.or(start.zip(end).map(|(start, end)| end - start));
        let is_running =
            self.first(&["state"]).is_some_and(|state| matches!(state, "RUNNING" | "PENDING"));
        let Some((arrival, runtime)) =
            arrival.zip(runtime).filter(|&(_, runtime)| runtime > 0 && !is_open && !is_running)
        else {
            return Ok(None);
        };

        let tres = self
            .first(&["alloctres", "reqtres"])
            .unwrap_or_default()
            .split(',')
            .filter_map(|one| one.split_once('='));
        let tres = Row(tres.collect());
        let count = |name, columns: &[&str]| {
            let own = tres.parse(&[name], "a number", amount)?;
            own.map_or_else(|| self.parse(columns, "a number", amount), |own| Ok(Some(own)))
        };
        let typed =
            tres.0.keys().find(|name| name.starts_with("gres/gpu:")).copied().unwrap_or_default();
        let gpus = tres.parse(&["gres/gpu", typed], "a number", amount)?.unwrap_or(0);
        let cpus = count("cpu", &["alloccpus", "ncpus", "reqcpus"])?.unwrap_or(0);
        let nodes = count("node", &["nnodes", "allocnodes"])?.unwrap_or(1).max(1);
        let total = [
            cpus.saturating_mul(1000),
            tres.parse(&["mem"], "a size such as 16G", amount)?.unwrap_or(0),
            gpus,
        ];

        let name = self.first(&["jobname"]).into_iter().chain(self.first(&["jobid", "jobidraw"]));
        Ok(Some(LoggedJob {
            name: plain(&Vec::from_iter(name).join("-")),
            queue: plain(self.first(&["account", "partition"]).unwrap_or_default()),
            arrival,
            runtime,
            size: Size::Nodes(nodes, total.map(|amount| amount.div_ceil(nodes))),
        }))
    }
}

/// Parses a time as UTC. Only differences between times matter, so the real zone does not.
fn time(text: &str) -> Option<i64> {
    let civil =
        || text.parse::<jiff::civil::DateTime>().ok()?.to_zoned(jiff::tz::TimeZone::UTC).ok();
    let seconds = text.parse().ok().or_else(|| Some(civil()?.timestamp().as_second()));
    seconds.filter(|seconds| (0..=LATEST).contains(seconds))
}

/// `[days-][hours:]minutes:seconds`, or seconds.
fn duration(text: &str) -> Option<i64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let parts = clock.rsplit(':').zip([1, 60, 3600]).chain([(days, 86_400)]);
    let seconds = parts
        .map(|(part, unit)| Some(i64::from(part.parse::<u32>().ok()?) * unit))
        .sum::<Option<i64>>();
    seconds.filter(|&seconds| seconds <= LATEST)
}

/// Parses a number with an optional unit. Slurm's units are powers of 1,024.
fn amount(text: &str) -> Option<u64> {
    let unit = "KMGTP".find(text.chars().last()?);
    let number: f64 = text[..text.len() - usize::from(unit.is_some())].parse().ok()?;
    (number >= 0.0).then(|| (number * 1024_f64.powi(unit.map_or(0, |at| at as i32 + 1))) as u64)
}

/// Reduces a name to the characters that a namespace may have.
fn plain(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}
