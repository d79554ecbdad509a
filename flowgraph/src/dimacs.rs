//! The DIMACS minimum-cost flow format.
//!
//! ```text
//! c a comment
//! p min VERTICES ARCS
//! n VERTEX SUPPLY
//! a TAIL HEAD LOWER UPPER COST
//! ```
//!
//! Vertices count from 1. The format cannot say "no limit", so an upper bound below the lower one
//! stands for that.

use std::io::{self, BufRead, Write};

use crate::{Arc, Network, VertexId};

/// A short file must not be able to ask for all the memory.
const MOST_VERTICES: i64 = 1 << 24;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read the network")]
    Io(#[from] io::Error),
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: String },
    #[error("there is no problem line (`p min VERTICES ARCS`)")]
    NoProblem,
    #[error("the problem line promises {promised} arcs, but {found} follow")]
    ArcCount { promised: i64, found: usize },
}

pub fn read(input: impl BufRead) -> Result<Network, ReadError> {
    let mut reader = Reader::default();
    for (line, text) in (1..).zip(input.lines()) {
        reader.read_line(&text?).map_err(|cause| ReadError::Line { line, cause })?;
    }
    let promised = reader.promised_arcs.ok_or(ReadError::NoProblem)?;
    let found = reader.network.arcs().len();
    if promised != found as i64 {
        return Err(ReadError::ArcCount { promised, found });
    }
    Ok(reader.network)
}

pub fn write(network: &Network, mut output: impl Write) -> io::Result<()> {
    writeln!(output, "p min {} {}", network.supplies().len(), network.arcs().len())?;
    for (vertex, supply) in (1..).zip(network.supplies()).filter(|&(_, supply)| supply != 0) {
        writeln!(output, "n {vertex} {supply}")?;
    }
    for (tail, head, Arc { lower, upper, cost }) in network.arcs() {
        let upper = match upper {
            Some(upper) => (upper >= lower).then_some(upper),
            None => lower.min(0).checked_sub(1),
        };
        let upper =
            upper.ok_or_else(|| io::Error::other("DIMACS cannot express an arc's bounds"))?;
        writeln!(output, "a {} {} {lower} {upper} {cost}", tail + 1, head + 1)?;
    }
    Ok(())
}

#[derive(Default)]
struct Reader {
    network: Network,
    promised_arcs: Option<i64>,
}

impl Reader {
    fn read_line(&mut self, text: &str) -> Result<(), String> {
        let text = text.trim_start_matches('\u{feff}').trim_start();
        if text.is_empty() || text.starts_with('c') {
            return Ok(());
        }
        let words: Vec<&str> = text.split_whitespace().collect();
        match (self.promised_arcs, &words[..]) {
            (None, ["p", "min", vertices, arcs]) => {
                let vertices = integer(vertices)?;
                if !(0..=MOST_VERTICES).contains(&vertices) {
                    return Err(format!("the vertex count must be from 0 to {MOST_VERTICES}"));
                }
                for _ in 0..vertices {
                    self.network.add_vertex(0);
                }
                self.promised_arcs = Some(integer(arcs)?);
            }
            (None, _) => return Err("expected `p min VERTICES ARCS`".into()),
            (Some(_), ["n", vertex, supply]) => {
                self.network.set_supply(self.vertex(vertex)?, integer(supply)?);
            }
            (Some(_), ["a", tail, head, lower, upper, cost]) => {
                let (lower, upper) = (integer(lower)?, integer(upper)?);
                let upper = (upper >= lower).then_some(upper);
                let arc = Arc { lower, upper, cost: integer(cost)? };
                self.network.add_arc(self.vertex(tail)?, self.vertex(head)?, arc);
            }
            (Some(_), _) => {
                return Err("expected `n VERTEX SUPPLY` or `a TAIL HEAD LOWER UPPER COST`".into());
            }
        }
        Ok(())
    }

    fn vertex(&self, word: &str) -> Result<VertexId, String> {
        let count = self.network.supplies().len();
        match word.parse::<usize>() {
            Ok(number) if (1..=count).contains(&number) => Ok(VertexId::new(number - 1)),
            _ => Err(format!("{word:?} is not a vertex from 1 to {count}")),
        }
    }
}

fn integer(word: &str) -> Result<i64, String> {
    word.parse().map_err(|_| format!("{word:?} is not a 64-bit integer"))
}
