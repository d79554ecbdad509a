//! Tables of nodes and jobs as CSV: Alibaba's GPU trace, and the plain form of docs/simulate.md.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use informers::{Quantity, line_at, parse_duration};

use super::logs;
use super::trace::{Job, LATEST, Machine, Trace};

const JOB_COLUMNS: [&str; 13] = [
    "name",
    "arrival",
    "runtime",
    "pods",
    "minimum",
    "cpu",
    "memory",
    "gpus",
    "gpu_milli",
    "model",
    "queue",
    "priority",
    "restartable",
];
const NODE_COLUMNS: [&str; 6] = ["name", "count", "cpu", "memory", "gpus", "model"];

impl Trace {
    /// Reads a table or a log, whose first lines say which format it has.
    pub fn read(&mut self, text: &str) -> Result<()> {
        if logs::is_swf(text) {
            return self.read_swf(text);
        } else if logs::is_sacct(text) {
            return self.read_sacct(text);
        }
        let is_blank = |line: &str| line.trim_matches([',', ';', '\t', ' ', '\r']).is_empty();
        let header = text
            .lines()
            .find(|line| !is_blank(line) && !line.starts_with("sep="))
            .context("it is empty")?;
        let separator = [b',', b';', b'\t', b'|']
            .into_iter()
            .rev()
            .max_by_key(|&one| header.bytes().filter(|&byte| byte == one).count());
        let text = text.replace("\r\n", "\n");
        let mut csv = csv::ReaderBuilder::new();
        let csv = csv
            .delimiter(separator.unwrap_or(b','))
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All);
        let mut columns = Vec::new();
        for record in csv.from_reader(text.as_bytes()).records() {
            let record = record?;
            if record.iter().all(str::is_empty) || record[0].starts_with("sep=") {
                continue;
            }
            let read = if columns.is_empty() {
                columns = record.iter().map(str::to_lowercase).collect();
                check_header(&columns, &mut self.notes)
            } else if record.iter().skip(columns.len()).any(|cell| !cell.is_empty()) {
                Err(anyhow!("it has {} cells, and the header {}", record.len(), columns.len()))
            } else {
                self.add_row(&Row(columns
                    .iter()
                    .map(String::as_str)
                    .zip(record.iter().chain(std::iter::repeat("")))
                    .collect()))
            };
            // A record's position is before the blank lines that precede it, so those are added to find its line.
            let line = || {
                let start = record
                    .position()
                    .map_or(0, |position| position.byte() as usize)
                    .min(text.len());
                let blanks =
                    text.as_bytes()[start..].iter().take_while(|&&byte| byte == b'\n').count();
                line_at(text.as_bytes(), start) + blanks
            };
            read.with_context(|| format!("line {}", line()))?;
        }
        Ok(())
    }

    fn add_row(&mut self, row: &Row<'_>) -> Result<()> {
        let objects = self.changes.len();
        let room = |count: u32| super::trace::within_limit(objects, count.into());
        let name = row.text(if row.has("sn") { "sn" } else { "name" });
        ensure!(!name.is_empty(), "the name is empty");
        ensure!(
            !name.eq_ignore_ascii_case("total"),
            "it looks like a row of totals; remove it, or give it another name"
        );
        let time = |column| {
            row.parse(column, "a time such as 90 or 1h30m", |text| {
                parse_duration(text).filter(|&time| time <= LATEST)
            })
        };
        let size = if row.has("cpu_milli") {
            let gpus = row.number::<u32>(if row.has("sn") { "gpu" } else { "num_gpu" })?;
            [row.number::<u32>("cpu_milli")?, row.number("memory_mib")?, gpus]
                .map(|amount| amount.map_or(0, u64::from))
        } else {
            let amount = |column| {
                row.parse(column, "a quantity such as 2, 500m or 16Gi", |text| {
                    Some(text.parse::<Quantity>().ok()?.amount(column))
                })
            };
            [amount("cpu")?, amount("memory")?, amount("gpus")?].map(Option::unwrap_or_default)
        };
        let size = if row.has("cpu_milli") { [size[0], size[1] << 20, size[2]] } else { size };
        let gpu_part =
            row.number("gpu_milli")?.filter(|part| size[2] == 1 && (1..1000).contains(part));
        let required = |column| time(column)?.with_context(|| format!("{column} is empty"));
        if row.has("creation_time") {
            let arrival = required("creation_time")?;
            let runtime = required("deletion_time")? - time("scheduled_time")?.unwrap_or(arrival);
            let (pods, queue) = (room(1)?, &row.text("qos").to_lowercase());
            self.add_job(Job {
                name,
                queue,
                arrival,
                runtime,
                pods,
                size,
                gpu_part,
                models: row.text("gpu_spec"),
                ..Job::default()
            });
        } else if row.has("arrival") {
            let (arrival, runtime, pods) = (
                required("arrival")?,
                required("runtime")?,
                room(row.number("pods")?.unwrap_or(1))?,
            );
            let (minimum, priority) =
                (row.number("minimum")?.unwrap_or(pods), row.number("priority")?.unwrap_or(0));
            ensure!(minimum <= pods, "the minimum is more than the pods");
            let queue = &row.text("queue").to_lowercase();
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
            ensure!(
                queue.chars().all(is_allowed),
                "queue is {queue:?}, and a namespace has only letters, digits and '-'"
            );
            self.add_job(Job {
                name,
                queue,
                arrival,
                runtime,
                pods,
                minimum,
                size,
                gpu_part,
                models: row.text("model"),
                priority,
                is_restartable: row.parse("restartable", "true or false", |text| {
                    text.to_lowercase().parse().ok()
                })?,
            });
        } else {
            let cpu = if row.has("sn") { "cpu_milli" } else { "cpu" };
            ensure!(!row.text(cpu).is_empty(), "{cpu} is empty, and a node needs CPUs");
            let twin = self.add_machine(Machine {
                name,
                count: room(row.number("count")?.unwrap_or(1))?,
                size,
                model: row.text("model"),
            });
            if let Some(name) = twin {
                bail!("there is a node {name} already");
            }
        }
        Ok(())
    }
}

fn check_header(columns: &[String], notes: &mut Vec<String>) -> Result<()> {
    let has = |name: &str| columns.iter().any(|column| column == name);
    let (needed, known): (&[&str], Option<&[&str]>) = match () {
        () if has("sn") => (&["cpu_milli", "memory_mib", "gpu"], None),
        () if has("cpu_milli") => {
            (&["name", "memory_mib", "num_gpu", "creation_time", "deletion_time"], None)
        }
        () if has("arrival") || has("runtime") => {
            (&["name", "arrival", "runtime"], Some(&JOB_COLUMNS))
        }
        () => (&["name", "cpu"], Some(&NODE_COLUMNS)),
    };
    for (index, column) in columns.iter().enumerate().filter(|(_, column)| !column.is_empty()) {
        ensure!(!columns[..index].contains(column), "the column {column:?} is there twice");
        if let Some(known) = known.filter(|known| !known.contains(&column.as_str())) {
            let is_typo = known.iter().any(|name| !has(name) && strsim::jaro(name, column) > 0.8);
            ensure!(
                !is_typo,
                "the column {column:?} is unknown; such a table has {}",
                known.join(", ")
            );
            notes.push(format!("skipped the column {column:?}"));
        }
    }
    needed
        .iter()
        .find(|name| !has(name))
        .map_or(Ok(()), |name| Err(anyhow!("the column {name} is missing")))
}

/// Cells by column.
struct Row<'a>(BTreeMap<&'a str, &'a str>);

impl Row<'_> {
    fn has(&self, column: &str) -> bool {
        self.0.contains_key(column)
    }

    fn text(&self, column: &str) -> &str {
        self.0.get(column).copied().unwrap_or_default()
    }

    /// `None` if the cell is empty.
    fn parse<T>(
        &self,
        column: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        // Tools that pass a table through floating point add `.0` to whole numbers.
        let text = Some(self.text(column))
            .filter(|text| !text.is_empty())
            .map(|text| text.strip_suffix(".0").unwrap_or(text));
        text.map(|text| {
            parse(text).with_context(|| format!("{column} is {text:?}, which is not {expected}"))
        })
        .transpose()
    }

    fn number<T: std::str::FromStr>(&self, column: &str) -> Result<Option<T>> {
        self.parse(column, "a whole number in range", |text| text.parse().ok())
    }
}
