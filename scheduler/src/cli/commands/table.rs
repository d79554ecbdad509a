//! Tables for the terminal.

use std::io::{self, Write};

use crate::text::printable;

/// Writes nothing if there are no rows, and else ends with an empty line.
pub fn write<const N: usize>(
    out: &mut dyn Write,
    header: [&str; N],
    rows: impl Iterator<Item = [impl AsRef<str>; N]>,
) -> io::Result<()> {
    let rows = rows.map(|row| row.map(|cell| printable(cell.as_ref())));
    let rows: Vec<_> = std::iter::once(header.map(String::from)).chain(rows).collect();
    if rows.len() == 1 {
        return Ok(());
    }
    // No valid name is longer, and a format width has a limit.
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count().min(253)).max().unwrap_or(0)
    });
    for row in &rows {
        for (cell, width) in row.iter().zip(widths).take(N - 1) {
            write!(out, "{cell:width$}   ")?;
        }
        writeln!(out, "{}", row[N - 1])?;
    }
    writeln!(out)
}
