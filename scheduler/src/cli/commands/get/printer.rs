//! Prints rows as a table or as JSON, all at once or as they change.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::json;

use super::rows::Row;
use super::{Args, Format};
use crate::cli::commands::table::Columns;
use crate::cli::commands::write_json;

pub struct Printer<'a> {
    args: &'a Args,
    columns: Columns,
    /// The rows that a watch has last seen, by id.
    shown: BTreeMap<String, Row>,
}

impl<'a> Printer<'a> {
    pub fn new(args: &'a Args) -> Self {
        Self { args, columns: Columns::default(), shown: BTreeMap::new() }
    }

    pub fn write_all(
        &mut self,
        out: &mut dyn Write,
        header: Vec<String>,
        rows: &[Row],
    ) -> io::Result<()> {
        if self.args.output == Format::Json {
            let items = Vec::from_iter(rows.iter().map(|row| &row.json));
            return write_json(out, &json!({"total": rows.len(), "items": items}));
        }
        self.write_table(out, Some(header).filter(|_| !rows.is_empty()), rows.iter())
    }

    /// Writes the rows that are new, changed or gone since the last call. In JSON, each row takes one line.
    pub fn write_changes(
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
