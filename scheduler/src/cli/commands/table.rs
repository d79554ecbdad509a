//! Tables for the terminal.

use std::io::{self, Write};

use crate::text::printable;

/// The widest that a column is padded. No valid name is longer, and Rust limits the width in a format.
const WIDEST: usize = 253;

/// Columns that only ever grow, so that rows which come later line up with those before.
#[derive(Default)]
pub struct Columns {
    widths: Vec<usize>,
}

impl Columns {
    pub fn write(&mut self, out: &mut dyn Write, rows: &[Vec<String>]) -> io::Result<()> {
        for row in rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().clamp(*width, WIDEST);
            }
        }
        for (last, cells) in rows.iter().filter_map(|row| row.split_last()) {
            for (cell, width) in cells.iter().zip(&self.widths) {
                write!(out, "{:width$}   ", printable(cell))?;
            }
            writeln!(out, "{}", printable(last))?;
        }
        Ok(())
    }
}

/// Writes a table and an empty line after it, or nothing if there are no rows.
pub fn write<const N: usize>(
    out: &mut dyn Write,
    header: [&str; N],
    rows: impl Iterator<Item = [impl AsRef<str>; N]>,
) -> io::Result<()> {
    let rows = rows.map(|row| row.map(|cell| cell.as_ref().to_owned()).to_vec());
    let rows: Vec<_> = std::iter::once(header.map(String::from).to_vec()).chain(rows).collect();
    if rows.len() == 1 {
        return Ok(());
    }
    Columns::default().write(out, &rows)?;
    writeln!(out)
}
