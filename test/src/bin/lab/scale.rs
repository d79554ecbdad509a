//! How the time and the memory of `weir plan` grow, on the pods and nodes of the races. Linux only.

use std::io::{BufWriter, Read, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use weir_test::{process, weir};

use crate::race::{Race, racing_node};

const PODS_PER_NODE: usize = 30;

#[derive(clap::Args)]
pub struct Args {
    /// The nodes of the smaller cluster
    #[arg(long, default_value_t = 500)]
    nodes: usize,

    /// The quickest of so many counts
    #[arg(long, default_value_t = 5)]
    tries: usize,
}

pub fn run(args: Args) -> Result<()> {
    for (name, race) in [("plain", Race::Uniform), ("constrained", Race::Constrained)] {
        let [small, large] =
            [measure(race, args.nodes, args.tries)?, measure(race, 10 * args.nodes, args.tries)?];
        for (nodes, (seconds, mebibytes)) in [(args.nodes, small), (10 * args.nodes, large)] {
            println!(
                "{name:12} {nodes:5} nodes, {:6} pods: {seconds:6.3} s, {mebibytes:4.0} MiB",
                nodes * PODS_PER_NODE
            );
        }
        println!(
            "{name:12} {:.1} times the time, {:.1} times the memory",
            large.0 / small.0,
            large.1 / small.1
        );
    }
    Ok(())
}

/// The seconds of the quickest try, and its peak memory.
fn measure(race: Race, nodes: usize, tries: usize) -> Result<(f64, f64)> {
    let file = tempfile::NamedTempFile::new()?;
    let mut out = BufWriter::new(file.as_file());
    for object in
        (0..nodes).map(racing_node).chain((0..nodes * PODS_PER_NODE).map(|index| race.pod(index)))
    {
        writeln!(out, "{}", object.0)?;
    }
    out.flush()?;
    let mut best = (f64::MAX, 0.0);
    for _ in 0..tries {
        let mut command = Command::new(weir::binary()?);
        command
            .args(["plan", "--scheduler-name=racer", "-o", "json", "-f"])
            .arg(file.path())
            .stdout(Stdio::piped());
        let (started, mut child) = (Instant::now(), command.spawn()?);
        let mut output = child.stdout.take().context("no output")?;
        // It has planned once it writes, and cannot end while the pipe is full.
        output.read_exact(&mut [0])?;
        let mebibytes = process::peak_mebibytes(child.id())?;
        std::io::copy(&mut output, &mut std::io::sink())?;
        ensure!(child.wait()?.success(), "weir plan failed");
        best = Some((started.elapsed().as_secs_f64(), mebibytes))
            .filter(|new| new.0 < best.0)
            .unwrap_or(best);
    }
    Ok(best)
}
