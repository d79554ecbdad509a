//! Measures the ceiling, and hands it to the planner's own benchmark.

use std::process::Command;

use anyhow::{Result, ensure};

pub async fn run() -> Result<()> {
    let bench = |last: &[&str]| {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args([
            "bench",
            "--quiet",
            "--package=planner",
            "--bench=limits",
        ]);
        ensure!(cargo.args(last).status()?.success(), "the benchmark failed");
        Ok(())
    };
    bench(&["--no-run"])?;
    let rate = crate::race::ceiling_rate().await?;
    println!("the ceiling: {rate:.0} pods/s");
    bench(&["--", &format!("--ceiling={rate}")])
}
