//! Child processes that log to a file and end with their owner.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};

pub struct Process {
    child: Child,
    command: Command,
    log: PathBuf,
}

impl Process {
    pub fn start(mut command: Command, log: PathBuf) -> Result<Self> {
        let file = File::create(&log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot start {command:?}"))?,
            command,
            log,
        })
    }

    /// Kills it and starts it again.
    pub fn restart(&mut self) -> Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        self.child = self.command.spawn()?;
        Ok(())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Sends a signal by its name, such as `TERM`.
    pub fn signal(&self, name: &str) -> Result<()> {
        let status =
            Command::new("kill").args(["-s", name, &self.child.id().to_string()]).status()?;
        ensure!(status.success(), "cannot send {name}");
        Ok(())
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds(self.child.id())
    }

    pub fn peak_mebibytes(&self) -> Result<f64> {
        peak_mebibytes(self.child.id())
    }

    /// The memory that it has allocated by now. Unlike the peak, this leaves out the pages of its executable, which the
    /// kernel may drop, and whose loss would hide a leak.
    pub fn heap_mebibytes(&self) -> Result<f64> {
        mebibytes(self.child.id(), "RssAnon:")
    }
}

/// The user and system time of a process so far, in steps of 10 ms. Unlike a sum over its threads,
/// this counts the threads that have ended. Linux only.
pub fn cpu_seconds(id: u32) -> Result<f64> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let fields = stat.rsplit_once(')').context("odd stat")?.1.split_whitespace();
    let ticks: Result<f64, _> = fields.skip(11).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}

/// The CPU time of a process's main thread, to the nanosecond. Linux only.
pub fn main_thread_seconds(id: u32) -> Result<f64> {
    let schedstat = fs::read_to_string(format!("/proc/{id}/schedstat"))?;
    Ok(schedstat.split_whitespace().next().context("odd schedstat")?.parse::<f64>()? / 1e9)
}

/// The most resident memory of a process so far. Linux only.
pub fn peak_mebibytes(id: u32) -> Result<f64> {
    mebibytes(id, "VmHWM:")
}

fn mebibytes(id: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status"))?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .with_context(|| format!("no {field}"))?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A port below the ephemeral range, so that no outgoing connection takes it before its server does.
pub fn free_port() -> Result<u16> {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let start = std::process::id().wrapping_mul(997) % 12_000;
    let next = |_| (20_000 + (start + TAKEN.fetch_add(1, Ordering::Relaxed)) % 12_000) as u16;
    let is_free = |&port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    (0..1000).map(next).find(is_free).context("no free port")
}

/// A program that tests need: from KUBEBUILDER_ASSETS, from the PATH, or where `test/tools` puts it.
pub fn tool(name: &str) -> Result<Command> {
    let variables = ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(std::env::var_os);
    let mut folders: Vec<PathBuf> =
        variables.flat_map(|paths| Vec::from_iter(std::env::split_paths(&paths))).collect();
    let fetched = ["tools/bin", "tools-ship/bin", "tools-python/bin", "tools-debian/usr/bin"];
    folders.extend(
        fetched.map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join("../target").join(folder)),
    );
    let found = folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file());
    let advice = "run test/run, which fetches it, or put it on the PATH or in KUBEBUILDER_ASSETS";
    Ok(Command::new(found.with_context(|| format!("{name} is missing: {advice}"))?))
}
