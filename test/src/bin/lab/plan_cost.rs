//! What one run of `weir plan` costs, reading included. Linux only.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;
use weir_test::objects::Object;
use weir_test::{process, weir};

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub mebibytes: f64,
}

/// The least of each figure over the tries, and the plan.
pub fn measure(
    objects: impl IntoIterator<Item = Object>,
    config: Option<Value>,
    tries: usize,
) -> Result<(Cost, Value)> {
    let folder = tempfile::tempdir()?;
    let mut file = BufWriter::new(File::create(folder.path().join("cluster.json"))?);
    for object in objects {
        writeln!(file, "{}", object.0)?;
    }
    file.flush()?;
    let mut command = Command::new(weir::binary()?);
    command.args(["plan", "--scheduler-name=racer", "-o", "json", "-f", "cluster.json"]);
    command.current_dir(&folder);
    if let Some(config) = config {
        fs::write(folder.path().join("config.json"), config.to_string())?;
        command.arg("--config=config.json");
    }
    let plan = folder.path().join("plan.json");
    let mut least = run(&mut command, &plan)?;
    for _ in 1..tries {
        let cost = run(&mut command, &plan)?;
        least.seconds = least.seconds.min(cost.seconds);
        least.cpu_seconds = least.cpu_seconds.min(cost.cpu_seconds);
        least.mebibytes = least.mebibytes.min(cost.mebibytes);
    }
    Ok((least, serde_json::from_slice(&fs::read(plan)?)?))
}

fn run(command: &mut Command, output: &Path) -> Result<Cost> {
    command.stdout(File::create(output)?);
    let (started, mut child, mut mebibytes) = (Instant::now(), command.spawn()?, 0.0);
    // A process that has ended shows no peak memory, but keeps its CPU time until it is waited for.
    while let Ok(peak) = process::peak_mebibytes(child.id()) {
        mebibytes = peak;
        std::thread::sleep(Duration::from_millis(1));
    }
    // The count for all threads is rounded down, so for a short run the main thread's is closer.
    let main_thread = process::main_thread_seconds(child.id()).unwrap_or(0.0);
    let cpu_seconds = process::cpu_seconds(child.id())?.max(main_thread);
    ensure!(child.wait()?.success(), "weir plan failed");
    Ok(Cost { seconds: started.elapsed().as_secs_f64(), cpu_seconds, mebibytes })
}
